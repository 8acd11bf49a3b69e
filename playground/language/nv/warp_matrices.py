"""The matrix instructions that the 32 threads of a warp run together."""

from __future__ import annotations

from typing import Any

from mlir import ir
from mlir.dialects import llvm, nvvm

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language.local_tensor import LocalTensor
from playground.language.nv import fragments, rules
from playground.language.nv.fragments import PTX_TYPES, WORD_BYTES
from playground.language.nv.pointers import Pointer, require_pointer
from playground.language.values import Vector

_ROW_BYTES = 16
_MATRIX_COUNTS = 1, 2, 4
_ACCUMULATORS = 4


def _row_address(row: Pointer, name: str, trans: object) -> ir.Value:
    dtype = row.dtype
    if dtype.itemsize > WORD_BYTES or dtype is dtypes.bool_:
        raise CompileError(f"{name} cannot move {dtype}", "use numbers of 1, 2 or 4 bytes")
    if rules.flag(trans, f"`trans` of {name}") and dtype.itemsize != 2:
        raise CompileError(
            f"{name} can transpose only 16-bit numbers, and not {dtype}",
            "store the matrix in shared memory the other way round",
        )
    extents = [_ROW_BYTES // dtype.itemsize]
    row.require_dense(name, extents)
    return row.checked_address(name, extents, _ROW_BYTES)


def _form(trans: bool) -> tuple[ir.Attribute, ...]:
    """The layout, the shape and the element type of an `ldmatrix` or an `stmatrix`."""
    texts = (
        f"#nvvm.mma_layout<{'col' if trans else 'row'}>",
        "#nvvm.ld_st_matrix_shape<m = 8, n = 8>",
        "#nvvm.ld_st_matrix_elt_type<b16>",
    )
    return tuple(map(ir.Attribute.parse, texts))


def ldmatrix(row: Pointer, num: int = 4, trans: bool = False) -> Vector:
    """Load `num` matrices of 8 rows of 16 bytes from shared memory, as a whole warp.

    Lane 8 * j + r points at row r of matrix j. Each lane gets 4 bytes of each matrix: lane
    4 * r + t gets the t-th four of row r. With `trans`, it gets them from column r.
    """
    rules.use("nv.ldmatrix", 75)
    row = require_pointer(row, LocalTensor, "the row of nv.ldmatrix")
    num = rules.one_of(num, _MATRIX_COUNTS, "`num` of nv.ldmatrix")
    address, word = _row_address(row, "nv.ldmatrix", trans), edit.integer_type(32)
    type_ = word if num == 1 else fragments.struct_of(num, word)
    loaded = nvvm.ldmatrix(type_, address, num, *_form(trans))
    attributes.TENSOR.set(edit.owner_op(loaded), row.tensor.title)
    return fragments.unpack(
        [loaded] if num == 1 else fragments.fields(loaded, num, word), row.dtype
    )


def stmatrix(row: Pointer, fragment: object, trans: bool = False) -> None:
    """Store 1, 2 or 4 matrices to shared memory, as a whole warp. It undoes `ldmatrix`."""
    rules.use("nv.stmatrix", 90)
    row = require_pointer(row, LocalTensor, "the row of nv.stmatrix")
    address, role = _row_address(row, "nv.stmatrix", trans), "the fragment of nv.stmatrix"
    numbers = fragments.converted(fragments.numbers_of(fragment, role), row.dtype, role)
    lengths = [num * WORD_BYTES // row.dtype.itemsize for num in _MATRIX_COUNTS]
    rules.one_of(len(numbers), lengths, f"the length of {role}")
    store = nvvm.StMatrixOp(address, fragments.pack(numbers), *_form(trans))
    attributes.TENSOR.set(store, row.tensor.title)


def _depths(dtype: DType) -> dict[int, int]:
    """Each K that an m16n8 instruction can have, and the chip that it came with."""
    if dtype.is_fp8:
        return {32: 89}
    shallow, deep = 16 // dtype.itemsize, 32 // dtype.itemsize
    return {shallow: 75 if dtype is dtypes.f16 else 80, deep: 80}


def mma(a: object, b: object, c: object) -> Any:
    """`a @ b + c` on a warp's tensor core, for A of 16 by K, B of K by 8 and C of 16 by 8.

    Each argument is this thread's fragment: K / 2 numbers of A, K / 4 of B and 4 of C. K is 16 or
    32 bytes' worth of elements. Floats are summed in f32, and integers in i32.
    """
    rules.use("nv.mma", 75)
    roles = [f"`{name}` of nv.mma" for name in "abc"]
    left, right, before = map(fragments.numbers_of, (a, b, c), roles)
    a_dtype, b_dtype = fragments.dtype_of(left, roles[0]), fragments.dtype_of(right, roles[1])
    total, depths = fragments.sum_dtype(a_dtype, b_dtype, "nv.mma"), _depths(a_dtype)
    k = 2 * len(left)
    if k not in depths or len(right) != k // 4 or len(before) != _ACCUMULATORS:
        forms = (f"{each // 2}, {each // 4} and 4 for m16n8k{each}" for each in depths)
        raise CompileError(
            f"nv.mma has no shape with {len(left)} numbers of A, {len(right)} of B and "
            f"{len(before)} of C",
            f"with {a_dtype}, give each thread {', or '.join(forms)}",
        )
    rules.use(f"nv.mma of m16n8k{k} on {a_dtype}", depths[k], multiplies=a_dtype)
    a_words = fragments.pack(fragments.converted(left, a_dtype, roles[0]))
    b_words = fragments.pack(fragments.converted(right, b_dtype, roles[1]))
    sums = [each.ir for each in fragments.converted(before, total, roles[2])]
    if a_dtype is dtypes.f16:
        a_words, b_words = list(map(as_pair, a_words)), list(map(as_pair, b_words))
    a_type, b_type = PTX_TYPES[a_dtype.short_name], PTX_TYPES[b_dtype.short_name]
    after = mma_sync(k, a_type, b_type, a_words, b_words, sums)
    return fragments.sums_like(c, after, _ACCUMULATORS, total)


def as_pair(word: ir.Value) -> ir.Value:
    """MLIR's `mma.sync` takes f16 in pairs, and every other type in words."""
    return edit.as_value(llvm.bitcast(ir.VectorType.get([2], ir.F16Type.get()), word))


def mma_sync(
    k: int, a_type: str, b_type: str, a: list[ir.Value], b: list[ir.Value], c: list[ir.Value]
) -> ir.Value:
    """One instruction, on types as PTX names them. It gives its four accumulators as a struct."""
    result = fragments.struct_of(_ACCUMULATORS, c[0].type)
    if a_type in ("e4m3", "e5m2"):  # MLIR 22's op refuses these types, but LLVM has the intrinsic.
        callee = f"llvm.nvvm.mma.m16n8k32.row.col.f32.{a_type}.{b_type}.f32"
        return edit.as_value(edit.intrinsic(callee, [*a, *b, *c], result))
    texts = {
        "shape": f"#nvvm.shape<m = 16, n = 8, k = {k}>",
        "layout_a": "#nvvm.mma_layout<row>",
        "layout_b": "#nvvm.mma_layout<col>",
        "multiplicand_a_ptx_type": f"#nvvm.mma_type<{a_type}>",
        "multiplicand_b_ptx_type": f"#nvvm.mma_type<{b_type}>",
    }
    if a_type in ("s8", "u8"):
        texts["int_overflow_behavior"] = "#nvvm.mma_int_overflow<wrapped>"
    form = {name: ir.Attribute.parse(text) for name, text in texts.items()}
    return edit.as_value(nvvm.mma_sync(result, operand_a=a, operand_b=b, operand_c=c, **form))
