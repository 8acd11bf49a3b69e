"""Functions that take a float apart or step through the floats, such as `frexp` and `nextafter`.

Each is exact. So a Python float stays a double here, where `pg.sqrt` would make it an f32.
"""

from __future__ import annotations

import functools
import math as host_math
from collections.abc import Callable
from typing import Any

from playground import dtypes
from playground.dtypes import DType, NumberType, f16, f32, i32
from playground.language.arithmetic import common_type, maximum, minimum, where
from playground.language.casts import cast
from playground.language.dialects import arith, math
from playground.language.maths import strict_floats
from playground.language.values import Number, Scalar, number_type, require_integer


def _exact(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give the function its arguments as run-time floats of one dtype, which is f32 for ints."""

    @functools.wraps(function)
    def call(*args: Number) -> object:
        kind = common_type(function.__name__, *args)
        if not kind.dtype.is_float:
            kind = NumberType(f32)
        with strict_floats():
            result = function(*(cast(arg, kind.dtype) for arg in args))
        return Scalar(result.ir, kind.dtype, kind.weak) if result.dtype.is_float else result

    return call


def _bits(x: Scalar) -> Any:
    return x.view(dtypes.SIGNED[x.dtype.bits])


def _widened(x: Scalar) -> Any:
    return cast(x, f32) if x.dtype.is_narrow_float else x


def _power_of_two(n: Any, dtype: DType) -> Any:
    biased = dtypes.SIGNED[dtype.bits](n) + dtype.exponents[1]
    return (biased << dtype.precision - 1).view(dtype)


def _rounding(op: str) -> Callable[[Number], Any]:
    """A function that keeps its dtype, as NumPy's do, where `math.floor` gives an int."""

    def rounding(x: Number) -> object:
        kind = number_type(x, op)
        if not kind.dtype.is_float:
            return x
        return Scalar(getattr(math, op)(cast(x, kind.dtype)).ir, kind.dtype, kind.weak)

    return rounding


floor, ceil, trunc = map(_rounding, ("floor", "ceil", "trunc"))


@_exact
def rint(x: Scalar) -> Any:
    return math.roundeven(x)


@_exact
def signbit(x: Scalar) -> Any:
    return _bits(x) < 0


@_exact
def whole_part(x: Scalar) -> Any:
    """The second result of `modf`."""
    return math.trunc(x)


@_exact
def fraction(x: Scalar) -> Any:
    """The first result of `modf`."""
    return math.copysign(where(abs(x) == host_math.inf, 0, x - math.trunc(x)), x)


def _frexp(narrow: Scalar) -> tuple[Any, Any]:
    x = _widened(narrow)
    dtype, fraction_bits = x.dtype, x.dtype.precision - 1
    subnormal = abs(x) < 2.0 ** dtype.exponents[0]
    bits = _bits(where(subnormal, abs(x) * 2.0**fraction_bits, abs(x)))
    excess = (bits - _bits(dtype(0.5))) >> fraction_bits
    size = (bits - (excess << fraction_bits)).view(dtype)
    power = i32(excess) - where(subnormal, i32(fraction_bits), 0)
    ordinary = (x != 0) & (abs(x) < host_math.inf)
    return narrow.dtype(where(ordinary, math.copysign(size, x), x)), where(ordinary, power, 0)


@_exact
def mantissa(x: Scalar) -> Any:
    """The first result of `frexp`, whose magnitude is in [0.5, 1)."""
    return _frexp(x)[0]


@_exact
def exponent(x: Scalar) -> Any:
    """The second result of `frexp`."""
    return _frexp(x)[1]


def ldexp(x: Number, power: Number) -> Any:
    """`x * 2**power`, which may be in range when `2**power` is not. So it takes three steps."""
    far = 2**14  # Any larger power gives the same result.
    clamped = i32(maximum(minimum(require_integer(power, "the power of ldexp"), far), -far))

    @_exact
    def ldexp(narrow: Scalar) -> Any:
        y, rest = _widened(narrow), clamped
        dtype, (low, high) = y.dtype, y.dtype.exponents
        for _ in range(2):
            # A step down stops short, so that only the last product can be a rounded subnormal.
            step = where(rest > high, high, where(rest < low, i32(low + dtype.precision), 0))
            y, rest = y * _power_of_two(step, dtype), rest - step
        return narrow.dtype(y * _power_of_two(maximum(minimum(rest, high), low), dtype))

    return ldexp(x)


@_exact
def nextafter(x: Scalar, towards: Scalar) -> Any:
    """Counting up through the bits of a float counts away from zero."""
    bits = _bits(x)
    neighbour = where((towards > x) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    least = math.copysign(bits.dtype(1).view(x.dtype), towards)
    moved = where(x == towards, towards, where(x == 0, least, neighbour))
    return where((x != x) | (towards != towards), x + towards, moved)


@_exact
def spacing(x: Scalar) -> Any:
    """The step to the next float away from zero. For an f16, NumPy always steps upwards."""
    upwards = x.dtype(host_math.inf)
    towards = upwards if x.dtype is f16 else where(x < 0, -upwards, upwards)
    return where(abs(x) == host_math.inf, host_math.nan, nextafter(x, towards) - x)


@_exact
def ulp(x: Scalar) -> Any:
    size = abs(x)
    gap = where(size == x.dtype.largest, size - nextafter(size, 0), spacing(size))
    return where(size == host_math.inf, size, gap)


@_exact
def remainder(x: Scalar, y: Scalar) -> Any:
    """As in `math`: x less the nearest multiple of y, or the even multiple in a tie."""
    size, step = abs(_widened(x)), abs(_widened(y))
    rest = arith.remf(size, 2 * step)
    once = rest - step
    rest = where(2 * rest > step, where(2 * once >= step, once - step, once), rest)
    return x.dtype(where(signbit(x), -rest, rest))
