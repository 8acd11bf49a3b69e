"""Tells a loop that is waiting for another thread from one that is getting on with its work.

A GPU lets every thread move sooner or later. The simulator would rather finish a loop before going
on, so it has to notice when the thread that could end the loop is one that it is holding back.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from playground.sim import operations
from playground.sim.lanes import Group
from playground.sim.program import LOCAL_SPACE, Instruction
from playground.sim.values import Mask, Value, raw

# The iterations that a loop may run, with no lane leaving it, before it yields to other threads.
_ITERATIONS_WITH_ATOMICS, _ITERATIONS = 4, 4096


def mark(repeat: Instruction, carried: list[int], body: list[Instruction]) -> None:
    """If a `while` loop reads memory, make the values that steer it the operands of its `repeat`.

    A value steers the loop if a branch or an access depends on it. A count of the attempts, say,
    does not. An op with the attribute `tests` polls a barrier, which counts as reading an atomic.
    """
    reads = [
        each
        for each in body
        if (each.op == "llvm.load" or each.attributes.get("observed") or "tests" in each.attributes)
        and each.attributes.get("space") != LOCAL_SPACE
    ]
    if not reads:
        return
    atomic = any("atomic" in each.attributes or "tests" in each.attributes for each in reads)
    repeat.attributes["yield_after"] = _ITERATIONS_WITH_ATOMICS if atomic else _ITERATIONS
    sources: dict[int, list[int]] = {}
    wanted: list[int] = []
    for each in body:
        if each.op == "copy":
            for result, operand in zip(each.results, each.operands, strict=True):
                sources.setdefault(result, []).append(operand)
        elif operations.find(each):
            for result in each.results:
                sources.setdefault(result, []).extend(each.operands)
        else:
            wanted += each.operands
    steering: set[int] = set()
    while wanted:
        steering.add(number := wanted.pop())
        wanted += sources.pop(number, ())
    repeat.operands = [number for number in carried if number in steering]


class Verdict(enum.Enum):
    CONTINUE = enum.auto()
    YIELD = enum.auto()  # It may be waiting.
    SLEEP = enum.auto()  # Every iteration will be like the last until some memory changes.


@dataclass
class SpinDetector:
    """The state of one loop at the end of its last iteration."""

    mask: Mask | None = None
    values: tuple[Value, ...] = ()
    changes: int = -1
    iterations: int = 0

    def observe(self, repeat: Instruction, group: Group, changes: int) -> Verdict:
        values = tuple(group.operands(repeat))
        same_lanes = self.mask is not None and np.array_equal(self.mask, group.mask)
        stuck = same_lanes and changes == self.changes
        stuck = stuck and all(_same(group, *each) for each in zip(values, self.values, strict=True))
        self.mask, self.values, self.changes = group.mask, values, changes
        self.iterations = self.iterations + 1 if same_lanes else 1
        if stuck:
            return Verdict.SLEEP
        is_due = self.iterations % repeat.attributes["yield_after"] == 0
        return Verdict.YIELD if is_due else Verdict.CONTINUE


def _same(group: Group, a: Value, b: Value) -> bool:
    if isinstance(a, tuple):
        return all(_same(group, *pair) for pair in zip(a, b, strict=True))
    return not ((raw(a) != raw(b)) & group.mask).any()
