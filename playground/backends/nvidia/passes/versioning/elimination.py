"""Turns an inequality that must hold in every iteration into one that can be tested in advance.

It is Fourier-Motzkin elimination. The newest variable is replaced by its worst case, which is one
of its bounds or what a guard says of it, and so on until only invariants are left:

    for i in range(n):
        for j in range(i, n):       len(x) - 1 - (j - i) >= 0     j is at most n - 1
            x[j - i]                len(x) - n + i >= 0           i is at least 0
                                    len(x) - n >= 0
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from playground.backends.nvidia.passes.versioning.affine import Affine, Symbol, Symbols
from playground.backends.nvidia.passes.versioning.expressions import Reading

# Each guard, `min` and `max` doubles the cases, so the search for one bound is cut short.
_MOST_STEPS = 100


class Guard(NamedTuple):
    """An inequality that holds under a branch, provided that the invariant ones in `assumed` do."""

    inequality: Affine
    assumed: list[Affine]


def guards_from(reading: Reading, symbols: Symbols) -> Iterator[Guard]:
    """What a comparison says about variables."""
    assumed = in_advance(reading.assumed, [], symbols)
    for inequality in reading.inequalities:
        varying, invariant = inequality.split()
        if varying.terms and assumed is not None:
            # These are integers, so `8 * k <= n` says as much as `k <= n // 8`.
            unit = Affine(varying.multiple)
            tight = symbols.quotient(varying, unit) + symbols.quotient(invariant, unit)
            yield Guard(tight, assumed)


def in_advance(
    inequalities: Iterable[Affine], guards: Sequence[Guard], symbols: Symbols
) -> list[Affine] | None:
    """Invariant inequalities that imply these ones. None if there are none that could hold."""
    conditions = []
    for inequality in inequalities:
        if inequality.interval[0] >= 0:
            continue
        search = _Search(guards, symbols)
        lowest = search.lowest(inequality)
        if lowest is None or lowest.interval[1] < 0:
            return None
        conditions += [lowest, *search.assumed]
    return [each for each in conditions if each.interval[0] < 0]


class _Search:
    def __init__(self, guards: Sequence[Guard], symbols: Symbols) -> None:
        self._guards, self._symbols = guards, symbols
        self._steps = 0
        self.assumed: list[Affine] = []  # By the guards that were used.

    def lowest(self, number: Affine) -> Affine | None:
        """An invariant that `number` is never below, if one can be found."""
        varying, invariant = number.split()
        if not varying.terms:
            return number
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return None
        best = self._best([self._by_bounds(varying), *self._by_guards(varying)])
        return best and best + invariant

    def highest(self, number: Affine) -> Affine | None:
        negated = self.lowest(-number)
        return negated and -negated

    def _best(self, bounds: Iterable[Affine | None]) -> Affine | None:
        """The greatest of several lower bounds."""
        found = [bound for bound in bounds if bound]
        return reduce(self._symbols.maximum, found) if found else None

    def _by_guards(self, varying: Affine) -> Iterator[Affine]:
        """Subtracting a guard only lowers a number, and the right multiple removes a variable."""
        newest, factor = varying.terms[-1]
        for guard in self._guards:
            symbol, its_factor = guard.inequality.split()[0].terms[-1]
            if symbol is newest and factor * its_factor > 0 and factor % its_factor == 0:
                if bound := self.lowest(varying - guard.inequality * (factor // its_factor)):
                    self.assumed += guard.assumed
                    yield bound

    def _by_bounds(self, varying: Affine) -> Affine | None:
        (symbol, factor), rest = varying.terms[-1], Affine(0, varying.terms[:-1])
        if symbol.operation is None:
            end = symbol.low if factor > 0 else symbol.high
            return end and self.lowest(rest + end * factor)
        if symbol.operation in ("min", "max"):
            a, b = (self.lowest(rest + operand * factor) for operand in symbol.operands)
            if (symbol.operation == "max") == (factor > 0):
                return self._best([a, b])
            return a and b and self._symbols.minimum(a, b)
        # The worst cases of the two sides may never meet, as in `k - k // n * n`. A test that
        # supposed so would always fail, and the loop's other checks would then stay too.
        related = [f for other, f in rest.terms if other.variables & symbol.variables]
        if related and (symbol.operation == "div" or any(f * factor < 0 for f in related)):
            return None
        end = self._extreme(symbol, is_least=factor > 0)
        return end and self.lowest(rest + end * factor)

    def _extreme(self, symbol: Symbol, is_least: bool) -> Affine | None:
        """The least or the greatest value of a product or a quotient. It lies at a corner."""
        symbols, (a, b) = self._symbols, symbol.operands
        if symbol.operation == "div":
            end = self.lowest(a) if is_least else self.highest(a)
            return symbols.quotient(end, b) if end and not b.variables else None
        firsts, seconds = self._ends(a, b, is_least), self._ends(b, a, is_least)
        corners = [x and y and symbols.product(x, y) for x in firsts for y in seconds]
        if None in corners:
            return None
        return reduce(symbols.minimum if is_least else symbols.maximum, filter(None, corners))

    def _ends(self, number: Affine, other: Affine, is_least: bool) -> list[Affine | None]:
        """The ends of `number` at which its product with `other` may be least, or greatest."""
        if other.interval[0] < 0:
            return [self.lowest(number), self.highest(number)]
        if not is_least:
            return [self.highest(number)]
        # A guard may give a negative bound for a number that never is, and two such would multiply
        # to too much.
        never_negative = Affine(0) if number.interval[0] >= 0 else None
        return [self._best([self.lowest(number), never_negative])]
