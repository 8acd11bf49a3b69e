"""Conversions between dtypes: integers wrap, and floats truncate and saturate to integers."""

from __future__ import annotations

from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir.constants import constant
from playground.language import exact_ints, values
from playground.language.dialects import arith
from playground.language.values import Integer, Scalar, Value, Vector


def literal(number: float, dtype: DType) -> Scalar:
    """A compile-time number, cast to `dtype`, as a run-time one."""
    return Scalar(constant(dtype.convert(number), dtype.ir_type()), dtype)


def cast(value: object, dtype: DType) -> Scalar:
    """An implicit conversion. A Python int that does not fit is an error, now or at run time."""
    if values.is_index(value):
        value = arith.index_cast(dtypes.i64, value)
    source = values.number_type(value, f"a conversion to {dtype}").dtype
    if isinstance(value, Scalar):
        if source is dtypes.i64:
            value = exact_ints.checked(
                value, dtype if dtype.is_integer else exact_ints.holder(value)
            )
            source = value.dtype
        converted = value if source is dtype else _convert(Scalar(value.ir, source), dtype)
        return Scalar(converted.ir, dtype)
    assert values.is_constant(value)
    require_fit(value, dtype)
    return literal(value, dtype)


def require_fit(value: object, dtype: DType) -> None:
    """Refuse a compile-time Python int that an integer dtype cannot hold."""
    if isinstance(value, int) and dtype.is_integer and dtype.wrap(value) != value:
        raise CompileError(
            f"{value} does not fit in {dtype}, the type that it takes here",
            f"cast the other side to a wider type, or write pg.{dtype}({value}) to wrap it",
        )


def to_stored(value: object, dtype: DType) -> Scalar:
    """`value` as an array of `dtype` holds it in memory."""
    return cast(cast(value, dtype), dtype.stored)


def _convert(value: Scalar, dtype: DType) -> Any:
    source = value.dtype
    if dtype is dtypes.bool_:
        if source.is_float:
            return arith.cmpf(arith.CmpFPredicate.UNE, value, 0.0)
        return arith.cmpi(arith.CmpIPredicate.ne, value, 0)
    if source.is_float and dtype.is_float:
        if source.is_narrow_float and dtype.is_narrow_float:
            return arith.truncf(dtype, arith.extf(dtypes.f32, value))
        return (arith.extf if dtype.bits > source.bits else arith.truncf)(dtype, value)
    if source.is_float:
        return _saturate(arith.extf(dtypes.f32, value) if source.is_narrow_float else value, dtype)
    if dtype.is_float:
        return (arith.sitofp if source.is_signed else arith.uitofp)(dtype, value)
    if dtype.bits > source.bits:
        return (arith.extsi if source.is_signed else arith.extui)(dtype, value)
    return arith.trunci(dtype, value) if dtype.bits < source.bits else value


def _saturate(value: Scalar, dtype: DType) -> Scalar:
    """`fptosi` is undefined out of range and on NaN, so those results are chosen by hand."""
    low, high = dtype.bounds
    result = (arith.fptosi if dtype.is_signed else arith.fptoui)(dtype, value)
    compare = arith.CmpFPredicate
    # `low` and `high + 1` are zero or powers of two, so every float type holds them exactly.
    for predicate, limit, answer in (
        (compare.OLE, float(low), low),
        (compare.OGE, float(high + 1), high),
        (compare.UNO, value, 0),
    ):
        result = arith.select(arith.cmpf(predicate, value, limit), literal(answer, dtype), result)
    return values.as_scalar(result)


def bitcast(value: Scalar, dtype: DType) -> Scalar:
    same_type = value.ir.type == dtype.ir_type()
    return Scalar(value.ir if same_type else arith.bitcast(dtype, value).ir, dtype)


def truth(value: object) -> bool | Scalar:
    """What `if value:` tests."""
    if isinstance(value, Scalar):
        return cast(value, dtypes.bool_)
    if isinstance(value, Value | Vector):
        raise CompileError(
            f"a condition needs one number, but got {values.describe(value)}",
            "select with pg.where, and combine conditions with & and |"
            if values.is_tile(value)
            else "test one element, as in `if x[i] > 0:`",
        )
    return bool(value)


def integer(value: object, role: str) -> Integer:
    """An index, a size or a count: a Python int, or a run-time i64."""
    if values.is_index(value):
        return cast(value, dtypes.i64)
    checked = values.require_integer(value, role)
    return cast(checked, dtypes.i64) if isinstance(checked, Scalar) else checked


def to_index(value: Integer) -> Value:
    """An i64 as MLIR's `index`, the type that memref ops take."""
    if isinstance(value, Scalar):
        index: Value = arith.index_cast(ir.IndexType.get(), Scalar(value.ir, dtypes.i64))
        return index
    low, high = dtypes.i64.bounds
    return Value(constant(min(max(value, low), high), ir.IndexType.get()))
