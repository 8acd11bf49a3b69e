"""Collective ops, which a whole warp or warpgroup runs together, and `elect`, which picks a lane.

The attribute `team` of a collective op is the number of threads that must run it together.
"""

from __future__ import annotations

import numpy as np

from playground.limits import BLOCK_THREADS, WARP_SIZE
from playground.sim import warps
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value, raw

WARP = WARP_SIZE
WARPGROUP = 4 * WARP_SIZE


def group_numbers(batch: Batch, size: int) -> Ints:
    """For each lane, the number of its warp or warpgroup of `size` threads. None spans blocks."""
    found: Ints = (batch.serials - batch.serials[0]) // size
    return found


def all_arrived(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes whose whole warp or warpgroup has arrived, as an `.aligned` op needs."""
    size = instruction.attributes["team"]
    if group.is_whole and batch.width % size == 0:
        return np.True_
    numbers = group_numbers(batch, size)
    present = np.bincount(numbers[group.lanes], minlength=len(batch.blocks) * BLOCK_THREADS // size)
    return present[numbers] == size


def warp_arrived(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes whose warp has arrived, not counting threads that have ended."""
    missing = (batch.running & ~group.mask).reshape(-1, WARP).any(axis=1)
    return np.repeat(~missing, WARP)


def may_elect(instruction: Instruction, batch: Batch, group: Group) -> Value:
    if instruction.operands:  # It has a mask of lanes.
        return warps.may_pass(instruction, batch, group)
    return warp_arrived(instruction, batch, group)


def elect(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lowest lane of each mask. The ISA promises only that it is the same lane every time."""
    members = group.values[instruction.operands[0]] if instruction.operands else -1
    here = warps.ballot(group.mask) & members
    elected = here & -here == np.int32(1) << batch.lane_ids
    if "with_leader" not in instruction.attributes:
        return elected
    return np.bitwise_count(raw((here & -here) - 1)).astype(np.int32), elected


def active_operands(instruction: Instruction, group: Group) -> tuple[Ints, list[Ints]]:
    """The lanes whose predicate holds, if the op has one, and their integer operands."""
    columns = group.picked_operands(instruction)
    chosen = columns.pop() if "predicated" in instruction.attributes else slice(None)
    return group.lanes[chosen], [each[chosen].astype(np.int64) for each in columns]
