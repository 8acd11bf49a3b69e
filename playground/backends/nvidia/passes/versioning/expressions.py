"""Reads the IR's integers as affine expressions, and its comparisons as inequalities.

An *inequality* is an expression that is to be at least 0: `i < n` is `n - i - 1`.

The IR's arithmetic wraps, and an expression's does not. Sums and products still agree in the low
bits, so nothing is asked of those. An op that looks at the whole number, such as a comparison or a
division, *assumes* that the expression fits the type. That is two more inequalities to prove.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from mlir import ir
from mlir.dialects import memref

from playground import limits
from playground.backends.nvidia.passes.versioning import idioms
from playground.backends.nvidia.passes.versioning.affine import Affine, Symbols
from playground.backends.nvidia.passes.versioning.invariants import Invariants
from playground.ir import attributes, edit, intervals
from playground.ir.control_flow import is_unsigned
from playground.ir.ranges import size_key

_MOST_DEPTH = 48
# Each squaring doubles the digits of an interval, so a value that may leave this one is not read.
_WIDEST = -(2**1024), 2**1024
_LINEAR = {f"arith.{name}" for name in "addi subi muli shli index_cast".split()}

Assumptions = dict[Affine, None]  # A set of inequalities, in a fixed order.


class Reading(NamedTuple):
    """Inequalities that stand for a comparison, provided that those in `assumed` hold."""

    inequalities: list[Affine]
    assumed: Assumptions


class Expressions:
    """Each method that takes `assumed` adds to it what its result depends on."""

    def __init__(self, kernel: ir.OpView, invariants: Invariants, symbols: Symbols) -> None:
        self._kernel, self._invariants, self._symbols = kernel, invariants, symbols
        self._read: dict[ir.Value, tuple[Affine, Assumptions]] = {}
        self._depth = 0

    def comparison(self, condition: ir.Value, holds: bool) -> Reading | None:
        """What it means for an `arith.cmpi` to be true, or false. None if that is not linear."""
        operands = edit.operands_of(condition)
        if edit.producer(condition) != "arith.cmpi" or not intervals.is_integer(operands[0]):
            return None
        assumed: Assumptions = {}
        a, b = (self._signed(operand, assumed) for operand in operands)
        predicate = edit.predicate_of(edit.owner_op(condition))
        if predicate in ("eq", "ne"):
            return Reading([a - b, b - a], assumed) if (predicate == "eq") == holds else None
        if (predicate[1] == "l") != holds:
            a, b = b, a
        ordering = b - a - int((predicate[2] == "t") == holds)
        if predicate[0] == "s":
            return Reading([ordering], assumed)
        # As an unsigned number, a negative one is above all that are not negative.
        _assume(b, assumed)
        return Reading([a, ordering], assumed)

    def requirements(self, condition: ir.Value, holds: bool = True) -> list[Affine] | None:
        """Inequalities that are enough to make a comparison true, or false."""
        if reading := self.comparison(condition, holds):
            return [*reading.inequalities, *reading.assumed]
        # `a != 0` is nearly always a test of a divisor, and that is nearly always positive.
        reading = self.comparison(condition, not holds)
        if reading and edit.constant_of(edit.operands_of(condition)[1]) == 0:
            return [reading.inequalities[0] - 1, *reading.assumed]
        return None

    def _signed(self, value: ir.Value, assumed: Assumptions) -> Affine:
        """An expression that equals the value, read as a signed number."""
        number, (least, greatest) = self._low_bits(value, assumed), intervals.full_range(value)
        # For an i64 it assumes a little more, so that these inequalities fit in an i64 too.
        if number.interval[0] < least:
            _assume(number - max(least, -limits.EXTENT), assumed)
        if number.interval[1] > greatest:
            _assume(-number + min(greatest, limits.EXTENT), assumed)
        return number

    def _at_least(self, least: int, value: ir.Value, assumed: Assumptions) -> Affine:
        number = self._signed(value, assumed)
        _assume(number - least, assumed)
        return number

    def _low_bits(self, value: ir.Value, assumed: Assumptions) -> Affine:
        """An expression that agrees with the value in all the bits of its type."""
        if value not in self._read:
            own: Assumptions = {}
            self._depth += 1
            number = self._of_value(value, own) if self._depth < _MOST_DEPTH else None
            self._depth -= 1
            if number is None or not intervals.contains(_WIDEST, number.interval):
                number, own = self._symbol(value), {}
            self._read[value] = number, own
        number, own = self._read[value]
        assumed |= own
        return number

    def _symbol(self, value: ir.Value) -> Affine:
        interval = intervals.estimate(value, {})
        if value in self._invariants:
            return self._symbols.invariant(value, value, interval)
        return self._symbols.variable(value, interval)

    def _of_value(self, value: ir.Value, assumed: Assumptions) -> Affine | None:
        op, name = edit.owner_op(value), edit.producer(value)
        if (number := edit.constant_of(value)) is not None:
            return Affine(number)
        if name == "memref.dim":
            return self._size(op, assumed)
        if value in self._invariants and not self._is_worth_opening(value):
            return None
        if not name and edit.name(op) == "scf.for":
            return self._of_for(op, value, assumed)
        if not name:
            return self._of_while(op, value, assumed) if edit.name(op) == "scf.while" else None
        if name == "gpu.thread_id":
            return self._thread_id(op)
        if (guarded := idioms.checked_op(value)) is not None:
            # A division assumes that its divisor is positive, so its check passes.
            op = guarded
        return self._of_arithmetic(op, assumed) if intervals.integer_inputs(op) else None

    def _is_worth_opening(self, invariant: ir.Value) -> bool:
        """With `i + 1` and `i + 2` as sums, and not as two symbols, one test can cover both."""
        name, operands = edit.producer(invariant), edit.operands_of(invariant)
        if name not in _LINEAR or edit.width(invariant) < 64:
            return False
        return name != "arith.muli" or any(edit.constant_of(each) is not None for each in operands)

    def _size(self, dim: ir.OpView, assumed: Assumptions) -> Affine | None:
        tensor, axis = dim.operands[0], edit.constant_of(dim.operands[1])
        if axis is None:
            return None
        if dim.result in self._invariants:
            key = size_key(self._kernel, tensor, axis)
            return self._symbols.invariant(key, dim.result, intervals.EXTENT)
        view = edit.defining_op(tensor)
        if isinstance(view, memref.SubViewOp) and len(view.sizes) == edit.rank(tensor):
            return self._low_bits(view.sizes[axis], assumed)
        return None

    def _thread_id(self, op: ir.OpView) -> Affine:
        key, interval = (edit.name(op), edit.axis_of(op)), intervals.COORDINATES[edit.name(op)]
        threads = self._symbols.block_dim(edit.axis_of(op))
        return self._symbols.variable(key, interval, Affine(0), threads - 1)

    def _of_for(self, loop: ir.OpView, value: ir.Value, assumed: Assumptions) -> Affine | None:
        """A loop's counter, or a variable to which each iteration adds an invariant."""
        body, position = edit.body(loop), ir.BlockArgument(value).arg_number
        if position == 0:
            return self._counter(loop, value, list(loop.operands[:3]), assumed)
        increment = idioms.increment(value, edit.terminator(body).operands[position - 1])
        if increment is None or increment not in self._invariants:
            return None
        counter, start, step = (
            self._low_bits(each, assumed) for each in (body.arguments[0], *loop.operands[0:3:2])
        )
        iteration = self._symbols.quotient(counter - start, step)
        gain = self._symbols.product(iteration, self._low_bits(increment, assumed))
        return self._low_bits(loop.operands[position + 2], assumed) + gain

    def _of_while(self, loop: ir.OpView, value: ir.Value, assumed: Assumptions) -> Affine | None:
        bounds = idioms.bounds_in_while(loop, value)
        if bounds is None or not all(each in self._invariants for each in bounds[1:]):
            return None
        return self._counter(loop, value, bounds, assumed)

    def _counter(
        self, loop: ir.OpView, counter: ir.Value, bounds: list[ir.Value], assumed: Assumptions
    ) -> Affine:
        symbols, greatest = self._symbols, intervals.full_range(counter)[1]
        start, stop = (self._signed(bound, assumed) for bound in bounds[:2])
        step = self._at_least(1, bounds[2], assumed)
        if is_unsigned(loop):
            _assume(start, assumed)
            _assume(stop, assumed)
        elif not attributes.NO_WRAP.is_on(loop) and (stop - 1 + step).interval[1] > greatest:
            _assume(-stop - step + min(greatest, limits.EXTENT), assumed)
        # To divide by a run-time step is slow, so a grid-stride loop is not made to.
        if not (start.variables or step.variables or (start.terms and step.terms)):
            last = start + symbols.product(symbols.quotient(stop - 1 - start, step), step)
        else:
            unit = math.gcd(start.multiple, step.multiple) or 1
            last = symbols.quotient(stop - 1, Affine(unit)) * unit
        low, high = start.interval[0], min(last.interval[1], stop.interval[1] - 1)
        return symbols.variable(counter, (low, max(low, high)), start, last)

    def _of_arithmetic(self, op: ir.OpView, assumed: Assumptions) -> Affine | None:
        name, symbols = edit.name(op).removeprefix("arith."), self._symbols
        a, b = op.operands[0], op.operands[-1]
        number = edit.constant_of(b)
        power = 1 << number if number is not None and 0 <= number < edit.width(a) else None
        match name:
            case "addi":
                return self._low_bits(a, assumed) + self._low_bits(b, assumed)
            case "subi":
                return self._low_bits(a, assumed) - self._low_bits(b, assumed)
            case "muli":
                return symbols.product(self._low_bits(a, assumed), self._low_bits(b, assumed))
            case "shli" if power:
                return self._low_bits(a, assumed) * power
            case "trunci" | "index_cast" if edit.width(op.result) <= edit.width(a):
                return self._low_bits(a, assumed)
            case "extsi" | "index_cast":
                return self._signed(a, assumed)
            case "extui":
                return self._at_least(0, a, assumed)
            case "minsi":
                return symbols.minimum(self._signed(a, assumed), self._signed(b, assumed))
            case "maxsi":
                return symbols.maximum(self._signed(a, assumed), self._signed(b, assumed))
            case "shrsi" if power:
                return symbols.quotient(self._signed(a, assumed), Affine(power))
            case "shrui" if power:
                return symbols.quotient(self._at_least(0, a, assumed), Affine(power))
            case "floordivsi":
                return symbols.quotient(self._signed(a, assumed), self._at_least(1, b, assumed))
            case "divui" | "divsi":
                dividend = self._at_least(0, a, assumed)
                return symbols.quotient(dividend, self._at_least(1, b, assumed))
            case "andi" if number is not None and number >= 0:
                return symbols.variable(op.result, (0, number), Affine(0), Affine(number))
            case "remui":
                return self._remainder(op.result, b, assumed)
            case "remsi":
                self._at_least(0, a, assumed)
                return self._remainder(op.result, b, assumed)
            case "select":
                return self._select(op, assumed)
        return None

    def _remainder(self, value: ir.Value, divisor: ir.Value, assumed: Assumptions) -> Affine:
        last = self._at_least(1, divisor, assumed) - 1
        return self._symbols.variable(value, (0, max(last.interval[1], 0)), Affine(0), last)

    def _select(self, op: ir.OpView, assumed: Assumptions) -> Affine | None:
        if (divisor := idioms.modulus(op)) is not None:
            return self._remainder(op.result, divisor, assumed)
        # The size of a checked row is 0 if its check fails, so this assumes that it passes.
        if not any(map(attributes.CHECK.is_on, edit.users(op.operands[0]))):
            return None
        for part in idioms.conjuncts(op.operands[0], True):
            if (requirements := self.requirements(*part)) is None:
                return None
            for each in requirements:
                _assume(each, assumed)
        return self._low_bits(op.operands[1], assumed)


def _assume(inequality: Affine, assumed: Assumptions) -> None:
    if inequality.interval[0] < 0:
        assumed[inequality] = None
