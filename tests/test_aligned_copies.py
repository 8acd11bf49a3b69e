"""Misaligned arguments behave as if they were used in place, or the launch is refused."""

import _thread
import random
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import playground as pg
from playground.aligned_copies import AlignedCopies


def memory(nbytes=256):
    room = np.zeros(nbytes + 16, np.uint8)
    return room[-room.ctypes.data % 16 :][:nbytes]


def view(buffer, offset, step, dtype=np.int32, size=4):
    return np.ndarray((size,), dtype, buffer, offset, (step,))


def add(pair):
    a, b = pair
    for i in range(len(a)):
        a[i] += 1
        b[i] += 10
        a[i] += b[0]


add_kernel = pg.kernel(add)
# Each view's offset and stride in bytes, and its dtype if that is not i32.
SERVED = {
    "twice": [(1, 5), (1, 5)],
    "a record apart": [(1, 5), (6, 5)],
    "reversed": [(1, 5), (16, -5)],
    "different steps": [(1, 15), (1, 20)],
    "one of them aligned": [(1, 5), (16, 20)],
    "shifted": [(1, 8), (9, 16)],
    "broadcast": [(1, 0), (1, 5)],
    "two fields": [(1, 9), (5, 9)],
    "two dtypes": [(1, 5), (3, 5, np.int16)],
}


def test_arguments_that_share_bytes(target):
    for name, views in SERVED.items():
        got, expected = memory(), memory()
        add_kernel[1, 1](tuple(view(got, *each) for each in views))
        add([view(expected, *each) for each in views])
        assert got.tolist() == expected.tolist(), name


def test_what_no_aligned_copy_can_imitate_is_refused(target):
    buffer = memory()
    for other in (view(buffer, 2, 8), view(buffer, 0, 8)):
        with pytest.raises(pg.LaunchError, match=r"`pair\[0\]` has mis.*`pair\[1\]`") as info:
            add_kernel[1, 1]((view(buffer, 1, 8), other))
        assert ".copy()" in info.value.fix
    with pytest.raises(pg.LaunchError, match="shares bytes with itself"):
        add_kernel[1, 1]((view(buffer, 1, 2), view(memory(), 0, 8)))
    assert not buffer.any()


def test_a_tile_kernel_takes_overlapping_fields(target):
    @pg.tile_kernel
    def shift(source, result):
        pg.store(result, (0,), pg.load(source, (0,), (16,)) + 1)

    field = view(memory(), 1, 5, size=32)
    field[:] = range(32)
    shift[1](field, field)
    shift[1](field, field[16:])
    assert field.tolist() == [*range(1, 17), *range(2, 18)]


def test_writes_before_an_error_are_kept(target):
    @pg.kernel
    def overrun(a, b, n):
        a[0] = 1
        b[1] = a[0] + 1
        b[n] = 3

    field = view(memory(), 1, 5)
    with pytest.raises(pg.KernelError, match="out of bounds"):
        overrun[1, 1](field, field, 4)
    assert field[:2].tolist() == [1, 2]


@pytest.mark.parametrize("where", ["cpu", "sim"])
def test_writes_before_an_interrupt_are_kept(where):
    @pg.kernel(target=where)
    def spin(a, b):
        a[1] = 7
        while b[0] != 0:
            b[2] += 1

    field = view(memory(), 1, 5)
    spin[1, 1](field, field)
    field[:2] = 1, 0
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        spin[1, 1](field, field)
    assert field[1] == 7


def test_arrays_that_are_only_read_may_overlap_in_any_way():
    buffer = memory()
    buffer[:] = range(256)
    arrays = {0: view(buffer, 1, 2), 1: view(buffer, 2, 3, ml_dtypes.bfloat16)}
    for k, copy in AlignedCopies(arrays, [], "ab").copies.items():
        assert copy.flags.aligned and copy.tobytes() == arrays[k].tobytes()


def test_views_of_the_rows_of_packed_records_are_never_refused():
    rows = np.zeros(6, [("tag", "u1"), ("row", "f4", 4)])["row"]
    windows = as_strided(rows, (5, 2, 4), (17, 17, 4))
    views = [rows, rows[1:], rows[:, 2], rows[::-1, ::2], rows.T, rows[::2, 1:], windows]
    for a in views:
        for b in views:
            assert len(AlignedCopies({0: a, 1: b}, [0, 1], "ab").copies) == 2


def test_random_views_are_imitated_exactly_or_refused():
    rng, served = random.Random(0), 0

    def random_view():
        dtype = np.dtype(rng.choice(["u1", "u2", "u4", "u4", "u8"]))
        shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))]
        choices = [0, dtype.itemsize, record, record, 2 * record, -record, 3]
        offset = 96 + rng.randrange(3) * record + rng.choice([0, 0, 1, 4])
        return offset, [rng.choice(choices) for _ in shape], shape, dtype

    def scribble(arrays):
        for k in written:
            for index in np.ndindex(arrays[k].shape):
                seen = sum(int(each.sum()) for each in arrays.values())
                arrays[k][index] = (seen * 0x01020305 + 7) % 256 ** arrays[k].itemsize

    for _ in range(1000):
        record, got, expected = rng.choice([5, 6, 8, 9, 17]), memory(), memory()
        views = [random_view() for _ in range(rng.randint(1, 3))]
        written = rng.sample(range(len(views)), rng.randint(1, len(views)))
        ours, theirs = (
            {k: np.ndarray(v[2], v[3], buffer, v[0], v[1]) for k, v in enumerate(views)}
            for buffer in (got, expected)
        )
        try:
            aligned = AlignedCopies(ours, written, "abc")
        except pg.LaunchError:
            continue
        for k, copy in aligned.copies.items():
            assert copy.flags.c_contiguous or not ours[k].flags.c_contiguous
        assert all(each.flags.aligned for each in (ours | aligned.copies).values())
        scribble(ours | aligned.copies)
        aligned.write_back()
        scribble(theirs)
        assert got.tolist() == expected.tolist(), views
        served += bool(aligned.copies)
    assert served > 250
