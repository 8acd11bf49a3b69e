"""A run-time Python int beside an integer that has a dtype, as in `x_u32 + n`.

The int takes that dtype, so it must fit. But `+`, `-`, `*`, `&`, `|` and `^` need only its low
bits, and they are also right whenever their exact result fits: a u32 of 10, plus -3, is 7.
"""

from __future__ import annotations

from functools import partial
from typing import TypeVar

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.language import exact_arithmetic, exact_ints, scope
from playground.language.broadcasting import each_element
from playground.language.dialects import scf
from playground.language.exact_ints import ExactInt, Flag
from playground.language.tiles import Tile
from playground.language.values import (
    Element,
    Integer,
    Scalar,
    as_scalar,
    is_number,
    number_type,
    require_integer,
)

_Operand = TypeVar("_Operand")

_NEED_LOW_BITS = ("+", "-", "*", "&", "|", "^")


def may_not_fit(value: object, dtype: DType) -> bool:
    """Whether this is a run-time Python int that an integer `dtype` might not hold."""
    is_int = isinstance(value, Scalar) and value.type.weak and not value.dtype.is_float
    return is_int and dtype.is_integer and exact_ints.needs_check(value, dtype)


def convert(symbol: str, a: _Operand, b: _Operand) -> tuple[_Operand | Scalar, _Operand | Scalar]:
    """The operands of `a <symbol> b`. Where the rule above applies, the int is given its dtype."""
    if symbol in _NEED_LOW_BITS:
        if _applies(a, b):
            return a, _converted(symbol, a, b, as_scalar(b), _dtype_of(a))
        if _applies(b, a):
            return _converted(symbol, a, b, as_scalar(a), _dtype_of(b)), b
    return a, b


def _dtype_of(value: object) -> DType:
    return value.dtype if isinstance(value, Tile) else number_type(value).dtype


def _applies(typed: object, n: object) -> bool:
    """Whether the rule applies to these operands.

    Beside a tile it costs a branch, so it is kept for unsigned tiles, where -1 does not fit. Beside
    an i64 the test waits until the result is used: see exact_arithmetic.py.
    """
    if isinstance(typed, Tile):
        return typed.dtype.is_unsigned and may_not_fit(n, typed.dtype)
    if not is_number(typed) or isinstance(typed, Element) or _dtype_of(typed) is dtypes.i64:
        return False
    return may_not_fit(n, _dtype_of(typed))


def _converted(symbol: str, a: object, b: object, n: Scalar, dtype: DType) -> Scalar:
    # `&` with an unsigned number always fits. And a loop's variable has only the bits of `1 << 63`.
    is_plain_word = dtype is dtypes.u64 and not isinstance(n, ExactInt)
    if (symbol == "&" and dtype.is_unsigned) or (symbol in ("|", "^") and is_plain_word):
        return as_scalar(dtype(n))
    if not (isinstance(a, Tile) or isinstance(b, Tile)):
        require_exact(symbol, n, dtype, a, b)
    elif scope.require_kernel("a tile").checked:  # Even with no test in it, the branch would cost.
        does_not_fit = ~dtypes.bool_(_is_inside(n, dtype))
        with ir.InsertionPoint(scf.IfOp(does_not_fit).then_block):
            each_element(partial(require_exact, symbol, n, dtype), [a, b])
            scf.yield_([])
    return as_scalar(dtype(n))


def require_exact(symbol: str, n: Scalar, dtype: DType, a: object, b: object) -> None:
    """Fail unless `dtype` holds the Python int `n`, which is `a` or `b`, or the exact result."""
    result = exact_arithmetic.operate(symbol, _as_python_int(a), _as_python_int(b))
    exact_ints.checked(n, dtype, unless=_is_inside(result, dtype))


def _as_python_int(value: object) -> Integer:
    """The same value, with bounds, so that arithmetic on it is exact."""
    if not isinstance(value, Scalar):
        return require_integer(value, "an operand")
    if exact_ints.known_bounds(value):
        return value
    high = 0 if value.dtype is dtypes.u64 else None
    return ExactInt(dtypes.i64(value).ir, value.dtype.bounds, high, exact_ints.is_valid(value))


def _is_inside(value: Scalar, dtype: DType) -> Flag:
    if dtype is dtypes.u64:
        return exact_ints.fits(value, dtype)
    word = dtypes.i64(value)
    is_unchanged = dtypes.i64(dtype(word)) == word
    return exact_ints.both(exact_ints.fits(value, dtypes.i64), is_unchanged)
