"""Branches, calls and barriers, in forms that only PTX has."""

import random

import numpy as np
import pytest

import playground as pg
from tests.ptx.handwritten import MACHINES, line_with, module, run

on_each_machine = pytest.mark.parametrize("machine", MACHINES)


@on_each_machine
@pytest.mark.parametrize("seed", range(12))
def test_any_graph_of_jumps_means_what_it_does_for_one_thread(seed, machine):
    """Most of these have loops with several entries. Every lane must be back for the ballot."""
    rng, count, fuel = random.Random(seed), 9, 40
    blocks = [[rng.randrange(n) for n in (99, 9, 3, 3, count + 1, count + 1)] for _ in range(count)]
    body = "mov.u32 %r0, %t; mov.u32 %r1, 1; mov.u32 %r2, 2; mov.u32 %r8, 0;\n"
    for number, (constant, bit, a, b, taken, other) in enumerate(blocks):
        body += f"""B{number}: add.u32 %r8, %r8, 1; setp.gt.u32 %p0, %r8, {fuel}; @%p0 bra B{count};
        mad.lo.u32 %r0, %r0, 77, {constant}; and.b32 %r9, %r0, {1 << bit}; setp.ne.u32 %p1, %r9, 0;
        @!%p1 add.u32 %r{a}, %r{a}, %r{b}; @%p1 bra B{taken}; bra B{other};\n"""
    body += f"""B{count}: vote.sync.ballot.b32 %r9, 1, -1; add.u32 %r0, %r0, %r9;
    xor.b32 %r0, %r0, %r1; xor.b32 %r0, %r0, %r2; st.global.u32 [%own], %r0;"""

    def one_thread(thread):
        r, number = [thread, 1, 2], 0
        for _ in range(fuel):
            if number == count:
                break
            constant, bit, a, b, taken, other = blocks[number]
            r[0] = r[0] * 77 + constant
            number = taken if r[0] >> bit & 1 else other
            if not r[0] >> bit & 1:
                r[a] += r[b]
        return ((r[0] - 1) ^ r[1] ^ r[2]) % 2**32

    assert [x % 2**32 for x in run(body, 64, machine)] == list(map(one_thread, range(64)))


def test_lanes_meet_again_after_a_path_that_the_compiler_moved_to_the_end():
    body = """setp.lt.u32 %p0, %t, 3; @%p0 bra RARE;
    BACK: activemask.b32 %r0; st.u32 [%own], %r0; ret;
    RARE: activemask.b32 %r0; st.u32 [%own + 128], %r0; bra BACK;"""
    assert run(body, words=35) == [-1] * 32 + [7] * 3


@on_each_machine
def test_a_guard_keeps_the_old_value_and_stops_an_access(machine):
    body = """setp.lt.u32 %p0, %t, 2; mov.u32 %r0, 5; @%p0 mov.u32 %r0, 6;
    selp.b64 %d0, %own, 0, %p0; @%p0 ld.global.u32 %r1, [%d0]; @%p0 add.u32 %r0, %r0, %r1;
    st.global.u32 [%own], %r0;"""
    assert run(body, 4, machine) == [6, 6, 5, 5]


FIBONACCI = """.func (.reg .b32 %result) fibonacci(.reg .b32 %n) {
  .reg .b32 %a, %b; .reg .pred %small; .local .b32 kept;
  mov.b32 %result, %n; setp.lt.s32 %small, %n, 2; @%small ret;
  sub.s32 %a, %n, 1; call (%a), fibonacci, (%a); st.local.b32 [kept], %a;
  sub.s32 %b, %n, 2; call (%b), fibonacci, (%b); ld.local.b32 %a, [kept];
  add.s32 %result, %a, %b; ret; }"""


@on_each_machine
def test_recursion_to_a_different_depth_in_each_lane(machine):
    body = "call (%r0), fibonacci, (%t); st.u32 [%own], %r0;"
    assert run(body, 9, machine, before=FIBONACCI) == [0, 1, 1, 2, 3, 5, 8, 13, 21]


def test_endless_recursion_is_an_error():
    with pytest.raises(pg.KernelError, match="more than 256 recursive calls"):
        run("call again;", before=".func again() { call again; }")


@on_each_machine
def test_calls_through_a_table_and_a_jump_through_one(machine):
    functions = "".join(
        f""".func (.param .b32 r) {name}(.param .b32 x) {{ .reg .b32 %v;
        ld.param.b32 %v, [x]; {op}.s32 %v, %v, 2; st.param.b32 [r], %v; ret; }}\n"""
        for name, op in (("plus", "add"), ("larger", "max"))
    )
    body = """and.b32 %r0, %t, 1; mov.u64 %d0, table; mad.wide.u32 %d0, %r0, 8, %d0;
    ld.global.u64 %d1, [%d0];
    { .param .b32 a; .param .b32 b; shape: .callprototype (.param .b32 _) _ (.param .b32 _);
      st.param.b32 [a], %t; call (b), %d1, (a), shape; ld.param.b32 %r1, [b]; }
    cases: .branchtargets KEEP, NEGATE; shr.u32 %r0, %t, 1; brx.idx %r0, cases;
    NEGATE: neg.s32 %r1, %r1; KEEP: st.u32 [%own], %r1;"""
    before = functions + ".global .u64 table[2] = {plus, larger};"
    assert run(body, 4, machine, before=before) == [2, 2, -4, -3]
    with pytest.raises(pg.KernelError, match="past the end of its list"):
        run(body, 5, before=before)


EXCHANGE = """.shared .b32 s[64]; mov.u32 %r0, s; mad.lo.u32 %r1, %t, 4, %r0;
xor.b32 %r2, %t, {apart}; mad.lo.u32 %r2, %r2, 4, %r0; st.shared.u32 [%r1], %t;
and.b32 %r3, %t, {apart}; setp.eq.u32 %p0, %r3, 0; @%p0 bra OTHER;
{meeting}; ld.shared.u32 %r4, [%r2]; st.global.u32 [%own], %r4; ret;
OTHER: {meeting}; ld.shared.u32 %r4, [%r2]; st.global.u32 [%own], %r4;"""


@on_each_machine
@pytest.mark.parametrize(
    ("meeting", "apart"), [("bar.sync 0", 32), ("barrier.sync 1", 1), ("bar.warp.sync -1", 1)]
)
def test_threads_may_meet_at_two_instructions(meeting, apart, machine):
    body = EXCHANGE.format(meeting=meeting, apart=apart)
    assert run(body, 64, machine) == [t ^ apart for t in range(64)]


def test_a_warp_must_not_split_at_an_aligned_barrier():
    with pytest.raises(pg.KernelError, match="never arrived") as caught:
        run(EXCHANGE.format(meeting="bar.sync 0", apart=1), 64)
    assert caught.value.kind == "barrier"


@on_each_machine
def test_a_shuffle_on_both_sides_of_a_branch(machine):
    body = """setp.lt.u32 %p0, %t, 16; add.u32 %r1, %t, 100; @%p0 bra LOW;
    shfl.sync.bfly.b32 %r2, %r1, 16, 31, -1; st.u32 [%own], %r2; ret;
    LOW: shfl.sync.bfly.b32 %r3, %t, 31, 31, -1; st.u32 [%own], %r3;"""
    assert run(body, 32, machine) == [131 - t for t in range(16)] + list(range(16))


@on_each_machine
@pytest.mark.parametrize("count", ["", "64, "])
def test_a_barrier_that_counts_votes(count, machine):
    body = f"""setp.lt.u32 %p0, %t, 41; bar.red.popc.u32 %r0, 1, {count}%p0;
    bar.red.and.pred %p1, 1, {count}%p0; bar.red.or.pred %p2, 1, {count}!%p0;
    @%p1 add.u32 %r0, %r0, 100; @%p2 add.u32 %r0, %r0, 1000; st.u32 [%own], %r0;"""
    assert run(body, 64, machine) == [1041] * 64


@on_each_machine
def test_match_and_redux(machine):
    body = """rem.u32 %r0, %t, 3; match.any.sync.b32 %r1, %r0, -1; sub.s32 %r2, %t, 5;
    redux.sync.min.s32 %r3, %r2, %r1; redux.sync.min.u32 %r4, %r2, %r1;
    redux.sync.add.s32 %r5, %t, -1; match.all.sync.b32 %r6|%p0, %r0, %r1;
    st.u32 [%own], %r3; st.u32 [%own + 128], %r4; st.u32 [%own + 256], %r5;
    @%p0 st.u32 [%own + 384], %r6;"""
    got = np.reshape(run(body, 32, machine, words=128), (4, 32))
    masks = [0x49249249, 0x92492492 - 2**32, 0x24924924]
    assert got[:, :3].tolist() == [[-5, -4, -3], [1, 2, 0], [496] * 3, masks]


def test_a_loop_that_is_entered_again_is_not_taken_for_a_deadlock():
    body = """mov.u32 %r0, 0;
    OUTER: mov.u32 %r1, 0;
    INNER: ld.global.u32 %r2, [%own]; add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 2; @%p0 bra INNER;
    add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 5; @%p0 bra OUTER; st.u32 [%own], %r0;"""
    assert run(body, 1) == [5]


def test_a_wait_that_cannot_end_is_a_deadlock_unless_it_watches_the_clock():
    text = module(
        "WAIT: ld.volatile.global.u32 %r0, [%out]; setp.eq.u32 %p0, %r0, 0;\n@%p0 bra WAIT;"
    )
    with pytest.raises(pg.KernelError, match="deadlock") as caught:
        pg.from_ptx(text, target="ptx")[1, 1](np.zeros(1, np.int32))
    assert caught.value.quotes[0].line == line_with(text, "bra WAIT")
    patient = """WAIT: ld.volatile.global.u32 %r0, [%out]; mov.u64 %d0, %clock64;
    setp.lt.u64 %p1, %d0, 50000; setp.eq.and.u32 %p0, %r0, 0, %p1; @%p0 bra WAIT;
    st.u32 [%out], 3;"""
    assert run(patient, 1) == [3]


@on_each_machine
def test_a_functions_parameter_by_its_address(machine):
    function = """.func (.reg .b32 %r) second(.param .align 4 .b8 pair[8]) { .reg .b64 %a;
    mov.u64 %a, pair; ld.param.b32 %r, [%a + 4]; ret; }"""
    body = """{ .param .align 4 .b8 p[8]; st.param.b32 [p], 1; st.param.b32 [p + 4], %t;
    call (%r0), second, (p); } st.u32 [%own], %r0;"""
    assert run(body, 3, machine, before=function) == [0, 1, 2]


@on_each_machine
def test_a_call_keeps_clear_of_what_alloca_gave_and_aligns_its_frame(machine):
    function = """.func (.reg .b64 %r) clobber() { .local .align 128 .b8 x[8];
    st.local.u64 [x], -1; mov.u64 %r, x; and.b64 %r, %r, 127; ret; }"""
    body = """.local .b32 first; mul.wide.u32 %d0, %t, 4; add.u64 %d1, %d0, 4; stacksave.u64 %d7;
    alloca.u64 %d2, %d1, 16; add.u64 %d2, %d2, %d0; st.local.u32 [%d2], %t;
    call (%d3), clobber; cvt.u32.u64 %r1, %d3; ld.local.u32 %r0, [%d2]; stackrestore.u64 %d7;
    add.u32 %r0, %r0, %r1; st.u32 [%own], %r0;"""
    assert run(body, 64, machine, before=function) == list(range(64))
