"""NumPy's elementwise functions (its "ufuncs"), on a kernel's numbers and tiles.

They give NumPy's values and dtypes, but keep the language's rule that nothing is promoted to f64:
where NumPy makes a float of an integer, they make an f32.
"""

from __future__ import annotations

import functools
import math as host_math
from collections.abc import Callable
from typing import Any

from playground import dtypes
from playground.dtypes import bool_, f32, f64, i8
from playground.errors import CompileError
from playground.language import arithmetic, divisors, float_parts, maths
from playground.language.arithmetic import binary, common_type, maximum, minimum, unary, where
from playground.language.broadcasting import elementwise
from playground.language.casts import cast
from playground.language.dialects import arith, math
from playground.language.operators import BINARY, UNARY
from playground.language.values import Number, Scalar, describe, number_type

# The language counts bools as 0 and 1. In NumPy, these functions of bools give bools.
ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and"}


def _strong(x: Number, role: str) -> Any:
    """A number in its own dtype, where NumPy takes a bool for an i8."""
    dtype = number_type(x, role).dtype
    return cast(x, i8 if dtype is bool_ else dtype)


def _same_type(x: Number, result: Scalar) -> Scalar:
    """A function of one Python number gives another."""
    return Scalar(result.ir, result.dtype, number_type(x).weak)


def _sign(x: Number) -> object:
    y = _strong(x, "sign")
    return _same_type(x, where(y > 0, 1, where(y < 0, y.dtype(-1), abs(y))))


def _conjugate(x: Number) -> object:
    return cast(x, i8) if number_type(x, "conjugate").dtype is bool_ else x


def _square(x: Number) -> object:
    y = _conjugate(x)
    return binary("*", y, y)


def _reciprocal(x: Number) -> object:
    """For an integer the fraction is dropped, and 0 gives 0."""
    y = _strong(x, "reciprocal")
    return _same_type(x, 1 / y if y.dtype.is_float else where(abs(y) == 1, y, 0))


def _fmod(x: Number, y: Number) -> object:
    """The remainder that has the sign of x, where that of `%` has the sign of y."""
    dtype = common_type("fmod", x, y).dtype
    if dtype.is_float:
        return maths.MATH_MODULE[host_math.fmod](x, y)
    dtype = i8 if dtype is bool_ else dtype
    return dtype((arith.remsi if dtype.is_signed else arith.remui)(cast(x, dtype), cast(y, dtype)))


def _bitwise_count(x: Number) -> object:
    y = _strong(x, "bitwise_count")
    if y.dtype.is_float:
        raise CompileError(
            f"bitwise_count needs an integer, but got {describe(x)}",
            f"to count a float's bits, pass x.view(pg.u{y.dtype.bits})",
        )
    return dtypes.u8(math.ctpop(abs(y)))


def _heaviside(x: Number, at_zero: Number) -> object:
    dtype = maths.float_type("heaviside", x, at_zero)
    y = cast(x, dtype)
    return where(y == 0, cast(at_zero, dtype), where(y > 0, 1, where(y < 0, 0, y)))


def _add_logarithms(name: str, base: float, x: Number, y: Number) -> object:
    """log(base**x + base**y), with no power that can overflow."""
    dtype = maths.float_type(name, x, y)
    a, b = (cast(cast(each, dtype), dtypes.promote(dtype, f32)) for each in (x, y))
    gap = abs(a - b)  # It is NaN for two equal infinities, and then is not used.
    ratio = maths.exp(-gap) if base == host_math.e else maths.MATH_MODULE[host_math.exp2](-gap)
    extra = maths.MATH_MODULE[host_math.log1p](ratio) * (1 / host_math.log(base))
    return cast(maximum(a, b) + where(a == b, host_math.log(2, base), extra), dtype)


def _logical(symbol: str, a: Number, b: Number) -> object:
    return binary(symbol, cast(a, bool_), cast(b, bool_))


def clip(a: object, low: object, high: object) -> object:
    a = a if low is None else maximum(a, low)
    return a if high is None else minimum(a, high)


# Each of these means what a function of `math` does, which has this name.
_MATH_NAMES = {
    **{name: name for name in "exp exp2 expm1 log log2 log10 log1p sqrt cbrt".split()},
    **{name: name for name in "sin cos tan sinh cosh tanh hypot degrees radians".split()},
    **{name: name for name in "fabs copysign isnan isinf isfinite".split()},
    **{f"arc{name}": f"a{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()},
    "rad2deg": "degrees",
    "deg2rad": "radians",
}
_ON_NUMBERS: dict[str, Callable[..., object]] = {
    **{ours: maths.MATH_MODULE[getattr(host_math, twin)] for ours, twin in _MATH_NAMES.items()},
    **{name: getattr(float_parts, name) for name in "floor ceil trunc rint signbit".split()},
    **{name: getattr(float_parts, name) for name in "ldexp nextafter spacing".split()},
    **{
        name: getattr(float_parts, name) for name in "fraction whole_part mantissa exponent".split()
    },
    "gcd": divisors.gcd,
    "lcm": divisors.lcm,
    "sign": _sign,
    "conjugate": _conjugate,
    "square": _square,
    "reciprocal": _reciprocal,
    "fmod": _fmod,
    "bitwise_count": _bitwise_count,
    "heaviside": _heaviside,
    "float_power": lambda x, y: binary("**", cast(x, f64), cast(y, f64)),
    "logaddexp": functools.partial(_add_logarithms, "logaddexp", host_math.e),
    "logaddexp2": functools.partial(_add_logarithms, "logaddexp2", 2),
    "logical_and": functools.partial(_logical, "&"),
    "logical_or": functools.partial(_logical, "|"),
    "logical_xor": functools.partial(_logical, "^"),
    "logical_not": lambda x: ~cast(x, bool_),
}

# The functions that have one result, by NumPy's names.
FUNCTIONS: dict[str, Callable[..., object]] = {
    **{op.numpy_name: functools.partial(binary, symbol) for symbol, op in BINARY.items()},
    **{op.numpy_name: functools.partial(unary, symbol) for symbol, op in UNARY.items()},
    **{name: getattr(arithmetic, name) for name in ("minimum", "maximum", "fmin", "fmax")},
    **{name: elementwise(function) for name, function in _ON_NUMBERS.items()},
}
# Those that have two results, and the function above that gives each.
PAIRS = {
    "divmod": ("floor_divide", "remainder"),
    "modf": ("fraction", "whole_part"),
    "frexp": ("mantissa", "exponent"),
}
