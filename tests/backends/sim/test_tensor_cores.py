"""Matrix ops, against layouts in CuTe's notation, in which the ISA and CUTLASS publish them."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from playground.ir.pass_manager import Refusal
from playground.sim import memory
from tests.backends.sim.helpers import error_of
from tests.backends.sim.raw import (
    fill_shared,
    kernel,
    load_all,
    mutated,
    program_of,
    run,
    store_all,
)

DTYPES = {"f16": np.float16, "bf16": bfloat16, "tf32": np.float32, "f64": np.float64}
DTYPES |= {"s8": np.int8, "u8": np.uint8}


def mode(shape, strides):
    """The offset of each coordinate, with the leftmost part of `shape` varying fastest."""
    parts = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    return sum(part * stride for part, stride in zip(parts, strides, strict=True))


def held(matrix, threads, values):
    """Each thread's elements. A layout gives places in column-major order."""
    return matrix.ravel(order="F")[mode(*threads)[:, None] + mode(*values)]


def random(shape, type_, seed=0):
    """Small whole numbers, so that every product is exact."""
    low, high = {"s8": (-128, 128), "u8": (0, 256)}.get(type_, (-9, 10))
    return np.random.default_rng(seed).integers(low, high, shape).astype(DTYPES[type_])


def struct(type_, count):
    return f"!llvm.struct<({', '.join([type_] * count)})>"


def names(prefix, count):
    return ", ".join(f"%{prefix}{k}" for k in range(count))


def unpack(value, type_, count):
    return "\n".join(
        f"%d{k} = llvm.extractvalue {value}[{k}] : {struct(type_, count)}" for k in range(count)
    )


ROWS_8x4 = ((4, 8), (8, 1)), ((1,), (0,))
ROWS_8x8 = ((4, 8), (16, 1)), ((2,), (8,))
ROWS_8x16 = ((4, 8), (32, 1)), ((4,), (8,))
ROWS_16x8 = ((4, 8), (32, 1)), ((2, 2), (16, 8))
# For the bytes of an element and a shape: the layouts of A (M by K), B (N by K) and C (M by N).
MMA = {
    (2, 16, 8): (ROWS_16x8, ROWS_8x8, ROWS_16x8),
    (2, 16, 16): (
        (((4, 8), (32, 1)), ((2, 2, 2), (16, 8, 128))),
        (((4, 8), (16, 1)), ((2, 2), (8, 64))),
        ROWS_16x8,
    ),
    (4, 16, 4): ((((4, 8), (16, 1)), ((2,), (8,))), ROWS_8x4, ROWS_16x8),
    (4, 16, 8): (
        (((4, 8), (16, 1)), ((2, 2), (8, 64))),
        (((4, 8), (8, 1)), ((2,), (32,))),
        ROWS_16x8,
    ),
    (8, 8, 4): (ROWS_8x4, ROWS_8x4, ROWS_8x8),
    (1, 8, 16): (ROWS_8x16, ROWS_8x16, ROWS_8x8),
    (1, 16, 16): ((((4, 8), (64, 1)), ((4, 2), (16, 8))), ROWS_8x16, ROWS_16x8),
    (1, 16, 32): (
        (((4, 8), (64, 1)), ((4, 2, 2), (16, 8, 256))),
        (((4, 8), (32, 1)), ((4, 2), (8, 128))),
        ROWS_16x8,
    ),
}


def mma(types, a, b, c, overflow="wrapped"):
    """a @ b.T + c, with one matrix for each warp."""
    (_, m, k), sum_ = a.shape, {"f": f"f{8 * c.itemsize}", "i": "i32"}[c.dtype.kind]
    layouts = MMA[a.itemsize, m, k]
    a, b, c = (
        np.concatenate([held(each, *layout) for each in x])
        for x, layout in zip((a, b, c), layouts, strict=True)
    )
    register = {"f16": "vector<2xf16>", "f64": "f64"}.get(types[0], "i32")
    counts = [x[0].nbytes // max(4, x.itemsize) for x in (a, b, c)]
    flags = f", intOverflowBehavior = #nvvm.mma_int_overflow<{overflow}>" * (sum_ == "i32")
    for name, type_ in zip("AB", types, strict=True):
        flags += f", multiplicand{name}PtxType = #nvvm.mma_type<{type_}>"
    sum_ = "vector<2xf16>" if sum_ == "f16" else sum_
    body = f"""
    {load_all("a", register, counts[0])}
    {load_all("b", register, counts[1])}
    {load_all("s", sum_, counts[2])}
    %sum = nvvm.mma.sync A[{names("a", counts[0])}] B[{names("b", counts[1])}]
      C[{names("s", counts[2])}] {{layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>,
      shape = #nvvm.shape<m = {m}, n = 8, k = {k}>{flags}}}
      : ({register}, {register}, {sum_}) -> {struct(sum_, counts[2])}
    {unpack("%sum", sum_, counts[2])}
    {store_all("d", sum_, counts[2])}"""
    d = np.zeros_like(c)
    run(kernel("%a: ptr, %b: ptr, %s: ptr, %d: ptr", body), 1, len(c), a, b, c, d)
    result = np.zeros((len(c) // 32, 8 * m), c.dtype)
    result[:, mode(*layouts[2][0])[:, None] + mode(*layouts[2][1])] = d.reshape(len(result), 32, -1)
    return result.reshape(-1, 8, m).swapaxes(1, 2)


@pytest.mark.parametrize(
    ("types", "m", "k"),
    [
        *(((t, t), 16, k) for t in ("f16", "bf16") for k in (8, 16)),
        *((("tf32", "tf32"), 16, k) for k in (4, 8)),
        (("f64", "f64"), 8, 4),
        *(
            (t, *shape)
            for t in (("s8", "s8"), ("u8", "s8"))
            for shape in ((8, 16), (16, 16), (16, 32))
        ),
    ],
    ids=str,
)
def test_mma(types, m, k):
    a, b = random((2, m, k), types[0]), random((2, 8, k), types[1], 1)
    dtype = {1: np.int32, 8: np.float64}.get(a.itemsize, np.float32)
    c = random((2, m, 8), "s8", 2).astype(dtype)
    want = a.astype(float) @ b.astype(float).swapaxes(1, 2) + c
    np.testing.assert_array_equal(mma(types, a, b, c), want)


def test_mma_with_f16_accumulators():
    a, b, c = (random((2, *shape), "f16") for shape in ((16, 16), (8, 16), (16, 8)))
    want = a.astype(float) @ b.astype(float).swapaxes(1, 2) + c
    np.testing.assert_array_equal(mma(("f16", "f16"), a, b, c), want)


def test_tf32_operands_are_truncated():
    a = np.full((1, 16, 8), 1 + 2**-10 + 2**-11 + 2**-12, np.float32)
    b, c = np.ones((1, 8, 8), np.float32), np.zeros((1, 16, 8), np.float32)
    assert (mma(("tf32", "tf32"), a, b, c) == 8 * (1 + 2**-10)).all()


@pytest.mark.parametrize(
    ("overflow", "want"), [("wrapped", -(2**31) + 15), ("satfinite", 2**31 - 1)]
)
def test_integer_sums_wrap_or_saturate(overflow, want):
    ones, c = np.ones((1, 8, 16), np.int8), np.full((1, 8, 8), 2**31 - 1, np.int32)
    assert (mma(("s8", "s8"), ones, ones, c, overflow) == want).all()


@pytest.mark.parametrize(
    ("rounding", "want"), [("rna", [1, 2, 0, 1]), ("rn", [0, 2, 0, 1]), ("rz", [0, 1, 0, 0])]
)
def test_conversion_to_tf32(rounding, want):
    x = -1 - np.array([0.5, 1.5, 0.25, 0.75, np.nan, np.inf], np.float32) / 1024
    body = f"""{load_all("x", "f32", 1)}
    %y0 = nvvm.convert.float.to.tf32 %x0 {{rnd = #nvvm.fp_rnd_mode<{rounding}>}}
    {store_all("y", "i32", 1)}"""
    y = np.zeros_like(x)
    run(kernel("%x: ptr, %y: ptr", body), 1, len(x), x, y)
    np.testing.assert_array_equal((-1 - y) * 1024, [*want, np.nan, np.inf])


@pytest.mark.parametrize("layout", ["row", "col"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_and_stmatrix(count, layout):
    """Rows are read from shuffled places and written in order. Spare lanes point nowhere."""
    memory = np.arange(512, dtype=np.uint16).reshape(64, 8)
    rows = np.random.default_rng(0).permutation(64).reshape(2, 32).astype(np.int32)
    rows[:, 8 * count :] = 10**6
    flags = f"""layout = #nvvm.mma_layout<{layout}>, eltType = #nvvm.ld_st_matrix_elt_type<b16>,
      shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>"""
    result, type_ = ("%d0", "i32") if count == 1 else ("%all", struct("i32", count))
    body = f"""{fill_shared("%image", 1024, 64)}
    nvvm.barrier0
    {load_all("row", "i32", 1)}
    %from = at(%smem, %row0)
    {result} = nvvm.ldmatrix %from {{num = {count} : i32, {flags}}} : (!llvm.ptr<3>) -> {type_}
    {unpack("%all", "i32", count) if count > 1 else ""}
    {store_all("d", "i32", count)}
    nvvm.barrier0
    %own = arith.muli %t, %c16 : i32
    %to = at(%smem, %own)
    nvvm.stmatrix %to, {names("d", count)} {{{flags}}} : !llvm.ptr<3>{", i32" * count}
    %back0 = llvm.load %to : !llvm.ptr<3> -> vector<4xi32>
    {store_all("back", "vector<4xi32>", 1)}"""
    d, back = np.zeros((2, 32, count, 2), np.uint16), np.zeros((2, 32, 8), np.uint16)
    text = kernel("%image: ptr, %row: ptr, %d: ptr, %back: ptr", body)
    run(text, 1, 64, memory, rows * 16, d, back, shared=1024)
    for warp, j in np.ndindex(2, count):
        matrix = memory[rows[warp, 8 * j : 8 * j + 8]]
        assert (d[warp, :, j] == held(matrix if layout == "row" else matrix.T, *ROWS_8x8)).all()
        assert (back[warp, 8 * j : 8 * j + 8] == matrix).all()


def canonical(matrix, image, start, span, transposed):
    """Lay an operand out as the ISA's table of canonical layouts does, and describe it."""
    (rows, k), size, w = matrix.shape, matrix.itemsize, max(span, 16) // 16
    t, leading, stride = 16 // size, 1024, 2048
    if transposed and span:
        leading, stride = stride, leading
    lbo, sbo = leading // size, stride // size
    if not transposed:
        modes = ((8, rows // 8), (w * t, sbo)), ((t, 2), (1, t if span else lbo))
    elif span:
        modes = ((t, w, -(-rows // (t * w))), (1, t, lbo)), ((8, k // 8), (w * t, sbo))
    else:
        modes = ((t, 1, rows // t), (1, t, sbo)), ((8, k // 8), (t, lbo))
    places = start + size * (mode(*modes[0])[:rows, None] + mode(*modes[1]))
    image.view(matrix.dtype)[(places ^ (places & (w - 1) << 7) >> 3) // size] = matrix
    code = {0: 0, 128: 1, 64: 2, 32: 3}[span]
    return (
        (memory.FIRST_SHORT_ADDRESS + start) >> 4
        | leading >> 4 << 16
        | stride >> 4 << 32
        | code << 62
    )


WARPGROUP_A = {
    4: (((4, 8, 4), (64, 1, 16)), ((2, 2), (8, 256))),
    2: (((4, 8, 4), (128, 1, 16)), ((2, 2, 2), (64, 8, 512))),
    1: (((4, 8, 4), (256, 1, 16)), ((4, 2, 2), (64, 8, 1024))),
}
WAIT = "nvvm.wgmma.wait.group.sync.aligned 0"


def wgmma(type_, form, span=128, transposed=(False, False), scale_d=1, n=80, edit=str, skew=0):
    """Returns what the accumulators hold, and what they should."""
    k = 32 // np.dtype(DTYPES[type_]).itemsize
    a, b, count = random((64, k), type_), random((n, k), type_, 1), n // 2
    sum_, ptx_sum, dtype = ("i32", "s32", np.int32) if k == 32 else ("f32", "f32", np.float32)
    layout = ((4, 8, 4), (128, 1, 16)), ((2, 2, n // 8), (64, 8, 512))
    c, image = random((64, n), "s8", 2).astype(dtype), np.zeros(36864, np.uint8)
    descriptors = [
        canonical(a, image, skew, span, transposed[0]),
        canonical(b, image, 16384 + skew, span, transposed[1]),
    ]
    acc, product = struct(sum_, count), a.astype(float) @ b.astype(float).T
    if form == "op":
        pack = "\n".join(
            f"%in{j + 1} = llvm.insertvalue %s{j}, %in{j}[{j}] : {acc}" for j in range(count)
        )
        issue = f"""%in0 = llvm.mlir.poison : {acc}
        {pack}
        %sum = nvvm.wgmma.mma_async %da, %db, %in{count}, #nvvm.shape<m = 64, n = {n}, k = {k}>,
          D [<{ptx_sum}>, <{("zero", "one")[scale_d]}>],
          A [<{type_}>, <one>, <{("row", "col")[transposed[0]]}>],
          B [<{type_}>, <one>, <{("col", "row")[transposed[1]]}>] : {acc} -> {acc}"""
    else:  # Two statements, which add the product twice.
        inputs = [(f"%s{j}", sum_, str(j)) for j in range(count * scale_d)]
        first = count + len(inputs)
        inputs += [(f"%a{j}", "i32", "r") for j in range(4)] + [
            ("%da", "i64", "l"),
            ("%db", "i64", "l"),
        ]
        d, registers = (
            ", ".join(f"${j}" for j in js) for js in (range(count), range(first, first + 4))
        )
        left = f"{{{registers}}}" if form == "registers" else f"${first + 4}"
        flags = [1, 1] * (k < 32) + [*map(int, transposed)][form == "registers" :] * (k == 16)
        text = "\\0A".join(
            f"wgmma.mma_async.sync.aligned.m64n{n}k{k}.{ptx_sum}.{type_}.{type_} {{{d}}}, {left}, "
            f"${first + 5}, {', '.join(map(str, [scale, *flags]))};"
            for scale in (scale_d, 1)
        )
        values, types, constraints = (", ".join(each) for each in zip(*inputs, strict=True))
        outputs, product = f"={'r' if k == 32 else 'f'}," * count, 2 * product
        issue = f"""%sum = llvm.inline_asm has_side_effects "{text}",
          "{outputs}{constraints.replace(" ", "")}" {values} : ({types}) -> {acc}"""
    body = f"""{fill_shared("%image", len(image), 128)}
    nvvm.fence.proxy {{kind = #nvvm.proxy_kind<async.shared>, space = #nvvm.shared_space<cta>}}
    nvvm.barrier0
    {load_all("a", "i32", 4)}
    {load_all("s", sum_, count)}
    %da = arith.constant {descriptors[0]} : i64
    %db = arith.constant {descriptors[1]} : i64
    nvvm.wgmma.fence.aligned
    {issue}
    nvvm.wgmma.commit.group.sync.aligned
    {unpack("%sum", sum_, count)}
    {WAIT}
    {store_all("d", sum_, count)}"""
    start = held(c, *layout)
    d, registers = np.zeros_like(start), held(a, *WARPGROUP_A[a.itemsize])
    text = edit(kernel("%image: ptr, %a: ptr, %s: ptr, %d: ptr", body))
    run(text, 1, 128, image, registers, start, d, shared=len(image), chip="sm_90")
    return d, held(product + c * scale_d, *layout)


@pytest.mark.parametrize("span", [0, 32, 64, 128])
@pytest.mark.parametrize(
    ("type_", "transposed"),
    [("f16", (False, True)), ("bf16", (True, False)), ("tf32", (False,) * 2), ("s8", (False,) * 2)],
    ids=str,
)
def test_wgmma_reads_every_canonical_layout(type_, transposed, span):
    np.testing.assert_array_equal(*wgmma(type_, "op", span, transposed))


def test_wgmma_can_start_part_way_along_a_swizzled_row_and_ignore_its_accumulator():
    np.testing.assert_array_equal(*wgmma("u8", "op", skew=96, scale_d=0, n=8))


@pytest.mark.parametrize("form", ["registers", "descriptor"])
@pytest.mark.parametrize(("type_", "scale_d"), [("bf16", 1), ("f16", 0), ("tf32", 0), ("u8", 1)])
def test_wgmma_in_inline_ptx(type_, scale_d, form):
    transposed = type_ == "f16" and form == "descriptor", type_ == "bf16"
    np.testing.assert_array_equal(*wgmma(type_, form, 64, transposed, scale_d, n=16))


def test_wgmma_can_negate_an_operand():
    got, want = wgmma("tf32", "registers", scale_d=0, n=8, edit=lambda x: x.replace(" 1;", " -1;"))
    np.testing.assert_array_equal(got, -want)


MOVES = """
%v = vector.from_elements %d0, %s0 : vector<2xf32>
%bits = vector.bitcast %v : vector<2xf32> to vector<2xi32>
%same = vector.bitcast %bits : vector<2xi32> to vector<2xf32>
%looped = scf.for %i = %c4 to %c16 step %c4 iter_args(%x = %same) -> vector<2xf32> : i32 {
  %y = vector.shuffle %x, %x [1, 0] : vector<2xf32>, vector<2xf32>
  scf.yield %y : vector<2xf32>
}
%e:2 = vector.to_elements %looped : vector<2xf32>
%kept = llvm.inline_asm has_side_effects "", "=f,=f,1,0" %e#0, %e#1
  : (f32, f32) -> !llvm.struct<(f32, f32)>
%one = llvm.extractvalue %kept[FIELD] : !llvm.struct<(f32, f32)>
%twice = arith.addf %one, %one : f32
"""


def test_an_accumulator_may_be_moved_before_its_wait_but_not_used():
    def using(field):
        moves = MOVES.replace("FIELD", field)
        return wgmma("f16", "op", n=8, edit=lambda text: mutated(text, WAIT, moves + WAIT))

    np.testing.assert_array_equal(*using("1"))
    error = error_of("race", using, "0")
    assert "a wgmma by warpgroup 0 of block 0 writes it and thread 0" in error.message
    assert "arith.addf" in str(error) and "get there first" in error._repr_html_()


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        (WAIT, "", "race", "race on an accumulator"),
        ("nvvm.wgmma.commit.group.sync.aligned", "", "race", "wgmma.commit_group"),
        ("nvvm.barrier0", "", "race", "nothing orders them"),
        ("async.shared>, space = #nvvm.shared_space<cta>", "async.global>", "race", "async proxy"),
        (WAIT, "llvm.store %t, %smem : i32, !llvm.ptr<3>", "race", "earlier wgmma has finished"),
        ("to %c36864", "to %c2048", "uninitialized", "which nothing has written"),
        ("%db = arith.constant ", "%db = arith.constant 16383 : i64 //", "bounds", "reaches to"),
        (
            WAIT,
            f"%few = arith.cmpi ult, %t, %c16 : i32\nscf.if %few {{ {WAIT} }}\nnvvm.barrier0",
            "barrier",
            "only threads 0-15 of block 0 reached",
        ),
    ],
)
def test_mistakes_around_a_wgmma(old, new, kind, words):
    error = error_of(kind, lambda: wgmma("f16", "op", n=8, edit=lambda x: mutated(x, old, new)))
    assert words in str(error)


def test_what_cp_async_writes_needs_its_wait_and_then_a_fence_before_a_wgmma():
    def copying(before="", after=""):
        def edit(text):
            text = mutated(text, "%chunk = llvm.load %fill_from : !llvm.ptr<1> -> vector<4xi32>")
            copy = "nvvm.cp.async.shared.global %fill_to, %fill_from, 16, cache = cg : "
            text = mutated(text, "llvm.store %chunk", copy + "!llvm.ptr<3>, !llvm.ptr<1> //")
            text = mutated(text, "nvvm.fence.proxy", f"{before}\nnvvm.fence.proxy")
            return mutated(text, "nvvm.barrier0", f"{after}\nnvvm.barrier0")

        return wgmma("f16", "op", n=8, edit=edit)

    wait = "nvvm.cp.async.commit.group\nnvvm.cp.async.wait.group 0"
    np.testing.assert_array_equal(*copying(before=wait))
    assert "no fence.proxy.async" in error_of("race", copying, "", wait).message
    assert "earlier cp.async has finished" in error_of("race", copying).message


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("wgmma.mma_async", "mov.b32", "cannot run this llvm.inline_asm"),
        (", 0, 1, 1, 0;", ", 0, 1, 1;", "ends with scale-d, scale-a, scale-b, trans-b"),
        (", 0, 1, 1, 0;", ", 1, 1, 1, 0;", "tied to no input"),
        (", 0, 1, 1, 0;", ", 0, 2, 1, 0;", "scale-a cannot be 2"),
        ("$9", "$99", "inputs that are not tied"),
        ("m64n8k16", "m64n16k16", "takes 8 accumulators, not 4"),
        ("k16.f32", "k8.f32", "no form k8.f32.f16.f16"),
    ],
)
def test_other_inline_ptx_is_refused(old, new, words):
    with pytest.raises(Refusal, match=words.replace("$", ".")):
        wgmma("f16", "registers", scale_d=0, n=8, edit=lambda x: mutated(x, old, new))


def test_a_matrix_op_needs_its_whole_warp():
    flags = """num = 1 : i32, layout = #nvvm.mma_layout<row>,
      eltType = #nvvm.ld_st_matrix_elt_type<b16>, shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>"""
    text = kernel("", f"%x = nvvm.ldmatrix %smem {{{flags}}} : (!llvm.ptr<3>) -> i32")
    assert "all 32 threads of a warp" in str(
        error_of("barrier", lambda: run(text, 1, 20, shared=16))
    )
    with pytest.raises(Refusal, match="came with sm_75"):
        program_of(text, "sm_70")


def test_whole_vectors_and_structs():
    body = f"""{load_all("x", "vector<4xf32>", 1)}
    %two = arith.constant dense<[2.0, -140.0]> : vector<2xf32>
    %part = vector.extract_strided_slice %x0 {{offsets = [1], sizes = [2], strides = [1]}}
      : vector<4xf32> to vector<2xf32>
    %mixed = vector.interleave %part, %two : vector<2xf32> -> vector<4xf32>
    %even, %odd = vector.deinterleave %mixed : vector<4xf32> -> vector<2xf32>
    %y0 = vector.insert_strided_slice %odd, %mixed {{offsets = [0], strides = [1]}}
      : vector<2xf32> into vector<4xf32>
    %zero = llvm.mlir.zero : !llvm.struct<(f32, vector<2xf32>)>
    %full = llvm.insertvalue %even, %zero[1] : !llvm.struct<(f32, vector<2xf32>)>
    %first = arith.cmpi eq, %t, %c0 : i32
    %chosen = arith.select %first, %zero, %full : !llvm.struct<(f32, vector<2xf32>)>
    %pair = llvm.extractvalue %chosen[1] : !llvm.struct<(f32, vector<2xf32>)>
    %y1 = vector.shuffle %two, %pair [3, 0, 2, 2] : vector<2xf32>, vector<2xf32>
    %e:4 = vector.to_elements %mixed : vector<4xf32>
    %p = llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz.f"(%e#0) : (f32) -> f32
    %q = llvm.call_intrinsic "llvm.nvvm.ex2.approx.f32"(%e#3) : (f32) -> f32
    %r = llvm.call_intrinsic "llvm.nvvm.ex2.approx.ftz.f32"(%e#3) : (f32) -> f32
    %s = nvvm.rcp.approx.ftz.f %e#1 : f32
    %y2 = vector.from_elements %p, %q, %r, %s : vector<4xf32>
    {store_all("y", "vector<4xf32>", 3)}"""
    x, y = np.arange(8, dtype=np.float32), np.zeros((2, 3, 4), np.float32)
    run(kernel("%x: ptr, %y: ptr", body), 1, 2, x, y)
    assert y[0].tolist() == [[2, -140, 2, -140], [0, 2, 0, 0], [2, 2.0**-140, 0, 0.5]]
    assert y[1].tolist() == [[2, -140, 6, -140], [6, 2, 5, 5], [32, 2.0**-140, 0, 0.5]]
