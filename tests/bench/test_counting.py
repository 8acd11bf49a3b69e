import numpy as np
import pytest

import playground as pg
from playground.backends.abi import Job
from playground.bench import counting, profile
from playground.bench.results import Work

pytestmark = pytest.mark.usefixtures("on_cpu")


def work_of(launch, *args):
    """Counted with no compile and no run, so that sizes can be real."""
    arguments = launch.kernel.bind(args, {})
    trace, values = launch.kernel.specialize(arguments).trace, arguments.values
    return counting._work_of(launch, trace, Job(launch.grid, launch.block, 0, values), args, {})


def empty(*shape, dtype=np.float32):
    return np.empty(shape, dtype)


@pg.kernel
def naive(a, b, c):
    j, i = pg.global_id(0), pg.global_id(1)
    if i < c.shape[0] and j < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@pg.tile_kernel
def tiled(a, b, c):
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((128, 128))
    for k in range(pg.cdiv(a.shape[1], 64)):
        acc = pg.dot(pg.load(a, (i, k), (128, 64)), pg.load(b, (j, k), (128, 64)).T, acc)
    pg.store(c, (i, j), acc)


def test_a_large_ragged_matmul_is_counted_exactly():
    m, n, k = 4001, 3003, 5005
    arrays, needed = (empty(m, k), empty(k, n), empty(m, n)), 4 * (m * k + k * n + m * n)
    work = work_of(naive[(pg.cdiv(n, 16), pg.cdiv(m, 16)), (16, 16)], *arrays)
    assert work == Work(2 * m * n * k, needed, 4 * m * n * (2 * k + 1), "f32")


def test_a_tiles_padding_is_not_counted():
    m, n, k = 1100, 1531, 4277
    a, b, c = empty(m, k, dtype=np.float16), empty(n, k, dtype=np.float16), empty(m, n)
    needed, requested = a.nbytes + b.nbytes + c.nbytes, 12 * a.nbytes + 9 * b.nbytes + c.nbytes
    assert work_of(tiled[9, 12], a, b, c) == Work(2 * m * n * k, needed, requested, "f16 dot")


def test_reductions_broadcasts_and_gathers_of_tiles():
    @pg.tile_kernel
    def normalize(x, table, index, out):
        tile = pg.load(x, (pg.block_id(), 0), (4, 64))
        found = pg.gather(table, pg.load(index, (pg.block_id(), 0), (4, 64)))
        pg.store(out, (pg.block_id(), 0), tile / pg.sum(tile, 1)[:, None] + found)

    x, index = empty(10, 50), empty(10, 50, dtype=np.int32)
    work = work_of(normalize[3], x, empty(7), index, empty(10, 50))
    assert work == Work(3 * 500, 3 * 2000 + 28, 4 * 2000, "f32")


@pg.kernel
def winding(x, out, n):
    i, shared = pg.global_id(), pg.shared(32)
    shared[pg.thread_id()] = 1.0
    if i >= len(x):
        return
    total, half = 0.0, n
    while half > i % 5:
        total += x[i] * shared[pg.thread_id()]
        half //= 2
    for j in range(i, 0, -3):
        if pg.u32(j - 20) < 4:
            continue
        if j % 11 == 0:
            break
        total = pg.sqrt(total) + x[j]
        if j == 40:
            return
    for j in range(i % 4):
        for _ in range(j):
            total -= x[1:][j]
    pg.atomic_add(out, 0, total)


@pg.kernel
def escaping(x, out, n):
    value = x[pg.global_id() % len(x)]
    while value < n:
        value = value * 2 + 1
    pg.atomic_add(out, 0, value)


@pytest.mark.parametrize("kernel", [winding, escaping], ids=["from the IR", "steered by data"])
def test_counts_agree_with_the_simulator(kernel, monkeypatch):
    arguments = np.arange(90, dtype=np.float32), empty(1), 50
    simulated = pg.profile(kernel[3, 32], *arguments)
    if kernel is winding:
        monkeypatch.delattr(profile, "profile")
    work = work_of(kernel[3, 32], *arguments)
    assert work.flops == simulated.flops
    assert work.requested_bytes == simulated.global_bytes + simulated.global_atomic_bytes
    assert work.nbytes == 4 * 90 + 8


def test_one_array_passed_twice_or_broadcast_counts_once():
    @pg.kernel
    def add(a, b, out):
        out[pg.global_id()] = a[pg.global_id()] + b[pg.global_id()]

    x = empty(64)
    assert work_of(add[2, 32], x, x, empty(64)).nbytes == 512
    assert work_of(add[2, 32], x, np.broadcast_to(x[1], 64), empty(64)).nbytes == 516
    assert work_of(add[1, 32], x, empty(64), empty(64)).nbytes == 384


def test_a_tile_loop_that_data_steers_has_no_count():
    @pg.tile_kernel
    def repeat(x, count):
        for _ in range(count[0]):
            pg.store(x, 0, pg.load(x, 0, 16) + 1)

    assert work_of(repeat[1], empty(16), empty(1, dtype=np.int32)) is None


def test_a_callable_is_counted_by_the_launches_that_it_makes():
    a, b = np.ones((20, 30), np.float32), np.ones((30, 10), np.float32)

    def twice(a, b):
        pg.ops.matmul(a, b)
        return pg.ops.matmul(a, b)

    result = pg.bench(twice, a, b, reference=np.matmul, seconds=0)
    assert (result.work.flops, result.work.nbytes) == (2 * 12_000, 2 * 4400)


def test_a_product_of_three_int_arguments_is_followed():
    @pg.tile_kernel
    def scale(x, nx, ny, nz):
        block = pg.block_id()
        if block * 32 < nx * ny * nz:
            pg.store(x, block, pg.load(x, block, 32) * 2.0)

    assert work_of(scale[8], empty(256), 4, 4, 4).flops == 64
