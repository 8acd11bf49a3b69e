"""The gamma function and its logarithm, by Stirling's series.

MLIR has no op for either. They are computed in f64 whatever their argument is, because the series
loses a few digits, and because `lgamma` is a difference of large terms near its zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from playground.dtypes import f64
from playground.language import dialects
from playground.language.arithmetic import minimum, where
from playground.language.broadcasting import elementwise
from playground.language.casts import cast
from playground.language.maths import exp, float_type, log, polynomial, sin, strict_floats
from playground.language.values import Number, is_constant

# B(2k) / (2k * (2k - 1)), for the Bernoulli numbers B. That is enough for an argument of 7.5.
_STIRLING = (
    1 / 12,
    -1 / 360,
    1 / 1260,
    -1 / 1680,
    1 / 1188,
    -691 / 360360,
    1 / 156,
    -3617 / 122400,
)
_SHIFT = 8
_REFLECT_BELOW = -0.5  # There, gamma(x) is -pi / (x * sin(pi * x) * gamma(-x)).


@elementwise
def gamma(x: Number) -> object:
    """The gamma function. It is NaN at a negative whole number."""
    if is_constant(x):
        at_pole = math.copysign(math.inf, x) if x == 0 else math.nan
        return _fold(math.gamma, x, at_pole)
    return _in_f64(_gamma, x)


@elementwise
def lgamma(x: Number) -> object:
    """The logarithm of the magnitude of `gamma(x)`."""
    return _fold(math.lgamma, x, math.inf) if is_constant(x) else _in_f64(_lgamma, x)


def _fold(function: Callable[[float], float], x: float, at_pole: float) -> object:
    try:
        result = function(x)
    except ValueError:
        result = at_pole
    except OverflowError:
        result = math.copysign(math.inf, x) if function is math.gamma else math.inf
    dtype = float_type(function.__name__, x)
    return dtype(result) if getattr(x, "dtype", None) == dtype.numpy else result


def _in_f64(function: Callable[[Any], Any], x: Number) -> object:
    dtype = float_type(function.__name__.lstrip("_"), x)
    with strict_floats():
        return cast(function(cast(x, f64)), dtype)


def _shifted(x: Any) -> tuple[Any, Any]:
    """A z that is large enough for the series, and a divisor: gamma(x) = gamma(z) / divisor."""
    product = math.prod((x + k for k in range(1, _SHIFT)), start=x)
    return where(x < _SHIFT, x + _SHIFT, x), where(x < _SHIFT, product, 1)


def _series(z: Any) -> Any:
    """log(gamma(z)) is this, plus (z - 1/2) * log(z) - z."""
    return polynomial(1 / (z * z), _STIRLING) / z + math.log(math.tau) / 2


def _sine_of_half_turns(x: Any) -> Any:
    """sin(pi * x). Taking off the nearest whole number first is exact."""
    whole = dialects.math.roundeven(x)
    sine = sin(math.pi * (x - whole))
    return where(dialects.math.floor(whole / 2) * 2 == whole, sine, -sine)


def _gamma(x: Any) -> Any:
    is_reflected, is_whole = x < _REFLECT_BELOW, x == dialects.math.floor(x)
    z, divisor = _shifted(minimum(where(is_reflected, -x, x), 200))  # Even 172 overflows.
    root = z ** (z / 2 - 0.25)  # Its square would overflow sooner than the result does.
    rest = root * exp(-z) * exp(_series(z)) / divisor
    direct = where(is_whole, dialects.math.roundeven(rest * root), rest * root)
    reflected = -math.pi / (x * _sine_of_half_turns(x)) / rest / root
    return where(is_reflected, where(is_whole, math.nan, reflected), direct)


def _lgamma(x: Any) -> Any:
    is_reflected = x < _REFLECT_BELOW
    z, divisor = _shifted(where(is_reflected, -x, x))
    direct = (z - 0.5) * (log(z) - 1) - log(abs(divisor)) + (_series(z) - 0.5)
    reflected = math.log(math.pi) - log(abs(x * _sine_of_half_turns(x))) - direct
    result = where((x == 1) | (x == 2), 0, where(is_reflected, reflected, direct))
    return where(abs(x) == math.inf, math.inf, result)
