"""The greatest common divisor and the least common multiple, as NumPy and `math` have them."""

from __future__ import annotations

from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType, i64, u64
from playground.language import checks
from playground.language.arithmetic import common_type, maximum, where
from playground.language.casts import cast
from playground.language.dialects import scf
from playground.language.values import Number, Scalar, number_type, require_integer


def _euclid(a: Scalar, b: Scalar) -> Scalar:
    dtype, types = a.dtype, [a.ir.type] * 2
    loop = scf.WhileOp(types, [a, b])
    before, after = (region.blocks.append(*types) for region in loop.regions)
    with ir.InsertionPoint(before):
        a, b = (Scalar(value, dtype) for value in before.arguments)
        scf.condition(b != 0, [a, b])
    with ir.InsertionPoint(after):
        a, b = (Scalar(value, dtype) for value in after.arguments)
        scf.yield_([b, a % b])
    return Scalar(loop.results[0], dtype)


def _magnitude(x: Number, dtype: DType) -> Any:
    """It is unsigned, so that it is right for the most negative number too."""
    return dtypes.UNSIGNED[dtype.bits](abs(cast(x, dtype)))


def _magnitudes(name: str, a: Number, b: Number) -> tuple[DType, Any, Any]:
    for each in (a, b):
        require_integer(each, f"an operand of {name}")
    dtype = common_type(name, a, b).dtype.stored
    return dtype, _magnitude(a, dtype), _magnitude(b, dtype)


def gcd(a: Number, b: Number) -> Any:
    dtype, x, y = _magnitudes("gcd", a, b)
    return dtype(_euclid(x, y))


def lcm(a: Number, b: Number) -> Any:
    """It wraps if its dtype cannot hold it."""
    dtype, x, y = _magnitudes("lcm", a, b)
    return dtype(x // maximum(_euclid(x, y), 1) * y)


def _in_u64(name: str, x: Number) -> Any:
    require_integer(x, f"an operand of {name}")
    return _magnitude(x, u64 if number_type(x).dtype is u64 else i64)


def _require_i64(name: str, fits: object) -> None:
    message = f"the result of math.{name} does not fit in i64"
    checks.require(fits, "assert", message, f"use np.{name} on u64 numbers")


def python_gcd(*integers: Number) -> Any:
    """`math.gcd`, whose result does not wrap."""
    result, *others = (_in_u64("gcd", each) for each in integers)
    for each in others:
        result = _euclid(result, each)
    _require_i64("gcd", result <= i64.bounds[1])
    return i64(result)


def python_lcm(*integers: Number) -> Any:
    """`math.lcm`, whose result does not wrap."""
    result, *others = (_in_u64("lcm", each) for each in integers)
    fits = result <= i64.bounds[1]
    for each in others:
        factor = result // maximum(_euclid(result, each), 1)
        fits = where(each == 0, True, fits & (factor <= i64.bounds[1] // maximum(each, 1)))
        result = factor * each
    _require_i64("lcm", fits)
    return i64(result)
