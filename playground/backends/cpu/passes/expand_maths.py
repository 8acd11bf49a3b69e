"""The pass that gives the CPU maths functions which work on whole vectors."""

from __future__ import annotations

import functools
import math as host
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import scf

from playground import dtypes
from playground.dtypes import DType, f32, f64
from playground.ir import edit, patterns
from playground.ir.constants import ir_type
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks, scope
from playground.language.arithmetic import where
from playground.language.casts import bitcast
from playground.language.dialects import math
from playground.language.maths import fma
from playground.language.proxy import language_value
from playground.language.values import Scalar

_LIBRARY = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp2 expm1 log10 log1p"
_LIBRARY += " log2 sin sinh tan"
_LIBRARY_NAMES = {f"math.{name}": name for name in _LIBRARY.split()}
_LIBRARY_NAMES |= {"math.powf": "pow", "math.fpowi": "pow", "arith.remf": "fmod"}

# The rounding errors of ln 2 and pi / 2 as doubles.
_LN2_REST = 2.3190468138462996e-17
_HALF_PI_REST = 6.123233995736766e-17


@dataclass(frozen=True)
class ExpandMaths(Pass):
    """Replaces exp, log, tanh, erf, sin and cos by polynomials, which run in SIMD lanes.

    The rarer functions become calls to the C library, which takes one lane at a time.
    """

    name = "expand-maths"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)

        def expand(op: ir.OpView) -> list[ir.Value] | None:
            name, dtype = edit.name(op), dtypes.from_ir(op.result.type)
            if dtype is None:
                return None
            with scope.in_pass(edit.body(kernel)):
                formula = (_F32_FORMULAS if dtype is f32 else _F64_FORMULAS).get(name)
                arguments = [dtype(language_value(operand)) for operand in op.operands]
                result = formula(*arguments) if formula else _call(_LIBRARY_NAMES[name], *arguments)
            return [result.ir]

        expanded = patterns.rewrite(kernel, {*_LIBRARY_NAMES, *_F64_FORMULAS}, expand)
        return None if expanded else Unchanged()


def _call(name: str, *arguments: Scalar) -> Scalar:
    """Call the C library's function, whose name ends in "f" if it is for f32."""
    dtype = arguments[0].dtype
    symbol = f"{name}f" if dtype is f32 else name
    return Scalar(hooks.call(symbol, [x.ir for x in arguments], [ir_type(dtype)]).result, dtype)


def _horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """The polynomial with these coefficients, lowest power first."""
    *lower, second, highest = coefficients
    total: Scalar = fma(highest, x, second)
    for each in reversed(lower):
        total = fma(total, x, each)
    return total


def _fraction_bits(dtype: DType) -> int:
    return dtype.precision - 1


def _nearest_integer(x: Scalar, scale: float) -> tuple[Scalar, Scalar]:
    """`x * scale` rounded, as a float and as an integer.

    Adding 1.5 * 2**23 pushes the fraction out of an f32, and leaves the integer in its low bits.
    """
    integers = dtypes.SIGNED[x.dtype.bits]
    shift = 1.5 * 2.0 ** _fraction_bits(x.dtype)
    shifted = fma(x, scale, shift)
    return shifted - shift, bitcast(shifted, integers) - bitcast(x.dtype(shift), integers)


def _power_of_two(n: Scalar, dtype: DType) -> Scalar:
    return bitcast((n + dtype.exponents[1]) << _fraction_bits(dtype), dtype)


def _ln2(dtype: DType) -> tuple[float, float]:
    high = dtype.round(host.log(2))
    return high, host.log(2) - high + _LN2_REST


def _split_exp(x: Scalar) -> tuple[Scalar, Scalar]:
    """n and q with e**x = 2**n * (1 + q). The series is in x - n * ln 2, which is at most 0.35."""
    whole, n = _nearest_integer(x, 1 / host.log(2))
    high, low = _ln2(x.dtype)
    r = fma(whole, -low, fma(whole, -high, x))
    taylor = [1 / host.factorial(k) for k in range(2, 8 if x.dtype is f32 else 14)]
    return n, fma(_horner(r, taylor), r * r, r)


def _exp(x: Scalar) -> Scalar:
    limit = 110 if x.dtype is f32 else 760  # Beyond it the answer is 0 or inf anyway.
    n, q = _split_exp(where(x > limit, limit, where(x < -limit, -limit, x)))
    # 2**n may be out of range when the result is not, so it is applied in two halves.
    result: Scalar = (q + 1) * _power_of_two(n >> 1, x.dtype) * _power_of_two(n - (n >> 1), x.dtype)
    return result


def _log(x: Scalar) -> Scalar:
    """With x = 2**e * m and m near 1, log m is 2 * atanh(s) for a small s = (m - 1) / (m + 1)."""
    dtype, bits = x.dtype, _fraction_bits(x.dtype)
    integers = dtypes.SIGNED[dtype.bits]
    subnormal = x < float(np.finfo(dtype.numpy).tiny)
    raw = bitcast(where(subnormal, x * 2.0**bits, x), integers)
    exponent = (raw - bitcast(dtype(0.5**0.5), integers)) >> bits
    f = bitcast(raw - (exponent << bits), dtype) - 1
    s = f / (f + 2)
    series = s * s * _horner(s * s, [2 / k for k in range(3, 11 if dtype is f32 else 23, 2)])
    e = dtype(dtypes.i32(exponent)) - where(subnormal, dtype(bits), 0)
    high, low = _ln2(dtype)
    ordinary = fma(e, high, f + fma(s, series - f, e * low))
    special = where(x == 0, dtype(-host.inf), where(x < 0, dtype(host.nan), x))
    result: Scalar = where((x > 0) & (x < host.inf), ordinary, special)
    return result


def _tanh(x: Scalar) -> Scalar:
    """t / (t + 2) for t = e**2x - 1, which is found without cancelling the 1."""
    size = abs(x)
    n, q = _split_exp(2 * where(size > 20, 20, size))
    scale = _power_of_two(n, x.dtype)
    t = fma(scale, q, scale - 1)
    result: Scalar = math.copysign(t / (t + 2), x)
    return result


@functools.cache
def _erf_fits() -> tuple[list[float], list[float]]:
    """Chebyshev fits of erf(x) / x - 1 in x**2 up to 1, and log erfc(x) in x - 1 up to x = 4."""

    def fit(function: Callable[[float], float], degree: int, end: float) -> list[float]:
        series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
        return list(map(float, series.convert(kind=np.polynomial.Polynomial).coef))

    near = fit(lambda square: host.erf(square**0.5) / square**0.5 - 1, 6, 1)
    return near, fit(lambda past: host.log(host.erfc(1 + past)), 8, 3)


def _erf(x: Scalar) -> Scalar:
    near, far = _erf_fits()
    size = abs(x)
    tail = 1 - _exp(_horner(where(size > 4, 4, size) - 1, far))
    result: Scalar = where(size < 1, fma(_horner(x * x, near), x, x), math.copysign(tail, x))
    return result


def _sine(name: str, quadrants: int, x: Scalar) -> Scalar:
    """x is reduced by multiples of pi / 2 in f64. Past 2**28 that is too coarse, so C does it."""
    branch = edit.if_op((abs(x) > 2.0**28).ir, [x.ir.type], has_else=True)
    with ir.InsertionPoint(branch.then_block):
        scf.yield_([_call(name, x).ir])
    with ir.InsertionPoint(branch.else_block):
        whole, n = _nearest_integer(f64(x), 2 / host.pi)
        r = f32(fma(whole, -_HALF_PI_REST, fma(whole, -host.pi / 2, f64(x))))
        terms = [(-1) ** (k // 2) / host.factorial(k) for k in range(11)]
        sine, cosine = fma(_horner(r * r, terms[3::2]) * (r * r), r, r), _horner(r * r, terms[::2])
        quadrant = dtypes.i32(n) + quadrants
        value = where(quadrant & 1, cosine, where(x == 0, x, sine))
        scf.yield_([where(quadrant & 2, -value, value).ir])
    return Scalar(branch.result, f32)


Formulas = dict[str, Callable[[Scalar], Scalar]]
_F64_FORMULAS: Formulas = {"math.exp": _exp, "math.log": _log, "math.tanh": _tanh}
_F32_FORMULAS: Formulas = _F64_FORMULAS | {
    "math.erf": _erf,
    "math.sin": functools.partial(_sine, "sin", 0),
    "math.cos": functools.partial(_sine, "cos", 1),
}
