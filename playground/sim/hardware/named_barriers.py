"""The 16 named barriers of a block, `bar.sync` and `bar.arrive`, which count whole warps.

A sync is two instructions: the warp arrives, and then it waits.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import barriers, diagnoses
from playground.sim.hardware import clocks, teams
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value

if TYPE_CHECKING:
    from playground.sim.batch import Batch

_BARRIERS = 16


@dataclass
class NamedBarrier:
    """A *round* ends when `expected` threads have arrived, and the barrier then starts again."""

    expected: int = 0
    arrived: int = 0
    clock: clocks.Clock = field(default_factory=clocks.NOTHING.copy)
    # The first thread of each warp that has arrived, and when: in this round and in the last.
    arrivals: dict[int, int] = field(default_factory=dict)
    earlier: dict[int, int] = field(default_factory=dict)
    held: list[Ints] = field(default_factory=list)


def arrive(instruction: Instruction, batch: Batch, group: Group) -> Value:
    lanes, operands = teams.acting(instruction, group)
    ids = operands.pop(0) if instruction.attributes["has_id"] else np.zeros_like(lanes)
    if instruction.attributes.get("reduces"):
        batch.units.votes[lanes] = operands.pop()
    if operands:
        counts = operands[0]
    else:  # Every warp that has not returned.
        warps = batch.expected.reshape(len(batch.blocks), -1, WARP_SIZE).any(axis=2).sum(axis=1)
        counts = warps[lanes // batch.width] * WARP_SIZE
    wrong = (ids < 0) | (ids >= _BARRIERS) | (counts <= 0) | (counts % WARP_SIZE != 0)
    if wrong.any():
        k = int(wrong.argmax())
        what = f"names barrier {ids[k]}, for {counts[k]} threads"
        fix = f"use an id from 0 to {_BARRIERS - 1}, and a positive multiple of {WARP_SIZE} threads"
        raise diagnoses.misuse("barrier", batch, instruction, lanes[k], what, fix)
    batch.simulation.tick(None)
    for warp in teams.alike(lanes // WARP_SIZE):
        _arrive(instruction, batch, lanes[warp], int(ids[warp[0]]), int(counts[warp[0]]))
    return np.False_


def _arrive(instruction: Instruction, batch: Batch, warp: Ints, id_: int, count: int) -> None:
    assert batch.clocks
    slot, thread = divmod(int(warp[0]), batch.width)
    barrier = batch.units.named_barriers.setdefault((slot, id_), NamedBarrier())
    if barrier.arrived and barrier.expected != count:
        what = f"counts {count} threads at barrier {id_}, where others count {barrier.expected}"
        fix = "give one count wherever these threads meet, and another id to other threads"
        raise diagnoses.misuse("barrier", batch, instruction, warp[0], what, fix)
    clock = batch.clocks.of(warp)
    if any(clock[other] < time for other, time in barrier.earlier.items()):
        what = (
            f"arrives at barrier {id_} with nothing to say that its last round of "
            f"{barrier.expected} threads is over, so a GPU may count it in that round"
        )
        fix = "give each set of threads that meet an id of its own, and count all of them"
        raise diagnoses.misuse("race", batch, instruction, warp[0], what, fix)
    barrier.expected, barrier.arrived = count, barrier.arrived + WARP_SIZE
    barrier.clock = clocks.joined(barrier.clock, clock)
    barrier.arrivals[thread] = batch.simulation.time
    if batch.listener:
        batch.listener.arrive(warp, id_)
    if instruction.attributes["waits"]:
        barrier.held.append(warp)
        batch.units.held[warp] = True
    if barrier.arrived == count:
        if instruction.attributes.get("reduces"):
            voters = np.concatenate(barrier.held)
            batch.units.tallies[:, voters] = [[batch.units.votes[voters].sum()], [len(voters)]]
        for held in barrier.held:
            batch.clocks.learn(held, barrier.clock)
            batch.units.held[held] = False
        if batch.listener and len(barrier.held) * WARP_SIZE == batch.width:
            batch.simulation.tick(None)
            batch.listener.barrier(np.concatenate(barrier.held))  # It is far quicker to search.
        elif batch.listener and barrier.held:
            batch.listener.leave(np.concatenate(barrier.held), id_)
        batch.units.named_barriers[slot, id_] = NamedBarrier(count, earlier=barrier.arrivals)
        if batch.counters:
            batch.counters.add(instruction, barriers=1)


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    return ~batch.units.held


def leave(instruction: Instruction, batch: Batch, group: Group) -> Value:
    reduction = instruction.attributes.get("reduction")
    return barriers.tally(reduction, *batch.units.tallies) if reduction else None
