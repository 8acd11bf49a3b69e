"""The registers that a recursive call puts aside, until it returns."""

from __future__ import annotations

import numpy as np

from playground import limits
from playground.sim import diagnostics
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value


class CallStack:
    """For each call site and depth, the saved values as arrays that cover the batch."""

    def __init__(self, batch: Batch) -> None:
        self.depths = np.zeros(batch.size, np.int64)
        self.saved: dict[tuple[int, int], list[Value]] = {}


def save(instruction: Instruction, batch: Batch, group: Group) -> None:
    stack, values = batch.state(CallStack), group.operands(instruction)
    depths = stack.depths[group.lanes]
    if depths.max() >= limits.PTX_RECURSION:
        what = f"is more than {limits.PTX_RECURSION} recursive calls deep"
        fix = "check that the recursion ends, or make it a loop"
        lane = group.lanes[depths.argmax()]
        raise diagnostics.misuse("bounds", batch, instruction, lane, what, fix)
    for depth in np.unique(depths).tolist():
        key, here = (instruction.attributes["site"], depth), group.mask & (stack.depths == depth)
        pairs = zip(values, stack.saved.get(key, values), strict=True)
        stack.saved[key] = [np.where(here, new, old) for new, old in pairs]
    stack.depths += group.mask
    batch.simulation.changes += 1


def restore(instruction: Instruction, batch: Batch, group: Group) -> Value:
    stack, values = batch.state(CallStack), None
    stack.depths -= group.mask
    for depth in np.unique(stack.depths[group.lanes]).tolist():
        saved = stack.saved[instruction.attributes["site"], depth]
        pairs = zip(saved, values or saved, strict=True)
        values = [np.where(stack.depths == depth, new, old) for new, old in pairs]
    batch.simulation.changes += 1
    assert values
    return values if len(values) > 1 else values[0]
