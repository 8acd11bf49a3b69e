"""A shuffle from a lane that is not there is a mistake if its value is used, and only then."""

import numpy as np
import pytest

import playground as pg
from playground.language.dialects import nvvm
from tests.kit import line_of


@pytest.fixture(autouse=True, params=["cpu", "ptx"])
def where(request):
    """The ptx target judges such reads in the same way, by other means."""
    with pg.use(request.param):
        yield request.param


def flat():
    return pg.thread_id(0) + pg.block_dim(0) * (pg.thread_id(1) + pg.block_dim(1) * pg.thread_id(2))


def failure(launch, *args):
    with pytest.raises(pg.KernelError) as caught:
        launch(*args)
    assert caught.value.kind == "barrier"
    return caught.value


@pg.kernel
def butterfly(out, alive, active):
    t, total = flat(), 1
    if t >= alive:
        return
    if t < active:
        for step in range(5):
            total += pg.shuffle_xor(total, 16 >> step)
    out[t] = total


def test_a_sum_over_lanes_that_are_absent():
    out = np.zeros(64, np.int64)
    for block in (20, (5, 2, 2), 52):
        error = failure(butterfly[1, block], out, 64, 64)
        assert "which does not exist" in error.message and "multiple of 32" in error.fix
        assert error.quotes[0].line == line_of(butterfly, "shuffle_xor")
    assert "not taking part" in failure(butterfly[1, 64], out, 52, 64).message
    assert "not taking part" in failure(butterfly[1, 64], out, 64, 52).message
    butterfly[1, 52](out, 64, 32)
    assert out[:52].tolist() == [32] * 32 + [1] * 20


def test_values_that_are_dropped_do_no_harm():
    @pg.kernel
    def careful(x, out, n):
        t, s = flat(), pg.shared(32, pg.i32)
        guarded = masked = largest = first = x[t]
        for step in range(5):
            d = 16 >> step
            other = pg.shuffle_down(guarded, d)
            if t + d < n:
                guarded += other
            masked += pg.shuffle_down(masked, d) * (t + d < n)
            other = pg.shuffle_down(largest, d)
            if other > largest and t + d < n:
                largest = other
        for d in (8, 4, 2, 1):
            first += pg.shuffle_down(first, d)
        s[t] = first
        pg.barrier()
        out[0, t], out[1, t], out[2, t] = guarded, masked, largest
        if t == 0:
            out[3, 0], out[3, 1] = first, s[0]

    x = np.arange(20, dtype=np.int32)
    for block in (20, (10, 2)):
        out = np.zeros((4, 20), np.int32)
        careful[1, block](x, out, 20)
        assert (out[:2] == x[::-1].cumsum()[::-1]).all() and (out[2] == 19).all()
        assert out[3, :2].tolist() == [120, 120]


def test_each_way_of_using_a_value():
    @pg.kernel
    def use(out, how):
        t, s = pg.thread_id(), pg.shared(1, pg.i32)
        v = pg.shuffle_down(pg.i32(t), 1)
        if how == 0:
            pg.atomic_add(out, 0, v)
        elif how == 1:
            out[t] = pg.shuffle(v, 7)
        elif how == 2:
            out[t] = 1 if v < 0 else 2
        elif how == 3:
            for _ in range(v & 3):
                out[t] += 1
        elif how == 4:
            if v >= 0:
                out[t] = 1
        elif how == 5:
            if t == 7:
                s[0] = v
            pg.barrier()
            out[t] = s[0]

    use[1, 8](np.zeros(8, np.int32), -1)
    for how in range(6):
        error = failure(use[1, 8], np.zeros(8, np.int32), how)
        assert "lane 8" in error.message and error.quotes[0].line == line_of(use, "shuffle_down")


def warp_sum(v):
    for d in (16, 8, 4, 2, 1):
        v += pg.shuffle_down(v, d)
    return v


def careful_warp_sum(v):
    t = pg.thread_id()
    for d in (16, 8, 4, 2, 1):
        other = pg.shuffle_down(v, d)
        if t + d < pg.block_dim():
            v += other
    return v


@pytest.mark.parametrize("careful", [False, True])
def test_a_block_sum_through_shared_memory(careful):
    summed = careful_warp_sum if careful else warp_sum

    @pg.kernel
    def block_sum(x, out):
        t, sums = pg.thread_id(), pg.shared(32, pg.f32)
        v = summed(x[pg.global_id()])
        if t % 32 == 0:
            sums[t // 32] = v
        pg.barrier()
        if t < 32:
            v = summed(sums[t] if t * 32 < pg.block_dim() else 0.0)
            if t == 0:
                out[pg.block_id()] = v

    x, out = np.ones(300, np.float32), np.zeros(3, np.float32)
    for threads in (20, 48, 100, 64):
        if careful or threads == 64:
            block_sum[3, threads](x, out)
            assert (out == threads).all()
        else:
            assert "does not exist" in failure(block_sum[3, threads], x, out).message


def test_a_value_is_followed_to_the_one_element_or_bit_that_holds_it():
    @pg.kernel
    def keep(out, how, k):
        t = pg.thread_id()
        own, narrow = pg.registers(2, pg.f64), pg.shared(pg.block_dim(), pg.u8)
        wide = pg.shared((2, 8), pg.i64)
        v = pg.i32(0)
        for _ in range(k // 4):
            v += pg.shuffle_down(pg.i32(t), 1)  # It is bad in thread 7 alone.
        own[0], own[1] = v, t
        narrow[t], wide[0, t], wide[1, t] = pg.u8(v), v, v
        wide[1, t] = t
        votes = pg.ballot(v > 0)
        pg.barrier()
        if how == 0 and t == k:
            out[0] = pg.i32(own[0])
        elif how == 1 and t == 0:
            out[0] = narrow[k]
        elif how == 2 and t == 0:
            out[0] = pg.i32(max(wide[0, k], wide[1, 7]))
        elif how == 3 and t == 0:
            out[0] = (votes >> k & 1) * 7
        elif how == 4 and t == 0:
            out[0] = pg.i32(pg.atomic_add(wide[0], k, 1))
        elif how == 5 and t == k:
            print(own[0])
        out[1 + t] = pg.i32(own[1])

    for how in range(6):
        out = np.zeros(9, np.int32)
        assert "lane 8" in failure(keep[1, 8], out, how, 7).message
        keep[1, 8](out, how, 6)
        assert out.tolist() == [0 if how == 5 else 7, *range(8)]


def test_a_branch_matters_even_if_it_is_not_taken():
    @pg.kernel
    def rarely(out, how, k):
        t, s = pg.thread_id(), pg.shared(8, pg.i32)
        v, best = pg.shuffle_down(pg.i32(t), 1), pg.i32(0)
        s[t] = 0
        if how == 0:
            if v > 1000:
                if t == k:
                    out[t] = 1
        elif how == 1:
            if v > 1000:
                if t == k:
                    s[t] = 1
        elif how == 2:
            if v > 1000:
                if t == k:
                    best = 1
        elif t == k and v > 1000:
            return
        out[8 + t] = s[t] + best + 1

    for how in range(4):
        out = np.zeros(16, np.int32)
        assert "lane 8" in failure(rarely[1, 8], out, how, 7).message
        rarely[1, 8](out := np.zeros(16, np.int32), how, 6)
        assert out.tolist() == [0] * 8 + [1] * 8


def test_an_index_a_float_times_zero_and_memory_that_cannot_be_followed():
    @pg.kernel
    def use(x, how):
        t, a, b = pg.thread_id(), pg.shared(8, pg.f32), pg.shared(8, pg.f32)
        v = pg.shuffle_down(x[t], 1)
        if how == 0:
            x[t] = x[8 + (pg.i32(v) & 7)]
        elif how == 1:
            x[t] = v * (t < 7)  # The absent lane may hold a NaN.
        else:
            either = a if how == 2 else b
            either[t] = v
            x[t] = a[t]

    for how in range(3):
        assert "lane 8" in failure(use[1, 8], np.arange(16, dtype=np.float32), how).message


def test_only_shuffles_that_part_of_a_warp_may_skip_are_checked():
    @pg.kernel
    def guarded(out, n):
        t, v = pg.thread_id(), pg.i32(1)
        if pg.global_id() // 32 < n:
            for _ in range(n):
                if t < 32:
                    v += pg.shuffle_xor(v, 1)
        if t <= 32:
            v += pg.shuffle_xor(v, 1)
        if t // 16 == 0:
            v += pg.shuffle_xor(v, 1)
        if t + 1 < 32:
            v += pg.shuffle_xor(v, 1)
        out[t] = v

    stage = guarded.compile(np.zeros(64), 1, target="cpu").stage("check-shuffles")
    assert stage.note == "3 shuffles may read an absent lane"


def test_raw_masks_and_widths():
    @pg.kernel
    def halves(out, distance, mask):
        t = pg.i32(pg.thread_id())
        own = pg.i32(mask) << (t & 16)
        out[0, t] = nvvm.shfl_sync(pg.i32, own, t, pg.i32(distance), 31, nvvm.ShflKind.bfly)
        out[1, t] = nvvm.shfl_sync(pg.i32, own, t, 3, 0x101F, nvvm.ShflKind.down)
        out[2, t] = nvvm.vote_sync(pg.i32, own, t % 16 == 0, nvvm.VoteSyncKind.ballot)
        out[3, t] = nvvm.vote_sync(pg.bool_, own, t < 20, nvvm.VoteSyncKind.all)

    out, t = np.zeros((4, 32), np.int32), np.arange(32)
    halves[1, 32](out, 1, 0xFFFF)
    expected = [t ^ 1, np.where(t % 16 < 13, t + 3, t), 1 << (t & 16), t < 16]
    np.testing.assert_array_equal(out, expected)
    assert "not taking part" in failure(halves[1, 32], out, 16, 0xFFFF).message
    assert "not in the mask" in failure(halves[1, 32], out, 1, 0xFFFE).message
