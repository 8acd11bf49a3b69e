"""Threads and blocks that wait for each other, though the CPU runs only a few at a time."""

import _thread
import threading

import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground import limits
from playground.backends.cpu import cores
from playground.language.dialects import llvm, nvvm, vector
from tests.kit import line_of


@pytest.fixture(autouse=True)
def on_cpu():
    with pg.use("cpu"):
        yield


@pytest.fixture(params=[1, 3])
def core_count(request, monkeypatch):
    monkeypatch.setattr(cores, "COUNT", request.param)


def ints(shape):
    return np.zeros(shape, np.int32)


def read(x, i):
    return pg.atomic_add(x, i, 0)


def take(lock, i):
    while pg.atomic_cas(lock, i, 0, 1) != 0:
        pass


@pg.kernel
def many_locks(lock, total):
    ticket = pg.atomic_add(lock, 0, 1)
    while read(lock, 1) != ticket:
        pass
    total[0] += 1
    pg.atomic_add(lock, 1, 1)

    while pg.atomic_or(lock, 2, 1):
        nvvm.nanosleep(pg.i32(20))
    total[1] += 1
    pg.atomic_and(lock, 2, 0)

    delay = 1
    while read(lock, 3) or pg.atomic_max(lock, 3, 1):
        for _ in range(delay):
            pg.atomic_add(lock, 4, 1)
        delay = min(2 * delay, 8)
    total[2] += 1
    pg.atomic_min(lock, 3, 0)

    for _ in range(10**12):
        if pg.atomic_exchange(lock, 5, 1) == 0:
            break
    take(lock, 6)
    total[3] += 1
    pg.atomic_xor(lock, 6, 1)
    pg.atomic_exchange(lock, 5, 0)

    while pg.atomic_add(lock, 7, 1) >= 3:  # A semaphore that lets three threads in.
        pg.atomic_add(lock, 7, -1)
    pg.atomic_max(total, 5, pg.atomic_add(lock, 8, 1) + 1)
    pg.atomic_add(total, 4, 1)
    pg.atomic_add(lock, 8, -1)
    pg.atomic_add(lock, 7, -1)


@pytest.mark.parametrize("checked", [True, False])
def test_locks_of_every_kind(checked, core_count):
    kernel = many_locks.options(checked=checked)
    for blocks, block in [(1, 32), (40, 50), (3, (5, 3, 2))]:
        total = ints(6)
        kernel[blocks, block](ints(9), total)
        assert total[:5].tolist() == [blocks * np.prod(block)] * 5 and total[5] <= 3


@pytest.mark.parametrize("block", [(8, 8), (44, 1)])
def test_a_lock_among_shuffles_votes_and_barriers(block):
    @pg.kernel
    def mixed(out, sums, alive):
        s, t = pg.shared(2, pg.i32), pg.thread_id(0) + pg.block_dim(0) * pg.thread_id(1)
        if t < 2:
            s[t] = 0
        pg.barrier()
        if t >= alive:
            return
        v = pg.shuffle_xor(pg.f64(t), 1)
        take(s, 0)
        s[1] += pg.i32(v)
        pg.atomic_exchange(s, 0, 0)
        out[0, t] = pg.ballot(t % 3 == 0)
        if t % 4 < 2:
            out[1, t] = pg.shuffle_xor(t, 1)
        else:
            out[1, t] = pg.ballot(True)
        for _ in range(t % 3):
            out[2, t] = pg.ballot(True)
        nvvm.bar_warp_sync(pg.i32(-1))
        pg.barrier()
        sums[t] = s[1]

    results = []
    for target in ("cpu", "sim"):
        out, sums = np.zeros((3, 64), np.int64), ints(40)
        mixed.on(target)[1, block](out, sums, 40)
        assert (sums == sum(range(40))).all()
        results.append(out)
    np.testing.assert_array_equal(*results)


def test_a_thread_waits_for_any_other_of_its_block():
    @pg.kernel
    def chain(flags, out, awaited):
        t = pg.thread_id()
        if awaited[t] >= 0:
            while not read(flags, awaited[t]):
                pass
            out[t] = out[awaited[t]] + 1
        pg.atomic_add(flags, t, 1)

    for order in (np.arange(100), np.arange(100)[::-1], np.random.default_rng(0).permutation(100)):
        awaited, out = np.full(100, -1), ints(100)
        awaited[order[1:]] = order[:-1]
        chain[1, 100](ints(100), out, awaited)
        assert out[order].tolist() == list(range(100))


def test_a_barrier_made_of_atomics_holds_a_block_or_the_grid(core_count):
    @pg.kernel
    def rotate(arrived, x):
        i, n = pg.global_id(), len(x)
        for phase in range(0, 6, 2):
            value = x[(i + 1) % n]
            for meeting in pg.static_range(2):
                pg.atomic_add(arrived, 0, 1)
                while read(arrived, 0) < n * (phase + meeting + 1):
                    pass
                if meeting == 0:
                    x[i] = value

    for blocks, threads in [(1, 70), (300, 7), (9, 1024)]:
        x = np.arange(blocks * threads)
        rotate[blocks, threads](ints(1), x)
        np.testing.assert_array_equal(x, np.roll(np.arange(len(x)), -3))


@pytest.mark.parametrize("step", [-1, 1])
def test_a_block_waits_for_an_earlier_or_a_later_one(step, core_count):
    @pg.kernel
    def chain(flags, out, step):
        b, seen = pg.block_id(0) + pg.grid_dim(0) * pg.block_id(1), pg.shared(1, pg.i32)
        while True:  # Only one thread reads the flag, and the others learn of it at a barrier.
            if pg.thread_id() == 0:
                seen[0] = read(flags, b + step) if 0 <= b + step < len(flags) else 1
            pg.barrier()
            depth = seen[0]
            pg.barrier()
            if depth:
                break
        out[b, pg.thread_id()] = depth
        if pg.thread_id() == 0:
            pg.atomic_exchange(flags, b, depth + 1)

    out = ints((600, 20))
    chain[(200, 3), 20](ints(600), out, step)
    assert (out[::-step].T == np.arange(1, 601)).all()


def test_tile_kernels_wait_too(core_count):
    @pg.tile_kernel
    def backwards(turn, x, out):
        b = pg.block_id()
        own = pg.load(x[b], 0, 64) * 2
        while read(turn, 0) != pg.grid_dim() - 1 - b:
            pass
        pg.store(out, 0, pg.load(out, 0, 64) * 2 + own)
        pg.atomic_add(turn, 0, 1)

    x, out = np.arange(20 * 64).reshape(20, 64), np.zeros(64, np.int64)
    backwards[20](ints(1), x, out)
    np.testing.assert_array_equal(out, 2 ** np.arange(1, 21) @ x)


@pg.kernel
def meet(arrived, x):
    pg.atomic_add(arrived, 0, 1)
    while read(arrived, 0) < pg.grid_dim() * pg.block_dim():
        x[pg.global_id()] = 1


def test_a_grid_that_cannot_all_be_resident_is_a_deadlock(core_count, monkeypatch):
    monkeypatch.setattr(limits, "RESIDENT_THREADS", 8 * 32)
    for kernel in (meet.options(checked=True), meet.options(checked=False)):
        with pytest.raises(pg.KernelError, match=r"deadlock.* blocks cannot start") as caught:
            kernel[100, 32](ints(1), ints(3200))
        assert caught.value.kind == "barrier" and "launch fewer" in caught.value.fix
        assert caught.value.quotes[0].line == line_of(meet, "while")
        kernel[8, 32](ints(1), ints(256))


def test_work_that_shows_only_in_an_array_is_no_deadlock(core_count, monkeypatch):
    @pg.kernel
    def count_down(stop, left):
        while read(stop, 0) == 0 and left[pg.global_id()] > 0:
            left[pg.global_id()] -= 1

    monkeypatch.setattr(limits, "RESIDENT_THREADS", 2 * 32)
    left = ints(8 * 32) + 5000
    count_down[8, 32](ints(1), left)
    assert not left.any()


def test_waits_that_depend_on_an_atomic_indirectly():
    @pg.kernel
    def through_shared_memory(flag):
        seen = pg.shared(1, pg.i32)
        if pg.thread_id() == 0:
            seen[0] = 0
            pg.atomic_add(flag, 0, pg.block_id() == pg.grid_dim() - 1)
        done = False
        while not done:
            if pg.thread_id() == 0:
                pg.atomic_or(seen, 0, read(flag, 0))
            pg.barrier()
            done = seen[0] != 0
            pg.barrier()

    @pg.kernel
    def through_an_alias(lock, same):
        while pg.atomic_or(lock, 0, 1):
            pass
        pg.atomic_and(same, 0, 0)

    @pg.kernel
    def until_another_counts(counter):
        if pg.thread_id() == 0:
            mine = 0
            while pg.atomic_add(counter, 0, 1) == mine:
                mine += 1
        elif pg.thread_id() == 1:
            pg.atomic_add(counter, 0, 1)

    @pg.kernel
    def until_it_stands_still(x):
        if pg.thread_id() == 0:
            last = pg.i32(-1)
            while (seen := pg.atomic_xor(x, 0, 1 - read(x, 1))) != last:
                last = seen
        else:
            pg.atomic_exchange(x, 1, 1)

    through_shared_memory[cores.COUNT + 1, 8](ints(1))
    through_an_alias[1, 8](lock := ints(1), lock)
    until_another_counts[1, 2](counter := np.zeros(1, np.int64))
    assert counter[0] < 100
    until_it_stands_still[1, 2](ints(2))


def test_a_wait_can_end_in_a_failed_check():
    @pg.kernel
    def by_assert(flag, x):
        if pg.thread_id() == 0:
            while x[0] == 0:
                x[0] = 0
                assert read(flag, 0) == 0
        pg.atomic_add(flag, 0, 1)

    @pg.kernel
    def by_index(flag, x):
        if pg.thread_id() == 0:
            while True:
                x[read(flag, 0)] = 1
        pg.atomic_add(flag, 0, 1)

    for kernel, message in ((by_assert, "assertion failed"), (by_index, "out of bounds")):
        with pytest.raises(pg.KernelError, match=message):
            kernel[1, 2](ints(1), ints(1))


def test_a_failed_check_ends_the_threads_that_wait():
    with pytest.raises(pg.KernelError, match="index 50 is out of bounds"):
        meet[2**20, 32](ints(1), ints(50))


@pytest.mark.parametrize("checked", [True, False])
def test_interrupt_stops_a_wait_that_never_ends(checked):
    kernel, arrived = meet.options(checked=checked), ints(1)
    kernel[4, 32](arrived, ints(128))
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        kernel[4, 32](arrived - 1000, ints(128))
    kernel[4, 32](ints(1), ints(128))


def test_a_warp_that_can_never_meet_is_a_deadlock():
    @pg.kernel
    def apart(lock):
        take(lock, 0)
        pg.atomic_exchange(lock, 0, 0)
        if pg.thread_id() < 2:
            nvvm.bar_warp_sync(pg.i32(0b111))
        pg.barrier()

    with pytest.raises(pg.KernelError, match=r"deadlock.*never arrive.*thread 0") as caught:
        apart[1, 4](ints(1))
    assert caught.value.quotes[0].line == line_of(apart, "bar_warp_sync")


def test_a_barrier_waits_for_a_thread_that_skips_it_and_then_returns():
    @pg.kernel
    def late(out):
        t, s = pg.thread_id(), pg.shared(8, pg.i32)
        if t < 4:
            pg.barrier()
            out[t] = pg.shuffle_xor(s[t + 4], 1)
        else:
            s[t] = t
            return

    out = ints(4)
    late[1, 8](out)
    assert out.tolist() == [5, 4, 7, 6]


def test_loops_that_never_wait_keep_their_lanes():
    @pg.kernel
    def busy(x, best, counter, n):
        t = pg.thread_id()
        if t >= n:
            return
        v = pg.shuffle_xor(x[t], 1)
        old = best[0]
        while (seen := pg.atomic_cas(best, 0, old, old * v)) != old:
            old = seen
        while True:
            old = best[t]
            if old >= v or pg.atomic_cas(best, t, old, v) == old:
                break
        assumed = old + 1
        while assumed != old:
            assumed = old
            old = pg.atomic_cas(best, 1, assumed, max(assumed, v))
        while (job := pg.atomic_add(counter, 0, 1)) < n:
            x[job] = 0
        while t < n:
            if pg.atomic_min(best, t, v) > v:
                x[t] = v
            t += 32
        pg.barrier()
        if v == 0:
            return
        x[0] = 1

    x = np.zeros(4, np.float32)
    assert busy.compile(x, x, ints(1), 4).stage("vectorize-threads").note == "32 lanes to a gang"


def test_lanes_wait_together_if_none_has_anything_left_to_release():
    @pg.kernel
    def in_order(turn, out):
        t = pg.thread_id()
        place = pg.shuffle_xor(pg.block_dim() - 1 - t, 1)
        while pg.atomic_cas(turn, 0, place, place + 1) != place:
            out[t] = 1
        out[t] = pg.shuffle_xor(place, 1)

    turn, out = ints(1), ints(96)
    in_order[1, 96](turn, out)
    assert turn[0] == 96 and out.tolist() == list(range(96))[::-1]
    assert in_order.compile(turn, out).stage("vectorize-threads").note == "32 lanes to a gang"


def test_lanes_stay_together_if_one_of_them_waits_for_another_block(core_count):
    @pg.kernel
    def look_back(counter, sums, out, step):
        t, s = pg.thread_id(), pg.shared(2, pg.i32)
        while True:
            if t == 0:
                s[0] = pg.atomic_add(counter, 0, step)
            pg.barrier()
            b = s[0]
            if b >= len(out):
                break
            if t == pg.block_dim() - 1 and b > 0:
                while (before := read(sums, b - 1)) == 0:
                    pass
                s[1] = before
                pg.atomic_add(sums, b, before + 1)
            pg.barrier()
            out[b, t] = s[1] if b else 0
        pg.atomic_add(counter, 1, 1)

    sums, out = ints(200), ints((200, 40))
    sums[0] = 1
    look_back[5, 40](ints(2), sums, out, 1)
    assert (out.T == np.arange(200)).all()
    stage = look_back.compile(ints(2), sums, out, 1).stage("vectorize-threads")
    assert stage.note == "16 lanes to a gang"


def test_a_tile_is_loaded_before_its_lock_is_released():
    @pg.tile_kernel
    def snapshots(lock, data, out):
        take(lock, 0)
        seen = pg.load(data, 0, 64)
        pg.atomic_exchange(lock, 0, 0)
        pg.store(out, pg.block_id(), seen)

    stage = snapshots.compile(ints(1), ints(64), ints(64)).stage("fuse-elementwise")
    assert stage.text.index("memref.load %data") < stage.text.index("atomic_rmw assign")


def test_it_does_not_matter_which_side_of_a_branch_comes_first():
    """The compiler turns `if not a` round, so that its `else` comes first."""

    @pg.kernel
    def hand_over(flag, out):
        if not (pg.thread_id() < 4) & (flag[1] == 0):
            pg.atomic_add(flag, 0, 1)
        else:
            while read(flag, 0) < 4:
                pass
            out[pg.thread_id()] = 1

    @pg.kernel
    def leave(flag, out):
        t, s = pg.thread_id(), pg.shared(8, pg.i32)
        if not (t < 4) & (flag[1] == 0):
            s[t] = 100 + t
            return
        pg.barrier()
        out[t] = s[t + 4]

    for kernel, expected in ((hand_over, [1] * 4), (leave, [104, 105, 106, 107])):
        out = ints(4)
        kernel[1, 8](ints(2), out)
        assert out.tolist() == expected


def test_raw_ops_can_wait_and_can_shuffle_beside_vectors():
    @pg.kernel
    def relay(out):
        t, flag = pg.i32(pg.thread_id()), pg.shared(1, pg.i32)
        pointer = llvm.inttoptr(ir.Type.parse("!llvm.ptr<3>"), flag.get_phy_addr())
        if t == 0:
            flag[0] = 0
        pg.barrier()
        if t == 63:
            llvm.store(pg.i32(5), pointer, volatile_=True)
        while llvm.load(pg.i32, pointer, volatile_=True) == 0:
            pass
        out[t] = 1

    @pg.kernel
    def doubled(out):
        t = pg.i32(pg.thread_id())
        pair = vector.broadcast(ir.Type.parse("vector<2xi32>"), t)
        out[t] = pg.shuffle_xor(vector.reduction(pg.i32, vector.CombiningKind.ADD, pair), 1)

    out = ints(64)
    relay[1, 64](out)
    assert out.all()
    doubled[1, 64](out)
    assert out.tolist() == [2 * (t ^ 1) for t in range(64)]
