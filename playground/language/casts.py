"""Conversions between dtypes: integers wrap, and floats truncate and saturate to integers."""

from __future__ import annotations

from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir.constants import constant
from playground.language import scope
from playground.language.dialects import arith
from playground.language.dispatch import overridable
from playground.language.values import (
    Scalar,
    Value,
    Vector,
    describe,
    is_constant,
    is_tile,
    number_type,
)


def literal(number: Any, dtype: DType) -> Scalar:
    return Scalar(constant(dtype.convert(number), dtype.ir_type()), dtype)


@overridable
def explicit_cast(value: Any, dtype: DType) -> Any:
    """`pg.u8(v)`, which wraps a literal that does not fit, since the user asked for it."""
    if isinstance(value, Vector) or is_tile(value):
        from playground.language.arithmetic import elementwise

        return elementwise(explicit_cast)(value, dtype)
    if not is_constant(value):
        return cast(value, dtype)
    if scope.current():
        return literal(value, dtype)
    return dtype.numpy.type(dtype.convert(value))


dtypes.cast_value.define(explicit_cast)


def cast(value: Any, dtype: DType) -> Scalar:
    if type(value) is Value and isinstance(value.ir.type, ir.IndexType):
        value = arith.index_cast(dtypes.i64, value)
    source = number_type(value, f"a conversion to {dtype}").dtype
    if not isinstance(value, Scalar):
        if isinstance(value, int) and dtype.is_integer and dtype.wrap(value) != value:
            raise CompileError(
                f"{value} does not fit in {dtype}, the type that it takes here",
                f"cast the other side to a wider type, or write pg.{dtype}({value}) to wrap it",
            )
        return literal(value, dtype)
    return Scalar(_convert(Scalar(value.ir, source), dtype).ir, dtype)


def _convert(value: Scalar, dtype: DType) -> Any:
    source = value.dtype
    if source is dtype:
        return value
    if dtype is dtypes.bool_:
        if source.is_float:
            return arith.cmpf(arith.CmpFPredicate.UNE, value, 0.0)
        return arith.cmpi(arith.CmpIPredicate.ne, value, 0)
    if source.is_float and dtype.is_float:
        if source.bits == dtype.bits:
            return arith.truncf(dtype, arith.extf(dtypes.f32, value))
        return (arith.extf if dtype.bits > source.bits else arith.truncf)(dtype, value)
    if source.is_float:
        return _saturate(arith.extf(dtypes.f32, value) if source.is_narrow_float else value, dtype)
    if dtype.is_float:
        return (arith.sitofp if source.is_signed else arith.uitofp)(dtype, value)
    if dtype.bits > source.bits:
        return (arith.extsi if source.is_signed else arith.extui)(dtype, value)
    return arith.trunci(dtype, value) if dtype.bits < source.bits else value


def _saturate(value: Scalar, dtype: DType) -> Any:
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
    return result


def bitcast(value: Scalar, dtype: DType) -> Scalar:
    same_type = value.ir.type == dtype.ir_type()
    return Scalar(value.ir if same_type else arith.bitcast(dtype, value).ir, dtype)


def truth(value: Any) -> bool | Scalar:
    """What `if value:` tests."""
    if isinstance(value, Scalar):
        return cast(value, dtypes.bool_)
    if isinstance(value, Value | Vector) or hasattr(value, "mark_written"):
        raise CompileError(
            f"a condition needs one number, but got {describe(value)}",
            "select with pg.where, and combine conditions with & and |"
            if is_tile(value)
            else "test one element, as in `if x[i] > 0:`",
        )
    return bool(value)


def integer(value: Any, role: str) -> Any:
    """An index, a size or a count: a Python int, or a run-time i64."""
    if type(value) is Value and isinstance(value.ir.type, ir.IndexType):
        return cast(value, dtypes.i64)
    kind = number_type(value, role)
    if kind.dtype.is_float:
        raise CompileError(
            f"{role} must be an integer, but is {describe(value)}",
            "divide with // and not /, or convert with int(...)",
        )
    return cast(value, dtypes.i64) if isinstance(value, Scalar) else int(value)


def to_index(value: Any) -> Value:
    """An i64 as MLIR's `index`, the type that memref ops take."""
    if isinstance(value, Scalar):
        index: Value = arith.index_cast(ir.IndexType.get(), Scalar(value.ir, dtypes.i64))
        return index
    low, high = dtypes.i64.bounds
    return Value(constant(min(max(value, low), high), ir.IndexType.get()))
