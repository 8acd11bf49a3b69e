"""Run-time Python ints, which must keep their value or fail, and never wrap in silence.

Each has bounds, which are known while tracing. An int argument is usually within the bounds of an
i32, and then most of what is computed from it fits in an i64 and needs no test. An int whose bounds
pass those of an i64 is *wide*, and has a second word. Its value is `high * 2**64 + u64(low)`.

Nothing is tested until a value is converted. So `(seed * BIG) & MASK` may overflow on the way, and
`(1 << n) - 1` is a u64 even if n is 64.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from playground import dtypes
from playground.dtypes import DType, i64, u64
from playground.ir import intervals
from playground.language import hooks, scope
from playground.language.dialects import arith
from playground.language.operators import COMPARISONS
from playground.language.values import Integer, Scalar, as_scalar, is_weak_scalar, number_type

Bounds = tuple[int, int]  # The least and the greatest value.
Flag = Scalar | bool


class ExactInt(Scalar):
    """An integer whose SSA value is its low 64 bits, with what else is known of it.

    It has no `bounds` if a loop's variable or a strong i64 went into it. It then wraps as an i64
    does. `valid` is false in a thread where a Python int was too large to keep, which leaves only
    the low bits right.
    """

    def __init__(
        self,
        low: ir.Value,
        bounds: Bounds | None,
        high: Integer | None = None,
        valid: Flag = True,
        weak: bool = True,
    ) -> None:
        super().__init__(low, i64, weak)
        self.bounds, self.high, self.valid = bounds, high, valid


def known_bounds(value: object) -> Bounds | None:
    """The bounds of a Python int or of a bool, if they are known."""
    if isinstance(value, ExactInt):
        return value.bounds
    if isinstance(value, int):
        return int(value), int(value)
    return (0, 1) if number_type(value).dtype is dtypes.bool_ else None


def bounds_of(value: object) -> Bounds:
    """The bounds of any integer, which at worst are those of its dtype."""
    return known_bounds(value) or number_type(value).dtype.bounds


def within(bounds: Bounds, dtype: DType) -> bool:
    return intervals.contains(dtype.bounds, bounds)


def hull(a: Bounds, b: Bounds) -> Bounds:
    return min(a[0], b[0]), max(a[1], b[1])


def is_wide(value: object) -> bool:
    return isinstance(value, ExactInt) and not within(bounds_of(value), i64)


def needs_u64(value: object) -> bool:
    """Whether a u64 is sure to hold this integer, and an i64 is not."""
    return within(bounds_of(value), u64) and not within(bounds_of(value), i64)


def holder(*values: object) -> DType:
    """The 64-bit type that is likeliest to hold all these integers."""
    lows, highs = zip(*map(bounds_of, values), strict=True)
    return u64 if min(lows) >= 0 and max(highs) > i64.bounds[1] else i64


def low_word(value: Integer) -> Integer:
    return as_scalar(i64(value)) if isinstance(value, Scalar) else i64.wrap(int(value))


def high_word(value: Integer) -> Integer:
    if isinstance(value, ExactInt) and value.high is not None:
        return value.high
    if not isinstance(value, Scalar):
        return i64.wrap(int(value) >> 64)
    return 0 if bounds_of(value)[0] >= 0 else low_word(value) >> 63


def is_valid(value: Integer) -> Flag:
    if isinstance(value, Scalar):
        return value.valid if isinstance(value, ExactInt) else True
    return int(value).bit_length() < 126


def both(a: Flag, b: Flag) -> Flag:
    """`a & b`, with no op if either is known."""
    if isinstance(a, bool):
        return a and b
    return (b and a) if isinstance(b, bool) else as_scalar(a & b)


def either(a: Flag, b: Flag) -> Flag:
    """`a | b`, with no op if either is known."""
    if isinstance(a, bool):
        return a or b
    return (b or a) if isinstance(b, bool) else as_scalar(a | b)


def fits(value: Integer, dtype: DType) -> Flag:
    """Whether the value is one that `dtype`, which is i64 or u64, can hold."""
    if within(bounds_of(value), dtype):
        return is_valid(value)
    if not isinstance(value, Scalar):
        return False
    return both(is_valid(value), high_word(value) == (low_word(value) >> 63 if dtype is i64 else 0))


def needs_check(value: object, dtype: DType) -> bool:
    """Whether this is a run-time Python int that might not fit in an integer dtype."""
    if isinstance(value, ExactInt) and value.valid is not True:
        return True
    is_int = is_wide(value) or (is_weak_scalar(value) and value.dtype is i64)
    return is_int and not within(bounds_of(value), dtype)


def checked(value: Scalar, dtype: DType, unless: Flag = False) -> Scalar:
    """The int as a strong 64-bit number, after testing that it fits in the integer `dtype`."""
    held = holder(value) if dtype.bits < 64 or holder(value) is u64 else dtype
    number, (low, high) = Scalar(value.ir, held), bounds_of(value)
    if not needs_check(value, dtype):
        return number

    def require(test: Flag, subject: str, *numbers: Integer) -> None:
        _require(either(test, unless), subject, dtype, *numbers)

    if within((low, high), u64):
        require(is_valid(value), "a Python int that needs more than 64 bits")
    else:
        has_one_word = fits(value, i64)
        if is_wide(value) and u64 in (dtype, held):
            has_one_word = either(has_one_word, fits(value, u64))
        require(has_one_word, "a Python int that needs 64 bits or more")
    if not (value.type.weak or is_wide(value)):
        return number
    if held is u64 and low < 0:
        require(high_word(value) >= 0, "the Python int {0}", number)
        return number
    inside = both(
        max(low, held.bounds[0]) >= dtype.bounds[0] or number >= dtype.bounds[0],
        min(high, held.bounds[1]) <= dtype.bounds[1] or number <= dtype.bounds[1],
    )
    if held is i64:
        require(inside, "the Python int {0}", number)
    elif inside is not True:  # A message's numbers are signed, so the last digit goes apart.
        require(inside, "the Python int {0}{1}", number // 10, number % 10)
    return number


def require_valid(value: Integer) -> None:
    """Fail in a thread where the int was too large to keep."""
    _require(is_valid(value), "a Python int that needs more than 64 bits", holder(value))


def _require(test: Flag, subject: str, dtype: DType, a: Integer = 0, b: Integer = 0) -> None:
    if test is not True and scope.current():
        hooks.require(
            [dtypes.bool_(test).ir, i64(a).ir, i64(b).ir],
            "assert",
            f"{subject} does not fit in {dtype}, the type that it takes here",
            f"cast the other side to a wider type, or write pg.{dtype}(...) around it to wrap it",
        )


def compare(symbol: str, a: Integer, b: Integer) -> Scalar:
    """Compare any two integers by their high words, or if those are equal by their low ones."""
    for each in (a, b):
        if isinstance(each, Scalar):
            require_valid(each)
    function = COMPARISONS[symbol].function
    if not all(isinstance(each, Scalar) or is_valid(each) for each in (a, b)):
        return as_scalar(
            dtypes.bool_(function(*(0 if isinstance(n, Scalar) else n for n in (a, b))))
        )
    high_a, high_b = i64(high_word(a)), i64(high_word(b))
    by_low = function(u64(a), u64(b))
    return as_scalar(arith.select(high_a == high_b, by_low, function(high_a, high_b)))


def word_types(bounds: Bounds) -> list[DType]:
    """The types of the SSA values that carry an int with these bounds out of a branch."""
    return [i64] if within(bounds, i64) else [i64, i64, dtypes.bool_]


def to_words(value: Integer, bounds: Bounds) -> list[ir.Value]:
    if within(bounds, i64):
        return [i64(value).ir]
    return [i64(value).ir, i64(high_word(value)).ir, dtypes.bool_(is_valid(value)).ir]


def from_words(words: Iterator[ir.Value], bounds: Bounds) -> ExactInt:
    if within(bounds, i64):
        return ExactInt(next(words), bounds)
    low, high, valid = next(words), next(words), next(words)
    return ExactInt(low, bounds, Scalar(high, i64), Scalar(valid, dtypes.bool_))


def select(test: Flag, a: Integer, b: Integer, bounds: Bounds | None = None) -> ExactInt:
    """`a if test else b` for two ints whose bounds are known. `bounds` are the result's."""
    bounds = bounds or hull(bounds_of(a), bounds_of(b))
    if not isinstance(test, Scalar):
        return from_words(iter(to_words(a if test else b, bounds)), bounds)
    pairs = zip(to_words(a, bounds), to_words(b, bounds), strict=True)
    return from_words(iter([arith.select(test, x, y).ir for x, y in pairs]), bounds)
