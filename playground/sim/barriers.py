"""The barrier of a block: who may pass it, and what passing it orders."""

from __future__ import annotations

import numpy as np

from playground.sim import diagnostics
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value, blend

SAME_BARRIER = "move the barrier out of the branch or loop, so that every thread reaches it"


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes of each block in which every thread has either arrived or returned."""
    missing = batch.expected & ~group.mask
    if not missing.any():
        return np.True_
    return np.repeat(~missing.reshape(-1, batch.width).any(axis=1), batch.width)


def tally(reduction: str, yes_votes: Value, voters: Value) -> Value:
    """The result of `bar.red`."""
    if reduction == "popc":
        return yes_votes.astype(np.int32)
    return yes_votes == voters if reduction == "and" else yes_votes != 0


def barrier(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """Its operands are each thread's vote, if it is a `bar.red`, then the counters of loops."""
    operands = group.operands(instruction)
    reduction = instruction.attributes.get("reduction")
    _require_same_iteration(instruction, batch, group, operands[1:] if reduction else operands)
    _order(instruction, batch, group)
    if not reduction:
        return None
    masks = group.mask & (operands[0] != 0), group.mask
    counts = (mask.reshape(-1, batch.width).sum(axis=1).repeat(batch.width) for mask in masks)
    return tally(reduction, *counts)


def _require_same_iteration(
    instruction: Instruction, batch: Batch, group: Group, counters: list[Value]
) -> None:
    """Threads that arrive in different iterations of a loop have skipped each other's barrier."""
    for counter in (each for each in counters if each.ndim):
        lanes, counts = group.lanes, group.pick(counter)
        apart = (np.diff(counts) != 0) & (np.diff(lanes // batch.width) == 0)
        if apart.any():
            early, late = sorted((apart.argmax(), apart.argmax() + 1), key=lambda k: counts[k])
            waiter = diagnostics.threads_text(batch, [lanes[early]])
            what = (
                f"never arrived at this barrier in iteration {counts[early]} of the loop, where "
                f"{waiter} waited; it came in iteration {counts[late]}"
            )
            raise diagnostics.misuse("barrier", batch, instruction, lanes[late], what, SAME_BARRIER)


def _order(instruction: Instruction, batch: Batch, group: Group) -> None:
    now = np.int64(batch.simulation.tick())
    whole = group.count == np.count_nonzero(batch.running)
    batch.last_barrier = now if whole else blend(group.mask, now, batch.last_barrier)
    if batch.needs_clocks:
        batch.clocks.block_barrier(group.lanes)
    if batch.recorder:
        batch.recorder.barrier(group.lanes)
    if batch.counters:
        blocks = group.mask.reshape(-1, batch.width).any(axis=1).sum()
        batch.counters.add(instruction, barriers=blocks)
