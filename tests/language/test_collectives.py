"""Barriers that count, warp matches and reductions, and atomics that wrap."""

import numpy as np
import pytest

import playground as pg
from playground.passes.expand_collectives import REDUX, ExpandCollectives
from tests.kit import line_of, type_of

UFUNCS = {"add": np.add, "min": np.minimum, "max": np.maximum}
UFUNCS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
# A whole warp, one with holes in it, and a last one that is short.
PRESENT = (np.arange(75) < 32) | np.isin(np.arange(75) % 7, (1, 2, 5))


def warp_of(thread):
    """The threads that are present in this one's warp."""
    return np.flatnonzero(PRESENT & (np.arange(len(PRESENT)) // 32 == thread // 32))


def test_barriers_count_the_threads_that_have_not_returned(target):
    @pg.kernel
    def count(x, out):
        i = pg.block_id() * 45 + pg.thread_id(1) * 9 + pg.thread_id()
        if x[i] < 0:
            return
        out[i, 0] = pg.barrier_count(x[i] % 3)
        out[i, 1] = pg.barrier_and(x[i] < 50)
        value = x[i]
        while pg.barrier_or(value):
            value //= 2
            out[i, 2] += 1

    x = np.arange(90)
    x[[0, 7, 45]] = -1
    out = np.zeros((90, 3), np.int64)
    count[2, (9, 5)](x, out)
    for values, got in zip(x.reshape(2, 45), out.reshape(2, 45, 3), strict=True):
        here = values[values >= 0]
        expected = np.count_nonzero(here % 3), all(here < 50), int(here.max()).bit_length()
        assert (got[values >= 0] == expected).all()


def test_a_counting_barrier_orders_shared_memory(target):
    @pg.kernel
    def reverse(x):
        staged, t = pg.shared(64, x.dtype), pg.thread_id()
        staged[t] = x[t]
        x[t] = pg.barrier_count(True) + staged[63 - t]

    x = np.arange(64)
    reverse[1, 64](x)
    np.testing.assert_array_equal(x, 127 - np.arange(64))


def test_the_simulator_finds_a_counting_barrier_that_threads_skip():
    @pg.kernel(target="sim")
    def skips(x):
        for k in range(2):
            if pg.thread_id() % 2 == k:
                x[pg.thread_id()] = pg.barrier_count(True)

    with pytest.raises(pg.KernelError, match="never arrived at this barrier") as error:
        skips[1, 4](np.zeros(4))
    assert error.value.quotes[0].line == line_of(skips, "barrier_count")


def test_matches(target):
    @pg.kernel
    def match(present, columns, out):
        t = pg.thread_id()
        if present[t]:
            for k in pg.static_range(len(columns)):
                out[k, t, 0] = pg.match_any(columns[k][t])
                out[k, t, 1] = pg.match_all(columns[k][t])

    t = np.arange(75)
    signed_zeros = np.array([0.0, -0.0, np.nan], np.float16)[t % 3]
    columns = (t % 3 << 40, (t // 40 - 1).astype(np.int8), signed_zeros)
    out = np.zeros((3, 75, 2), np.uint32)
    match[1, 75](PRESENT, columns, out)
    for column, got in zip(columns, out, strict=True):
        for thread in t[PRESENT]:
            peers = [k for k in warp_of(thread) if column[k].tobytes() == column[thread].tobytes()]
            mask = sum(1 << int(k) % 32 for k in peers)
            assert got[thread].tolist() == [mask, mask * (len(peers) == len(warp_of(thread)))]


@pytest.mark.parametrize(
    "cases",
    [
        [(pg.i32, op) for op in UFUNCS],
        [(pg.u32, "min"), (pg.u32, "max"), (pg.i8, "add"), (pg.i64, "min"), (pg.u64, "xor")],
        [(pg.f32, "add"), (pg.f64, "max"), (pg.f16, "min"), (pg.bool_, "add"), (pg.bool_, "and")],
    ],
    ids=["i32", "integers", "others"],
)
def test_reductions(target, cases):
    @pg.kernel
    def reduce(present, columns, outs):
        t = pg.thread_id()
        if not present[t]:
            return
        for k in pg.static_range(len(cases)):
            outs[k][t] = pg.warp_reduce(columns[k][t], cases[k][1])

    numbers = np.random.default_rng(0).integers(-120, 120, 75)
    columns = tuple(numbers.astype(dtype.numpy) for dtype, _ in cases)
    outs = tuple(np.zeros(75, np.int64 if x.dtype == bool else x.dtype) for x in columns)
    reduce[1, 75](PRESENT, columns, outs)
    for (_, op), column, out in zip(cases, columns, outs, strict=True):
        for thread in np.flatnonzero(PRESENT):
            assert out[thread] == UFUNCS[op].reduce(column[warp_of(thread)], dtype=out.dtype)


def test_every_lane_gets_the_same_bits_of_a_sum_of_products(target):
    @pg.kernel
    def dot(x):
        t = pg.thread_id()
        x[t] = pg.warp_reduce(x[t] * x[t])

    x = np.random.default_rng(1).random(32, np.float32)
    expected = x * x
    while len(expected) > 1:
        expected = expected[::2] + expected[1::2]
    dot[1, 32](x)
    assert (x == expected[0]).all()


def test_each_chip_gets_the_instructions_that_it_has():
    @pg.kernel
    def collect(x):
        pg.atomic_inc(x, 1, pg.warp_reduce(x[0], "max") + pg.match_any(x[0]))
        pg.atomic_dec(x, 2, pg.barrier_count(x[0]))

    old, new = (collect.compile(np.zeros(3, np.uint32), target=f"sm_{n}").ptx for n in (75, 80))
    assert "redux" not in old and "redux.sync.max.u32" in new and "shfl" not in new
    for name in ("match.any.sync.b32", "red.popc.u32", ".inc.u32", ".dec.u32"):
        assert name in old and name in new


def test_expand_collectives_leaves_raw_ops_and_what_the_target_has(check_pass):
    out = check_pass(ExpandCollectives((REDUX,)), """
        gpu.func @k(%x: i32) kernel {
          %all = arith.constant -1 : i32
          // CHECK: nvvm.match.sync
          %peers = nvvm.match.sync any %all, %x {pg.portable} : i32 -> i32
          // CHECK: nvvm.redux.sync
          %raw = nvvm.redux.sync add %x, %all : i32 -> i32
          // CHECK-COUNT-5: nvvm.shfl.sync
          // CHECK: arith.maxui
          // CHECK-NOT: nvvm.redux
          %most = nvvm.redux.sync umax %x, %all {pg.portable} : i32 -> i32
          gpu.return
        }
    """)  # fmt: skip
    assert out.note == "1 expanded"


@pytest.mark.parametrize("start", [3, 50])
def test_atomics_that_wrap(target, start):
    @pg.kernel
    def count(words, seen):
        i = pg.global_id()
        seen[0, i] = pg.atomic_inc(words, 0, 6)
        seen[1, i] = pg.atomic_dec(words, 1, len(seen) + 4)

    words, seen = np.full(2, start, np.uint32), np.zeros((2, 120), np.uint32)
    count[3, 40](words, seen)
    up, down = [start], [start]
    for _ in range(120):
        up.append(0 if up[-1] >= 6 else up[-1] + 1)
        down.append(6 if down[-1] == 0 or down[-1] > 6 else down[-1] - 1)
    assert words.tolist() == [up[-1], down[-1]]
    assert np.sort(seen).tolist() == [sorted(up[:-1]), sorted(down[:-1])]


def test_the_last_block_to_count_sees_what_the_others_wrote(target):
    @pg.kernel
    def total(partial, done):
        partial[pg.block_id()] = pg.block_id()
        if pg.atomic_inc(done, 0, pg.grid_dim() - 1) == pg.grid_dim() - 1:
            for k in range(1, len(partial)):
                partial[0] += partial[k]

    partial, done = np.zeros(9, np.int32), np.zeros(1, np.uint32)
    total[9, 1](partial, done)
    assert (partial[0], done[0]) == (36, 0)


def test_atomics_that_wrap_take_tiles(target):
    @pg.tile_kernel
    def count(words):
        k = pg.arange(16)
        pg.atomic_inc(words, k % 2, 4, mask=k < 13)

    words = np.zeros(2, np.uint32)
    count[1](words)
    assert words.tolist() == [7 % 5, 6 % 5]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pg.warp_reduce(x, "xor"), "cannot do 'xor' on f32"),
        (lambda x: pg.warp_reduce(x, max), "one of the strings 'add', 'min'"),
        (lambda x: pg.match_any((x, x)), "needs a number"),
        (lambda x: pg.atomic_inc(pg.shared(1, pg.i32), 0, 3), "needs a tensor of u32"),
        (lambda x: pg.atomic_dec(pg.shared(1, pg.u32), 0, x), "must be an integer"),
        (lambda x: pg.atomic_dec(pg.shared(1, pg.u32), 0, -1), "-1 does not fit in u32"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(pg.CompileError, match=message):
        type_of(function, pg.f32)


@pytest.mark.parametrize("simulator", ["sim", "ptx:sm_80"])
def test_they_can_be_profiled(simulator):
    @pg.kernel(checked=False)
    def collect(x, words):
        t = pg.thread_id()
        if pg.barrier_or(x[t]):
            x[t] = pg.warp_reduce(x[t]) + pg.match_any(t) + pg.atomic_inc(words, 0, 9)

    arguments = np.ones(64, np.int32), np.zeros(1, np.uint32)
    profile = pg.profile(collect.on(simulator)[1, 64], *arguments)
    assert (profile.barriers, profile.global_atomic_bytes) == (1, 64 * 4)
