import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ptx.nvrtc.programs import Program, integers, launched

atomics = Program("atomics.cu", "-lineinfo")
X = integers(96)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("space", "blocks"), [("global", 2), ("shared", 1)])
def test_integers(space, blocks, bits):
    x = integers(96, -(2 ** (bits - 8)), 2 ** (bits - 8), f"i{bits // 8}")
    cells, unsigned = np.array([0, 0, 0, -1, 0, -1, 0, 0, 0, 0], x.dtype), x.view(f"u{bits // 8}")
    getattr(atomics, f"in_{space}_{bits}")[blocks, 96 // blocks](cells, x)
    ends = x[unsigned.argmin()], x[unsigned.argmax()]
    assert list(cells[:8]) == [
        x.sum(),
        x.min(),
        x.max(),
        *ends,
        0xF0,
        0x3C,
        np.bitwise_xor.reduce(x),
    ]
    assert cells[8] in x and cells[8] + cells[9] == x.sum()


def test_counters():
    assert list(launched(atomics.counters[2, 48], 6)) == [6, 4, -288, 48, 48, 192]


def test_floats():
    x = integers(96, -3, 4)
    types = np.float32, np.float64, np.float16, np.float16, ml_dtypes.bfloat16
    atomics.floats[2, 48](*(sums := [np.zeros(2, each) for each in types]), x)
    total, sides = x.sum(), list(x.reshape(-1, 2).sum(0))
    assert [list(each) for each in sums] == [[total, 0], [total, 0], sides, [total, 96], sides]


def test_compare_and_swap_loops():
    product, total = np.ones(1, np.int32), np.zeros(2, np.uint16)
    atomics.compare_and_swap[2, 48](product, total, X)
    assert product == (X | 1).prod(dtype=np.int32) and list(total) == [288, 0]


def test_atomic_ref():
    total, counts = np.zeros(1, np.float32), np.zeros(4, np.uint8)
    cells = launched(atomics.atomic_refs[2, 48], 3, total, counts, X)
    assert [*cells, *total, *counts] == [X.sum(), X.max(), X.max(), X.sum(), 24, 24, 24, 24]


def test_hash_table():
    x, counts = integers(96, 1, 200), np.zeros(101, np.int32)
    keys = launched(atomics.hash_table[2, 48], 101, counts, x, 101)
    assert_array_equal(np.sort(keys.repeat(counts)), np.sort(x))
    assert np.count_nonzero(keys) == len(set(x))


@pytest.mark.parametrize("name", ["spin_lock", "ticket_lock", "semaphore", "last_block"])
def test_sums_that_are_handed_over(name):
    assert launched(getattr(atomics, name)[3, 32], 1, np.zeros(3, np.int32), X) == X.sum()


def test_decoupled_look_back():
    x = integers(9 * 64)
    scratch = (np.zeros(size, np.int32) for size in (1, 9, 18))
    assert_array_equal(launched(atomics.look_back[9, 64], x.shape, x, *scratch), x.cumsum())
