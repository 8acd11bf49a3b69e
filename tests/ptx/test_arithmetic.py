"""Every form of the instructions that only compute, against plain Python, ptxas and a GPU."""

import functools
import re
import subprocess

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia import assembler
from playground.runtime import selection
from tests.ptx import arithmetic_float_oracle as floats
from tests.ptx import arithmetic_integer_oracle as integers
from tests.ptx.arithmetic_forms import (
    FLOAT_DTYPES,
    PATTERNS,
    Form,
    bits_of,
    expand,
    form,
    forms,
    groups,
    inputs,
    kernel,
    register,
    run,
)

LANES = {"video": 16, "comparisons": 128}
# Near misses, which neither ptxas nor the simulator may take.
NOT_FORMS = """
    add.sat.{u32,s64,f64,bf16} add.{b32,s8,rz.f16,ftz.f64,ftz.bf16,cc.s16} sub.s16x2 abs.u32 shl.s32
    mul.{s32,lo.f32,sat.hi.s32} mul24.wide.s32 mad.{f32,lo.sat.s32,rn.f16} fma.{f32,rn.relu.f32}
    fma.rn.sat.relu.f16 div.{f32,approx.f64,rn.f16} rcp.approx.f64 sqrt.approx.f64 sin.f32
    tanh.approx.ftz.f32 ex2.approx.{bf16,ftz.f16} min.{relu.u32,NaN.f64,xorsign.f32} popc.b16
    setp.{lt.b32,lo.s32,ltu.s32,eq.ftz.f64} set.eq.{b32.f32,u64.u32,f32.f16} selp.f16 mov.f16
    cvt.{f32.s32,s32.f32,rn.s32.f32,rni.f32.s32,f16.f32,rn.f64.f32,rn.f32.f32,sat.s64.s32}
    cvt.{rn.ftz.f16.f64,rm.relu.f16.f32,rn.e4m3x2.f32,rna.relu.tf32.f32,rn.sat.bf16.f32}
"""
# These came with sm_100.
LATER_FORMS = [
    *map(form, expand("{add,sub.rz,mul.rm,fma.rp}{,.ftz}.f32x2")),
    *(
        Form(name, f"{name} d, a, b, c;", ("f32",), ("f32",) * 3)
        for name in expand("{min,max}{,.ftz}{,.NaN}{,.abs}.f32")
    ),
]


def halves(bits, type_):
    return divmod(bits, 1 << bits_of(type_) // 2)[::-1]


def oracle(family, tried):
    """A function from one thread's sources to its result or results. None is for any result."""
    words = tried.name.split(".")
    opcode, last, result = words[0], words[-1], tried.results[0]
    elements = [opcode, *(word.removesuffix("x2") for word in words[1:])]
    if family == "video":
        function = integers.video
    elif "pack" in words:
        function = integers.saturate_and_pack
    elif family == "integers" and len(tried.results) == 2:
        function = integers.with_carry
    else:
        function = {
            "dp2a": integers.dot_product,
            "dp4a": integers.dot_product,
            "prmt": integers.permute,
            "mov": lambda _, a: a,
            "selp": lambda _, a, b, holds: a if holds else b,
            "slct": lambda _, a, b, c: a if floats.value_of(c, last, words) >= 0 else b,
            "testp": floats.classify,
            "set": floats.set_value,
        }.get(opcode) or {
            "integers": integers.arithmetic,
            "bits": integers.bitwise,
            "floats": floats.arithmetic,
            "approximations": floats.approximation,
            "comparisons": floats.compare,
            "conversions": floats.convert,
        }[family]
    function = functools.partial(function, elements)

    def set_predicates(a, b, *c):
        if last.endswith("x2"):
            found = list(map(function, halves(a, last), halves(b, last)))
        else:
            found = [function(a, b), not function(a, b)]
        return [floats.combine(words, each, *c) for each in found[: len(tried.results)]]

    def on_halves(*sources):
        if last == "f32":  # A conversion of two values puts the first in the high half.
            pairs = [sources[::-1]]
        else:
            typed = zip(sources, tried.sources, strict=True)
            pairs = [(x, x) if type_ == "pred" else halves(x, type_) for x, type_ in typed]
        size, (low, high) = 1 << bits_of(result) // 2, map(function, *pairs)
        return low % size + high % size * size

    if opcode == "setp":
        return set_predicates
    return on_halves if elements != words else function


def expected(family, tried, sources):
    """The rows of results, and the columns in which the ISA says what they are."""
    found = list(map(oracle(family, tried), *sources.tolist()))
    is_defined = np.array([each is not None for each in found])
    columns = [
        each if isinstance(each, tuple | list) else [each] for each in found if each is not None
    ]
    rows = [
        [each % 2 ** bits_of(register(type_)) for each in row]
        for row, type_ in zip(zip(*columns, strict=True), tried.results, strict=True)
    ]
    return np.array(rows, np.uint64), is_defined


def as_floats(bits, type_):
    """A row for each half of a packed type."""
    dtype = np.dtype(FLOAT_DTYPES[type_.removesuffix("x2")])
    with np.errstate(invalid="ignore"):
        values = bits.astype(f"u{bits_of(type_) // 8}").view(dtype).astype(np.float64)
    return values.reshape(len(bits), -1).T


def differences(tried, got, wanted):
    """The ISA does not say which NaN an f64 instruction gives."""
    differs = (got != wanted).any(axis=0)
    if tried.results == ("f64",) and not tried.name.startswith(("mov", "selp", "slct")):
        differs &= ~(np.isnan(got[0].view(np.float64)) & np.isnan(wanted[0].view(np.float64)))
    return differs


def complaint(tried, sources, got, wanted, differs):
    def show(rows):
        return ", ".join(f"{each:#x}" for each in rows[:, differs.argmax()])

    return f"{tried.name} of {show(sources)} is {show(got)}, not {show(wanted)} ({differs.sum()}x)"


def against_python(family, group, sources, results):
    for tried, got in zip(group, results, strict=True):
        wanted, is_defined = expected(family, tried, sources)
        got = got[:, is_defined]
        if tried.name.endswith("approx.ftz.f64"):  # Only the high word is worked out.
            wanted = np.where(wanted << 1 == 2**64 - 2, wanted, wanted + 2**31) >> 32 << 32
        differs = differences(tried, got, wanted)
        if tried.name == "rsqrt.approx.f64":  # The simulator rounds the root, and then divides.
            differs &= np.abs((got - wanted).view(np.int64)[0]) > 1
        if differs.any():
            yield complaint(tried, sources[:, is_defined], got, wanted, differs)


@pytest.mark.parametrize("family", PATTERNS)
def test_every_form_agrees_with_python(family):
    complaints = []
    for group in groups(forms(family)):
        sources = inputs(group[0].sources, LANES.get(family, 192))
        complaints += against_python(family, group, sources, run(group, sources))
    assert complaints == []


@pytest.mark.parametrize("family", PATTERNS)
def test_values_that_all_threads_share_give_the_same_results(family):
    """The simulator holds these as scalars. Here all sources are shared, or all but one."""
    complaints = []
    for group in groups(forms(family)[:: 23 if family == "video" else 5]):
        count = len(group[0].sources)
        for varying in (None, len(group) % count):
            sources = inputs(group[0].sources, 8)
            shared = {k: int(sources[k, 0]) for k in range(count) if k != varying}
            for row, value in shared.items():
                sources[row] = value
            results = run(group, sources, constants=shared)
            complaints += against_python(family, group, sources, results)
    assert complaints == []


def assemble(text, chip, folder):
    """What ptxas complains of, by line."""
    (folder / "forms.ptx").write_text(text)
    command = [assembler._require(*assembler._ASSEMBLER), f"-arch={chip}", "-O0", "forms.ptx"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
    assert "syntax" not in log
    return {int(line) for line in re.findall(r"line (\d+); error", log)}


@pytest.mark.parametrize("chip", ["sm_70", "sm_80", "sm_90", "sm_100"])
def test_the_simulator_takes_a_form_just_if_ptxas_does(chip, tmp_path):
    tried = [each for family in PATTERNS for each in forms(family)]
    tried = tried if chip == "sm_90" else tried[::7]
    tried += [*map(form, expand(NOT_FORMS)), *LATER_FORMS]
    lines = []
    for each in tried:
        named = [*zip("abce", each.sources, strict=False), *zip("dq", each.results, strict=False)]
        declarations = "".join(f".reg .{register(type_)} {name}; " for name, type_ in named)
        lines.append(f"{{ {declarations}{each.text} }}")
    head = f".version 8.8\n.target {chip}\n.address_size 64\n.entry k() {{\n"
    rejected = {line - 5 for line in assemble(head + "\n".join(lines) + "\n}", chip, tmp_path)}
    if chip == "sm_90":
        assert min(rejected) == sum(len(forms(family)) for family in PATTERNS)
    pg.from_ptx(head + "\n".join(x for k, x in enumerate(lines) if k not in rejected) + "\n}")
    for k in rejected:
        with pytest.raises(pg.CompileError, match="the simulator cannot run"):
            pg.from_ptx(head + lines[k] + "\n}", target="sim")


@pytest.mark.parametrize(
    ("text", "half", "wanted"),
    [
        ("sub.rn.f32.bf16 d, a, c;", "bf16", 1.5 - 2**-20),
        ("add.f32.f16 d, a, c;", "f16", 1.5 + 2**-20),
        ("fma.rn.f32.f16 d, a, b, c;", "f16", 3 + 2**-20),
    ],
)
def test_sm_100_adds_halves_to_an_f32(text, half, wanted):
    bits = {"bf16": [0x3FC0, 0x4000], "f16": [0x3E00, 0x4000]}[half]  # 1.5 and 2.
    sources = np.array([*bits, 0x3580_0000], np.uint64)[:, None]  # The last is 2^-20.
    found = run([Form(text, text, ("f32",), (half, half, "f32"))], sources, chip="sm_100")
    assert found[0].item() == np.float32(wanted).view(np.uint32)


def test_the_forms_of_later_chips_agree_with_python():
    for group in groups(LATER_FORMS):
        sources = inputs(group[0].sources, 128)
        assert not [*against_python("floats", group, sources, run(group, sources, chip="sm_100"))]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("mov.b64 d, {a, 7};", 0x7_8899_AABB),
        (".reg .b16 x, y; mov.b32 {x, y}, a; mov.b64 d, {y, x, 0, y};", 0x8899_0000_AABB_8899),
        (".reg .b8 x; mov.b32 {_, x, _, _}, a; mov.b32 d, {0, x, x, 1};", 0x01AA_AA00),
        (".reg .b128 x; mov.b128 x, {b, 5}; mov.b128 {_, d}, x;", 5),
        (".reg .b128 x; mov.b128 x, {1, 2, a, 3}; mov.b128 {_, d}, x;", 0x3_8899_AABB),
        (".reg .b128 x, y; mov.b128 x, {5, b}; mov.b128 y, x; mov.b128 {d, _}, y;", 5),
        ("mov.b32 d, 1; mov.v2.b32 {a, d}, {d, a};", 0x8899_AABB),
        ("mov.f64 d, 1.5;", 0x3FF8 << 48),
        ("cvt.s16.u8 d, a;", 0xBB),
        ("cvt.s8.u64 d, b;", 2**64 - 0x11),
        ("cvt.u16.s8 d, a;", 0xFFBB),
        (".reg .pred p; setp.eq.u32 _|p, a, 0; selp.b64 d, 1, 2, !p;", 2),
    ],
)
def test_vectors_sinks_and_wider_registers(text, wanted):
    tried = Form(text, text, ("b32" if "b32 d" in text else "b64",), ("b32", "b64"))
    sources = np.array([[0x8899_AABB], [0x0123_4567_89AB_CDEF]], np.uint64)
    assert run([tried], sources)[0].item() == wanted


@pytest.mark.parametrize("opcode", ["min", "max"])
@pytest.mark.parametrize(("type_", "nan"), [("f32", 0x7F80_0001), ("f64", 0x7FF0_0000_0000_0001)])
def test_a_signalling_nan_loses_to_a_number(opcode, type_, nan):
    for pair in ([nan, 5], [5, nan]):
        for shared in ({}, dict(enumerate(pair))):
            sources = np.array(pair, np.uint64)[:, None]
            assert run([form(f"{opcode}.{type_}")], sources, constants=shared)[0].item() == 5


def test_an_f32_fma_rounds_once():
    """In the first two threads, the nearest f64 is halfway between two f32s, but the sum is not."""
    small = 2.0**-75
    rows = [
        [1 + 2.0**-12, small * (1 + 2.0**-23), 1 + 2.0**-12, 3],
        [1 + 2.0**-12, small * (1 - 2.0**-23), 1 + 2.0**-12, 5],
        [2.0**-80, 2.0**-127 + 2.0**-149, 0, 7],
    ]
    sources = np.array(rows, np.float32).view(np.uint32).astype(np.uint64)
    wanted = [0x3F80_1001, 0x0040_0001, 0x3F80_1000, 0x41B0_0000]
    assert run([form("fma.rn.f32")], sources)[0][0].tolist() == wanted
    shared = dict(enumerate(sources[:, 0].tolist()))
    assert run([form("fma.rn.f32")], sources, constants=shared)[0][0, 0] == wanted[0]


@pytest.mark.parametrize(
    ("name", "sources", "wanted"),
    [
        ("div.s32", [7, 0], 0xFFFF_FFFF),
        ("rem.u64", [7, 0], 2**64 - 1),
        ("bfe.s64", [2**64 - 0x80, 0x100, 0x20], 2**64 - 1),
        ("bfi.b64", [1, 2**64 - 3, 0x100, 7], 2**64 - 3),
        ("mul.rn.ftz.f32", [0x8080_0000, 0x3F7F_FFFF], 0x8000_0000),
        ("cvt.rm.ftz.f16.f32", [0x803F_FFFF], 0x8001),
        ("cvt.f32.bf16", [0xFFEC], 0xFFEC_0000),
        ("cvt.rn.f16.f64", [0x7FF0_0000_0000_0001], 0x7E00),
        ("cvt.rna.satfinite.tf32.f32", [0x7FEB_0B82], 0x7FEA_E000),
        ("fma.rn.oob.f16", [0xFFF7, 0x3C00, 0x3C00], 0),
    ],
)
def test_what_an_h100_gives_where_the_isa_is_silent_or_wrong(name, sources, wanted):
    assert run([form(name)], np.array(sources, np.uint64)[:, None])[0].item() == wanted


def test_the_video_forms_that_an_h100_runs_against_the_isa_are_refused():
    for name in expand("v{add.u32.u32.u32.sat,sub.s32.s32.s32.min,shl.s32.s32.u32.sat.wrap}"):
        with pytest.raises(pg.CompileError, match=r"it has no form with `\.(sat|min)`"):
            run([form(name)], inputs(form(name).sources, 8))


@pytest.mark.parametrize(
    ("name", "flops"),
    [("sub.f32", 1), ("fma.rn.f16x2", 4), ("ex2.approx.f32", 1), ("max.f32", 0), ("add.s32", 0)],
)
def test_flops(name, flops):
    launch = pg.from_ptx(kernel([form(name)], 32, "sm_90", ()))[1, 32]
    arrays = np.zeros((3, 32), np.int64), np.zeros(32, np.int64)
    assert pg.profile(launch, *arrays).flops == 32 * flops


def too_far(tried, sources, got, wanted):
    """Where an approximation is outside the ISA's bound on its error, roughly."""
    opcode, type_ = tried.name.split(".")[0], tried.results[0]
    x, got, wanted = (as_floats(each[0], type_) for each in (sources, got, wanted))
    info = ml_dtypes.finfo(FLOAT_DTYPES[type_.removesuffix("x2")])
    relative, absolute = 2 * float(info.eps), 2 * float(info.smallest_subnormal)
    if opcode in ("sin", "cos"):
        absolute = np.where(np.abs(x) < 100 * np.pi, 2**-14.7, 2)
    elif opcode == "lg2":
        absolute = 2**-22
    elif tried.name == "tanh.approx.f32":
        relative = 2**-11
    elif tried.name.endswith("ftz.f64"):
        relative = 2**-19
    return ~np.isclose(got, wanted, relative, absolute, equal_nan=True).all(axis=0)


def against_the_chip(family, group, sources, on_chip):
    for tried, got, wanted in zip(group, run(group, sources), on_chip, strict=True):
        if family == "approximations":
            differs = too_far(tried, sources, got, wanted)
        else:
            differs = differences(tried, got, wanted)
        if differs.any():
            yield complaint(tried, sources, got, wanted, differs)


@pytest.mark.gpu
@pytest.mark.parametrize("family", PATTERNS)
def test_every_form_agrees_with_the_chip(family):
    if int(selection.parse("cuda").title.removeprefix("sm_")) < 90:
        pytest.skip("these are the forms of sm_90")
    complaints = []
    for group in groups(forms(family)):
        sources = inputs(group[0].sources, 4096)
        complaints += against_the_chip(family, group, sources, run(group, sources, "cuda"))
    assert complaints == []
