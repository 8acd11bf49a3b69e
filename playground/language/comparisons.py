"""Comparisons of run-time numbers. An integer compares by its exact value, as in Python."""

from __future__ import annotations

import math

from playground import dtypes
from playground.dtypes import DType, NumberType
from playground.language import exact_ints
from playground.language.casts import cast, literal
from playground.language.dialects import arith
from playground.language.operators import COMPARISONS
from playground.language.values import Number, Scalar, as_scalar, is_weak_scalar, number_type

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def compare(symbol: str, a: Number, b: Number, kind: NumberType) -> object:
    """`a <symbol> b`, where `kind` is the type in which arithmetic on the two would be done."""
    if not kind.dtype.is_float:
        return _compare_integers(symbol, a, b, kind.dtype)
    if _keeps_its_value(a, b):
        return _integer_with_float(symbol, as_scalar(a), b)
    if _keeps_its_value(b, a):
        return _integer_with_float(_MIRRORED[symbol], as_scalar(b), a)
    return _compare_floats(symbol, a, b, kind.dtype)


def _keeps_its_value(value: Number, other: Number) -> bool:
    """Whether it is a run-time integer, and not a weak one that takes a strong float's type."""
    if not isinstance(value, Scalar) or value.dtype.is_float:
        return False
    return number_type(other).weak or not value.type.weak


def _name(symbol: str) -> str:
    """Python and MLIR both say lt, le, gt, ge, eq and ne."""
    return COMPARISONS[symbol].function.__name__


def _compare_floats(symbol: str, a: Number, b: Number, dtype: DType) -> Scalar:
    predicate = arith.CmpFPredicate["UNE" if symbol == "!=" else "O" + _name(symbol).upper()]
    convert = _without_saturating if dtype.is_fp8 else cast
    return as_scalar(arith.cmpf(predicate, convert(a, dtype), convert(b, dtype)))


def _without_saturating(value: Number, dtype: DType) -> Scalar:
    """An f32 that is rounded to `dtype`, unless it is out of range: 448 must be less than 1000."""
    if not isinstance(value, Scalar):
        return literal(value if abs(value) > dtype.largest else dtype.convert(value), dtypes.f32)
    wide = cast(value, dtypes.f32)
    if value.dtype is dtype:
        return wide
    is_beyond = (wide > dtype.largest) | (wide < -dtype.largest)
    return as_scalar(arith.select(is_beyond, wide, cast(cast(value, dtype), dtypes.f32)))


def _compare_integers(symbol: str, a: Number, b: Number, dtype: DType) -> object:
    assert not isinstance(a, float) and not isinstance(b, float)
    has_weak = is_weak_scalar(a) or is_weak_scalar(b)
    if exact_ints.is_wide(a) or exact_ints.is_wide(b) or (has_weak and dtype is dtypes.u64):
        return exact_ints.compare(symbol, a, b)
    # If a literal does not fit the other side's type, every value of that type compares with it
    # as 0 does.
    if isinstance(a, int) and dtype.wrap(a) != a:
        return COMPARISONS[symbol].function(a, 0)
    if isinstance(b, int) and dtype.wrap(b) != b:
        return COMPARISONS[symbol].function(0, b)
    dtype, name = dtypes.i64 if has_weak else dtype, _name(symbol)
    if name not in ("eq", "ne"):
        name = ("s" if dtype.is_signed else "u") + name
    return arith.cmpi(arith.CmpIPredicate[name], cast(a, dtype), cast(b, dtype))


def _integer_with_float(symbol: str, n: Scalar, x: Number) -> object:
    function = COMPARISONS[symbol].function
    if not isinstance(x, Scalar):
        if math.isfinite(x) and x == math.floor(x):
            return function(n, math.floor(x))
        if not math.isfinite(x) or symbol in ("==", "!="):
            return bool(function(0, x))
        return n <= math.floor(x) if symbol in ("<", "<=") else n > math.floor(x)
    largest = max(map(abs, exact_ints.bounds_of(n)))
    dtype = x.type.dtype
    if dtype.is_narrow_float and largest > 2**dtype.precision:
        dtype = dtypes.f32
    if largest <= 2**dtype.precision:
        return _compare_floats(symbol, n, x, dtype)
    # Rounding keeps the order, unless it makes the two equal. Then x is a whole number, and is
    # either a value of n's dtype or one more than the greatest.
    n, x = cast(n, exact_ints.holder(n) if n.type.weak else n.dtype), cast(x, dtype)
    rounded = cast(n, dtype)
    whole = Scalar((arith.fptosi if n.dtype.is_signed else arith.fptoui)(n.dtype, x).ir, n.dtype)
    is_beyond = x >= float(n.dtype.bounds[1] + 1)
    if_tied = arith.select(is_beyond, literal(function(0, 1), dtypes.bool_), function(n, whole))
    return arith.select(rounded == x, if_tied, function(rounded, x))
