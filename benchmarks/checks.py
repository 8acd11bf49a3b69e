"""What checks cost on a GPU.

The SASS instructions that a warp runs for each FMA, as `pg.estimate` counts them with no GPU. The
peer is the same kernel with `checked=False`, and the ratio is its count over ours in the main loop.
"""

import tempfile

import gpu_estimate
import gpu_ladder
import harness
import numpy as np

import playground as pg
from playground.bench.estimate.launches import parts_of
from playground.sim.estimate.gpus import GPUS

CHIPS = {"sm_80": "A100", "sm_90": "H100"}
M, N, K = map(pg.Dim, "MNK")
A, B, C = (pg.GlobalTensor[pg.f32, rows, cols] for rows, cols in [(M, K), (K, N), (M, N)])


@pg.kernel
def naive(a, b, c):
    row, col = pg.global_id(1), pg.global_id(0)
    if row < c.shape[0] and col < c.shape[1]:
        total = 0.0
        for k in range(a.shape[1]):
            total += a[row, k] * b[k, col]
        c[row, col] = total


def fetch(m, row, col):
    return m[row, col] if row < m.shape[0] and col < m.shape[1] else 0.0


def unguarded(m, row, col):
    return m[row, col]


def tiled_product(a, b, c, load):
    a_tile, b_tile = pg.shared((16, 16)), pg.shared((16, 16))
    x, y = pg.thread_id(0), pg.thread_id(1)
    row, col = 16 * pg.block_id(1) + y, 16 * pg.block_id(0) + x
    total = 0.0
    for start in range(0, a.shape[1], 16):
        a_tile[y, x] = load(a, row, start + x)
        b_tile[y, x] = load(b, start + y, col)
        pg.barrier()
        for k in range(16):
            total += a_tile[y, k] * b_tile[k, x]
        pg.barrier()
    if row < c.shape[0] and col < c.shape[1]:
        c[row, col] = total


@pg.kernel
def tiled(a, b, c):
    tiled_product(a, b, c, fetch)


@pg.kernel
def whole_tiles(a, b, c):
    tiled_product(a, b, c, unguarded)


def with_dims(kernel):
    @pg.kernel
    def annotated(a: A, b: B, c: C):
        kernel(a, b, c)

    return annotated


def problems(n):
    """Each one's title, kernel, grid, block, arrays' shapes and number of FMAs."""
    squares = [(n, n)] * 3
    for kernel in (naive, tiled, whole_tiles):
        launch = (n // 16, n // 16), (16, 16), squares, n**3
        yield f"`{kernel.__name__}`", kernel, *launch
        yield f"`{kernel.__name__}` with `pg.Dim`", with_dims(kernel), *launch
    with tempfile.TemporaryDirectory() as folder:
        rungs = gpu_ladder.read_ladder(folder).__globals__["RUNGS"]
        for name, (kernel, side, block) in rungs.items():
            yield f"Lesson 7's `{name}`", kernel, (n // side, n // side), block, squares, n**3
    shapes = [n * n + 64, 64, n * n]
    yield "A filter of 64 taps", gpu_estimate.convolve, n * n // 256, 256, shapes, 64 * n * n


def per_fma(launch, shapes, fmas, chip):
    """The instructions for each FMA: in the main loop, and in the whole kernel."""
    arrays = [np.zeros(shape, np.float32) for shape in shapes]
    (part,), _ = parts_of("the benchmark", launch, arrays, {}, GPUS[CHIPS[chip]])
    return [32 * count / fmas for count in (part.main_loop.instructions, part.launch.instructions)]


def instructions():
    for title, kernel, grid, block, shapes, fmas in problems(harness.size(4096, smoke=128)):
        for chip in CHIPS:
            ours, theirs = (
                per_fma(kernel.options(checked=checked)[grid, block], shapes, fmas, chip)
                for checked in (True, False)
            )
            texts = ("{:.2f} ({:.2f} in the whole kernel)".format(*each) for each in (ours, theirs))
            yield harness.Row(f"{title}, {chip}", *texts, theirs[0] / ours[0], round(1 / 1.3, 2))


if __name__ == "__main__":
    harness.main(instructions)
