"""What each of MLIR's integer ops computes, on NumPy scalars and arrays, exact in every bit.

The simulator, the count of a launch's work and the sizing of shared memory all use this one table.
MLIR's integers have no sign: here an i1 is a bool, and every other integer has a signed dtype.

The simulator computes inactive lanes too, so no function of the table may fail on any input. Where
MLIR leaves a result undefined, such as a shift by the whole width, it is whatever NumPy gives.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

# A NumPy scalar or array. The stubs cannot type arithmetic whose dtypes are known only at run time.
Value = Any
Function = Callable[..., Value]

# The unsigned dtype of each size in bytes.
RAW: dict[int, np.dtype] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def reinterpret(value: Value, dtype: np.dtype) -> Value:
    # By way of an array, because ml_dtypes' scalars do not all have `view`.
    return np.asarray(value).view(dtype)[()]


def raw(value: Value) -> Value:
    """The bits of a value, as an unsigned integer."""
    return reinterpret(value, RAW[value.dtype.itemsize])


def signed(x: Value) -> Value:
    """As a signed number, an i1 that is set is -1."""
    return -x.astype(np.int8) if x.dtype.kind == "b" else x


def _width(x: Value) -> int:
    return int(8 * x.dtype.itemsize)


def _unsigned(function: Function) -> Function:
    return lambda *args: reinterpret(function(*map(raw, args)), args[0].dtype)


def _exactly(function: Function) -> Function:
    """For the rare ops that need more than 64 bits on the way: Python's integers have them."""

    def wrapped(*args: Value) -> Value:
        bits = _width(args[0])
        each = np.frompyfunc(lambda *xs: function(bits, *xs) % (1 << bits), len(args), 1)
        result = np.asarray(each(*(np.asarray(x).astype(object) for x in args)), np.uint64)
        return result.astype(args[0].dtype)[()]

    return wrapped


def divide(a: Value, b: Value) -> Value:
    return (a - np.fmod(a, b)) // b


def _divide_up(a: Value, b: Value) -> Value:
    return a // b + (a % b != 0).astype(a.dtype)


def _count_ones(x: Value) -> Value:
    return np.bitwise_count(raw(x)).astype(x.dtype)


def _leading_zeros(x: Value) -> Value:
    smeared = raw(x)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return _count_ones(~smeared).astype(x.dtype)


def _power(bits: int, base: int, exponent: int) -> int:
    if exponent < 0:
        return int(base ** (-exponent % 2)) if abs(base) == 1 else 0
    return pow(base, exponent, 1 << bits)


def _reverse(group: int) -> Function:
    """Reverse the order of the bits, or of the bytes."""

    def reverse(x: Value) -> Value:
        result = x ^ x
        for start in range(0, _width(x), group):
            result = result | (x >> start & (1 << group) - 1) << _width(x) - group - start
        return result

    return _unsigned(reverse)


def funnel_shift(high: Value, low: Value, by: Value, left: bool) -> Value:
    """Shift two unsigned words as one, by up to a word. Going left keeps the high one."""
    down = _width(low) - by if left else by
    return high << _width(low) - down | low >> down


def _funnel(left: bool) -> Function:
    return _unsigned(lambda high, low, by: funnel_shift(high, low, by % _width(by), left))


_EXACT: dict[str, Callable[[int, int], int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
}


def _clamp(number: int, bits: int, is_signed: bool) -> int:
    low = -(1 << bits - 1) if is_signed else 0
    return min(max(number, low), low + (1 << bits) - 1)


def _saturating(name: str, is_signed: bool) -> Function:
    function = _exactly(lambda bits, a, b: _clamp(_EXACT[name](a, b), bits, is_signed))
    return function if is_signed else _unsigned(function)


def _with_overflow(name: str, is_signed: bool) -> Function:
    def overflows(bits: int, a: int, b: int) -> bool:
        return _clamp(exact := _EXACT[name](a, b), bits, is_signed) != exact

    flag = _exactly(overflows) if is_signed else _unsigned(_exactly(overflows))
    return lambda a, b: (OPERATIONS[f"arith.{name}i"](a, b), flag(a, b) != 0)


def high_half(a: Value, b: Value) -> Value:
    """The bits of the product that do not fit in the operands' dtype."""
    if a.dtype.itemsize < 8:
        product = np.multiply(a, b, dtype=f"{a.dtype.kind}{2 * a.dtype.itemsize}")
        return (product >> _width(a)).astype(a.dtype)
    # Long multiplication with 32-bit digits, of which only the high ones have a sign.
    (a1, a0), (b1, b0) = ((x >> 32, x & 0xFFFF_FFFF) for x in (a, b))
    middle = a1 * b0 + (raw(a0 * b0) >> 32).astype(a.dtype)
    return a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFF_FFFF) >> 32)


OPERATIONS: dict[str, Function] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": _unsigned(np.right_shift),
    "arith.divsi": divide,
    "arith.divui": _unsigned(np.floor_divide),
    "arith.floordivsi": np.floor_divide,
    "arith.ceildivsi": _divide_up,
    "arith.ceildivui": _unsigned(_divide_up),
    "arith.remsi": np.fmod,
    "arith.remui": _unsigned(np.remainder),
    "arith.maxsi": np.maximum,
    "arith.minsi": np.minimum,
    "arith.maxui": _unsigned(np.maximum),
    "arith.minui": _unsigned(np.minimum),
    "arith.addui_extended": lambda a, b: (a + b, raw(a + b) < raw(a)),
    "arith.mulsi_extended": lambda a, b: (a * b, high_half(a, b)),
    "arith.mului_extended": lambda a, b: (a * b, _unsigned(high_half)(a, b)),
    "math.absi": np.abs,
    "math.ctpop": _count_ones,
    "math.ctlz": _leading_zeros,
    "math.cttz": lambda x: _count_ones(~x & x - 1),
    "math.ipowi": _exactly(_power),
    "llvm.intr.bitreverse": _reverse(1),
    "llvm.intr.bswap": _reverse(8),
    "llvm.intr.fshl": _funnel(left=True),
    "llvm.intr.fshr": _funnel(left=False),
    **{
        f"llvm.intr.{sign}{name}.sat": _saturating(name, sign == "s")
        for sign in "su"
        for name in ("add", "sub")
    },
    **{
        f"llvm.intr.{sign}{name}.with.overflow": _with_overflow(name, sign == "s")
        for sign in "su"
        for name in _EXACT
    },
}

# Where one bit does not behave as the lowest bit of a sign-extended byte.
_ON_ONE_BIT: dict[str, Function] = {
    **{name: OPERATIONS[name] for name in ("arith.andi", "arith.ori", "arith.xori")},
    "arith.mului_extended": lambda a, b: (a & b, a & ~a),
    "math.ctpop": lambda x: x,
    "math.ctlz": np.logical_not,
    "math.cttz": np.logical_not,
}


def on_one_bit(name: str) -> Function:
    def by_way_of_bytes(*args: Value) -> Value:
        result = OPERATIONS[name](*map(signed, args))
        return tuple(x & 1 != 0 for x in result) if isinstance(result, tuple) else result & 1 != 0

    return _ON_ONE_BIT.get(name, by_way_of_bytes)


ORDERS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def comparison(predicate: str) -> Function:
    compare: Function = ORDERS[predicate[-2:]]
    if predicate in ("eq", "ne"):
        return compare
    view = raw if predicate[0] == "u" else signed
    return lambda a, b: compare(view(a), view(b))


# How each cast between integer types reads its operand, before it is resized.
CASTS: dict[str, Function] = {
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast", "llvm.ptrtoint"), signed),
    **dict.fromkeys(("arith.extui", "arith.index_castui", "llvm.inttoptr"), raw),
}


def resize(x: Value, dtype: np.dtype) -> Value:
    """Keep the low bits that `dtype` has room for, or extend as the sign of `x`'s dtype says."""
    return x & 1 != 0 if dtype.kind == "b" else x.astype(dtype, copy=False)


def without_overflow(name: str, *operands: int) -> int:
    """A signed op or a cast on Python's integers, where a huge size cannot wrap to a small one."""
    if name in CASTS:
        return operands[0]
    a, b = operands
    if name in ("arith.shli", "arith.shrsi"):
        b = min(max(b, 0), 64)
    if name == "arith.floordivsi" and b == 0:
        return 0
    return int(OPERATIONS[name](a, b, dtype=object))
