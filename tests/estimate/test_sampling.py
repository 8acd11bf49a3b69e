"""The few blocks and iterations that an estimate runs must stand for all of them."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx

import playground as pg
from playground.sim.estimate import walk
from tests.estimate.kernels import ptx, zeros

STORE = "st.volatile.global.u32 [%d0], %r0;"
COUNT = "add.s32 %r1, %r1, 1; setp.lt.u32 %p, %r1, {}; @%p bra again;"


def one_thread(body):
    return pg.estimate(pg.from_ptx(ptx(f"mov.u32 %r1, 0; again: {body}"))[1, 1], zeros(1))


@pytest.mark.parametrize(
    ("body", "stores"),
    [
        (STORE + COUNT.format(3 * 10**9), 3 * 10**9),
        (
            f"{STORE} mov.u32 %r2, %ntid.x; mad.lo.s32 %r1, %r2, 4, %r1;"
            "setp.lt.s32 %p, %r1, 4000000; @%p bra again;",
            10**6,
        ),
        (f".reg .pred %q; setp.lt.s32 %q, %r1, 10000; @%q {STORE}" + COUNT.format(10**6), 10_000),
        (
            f"mul.lo.s32 %r2, %r1, %r1; setp.ge.s32 %p, %r2, 1000000; @%p ret; {STORE}"
            + COUNT.format(10**9),
            1000,
        ),
    ],
    ids=["unsigned", "mad", "only at first", "early exit"],
)
def test_skipping_keeps_a_loops_count(body, stores):
    estimate = one_thread(body)
    assert estimate.work.requested_bytes == approx(4 * stores, rel=0.01) and not estimate.notes


def test_an_exit_that_may_have_been_skipped_says_so(monkeypatch):
    @pg.kernel
    def until_large(x, most: float):
        total = 0.0
        for _ in range(10**7):
            total += 1
            if total > most:
                break
        x[0] = total

    assert pg.estimate(until_large[1, 1], zeros(1), 999.5).work.flops == approx(1000, rel=0.01)
    monkeypatch.setattr(walk, "_PATIENCE", 1)
    assert "cannot be told in advance" in pg.estimate(until_large[1, 1], zeros(1), 1e6).notes[0]


def test_checks_do_not_make_a_loops_end_uncertain():
    @pg.kernel
    def double(x):
        for i in range(len(x)):
            x[i] *= 2

    estimate = pg.estimate(double[1, 1], zeros(10**6))
    assert estimate.work.flops == approx(10**6) and not estimate.notes


def test_a_branch_changes_its_side_at_the_right_iteration_of_a_loop_in_strips():
    @pg.kernel
    def double_some(x, most: int):
        at = pg.thread_id()
        for i in range(len(x)):
            if i < most:
                x[i] *= 2
            if at < most:
                x[at] *= 2
            at += 7

    estimate = pg.estimate(double_some[1, 1], zeros(10**6), 700_000)
    assert estimate.work.flops == approx(800_000) and not estimate.notes


def busy_if(condition):
    loop = f"mov.u32 %r1, 0; again: {STORE} {COUNT.format(10_000)}"
    return pg.from_ptx(
        ptx(f"mov.u32 %r2, %ctaid.x; mov.u32 %r3, %ctaid.y; {condition}; @!%p ret; {loop}")
    )


@pytest.mark.parametrize("busy", [4, 400])
def test_a_grid_that_is_far_too_large(busy):
    estimate = pg.estimate(busy_if(f"setp.lt.u32 %p, %r2, {busy}")[2**16, 1], zeros(1))
    assert estimate.work.requested_bytes == approx(busy * 40_000, rel=0.05) and not estimate.notes


def test_busy_blocks_that_are_scattered_say_so():
    estimate = pg.estimate(busy_if("setp.eq.u32 %p, %r2, %r3")[(512, 512), 1], zeros(1))
    assert "far more work than the rest" in estimate.notes[0]


def test_a_function_that_is_called_in_a_loop():
    function = f"""
        .func (.param .b32 y) square(.param .b32 x) {{
            .reg .f32 %f;
            ld.param.f32 %f, [x];
            {"mul.rn.f32 %f, %f, %f;" * 50}
            st.param.f32 [y], %f;
            ret;
        }}
    """
    call = """{
        .param .b32 x; .param .b32 y;
        st.param.b32 [x], %r0; call.uni (y), square, (x); ld.param.b32 %r0, [y];
    }
    """
    text = ptx(f"mov.u32 %r1, 0; again: {call * 8} {COUNT.format(200)} {STORE}")
    text = text.replace(".visible", function + ".visible").replace(";", ";\n")
    assert pg.estimate(pg.from_ptx(text)[1, 1], zeros(1)).launches[0].instructions > 8 * 200 * 50


def test_only_the_pages_that_are_touched_are_copied():
    @pg.kernel(checked=False)
    def take_count(x):
        for _ in range(pg.atomic_add(x, (pg.block_id(), 0), -1)):
            pg.atomic_add(x, (pg.block_id(), 1), 1)

    x = zeros(4, 2**22, dtype=np.int32)
    x[:, 0] = 50
    pg.estimate(take_count[1, 1], x)  # So that compiling is not counted below.
    tracemalloc.start()
    try:
        estimate = pg.estimate(take_count[4, 1], x)
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()
    assert (x[:, 0] == 50).all() and estimate.work.requested_bytes == 4 * 8 * 51


def test_idle_blocks_do_not_make_more_fit_in_l2():
    @pg.kernel(checked=False)
    def reread(x, out):
        if pg.block_id() < 960:
            total = pg.f32(0)
            for j in range(256):
                total += x[(pg.block_id() % 320 * 256 + j) * 256 + pg.thread_id()]
            out[pg.global_id()] = total

    x = zeros(320 * 256 * 256)
    estimate = pg.estimate(reread[2**16, 256], x, zeros(960 * 256), gpu="T4")
    assert estimate.launches[0].dram_bytes == approx(3 * x.nbytes, rel=0.1)
