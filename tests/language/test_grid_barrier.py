"""The barrier of a whole grid."""

import numpy as np
import pytest

import playground as pg
from playground.passes.expand_grid_barriers import ExpandGridBarriers
from tests.kit import ANY_GPU, line_of


@pg.kernel
def rotate(x, shift, steps):
    block = pg.block_id(1) * pg.grid_dim() + pg.block_id()
    i = (block * pg.block_dim(1) + pg.thread_id(1)) * pg.block_dim() + pg.thread_id()
    for _ in range(steps):
        value = x[(i + shift) % len(x)]
        pg.grid_barrier()
        x[i] = value + 1
        pg.grid_barrier()


@pytest.mark.parametrize(("grid", "block", "checked"), [(7, 40, True), ((2, 3), (5, 3), False)])
def test_blocks_exchange_data_in_a_loop(target, grid, block, checked):
    start = np.arange(np.prod(grid) * np.prod(block))
    x = start.copy()
    for steps in (3, 0, 2):
        rotate.options(checked=checked)[grid, block](x, 47, steps)
    np.testing.assert_array_equal(x, np.roll(start, -47 * 5) + 5)


def test_more_blocks_than_the_simulator_runs_side_by_side():
    @pg.kernel(target="sim")
    def hand_over(x, racy):
        first, last = pg.global_id() == 0, pg.global_id() == pg.grid_dim() * pg.block_dim() - 1
        if last:
            x[0] = 5
        pg.grid_barrier()
        if first:
            x[1] = x[0]
        if last and racy:
            x[0] = 6
        pg.grid_barrier()

    x = np.zeros(2)
    hand_over[40, 1024](x, False)
    assert x[1] == 5
    with pytest.raises(pg.KernelError) as error:
        hand_over[40, 1024](x, True)
    assert error.value.kind == "race"


@pytest.mark.parametrize("simulator", ["sim", "ptx:sm_80"])
def test_it_orders_only_what_lies_on_its_two_sides(simulator):
    @pg.kernel(target=simulator)
    def one_too_few(x):
        pg.grid_barrier()
        x[pg.block_id()] = x[1 - pg.block_id()] + 1
        pg.grid_barrier()

    with pytest.raises(pg.KernelError) as error:
        one_too_few[2, 1](np.zeros(2))
    assert error.value.kind == "race"


@pytest.mark.parametrize(
    ("count", "message"), [(64, "another block has ended"), (70, "only 6 of this block's 32")]
)
def test_threads_that_return_before_it_are_reported(target, count, message):
    @pg.kernel
    def returns_early(x):
        if pg.global_id() >= len(x):
            return
        pg.grid_barrier()

    with pytest.raises(pg.KernelError, match=message) as error:
        returns_early[3, 32](np.zeros(count))
    assert error.value.kind == "barrier"
    assert error.value.quotes[0].line == line_of(returns_early, "grid_barrier")
    returns_early[3, 32](np.zeros(96))


def test_a_failed_check_is_reported_before_the_barriers_that_it_breaks(target):
    @pg.kernel
    def overruns(x):
        for _ in range(2):
            pg.grid_barrier()
            x[pg.global_id() + 1] = 1
            if pg.global_id() == len(x) - 1:
                return

    with pytest.raises(pg.KernelError, match="index 64 is out of bounds"):
        overruns[2, 32](np.zeros(64))


@pytest.mark.parametrize("name", ["cpu", "sim", "ptx:sm_80"])
def test_a_grid_that_cannot_be_resident(name):
    with pytest.raises(
        pg.LaunchError, match=r"all 513 blocks to run at once.* can hold 512 blocks"
    ):
        rotate.on(name)[513, 1024](np.zeros(1, np.int64), 1, 1)


@ANY_GPU
def test_a_grid_that_the_gpu_cannot_hold():
    x = pg.to_device(np.arange(64))
    with pytest.raises(pg.LaunchError, match=r"all 100,000 blocks .* can hold \d+ blocks"):
        rotate.on("cuda")[100_000, 1024](x, 1, 1)
    rotate.on("cuda")[2, 32](x, 1, 1)
    np.testing.assert_array_equal(x.numpy(), np.roll(np.arange(64), -1) + 1)


def test_it_can_be_profiled_and_timed():
    x = np.arange(64)
    assert pg.profile(rotate[2, 32], x, 1, 3).global_store_bytes == 3 * x.nbytes
    assert (
        pg.bench(rotate.on("cpu")[2, 32], x, 1, 3, seconds=0).work.requested_bytes == 6 * x.nbytes
    )


def test_expand_grid_barriers(check_pass):
    out = check_pass(ExpandGridBarriers(), """
        // CHECK: @k(%grid_barrier: memref<2xi64, 1>)
        gpu.func @k() kernel {
          // CHECK: nvvm.barrier
          // CHECK: memref.atomic_rmw addi
          // CHECK: scf.while
          // CHECK: gpu.barrier
          // CHECK: memref.atomic_rmw ori
          // CHECK-NOT: pg_grid_barrier
          func.call @pg_grid_barrier() : () -> ()
          gpu.return
        }
        func.func private @pg_grid_barrier()
    """)  # fmt: skip
    assert out.facts.is_cooperative
