"""Mistakes in Triton code, which are found on their line of the Python file; assert and print."""

import numpy as np
import pytest

import playground as pg
from tests.kit import line_of
from tests.ptx.triton.launcher import normal, tl, triton


def error_of(simulate, kernel, *args, **keywords):
    with pytest.raises(pg.KernelError) as caught:
        simulate(kernel, *args, **keywords)
    return caught.value


def assert_found(error, kind, kernel, text):
    assert (error.kind, error.quotes[0].line) == (kind, line_of(kernel.fn, text))
    assert text in error.quotes[0].text


@triton.jit
def load_with_no_mask(x, out, n):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    values = tl.load(x + i)
    tl.store(out + i, values, i < n)


def test_a_dropped_mask(simulate):
    error = error_of(simulate, load_with_no_mask, 2, normal(200), normal(200), 200)
    assert_found(error, "bounds", load_with_no_mask, "tl.load(x + i)")


@triton.jit
def sum_with_no_atomic(x, total):
    mine = tl.sum(tl.load(x + tl.program_id(0) * 128 + tl.arange(0, 128)))
    before = tl.load(total)
    tl.store(total, before + mine)


def test_programs_that_race(simulate):
    error = error_of(simulate, sum_with_no_atomic, 2, normal(256), normal(1))
    assert_found(error, "race", sum_with_no_atomic, "tl.store(total")
    assert "tl.load(total)" in str(error)


@triton.jit
def histogram_with_no_atomic(x, counts, SIZE: tl.constexpr):
    bins = counts + tl.load(x + tl.arange(0, SIZE))
    before = tl.load(bins)
    tl.store(bins, before + 1)


@pytest.mark.parametrize("size", [2, 128], ids=["with spare threads", "with none"])
def test_threads_that_add_to_one_word(simulate, size):
    x, counts = np.zeros((2, size), np.int32)
    error = error_of(simulate, histogram_with_no_atomic, 1, x, counts, SIZE=size)
    assert_found(error, "race", histogram_with_no_atomic, "tl.store(bins")


@triton.jit
def reverse_through_memory(x, scratch, BARRIER: tl.constexpr):
    i = tl.arange(0, 128)
    tl.store(scratch + i, tl.load(x + i))
    if BARRIER:
        tl.debug_barrier()
    values = tl.load(scratch + 127 - i)
    tl.store(x + i, values)


def test_threads_of_one_program_that_race(simulate):
    x = normal(128)
    simulate(reverse_through_memory, 1, x, np.zeros_like(x), BARRIER=True)
    np.testing.assert_array_equal(x, normal(128)[::-1])
    error = error_of(simulate, reverse_through_memory, 1, x, np.zeros_like(x), BARRIER=False)
    assert_found(error, "race", reverse_through_memory, "tl.load(scratch")


@triton.jit
def check_then_set(flag, out, WANTED: tl.constexpr):
    is_wanted = tl.load(flag) == WANTED
    tl.store(flag, 7)
    tl.store(out + tl.arange(0, 128), is_wanted)


@triton.jit
def set_then_check(flag, out, WANTED: tl.constexpr):
    tl.store(flag, 7)
    is_wanted = tl.load(flag) == WANTED
    tl.store(out + tl.arange(0, 128), is_wanted)


@pytest.mark.parametrize(
    ("kernel", "wanted", "text"),
    [
        (check_then_set, 0, "store(flag"),
        (check_then_set, 7, "store(flag"),
        (set_then_check, 0, "load"),
    ],
)
def test_a_scalar_that_one_thread_stores_and_all_use(simulate, kernel, wanted, text):
    error = error_of(simulate, kernel, 1, np.int32([0]), np.zeros(128, np.int32), WANTED=wanted)
    assert_found(error, "race", kernel, text)


@triton.jit
def keep_the_lock(lock):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass


def test_a_lock_that_is_never_released(simulate):
    error = error_of(simulate, keep_the_lock, 2, np.zeros(1, np.int32))
    assert_found(error, "barrier", keep_the_lock, "while tl.atomic_cas")


@triton.jit
def square_roots(x):
    values = tl.load(x + tl.arange(0, 128))
    tl.device_assert(values >= 0, "no root of a negative number")
    tl.store(x + tl.arange(0, 128), tl.sqrt_rn(values))


def test_an_assertion_that_holds(launch):
    x = abs(normal(128))
    launch(square_roots, 1, x, debug=True)
    np.testing.assert_array_equal(x, np.sqrt(abs(normal(128))))


def test_an_assertion_that_fails(simulate):
    error = error_of(simulate, square_roots, 1, normal(128), debug=True)
    assert_found(error, "assert", square_roots, "tl.device_assert")
    assert "fails the assertion `no root of a negative number`" in str(error)


@triton.jit
def show(x):
    tl.device_print("x", tl.load(x + tl.arange(0, 32)))


def test_device_print(simulate, capsys):
    simulate(show, 1, np.arange(32, dtype=np.float32) / 2, num_warps=1)
    expected = [f"pid (0, 0, 0) idx ({i:2}) x: {i / 2:f}" for i in range(32)]
    assert capsys.readouterr().out.splitlines() == expected
