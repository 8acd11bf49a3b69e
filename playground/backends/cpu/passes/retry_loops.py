"""Tells a loop that retries a compare-and-swap from one that waits for another thread.

    while (seen := atomic_cas(x, 0, old, old * 3)) != old:      while atomic_cas(x, 0, 0, 1) != 0:
        old = seen                                                  pass

The first goes round again only because another thread has changed `x`, and the second goes round
until one does. So the loop is run on symbols, with memory that never changes. If it soon ends on
every path, it cannot be waiting.
"""

from __future__ import annotations

from collections.abc import Hashable

from mlir import ir

from playground.ir import edit
from playground.passes.insert_checks import MEMREF_OPERAND

ATOMICS = (*edit.ATOMICS, *edit.LLVM_ATOMICS)
# One test may come before the first attempt, which learns the value that the second one expects.
_TESTS = 3
_MOST_PATHS = 256
_MOST_DEPTH = 100
_EQUAL = {"arith.cmpi": {0: True, 1: False}, "arith.cmpf": {1: True, 13: False}}  # By predicate.
_LOGIC = ("arith.andi", "arith.ori", "arith.xori")


def is_retry_loop(loop: ir.OpView) -> bool:
    """Whether an `scf.while` is sure to end if the memory that it reads stays as it is."""
    paths: list[list[bool]] = [[]]
    for _ in range(_MOST_PATHS):
        choices = paths.pop()
        path = _Path(loop, choices)
        if path.keeps_looping():
            return False
        taken = list(path.assumed.values())
        paths += [[*taken[:k], True] for k in range(len(choices), len(taken))]
        if not paths:
            return True
    return False


class _Path:
    """One run of the loop. A boolean is True or False, and any other value is a symbol.

    Equal symbols are equal values. Each boolean that cannot be worked out takes the next of the
    `choices`, or False once those are used up.
    """

    def __init__(self, loop: ir.OpView, choices: list[bool]) -> None:
        self._loop, self._choices = loop, iter(choices)
        self._test, self._body = edit.blocks(loop)
        self._inside = set(edit.values(loop))
        self._known: dict[tuple[ir.Value, int], Hashable] = {}
        self._symbols: dict[Hashable, object] = {}
        self._depth = 0
        self.assumed: dict[Hashable, bool] = {}

    def keeps_looping(self) -> bool:
        condition = edit.terminator(self._test).operands[0]
        return all(self._value(condition, iteration) for iteration in range(_TESTS))

    def _value(self, value: ir.Value, iteration: int) -> Hashable:
        key = value, iteration if value in self._inside else 0
        if key not in self._known:
            self._depth += 1
            found = self._work_out(*key) if self._depth < _MOST_DEPTH else None
            self._depth -= 1
            if found is None:
                found = object()
            if value.type == edit.integer_type(1) and not isinstance(found, bool):
                if found not in self.assumed:
                    self.assumed[found] = next(self._choices, False)
                found = self.assumed[found]
            self._known[key] = found
        return self._known[key]

    def _symbol(self, *parts: Hashable) -> object:
        return self._symbols.setdefault(parts, object())

    def _work_out(self, value: ir.Value, iteration: int) -> Hashable:
        """The value in this iteration, or None if nothing is known of it."""
        op = edit.defining_op(value)
        if op is None:
            block, number = edit.defining_block(value), ir.BlockArgument(value).arg_number
            if block == self._body:
                return self._value(edit.terminator(self._test).operands[number + 1], iteration)
            if block == self._test and iteration:
                return self._value(edit.terminator(self._body).operands[number], iteration - 1)
            return None

        def operand(position: int) -> Hashable:
            return self._value(op.operands[position], iteration)

        name, is_boolean = edit.name(op), value.type == edit.integer_type(1)
        if name == "arith.constant" and is_boolean:
            return bool(edit.constant_of(value))
        if name == "scf.if":
            end = edit.terminator(edit.blocks(op)[0 if operand(0) else 1])
            return self._value(end.operands[ir.OpResult(value).result_number], iteration)
        if name == "arith.select":
            return operand(1 if operand(0) else 2)
        if name == "arith.bitcast":
            return operand(0)
        if name in _LOGIC and is_boolean:
            if name == "arith.xori":
                return operand(0) != operand(1)
            return (
                (operand(0) and operand(1)) if name == "arith.andi" else (operand(0) or operand(1))
            )
        if name in _EQUAL and operand(0) == operand(1):
            return _EQUAL[name].get(edit.int_attr(op, "predicate"))
        if name in edit.ATOMICS or name == "memref.load":
            place = range(MEMREF_OPERAND[name], len(op.operands))
            return self._symbol("memory", *map(operand, place)) if self._is_steady(op) else None
        if name.startswith(("arith.", "math.", "memref.subview", "memref.cast")):
            details = (str(op.attributes[key]) for key in op.attributes)
            return self._symbol(name, value.type, *details, *map(operand, range(len(op.operands))))
        return None

    def _is_steady(self, read: ir.OpView) -> bool:
        """Whether a read sees the unchanging memory: it is in the loop, and not of registers."""
        tensor = read.operands[MEMREF_OPERAND[edit.name(read)]]
        return read.result in self._inside and edit.producer(tensor) != "memref.alloca"
