"""Floating-point arithmetic. `+ - * /`, `sqrt` and `fma` are correctly rounded, as on a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import ml_dtypes
import numpy as np

from playground.integers import ORDERS
from playground.sim.values import DType, Function, Value, raw, reinterpret


def _in_f64(function: Function) -> Function:
    """Compute in f64 and round once, so that the answer does not depend on the host's SIMD."""

    def wrapped(*args: Value) -> Value:
        return narrow(np.asarray(function(*(x.astype(np.float64) for x in args))), args[0].dtype)

    return wrapped


def _each(function: Callable[[float], float]) -> Function:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x), np.float64)


def to_odd(rounded: Value, error: Value) -> Value:
    """Of the two floats around `rounded + error`, the one whose last bit is 1.

    It never looks like a tie, so rounding it again is as good as rounding the exact value once.
    """
    inexact = (error != 0) & np.isfinite(error)
    went_outwards = inexact & (np.signbit(error) != np.signbit(rounded))
    return reinterpret(raw(rounded) - went_outwards | inexact, rounded.dtype)


def narrow(x: Value, dtype: DType) -> Value:
    if x.dtype.itemsize == 8 and dtype.itemsize == 2:
        single = x.astype(np.float32)
        x = to_odd(single, x - single)
    return x.astype(dtype)[()]


def to_fp8(x: Value, dtype: DType) -> Value:
    """An f32 as the nearest finite 8-bit float. Every NaN gives the same one."""
    largest = np.float32(ml_dtypes.finfo(dtype).max)
    nearest = np.clip(x, -largest, largest).astype(dtype)
    return reinterpret(np.where(x != x, np.uint8(0x7F), raw(nearest))[()], dtype)


def convert(x: Value, dtype: DType, rounding: str) -> Value:
    """`arith.extf` or `arith.truncf`, in any of MLIR's rounding modes."""
    if dtype.itemsize == 1:
        return to_fp8(x, dtype)
    if x.dtype.itemsize == 1:  # As on a chip, a NaN loses its sign and gets a full fraction.
        wide = x.astype(dtype)
        return np.where(wide != wide, reinterpret(np.int32(2**31 - 1), dtype), wide)[()]
    nearest = narrow(x, dtype)
    if rounding == "to_nearest_even":
        return nearest
    exact, back = x.astype(np.float64), nearest.astype(np.float64)
    # Counting up through the bits of a float counts away from zero.
    inner = raw(nearest) - (np.abs(back) > np.abs(exact))
    low, high = (reinterpret(bits, dtype) for bits in (inner, inner + 1))
    if rounding == "to_nearest_away":
        tie = exact == (low.astype(np.float64) + high.astype(np.float64)) / 2
        return np.where(tie & (back != exact), high, nearest)[()]
    outwards = {"toward_zero": False, "upward": exact > 0, "downward": exact < 0}[rounding]
    return np.where(outwards & (back != exact), high, low)[()]


def from_integer(x: Value, dtype: DType, rounding: str) -> Value:
    if rounding == "to_nearest_even" and dtype.itemsize >= 4:
        return x.astype(dtype)
    if x.dtype.itemsize < 8:
        return convert(x.astype(np.float64), dtype, rounding)
    high, low = (x >> 32).astype(np.float64), (x & 2**32 - 1).astype(np.float64)
    nearest, error = two_sum(high * 2**32, low)
    if dtype.itemsize < 8:
        return convert(to_odd(nearest, error), dtype, rounding)
    direction = {"toward_zero": -np.sign(nearest), "upward": 1.0, "downward": -1.0}[rounding]
    return np.where(error * direction > 0, np.nextafter(nearest, direction * np.inf), nearest)[()]


def to_tf32(x: Value, rounding: str, saturates: bool, relu: bool) -> Value:
    """The bits of an f32 that is rounded to 10 bits of fraction, in PTX's "rna", "rn" or "rz"."""
    bits = raw(x)
    # What is added carries into the bits that are kept just when the value should round up.
    carry = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[rounding]
    rounded = np.where(np.isfinite(x), bits + carry, bits) & 0xFFFF_E000
    if saturates:
        rounded = np.where(np.isfinite(reinterpret(rounded, x.dtype)), rounded, rounded - 0x2000)
    if relu:
        rounded = np.where(x > 0, rounded, 0)
    if rounding != "rna":  # An H100 does that one on the bits alone, even those of a NaN.
        rounded = np.where(np.isnan(x), 0x7FFF_E000, rounded)
    return rounded.astype(np.int32)[()]


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and exactly what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _split(x: Value) -> tuple[Value, Value]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _exact_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _narrow_fma(a: Value, b: Value, c: Value) -> Value:
    product = a.astype(np.float64) * b.astype(np.float64)  # This is exact.
    return narrow(to_odd(*two_sum(product, c.astype(np.float64))), a.dtype)


def _f32_fma(a: Value, b: Value, c: Value) -> Value:
    """Rounding to f64 and then to f32 goes wrong only if the f64 is halfway between two f32s."""
    wide = np.multiply(a, b, dtype=np.float64) + c
    result = wide.astype(np.float32)
    low_28_bits = raw(wide).astype(np.uint32) << 4
    if low_28_bits.min() == 0 and (may_tie := (low_28_bits == 0) & (wide != result)).any():
        if not may_tie.ndim:
            return _narrow_fma(a, b, c)
        places = np.nonzero(may_tie)
        result[places] = _narrow_fma(*(each[places] for each in np.broadcast_arrays(a, b, c)))
    return result


def fma(a: Value, b: Value, c: Value) -> Value:
    if a.dtype.itemsize < 8:
        return _f32_fma(a, b, c) if a.dtype.itemsize == 4 else _narrow_fma(a, b, c)
    # Dekker's exact product, then the three terms summed with one effective rounding.
    a, b, c = np.broadcast_arrays(a, b, c)
    product, (a1, a0), (b1, b0) = a * b, _split(a), _split(b)
    lost = a1 * b1 - product + a1 * b0 + a0 * b1 + a0 * b0
    total, rest = two_sum(c, product)
    result = total + to_odd(*two_sum(rest, lost))
    finite = np.isfinite(a) & np.isfinite(b)
    ordinary = finite & np.isfinite(c) & (a != 0) & (b != 0)
    result = np.where(ordinary, result, np.where(finite & np.isinf(c), c, product + c))
    # Near the ends of the range the pieces overflow or underflow.
    extreme = ordinary & ~(np.isfinite(result) & (np.abs(product) > 1e-270))
    result[extreme] = [*map(_exact_fma, *(x[extreme].tolist() for x in (a, b, c)))]
    return result[()]


def _extreme(function: Function, zeros: np.ufunc) -> Function:
    """NumPy takes -0.0 and 0.0 to be equal, but IEEE's minimum and maximum order them."""

    def wrapped(a: Value, b: Value) -> Value:
        tie = reinterpret(zeros(raw(a), raw(b)), a.dtype)
        return np.where(a == b, tie, np.asarray(function(a, b)))[()]

    return wrapped


def _number_first(beats: Function) -> Function:
    """Every NaN loses to a number. In `np.fmax` a signalling one may win, on some hosts."""
    return lambda a, b: np.where(beats(a, b) | (b != b), a, b)


def _round_half_away(x: Value) -> Value:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x)


def flush(x: Value) -> Value:
    """A subnormal becomes a zero of the same sign."""
    bits, sign = raw(x), 1 << 8 * x.dtype.itemsize - 1
    is_small = bits & sign - 1 < 1 << ml_dtypes.finfo(x.dtype).nmant
    return reinterpret(np.where(is_small, bits & sign, bits), x.dtype) if is_small.any() else x


def flushing(function: Function) -> Function:
    """PTX's `.ftz`: a subnormal counts as zero, going in and coming out."""
    return lambda *args: flush(function(*map(flush, args)))


# A GPU's are within an ulp or two of these.
_APPROXIMATIONS = {
    "llvm.nvvm.ex2.approx.ftz": flushing(_in_f64(np.exp2)),
    "nvvm.rcp.approx.ftz.f": flushing(np.reciprocal),
}

maximum, minimum = _extreme(np.maximum, np.bitwise_and), _extreme(np.minimum, np.bitwise_or)

_IN_NUMPY = "exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan sinh cosh tanh".split()
_IN_NUMPY += "asin acos atan atan2 asinh acosh atanh".split()
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _IN_NUMPY},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "powf": lambda x, y: np.power(x, y + np.zeros_like(x)),  # NumPy makes `** 0.5` a sqrt.
    "fpowi": np.power,
}

OPERATIONS: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": maximum,
    "arith.minimumf": minimum,
    "arith.maxnumf": _extreme(_number_first(np.greater), np.bitwise_and),
    "arith.minnumf": _extreme(_number_first(np.less), np.bitwise_or),
    "math.absf": np.abs,
    "math.copysign": np.copysign,
    "math.sqrt": np.sqrt,
    "math.fma": fma,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.roundeven": np.rint,
    "math.round": _in_f64(_round_half_away),
    "math.clampf": lambda x, low, high: maximum(minimum(x, high), low),
    "math.isnan": np.isnan,
    "math.isinf": np.isinf,
    "math.isfinite": np.isfinite,
    "math.isnormal": lambda x: np.isfinite(x) & (np.abs(x) >= ml_dtypes.finfo(x.dtype).tiny),
    "math.sincos": lambda x: (OPERATIONS["math.sin"](x), OPERATIONS["math.cos"](x)),
    **{f"math.{name}": _in_f64(function) for name, function in _FUNCTIONS.items()},
    **_APPROXIMATIONS,
}

# What each op adds to a profile's flops. Signs, comparisons and conversions add nothing.
FLOPS = {
    **dict.fromkeys((f"arith.{name}f" for name in ("add", "sub", "mul", "div", "rem")), 1),
    **dict.fromkeys((f"math.{name}" for name in (*_FUNCTIONS, "sqrt")), 1),
    **dict.fromkeys(_APPROXIMATIONS, 1),
    "math.fma": 2,
    "math.sincos": 2,
}


def comparison(predicate: str) -> Function:
    def unordered(a: Value, b: Value) -> Value:
        return (a != a) | (b != b)

    special: dict[str, Function] = {
        "alwaysfalse": lambda a, b: (a == b) & False,
        "alwaystrue": lambda a, b: (a == b) | True,
        "uno": unordered,
        "ord": lambda a, b: ~unordered(a, b),
        "one": lambda a, b: (a < b) | (a > b),
        "une": np.not_equal,
    }
    if predicate in special:
        return special[predicate]
    compare: Function = ORDERS[predicate[1:]]
    return compare if predicate[0] == "o" else lambda a, b: compare(a, b) | unordered(a, b)
