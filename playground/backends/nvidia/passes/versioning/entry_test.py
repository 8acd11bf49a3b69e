"""Builds the test in front of a loop, in arithmetic on i64s that is never trusted if it wraps.

If a sum or a product might not fit, the test also demands that its parts are small. A loop with
numbers too large for that runs its checked copy, which is always right.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith

from playground.backends.nvidia.passes.versioning.affine import (
    Affine,
    Symbol,
    interval_of_product,
    interval_of_quotient,
)
from playground.backends.nvidia.passes.versioning.invariants import Invariants
from playground.dtypes import i64
from playground.ir import edit
from playground.ir.intervals import Interval, contains

# Invariant conditions, each with the answer that it has under the branches around a check.
Path = tuple[tuple[ir.Value, bool], ...]


class _Number(NamedTuple):
    value: ir.Value
    interval: Interval


class EntryTest:
    def __init__(self, invariants: Invariants) -> None:
        self._invariants = invariants
        # For each path, the least constant with which each sum of symbols must be at least 0.
        self._required: dict[Path, dict[Affine, int]] = {}
        self._numbers: dict[Symbol, _Number] = {}
        self._no_overflow: list[ir.Value] = []

    def require(self, inequalities: Iterable[Affine], path: Path) -> None:
        """Demand invariant inequalities, unless `path` shows that their check is not reached."""
        for inequality in inequalities:
            least, terms = self._required.setdefault(path, {}), Affine(0, inequality.terms)
            least[terms] = min(inequality.constant, least.get(terms, inequality.constant))

    @property
    def always_passes(self) -> bool:
        return not self._required

    def build(self) -> ir.Value:
        tests = []
        for path, least in self._required.items():
            holds = _all(self._at_least(terms, -constant) for terms, constant in least.items())
            for condition, answer in path:
                is_avoided = self._invariants.build(condition)
                if answer:
                    is_avoided = arith.xori(is_avoided, edit.integer(1, 1))
                holds = arith.ori(holds, is_avoided)
            tests.append(holds)
        return _all([*self._no_overflow, *tests])

    def _at_least(self, terms: Affine, least: int) -> ir.Value:
        value, (low, high) = self._sum(terms)
        if low < least <= high:
            return edit.compare("sge", value, least)
        return edit.integer(least <= low, 1)

    def _sum(self, number: Affine) -> _Number:
        parts = [(self._symbol(symbol), factor) for symbol, factor in number.terms]
        if not contains(i64.bounds, _interval_of_sum(number.constant, parts)):
            room = max(i64.bounds[1] - abs(number.constant), 0)
            limit = room // (sum(abs(factor) for _, factor in parts) or 1)
            if limit == 0:
                self._no_overflow.append(edit.integer(0, 1))
                return _Number(edit.integer(0), (0, 0))
            # One width for most numbers lets LLVM merge their tests.
            bits = min(limit.bit_length() - 1, 48)
            parts = [(self._narrowed(part, bits), factor) for part, factor in parts]
        total = edit.integer(i64.wrap(number.constant))
        for part, factor in parts:
            total = arith.addi(total, arith.muli(part.value, edit.integer(i64.wrap(factor))))
        return _Number(total, _interval_of_sum(number.constant, parts))

    def _narrowed(self, number: _Number, bits: int) -> _Number:
        """Demand that a number is at least -2**bits, and below 2**bits."""
        (low, high), limit = number.interval, 1 << bits
        if low < -limit:
            self._no_overflow.append(edit.compare("sge", number.value, -limit))
        if high >= limit:
            self._no_overflow.append(edit.compare("slt", number.value, limit))
        low, high = (max(-limit, min(end, limit - 1)) for end in (low, high))
        return _Number(number.value, (low, high))

    def _symbol(self, symbol: Symbol) -> _Number:
        if symbol not in self._numbers:
            if symbol.operation:
                self._numbers[symbol] = self._operation(symbol)
            else:
                self._numbers[symbol] = _Number(self._invariant(symbol), symbol.interval)
        return self._numbers[symbol]

    def _invariant(self, symbol: Symbol) -> ir.Value:
        if symbol.value is None:
            axis = {"dimension": ir.Attribute.parse(f"#gpu<dim {symbol.axis}>")}
            value = ir.Operation.create("gpu.block_dim", [ir.IndexType.get()], [], axis).result
            return edit.as_i64(value)
        built = self._invariants.build(symbol.value)
        if isinstance(built.type, ir.IndexType):
            return edit.as_i64(built)
        return built if edit.width(built) == 64 else arith.extsi(edit.integer_type(), built)

    def _operation(self, symbol: Symbol) -> _Number:
        a, b = map(self._sum, symbol.operands)
        if symbol.operation == "mul":
            if not contains(i64.bounds, interval_of_product(a.interval, b.interval)):
                a, b = self._narrowed(a, 31), self._narrowed(b, 31)
            return _Number(
                arith.muli(a.value, b.value), interval_of_product(a.interval, b.interval)
            )
        if symbol.operation == "div":
            return _Number(_quotient(a.value, b), interval_of_quotient(a.interval, b.interval))
        pick, build = (min, arith.minsi) if symbol.operation == "min" else (max, arith.maxsi)
        low, high = map(pick, a.interval, b.interval)
        return _Number(build(a.value, b.value), (low, high))


def _all(tests: Iterable[ir.Value]) -> ir.Value:
    return reduce(arith.andi, tests)


def _interval_of_sum(constant: int, parts: list[tuple[_Number, int]]) -> Interval:
    ends = [[factor * end for end in part.interval] for part, factor in parts]
    return constant + sum(map(min, ends)), constant + sum(map(max, ends))


def _quotient(dividend: ir.Value, divisor: _Number) -> ir.Value:
    low, high = divisor.interval
    if low == high and low > 0 and low.bit_count() == 1:
        return edit.as_value(arith.shrsi(dividend, edit.integer(low.bit_length() - 1)))
    return edit.as_value(arith.floordivsi(dividend, arith.maxsi(divisor.value, edit.integer(1))))
