"""The barrier of a cluster, which has two halves: `barrier.cluster.arrive`, and then `.wait`.

A *round* ends when every thread of the cluster has arrived or returned. What a thread did before
it arrived then comes before what any thread does after its wait. What it does between the two
halves is in no order, so a kernel that does anything there has vector clocks (clocks.py).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from playground.sim import diagnostics
from playground.sim.batch import Batch
from playground.sim.hardware import clocks, collectives
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value, positions_by_key

_IN_TURN = "have each thread arrive once and then wait once, as nv.barrier_cluster() does"


@dataclass
class _Round:
    clock: clocks.Clock = field(default_factory=clocks.NOTHING.copy)  # What the arrivals know.
    ended: int = 0  # The time at which the first thread left it.


class _Barriers:
    """The barriers of a batch's clusters. Each lane counts its own arrivals and waits."""

    def __init__(self, batch: Batch) -> None:
        self.arrivals, self.waits = np.zeros((2, batch.size), np.int64)
        # By the cluster's place in the batch, and the round's number.
        self.rounds: dict[tuple[int, int], _Round] = defaultdict(_Round)


def _by_round(batch: Batch, lanes: Ints) -> Iterator[tuple[tuple[int, int], Ints]]:
    """Each round that these lanes last arrived in, with those of one block that did."""
    numbers = batch.state(_Barriers).arrivals[lanes]
    for some in positions_by_key(numbers * len(batch.blocks) + lanes // batch.width):
        yield (int(lanes[some[0]]) // batch.cluster_width, int(numbers[some[0]])), lanes[some]


def _expected(batch: Batch) -> Mask:
    """A user's thread is excused only by a `return`. The compiler's may just come to their end."""
    return batch.running if batch.simulation.code.is_tile else batch.expected


def may_arrive(instruction: Instruction, batch: Batch, group: Group) -> Value:
    if instruction.attributes["aligned"]:
        return collectives.warp_arrived(instruction, batch, group)
    return np.True_


def arrive(instruction: Instruction, batch: Batch, group: Group) -> None:
    state, lanes = batch.state(_Barriers), group.lanes
    if (again := state.arrivals[lanes] > state.waits[lanes]).any():
        what = "arrives at the cluster barrier again, with no wait since its last arrival"
        raise diagnostics.misuse("barrier", batch, instruction, lanes[again][0], what, _IN_TURN)
    state.arrivals[lanes] += 1
    batch.simulation.tick()
    for key, some in _by_round(batch, lanes):
        if batch.needs_clocks:
            round_ = state.rounds[key]
            round_.clock = clocks.joined(round_.clock, batch.clocks.of(some))
        if batch.recorder:
            batch.recorder.arrive_in_cluster(some, batch.cluster_size, key[1])


def absent(batch: Batch, lane: int) -> Ints:
    """The lanes that have yet to arrive in the round which this one is waiting for."""
    state = batch.state(_Barriers)
    in_cluster = np.arange(batch.size) // batch.cluster_width == lane // batch.cluster_width
    return np.flatnonzero(in_cluster & _expected(batch) & (state.arrivals < state.arrivals[lane]))


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    state = batch.state(_Barriers)
    if (early := group.mask & (state.arrivals == state.waits)).any():
        what, lane = "waits at the cluster barrier, at which it has not arrived", early.argmax()
        raise diagnostics.misuse("barrier", batch, instruction, int(lane), what, _IN_TURN)
    counts = np.where(_expected(batch), state.arrivals, state.arrivals.max())
    fewest = counts.reshape(-1, batch.cluster_width).min(axis=1).repeat(batch.cluster_width)
    return (state.arrivals <= fewest) & may_arrive(instruction, batch, group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    state = batch.state(_Barriers)
    state.waits[group.lanes] += 1
    for key, lanes in _by_round(batch, group.lanes):
        round_ = state.rounds[key]
        if not round_.ended:
            _end_round(instruction, batch, *key)
        if batch.needs_clocks:
            batch.clocks.learn(lanes, round_.clock)
        if batch.recorder:
            batch.recorder.leave_in_cluster(lanes, batch.cluster_size, key[1])
        if not batch.simulation.code.splits_cluster_barrier:
            batch.last_cluster_barrier[lanes] = round_.ended
    if not batch.simulation.code.splits_cluster_barrier:  # It is a barrier of each block too.
        batch.last_barrier = np.maximum(batch.last_barrier, batch.last_cluster_barrier)
        if batch.recorder:
            batch.recorder.barrier(group.lanes, batch.last_cluster_barrier[group.lanes])


def _end_round(instruction: Instruction, batch: Batch, cluster: int, number: int) -> None:
    state = batch.state(_Barriers)
    round_ = state.rounds[cluster, number]
    round_.ended = batch.simulation.tick()
    state.rounds.pop((cluster, number - 1), None)  # Every thread has left that one.
    if batch.needs_clocks:  # To return is to arrive.
        arrivals = state.arrivals.reshape(-1, batch.cluster_width)[cluster]
        round_.clock[np.flatnonzero(arrivals < number)] = round_.ended
    if batch.counters:
        batch.counters.add(instruction, barriers=batch.cluster_size)
