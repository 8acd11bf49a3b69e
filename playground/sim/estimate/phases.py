"""Cuts a block's work into *phases* at its barriers. Only copies run on past a barrier."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from playground.sim.estimate import units
from playground.sim.estimate.demands import Demand
from playground.sim.estimate.frequencies import Items, Schedule, blocks_in
from playground.sim.estimate.latency import Delay
from playground.sim.estimate.requests import Floats
from playground.sim.estimate.sass import Op


@dataclass
class Phase:
    """All the runs of one stretch of code in the average block.

    `chains` has the cycles that each warp would take alone, and `needs` is as for a `Demand`.
    `background` has the needs of copies that start here, and are awaited in a later phase.
    """

    chains: Floats
    needs: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    background: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def busy_warps(self) -> float:
        """How many warps there would be if all that work were as busy as the busiest."""
        return float(self.chains.sum() / self.chains.max())


def phases_of(
    schedule: Schedule, demands: Mapping[Op, Demand], delays: Mapping[Op, Delay]
) -> list[Phase]:
    numbers: dict[Op, int] = {}
    _number(schedule, schedule.items, 0, itertools.count(1), numbers)
    phases = {number: Phase(np.zeros(schedule.warps)) for number in numbers.values()}
    ahead = set(_copies_ahead(schedule, schedule.items, numbers))
    for block, runs in schedule.running():
        total = float(runs.sum())
        for op in block:
            phase = phases[numbers[op]]
            phase.chains += runs * delays[op].cycles
            for unit, amount in demands[op].needs.items():
                if op in ahead and unit in (units.L2, units.DRAM):
                    phase.background[unit] += total * amount
                else:
                    phase.needs[unit] += total * amount
    return list(phases.values())


def _copies_ahead(schedule: Schedule, items: Items, numbers: Mapping[Op, int]) -> Iterator[Op]:
    """Each cp.async in a loop whose next wait is beyond a barrier, or leaves it unfinished."""
    for loop in items:
        if isinstance(loop, int):
            continue
        yield from _copies_ahead(schedule, loop.items, numbers)
        blocks = (schedule.code.blocks[each] for each in blocks_in(loop.items))
        ops = [op for block in blocks for op in block if op in numbers]
        wait = next((op for op in ops if op.opcode == "DEPBAR"), None)
        for op in reversed(ops):
            if op.opcode == "DEPBAR":
                wait = op
            elif op.opcode == "LDGSTS" and wait:
                if wait.groups_left or numbers[wait] != numbers[op]:
                    yield op


def _number(
    schedule: Schedule, items: Items, phase: int, unused: Iterator[int], numbers: dict[Op, int]
) -> int:
    """Give each instruction that runs its phase, starting in `phase`. Returns the last one."""
    blocks = schedule.code.blocks
    for item in items:
        if not isinstance(item, int):
            last = _number(schedule, item.items, phase, unused, numbers)
            # What follows a loop's last barrier runs on into the start of its next iteration.
            for op in (op for each in blocks_in(item.items) for op in blocks[each]):
                if numbers.get(op) == last:
                    numbers[op] = phase
            phase = last
        elif schedule.runs[item].any():
            for op in blocks[item]:
                numbers[op] = phase
                if op.is_block_barrier:
                    phase = next(unused)
    return phase
