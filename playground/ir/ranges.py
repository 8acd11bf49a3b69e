"""Range analysis: what is known about a kernel's integers, to prove that an index is in bounds.

Each integer is a *term*: an unknown base plus a constant. Equal expressions share a base, so the
`i + 1` in a guard and the `i + 1` in the access under it are the same term. A base has an interval,
and two bases may have a known gap between them. A guard adds both kinds of fact while it holds.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from mlir import ir
from mlir.dialects import memref

from playground import limits
from playground.ir import attributes, edit

Interval = tuple[int, int]
_LARGEST_EXTENT = 2**62
_COORDINATES = {
    "gpu.thread_id": (0, limits.BLOCK_THREADS - 1),
    "gpu.block_dim": (1, limits.BLOCK_THREADS),
    "gpu.block_id": (0, limits.GRID_SHAPE[0] - 1),
    "gpu.grid_dim": (1, limits.GRID_SHAPE[0]),
}


class Term(NamedTuple):
    base: int  # Base 0 is the number zero.
    offset: int


def size_key(kernel: ir.OpView, tensor: ir.Value, axis: int) -> Hashable:
    """A key for the size of an axis. Two axes with equal keys are sure to have one size."""
    if edit.is_argument(tensor):
        facts = edit.argument_facts(kernel)[ir.BlockArgument(tensor).arg_number]
        # The launch has checked that axes which share a Dim are equal.
        if (dims := attributes.DIMS.get(facts)) and dims[axis]:
            return dims[axis]
    return tensor, axis


def _full_range(type_: ir.Type) -> Interval:
    half = 1 << edit.width(type_) - 1
    return -half, half - 1


class Ranges:
    """Call `visit` on each op in program order, and ask about an op's operands on reaching it."""

    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel = kernel
        self._terms: dict[ir.Value, Term] = {}
        self._bases: dict[Hashable, int] = {}
        # Keyed by a base for its own value, and by a pair (a, b) of bases for b - a.
        self._intervals: dict[Hashable, Interval] = {0: (0, 0)}
        self._undo: list[tuple[Hashable, Interval | None]] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Facts learnt inside are forgotten at the end."""
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            key, old = self._undo.pop()
            if old is None:
                del self._intervals[key]
            else:
                self._intervals[key] = old

    def _narrow(self, key: Hashable, low: int, high: int) -> None:
        old = self._intervals.get(key)
        self._undo.append((key, old))
        self._intervals[key] = (max(low, old[0]), min(high, old[1])) if old else (low, high)

    def _base(self, key: Hashable, interval: Interval) -> Term:
        base = self._bases.setdefault(key, len(self._bases) + 1)
        self._narrow(base, *interval)
        return Term(base, 0)

    def term(self, value: ir.Value) -> Term:
        known = self._terms.get(value)
        if known is None or known.base not in self._intervals:
            known = self._terms[value] = self._base(value, _full_range(value.type))
        return known

    def interval(self, term: Term) -> Interval:
        low, high = self._intervals[term.base]
        return low + term.offset, high + term.offset

    def extent(self, tensor: ir.Value, axis: int) -> Term:
        """The size of one axis of a memref."""
        type_, op = edit.shaped_type(tensor), tensor.owner
        if not type_.is_dynamic_dim(axis):
            return Term(0, type_.shape[axis])
        if isinstance(op, memref.AllocOp):
            return self.term(op.operands[sum(map(type_.is_dynamic_dim, range(axis)))])
        if isinstance(op, memref.SubViewOp) and len(op.sizes) == type_.rank:
            return self.term(op.sizes[axis])
        if edit.producer(tensor) == "builtin.unrealized_conversion_cast":
            return self.term(op.operands[1])
        return self._base(size_key(self._kernel, tensor, axis), (0, _LARGEST_EXTENT))

    def visit(self, op: ir.OpView) -> None:
        if len(op.results) != 1 or not _is_integer(op.result):
            return
        name = edit.name(op)
        if name in _COORDINATES:
            term = self._base((name, edit.axis_of(op)), _COORDINATES[name])
        elif name == "memref.dim" and (axis := edit.constant_of(op.operands[1])) is not None:
            term = self.extent(op.operands[0], axis)
        elif name == "arith.constant":
            term = Term(0, edit.constant_of(op.result) or 0)
        elif name.startswith("arith.") and all(map(_is_integer, list(op.operands)[-2:])):
            term = self._arithmetic(op)
        else:
            return
        self._terms[op.result] = term

    def _arithmetic(self, op: ir.OpView) -> Term:
        name, terms = edit.name(op).removeprefix("arith."), list(map(self.term, op.operands))
        full = _full_range(op.result.type)
        if name == "select" and (taken := self.decide(op.operands[0])) is not None:
            return terms[1 if taken else 2]
        interval = _transfer(name, [self.interval(term) for term in terms], op)
        if interval is None or interval[0] < full[0] or interval[1] > full[1]:
            interval = full  # It may wrap.
        elif interval[0] == interval[1]:
            return Term(0, interval[0])
        elif name in ("index_cast", "extsi", "trunci"):
            return terms[0]
        elif name in ("addi", "subi") and terms[1].base == 0:
            sign = 1 if name == "addi" else -1
            return Term(terms[0].base, terms[0].offset + sign * terms[1].offset)
        elif name == "addi" and terms[0].base == 0:
            return Term(terms[1].base, terms[0].offset + terms[1].offset)
        flags = tuple(map(str, op.attributes.values()))
        return self._base((name, full, flags, *terms), interval)

    def at_most(self, a: Term, b: Term, gap: int = 0) -> bool:
        """Whether a + gap <= b is certain."""
        needed = a.offset + gap - b.offset
        between = (0, 0) if a.base == b.base else self._intervals.get((a.base, b.base))
        if between and between[0] >= needed:
            return True
        return self.interval(a)[1] + gap <= self.interval(b)[0]

    def assume_at_most(self, a: Term, b: Term, gap: int = 0) -> None:
        self._narrow((a.base, b.base), a.offset + gap - b.offset, 2**65)
        low, high = self.interval(a)[0], self.interval(b)[1]
        if a.base:
            self._narrow(a.base, -(2**64), high - gap - a.offset)
        if b.base:
            self._narrow(b.base, low + gap - b.offset, 2**64)

    def is_nonzero(self, value: ir.Value) -> bool:
        term = self.term(value)
        low, high = self.interval(term)
        return low > 0 or high < 0 or ("nonzero", term) in self._intervals

    def _orderings(self, compare: ir.OpView, holds: bool) -> list[tuple[Term, Term, int]]:
        """A comparison, or its negation, as facts of the form a + gap <= b."""
        a, b = map(self.term, compare.operands)
        predicate = edit.predicate_of(compare)
        if predicate in ("eq", "ne"):
            return [(a, b, 0), (b, a, 0)] if (predicate == "eq") == holds else []
        if predicate[0] == "u" and min(self.interval(a)[0], self.interval(b)[0]) < 0:
            return []
        less, strict = (predicate[1] == "l") == holds, (predicate[2] == "t") == holds
        return [(a, b, int(strict)) if less else (b, a, int(strict))]

    def decide(self, condition: ir.Value) -> bool | None:
        """The value of a condition, if it is certain."""
        if (known := edit.constant_of(condition)) is not None:
            return bool(known)
        if _is_ordinary_compare(condition):
            for answer in (True, False):
                needed = self._orderings(condition.owner, answer)
                if needed and all(self.at_most(*each) for each in needed):
                    return answer
        return None

    def assume(self, condition: ir.Value, holds: bool) -> None:
        """Learn what follows from a condition being true, or false, until the scope ends."""
        op, name = condition.owner, edit.producer(condition)
        if _is_ordinary_compare(condition):
            orderings = self._orderings(op, holds)
            for each in orderings:
                self.assume_at_most(*each)
            unequal = not orderings and edit.predicate_of(op) in ("eq", "ne")
            if unequal and edit.constant_of(op.operands[1]) == 0:
                self._narrow(("nonzero", self.term(op.operands[0])), 0, 0)
        elif name == ("arith.andi" if holds else "arith.ori"):
            for operand in op.operands:
                self.assume(operand, holds)
        elif name == "arith.xori" and edit.constant_of(op.operands[1]):
            self.assume(op.operands[0], not holds)
        elif name == "scf.if":
            # `a and b` is an `if` whose other side gives False, so that side was not the one taken.
            number = ir.OpResult(condition).result_number
            sides = [edit.terminator(block).operands[number] for block in edit.blocks(op)]
            for taken, other in ((0, 1), (1, 0)):
                known = edit.constant_of(sides[other])
                if known is not None and bool(known) != holds:
                    self.assume(op.operands[0], taken == 0)
                    for inner in edit.blocks(op)[taken]:
                        self.visit(inner)
                    self.assume(sides[taken], holds)
                    break


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.IntegerType | ir.IndexType) and str(value.type) != "i1"


def _is_ordinary_compare(condition: ir.Value) -> bool:
    return edit.producer(condition) == "arith.cmpi" and _is_integer(condition.owner.operands[0])


def _transfer(name: str, operands: list[Interval], op: ir.OpView) -> Interval | None:
    """An interval for the exact result of an op, before any wrapping."""
    if name in ("index_cast", "extsi", "trunci"):
        return operands[0]
    if name == "extui":
        return operands[0] if operands[0][0] >= 0 else (0, (1 << edit.width(op.operands[0])) - 1)
    if len(operands) < 2:
        return None
    (a, b), (c, d) = operands[-2:]  # A select's condition comes before these.
    if name in ("addi", "subi"):
        return (a + c, b + d) if name == "addi" else (a - d, b - c)
    if name == "muli":
        return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
    if name in ("minsi", "maxsi"):
        pick = min if name == "minsi" else max
        return pick(a, c), pick(b, d)
    if name == "select":
        return min(a, c), max(b, d)
    if name == "andi" and c >= 0:
        return 0, d
    if name == "shrsi" and c == d and 0 <= c < 64:
        return a >> c, b >> c
    if a >= 0 and c > 0:
        if name in ("floordivsi", "divui"):
            return a // d, b // c
        if name in ("remsi", "remui"):
            return 0, d - 1
    return None
