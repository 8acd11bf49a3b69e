"""The race detector against a checker that compares every pair of accesses.

A *history* is a list of steps. Each is a barrier, or a dict of what some threads do at that step.
Threads that do one kind of thing at one step do it in one instruction.
"""

import itertools
import random
from typing import NamedTuple

import numpy as np
import pytest

import playground as pg
from playground.language.dialects import nvvm
from playground.sim import release_acquire
from playground.sim.release_acquire import ReleaseAcquireLog
from tests.backends.sim.helpers import error_of, ints, only_sim

ALSO_ON_PTX = True
BLOCK, WORDS, FLAGS = 34, 4, 2
READ, STORE, STORE_BYTE, STORE_PAIR, ADD, RELEASE, ACQUIRE, WARP_SYNC = range(1, 9)
BARRIER = "barrier"


class Op(NamedTuple):
    kind: int
    at: int = 0
    value: int = 0


def act(kind, at, value, words, bytes_):
    seen = pg.i32(0)
    if kind == READ:
        seen = words[at]
    elif kind == STORE:
        words[at] = value
    elif kind == STORE_BYTE:
        bytes_[at] = pg.u8(value)
    elif kind == STORE_PAIR:
        pg.store_vector(words, at, (value, value))
    elif kind == ADD:
        pg.atomic_add(words, at, value)
    return seen


@pg.kernel
def play(
    script, barriers, words, bytes_, flags, out, SHARED: pg.Const[bool], SYNCS: pg.Const[bool]
):
    i, total = pg.global_id(), pg.i32(0)
    if SHARED:
        words = pg.shared(WORDS, pg.i32)
        if pg.thread_id() < WORDS:
            words[pg.thread_id()] = 0
        pg.barrier()
    for step in range(script.shape[0]):
        kind, at, value = script[step, i, 0], script[step, i, 1], script[step, i, 2]
        total += act(kind, at, value, words, bytes_)
        if SYNCS:
            if kind == RELEASE:
                pg.atomic_add(flags, at, 1)
            elif kind == ACQUIRE:
                total += pg.atomic_add(flags, at, 0)
            elif kind == WARP_SYNC:
                nvvm.bar_warp_sync(value)
        if barriers[step] != 0:
            pg.barrier()
    out[i] = total


def simulator_finds_a_race(history, shared=False):
    script, barriers = np.zeros((len(history), 2 * BLOCK, 3), np.int32), ints(len(history))
    for k, step in enumerate(history):
        if step is BARRIER:
            barriers[k] = 1
        else:
            for thread, op in step.items():
                script[k, thread] = op
    words, syncs = ints(WORDS), bool((script[..., 0] >= RELEASE).any())
    arrays = words, words.view(np.uint8), ints(FLAGS), ints(2 * BLOCK)
    try:
        play[2, BLOCK](script, barriers, *arrays, shared, syncs)
    except pg.KernelError as error:
        assert error.kind == "race", str(error)
        return True
    return False


def bytes_of(op):
    """The address of each byte that an op touches, and what it stores there."""
    if op.kind == STORE_BYTE:
        return {op.at: op.value}
    data = op.value.to_bytes(4, "little") * (2 if op.kind == STORE_PAIR else 1)
    return dict(enumerate(data, 4 * op.at))


def conflict(a, b):
    if a.kind == b.kind and a.kind in (READ, ADD):
        return False
    ours, theirs = bytes_of(a), bytes_of(b)
    both_store = not {a.kind, b.kind} & {READ, ADD}
    return any(not both_store or ours[k] != theirs[k] for k in ours.keys() & theirs.keys())


def has_a_race(history, shared=False):
    """Each thread and each flag has the set of accesses that are known to come before it."""
    known = {thread: set() for thread in range(2 * BLOCK)}
    released, accesses = [set() for _ in range(FLAGS)], []

    def meet(threads):
        everything = set().union(*(known[each] for each in threads))
        known.update({each: set(everything) for each in threads})

    for step in history:
        if step is BARRIER:
            meet(range(BLOCK))
            meet(range(BLOCK, 2 * BLOCK))
            continue
        meet([thread for thread, op in step.items() if op.kind == WARP_SYNC])
        for thread, op in step.items():
            if op.kind == RELEASE:
                released[op.at] |= known[thread]
            elif op.kind == ACQUIRE:
                known[thread] |= released[op.at]
            elif op.kind != WARP_SYNC:
                for number, (other, earlier) in enumerate(accesses):
                    meets = not shared or other // BLOCK == thread // BLOCK
                    if meets and number not in known[thread] and conflict(earlier, op):
                        return True
                known[thread].add(len(accesses))
                accesses.append((thread, op))
    return False


def random_history(rng, shared, syncs):
    """Four parties, 0 to 3. Most stores are of the same bits, and only the last step may race.

    With `syncs`, only two parties read or use atomics, since a cell remembers only two of those.
    """
    stores = [Op(STORE, 0, 1)] * 6 + [Op(STORE, 0, 2), Op(STORE, 0, 0), Op(STORE, 0, 257)]
    stores += [Op(STORE_PAIR, 0, 1), Op(STORE, 1, 1)]
    if not shared:
        stores += [Op(STORE_BYTE, 0, 1), Op(STORE_BYTE, 1, 0), Op(STORE_BYTE, 1, 1)]
    uses = [Op(READ)] * 3 + [Op(READ, 1), Op(ADD, 0, 1), Op(ADD, 0, 0)]
    history = []
    for _ in range(rng.randint(4, 14)):
        roll, parties = rng.random(), rng.sample(range(4), rng.choice([1, 1, 1, 2, 3]))
        if roll < 0.12:
            steps = [BARRIER]
        elif syncs and roll < 0.3:
            flag = rng.randrange(FLAGS)
            steps = [
                dict.fromkeys(parties, Op(RELEASE, flag)),
                {rng.randrange(4): Op(ACQUIRE, flag)},
            ]
        elif syncs and roll < 0.45:
            steps = [dict.fromkeys(rng.sample(range(4), rng.randint(2, 4)), Op(WARP_SYNC))]
        elif roll < 0.6:
            steps = [dict.fromkeys([p % 2 if syncs else p for p in parties], rng.choice(uses))]
        else:
            steps = [dict.fromkeys(parties, rng.choice(stores))]
        if not has_a_race(cast(history + steps, range(4))):
            history += steps
    return [*history, {rng.randrange(2 if syncs else 4): rng.choice(stores + uses)}]


def cast(history, threads):
    """The history with party k played by `threads[k]`. A warp sync is for the lanes of one warp."""
    played = []
    for step in history:
        if step is not BARRIER:
            step = {threads[party]: op for party, op in step.items()}
            if next(iter(step.values())).kind == WARP_SYNC:
                lanes = [thread for thread in step if thread < 32]
                step = dict.fromkeys(lanes, Op(WARP_SYNC, 0, sum(1 << lane for lane in lanes)))
        played.append(step)
    return played


# One warp; two warps; two blocks.
CASTS = [(0, 1, 2, 3), (0, 1, 2, 33), (0, 1, 32, 33), (0, 1, 33, BLOCK), (0, 1, BLOCK, BLOCK + 1)]


def compare(seed, shared, syncs, histories, orders):
    rng, verdicts = random.Random(seed), []
    for _ in range(histories):
        history, threads = random_history(rng, shared, syncs), rng.choice(CASTS[:1] * 2 + CASTS)
        for order in rng.sample(list(itertools.permutations(threads)), orders):
            played = cast(history, order)
            verdicts.append(has_a_race(played, shared))
            assert simulator_finds_a_race(played, shared) == verdicts[-1], played
    return verdicts


@pytest.mark.parametrize(("shared", "syncs"), [(False, False), (False, True), (True, True)])
def test_random_histories(shared, syncs):
    verdicts = compare(0, shared, syncs, histories=20, orders=2)
    assert 5 < sum(verdicts) < 35


ONE, TWO = Op(STORE, 0, 1), Op(STORE, 0, 2)
SYNC, GIVE, TAKE = Op(WARP_SYNC), Op(RELEASE), Op(ACQUIRE)
RACES = {
    "an earlier read": [{0: Op(READ)}, {0: ONE}, {1: ONE}],
    "an earlier write": [{0: TWO}, {0: ONE}, {0: ONE}, {1: ONE}],
    "an earlier atomic": [{0: Op(ADD, 0, 1)}, {0: ONE}, {1: ONE}],
    "an earlier byte": [{0: Op(STORE_BYTE, 1, 1)}, {0: ONE}, {1: ONE}],
    "a new run of storers": [{0: ONE, 2: ONE}, BARRIER, {1: ONE}, {0: ONE}, {0: Op(READ)}],
    "a storer that does not release": [
        *[{0: ONE, 1: ONE, 2: ONE}, {0: GIVE}, {2: TAKE}, {2: ONE}, {2: Op(READ)}],
    ],
    "a storer of the run before": [
        *[{0: ONE, 1: ONE, 2: ONE}, {0: SYNC, 2: SYNC}, {0: GIVE, 1: GIVE}],
        *[{2: TAKE}, {2: TWO}, {0: TWO}],
    ],
}


@pytest.mark.parametrize("name", RACES)
def test_equal_stores_hide_no_race_in_any_order_of_the_threads(name):
    for threads in itertools.permutations(range(3)):
        history = cast(RACES[name], threads)
        assert has_a_race(history) and simulator_finds_a_race(history), threads


def test_two_halves_of_a_warp_that_meet_apart_are_not_ordered():
    history = [{0: ONE}, {0: SYNC, 2: SYNC}, {1: SYNC, 3: SYNC}, {3: TAKE}, {3: Op(READ)}]
    assert simulator_finds_a_race(cast(history, range(4)))


def test_stores_of_different_widths_may_agree_where_they_overlap():
    assert not simulator_finds_a_race([{0: Op(STORE_BYTE, 0, 1)}, {33: Op(STORE, 0, 257)}])
    assert not simulator_finds_a_race([{0: ONE}, {BLOCK: Op(STORE_PAIR, 0, 1)}])


@only_sim
@pytest.mark.parametrize("silent", [-1, 517])
def test_the_last_block_may_read_a_flag_only_if_every_storer_has_released(silent):
    @pg.kernel
    def search(found, count, out, silent):
        last = pg.shared(1, pg.i32)
        if pg.global_id() != silent:
            found[0] = 1
        pg.barrier()
        if pg.global_id() == silent:
            found[0] = 1
        if pg.thread_id() == 0:
            last[0] = pg.atomic_add(count, 0, 1)
        pg.barrier()
        if last[0] == pg.grid_dim() - 1:
            out[pg.thread_id()] = found[0]

    out = ints(256)
    if silent < 0:
        search[4, 256](ints(1), ints(1), out, silent)
        assert out.all()
    else:
        error = error_of("race", search[4, 256], ints(1), ints(1), out, silent)
        assert "thread 5 of block 2" in error.message


@only_sim
@pytest.mark.parametrize("atomics", [False, True])
def test_a_large_grid_hides_no_race_between_a_middle_storer_and_a_middle_reader(atomics):
    @pg.kernel
    def share(out, count, apart):
        flags, warp, lane = pg.shared(8, pg.i32), pg.thread_id() // 32, pg.thread_id() % 32
        if atomics:
            out[pg.global_id()] = pg.atomic_add(count, 0, 0)
        flags[warp] = 1
        if apart:  # Only lanes 0 and 31 learn of lane 5's store.
            if lane != 5:
                nvvm.bar_warp_sync(~(1 << 5))
            if lane == 0 or lane == 5 or lane == 31:
                nvvm.bar_warp_sync(1 | 1 << 5 | -(1 << 31))
        else:
            nvvm.bar_warp_sync(-1)
        if lane != 5:
            out[pg.global_id()] = flags[warp]

    share[64, 256](ints(64 * 256), ints(1), False)
    error = error_of("race", share[64, 256], ints(64 * 256), ints(1), True)
    assert "thread 5 of" in error.message and "thread 1 of" in error.message


@only_sim
def test_the_record_of_releases_does_not_grow_for_ever(monkeypatch):
    @pg.kernel
    def count(counter, x):
        while pg.atomic_add(counter, 0, 1) < 20_000:
            pass
        x[0] = pg.thread_id()

    sizes, make_room = [], ReleaseAcquireLog.make_room
    monkeypatch.setattr(release_acquire, "MOST_BYTES", 100_000)
    monkeypatch.setattr(
        ReleaseAcquireLog,
        "make_room",
        lambda log, *args: (make_room(log, *args), sizes.append(len(log.new_releases))),
    )
    error_of("race", count[1, 256], ints(1), ints(1))
    assert len(sizes) > 150 and max(sizes) < 10


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float64])
def test_an_uninitialised_value_that_is_only_compared(dtype):
    @pg.kernel
    def is_seven(x):
        s, t = pg.shared(4, x.dtype), pg.thread_id()
        if t != 1:
            s[t] = x[t]
        pg.barrier()
        if s[3 - t] == 7:
            x[t] = 1

    assert "s[1]" in error_of("uninitialized", is_seven[1, 4], np.zeros(4, dtype)).message
