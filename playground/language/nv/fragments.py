"""A *fragment* is one thread's part of a matrix: a tuple of numbers, packed into 32-bit words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir
from mlir.dialects import llvm, vector

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import edit
from playground.language import values
from playground.language.casts import bitcast, cast
from playground.language.values import Scalar, Unusable, Vector, describe

WORD_BYTES = 4
# PTX's name for each dtype that tensor cores multiply. Of an f32 they read the first 19 bits.
PTX_TYPES = {
    **{"f16": "f16", "bf16": "bf16", "f32": "tf32"},
    **{"f8e4m3": "e4m3", "f8e5m2": "e5m2", "i8": "s8", "u8": "u8"},
}


def numbers_of(fragment: object, role: str) -> tuple[object, ...]:
    if not isinstance(fragment, tuple | list) or not fragment:
        raise CompileError(
            f"{role} must be a tuple of numbers, but is {describe(fragment)}",
            "pass this thread's part of the matrix, as docs/hardware.md lays it out",
        )
    for each in fragment:
        if isinstance(each, Unusable):
            raise each.error(role)
        values.number_type(each, role)
    return tuple(fragment)


def _dtypes_in(numbers: Sequence[object]) -> list[DType]:
    """The dtypes of the numbers that have one. A Python number takes that of its neighbours."""
    kinds = map(values.number_type, numbers)
    return list(dict.fromkeys(kind.dtype for kind in kinds if not kind.weak))


def dtype_of(numbers: Sequence[object], role: str) -> DType:
    found = _dtypes_in(numbers)
    if len(found) != 1:
        has = " and ".join(map(str, found)) or "only Python numbers"
        raise CompileError(
            f"{role} must be of one dtype, but has {has}", "cast each number, as in pg.f16(x)"
        )
    return found[0]


def converted(numbers: Sequence[object], dtype: DType, role: str) -> list[Scalar]:
    """The numbers as run-time values of `dtype`. Only a Python number is converted for the user."""
    wrong = [each for each in _dtypes_in(numbers) if each is not dtype]
    if dtype.is_integer and not wrong:
        wrong = [kind.settled for kind in map(values.number_type, numbers) if kind.dtype.is_float]
    if wrong:
        raise CompileError(
            f"{role} must be {dtype}, but has {wrong[0]}", f"cast each number with pg.{dtype}(x)"
        )
    return [cast(each, dtype) for each in numbers]


def sum_dtype(a: DType, b: DType, name: str) -> DType:
    """The dtype in which a tensor core sums products of these. Only 8-bit ones may differ."""
    for dtype in (a, b):
        if dtype.short_name not in PTX_TYPES:
            raise CompileError(
                f"{name} cannot multiply {dtype}", f"use one of {', '.join(PTX_TYPES)}"
            )
    if a is not b and not (a.bits == b.bits == 8 and a.is_float == b.is_float):
        raise CompileError(f"{name} cannot multiply {a} by {b}", "give A and B the same dtype")
    return dtypes.f32 if a.is_float else dtypes.i32


def _carrier(dtype: DType) -> DType:
    """LLVM has no 8-bit floats, so a vector holds them as integers."""
    return dtypes.u8 if dtype.bits == 8 else dtype


def pack(numbers: Sequence[Scalar]) -> list[ir.Value]:
    """Numbers of one dtype as i32 words, with the first number in the lowest bits."""
    dtype = numbers[0].dtype
    if dtype.itemsize == WORD_BYTES:
        return [bitcast(each, dtypes.i32).ir for each in numbers]
    count, carrier = WORD_BYTES // dtype.itemsize, _carrier(dtype)
    type_ = ir.VectorType.get([count], carrier.ir_type())
    elements = [bitcast(each, carrier).ir for each in numbers]
    groups = (elements[first : first + count] for first in range(0, len(elements), count))
    return [llvm.bitcast(edit.integer_type(32), vector.from_elements(type_, g)) for g in groups]


def unpack(words: Sequence[ir.Value], dtype: DType) -> Vector:
    """The inverse of `pack`."""
    if dtype.itemsize == WORD_BYTES:
        numbers = [Scalar(each, dtypes.i32) for each in words]
    else:
        carrier = _carrier(dtype)
        type_ = ir.VectorType.get([WORD_BYTES // dtype.itemsize], carrier.ir_type())
        groups = (vector.ToElementsOp(llvm.bitcast(type_, each)).results for each in words)
        numbers = [Scalar(element, carrier) for group in groups for element in group]
    return Vector(values.with_source(bitcast(each, dtype), "numpy") for each in numbers)


def struct_of(count: int, element: ir.Type) -> ir.Type:
    return edit.struct_type([element] * count)


def fields(struct: ir.Value, count: int, element: ir.Type) -> list[ir.Value]:
    return [llvm.extractvalue(element, struct, [k]) for k in range(count)]


def sums_like(before: object, struct: ir.Value, count: int, dtype: DType) -> Any:
    """New accumulators, in the same kind of sequence as the old, so that a loop can carry them."""
    scalars = (Scalar(each, dtype) for each in fields(struct, count, dtype.ir_type()))
    numbers = [values.with_source(each, "numpy") for each in scalars]
    if isinstance(before, list):
        return numbers
    return Vector(numbers) if isinstance(before, Vector) else tuple(numbers)
