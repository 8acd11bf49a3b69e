import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ptx.nvrtc.programs import Program, integers, launched

groups = Program("groups.cu", "-lineinfo")
TID, X = np.arange(128), integers(128)


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("tiles_of_4", TID // 4),
        ("tiles_of_32", TID // 32),
        ("tiles_of_64", TID // 64),
        ("tiles_of_128", TID // 128),
        ("labelled", TID // 32 * 4 + X % 4),
        ("binary", TID // 32 * 2 + (X > 300)),
    ],
)
def test_collectives(name, labels):
    out = launched(getattr(groups, name)[1, 128], (128, 7), X)
    for label in set(labels):
        x = X[labels == label]
        place, votes = 1000 * len(x) + np.arange(len(x)), (x > 900).any() + 2 * (x > -900).all()
        expected = place, x.sum(), x.max(), x.cumsum(), x.cumsum() - x, x[0], votes
        assert_array_equal(out[labels == label].T, np.broadcast_arrays(*expected))


def test_coalesced_threads():
    kept, count = X[X > 0], np.zeros(1, np.int32)
    out = launched(groups.keep_positive[1, 128], len(kept), count, X)
    assert_array_equal(np.sort(out), np.sort(kept))
    assert count == len(kept)


def test_tile_of_run_time_size():
    out = launched(groups.tile_of_run_time_size[1, 128], (16, 8), X, 8)
    assert_array_equal(out, X.reshape(16, 8)[:, ::-1])


def test_memcpy_async():
    x = integers(n := 256 + 77)
    assert_array_equal(launched(groups.copy_and_reverse[1, 64], n, x, n), [*x[:255:-1], *x[:256]])


def test_grid_sync():
    x = integers(5 * 64)
    groups.grid_stencil[5, 64](out := x.copy(), np.zeros_like(x), 4)
    for _ in range(4):
        x = x + np.roll(x, -70)
    assert_array_equal(out, x)
