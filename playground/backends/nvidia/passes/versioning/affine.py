"""Affine expressions: a constant plus multiples of symbols. Nothing here ever wraps."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal

from mlir import ir

from playground.ir.intervals import COORDINATES, Interval

Operation = Literal["mul", "div", "min", "max"]
_BLOCK_DIM = COORDINATES["gpu.block_dim"]


@dataclass(frozen=True, eq=False)
class Symbol:
    """An integer that is not an affine expression of others. It is one of these:

    - an *invariant*, known before the loop: an IR `value`, or the block's size on an `axis`;
    - a *variable*, such as a loop's counter, which lies between `low` and `high` if it has them;
    - an `operation` on two expressions. "div" rounds down, and its divisor is positive.
    """

    number: int  # It is above the numbers of all the symbols that this one is described by.
    interval: Interval
    # The numbers of the variables that it depends on. It is empty if the symbol is invariant.
    variables: frozenset[int] = frozenset()
    value: ir.Value | None = None
    axis: str = ""
    low: Affine | None = None
    high: Affine | None = None
    operation: Operation | None = None
    operands: tuple[Affine, ...] = ()


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: tuple[tuple[Symbol, int], ...] = ()  # Each symbol, by rising number, and its factor.

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        factors = dict(self.terms)
        for symbol, factor in other.terms:
            factors[symbol] = factors.get(symbol, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda t: t[0].number)
        return Affine(self.constant + other.constant, tuple(terms))

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, scale: int) -> Affine:
        terms = tuple((symbol, factor * scale) for symbol, factor in self.terms if scale)
        return Affine(self.constant * scale, terms)

    def __neg__(self) -> Affine:
        return self * -1

    @property
    def interval(self) -> Interval:
        """What is known of its value at compile time."""
        low = high = self.constant
        for symbol, factor in self.terms:
            ends = [factor * end for end in symbol.interval]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @property
    def variables(self) -> frozenset[int]:
        return frozenset().union(*(symbol.variables for symbol, _ in self.terms))

    @property
    def multiple(self) -> int:
        """The greatest number that is sure to divide it."""
        return math.gcd(self.constant, *(factor for _, factor in self.terms))

    def split(self) -> tuple[Affine, Affine]:
        """The part that varies, and the invariant rest."""
        varying = tuple(term for term in self.terms if term[0].variables)
        invariant = tuple(term for term in self.terms if not term[0].variables)
        return Affine(0, varying), Affine(self.constant, invariant)


def interval_of_product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


def interval_of_quotient(a: Interval, b: Interval) -> Interval:
    """The divisor is taken to be positive."""
    corners = [x // max(y, 1) for x in a for y in b]
    return min(corners), max(corners)


class Symbols:
    """Makes the symbols of one loop. Asked for the same thing twice, it gives the same symbol."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Symbol] = {}

    def invariant(self, key: Hashable, value: ir.Value, interval: Interval) -> Affine:
        return self._once(key, Symbol(len(self._made), interval, value=value))

    def block_dim(self, axis: str) -> Affine:
        return self._once(("gpu.block_dim", axis), Symbol(len(self._made), _BLOCK_DIM, axis=axis))

    def variable(
        self,
        key: Hashable,
        interval: Interval,
        low: Affine | None = None,
        high: Affine | None = None,
    ) -> Affine:
        number = len(self._made)
        variables = frozenset([number]).union(*(end.variables for end in (low, high) if end))
        return self._once(key, Symbol(number, interval, variables, low=low, high=high))

    def product(self, a: Affine, b: Affine) -> Affine:
        if not a.terms:
            return b * a.constant
        if not b.terms:
            return a * b.constant
        return self._operation("mul", a, b, interval_of_product(a.interval, b.interval))

    def quotient(self, a: Affine, b: Affine) -> Affine:
        """`a // b`. It means nothing unless `b` is positive."""
        if not b.terms and b.constant > 0 and all(f % b.constant == 0 for _, f in a.terms):
            terms = tuple((symbol, factor // b.constant) for symbol, factor in a.terms)
            return Affine(a.constant // b.constant, terms)
        return self._operation("div", a, b, interval_of_quotient(a.interval, b.interval))

    def minimum(self, a: Affine, b: Affine) -> Affine:
        low, high = (a - b).interval
        if high <= 0 or low >= 0:
            return a if high <= 0 else b
        lows, highs = zip(a.interval, b.interval, strict=True)
        return self._operation("min", a, b, (min(lows), min(highs)))

    def maximum(self, a: Affine, b: Affine) -> Affine:
        low, high = (a - b).interval
        if high <= 0 or low >= 0:
            return b if high <= 0 else a
        lows, highs = zip(a.interval, b.interval, strict=True)
        return self._operation("max", a, b, (max(lows), max(highs)))

    def _operation(self, name: Operation, a: Affine, b: Affine, interval: Interval) -> Affine:
        variables = a.variables | b.variables
        symbol = Symbol(len(self._made), interval, variables, operation=name, operands=(a, b))
        return self._once((name, a, b), symbol)

    def _once(self, key: Hashable, symbol: Symbol) -> Affine:
        return Affine(0, ((self._made.setdefault(key, symbol), 1),))
