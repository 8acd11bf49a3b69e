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
    `background` has the needs of copies that start here, and are awaited in a later iteration.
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
    is_pipelined = any(op.opcode == "DEPBAR" and op.groups_left for op in numbers)
    for block, runs in schedule.running():
        total = float(runs.sum())
        for op in block:
            phase = phases[numbers[op]]
            phase.chains += runs * delays[op].cycles
            for unit, amount in demands[op].needs.items():
                if is_pipelined and op.opcode == "LDGSTS" and unit in (units.L2, units.DRAM):
                    phase.background[unit] += total * amount
                else:
                    phase.needs[unit] += total * amount
    return list(phases.values())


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
