"""Rounding to a number of decimals, which NumPy and Python each do in their own way."""

from __future__ import annotations

from typing import Any

from playground.dtypes import WEAK_FLOAT, DType, f32, f64
from playground.errors import CompileError
from playground.language.arithmetic import where
from playground.language.broadcasting import elementwise
from playground.language.casts import cast
from playground.language.float_parts import ceil, floor, rint
from playground.language.maths import fma, strict_floats
from playground.language.values import Number, Scalar, Value, describe, number_type, source_of

_MOST_DECIMALS = 22  # 10**22 is the greatest power of ten that an f64 holds exactly.


def _require_count(decimals: Any) -> int:
    if isinstance(decimals, Value) or not hasattr(decimals, "__index__"):
        raise CompileError(
            f"the number of decimals must be a compile-time int, but is {describe(decimals)}",
            "use a literal, or an argument annotated pg.Const[int]",
        )
    return int(decimals)


def scaling_type(dtype: DType) -> DType:
    """The dtype in which `np.round` scales a number. An 8-bit float has no room for that."""
    if not dtype.is_float:
        return f64
    return f32 if dtype.bits == 8 else dtype


@elementwise
def numpy_round(a: Number, decimals: object = 0) -> object:
    """`np.round`, which scales by a power of ten, rounds to a whole number, and scales back."""
    kind, count = number_type(a, "round"), _require_count(decimals)
    if kind.dtype.is_integer and count >= 0:
        return a
    if count == 0:
        return rint(a)
    x, scale = cast(a, scaling_type(kind.dtype)), float(f"1e{abs(count)}")
    with strict_floats():
        result = rint(x * scale) / scale if count > 0 else rint(x / scale) * scale
    return Scalar(cast(result, kind.dtype).ir, kind.dtype, kind.weak)


def python_round(number: Any, decimals: object) -> object:
    """`round(number, decimals)`. Python's own numbers are rounded by their exact values."""
    count = _require_count(decimals)
    if isinstance(number, Scalar) and number.type == WEAK_FLOAT:
        return Scalar(_round_double(cast(number, f64), count).ir, f64, weak=True)
    if isinstance(number, Scalar) and source_of(number) == "python" and not number.dtype.is_float:
        return +number if count >= 0 else _round_integer(number, 10 ** min(-count, 20))
    return numpy_round(number, count)


def _round_integer(n: Any, step: int) -> object:
    rest, is_odd = n % step, n // step % 2 == 1
    return n - rest + where((rest > step // 2) | ((rest == step // 2) & is_odd), step, 0)


def _round_double(x: Any, count: int) -> Any:
    """Scaling may make a tie of what was none. The sign of its error then says which way to go."""
    if abs(count) > _MOST_DECIMALS:
        raise CompileError(
            f"round() of a Python float takes from -{_MOST_DECIMALS} to {_MOST_DECIMALS} decimals",
            "use np.round",
        )
    scale = 10.0 ** abs(count)
    with strict_floats():
        scaled = x * scale if count >= 0 else x / scale
        error = fma(x, scale, -scaled) if count >= 0 else fma(-scaled, scale, x)
        is_false_tie = (abs(scaled - rint(scaled)) == 0.5) & (error != 0)
        whole = where(is_false_tie, where(error > 0, ceil(scaled), floor(scaled)), rint(scaled))
        result = whole / scale if count >= 0 else whole * scale
        return where(abs(scaled) < 2.0**53, result, x)
