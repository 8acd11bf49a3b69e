"""The barrier of a block: who may pass it, and what passing it orders."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.targets.sim import diagnoses
from playground.targets.sim.lanes import Group
from playground.targets.sim.program import Instruction
from playground.targets.sim.values import Value, blend

if TYPE_CHECKING:
    from playground.targets.sim.batch import Batch


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes of each block in which every thread has either arrived or returned."""
    missing = batch.expected & ~group.mask
    if not missing.any():
        return np.True_
    return np.repeat(~missing.reshape(-1, batch.width).any(axis=1), batch.width)


def barrier(instruction: Instruction, batch: Batch, group: Group) -> None:
    # The operands count the turns of the loops around it. Threads that meet in different turns
    # have each skipped the other's barrier.
    for turns in (group.values[number] for number in instruction.operands):
        if turns.ndim:
            lanes, turns = group.lanes, group.pick(turns)
            apart = (np.diff(turns) != 0) & (np.diff(lanes // batch.width) == 0)
            if apart.any():
                pair = slice(apart.argmax(), apart.argmax() + 2)
                raise diagnoses.different_turns(batch, instruction, lanes[pair], turns[pair])
    now = np.int64(batch.simulation.tick(None))
    whole = group.count == np.count_nonzero(batch.running)
    batch.last_barrier = now if whole else blend(group.mask, now, batch.last_barrier)
    if batch.clocks:
        batch.clocks.block_barrier(group.lanes)
    if batch.listener:
        batch.listener.barrier(group.lanes)
    if batch.counters:
        batch.counters.barrier(batch, instruction, group)
