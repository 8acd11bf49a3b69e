"""The threads that run one op together: a warp, a warpgroup, or the one that a warp elects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.limits import BLOCK_THREADS, WARP_SIZE
from playground.sim import diagnoses, warps
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value, raw

if TYPE_CHECKING:
    from playground.sim.batch import Batch

WARP = WARP_SIZE
WARPGROUP = 4 * WARP_SIZE


def numbers(batch: Batch, size: int) -> Ints:
    """For each lane, the number of its team of `size` threads. No team spans two blocks."""
    found: Ints = (batch.serials - batch.serials[0]) // size
    return found


def all_here(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes whose whole team has arrived, as an `.aligned` op needs."""
    size = instruction.attributes["team"]
    if group.is_whole and batch.width % size == 0:
        return np.True_
    teams = numbers(batch, size)
    present = np.bincount(teams[group.lanes], minlength=len(batch.blocks) * BLOCK_THREADS // size)
    return present[teams] == size


def warp_here(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes whose warp has arrived, but for threads that have ended."""
    missing = (batch.running & ~group.mask).reshape(-1, WARP).any(axis=1)
    return np.repeat(~missing, WARP)


def may_elect(instruction: Instruction, batch: Batch, group: Group) -> Value:
    return (warps.may_pass if instruction.operands else warp_here)(instruction, batch, group)


def elect(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lowest lane of each mask. The ISA promises only that it is the same lane every time."""
    members = group.values[instruction.operands[0]] if instruction.operands else -1
    here = warps.ballot(group.mask) & members
    elected = here & -here == np.int32(1) << batch.lane_ids
    if "with_leader" not in instruction.attributes:
        return elected
    return np.bitwise_count(raw((here & -here) - 1)).astype(np.int32), elected


def map_address(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """`mapa`. A cluster is one block, so the only rank is that of the thread's own."""
    address, rank = (group.values[number] for number in instruction.operands)
    if (ranks := group.pick(rank)).any():
        k = np.flatnonzero(ranks)[0]
        what = f"asks for an address in block {ranks[k]} of its cluster, which has only one"
        fix = 'launch it in clusters, on the "cuda" target'
        raise diagnoses.misuse("bounds", batch, instruction, group.lanes[k], what, fix)
    return address


def acting(instruction: Instruction, group: Group) -> tuple[Ints, list[Ints]]:
    """The lanes whose predicate holds, if the op has one, and their integer operands."""
    columns = [group.pick(group.values[number]) for number in instruction.operands]
    chosen = columns.pop() if "predicated" in instruction.attributes else slice(None)
    return group.lanes[chosen], [each[chosen].astype(np.int64) for each in columns]


def alike(keys: Ints) -> list[Ints]:
    """The positions of each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
