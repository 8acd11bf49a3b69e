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
