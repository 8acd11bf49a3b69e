"""The barrier of a block: who may pass it, and what passing it orders."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.sim import diagnoses
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value, blend

if TYPE_CHECKING:
    from playground.sim.batch import Batch


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes of each block in which every thread has either arrived or returned."""
    missing = batch.expected & ~group.mask
    if not missing.any():
        return np.True_
    return np.repeat(~missing.reshape(-1, batch.width).any(axis=1), batch.width)


def tally(reduction: str, ayes: Value, voters: Value) -> Value:
    """The result of `bar.red`."""
    if reduction == "popc":
        return ayes.astype(np.int32)
    return ayes == voters if reduction == "and" else ayes != 0


def barrier(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The operand of one with a reduction is each thread's vote."""
    operands = [group.values[number] for number in instruction.operands]
    reduction = instruction.attributes.get("reduction")
    if not reduction:
        _require_same_turn(instruction, batch, group, operands)
    _order(instruction, batch, group)
    if not reduction:
        return None
    masks = group.mask & operands[0], group.mask
    counts = (mask.reshape(-1, batch.width).sum(axis=1).repeat(batch.width) for mask in masks)
    return tally(reduction, *counts)


def _require_same_turn(
    instruction: Instruction, batch: Batch, group: Group, counters: list[Value]
) -> None:
    """Threads that meet in different turns of a loop have each skipped the other's barrier."""
    for turns in counters:
        if turns.ndim:
            lanes, turns = group.lanes, group.pick(turns)
            apart = (np.diff(turns) != 0) & (np.diff(lanes // batch.width) == 0)
            if apart.any():
                pair = slice(apart.argmax(), apart.argmax() + 2)
                raise diagnoses.different_turns(batch, instruction, lanes[pair], turns[pair])


def _order(instruction: Instruction, batch: Batch, group: Group) -> None:
    now = np.int64(batch.simulation.tick(None))
    whole = group.count == np.count_nonzero(batch.running)
    batch.last_barrier = now if whole else blend(group.mask, now, batch.last_barrier)
    if batch.clocks:
        batch.clocks.block_barrier(group.lanes)
    if batch.listener:
        batch.listener.barrier(group.lanes)
    if batch.counters:
        batch.counters.barrier(batch, instruction, group)
