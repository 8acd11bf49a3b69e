"""Operators on run-time Python ints. exact_ints.py says how such an int is held.

The low word is always what the same operator gives on i64s. This module adds the result's bounds,
and for a wide result its high word.
"""

from __future__ import annotations

import itertools

from playground import dtypes
from playground.dtypes import DType, i64, u64
from playground.language.casts import cast
from playground.language.dialects import arith, math
from playground.language.exact_ints import (
    Bounds,
    ExactInt,
    Flag,
    both,
    bounds_of,
    fits,
    high_word,
    holder,
    is_valid,
    is_wide,
    known_bounds,
    low_word,
    needs_u64,
    require_valid,
    select,
    within,
)
from playground.language.operators import BINARY
from playground.language.values import Integer, Scalar, as_scalar

# The low bits of these operators' results depend only on the low bits of their operands.
_MODULAR = ("+", "-", "*", "&", "|", "^", "<<")
_HUGE = 2**256  # Bounds stop growing here, far beyond any value that two words can hold.


def operate(symbol: str, a: Integer, b: Integer, weak: bool = True) -> Scalar:
    """`a <symbol> b` in i64, where a Python int is among the operands."""
    if symbol == "%" and isinstance(b, int) and b > 0 and b.bit_count() == 1:
        symbol, b = "&", b - 1
    right = _strong(b, i64) if symbol in ("<<", ">>", "**") else b
    if not (weak and known_bounds(a) and known_bounds(b)):
        return _in_64_bits(symbol, a, right, weak)
    bounds = _bounds(symbol, bounds_of(a), bounds_of(b))
    if symbol == ">>" and is_wide(a) and not needs_u64(a):
        return _shift_both_words(a, right, bounds)
    if symbol not in _MODULAR:
        return _on_whole_values(symbol, a, right, bounds)
    low = BINARY[symbol].function(low_word(a), right if symbol == "<<" else low_word(b))
    if within(bounds, i64):
        return ExactInt(low.ir, bounds)
    if within(bounds, u64):
        return ExactInt(low.ir, bounds, 0)
    high, valid = _high_word(symbol, a, right, low)
    if max(map(abs, bounds)) >= 2**126:  # The next sum must not overflow the high word.
        least = 0 if bounds[0] >= 0 else -(2**62)
        valid = both(valid, (high >= least) & (high < 2**62))
    return ExactInt(low.ir, bounds, high, valid)


def unary(symbol: str, value: Scalar) -> Scalar:
    """`-`, `+`, `~` or `abs` of a Python int, or of a bool that counts as one."""
    if symbol == "-":
        return operate("-", 0, value)
    if symbol == "~":
        return operate("^", value, -1)
    bounds = known_bounds(value)
    if bounds is None:
        return value if symbol == "+" else Scalar(math.absi(cast(value, i64)).ir, i64, weak=True)
    if symbol == "+" or bounds[0] >= 0:
        return select(True, value, value)
    sizes = 0, max(map(abs, bounds))
    if within(bounds, i64):
        return ExactInt(math.absi(i64(value)).ir, sizes, 0)
    return select(value < 0, -value, value, sizes)


def extreme(name: str, a: Integer, b: Integer) -> Scalar:
    """The "min" or the "max" of two ints whose bounds are known."""
    low, high = map(min if name == "min" else max, bounds_of(a), bounds_of(b))
    if needs_u64(a) or needs_u64(b):
        return select(a < b if name == "min" else a > b, a, b, (low, high))
    # A plain op, which the host can also work out for the size of a shared buffer.
    result = getattr(arith, name + "si")(cast(a, i64), cast(b, i64))
    return ExactInt(result.ir, (max(low, i64.bounds[0]), min(high, i64.bounds[1])))


def _strong(value: Integer, dtype: DType) -> Integer:
    """A constant stays one, for the operators that have a quicker form for constants."""
    return cast(value, dtype) if isinstance(value, Scalar) else value


def _in_64_bits(symbol: str, a: Integer, b: Integer, weak: bool) -> Scalar:
    """The result wraps as an i64 does. An operand that does not fit is an error, unless masked."""
    function = BINARY[symbol].function
    if symbol not in _MODULAR:
        return Scalar(function(cast(a, i64), _strong(b, i64)).ir, i64, weak)
    left, right = (low_word(each) if isinstance(each, Scalar) else each for each in (a, b))
    low = function(left, right)
    masks = [known_bounds(each) for each in (a, b) if symbol == "&"]
    is_masked = any(mask and within(mask, i64) and mask[0] >= 0 for mask in masks)
    valid = is_masked or both(fits(a, i64), symbol == "<<" or fits(b, i64))
    return Scalar(low.ir, i64, weak) if valid is True else ExactInt(low.ir, None, None, valid, weak)


def _bounds(symbol: str, a: Bounds, b: Bounds) -> Bounds:
    """Bounds on the exact result."""
    largest = max(map(abs, a))
    if symbol == "&" and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if symbol in ("&", "|", "^"):
        top = 1 << max(max(n, ~n).bit_length() for n in (*a, *b))
        return (0 if min(a[0], b[0]) >= 0 else -top), top - 1
    if symbol == "%":
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if symbol == "//" and b[0] <= 0:
        return -largest, largest
    if symbol == "**":
        top = min(max(largest, 1) ** min(max(b[1], 0), 256), _HUGE)
        return (0 if a[0] >= 0 else -top), top
    if symbol in ("<<", ">>"):
        b = min(max(b[0], 0), 512), min(max(b[1], 0), 512)
    corners = [BINARY[symbol].function(x, y) for x, y in itertools.product(a, b)]
    low, high = min(corners), max(corners)
    if max(-low, high) > _HUGE:
        return (0 if low >= 0 else -_HUGE), _HUGE
    return low, high


def _high_word(symbol: str, a: Integer, b: Integer, low: Scalar) -> tuple[Scalar, Flag]:
    """The high word of a modular operator's result, and whether it is valid."""
    if symbol == "*":
        dtype = holder(a, b)
        multiply = arith.mului_extended if dtype is u64 else arith.mulsi_extended
        return i64(multiply(dtype(a), dtype(b))[1]), both(fits(a, dtype), fits(b, dtype))
    if symbol == "<<":
        dtype = holder(a)
        valid = both(fits(a, dtype), (b <= 64) | (low_word(a) == 0))
        return i64(dtype(a) >> dtypes.u32(64 - b)), valid
    high = BINARY[symbol].function(i64(high_word(a)), high_word(b))
    if symbol == "+":
        high += u64(low) < u64(a)
    elif symbol == "-":
        high -= u64(a) < u64(b)
    return as_scalar(high), both(is_valid(a), is_valid(b))


def _shift_both_words(a: Integer, count: Integer, bounds: Bounds) -> ExactInt:
    """`a >> count` for a wide int."""
    require_valid(a)
    high = i64(high_word(a))
    new_high = high >> count
    beyond = i64(count) - 64
    # Each of these two is chosen only where its counts, which are wrapped to u32, are in range.
    from_both = i64(u64(a) >> dtypes.u32(count)) | high << dtypes.u32(-beyond)
    from_high = high >> dtypes.u32(arith.minsi(beyond, 64))
    low = arith.select(beyond < 0, from_both, from_high)
    return ExactInt(low.ir, bounds, None if within(bounds, i64) else new_high)


def _on_whole_values(symbol: str, a: Integer, b: Integer, bounds: Bounds) -> ExactInt:
    """`//`, `%`, `>>` and `**`, whose operands must fit in 64 bits."""
    operands = (a, b) if symbol in ("//", "%") else (a,)
    dtype = holder(*operands) if any(map(needs_u64, operands)) else i64
    x = cast(a, dtype)
    if symbol in ("//", "%"):
        b = _strong(b, dtype)
    elif dtype is u64 and isinstance(b, Scalar):
        b = Scalar(b.ir, i64, weak=True)  # A strong i64 cannot stand beside a u64.
    low = BINARY[symbol].function(x, b)
    if within(bounds, i64):
        return ExactInt(low.ir, bounds)
    if symbol == "**":
        return _power(a, x, b, low, bounds)
    if dtype is u64:
        return ExactInt(low.ir, bounds, 0)
    # Only -2**63 // -1 overflows, and it gives 2**63.
    return ExactInt(low.ir, bounds, (low >> 63) + ((x == i64.bounds[0]) & (b == -1)))


def _power(base: Integer, x: Scalar, exponent: Integer, low: Scalar, bounds: Bounds) -> ExactInt:
    if isinstance(base, int) and base == 2:  # 2**64 is kept too, for the sake of 2**n - 1.
        return ExactInt(low.ir, bounds, i64(exponent == 64), exponent <= 64)
    # A result that has wrapped is far from the power in floats, however roughly that is rounded.
    result = u64(low) if bounds[0] >= 0 else low
    estimate = abs(dtypes.f32(x)) ** dtypes.f32(exponent)
    is_near = abs(estimate - abs(dtypes.f32(result))) < 2.0**60
    has_sign = bounds[0] >= 0 or (low < 0) == ((x < 0) & (exponent % 2 == 1))
    return ExactInt(low.ir, bounds, high_word(result), both(is_near, has_sign))
