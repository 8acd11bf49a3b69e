"""Cuts a block's work into *phases* at its barriers. Asynchronous work runs on past one."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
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
    `background` has the needs of copies and products that start here, and are awaited later.
    """

    chains: Floats
    needs: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    background: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def busy_warps(self) -> float:
        """How many warps there would be if all that work were as busy as the busiest."""
        return float(self.chains.sum() / self.chains.max())


def phases_of(
    schedule: Schedule,
    demands: Mapping[Op, Demand],
    delays: Mapping[Op, Delay],
    meetings: Mapping[int, int],
    rings: Collection[int],
) -> list[Phase]:
    """The barriers of one of the `meetings` (turns.py) all begin the same phase.

    `rings` are the lines of PTX whose TMA loads fill several slots in rotation.
    """
    numbers = _Numbering(schedule, meetings).numbers
    phases = {number: Phase(np.zeros(schedule.warps)) for number in numbers.values()}
    ahead = set(_copies_ahead(schedule, schedule.items, numbers, rings))
    for block, runs in schedule.running():
        total = float(runs.sum())
        for op in block:
            phase = phases[numbers[op]]
            phase.chains += runs * delays[op].cycles
            for unit, amount in demands[op].needs.items():
                if unit in _background_units(op, op in ahead):
                    phase.background[unit] += total * amount
                else:
                    phase.needs[unit] += total * amount
    return list(phases.values())


def _background_units(op: Op, is_ahead: bool) -> tuple[str, ...]:
    """The units that work for an instruction while its warp goes on, perhaps past a barrier."""
    if units.is_tcgen05_mma(op):
        return units.TENSOR, units.L1
    if is_ahead and op.opcode in units.TMA_LOADS:
        return units.L1, units.L2, units.DRAM
    return (units.L2, units.DRAM) if is_ahead else ()


def _copies_ahead(
    schedule: Schedule, items: Items, numbers: Mapping[Op, int], rings: Collection[int]
) -> Iterator[Op]:
    """Each cp.async in a loop whose next wait is beyond a barrier, or leaves it unfinished.

    So is each load of a TMA ring in a loop that has a barrier.
    """
    for loop in items:
        if isinstance(loop, int):
            continue
        yield from _copies_ahead(schedule, loop.items, numbers, rings)
        blocks = (schedule.code.blocks[each] for each in blocks_in(loop.items))
        ops = [op for block in blocks for op in block if op in numbers]
        if any(op.is_block_barrier for op in ops):
            yield from (op for op in ops if op.opcode in units.TMA_LOADS and op.line in rings)
        wait = next((op for op in ops if op.opcode == "DEPBAR"), None)
        for op in reversed(ops):
            if op.opcode == "DEPBAR":
                wait = op
            elif op.opcode == "LDGSTS" and wait:
                if wait.groups_left or numbers[wait] != numbers[op]:
                    yield op


class _Numbering:
    """Gives each instruction that runs the number of its phase."""

    def __init__(self, schedule: Schedule, meetings: Mapping[int, int]) -> None:
        self.numbers: dict[Op, int] = {}
        self._schedule = schedule
        self._meetings = {line: -1 - meeting for line, meeting in meetings.items()}
        self._unused = itertools.count(1)
        self._number(schedule.items, 0)

    def _number(self, items: Items, phase: int) -> int:
        """These items start in `phase`. Returns the one in which they end."""
        blocks, numbers = self._schedule.code.blocks, self.numbers
        for item in items:
            if not isinstance(item, int):
                last = self._number(item.items, phase)
                # What follows a loop's last barrier runs on into the start of its next iteration.
                for op in (op for each in blocks_in(item.items) for op in blocks[each]):
                    if numbers.get(op) == last and last not in self._meetings.values():
                        numbers[op] = phase
                phase = last
            elif self._schedule.runs[item].any():
                for op in blocks[item]:
                    numbers[op] = phase
                    if op.is_block_barrier:
                        phase = self._meetings.get(op.line) or next(self._unused)
        return phase
