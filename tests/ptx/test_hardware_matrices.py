"""ldmatrix, stmatrix, movmatrix, mma and wmma, from PTX."""

import itertools

import numpy as np
import pytest

import playground as pg
from tests.ptx import hardware_kit as kit
from tests.ptx.hardware_kit import everywhere, load, run, store, vector


@everywhere
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_ldmatrix_and_stmatrix(where, count, trans):
    tiles = np.arange(256, dtype=np.float16).reshape(4, 8, 8)
    got, back = np.zeros((32, count), np.uint32), np.zeros_like(tiles)
    form = f"sync.aligned.m8n8.x{count}{trans}"
    body = [
        kit.to_shared("tiles", 512),
        "bar.sync 0; mad.lo.u32 %y, %t, 16, %s; cvt.u64.u32 %d0, %y; cvta.shared.u64 %d0, %d0;",
        f"ldmatrix.{form}.b16 {vector(0, got)}, [%d0];",
        store("got", 0, got),
        f"stmatrix.{form}.shared::cta.b16 [%y+512], {vector(0, got)};",
        "bar.sync 0; add.u32 %s, %s, 512;",
        kit.from_shared("back", 128 * count),
    ]
    run(where, body, tiles=tiles, got=got, back=back)
    expected = [kit.operand(each.T if trans else each, "f16") for each in tiles[:count]]
    np.testing.assert_array_equal(got, np.hstack(expected))
    np.testing.assert_array_equal(back[:count], tiles[:count])


@everywhere
def test_movmatrix(where):
    tile = np.arange(64).reshape(8, 8)
    a = kit.operand(tile, "f16")
    body = load("a", 0, a), "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;", store("a", 1, a)
    run(where, body, chip="sm_75", a=a)
    np.testing.assert_array_equal(a, kit.operand(tile.T, "f16"))


def product(a, b, form):
    return (a[:, None] ^ b).sum(axis=2) if "xor" in form else a @ b.T


def sizes(shape):
    return map(int, shape[1:].replace("n", "k").split("k"))


def run_mma(where, name, chip, d, a, b, c):
    """Two warps do the same."""
    a, b, c = (np.vstack([each, each]) for each in (a, b, c))
    got = np.zeros((64, d.shape[1]), d.dtype)
    operands = f"{vector(24, d)}, {vector(0, a)}, {vector(8, b)}, {vector(16, c)}"
    body = (
        load("a", 0, a),
        load("b", 8, b),
        load("c", 16, c),
        f"mma.sync.aligned.{name} {operands};",
    )
    run(where, [*body, store("got", 24, got)], 64, chip, a=a, b=b, c=c, got=got)
    np.testing.assert_array_equal(got, np.vstack([d, d]))


MMA = """
    75 m16n8k8 f32.f16.f16.f32      75 m16n8k8 f16.f16.f16.f16      80 m16n8k16 f32.f16.f16.f32
    80 m16n8k16 f16.f16.f16.f16     80 m16n8k8 f32.bf16.bf16.f32    80 m16n8k16 f32.bf16.bf16.f32
    80 m16n8k4 f32.tf32.tf32.f32    80 m16n8k8 f32.tf32.tf32.f32    80 m8n8k4 f64.f64.f64.f64
    90 m16n8k4 f64.f64.f64.f64      90 m16n8k8 f64.f64.f64.f64      90 m16n8k16 f64.f64.f64.f64
    75 m8n8k16 s32.s8.u8.s32        80 m16n8k16 s32.u8.s8.s32       80 m16n8k32 s32.s8.s8.s32
    75 m8n8k32 s32.s4.u4.s32        80 m16n8k32 s32.u4.s4.s32       80 m16n8k64 s32.s4.s4.s32
    89 m16n8k32 f32.e4m3.e5m2.f32   89 m16n8k16 f32.e5m2.e4m3.f32   89 m16n8k32 f16.e4m3.e4m3.f16
    75 m8n8k128 s32.b1.b1.s32.xor.popc      80 m16n8k128 s32.b1.b1.s32.and.popc
    80 m16n8k256 s32.b1.b1.s32.xor.popc
"""


def table(text, width):
    cells = text.split()
    return [cells[k : k + width] for k in range(0, len(cells), width)]


@everywhere
@pytest.mark.parametrize(("chip", "shape", "form"), table(MMA, 3))
def test_mma(where, chip, shape, form):
    (m, n, k), (type_d, type_a, type_b, type_c, *_) = sizes(shape), form.split(".")
    a, b, c = kit.random(type_a, m, k), kit.random(type_b, n, k)[::-1], kit.random(type_c, m, n)
    d = kit.words(kit.held(product(a, b, form) + c, 2), type_d)
    given = kit.operand(a, type_a), kit.operand(b, type_b), kit.words(kit.held(c, 2), type_c)
    run_mma(where, f"{shape}.row.col.{form}", f"sm_{chip}", d, *given)


@everywhere
@pytest.mark.parametrize(("modifier", "expected"), [("", -(2**31) + 14), (".satfinite", 2**31 - 1)])
def test_integer_mma_wraps_or_saturates(where, modifier, expected):
    ones = kit.operand(np.ones((8, 16), int), "s8")
    c, d = (kit.words(np.full((32, 2), each), "s32") for each in (2**31 - 2, expected))
    run_mma(where, f"m8n8k16.row.col{modifier}.s32.s8.s8.s32", "sm_75", d, ones, ones, c)


@everywhere
@pytest.mark.parametrize(
    ("layouts", "type_d", "type_c"),
    table("row.col f32 f32  col.row f16 f16  row.row f32 f16  col.col f32 f32", 3),
)
def test_mma_in_quad_pairs(where, layouts, type_d, type_c):
    a, b, c = kit.random("f16", 4, 8, 4), kit.random("f16", 4, 4, 8), kit.random("f16", 4, 8, 8)

    def spread(matrices, type_, count, place):
        rows = [
            [matrices[lane % 16 // 4][place(lane % 4, lane // 16 * 4, k)] for k in range(count)]
            for lane in range(32)
        ]
        return kit.words(np.array(rows), type_)

    of_a = {"row": lambda t, up, k: (t + up, k), "col": lambda t, up, k: (k + up, t)}
    of_b = {"row": lambda t, up, k: (t, k + up), "col": lambda t, up, k: (k, t + up)}
    of_c = {
        "f16": of_a["row"],
        "f32": lambda t, up, k: ((t & 1) + (k & 2) + up, (k & 4) + (t & 2) + (k & 1)),
    }
    run_mma(
        where,
        f"m8n8k4.{layouts}.{type_d}.f16.f16.{type_c}",
        "sm_70",
        spread(a @ b + c, type_d, 8, of_c[type_d]),
        spread(a, "f16", 4, of_a[layouts[:3]]),
        spread(b, "f16", 4, of_b[layouts[4:]]),
        spread(c, type_c, 8, of_c[type_c]),
    )


WIDE = "m16n16k16", "m32n8k16", "m8n32k16"
WMMA = [
    *itertools.product(WIDE, ["f32.f16", "f16.f32", "f32.bf16.bf16.f32", "s32.s8.s8.s32"]),
    *table("m16n16k16 s32.u8.u8.s32  m16n16k8 f32.tf32.tf32.f32  m8n8k4 f64.f64.f64.f64", 2),
]
WMMA = [(*each, layouts) for each in WMMA for layouts in ("row.col.row", "col.row.col")]
WMMA += [
    ("m8n8k32", "s32.s4.s4.s32", "row.col.col"),
    ("m8n8k128", "s32.b1.b1.s32", "row.col.row"),
]


def wmma_fragment(matrix, name, shape, type_):
    """As an H100 holds it. B is given as its transpose."""
    m, n, _ = sizes(shape)
    if name == "c":
        matrix, height, run = matrix.T if n > m else matrix, 16, 2
    else:
        is_narrow = name == ("a" if n > m else "b")
        height, run = 8 if is_narrow else 16, max(32 // kit.bits(type_), 1)
    tiles = [kit.held(matrix[top : top + height], run) for top in range(0, len(matrix), height)]
    registers = kit.words(np.hstack(tiles), type_)
    return (
        np.tile(registers, 8 // len(registers.T)) if type_ == "f16" and name != "c" else registers
    )


def in_memory(matrix, type_, as_it_is, padding):
    lines = kit.encode(matrix if as_it_is else matrix.T, type_)
    return np.pad(lines, ((0, 0), (0, padding + -len(lines.T) % 16 * bool(padding))))


@everywhere
@pytest.mark.parametrize(("shape", "form", "layouts"), WMMA)
def test_wmma(where, shape, form, layouts):
    (m, n, k), types = sizes(shape), form.split(".")
    type_d, type_a, _, type_c = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    order = dict(zip("abc", layouts.split("."), strict=True))
    operation = ".xor.popc" if type_a == "b1" else ""
    a, b, c = kit.random(type_a, m, k), kit.random(type_a, n, k)[::-1], kit.random(type_c, m, n)
    body, arrays, expected, vectors = [], {}, {}, []
    for name, matrix, type_, first in (
        ("a", a, type_a, 0),
        ("b", b, type_a, 8),
        ("c", c, type_c, 16),
    ):
        arrays[name] = in_memory(matrix, type_, (order[name] == "row") != (name == "b"), 32)
        registers = expected[f"in_{name}"] = wmma_fragment(matrix, name, shape, type_)
        vectors.append(vector(first, registers))
        stride = len(arrays[name].T) * 8 // kit.bits(type_)
        modifiers = f"{name}.sync.aligned.{order[name]}.{shape}.global.{type_}"
        body += [f"wmma.load.{modifiers} {vectors[-1]}, [%{name}], {stride};"]
        body += [store(f"in_{name}", first, registers)]
    d = product(a, b, operation) + c
    expected["d"] = in_memory(d, type_d, order["c"] == "row", 0)
    result = vector(24, wmma_fragment(d, "c", shape, type_d))
    body += [
        f"wmma.mma{operation}.sync.aligned.{layouts[:7]}.{shape}.{form}",
        f"{result}, {', '.join(vectors)};",
        f"wmma.store.d.sync.aligned.{order['c']}.{shape}.{type_d} [%d], {result};",
    ]
    got = {name: np.zeros_like(each) for name, each in expected.items()}
    run(where, body, chip="sm_80", **arrays, **got)
    for name in sorted(got):
        np.testing.assert_array_equal(got[name], expected[name], name)


@everywhere
@pytest.mark.parametrize(("name", "order", "shape"), table("a col m8n32k16  b row m32n8k16", 3))
def test_wmma_loads_lines_of_8_bytes_with_no_padding(where, name, order, shape):
    matrix = kit.random("s8", 8, 16)
    expected = wmma_fragment(matrix, name, shape, "s8")
    got = np.zeros_like(expected)
    body = f"wmma.load.{name}.sync.aligned.{order}.{shape}.s8 {{%r0}}, [%m];", store("got", 0, got)
    run(where, body, chip="sm_80", m=in_memory(matrix, "s8", False, 0), got=got)
    np.testing.assert_array_equal(got, expected)


LOAD_C = "wmma.load.c.sync.aligned.row.m16n16k16.f16 {%r0, %r1, %r2, %r3}, "


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (LOAD_C + "[%c], 20;", "bounds", "misaligned"),
        (LOAD_C + "[%c], 64;", "bounds", "out of bounds"),
        ("mad.wide.u32 %at, %t, 32, %c;" + LOAD_C + "[%at];", "bounds", "other lanes of its warp"),
        (
            ".local .align 32 .b8 own[512]; cvta.local.u64 %at, own;" + LOAD_C + "[%at];",
            "bounds",
            "global or shared memory",
        ),
        ("@!%first " + LOAD_C + "[%c];", "barrier", "all 32 threads"),
    ],
)
def test_wmma_mistakes(body, kind, words):
    error = kit.mistake(body, c=np.zeros((16, 32), np.float16))
    assert error.kind == kind and words in str(error)


@pytest.mark.parametrize(
    ("name", "chip", "words"),
    [
        ("mma.sp.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", "sm_80", "sparse"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sm_75", "came with sm_80"),
        ("mma.sync.aligned.m16n8k16.row.row.f32.f16.f16.f32", "sm_80", "no shape"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32", "sm_80", "no form"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "sm_80", "a vector of 4"),
        ("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f16", "sm_80", "D cannot be f32"),
        ("wmma.load.a.sync.aligned.row.m16n16k8.f16", "sm_80", "A cannot be f16"),
        ("wmma.load.a.sync.aligned.col.m8n8k32.s4", "sm_80", "A must be .row"),
        ("wgmma.fence.sync.aligned", "sm_90", "only sm_90a"),
    ],
)
def test_refusals(name, chip, words):
    with pytest.raises(pg.CompileError, match=words):
        pg.from_ptx(kit.kernel(f"{name} {{%r0}}, {{%r1}}, {{%r2}}, {{%r3}};", chip), target="ptx")
