"""What is not PTX, or is PTX that the simulator lacks, is refused on its line.

For a long run of the fuzzer: PLAYGROUND_FUZZ_EXAMPLES=1000 PLAYGROUND_FUZZ_SEED=1 pytest THIS_FILE
"""

import os
import random
import re

import numpy as np
import pytest

import playground as pg
from playground import limits
from tests.ptx.handwritten import HEADER, MACHINES, line_with, module, run

SAMPLE = module(
    """
.loc 1 7 3
.shared .align 8 .b8 tile[256];
.local .align 8 .b8 depot[16];
mov.u32 %r0, tile; mad.lo.s32 %r0, %t, 4, %r0;
st.shared.u32 [%r0+128], %t;
bar.sync 0;
ld.const.u32 %r1, [table+4];
AGAIN: add.cc.u32 %r1, %r1, (1 << 2) - 3; addc.u32 %r2, %r1, 0x10U;
setp.lt.and.s32 %p0|%p1, %r1, 9, !%p2;
@%p0 bra AGAIN;
st.local.v2.u32 [depot+8], {%r1, %r2};
{ .param .b32 a; .param .b32 b; st.param.b32 [a], %r1; call.uni (b), twice, (a);
  ld.param.b32 %r3, [b]; }
.loc 1 9 1, function_name name, inlined_at 1 7 3
shfl.sync.bfly.b32 %r3|%p3, %r3, 1, 31, -1;
cvt.rn.f32.s32 %r4, %r3; fma.rn.f32 %r4, %r4, 0f3F800000, 1.5; cvt.rzi.s32.f32 %r4, %r4;
mov.b64 %d0, {%r4, %r2}; ld.global.u64 %d1, [pointer];
ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r5}, [tile+128];
mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r6, %r7}, {%r5, %r5}, {%r5}, {%r5, %r5};
cp.async.ca.shared.global [%r0], [%own], 4; cp.async.wait_all;
places: .branchtargets AGAIN, DONE;
mov.u32 %r8, 1; brx.idx %r8, places;
DONE: atom.global.add.u32 %r5, [%own], %r4;""",
    before=""".file 1 "k.cu"
.const .align 4 .b32 table[2] = {1, 2};
.global .u64 pointer = generic(table) + 4;
.func (.param .b32 r) twice(.param .b32 x) { /* two */
  .reg .b32 %v; ld.param.b32 %v, [x]; shl.b32 %v, %v, 1; st.param.b32 [r], %v; ret; }""",
)


def refusal(text, **options):
    with pytest.raises(pg.CompileError) as caught:
        pg.from_ptx(text, target="ptx", **options)
    assert caught.value.fix and len(str(caught.value)) < 1000
    return caught.value


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("frobnicate.b32 %r0, %r1;", "no instruction `frobnicate`"),
        ("add.s32.sideways %r0, %r1, %r2;", "`.sideways`"),
        ("add.s32.s32 %r0, %r1, %r2;", "`.s32`"),
        ("ld.global.shared.u32 %r0, [%out];", "`.shared`"),
        ("add %r0, %r1, %r2;", "it needs one of"),
        ("add.s32 %r0, %r1;", "takes 3 operands"),
        ("add.s32 %r0, %r1, %r16;", "`%r16` is not declared"),
        ("add.s32 %r99, %r1, 1;", "`%r99` is not a register"),
        ("add.s32 %r0, %d1, 1;", "`%d1` is .b64"),
        ("add.s32 7, %r1, 1;", "needs a .s32 register"),
        ("add.f32 %r0, %r1, 1;", "not of the type .f32"),
        ("add.s32 %r0, %r1 %r2;", "where `,` or `;` should be"),
        ("add.s32 %r0, %r1, 09;", "not a number"),
        ("add.s32 %r0, %r1, 1 / 0;", "divides by zero"),
        ("mov.u32 %r0, nowhere;", "`nowhere` has not been declared"),
        ("bra NOWHERE;", "no label `NOWHERE`"),
        ("{ INNER: } bra INNER;", "no label `INNER`"),
        ("TWICE: TWICE:", "declared twice"),
        ("@%r0 ret;", "needs a predicate"),
        ("ld.global.v2.u32 {%r0, %r1, %r2}, [%out];", "vector of 2"),
        ("ld.shared.u32 %r0, [out];", "not in the state space"),
        ("red.cas.b32 [%out], 1, 2;", "only `atom`"),
        ("atom.min.f32 %r0, [%out], %r1;", "only a vector of halves"),
        ("atom.add.s64 %d0, [%out], 1;", "it needs one of"),
        ("bar.sync 16;", "from 0 to 15"),
        ("elect.sync _|%p0, -1;", "came with sm_90"),
        ("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [%d0, {%r4}];", "no instruction `tex`"),
        ("call elsewhere;", "does not define it"),
        (".shared .b32 s = 1;", "cannot have an initial value"),
        (".texref t;", "where an instruction should be"),
        ("#include <x>", "'#'"),
        ("mov.u32 %r0, \N{FULLWIDTH DIGIT ONE};", "number"),
        ("/* and so on", "never ends"),
        ('.pragma "nounroll\\";', "never ends"),
    ],
)
def test_a_bad_statement_is_refused_on_its_line(statement, words):
    text = module(statement, before=".extern .func elsewhere();")
    error = refusal(text)
    assert words in error.message
    assert error.quotes[0].line == line_with(text, statement)
    assert f"line {error.quotes[0].line}" in str(error)


def test_code_that_never_runs_is_not_skipped():
    assert "frobnicate" in refusal(module("ret;\nfrobnicate;")).message


def test_another_kernel_of_the_module_may_use_what_the_simulator_lacks():
    text = module("st.u32 [%own], 7;", before=".entry other() { frobnicate; }")
    out = np.zeros(1, np.int32)
    pg.from_ptx(text, "k", target="ptx")[1, 1](out)
    assert out[0] == 7
    assert "'other', 'k'" in refusal(text).fix
    assert "no kernel called 'kk'" in refusal(text, entry="kk").message


@pytest.mark.parametrize(
    ("text", "words", "line"),
    [
        ("", "cut short", 1),
        ("__global__ void k() {}", "`.version`", 1),
        (module("", chip="sm_42"), "`sm_42` is not a known chip", 2),
        (module("", chip="sm_80a"), "not a known chip", 2),
        (module("").replace("size 64", "size 32"), "64-bit", 3),
        (HEADER.format(chip="sm_80"), "without defining a kernel", 4),
    ],
)
def test_a_bad_module(text, words, line):
    error = refusal(text)
    assert words in error.message and error.quotes[0].line == line


def test_a_module_that_is_cut_short_anywhere():
    for length in range(0, SAMPLE.rindex("}"), 3):
        assert refusal(SAMPLE[:length]).quotes[0].line <= SAMPLE[:length].count("\n") + 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\N{BYTE ORDER MARK}// größe\n" + text,
        lambda text: text.encode() + b"\0",
        lambda text: text.replace(" ", "\t").rstrip(),
    ],
)
def test_text_as_it_is_saved(save):
    outputs = np.zeros((2, 32), np.int32)
    for text, out in zip((SAMPLE, save(SAMPLE)), outputs, strict=True):
        pg.from_ptx(text, target="ptx")[1, 32](out)
    assert outputs[0].all() and outputs[0].tolist() == outputs[1].tolist()


@pytest.mark.parametrize("machine", MACHINES)
def test_constants(machine):
    values = {
        "010 + 0b11 + 0x1F": 42,
        "-7 / 2": -3,
        "1 + 2 * 3 << 1 | 1": 15,
        "~0 ^ 5": -6,
        "3 > 2 ? WARP_SZ : 0": 32,
        "0f3F800000": 0x3F800000,
    }
    body = "".join(
        f"mov.b32 %r0, {each}; st.u32 [%out + {4 * k}], %r0;\n" for k, each in enumerate(values)
    )
    assert run(body, 1, machine, len(values)) == list(values.values())


def _calls(depth, each):
    functions = ".func f0() { ret; }\n"
    functions += "".join(f".func f{k + 1}() {{ {f'call f{k};' * each} }}\n" for k in range(depth))
    return module(f"call f{depth};", before=functions)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: " " * (limits.PTX_CHARACTERS + 1), "16,777,216"),
        (lambda: module("{" * 100_000), "nested more than 64"),
        (lambda: module(f"mov.u32 %r0, {'(' * 100_000};"), "nested more than 64"),
        (lambda: module(f"mov.u32 %r0, {'-' * 100_000}1;"), "nested more than 64"),
        (lambda: module(f"mov.u32 %r0, {'9' * 100_000};"), "not a number"),
        (lambda: module("", before=".global .b8 x[1 << 40];"), "268,435,456"),
        (lambda: module(".local .b8 x[1 << 20];"), "local memory"),
        (lambda: module(".shared .b8 x[1 << 20]; mov.u32 %r0, x;"), "shared memory"),
        (
            lambda: module(".loc 1 1 1\nret;\n.loc 1 9999999999 1") + '.file 1 "k.cu"',
            "1,000,000 source lines",
        ),
        (lambda: module(f".local .align {2**63} .b8 x[];"), "an alignment can be at most"),
        (lambda: _calls(100, 1), "calls are nested more than 64"),
        (lambda: _calls(60, 2), "250,000 instructions"),
        (
            lambda: module(
                "".join(f"L{k}: mov.u32 %r0, 0;" for k in range(100))
                + "".join(f"@%p0 bra L{k};" for k in reversed(range(100)))
            ),
            "loops are nested more than 64",
        ),
    ],
)
def test_limits(make, words):
    assert words in str(refusal(make()))


def test_registers_cost_nothing_until_they_are_used():
    body = (
        ".reg .b32 %many<2000000000>; mov.u32 %many1999999999, 5; st.u32 [%own], %many1999999999;"
    )
    assert run(body, 1) == [5]


def test_damaged_text_runs_or_gets_one_of_our_errors(monkeypatch):
    monkeypatch.setenv("PLAYGROUND_MAX_STEPS", "1000")
    rng = random.Random(int(os.environ.get("PLAYGROUND_FUZZ_SEED", 0)))
    tokens = re.findall(r"\s+|[%.]?\w+|.", SAMPLE)
    places = [k for k, token in enumerate(tokens) if token.strip()]
    outcomes = set()
    for _ in range(20 * int(os.environ.get("PLAYGROUND_FUZZ_EXAMPLES", 30))):
        damaged = tokens.copy()
        for place in rng.sample(places, rng.choice([1, 1, 2])):
            alike = [each for each in tokens if each[0] == tokens[place][0]]
            others = ["", "-1", "_", "{}", "()", "4294967296", chr(rng.randrange(256))]
            damaged[place] = rng.choice(rng.choice([alike, tokens, others]))
        try:
            pg.from_ptx("".join(damaged), target="ptx")[1, 32](np.zeros(32, np.int32))
            outcomes.add("ran")
        except pg.Error as error:
            outcomes.add(type(error))
            assert error.quotes or not isinstance(error, pg.CompileError)
        except Exception as error:
            error.add_note("".join(damaged))
            raise
    assert outcomes >= {"ran", pg.CompileError, pg.KernelError}


@pytest.mark.parametrize("machine", MACHINES)
def test_an_open_array_has_whole_rows(machine):
    body = "mov.u64 %d0, a; mad.wide.u32 %d0, %t, 4, %d0; ld.global.u32 %r0, [%d0];"
    before = ".global .f32 a[][2] = {{.5, -.25e1}, {1.}};"
    got = run(body + "st.u32 [%own], %r0;", 4, machine, before=before)
    assert np.int32(got).view(np.float32).tolist() == [0.5, -2.5, 1, 0]
