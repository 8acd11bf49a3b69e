"""What moves values between threads: sorts, scans, reductions, gathers, transposes and atomics."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.ptx.triton.launcher import assert_close, integers, normal, tl, triton


@triton.jit
def places(ROWS: tl.constexpr, WIDTH: tl.constexpr):
    return tl.arange(0, ROWS)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def sort(x, out, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    tl.store(out + places(ROWS, WIDTH), tl.sort(tl.load(x + places(ROWS, WIDTH))))


@pytest.mark.parametrize(("dtype", "rows", "width"), [(np.float32, 1, 128), (np.int16, 16, 16)])
def test_sort(launch, dtype, rows, width):
    x = (100 * normal(rows, width)).astype(dtype)
    out = np.zeros_like(x)
    launch(sort, 1, x, out, ROWS=rows, WIDTH=width)
    np.testing.assert_array_equal(out, np.sort(x))


@triton.jit
def compose(a, b, c, d):
    """The map x -> ax + b, and then x -> cx + d."""
    return a * c, b * c + d


@triton.jit
def scans(x, out, ROWS: tl.constexpr, WIDTH: tl.constexpr, AXIS: tl.constexpr):
    at = places(ROWS, WIDTH)
    tile = tl.load(x + at)
    tl.store(out + at, tl.cumsum(tile, AXIS))
    tl.store(out + ROWS * WIDTH + at, tl.cumsum(tile, AXIS, reverse=True))
    tl.store(out + 2 * ROWS * WIDTH + at, tl.associative_scan((tile, tile + 1), AXIS, compose)[1])


@pytest.mark.parametrize(
    ("dtype", "shape", "axis"), [(np.int32, (2, 512), 1), (np.int64, (32, 16), 0)]
)
def test_scans(launch, dtype, shape, axis):
    x, out = integers(-9, 9, *shape, dtype=dtype), np.zeros((3, *shape), dtype)
    launch(scans, 1, x, out, ROWS=shape[0], WIDTH=shape[1], AXIS=axis)
    x, out = np.moveaxis(x, axis, 0), np.moveaxis(out, axis + 1, 1)
    states = [x[0] + 1]
    for row in x[1:]:
        states.append(states[-1] * row + row + 1)
    np.testing.assert_array_equal(out, [x.cumsum(axis=0), x[::-1].cumsum(axis=0)[::-1], states])


@triton.jit
def reductions(x, across, down, whole, SIDE: tl.constexpr):
    tile, i = tl.load(x + places(SIDE, SIDE)), tl.arange(0, SIDE)
    tl.store(across + i, tl.argmax(tile, 1))
    tl.store(down + i, tl.argmin(tile, 0))
    tl.store(whole, tl.sum(tile.to(tl.int32)))
    tl.store(whole + 1, tl.max(tile))
    tl.store(whole + 2, tl.xor_sum(tile.to(tl.int32)))


@pytest.mark.parametrize("dtype", [np.float16, np.int32])
def test_argmax_and_other_reductions(launch, dtype):
    x = integers(-20, 20, 32, 32)  # With many ties, of which the first must win.
    (across, down), whole = np.zeros((2, 32), np.int32), np.zeros(3, np.int32)
    launch(reductions, 1, x.astype(dtype), across, down, whole, SIDE=32)
    np.testing.assert_array_equal([across, down], [x.argmax(axis=1), x.argmin(axis=0)])
    assert whole.tolist() == [x.sum(), x.max(), np.bitwise_xor.reduce(x, axis=None)]


@triton.jit
def histogram(x, counts, n, BLOCK: tl.constexpr, BINS: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mine = tl.histogram(tl.load(x + i, i < n), BINS, mask=i < n)
    tl.atomic_add(counts + tl.arange(0, BINS), mine)


@pytest.mark.parametrize("bins", [8, 256])
def test_histogram(launch, bins):
    x, counts = integers(0, bins, 1300), np.zeros(bins, np.int32)
    launch(histogram, 3, x, counts, 1300, BLOCK=512, BINS=bins)
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=bins))


@triton.jit
def gather(x, indices, out, ROWS: tl.constexpr, WIDTH: tl.constexpr, AXIS: tl.constexpr):
    at = places(ROWS, WIDTH)
    tl.store(out + at, tl.gather(tl.load(x + at), tl.load(indices + at), AXIS))


@pytest.mark.parametrize(("shape", "axis"), [((16, 32), 0), ((2, 256), 1)])
def test_gather(launch, shape, axis):
    x, indices, out = normal(*shape), integers(0, shape[axis], *shape), np.zeros(shape, np.float32)
    launch(gather, 1, x, indices, out, ROWS=shape[0], WIDTH=shape[1], AXIS=axis)
    np.testing.assert_array_equal(out, np.take_along_axis(x, indices, axis))


@triton.jit
def transpose(x, out, m, n, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inside = (i < m)[:, None] & (j < n)[None, :]
    tile = tl.load(x + i[:, None] * n + j[None, :], inside)
    tl.store(out + j[:, None] * m + i[None, :], tile.T, inside.T)


@pytest.mark.parametrize(
    ("dtype", "m", "n"), [(np.uint8, 80, 48), (np.float16, 80, 48), (np.float64, 45, 33)]
)
def test_transpose(launch, dtype, m, n):
    x, out = integers(0, 256, m, n, dtype=dtype), np.zeros((n, m), dtype)
    launch(transpose, (3, 2), x, out, m, n, TILE=32)
    np.testing.assert_array_equal(out, x.T)


@triton.jit
def scatter_add(x, indices, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + tl.load(indices + i), tl.load(x + i))
    tl.atomic_add(out + 16 + tl.arange(0, BLOCK), tl.load(x + i))  # This one is vectorised.


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64, np.int64])
def test_atomic_add(launch, dtype):
    x, indices = integers(-2, 3, 2, 512), integers(0, 16, 2, 512)
    out = np.zeros(16 + 512, dtype)
    launch(scatter_add, 2, x.astype(dtype), indices, out, BLOCK=512)
    assert_close(out, [*np.bincount(indices.ravel(), x.ravel()), *x.sum(axis=0)], 0)


@triton.jit
def other_atomics(x, extremes, bits, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * BLOCK + j)
    tl.atomic_max(extremes + j, values)
    tl.atomic_min(extremes + BLOCK + j, values, sem="relaxed", scope="sys")
    pattern = values.to(tl.int32, bitcast=True)
    tl.atomic_or(bits + j, pattern, sem="release")
    tl.atomic_and(bits + BLOCK + j, pattern, sem="acquire")
    tl.atomic_xor(bits + 2 * BLOCK + j, pattern)


def test_other_atomics(launch):
    x = normal(4, 64)
    extremes = np.float32([[-np.inf], [np.inf]]).repeat(64, axis=1)
    bits = np.int32([[0], [-1], [0]]).repeat(64, axis=1)
    launch(other_atomics, 4, x, extremes, bits, BLOCK=64)
    np.testing.assert_array_equal(extremes, [x.max(axis=0), x.min(axis=0)])
    operations = np.bitwise_or, np.bitwise_and, np.bitwise_xor
    np.testing.assert_array_equal(bits, [each.reduce(x.view(np.int32)) for each in operations])


@triton.jit
def last_program_sums(x, partial, done, out, PROGRAMS: tl.constexpr, BLOCK: tl.constexpr):
    program = tl.program_id(0)
    tl.store(partial + program, tl.sum(tl.load(x + program * BLOCK + tl.arange(0, BLOCK))))
    tl.debug_barrier()
    if tl.atomic_add(done, 1) == PROGRAMS - 1:
        tl.store(out, tl.sum(tl.load(partial + tl.arange(0, PROGRAMS))))


def test_the_last_program_finishes_a_sum(launch):
    x, partial, (done, out) = integers(0, 99, 8, 256), np.zeros(8, np.int32), np.int32([[0], [0]])
    launch(last_program_sums, 8, x, partial, done, out, PROGRAMS=8, BLOCK=256)
    assert out[0] == x.sum()
