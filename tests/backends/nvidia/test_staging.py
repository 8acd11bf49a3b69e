"""Host arrays on their way to the GPU and back, against the fake driver."""

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.driver import staging
from playground.runtime import arrays
from tests.ptx.handwritten import module


def add_one(source, result):
    i, j = pg.global_id(0), pg.global_id(1)
    result[i, j] = source[i, j] + 1


def launch_add_one(fake, source, result, also=lambda source, result: None):
    """The fake kernel reads its parameters as the compiled one would."""

    def behaviour(launch):
        seen, index = [], 0
        for array in (source, result):
            type_ = arrays.from_numpy(array).type
            strides = ["contiguous", "rows", "strided"].index(type_.layout)
            assert launch.integer(index) % 16 == 0 or not type_.aligned
            seen.append(launch.tensor(index, array.dtype, 2, strides))
            index += 3 + strides
        assert index + 1 == len(launch.parameters)
        seen[1][...] = seen[0] + array.dtype.type(1)
        also(*seen)

    fake.behaviour = behaviour
    pg.kernel(add_one)[1, 1](source, result)


def inside(memory, offset=0, shape=(4, 6), strides=None, dtype=np.float32):
    offset += -memory.ctypes.data % 16
    return np.ndarray(shape, dtype, memory, offset, strides)


VIEWS = {
    "contiguous": {},
    "off 16 bytes": {"offset": 4},
    "transposed": {"strides": (4, 16)},
    "rows": {"strides": (40, 4)},
    "gaps": {"strides": (96, 8)},
    "reversed": {"offset": 92, "strides": (-24, -4)},
    "reversed with gaps": {"offset": 304, "strides": (-100, 12)},
    "odd address": {"offset": 1},
    "odd strides": {"strides": (30, 5)},
    "odd rows": {"strides": (25, 4)},
    "bf16": {"dtype": ml_dtypes.bfloat16, "strides": (2, 10)},
    "empty": {"shape": (0, 6)},
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_view_goes_there_and_back(fake, view):
    first, second, expected = (np.full(512, 0xAB, np.uint8) for _ in range(3))
    source, result = inside(first, **view), inside(second, **view)
    source[...] = np.arange(source.size).reshape(source.shape)
    launch_add_one(fake, source, result)
    inside(expected, **view)[...] = source + source.dtype.type(1)
    assert second.tolist() == expected.tolist()


@pytest.mark.parametrize("step", [4, 5])
def test_a_broadcast_array_is_not_expanded(fake, step):
    row = inside(np.zeros(64, np.uint8), shape=(6,), strides=(step,))
    row[:] = range(6)
    result, strides = np.zeros((4, 6), np.float32), []
    launch_add_one(
        fake, np.broadcast_to(row, (4, 6)), result, lambda s, _: strides.append(s.strides)
    )
    assert strides == [(0, 4)]
    assert (result == row + 1).all()


def test_only_written_arrays_come_back(fake):
    source, result = np.ones((2, 2)), np.zeros((2, 2))
    launch_add_one(fake, source, result, lambda source, _: source.fill(9))
    assert (source == 1).all() and (result == 2).all()


def test_bytes_between_elements_may_change_during_the_launch(fake):
    whole = np.zeros((2, 4))
    launch_add_one(fake, np.ones((2, 2)), whole[:, ::2], lambda *_: whole[:, 1::2].fill(7))
    assert whole.tolist() == [[2, 7, 2, 7]] * 2


@pytest.mark.parametrize("name", ["contiguous", "gaps", "odd address", "odd strides"])
def test_an_array_passed_twice_is_one_array(fake, name):
    x, shared = inside(np.zeros(512, np.uint8), **VIEWS[name]), []
    launch_add_one(fake, x, x, lambda a, b: shared.append(a.ctypes.data == b.ctypes.data))
    assert shared == [True]
    assert (x == 1).all()


def test_overlapping_views_overlap_on_the_gpu(fake):
    whole, gaps = np.arange(15, dtype=np.float32).reshape(5, 3), []
    expected = np.concatenate([whole[1:] + 1, whole[4:]])
    launch_add_one(
        fake, whole[1:], whole[:4], lambda a, b: gaps.append(a.ctypes.data - b.ctypes.data)
    )
    assert gaps == [12]
    assert (whole == expected).all()


def test_a_view_inside_another_does_not_cut_it_short(fake):
    @pg.kernel
    def last_to_first(whole, part):
        part[0] = whole[-1]

    def behaviour(launch):
        launch.tensor(2, np.int64)[0] = launch.tensor(0, np.int64)[-1]

    fake.behaviour, whole = behaviour, np.arange(6)
    last_to_first[1, 1](whole, whole[2:4])
    assert whole.tolist() == [0, 1, 5, 3, 4, 5]


def test_fields_of_packed_records(fake):
    records = np.zeros((2, 3), [("flag", "u1"), ("a", "f4"), ("b", "f4")])
    records["flag"], records["a"] = 5, 2
    launch_add_one(fake, records["a"], records["b"])
    assert records.reshape(-1).tolist() == [(5, 2, 3)] * 6


def test_one_column_of_a_huge_matrix_is_packed(fake, monkeypatch):
    monkeypatch.setattr(staging, "_SPARSE_BYTES", 1000)
    whole, strides = np.zeros((8, 1000)), []
    launch_add_one(fake, np.ones((8, 1)), whole[:, 3:4], lambda _, r: strides.append(r.strides))
    assert strides == [(8, 8)]
    assert whole.sum() == whole[:, 3].sum() == 16


def test_a_sparse_view_that_overlaps_itself_is_not_packed(fake, monkeypatch):
    monkeypatch.setattr(staging, "_SPARSE_BYTES", 1000)
    windows = np.lib.stride_tricks.as_strided(np.zeros(8000), (3, 2), (8000, 8000))
    strides = []
    launch_add_one(fake, np.ones((3, 2)), windows, lambda _, r: strides.append(r.strides))
    assert strides == [(8000, 8000)]


def test_a_column_is_not_packed_for_a_kernel_that_was_told_its_stride(fake, monkeypatch):
    monkeypatch.setattr(staging, "_SPARSE_BYTES", 1000)
    with pytest.raises(pg.LaunchError, match="argument 0 is too sparse"):
        pg.from_ptx(module(""))[1, 1](np.zeros((8, 1000))[:, 3])
    assert not fake.launches


def test_the_copies_are_freed(fake):
    launch_add_one(fake, np.ones((2, 2)), np.ones((2, 2)))
    assert len(fake.allocations) == 1  # The status records.
