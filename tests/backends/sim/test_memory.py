"""Uninitialised reads, raw pointers, and the arrays that a launch can be given."""

import numpy as np
import pytest

import playground as pg
from playground.language.dialects import llvm
from playground.sim import atomics
from tests.backends.sim.helpers import error_of, ints, only_sim
from tests.kit import line_of

ALSO_ON_PTX = True


def test_shared_memory_that_nobody_wrote():
    @pg.kernel
    def ragged(out, n):
        tile, t = pg.shared((4, 8), pg.i32), pg.thread_id()
        if pg.global_id() < n:
            tile[t // 8, t % 8] = 1
        pg.barrier()
        out[pg.global_id()] = tile[t // 8, t % 8]

    ragged[2, 32](ints(64), 64)
    error = error_of("uninitialized", ragged[2, 32], ints(64), 53)
    assert "thread 21 of block 1 reads tile[2, 5]" in error.message
    assert error.quotes[0].line == line_of(ragged, "out[")


def test_registers_that_the_thread_did_not_write(simulator):
    @pg.kernel
    def partial(out):
        r = pg.registers(4, pg.i32)
        r[pg.thread_id()] = 1
        out[pg.thread_id()] = r[0]

    place = "r[0]" if simulator == "sim" else "byte 0 of local memory"
    message = error_of("uninitialized", partial[1, 2], ints(2)).message
    assert f"thread 1 of block 0 reads {place}" in message


def test_an_atomic_needs_something_to_add_to():
    @pg.kernel
    def count(out):
        out[pg.thread_id()] = pg.atomic_add(pg.shared(1, pg.i32), 0, 1)

    error_of("uninitialized", count[1, 32], ints(32))


@only_sim
def test_what_an_earlier_buffer_left_behind_is_not_data():
    @pg.kernel
    def reuse(out, n):
        t = pg.thread_id()
        first = pg.shared(32, pg.i32)
        first[t] = t
        out[t] = first[t] + first.get_phy_addr()
        pg.barrier()
        second = pg.shared(32, pg.i32)
        if t < n:
            second[t] = 1
        out[t] += second[t] - second.get_phy_addr()

    out = ints(32)
    reuse[1, 32](out, 32)
    assert out.tolist() == list(range(1, 33))  # So the two have one address.
    assert "second[31]" in error_of("uninitialized", reuse[1, 32], out, 31).message


def test_buffers_placed_by_hand_may_overlap():
    @pg.kernel
    def punned(out, at):
        floats = pg.LocalTensor(pg.f32, pg.TPosition.VECIN, 0, 2)
        words = pg.LocalTensor(pg.i32, pg.TPosition.VECIN, 0, 2)
        floats[0] = 1.0
        out[0] = words[at]

    out = ints(1)
    punned[1, 1](out, 0)
    assert out[0] == 0x3F800000
    assert "byte 4" in error_of("uninitialized", punned[1, 1], out, 1).message


def test_a_read_ahead_of_its_write_is_a_race_and_not_uninitialised():
    @pg.kernel
    def too_soon(out):
        s = pg.shared(1, pg.i32)
        if pg.thread_id() == 0:
            out[0] = s[0]
        else:
            s[0] = 1

    error_of("race", too_soon[1, 2], ints(1))


def test_an_uninitialised_read_is_the_cause_of_what_follows(simulator):
    @pg.kernel
    def divide(out):
        out[0] = 1 // pg.shared(1, pg.i32)[0]

    @pg.kernel
    def endless():
        k = pg.registers(1, pg.i32)[0]
        while k >= 0:
            pass

    error_of("uninitialized", divide[1, 1], ints(1))
    if simulator == "sim":  # LLVM keeps `k` in a register, and takes it to be what it likes.
        error_of("uninitialized", endless[1, 1])


@pg.kernel
def peek(x, out, at):
    out[0] = llvm.load(pg.i64, x.get_phy_addr(at), alignment=8)


def test_raw_pointers_are_checked_too():
    x, out = np.arange(6, dtype=np.int32), np.zeros(1, np.int64)
    peek[1, 1](x, out, 4)
    assert out[0] == 5 << 32 | 4
    assert "misaligned" in error_of("bounds", peek[1, 1], x, out, 1).message
    assert "at byte 24 of x" in error_of("bounds", peek[1, 1], x, out, 6).message
    assert "at byte -8 of x" in error_of("bounds", peek[1, 1], x, out, -2).message
    assert "in no array" in error_of("bounds", peek[1, 1], x, out, 2**50).message


def test_the_simulator_checks_a_kernel_that_asked_for_no_checks():
    @pg.kernel(checked=False)
    def unchecked(x):
        x[pg.thread_id()] = 1

    error_of("bounds", unchecked[1, 5], ints(4))


def test_lanes_may_point_into_different_arrays():
    @pg.kernel
    def either(a, b):
        t = pg.thread_id()
        chosen = a if t % 2 == 0 else b
        chosen[t] += 10 + pg.atomic_add(chosen, t + 4, 1)

    a, b = ints(8), ints(8) + 1
    either[1, 4](a, b)
    assert (a.tolist(), b.tolist()) == ([10, 0, 10, 0, 1, 0, 1, 0], [1, 12, 1, 12, 1, 2, 1, 2])


def unaligned(values):
    array = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array


def in_a_record(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


@pytest.mark.parametrize(
    "lay_out",
    [np.asfortranarray, unaligned, in_a_record, lambda x: x[::-1, ::-1].copy()[::-1, ::-1]],
)
def test_arrays_of_any_layout(lay_out):
    @pg.kernel
    def outer(row, x):
        x[pg.block_id(), pg.thread_id()] += row[pg.block_id(), pg.thread_id()]

    values = np.arange(12.0).reshape(3, 4)
    x = lay_out(values)
    outer[3, 4](np.broadcast_to(values[0], (3, 4)), x)
    assert np.array_equal(x, values + values[0])


@pytest.mark.parametrize("kind", atomics.UPDATES)
def test_many_lanes_of_an_atomic_go_as_if_one_at_a_time(kind):
    random = np.random.default_rng(1)
    dtype = np.float32 if kind.startswith("f") else np.uint8 if kind.startswith("u") else np.int8
    index = np.minimum(random.integers(0, 60, 200), 30)  # One long queue, and many short ones.
    words, *operands = (random.normal(0, 2, 200).astype(int).astype(dtype) for _ in range(3))
    operands = operands[: 1 + (kind == "cas")]
    expected, found = words.copy(), []
    for lane, k in enumerate(index):
        found.append(expected[k])
        mine = [each[lane : lane + 1] for each in operands]
        expected[k : k + 1] = atomics.UPDATES[kind](expected[k : k + 1], *mine)
    old, _ = atomics.apply(kind, words, index, operands)
    assert old.tolist() == found and words.tolist() == expected.tolist()
