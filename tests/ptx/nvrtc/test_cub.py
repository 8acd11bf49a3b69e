import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ptx.nvrtc.programs import Program, integers, launched

cub = Program("cub.cu", "-lineinfo")
T, TILE = 96, 384


@pytest.mark.parametrize(
    "how", ["DIRECT", "VECTORIZE", "TRANSPOSE", "WARP_TRANSPOSE", "WARP_TRANSPOSE_TIMESLICED"]
)
def test_load_and_store_with_a_partial_tile(how):
    x = integers(n := 2 * TILE + 131)
    out = launched(getattr(cub, f"copy_{how}")[3, T], n, x, n)
    assert_array_equal(out, x + np.arange(n) % TILE)


def test_exchange():
    x, places = integers(TILE, dtype=np.int16), integers(TILE).argsort().astype(np.int32)
    assert_array_equal(launched(cub.scatter[1, T], TILE, x, places, dtype=np.int16)[places], x)


@pytest.mark.parametrize("how", ["RAKING", "RAKING_COMMUTATIVE_ONLY", "WARP_REDUCTIONS"])
def test_reduce(how):
    x, kernel = integers((2, TILE)), getattr(cub, f"reduce_{how}")
    for valid in (1, 41, T):
        expected = [x.sum(1), x[:, :valid].max(1), x[:, :valid].sum(1)]
        assert_array_equal(launched(kernel[2, T], (2, 3), x, valid).T, expected)


@pytest.mark.parametrize("how", ["RAKING", "RAKING_MEMOIZE", "WARP_SCANS"])
def test_scan_with_a_running_prefix(how):
    x = integers(3 * TILE, 0, 2**31)
    out = launched(getattr(cub, f"scan_{how}")[1, T], x.shape, x, 3, dtype=np.int64)
    assert_array_equal(out, x.cumsum() - x)


def test_scan_of_padded_structs_that_do_not_commute():
    x, b, expected = integers(T), 0, []
    for k, a in enumerate(x.tolist()):
        expected.append(b := ((a | 1) * b + k) % 256)
    assert_array_equal(launched(cub.scan_structs[1, T], T, x), np.array(expected) + 256 * b)


def test_radix_sort():
    x = integers((2, TILE), -99, 99, np.float32) / 7
    order = launched(cub.radix_sort_pairs[2, T], x.shape, keys := x.copy())
    assert_array_equal(keys, np.sort(x))
    assert_array_equal(order, x.argsort(kind="stable"))
    x = integers((2, TILE), -30000, 30000, np.int16)
    cub.radix_sort_descending[2, T](keys := x.copy())
    assert_array_equal(keys, np.sort(x)[:, ::-1])


def test_radix_rank():
    x = integers(T, 0, 32)
    assert_array_equal(launched(cub.radix_rank[1, T], T, x), x.argsort(kind="stable").argsort())


@pytest.mark.parametrize("n", [256, 147])
def test_merge_sort(n):
    x = integers(n, 0, 50)
    assert_array_equal(launched(cub.merge_sort[1, 64], n, x, n), x.argsort(kind="stable"))


@pytest.mark.parametrize("how", ["SORT", "ATOMIC"])
def test_histogram(how):
    x = integers(2 * TILE, 0, 60, np.uint8)
    out = launched(getattr(cub, f"histogram_{how}")[2, T], 64, x)
    assert_array_equal(out, np.bincount(x, minlength=64))


def test_discontinuity_and_adjacent_difference():
    x = integers(TILE, 0, 3)
    changes = list(np.diff(x) != 0)
    expected = [[1, *changes], [*changes, 1], np.diff(x, prepend=0)]
    assert_array_equal(launched(cub.neighbours[1, T], (3, TILE), x), expected)


@pytest.mark.parametrize(("lanes", "pitch"), [(32, 32), (8, 8), (21, 32)])
def test_logical_warps(lanes, pitch):
    x = integers((T // pitch, pitch), dtype=np.float32)
    kernel = getattr(cub, f"warps_of_{lanes}")
    out = launched(kernel[1, T], (5, *x.shape), x, dtype=np.float32)[..., :lanes]
    x = x[:, :lanes]
    assert_array_equal(out[0, :, 0], x.sum(1))
    assert_array_equal(out[1, :, 0], x[:, :5].max(1))
    assert_array_equal(out[2, :, ::3], np.add.reduceat(x, range(0, lanes, 3), axis=1))
    assert_array_equal(out[3], x.cumsum(1))
    assert_array_equal(out[4, :, 1:], np.maximum.accumulate(x, axis=1)[:, :-1])


def test_warp_load_sort_and_store():
    x = integers((6, 64))
    assert_array_equal(launched(cub.warp_sort[1, T], x.shape, x), np.sort(x))
