"""Arithmetic in PTX's four rounding modes: to nearest even, towards zero, down and up."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import ml_dtypes
import numpy as np

from playground.sim import floats
from playground.sim.values import Function, Value, blend

MODES = {"rn": "to_nearest_even", "rz": "toward_zero", "rm": "downward", "rp": "upward"}
_NEAREST: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "fma": floats.fma,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
}
# Given the rounded result and the operands, something with the sign of what rounding lost.
_ERRORS: dict[str, Callable[..., Fraction]] = {
    "mul": lambda result, a, b: a * b - result,
    "fma": lambda result, a, b, c: a * b + c - result,
    "div": lambda result, a, b: a / b - result,
    "rcp": lambda result, a: 1 / a - result,
    "sqrt": lambda result, a: a - result * result,
}


def rounded(name: str, mode: str) -> Function:
    """The operation of this name, with its exact result rounded once."""
    if mode == "rn":
        return _NEAREST[name]
    if name == "sub":
        add = rounded("add", mode)
        return lambda a, b: add(a, -b)
    if mode == "rm" and name in ("add", "fma"):
        # The mirror image of rounding up, so terms that cancel give -0 and not +0.
        up = rounded(name, "rp")
        return lambda first, *rest: -up(-first, *rest[:-1], -rest[-1])

    def directed(*values: Value) -> Value:
        if values[0].dtype == np.float64:
            return _directed_f64(name, mode, values)
        return floats.convert(_nearly_exact(name, values), values[0].dtype, MODES[mode])

    return directed


def flushing(name: str, mode: str) -> Function:
    """As `rounded`, with `.ftz`."""
    function = rounded(name, mode)
    if name in ("add", "sub", "sqrt"):  # These never round a result that is near the subnormals.
        return floats.flushing(function)

    def flushed(*values: Value) -> Value:
        values = tuple(map(floats.flush, values))
        return flush_rounded(function(*values), lambda: _nearly_exact(name, values), mode)

    return flushed


def flush_rounded(result: Value, exact: Callable[[], Value], mode: str) -> Value:
    """A chip rounds to full precision first, and flushes what is then below the least normal.

    So a value that reached the least normal only by a subnormal's coarser rounding is flushed too.
    """
    least = ml_dtypes.finfo(result.dtype).smallest_normal
    if (is_least := np.abs(result) == least).any():
        doubled = floats.convert(2 * exact(), result.dtype, MODES[mode])
        result = blend(is_least & (np.abs(doubled) < 2 * least), result * 0, result)[()]
    return floats.flush(result)


def _nearly_exact(name: str, values: tuple[Value, ...]) -> Value:
    """An f64 that rounds to a narrower type as the exact result does."""
    wide = [each.astype(np.float64) for each in values]
    if name in ("add", "fma"):
        first = wide[0] * wide[1] if name == "fma" else wide[0]
        return floats.to_odd(*floats.two_sum(first, wide[-1]))
    # A product is exact. An inexact quotient or root is never within an f64's ulp of an f32.
    return _NEAREST[name](*wide)


def _directed_f64(name: str, mode: str, values: tuple[Value, ...]) -> Value:
    """Round to nearest, and move to the next float if that went the wrong way."""
    nearest = _NEAREST[name](*values)
    error: Value
    is_real = np.logical_and.reduce([np.isfinite(each) for each in np.broadcast_arrays(*values)])
    if name in ("div", "rcp"):
        is_real = is_real & (values[-1] != 0)
    if name == "add":
        a, b = values
        error = np.where(np.abs(a) < np.abs(b), a - (nearest - b), b - (nearest - a))
    else:
        signs = np.frompyfunc(lambda *each: _error_sign(name, each), 1 + len(values), 1)
        error = np.asarray(signs(np.where(is_real, nearest, np.nan), *values), np.float64)
    error = np.where(is_real, np.where(np.isinf(nearest), -nearest, error), 0)
    towards = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}[mode]
    is_wrong = np.sign(error) * np.sign(-nearest if mode == "rz" else towards) > 0
    return blend(is_wrong, np.nextafter(nearest, towards), nearest)[()]


def _error_sign(name: str, numbers: tuple[float, ...]) -> int:
    if not math.isfinite(numbers[0]):
        return 0
    error = _ERRORS[name](*map(Fraction, numbers))
    return (error > 0) - (error < 0)
