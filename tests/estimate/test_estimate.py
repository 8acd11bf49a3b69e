"""What `pg.estimate` takes, what it says, and what it refuses."""

import functools

import numpy as np
import pytest
from pytest import approx

import playground as pg
from playground.backends.nvidia import assembler
from playground.sim.estimate import walk
from tests.estimate import kernels
from tests.estimate.kernels import N, ptx, zeros
from tests.ptx import hardware_kit
from tests.ptx.test_hardware_tma import load_through_built_map

STORE = "st.global.u32 [%d0], %r0;"


def test_nothing_is_launched_or_printed(capsys):
    @pg.kernel
    def count_down(x):
        print("here")
        while x[pg.global_id()] > 0:
            x[pg.global_id()] -= 1

    x = np.full(32, 50, np.int32)
    estimate = pg.estimate(count_down[1, 32], x)
    assert (x == 50).all() and capsys.readouterr().out == ""
    assert estimate.work.requested_bytes >= 32 * 4 * 50 and estimate.notes == ()


def test_it_is_marked_as_an_estimate():
    estimate = pg.estimate(kernels.strided[N // 256, 256], zeros(N), zeros(N), 1, gpu="rtx4090")
    assert repr(estimate).startswith("strided on the RTX 4090: an estimated 1")
    (axes,) = estimate.plot().axes
    names = [each.get_text().partition(":")[0] for each in axes.get_yticklabels()]
    assert names == list(estimate.limits)
    assert "estimated" in axes.get_title("left") and "estimated" in axes.get_xlabel()


def test_a_callables_launches_add_up_whatever_their_target():
    x, y = zeros(N), zeros(N)
    launch = kernels.strided.on("cpu")[N // 256, 256]
    twice = pg.estimate(lambda: [launch(x, y, 1), launch(y, x, 1)])
    assert len(twice.launches) == 2
    assert twice.seconds == approx(2 * pg.estimate(launch, x, y, 1).seconds)


def test_an_op_is_cut_up_for_the_chip():
    a = zeros(4096, 4096, dtype=np.float16)
    estimate = pg.estimate(pg.ops.matmul, a, a)
    assert estimate.launches[0].blocks == 132  # One for each SM, which works through many tiles.
    assert estimate.seconds == approx(188e-6, rel=0.25)  # As measured on an H100.


def test_an_ops_copy_is_a_launch_too_and_changes_nothing():
    a = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    estimate = pg.estimate(pg.ops.transpose, a, out=a)
    assert len(estimate.launches) == 2 and (a.ravel() == np.arange(a.size)).all()


def test_ten_times_the_grid_takes_no_more_steps(monkeypatch):
    def steps(blocks):
        taken, enter = [], walk.Walk._enter
        with monkeypatch.context() as patch:
            patch.setattr(walk.Walk, "_enter", lambda *args: taken.append(enter(*args)))
            a, b = zeros(128 * blocks, 4096, dtype=np.float16), zeros(4096, 4096, dtype=np.float16)
            pg.estimate(kernels.matmul[blocks, 32], a, b, np.empty_like(a))
        return len(taken)

    assert steps(320) == steps(32)


def test_work_that_depends_on_data_says_so():
    estimate = pg.estimate(kernels.gather[2**14, 256], zeros(N), zeros(N, dtype=np.int32), zeros(N))
    assert "the data in `indices`, and only 16 of its 16,384 blocks" in repr(estimate)
    assert pg.estimate(kernels.strided[2**14, 256], zeros(N), zeros(N), 1).notes == ()


def test_data_that_an_earlier_launch_would_write_says_so():
    def run(x, indices):
        kernels.strided[1, 32](x, indices, 1)
        kernels.gather[1, 32](x, indices, x)

    estimate = pg.estimate(run, *zeros(2, 32, dtype=np.int32))
    assert "runs no launch" in estimate.notes[0]


def test_an_index_that_passes_through_shared_memory_is_followed():
    @pg.kernel(checked=False)
    def by_way_of_shared(x, out):
        places = pg.shared(256, pg.i32)
        places[pg.thread_id()] = pg.i32(16 * pg.global_id())
        pg.barrier()
        out[pg.global_id()] = x[places[255 - pg.thread_id()]]

    estimate = pg.estimate(by_way_of_shared[4096, 256], zeros(N), zeros(N // 16))
    assert estimate.launches[0].dram_bytes == approx(N // 16 * 68)


def test_a_failed_check_is_the_usual_error():
    with pytest.raises(pg.KernelError, match="99") as raised:
        pg.estimate(kernels.gather[2**10, 256], zeros(8), np.full(2**18, 99), zeros(2**18))
    assert raised.value.kind == "bounds"
    with pytest.raises(pg.KernelError) as raised:
        pg.estimate(kernels.strided[2**10, 256], zeros(8), zeros(2**18), 1)
    assert raised.value.kind == "bounds"


def test_a_queue_of_work_is_refused():
    @pg.kernel
    def from_a_queue(taken, x):
        i = pg.atomic_add(taken, 0, 1)
        while i < len(x):
            x[i] += 1
            i = pg.atomic_add(taken, 0, 1)

    with pytest.raises(pg.LaunchError, match="blocks that were not sampled") as raised:
        pg.estimate(from_a_queue[132, 256], zeros(1, dtype=np.int32), zeros(N))
    assert raised.value.quotes[0].text.strip() == "i = pg.atomic_add(taken, 0, 1)"


def test_a_grid_barrier_needs_one_wave():
    @pg.kernel
    def meet(x):
        pg.grid_barrier()
        x[pg.global_id()] = 1

    assert pg.estimate(meet[132, 256], zeros(N)).work.requested_bytes >= 132 * 256 * 4
    with pytest.raises(pg.LaunchError, match="the T4 can hold 160 blocks"):
        pg.estimate(meet[161, 256], zeros(N), gpu="T4")


def test_a_wait_for_another_block_is_left_out():
    @pg.kernel
    def follow(flags):
        while pg.atomic_add(flags, 0, 0) < pg.block_id():
            pass
        pg.atomic_add(flags, 0, 1)

    assert "waits for blocks" in pg.estimate(follow[1000, 1], zeros(1, dtype=np.int32)).notes[-1]


def test_a_loop_with_no_end_in_sight_is_refused(monkeypatch):
    @pg.kernel(checked=False)
    def wander(x):
        while x[0] != 1:
            x[0] = x[0] * 5 + 2

    monkeypatch.setattr(walk, "_MOST_EFFORT", 5000)
    with pytest.raises(pg.LaunchError, match="too long to estimate"):
        pg.estimate(wander[1, 1], zeros(1, dtype=np.uint32))


def test_a_multicast_is_fetched_once_for_its_cluster():
    body = """
        .shared .align 128 .b8 tile[4096];
        .shared .align 8 .b64 barrier;
        mov.u32 %r1, %cluster_ctarank;
        or.b32 %r1, %r1, %r0;
        setp.eq.u32 %p, %r1, 0;
        @%p cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
            [tile], [%d0], 4096, [barrier], 3;
    """
    kernel = pg.from_ptx(ptx(body, "sm_90a", "8.0"), cluster=2)
    assert pg.estimate(kernel[128, 32], zeros(1024)).launches[0].l2_bytes == approx(64 * 4096)


@pytest.mark.parametrize(("rows", "nbytes"), [(12, 4 * 64), (16, 8 * 64)])
def test_a_tensor_map_that_the_kernel_builds(rows, nbytes):
    body, arrays = load_through_built_map(
        global_dim=["0, 48", f"1, {rows}"], global_stride=["0, 192"]
    )
    arrays["src"] = np.zeros((16, 48), np.float32)
    kernel = pg.from_ptx(hardware_kit.kernel(body, **arrays))
    estimate = pg.estimate(kernel[1, 32], *arrays.values())
    # It also writes the map's 128 bytes, and the tile's 512.
    assert estimate.work.requested_bytes == nbytes + 128 + 512
    assert not arrays["map"].any()


@pytest.mark.parametrize(("rank", "shift"), [(7, 0), (1, 8), (1, 4096)])
def test_a_pointer_that_is_no_tensor_map(rank, shift):
    body, arrays = load_through_built_map(rank=[rank])
    body.insert(-2, f"add.u64 %map, %map, {shift};")
    with pytest.raises(pg.KernelError, match="no tensor map"):
        pg.estimate(pg.from_ptx(hardware_kit.kernel(body, **arrays))[1, 32], *arrays.values())


@pytest.mark.parametrize(
    ("text", "options", "gpu", "words"),
    [
        (ptx(STORE), {}, "T4", "the T4 cannot launch this PTX, which is for sm_80"),
        (ptx(STORE, "sm_90a", "8.0"), {}, "B200", "cannot launch this PTX, which is for sm_90a"),
        (ptx(STORE), {"cluster": 2}, "A100", "cannot launch clusters"),
        (ptx(STORE), {"shared_bytes": 150_000}, "A6000", "150,000 bytes .* at most 101,376"),
        (ptx(STORE, version="99.0"), {}, "A100", "(?s)version 99.0.*pip install"),
        (ptx(STORE), {}, "GTX 480", "(?s)'GTX 480'.*'T4', 'A100'.*'RTX 5090'"),
        (ptx(STORE), {}, None, "no figures for a GPU called None"),
    ],
    ids=["newer", "specific", "cluster", "shared", "version", "unknown", "none"],
)
def test_what_cannot_be_estimated_names_the_cause(text, options, gpu, words):
    with pytest.raises(pg.Error, match=words):
        pg.estimate(pg.from_ptx(text, **options)[2, 32], zeros(1), gpu=gpu)


@pytest.mark.parametrize(
    ("subject", "words"),
    [
        (kernels.strided, "needs a grid"),
        (zeros(4), "not a value of type ndarray"),
        (lambda *args: None, "launches no kernel"),
        (kernels.strided[0, 32], "empty grid"),
        (lambda *args: [kernels.strided[1, 1](*args) for _ in range(999)], "256 launches"),
    ],
    ids=["kernel", "array", "no launch", "empty", "many"],
)
def test_a_subject_that_is_no_launch(subject, words):
    with pytest.raises(pg.LaunchError, match=words):
        pg.estimate(subject, zeros(4), zeros(4), 1)


def test_with_no_assembler_the_error_names_the_extra(monkeypatch):
    monkeypatch.setattr(assembler, "_find", functools.cache(lambda *_: None))
    with pytest.raises(pg.Error, match=r"kernel-playground\[sass\]"):
        pg.estimate(pg.from_ptx(ptx("add.s32 %r0, %r0, 7;"))[1, 1], zeros(1))


def test_every_line_of_a_python_kernel_is_one_of_its_source():
    @pg.kernel(checked=False)
    def copy(x, y):
        i = pg.global_id()
        if i < x.shape[0]:
            y[i] = x[i]

    estimate = pg.estimate(copy[4096, 256], zeros(2**20), zeros(2**20), gpu="A100")
    assert {each.function for each in estimate.lines} == {"copy"}
