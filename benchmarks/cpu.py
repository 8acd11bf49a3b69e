"""The cpu target beside NumPy and Numba, and the cost of a cached launch."""

import statistics
import time

import numba
import numpy as np

import playground as pg

TILE = 16


@pg.kernel(target="cpu")
def saxpy(a, x, y):
    i = pg.global_id()
    if i < len(y):
        y[i] = a * x[i] + y[i]


@pg.kernel(target="cpu")
def matmul(a, b, c):
    left, right = pg.shared((TILE, TILE)), pg.shared((TILE, TILE))
    x, y, row, column = pg.thread_id(0), pg.thread_id(1), pg.global_id(1), pg.global_id(0)
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        pg.barrier()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        pg.barrier()
    c[row, column] = total


@numba.njit(parallel=True)
def numba_matmul(a, b, c):
    """The same loops: one over the blocks, and between barriers one over a block's threads."""
    across = c.shape[1] // TILE
    for block in numba.prange(c.shape[0] // TILE * across):
        top, side = block // across * TILE, block % across * TILE
        left, right = np.empty((TILE, TILE), np.float32), np.empty((TILE, TILE), np.float32)
        totals = np.zeros((TILE, TILE), np.float32)
        for start in range(0, a.shape[1], TILE):
            for y in range(TILE):
                for x in range(TILE):
                    left[y, x] = a[top + y, start + x]
                    right[y, x] = b[start + y, side + x]
            for y in range(TILE):
                for x in range(TILE):
                    total = totals[y, x]
                    for k in range(TILE):
                        total += left[y, k] * right[k, x]
                    totals[y, x] = total
        c[top : top + TILE, side : side + TILE] = totals


def medians(*functions, rounds=30, pause=0.02):
    """The functions take turns, so that a slow spell of the machine hits them alike."""
    samples = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, times in zip(functions, samples, strict=True):
            time.sleep(pause)  # Numba's threads spin for a while after a call.
            began = time.perf_counter()
            function()
            times.append(time.perf_counter() - began)
    return [statistics.median(times[1:]) for times in samples]


def compare(title, ours, peer, theirs):
    mine, other = medians(ours, theirs)
    print(f"{title}: {mine * 1e3:.2f} ms; {peer} {other * 1e3:.2f} ms; {other / mine:.2f}x")


def main():
    rng = np.random.default_rng(0)
    n = 2**24
    x, y = rng.random(n, np.float32), rng.random(n, np.float32)
    compare(
        "saxpy over 2^24 floats",
        lambda: saxpy[n // 256, 256](2.0, x, y),
        "np.add(x, y, out=y)",
        lambda: np.add(x, y, out=y),
    )

    a, b, c, d = rng.random((4, 512, 512), np.float32)
    compare(
        "16x16 shared-memory matmul at 512^3",
        lambda: matmul[(32, 32), (TILE, TILE)](a, b, c),
        "numba.njit(parallel=True)",
        lambda: numba_matmul(a, b, d),
    )
    np.testing.assert_allclose([c, d], [a @ b] * 2, rtol=1e-4)

    x, y = x[:1000], y[:1000]
    launches, adds = medians(
        lambda: [saxpy[4, 256](2.0, x, y) for _ in range(1000)],
        lambda: [np.add(x, y, out=y) for _ in range(1000)],
    )
    print(f"cached launch on 1,000 floats: {launches * 1e3:.1f} us; np.add {adds * 1e3:.1f} us")


if __name__ == "__main__":
    main()
