"""The registers that a recursive call puts aside, until it returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground import limits
from playground.sim import diagnoses
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value

if TYPE_CHECKING:
    from playground.sim.batch import Batch


class CallStack:
    """For each call site and depth, the saved values as arrays that cover the batch."""

    def __init__(self, size: int) -> None:
        self.depths = np.zeros(size, np.int64)
        self.saved: dict[tuple[int, int], list[Value]] = {}


def save(instruction: Instruction, batch: Batch, group: Group) -> None:
    stack, values = batch.call_stack, [group.values[number] for number in instruction.operands]
    depths = stack.depths[group.lanes]
    if depths.max() >= limits.PTX_RECURSION:
        what = f"is more than {limits.PTX_RECURSION} recursive calls deep"
        fix = "check that the recursion ends, or make it a loop"
        raise diagnoses.misuse(
            "bounds", batch, instruction, group.lanes[depths.argmax()], what, fix
        )
    for depth in np.unique(depths).tolist():
        key, here = (instruction.attributes["site"], depth), group.mask & (stack.depths == depth)
        pairs = zip(values, stack.saved.get(key, values), strict=True)
        stack.saved[key] = [np.where(here, new, old) for new, old in pairs]
    stack.depths += group.mask
    batch.simulation.changes += 1


def restore(instruction: Instruction, batch: Batch, group: Group) -> Value:
    stack, values = batch.call_stack, None
    stack.depths -= group.mask
    for depth in np.unique(stack.depths[group.lanes]).tolist():
        saved = stack.saved[instruction.attributes["site"], depth]
        pairs = zip(saved, values or saved, strict=True)
        values = [np.where(stack.depths == depth, new, old) for new, old in pairs]
    batch.simulation.changes += 1
    assert values
    return values if len(values) > 1 else values[0]
