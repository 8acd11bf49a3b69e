"""Sequences that are looped over at run time, and how to count a range's items without overflow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from playground import dtypes
from playground.errors import CompileError
from playground.ir import intervals
from playground.ir.intervals import Interval
from playground.language import checks, scope
from playground.language.arithmetic import maximum, minimum, where
from playground.language.casts import cast, integer
from playground.language.tensors import Tensor
from playground.language.threads import RuntimeRange
from playground.language.values import Integer, Scalar, as_scalar, with_source

_LEAST, _GREATEST = dtypes.i64.bounds
_COUNT_IN_I64 = "a range counts in i64: loop over a smaller range, and add the rest inside the loop"


class Bounds(NamedTuple):
    """A counter that rises from `start` by `step` while it is below `stop`, and never wraps.

    All three are i64, or all three are u64.
    """

    start: Scalar
    stop: Scalar
    step: Scalar

    @contextmanager
    def iteration(self, counter: Scalar) -> Iterator[Scalar]:
        """The counter as an i64. Its interval is known to the loops that are traced inside."""
        known = scope.require_kernel("a loop").intervals
        known[counter.ir] = _interval(self.start)[0], _interval(self.stop)[1] - 1
        try:
            yield cast(counter, dtypes.i64)
        finally:
            del known[counter.ir]


@dataclass(frozen=True, eq=False)
class Counted:
    """A sequence that is looped over at run time: `item(k)` for each k in `steps`."""

    steps: range | RuntimeRange
    item: Callable[[Integer], object] = lambda k: k

    @classmethod
    def over(cls, value: object) -> Counted | None:
        """`value` as a counted sequence, or None if a loop over it must be unrolled."""
        if isinstance(value, Tensor):
            return cls(RuntimeRange(0, value.shape[0]), value.__getitem__)
        if isinstance(value, range | RuntimeRange):
            return cls(value)
        return value if isinstance(value, Counted) else None

    def __pg_examples__(self) -> list[object]:
        return [enumerate(()), zip(strict=False), reversed(())]

    def from_zero(self) -> Counted:
        """The same items, counted 0, 1, 2..."""
        if isinstance(self.steps, RuntimeRange) and _is_from_zero(self.steps):
            return self
        return _first(_count(self.steps), self._nth)

    def reversed(self) -> Counted:
        count = _count(self.steps)
        last = _wrapped(count)
        return _first(count, lambda k: self._nth(last - 1 - k))

    def with_bounds(self) -> tuple[Counted, Bounds]:
        """The same items, and the bounds of a loop whose counter gives them."""
        steps = self.steps
        given = steps.start, steps.stop, steps.step
        (least_start, _), (_, greatest_stop), (least_step, greatest_step) = map(_interval, given)
        if least_step > 0 and all(map(_fits, given)):
            if greatest_stop - 1 + greatest_step <= _GREATEST:
                return self, Bounds(*(cast(bound, dtypes.i64) for bound in given))
            if least_start >= 0:
                # The step after the last item may pass the greatest i64, but not the greatest u64.
                return self, Bounds(*map(_unsigned, (given[0], maximum(given[1], 0), given[2])))
        return self.from_zero().with_bounds()

    def _nth(self, k: Integer) -> object:
        if _is_from_zero(self.steps):
            return self.item(k)
        # The product may wrap, but the item is an i64, so the sum wraps back.
        return self.item(_wrapped(self.steps.start) + k * _wrapped(self.steps.step))


def range_bound(bound: object) -> Integer:
    """An argument of `range`, as an int or an i64."""
    number = integer(bound, "a bound of range()")
    if isinstance(bound, Scalar) and bound.dtype is dtypes.u64:
        checks.require(number >= 0, "assert", "a bound of range() is 2**63 or more", _COUNT_IN_I64)
    return with_source(number, "python")


def length(steps: RuntimeRange) -> Integer:
    count = _count(steps)
    if _is_u64(count):
        message = "this range has 2**63 items or more, which is too many for len()"
        checks.require(count <= _GREATEST, "assert", message, "use a shorter range")
    return _integer(maximum(_wrapped(count), 0))


def zipped(sequences: Sequence[Counted], strict: bool) -> Counted:
    """`zip` of sequences that are counted from zero."""
    counts = [each.steps.stop for each in sequences]
    if strict:
        for a, b in pairwise(maximum(count, 0) for count in counts):
            message = "zip() is strict, but is given sequences of {0} and {1} items"
            checks.require(a == b, "assert", message, "pass sequences of one length", a, b)
    steps = RuntimeRange(0, _integer(reduce(minimum, counts)))
    return Counted(steps, lambda k: tuple(each.item(k) for each in sequences))


def _first(count: Integer, item: Callable[[Integer], object]) -> Counted:
    """The first `count` items. No loop can finish 2**63 iterations, so no more are counted."""
    if isinstance(count, int) or _is_u64(count):
        count = _wrapped(_integer(minimum(count, _GREATEST)))
    return Counted(RuntimeRange(0, count), item)


def _count(steps: range | RuntimeRange) -> Integer:
    """How many items a range has: a u64 if that may be 2**63 or more, and at most 0 if none."""
    start, stop, step = steps.start, steps.stop, steps.step
    if isinstance(steps, range):
        _require_fit(*steps[:1], *steps[-1:])
        return max(-((steps.start - steps.stop) // steps.step), 0)
    _require_fit(start, stop, step)
    if _is_from_zero(steps):
        return stop
    checks.require(step != 0, "assert", "the step of range() is zero", "use a step of 1 or more")
    (a, b), (c, d) = _interval(start), _interval(stop)
    if max(d - a, b - c) <= _GREATEST and _interval(step)[0] > _LEAST:
        distance = where(step > 0, stop - start, start - stop)
        count = maximum((distance - 1) // maximum(abs(step), 1) + 1, 0)
    else:
        # The distance between two i64s always fits in a u64, and so does the size of a step.
        low, high = where(step > 0, start, stop), where(step > 0, stop, start)
        size = dtypes.u64(abs(step)) if isinstance(step, Scalar) else abs(step)
        distance = _unsigned(high) - _unsigned(low)
        count = where(low < high, (distance - 1) // maximum(size, 1) + 1, _unsigned(0))
    return _integer(where(step == 0, 0, count))


def _is_from_zero(steps: range | RuntimeRange) -> bool:
    start, step = steps.start, steps.step
    return isinstance(start, int) and isinstance(step, int) and (start, step) == (0, 1)


def _interval(number: Integer) -> Interval:
    if isinstance(number, int):
        return number, number
    return intervals.estimate(number.ir, scope.require_kernel("a range").intervals)


def _fits(number: Integer) -> bool:
    return isinstance(number, Scalar) or _LEAST <= number <= _GREATEST


def _require_fit(*numbers: Integer) -> None:
    for number in numbers:
        if not _fits(number):
            raise CompileError(
                f"this range uses {number}, which does not fit in i64", _COUNT_IN_I64
            )


def _is_u64(number: Integer) -> bool:
    return isinstance(number, Scalar) and number.dtype is dtypes.u64


def _integer(number: object) -> Integer:
    return number if isinstance(number, int) else as_scalar(number)


def _wrapped(number: Integer) -> Integer:
    """The i64 that has the same low 64 bits."""
    return dtypes.i64.wrap(number) if isinstance(number, int) else cast(number, dtypes.i64)


def _unsigned(number: object) -> Scalar:
    """The u64 that has the same bits as an i64."""
    return cast(cast(number, dtypes.i64), dtypes.u64)
