"""Maths functions: `pg.exp`, `pg.sqrt` and so on, and what the `math` module means in a kernel."""

from __future__ import annotations

import functools
import math as host_math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, SupportsFloat

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.language import scope
from playground.language.arithmetic import binary, common_type, fastmath, unary, where
from playground.language.broadcasting import elementwise
from playground.language.casts import cast
from playground.language.dialects import arith, math
from playground.language.values import Number, Scalar, is_constant, number_type


@contextmanager
def strict_floats() -> Iterator[None]:
    """The ops that are built inside round exactly as written, whatever the kernel's options are."""
    kernel = scope.current()
    if kernel is None:
        yield
        return
    options = kernel.fma, kernel.fast_math
    kernel.fma = kernel.fast_math = False
    try:
        yield
    finally:
        kernel.fma, kernel.fast_math = options


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """By Horner's rule. The coefficient of the lowest power comes first."""
    *lower, total = coefficients
    for each in reversed(lower):
        total = total * x + each
    return total


def float_type(name: str, *args: Number) -> DType:
    """The dtype in which the function `name` works on these arguments."""
    dtype = common_type(name, *args).settled
    return dtype if dtype.is_float else dtypes.f32


def _function(name: str, fold: Callable[..., SupportsFloat], op: str = "") -> Callable[..., Any]:
    """A function that is an op of the math dialect, or `fold` of compile-time arguments."""

    def function(*args: Number) -> object:
        dtype = float_type(name, *args)
        if all(map(is_constant, args)):
            with np.errstate(all="ignore"):
                result = float(fold(*map(np.float64, args)))
            strong = any(isinstance(arg, np.generic) and arg.dtype == dtype.numpy for arg in args)
            return dtype.numpy.type(result) if strong else result
        kernel = scope.current()
        flags = fastmath(["afn"] if kernel and kernel.fast_math else [])
        return getattr(math, op or name)(*(cast(arg, dtype) for arg in args), fastmath=flags)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name} in the float type of its arguments, or in f32 if they have none."
    return elementwise(function)


exp = _function("exp", np.exp)
log = _function("log", np.log)
sqrt = _function("sqrt", np.sqrt)
rsqrt = _function("rsqrt", lambda x: 1 / np.sqrt(x))
tanh = _function("tanh", np.tanh)
erf = _function("erf", host_math.erf)
erfc = _function("erfc", host_math.erfc)
sin = _function("sin", np.sin)
cos = _function("cos", np.cos)
fma = _function("fma", lambda a, b, c: a * b + c)
_fabs = _function("fabs", np.fabs, "absf")


def _as_floats(name: str, *args: Number) -> Sequence[Number]:
    if all(map(is_constant, args)):
        return [float(arg) for arg in args]
    return [cast(arg, float_type(name, *args)) for arg in args]


def _fmod(x: Number, y: Number) -> object:
    x, y = _as_floats("fmod", x, y)
    if isinstance(x, Scalar):
        return arith.remf(x, y)
    with np.errstate(all="ignore"):
        return float(np.fmod(x, float(y)))


def _hypot(*args: Number) -> object:
    """Scaled by the largest argument, so that no square overflows."""
    if all(map(is_constant, args)):
        return host_math.hypot(*args)
    sizes = [_fabs(arg) for arg in _as_floats("hypot", *args)]
    largest = functools.reduce(arith.maxnumf, sizes)
    scale = where((largest == 0) | (largest == host_math.inf), 1.0, largest)
    length = scale * sqrt(sum((size / scale) ** 2 for size in sizes))
    return where(largest == host_math.inf, largest, length)


def _to_whole(name: str, fold: Callable[[float], int]) -> Callable[[Number], object]:
    """A function that rounds a float to an i64, by the math dialect's op `name`."""

    def function(x: Number) -> object:
        kind = number_type(x, name)
        if not kind.dtype.is_float:
            return binary("+", x, 0) if kind.dtype is dtypes.bool_ else x
        if isinstance(x, Scalar):
            return cast(getattr(math, name)(Scalar(x.ir, kind.dtype)), dtypes.i64)
        return fold(float(x)) if host_math.isfinite(x) else dtypes.i64(x)

    return function


round_half_even = elementwise(_to_whole("roundeven", round))


def _magnitude(x: Any) -> Any:
    """`fabs`, except that a Python float stays a double, and so cannot overflow."""
    return unary("abs", x) if number_type(x).dtype.is_float else _fabs(x)


def _isfinite(x: Number) -> object:
    return binary("<", _magnitude(x), host_math.inf)


def _distance(a: Number, b: Number) -> Any:
    """`abs(a - b)` as a float. For integers it is found in u64, which holds every distance."""
    if common_type("isclose", a, b).dtype.is_float or (is_constant(a) and is_constant(b)):
        return _magnitude(binary("-", a, b))
    difference = dtypes.u64(a) - dtypes.u64(b)
    return _fabs(where(binary("<", a, b), -difference, difference))


def _isclose(a: Number, b: Number, *, rel_tol: Number = 1e-9, abs_tol: Number = 0.0) -> object:
    gap = _distance(a, b)
    near = (gap <= rel_tol * _magnitude(a)) | (gap <= rel_tol * _magnitude(b)) | (gap <= abs_tol)
    return binary("==", a, b) | (near & _isfinite(gap))


def _fp8_in_f32(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of several steps. An 8-bit float is too coarse to hold what lies between."""

    def apply(*args: Number) -> object:
        has_fp8 = any(isinstance(arg, Scalar) and arg.dtype.is_fp8 for arg in args)
        if not has_fp8:
            return function(*args)
        dtype = float_type("this function", *args)
        wide = dtypes.promote(dtype, dtypes.f32)
        return cast(function(*(cast(arg, wide) for arg in args)), dtype)

    return apply


_SAME_NAME = "exp2 expm1 log2 log10 log1p tan sinh cosh cbrt copysign".split()
_ARC = "asin acos atan atan2 asinh acosh atanh".split()
_ROUNDING = "floor ceil trunc".split()

# What each function of Python's `math` module does in a kernel.
MATH_MODULE: dict[Callable[..., object], Callable[..., Any]] = {
    **{getattr(host_math, name): _function(name, getattr(np, name)) for name in _SAME_NAME},
    **{getattr(host_math, name): _function(name, getattr(np, "arc" + name[1:])) for name in _ARC},
    **{getattr(host_math, f.__name__): f for f in (exp, sqrt, tanh, erf, erfc, sin, cos)},
    **{getattr(host_math, n): _to_whole(n, getattr(host_math, n)) for n in _ROUNDING},
    **({host_math.fma: fma} if hasattr(host_math, "fma") else {}),
    host_math.log: lambda x, base=None: log(x) if base is None else binary("/", log(x), log(base)),
    host_math.fabs: _fabs,
    host_math.pow: lambda x, y: binary("**", *_as_floats("pow", x, y)),
    host_math.fmod: _fmod,
    host_math.hypot: _fp8_in_f32(_hypot),
    host_math.isnan: lambda x: binary("!=", x, x),
    host_math.isinf: lambda x: binary("==", _magnitude(x), host_math.inf),
    host_math.isfinite: _isfinite,
    host_math.isclose: _isclose,
    host_math.degrees: _fp8_in_f32(lambda x: binary("*", x, 180 / host_math.pi)),
    host_math.radians: _fp8_in_f32(lambda x: binary("*", x, host_math.pi / 180)),
}
