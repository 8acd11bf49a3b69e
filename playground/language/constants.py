"""Python numbers as `arith.constant` ops, rounded once and never wrapped by accident."""

from __future__ import annotations

import math
from typing import Any

from mlir import ir
from mlir.dialects import arith

from playground.errors import CompileError
from playground.language import dtypes
from playground.language.dtypes import DType

# Bits of significand, and the exponents of the least normal and the greatest number.
_FORMATS = {"f16": (11, -14, 15), "bf16": (8, -126, 127), "f32": (24, -126, 127)}


def round_to(number: float, dtype: DType) -> float:
    """The nearest value of a float type. Going through f32 to a half would round twice."""
    if dtype is dtypes.f64 or number == 0 or not math.isfinite(number):
        return float(number)
    precision, least, greatest = _FORMATS[dtype.name]
    if abs(number) >= 2.0 ** (greatest + 1):
        return math.copysign(math.inf, number)
    step = 2.0 ** (max(math.frexp(number)[1] - 1, least) - precision + 1)
    rounded = abs(round(number / step) * step)
    return math.copysign(rounded if rounded < 2.0 ** (greatest + 1) else math.inf, number)


def convert(number: Any, dtype: DType) -> bool | int | float:
    """What a cast to `dtype` makes of a compile-time number."""
    if dtype is dtypes.bool_:
        return bool(number)
    if dtype.is_float:
        return round_to(float(number), dtype)
    if hasattr(number, "__index__"):
        return dtype.wrap(int(number))
    low, high = dtype.bounds
    return 0 if math.isnan(number) else int(min(max(float(number), low), high))


def constant(number: Any, type_: ir.Type) -> ir.Value:
    if isinstance(type_, ir.VectorType):
        splat = ir.DenseElementsAttr.get_splat(type_, _attribute(number, type_.element_type))
        return arith.constant(type_, splat)
    return arith.constant(type_, _attribute(number, type_))


def _attribute(number: Any, type_: ir.Type) -> ir.Attribute:
    dtype = dtypes.from_ir(type_)
    if dtype and dtype.is_float:
        return ir.FloatAttr.get(type_, round_to(float(number), dtype))
    bits = type_.width if isinstance(type_, ir.IntegerType) else 64
    number = int(number)
    if not -(1 << bits - 1) <= number < 1 << bits:
        raise CompileError(f"{number} does not fit in {type_}", "use a wider type")
    return ir.IntegerAttr.get(type_, number - (number >> bits - 1 == 1) * (1 << bits))
