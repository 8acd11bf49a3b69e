"""The forms of the PTX instructions that only compute, and kernels and inputs to try them with.

A pattern stands for many names, as in a shell: "abs.{s32,f32}" is two, and "{,.ftz}" is optional.
"""

import functools
import itertools
import re
import zlib
from typing import NamedTuple

import ml_dtypes
import numpy as np

import playground as pg

INTEGER = "{s,u}{16,32,64}"
ANY_INTEGER = "{s,u}{8,16,32,64}"
UNTYPED = "b{16,32,64}"
SCALAR = "{{b,s,u}{16,32,64},f32,f64}"
ROUND = "{rn,rz,rm,rp}"
WHOLE = "{rni,rzi,rmi,rpi}"
ORDER = "{eq,ne,lt,le,gt,ge}"
FLOAT_ORDER = "{" + ORDER + "{,u},num,nan}"
WORD = "{u32,s32}"
FTZ, SAT = "{,.ftz}", "{,.sat}"

PATTERNS = {
    "integers": f"""
        {{add,sub,div,rem,min,max,sad}}.{INTEGER}  {{add,sub}}.sat.s32  {{abs,neg}}.s{{16,32,64}}
        {{add,min,max}}.{{s,u}}16x2  {{min,max}}.relu.{{s32,s16x2}}
        {{mul,mad}}.{{lo,hi}}.{INTEGER}  {{mul,mad}}.wide.{{s,u}}{{16,32}}
        {{mul24,mad24}}.{{lo,hi}}.{WORD}  {{mad,mad24}}.hi.sat.s32
        {{dp4a,dp2a.lo,dp2a.hi}}.{WORD}.{WORD}
        {{add,sub}}{{.cc,c,c.cc}}.{{s,u}}{{32,64}}
        {{mad.{{lo,hi}}.cc,madc.{{lo,hi}}{{,.cc}}}}.{{s,u}}{{32,64}}
    """,
    "bits": f"""
        {{and,or,xor,not}}.{{pred,{UNTYPED}}}  {{cnot,shl,shr}}.{UNTYPED}  shr.{INTEGER}
        {{popc,clz,brev,bfi}}.b{{32,64}}  {{bfind,bfind.shiftamt,bfe}}.{{s,u}}{{32,64}}  fns.b32
        szext.{{clamp,wrap}}.{WORD}  {{bmsk,shf.l,shf.r}}.{{clamp,wrap}}.b32
        prmt.b32{{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}}  lop3{{,.and,.or}}.b32
        mov.{{pred,{SCALAR}}}  selp.{SCALAR}  slct.{SCALAR}.s32  slct{FTZ}.{SCALAR}.f32
    """,
    "video": f"""
        v{{add,sub,absdiff,min,max}}.{{{WORD}.{WORD}.{WORD},s32.{WORD}.{WORD}.sat}}{{,.add}}
        v{{min,max}}.{{u32.u32.u32,s32.s32.s32{SAT}}}.{{min,max}}
        v{{shl,shr}}.{WORD}.{WORD}.u32.{{clamp,wrap}}{{,.add}}
        v{{add,sub,avrg,absdiff,min,max}}{{2,4}}.{WORD}.{WORD}.{WORD}{{,.sat,.add}}
        vset{{,2,4}}.{WORD}.{WORD}.{ORDER}{{,.add}}
    """,
    "floats": f"""
        {{add,sub,mul}}{FTZ}{SAT}.{{f32,f16,f16x2}}  {{add,sub,mul}}.{{f64,bf16,bf16x2}}
        {{add,sub,mul,fma,mad}}.{ROUND}{{{FTZ}{SAT}.f32,.f64}}
        {{add,sub,mul,fma}}.rn{{{FTZ}{SAT}.f16,.bf16}}{{,x2}}
        fma.rn{{{FTZ}.relu.f16,.relu.bf16}}{{,x2}}  fma.rn.oob{{,.relu}}.{{f16,bf16}}{{,x2}}
        {{div,rcp,sqrt}}.{ROUND}{{{FTZ}.f32,.f64}}  copysign.{{f32,f64}}
        {{abs,neg}}{{{FTZ}.{{f32,f16,f16x2}},.f64,.bf16,.bf16x2}}  {{min,max}}.f64
        {{min,max}}{FTZ}{{,.NaN}}{{,.xorsign.abs}}.{{f32,f16,f16x2}}
        {{min,max}}{{,.NaN}}{{,.xorsign.abs}}.bf16{{,x2}}
    """,
    "approximations": f"""
        {{div.full,{{div,rcp,sqrt,rsqrt,sin,cos,lg2,ex2}}.approx}}{FTZ}.f32
        {{rcp.approx.ftz,rsqrt.approx{FTZ}}}.f64
        tanh.approx.{{f32,f16,f16x2,bf16,bf16x2}}  ex2.approx.{{f16,ftz.bf16}}{{,x2}}
    """,
    "comparisons": f"""
        setp.{{eq,ne}}.{UNTYPED}  setp.{ORDER}.{INTEGER}  setp.{{lo,ls,hi,hs}}.u{{16,32,64}}
        setp.{FLOAT_ORDER}{{{FTZ}.{{f32,f16,f16x2}},.f64,.bf16,.bf16x2}}
        setp.{{lt,ne}}.{{and,or,xor}}.{{s32,u64,f32,f16,f16x2,bf16x2}}
        set.eq.{{u32,s32,f32,f16,bf16}}.{SCALAR}  set.{FLOAT_ORDER}{FTZ}.{{u32,f32}}.f32
        set.ltu{FTZ}.{{{{f16,u16,s16,u32,s32}}.f16,{{f16x2,u32,s32}}.f16x2,f16.f32}}
        set.ge.{{{{bf16,u16,s16,u32,s32}}.bf16,{{bf16x2,u32,s32}}.bf16x2,bf16.f16}}
        set.gt.{{and,or,xor}}.{{u32.s32,f32.f64,f16.f16,f16x2.f16x2,u32.bf16x2}}
        testp.{{finite,infinite,number,notanumber,normal,subnormal}}.{{f32,f64}}
    """,
    "conversions": f"""
        cvt.{ANY_INTEGER}.{ANY_INTEGER}  cvt.sat.u{{8,16,32,64}}.s{{8,16,32,64}}
        cvt.sat.{{s8.u8,s16.u16,s32.u32,s64.u64}}
        cvt.sat.{{{{s8,u8}}.{{u16,u32,u64}},{{s16,u16}}.{{u32,u64}},{{s32,u32}}.u64}}
        cvt.sat.{{s8.{{s16,s32,s64}},s16.{{s32,s64}},s32.s64}}
        cvt.{WHOLE}.{ANY_INTEGER}.{{f16,bf16,f32,f64}}
        cvt.{{rmi,rpi}}.ftz{SAT}.{ANY_INTEGER}.f32  cvt.rzi.sat.{ANY_INTEGER}.{{f16,f64}}
        cvt.{ROUND}.{{f16,bf16,f32,f64}}.{ANY_INTEGER}
        cvt.rn{{.sat.{{f16,f32,f64}},.ftz.f32}}.{{s8,u32,s64}}
        cvt{{,.{WHOLE}}}{{{FTZ}{SAT}.f32.f32,{SAT}.{{f16.f16,f64.f64}},.bf16.bf16}}
        cvt{FTZ}{SAT}.{{f32.f16,f64.f32}}  cvt{SAT}.f64.f16  cvt{{{FTZ}.f32,.f64}}.bf16
        cvt.{ROUND}{{{FTZ}{SAT}.{{f16.f32,f32.f64}},{SAT}.f16.f64,{FTZ}.bf16.f32,.bf16.f64}}
        cvt{{,.{ROUND}}}.{{f16.bf16,bf16.f16}}
        cvt.{{rn,rz}}{{.relu,.satfinite,.relu.satfinite}}.{{f16,bf16}}.f32
        cvt.{{rn,rz}}{{,.relu}}{{,.satfinite}}.{{f16x2,bf16x2}}.f32
        cvt.{{rna,rna.satfinite,{{rn,rz}}{{,.relu}}}}.tf32.f32
        cvt.rn.satfinite{{,.relu}}.{{e4m3x2,e5m2x2}}.{{f32,f16x2}}
        cvt.rn{{,.relu}}.f16x2.{{e4m3x2,e5m2x2}}
        cvt.pack.sat.{{{{u,s}}16.s32,{{u,s}}{{2,4,8}}.s32.b32}}
    """,
}
FLOAT_DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
LOP3_TABLE = 0x1B
_TYPE = re.compile(r"pred|[bsu]\d+(x2)?|(b|t)?f\d+(x2)?|e\dm\dx2")
_SOURCE_COUNTS = {
    **dict.fromkeys("abs neg not cnot popc clz brev bfind mov testp cvt".split(), 1),
    **dict.fromkeys("rcp sqrt rsqrt sin cos lg2 ex2 tanh".split(), 1),
    **dict.fromkeys("mad madc mad24 sad fma lop3 prmt".split(), 3),
}


class Form(NamedTuple):
    """`text` reads the registers a, b, c and e, and writes d and q."""

    name: str
    text: str
    results: tuple[str, ...]
    sources: tuple[str, ...]  # Types, or "count" for a u32 that is mostly small.


def expand(patterns):
    names = []
    for pattern in patterns.split():
        if inner := re.search(r"\{([^{}]*)\}", pattern):
            before, after = pattern[: inner.start()], pattern[inner.end() :]
            names += expand(" ".join(before + each + after for each in inner[1].split(",")))
        else:
            names.append(pattern)
    return list(dict.fromkeys(names))


def types_in(name):
    return [each for each in name.split(".") if _TYPE.fullmatch(each)]


def bits_of(type_):
    special = {"pred": 1, "count": 32, "e4m3x2": 16, "e5m2x2": 16}
    if type_ in special:
        return special[type_]
    return int(re.search(r"\d+", type_)[0]) * (2 if type_.endswith("x2") else 1)


def _signature(name):
    opcode, *modifiers = name.split(".")
    types = types_in(name)
    first, last = types[0], types[-1]
    combined = ["pred"] if {"and", "or", "xor"} & set(modifiers) else []
    if "wide" in modifiers:
        wide = f"{first[0]}{2 * bits_of(first)}"
        return [wide], [first, first] if opcode == "mul" else [first, first, wide]
    if "pack" in modifiers:
        return ["u32"], ["s32", *types[1:]]
    if opcode == "cvt":
        return [first], [last, last] if first.endswith("x2") and last == "f32" else [last]
    if opcode.startswith("v"):
        has_third = opcode[-1] in "24" or modifiers[-1] in ("add", "min", "max")
        second = "count" if opcode.startswith("vsh") else "b32"
        return ["b32"], ["b32", second, "b32"] if has_third else ["b32", second]
    special = {
        "setp": (["pred"] if first in ("f16", "bf16") else ["pred"] * 2, [last, last, *combined]),
        "set": ([first], [last, last, *combined]),
        "lop3": ([first, *combined], [first] * 3 + combined),
        "testp": (["pred"], [first]),
        "selp": ([first], [first, first, "pred"]),
        "slct": ([first], [first, first, last]),
        "bfe": ([first], [first, "count", "count"]),
        "bfi": ([first], [first, first, "count", "count"]),
        "bmsk": ([first], ["count", "count"]),
        "fns": ([first], [first, "count", "count"]),
        "shf": ([first], [first, first, "count"]),
        **dict.fromkeys(("shl", "shr", "szext"), ([first], [first, "count"])),
        **dict.fromkeys(("popc", "clz", "bfind"), (["u32"], [first])),
        **dict.fromkeys(("dp2a", "dp4a"), (["b32"], ["b32"] * 3)),
    }
    return special.get(opcode, ([first], [first] * _SOURCE_COUNTS.get(opcode, 2)))


def form(name):
    results, sources = _signature(name)
    opcode, operands = name.split(".")[0], list("abce"[: len(sources)])
    if opcode == "lop3":
        operands.insert(3, str(LOP3_TABLE))
    text = f"{name} {'|'.join('dq'[: len(results)])}, {', '.join(operands)};"
    if opcode in ("addc", "subc", "madc") or ".cc" in name:
        # The flag is set from one more source, and read into one more result.
        before, after = "add.cc.u32 q, q, -1;", "addc.u32 q, 0, 0;"
        if opcode.startswith("sub"):
            before, after = "sub.cc.u32 q, 0, q;", "subc.u32 q, 0, 0; neg.s32 q, q;"
        text = f"selp.u32 q, 1, 0, {'abce'[len(sources)]}; {before} {text} {after}"
        results, sources = [*results, "u32"], [*sources, "pred"]
    if re.search(r"[su]8\.bf16", name):  # With a bf16, a byte needs a register of its own size.
        text = f".reg .b8 byte; {name} byte, a; cvt.{results[0][0]}16.{results[0]} d, byte;"
    if re.search(r"bf16\.[su]8", name):
        text = f".reg .b8 byte; mov.b16 {{byte, _}}, a; {name} d, byte;"
    if opcode == "fns":  # Its base must be below 32.
        text = f"and.b32 d, b, 31; {name} d, a, d, c;"
    return Form(name, text, tuple(results), tuple(sources))


@functools.cache
def forms(family):
    return [form(name) for name in expand(PATTERNS[family])]


def groups(some_forms):
    """Forms that can share a kernel, because they read the same types."""
    found = {}
    for each in some_forms:
        found.setdefault(each.sources, []).append(each)
    return list(found.values())


def register(type_):
    return "pred" if type_ == "pred" else f"b{max(bits_of(type_), 16)}"


def kernel(group, lanes, chip, constants):
    """Each source and each result has a row of 64-bit words, with a column for each thread."""
    lines = []
    for row, type_ in enumerate(group[0].sources):
        name, place = "abce"[row], f"[from + {8 * lanes * row}]"
        lines.append(f".reg .{register(type_)} {name};")
        if row in constants:
            lines.append(f"mov.{register(type_)} {name}, {constants[row]:#x};")
        elif type_ == "pred":
            lines.append(f"ld.global.b32 word, {place}; setp.ne.b32 {name}, word, 0;")
        else:
            lines.append(f"ld.global.{register(type_)} {name}, {place};")
    rows = itertools.count()
    for each in group:
        declarations, stores = "", ""
        for name, type_ in zip("dq", each.results, strict=False):
            place = f"[to + {8 * lanes * next(rows)}]"
            declarations += f".reg .{register(type_)} {name}; "
            if type_ == "pred":
                stores += f" selp.b32 word, 1, 0, {name}; st.global.b32 {place}, word;"
            else:
                stores += f" st.global.{register(type_)} {place}, {name};"
        lines.append(f"{{ {declarations}{each.text}{stores} }}")
    body = "\n".join(lines)
    return f"""
.version 8.8
.target {chip}
.address_size 64
.visible .entry forms(.param .u64 sources, .param .u64 results) {{
.reg .b32 word, block, size;
.reg .b64 from, to;
mov.u32 word, %tid.x; mov.u32 block, %ctaid.x; mov.u32 size, %ntid.x;
mad.lo.u32 word, block, size, word;
ld.param.u64 from, [sources]; cvta.to.global.u64 from, from; mad.wide.u32 from, word, 8, from;
ld.param.u64 to, [results]; cvta.to.global.u64 to, to; mad.wide.u32 to, word, 8, to;
{body}
ret;
}}
"""


def run(group, sources, target="sim", chip="sm_90", constants=()):
    """For each form, its results as rows of bits. `constants` replaces some rows of sources."""
    lanes, counts = sources.shape[1], [len(each.results) for each in group]
    results, block = np.zeros((sum(counts), lanes), np.int64), min(lanes, 64)
    launch = pg.from_ptx(kernel(group, lanes, chip, constants), target=target)
    launch[lanes // block, block](sources.view(np.int64), results)
    return np.split(results.view(np.uint64), np.cumsum(counts)[:-1])


def _float_bits(numbers, type_):
    dtype = np.dtype(FLOAT_DTYPES[type_])
    with np.errstate(all="ignore"):
        return np.array(numbers, np.float64).astype(dtype).view(f"u{dtype.itemsize}").tolist()


@functools.cache
def _edges(type_):
    """Values that are worth trying with each other, and more that are worth trying alone."""
    bits = bits_of(type_)
    top = 1 << bits - 1
    if type_ == "pred":
        return [0, 1], []
    if type_ == "count":
        return [0, 1, 2, 7, 8, 15, 16, 31, 32, 33, 63, 64, 255, 256, 261, top, 2 * top - 1], []
    if type_ not in FLOAT_DTYPES:
        main = [0, 1, 2, 3, 7, 127, 128, 255, 256, 0x7FFF, 0x8000, 1 << 23, top - 1, top]
        ties = [(1 << bits - 2) + (k << bits - 2 >> m) for m in (8, 11, 24, 53) for k in (1, 3)]
        more = [65504, 65519, 65520, *(tie + k for tie in ties for k in (-1, 0, 1))]
        signed = [{sign * x % (2 * top) for x in xs for sign in (1, -1)} for xs in (main, more)]
        return sorted(signed[0]), sorted(signed[1])
    one, infinity, *plain = _float_bits([1, np.inf, 0.5, 1.5, 2, 3], type_)
    normal = 1 << ml_dtypes.finfo(FLOAT_DTYPES[type_]).nmant
    main = [0, 1, normal - 1, normal, normal + 1, one - 2, one - 1, one, one + 1, *plain]
    main += [infinity - 1, infinity, infinity + 1, top - 9]
    limits = [2.0**k for k in (7, 8, 15, 16, 31, 32, 63, 64, 126, 127, 128)]
    limits += [2.0**-k for k in (6, 9, 10, 14, 16, 17, 24, 25, 126, 127, 133, 134, 149, 150)]
    limits += [2.5, 126, 127.5, 149, 255.5, 448, 464, 57344, 61440, 65504, 65520]
    limits += [1 + k * 2.0**-m for m in (3, 4, 8, 11, 24) for k in (1, 3)]
    limits += [(2 - 2.0**-m) * 2.0**k for m in (8, 11, 23, 24) for k in (127, -127)]
    more = {(x + k) % top for x in _float_bits(limits, type_) for k in (-1, 0, 1)}
    return [x + sign for x in main for sign in (0, top)], [
        x + sign for x in sorted(more) for sign in (0, top)
    ]


def _random(rng, type_, count):
    """Half are any bits. The rest are of modest size, and many of those end in zeros."""
    bits = bits_of(type_)
    anything = rng.integers(0, 1 << bits, count, np.uint64)
    if type_ == "count":
        modest = rng.integers(-8, 40, count).astype(np.uint32)
        return np.where(rng.random(count) < 0.9, modest, anything)
    shifts = rng.integers(0, bits, count, np.uint64)
    if type_ in FLOAT_DTYPES:
        numbers = rng.normal(size=count) * 2.0 ** rng.integers(-6, 10, count)
        shifts = shifts * 3 // 4
        modest = np.array(_float_bits(numbers, type_), np.uint64) >> shifts << shifts
    else:
        modest = np.where(rng.random(count) < 0.5, anything >> shifts, ~(anything >> shifts))
    return np.where(rng.random(count) < 0.5, anything, modest & (1 << bits) - 1)


def inputs(types, lanes, seed=0):
    """A row of bits for each type. Up to two thirds of the columns combine edge values."""
    if types[0].endswith("x2"):
        halves = [
            each.removesuffix("x2").replace("e4m3", "u8").replace("e5m2", "u8") for each in types
        ]
        low, high = inputs(halves, lanes, seed), inputs(halves, lanes, seed + 1)
        shifts = [[0 if each == "pred" else bits_of(each)] for each in halves]
        return low | high << np.array(shifts, np.uint64)
    rng = np.random.default_rng([seed, zlib.crc32(" ".join(types).encode())])
    rows = np.array([_random(rng, each, lanes) for each in types], np.uint64)
    edges = [_edges(each)[0] for each in types]
    shape = [len(each) for each in edges]
    picks = rng.permutation(np.prod(shape))[: 2 * lanes // 3]
    for row, values, chosen in zip(rows, edges, np.unravel_index(picks, shape), strict=True):
        row[: len(picks)] = np.array(values, np.uint64)[chosen]
    for row, type_ in zip(rows, types, strict=True):
        more = rng.permutation(np.array(_edges(type_)[1], np.uint64))
        more = more[: (lanes - len(picks)) * 2 // 3]
        row[len(picks) :][: len(more)] = more
    return rows[:, rng.permutation(lanes)].copy()
