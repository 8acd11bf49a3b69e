"""Barriers, shuffles, locks, deadlocks and runaway loops."""

import _thread
import threading

import numpy as np
import pytest

import playground as pg
from playground.language.dialects import nvvm
from tests.backends.sim.helpers import error_of, ints, only_sim
from tests.kit import line_of

ALSO_ON_PTX = True


def test_a_skipped_barrier_names_who_never_arrived():
    @pg.kernel
    def guarded(n):
        if pg.global_id() < n:
            pg.barrier()

    guarded[2, 64](64)
    error = error_of("barrier", guarded[2, 64], 100)
    assert "threads 36-63 of block 1 never arrived" in error.message
    assert "threads 0-35" in error.message
    assert error.quotes[0].line == line_of(guarded, "pg.barrier()")


def test_a_thread_that_returns_is_excused_on_either_side_of_a_branch():
    @pg.kernel
    def early(x):
        t = pg.thread_id()
        if t >= 40:
            return
        if t < 20:
            x[t] = t
            pg.barrier()
            x[20 + t] = x[19 - t]
        else:
            return

    x = ints(40)
    early[1, 64](x)
    assert x.tolist() == [*range(20), *range(19, -1, -1)]


@only_sim
def test_two_barriers_are_not_one():
    @pg.kernel
    def split():
        if pg.thread_id() < 32:
            pg.barrier()
        else:
            pg.barrier()  # The other.

    message = error_of("barrier", split[1, 64]).message
    assert f"waiting at the barrier on line {line_of(split, 'The other')}" in message


def test_one_barrier_in_different_turns_is_not_one(simulator):
    @pg.kernel
    def alternate():
        for turn in range(2):
            if pg.thread_id() % 2 == turn:
                pg.barrier()

    words = "in iteration 0" if simulator == "sim" else "never arrived"  # LLVM unrolls the loop.
    assert words in error_of("barrier", alternate[1, 4]).message


def test_blocks_may_take_different_numbers_of_turns():
    @pg.kernel
    def uneven(out):
        s, t = pg.shared(8, pg.i32), pg.thread_id()
        s[t] = t
        for _ in range(pg.block_id()):
            pg.barrier()
            neighbour = s[(t + 1) % 8]
            pg.barrier()
            s[t] = neighbour
        out[pg.block_id(), t] = s[t]

    out = ints((5, 8))
    uneven[5, 8](out)
    assert out.tolist() == [[(t + b) % 8 for t in range(8)] for b in range(5)]


def test_shuffling_from_a_lane_that_is_not_there(simulator):
    @pg.kernel
    def reach(out, active, alive):
        t = pg.thread_id()
        if t >= alive:
            return
        if t < active:
            out[t] = pg.shuffle_down(pg.i32(t), 4)

    out = ints(32)
    reach[1, 32](out, 32, 32)
    assert out.tolist() == [*range(4, 32), *range(28, 32)]
    assert "lane 16, which is not taking" in error_of("barrier", reach[1, 32], out, 16, 32).message
    why = "has returned" if simulator == "sim" else "is not taking"  # LLVM moves the exit.
    assert f"lane 16, which {why}" in error_of("barrier", reach[1, 32], out, 32, 16).message
    assert "lane 16, which does not exist" in error_of("barrier", reach[1, 16], out, 32, 32).message


def test_a_mask_that_names_the_wrong_lanes():
    @pg.kernel
    def masked(mask):
        if pg.thread_id() < 2:
            nvvm.bar_warp_sync(pg.i32(mask))
        pg.barrier()

    masked[1, 4](0b011)
    assert "not in the mask" in error_of("barrier", masked[1, 4], 0b001).message
    assert "thread 2 of block 0 never arrived" in error_of("barrier", masked[1, 4], 0b111).message


@pg.kernel
def locked(lock, total, RELEASE_EARLY: pg.Const[bool] = False):
    which = pg.global_id() % len(lock)
    attempts = 0
    while pg.atomic_cas(lock, which, 0, 1) != 0:
        attempts += 1
    if RELEASE_EARLY:
        pg.atomic_exchange(lock, which, 0)
    total[which] += 1
    if not RELEASE_EARLY:
        pg.atomic_exchange(lock, which, 0)


@pytest.mark.parametrize(("blocks", "threads", "locks"), [(1, 32, 1), (3, 50, 1), (8, 64, 16)])
def test_a_spin_lock(blocks, threads, locks):
    total = ints(locks)
    locked[blocks, threads](ints(locks), total)
    assert total.tolist() == [blocks * threads // locks] * locks


def test_a_lock_released_too_soon_protects_nothing():
    error_of("race", locked[1, 4], ints(1), ints(1), True)


def test_a_lock_in_shared_memory_whose_waiters_write():
    @pg.kernel
    def busy(out):
        s, t = pg.shared(2, pg.i32), pg.thread_id()
        if t < 2:
            s[t] = 0
        pg.barrier()
        while pg.atomic_exchange(s, 0, 1) == 1:
            pg.atomic_add(out, 3, 1)
        s[1] += t
        pg.atomic_exchange(s, 0, 0)
        pg.barrier()
        if t == 0:
            out[pg.block_id()] = s[1]

    out = ints(4)
    busy[3, 40](out)
    assert out[:3].tolist() == [sum(range(40))] * 3


def test_a_lock_held_by_one_lane_for_its_warp():
    @pg.kernel
    def by_warp(lock, total):
        lane = pg.thread_id() % 32
        if lane == 0:
            while pg.atomic_cas(lock, 0, 0, 1) != 0:
                pass
        nvvm.bar_warp_sync(pg.i32(-1))
        total[lane] += 1
        nvvm.bar_warp_sync(pg.i32(-1))
        if lane == 0:
            pg.atomic_exchange(lock, 0, 0)

    total = ints(32)
    by_warp[2, 96](ints(1), total)
    assert total.tolist() == [6] * 32


@pg.kernel
def last_block_sums(parts, counter, out, winner, BARRIER: pg.Const[bool] = True):
    t, is_last = pg.thread_id(), pg.shared(1, pg.i32)
    if t < 2:
        parts[2 * pg.block_id() + t] = pg.block_id() + t
    if BARRIER:
        pg.barrier()
    if t == 0:
        is_last[0] = pg.atomic_add(counter, 0, 1) == winner
    pg.barrier()
    if is_last[0]:
        for k in range(t, len(parts), pg.block_dim()):
            pg.atomic_add(out, 0, parts[k])
        if t == 0:
            counter[0] = 0


def test_the_last_block_may_read_what_the_others_wrote():
    counter, out = ints(1), ints(1)
    last_block_sums[100, 256](ints(200), counter, out, 99)
    assert (counter[0], out[0]) == (0, 100 * 100)
    error_of("race", last_block_sums[8, 32], ints(16), ints(1), out, 6)
    error_of("race", last_block_sums[8, 32], ints(16), ints(1), out, 7, False)


def test_a_chain_of_flags_against_the_order_of_the_blocks():
    @pg.kernel
    def chain(flags, data):
        b, last = pg.block_id(), pg.grid_dim() - 1
        if pg.thread_id() == 0:
            if b < last:
                while pg.atomic_add(flags, b + 1, 0) == 0:
                    pass
                data[b] = data[b + 1] + data[last]
            else:
                data[b] = 1
            pg.atomic_add(flags, b, 1)

    data = ints(40)
    chain[40, 1024](ints(40), data)
    assert data.tolist() == list(range(40, 0, -1))


@pg.kernel
def across_the_grid(arrived, x, out):
    i = pg.global_id()
    x[i] = i
    pg.barrier()
    if pg.thread_id() == 0:
        pg.atomic_add(arrived, 0, 1)
        while pg.atomic_add(arrived, 0, 0) < pg.grid_dim():
            pass
    pg.barrier()
    out[i] = x[len(x) - 1 - i]


def test_a_barrier_across_the_grid_works_if_the_grid_fits():
    n = 80 * 256
    out = ints(n)
    across_the_grid[80, 256](ints(1), ints(n), out)
    assert np.array_equal(out, np.arange(n)[::-1])
    n = 600 * 1024
    error = error_of("barrier", across_the_grid[600, 1024], ints(1), ints(n), ints(n))
    assert "88 blocks cannot start" in error.message


def test_a_loop_of_compare_and_swap():
    @pg.kernel
    def multiply(x):
        old = pg.u32(0)
        while True:
            seen = pg.atomic_cas(x, 0, old, old * 3)
            if seen == old:
                break
            old = seen

    x = np.ones(1, np.uint32)
    multiply[2, 50](x)
    assert x[0] == 3**100 % 2**32


def test_tickets_from_a_counter_are_all_different():
    @pg.kernel
    def tickets(counter, out):
        out[pg.atomic_add(counter, 0, 1)] = pg.global_id()

    out = ints(5000)
    tickets[50, 100](ints(1), out)
    assert sorted(out) == list(range(5000))


def test_a_lock_that_is_never_released():
    error = error_of("barrier", locked[1, 8], ints(1) + 1, ints(1))
    assert "deadlock" in error.message and "threads 0-7 of block 0" in error.message
    assert error.quotes[0].line == line_of(locked, "while")


def test_a_barrier_inside_a_lock():
    @pg.kernel
    def holder_waits(lock):
        while pg.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        pg.barrier()
        pg.atomic_exchange(lock, 0, 0)

    message = error_of("barrier", holder_waits[1, 8], ints(1)).message
    assert "threads 1-7" in message and "thread 0 of block 0 is waiting at the barrier" in message


def test_spinning_on_a_plain_load_is_a_race():
    @pg.kernel
    def poll(flag):
        if pg.thread_id() == 0:
            while flag[0] == 0:
                pass
        else:
            flag[0] = 1

    error_of("race", poll[1, 2], ints(1))


@pg.kernel
def runaway(x, turns):
    k = 0
    while k != turns:
        k += 1
    x[pg.global_id()] = k


def test_the_step_budget_is_for_each_thread(monkeypatch):
    monkeypatch.setenv("PLAYGROUND_MAX_STEPS", "1000")
    x = ints(4096)
    runaway[16, 256](x, 10)
    assert (x == 10).all()
    error = error_of("assert", runaway[1, 1], x, -1)
    assert "budget of 1,000 steps" in error.message
    assert error.quotes[0].line == line_of(runaway, "while")
    monkeypatch.setenv("PLAYGROUND_MAX_STEPS", "lots")
    with pytest.raises(pg.LaunchError, match="PLAYGROUND_MAX_STEPS is 'lots'"):
        runaway[1, 1](x, 1)


def test_interrupt_stops_a_simulation():
    x = ints(32)
    runaway[1, 32](x, 1)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        runaway[1, 32](x, -1)
    runaway[1, 32](x, 2)
    assert (x == 2).all()


def test_a_grid_too_large_to_simulate():
    with pytest.raises(pg.LaunchError, match=r"pg\.profile"):
        runaway[2**30, 1](ints(1), 0)
