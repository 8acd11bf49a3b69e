"""The 16 named barriers of a block, `bar.sync` and `bar.arrive`, which count whole warps.

A sync is two instructions: the warp arrives, and then it waits.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import barriers, diagnostics
from playground.sim.batch import Batch
from playground.sim.hardware import clocks, collectives
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value, positions_by_key

_BARRIERS = 16


@dataclass
class NamedBarrier:
    """A *round* ends when `expected` threads have arrived, and the barrier then starts again."""

    expected: int = 0
    arrived: int = 0
    clock: clocks.Clock = field(default_factory=clocks.NOTHING.copy)
    # The clocks' column of each warp that has arrived, and when: in this round and in the last.
    arrivals: dict[int, int] = field(default_factory=dict)
    earlier: dict[int, int] = field(default_factory=dict)
    held: list[Ints] = field(default_factory=list)


class NamedBarriers:
    """The named barriers of a batch, by their block's place in the batch and their id."""

    def __init__(self, batch: Batch) -> None:
        self.table: dict[tuple[int, int], NamedBarrier] = {}
        self.held = np.zeros(batch.size, np.bool_)  # The lanes that are waiting at one.
        # For `bar.red`: each lane's vote, and then how many said yes and how many were asked.
        self.votes = np.zeros(batch.size, np.bool_)
        self.tallies = np.zeros((2, batch.size), np.int64)


def arrive(instruction: Instruction, batch: Batch, group: Group) -> Value:
    lanes, operands = collectives.active_operands(instruction, group)
    ids = operands.pop(0) if instruction.attributes["has_id"] else np.zeros_like(lanes)
    if instruction.attributes.get("reduces"):
        batch.state(NamedBarriers).votes[lanes] = operands.pop()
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
        raise diagnostics.misuse("barrier", batch, instruction, lanes[k], what, fix)
    batch.simulation.tick()
    for warp in positions_by_key(lanes // WARP_SIZE):
        _arrive(instruction, batch, lanes[warp], int(ids[warp[0]]), int(counts[warp[0]]))
    return np.False_


def _arrive(instruction: Instruction, batch: Batch, warp: Ints, id_: int, count: int) -> None:
    slot, column = int(warp[0]) // batch.width, int(warp[0]) % batch.cluster_width
    state = batch.state(NamedBarriers)
    barrier = state.table.setdefault((slot, id_), NamedBarrier())
    if barrier.arrived and barrier.expected != count:
        what = f"counts {count} threads at barrier {id_}, where others count {barrier.expected}"
        fix = "give one count wherever these threads meet, and another id to other threads"
        raise diagnostics.misuse("barrier", batch, instruction, warp[0], what, fix)
    clock = batch.clocks.of(warp)
    if any(clock[other] < time for other, time in barrier.earlier.items()):
        what = (
            f"arrives at barrier {id_} with nothing to say that its last round of "
            f"{barrier.expected} threads is over, so a GPU may count it in that round"
        )
        fix = "give each set of threads that meet an id of its own, and count all of them"
        raise diagnostics.misuse("race", batch, instruction, warp[0], what, fix)
    barrier.expected, barrier.arrived = count, barrier.arrived + WARP_SIZE
    barrier.clock = clocks.joined(barrier.clock, clock)
    barrier.arrivals[column] = batch.simulation.time
    if batch.recorder:
        batch.recorder.arrive(warp, id_)
    if instruction.attributes["waits"]:
        barrier.held.append(warp)
        state.held[warp] = True
    if barrier.arrived == count:
        if instruction.attributes.get("reduces"):
            voters = np.concatenate(barrier.held)
            state.tallies[:, voters] = [[state.votes[voters].sum()], [len(voters)]]
        for held in barrier.held:
            batch.clocks.learn(held, barrier.clock)
            state.held[held] = False
        if batch.recorder and len(barrier.held) * WARP_SIZE == batch.width:
            batch.simulation.tick()
            batch.recorder.barrier(np.concatenate(barrier.held))  # It is far quicker to search.
        elif batch.recorder and barrier.held:
            batch.recorder.leave(np.concatenate(barrier.held), id_)
        state.table[slot, id_] = NamedBarrier(count, earlier=barrier.arrivals)
        if batch.counters:
            batch.counters.add(instruction, barriers=1)


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    return ~batch.state(NamedBarriers).held


def leave(instruction: Instruction, batch: Batch, group: Group) -> Value:
    reduction = instruction.attributes.get("reduction")
    return barriers.tally(reduction, *batch.state(NamedBarriers).tallies) if reduction else None
