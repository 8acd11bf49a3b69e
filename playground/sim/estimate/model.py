"""From what a block needs to the time of a launch.

Each unit of the GPU sets a *limit*: the time that the launch would take if only that unit mattered.
Latency sets one too. The launch takes longer than its largest limit, since not all of them overlap:

1. In each phase of a block, the warps queue for the busiest unit, and also wait for their results.
2. The blocks on an SM queue in the same way, so one block's waits are filled with another's work.
3. The grid runs in *waves*, each with as many blocks as fit on the GPU. The last may be partial.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from playground.sim.estimate import units
from playground.sim.estimate.gpus import LAUNCH_SECONDS, Gpu
from playground.sim.estimate.phases import Phase

LATENCY, ATOMICS, BLOCK_STARTS, LAUNCH = "latency", "atomics", "block starts", "launch"
_L2_BYTES_PER_CYCLE = 64  # What one SM can receive.
_CYCLES_PER_START = 1.2  # The GPU starts one block at a time.
# From the end of one block to the start of the next in its place, and what each warp adds to that.
_TURNOVER_CYCLES, _TURNOVER_CYCLES_PER_WARP = 250, 2


@dataclass(frozen=True)
class Grid:
    """`resident` is how many blocks fit on an SM, and `heaviest` the most work over the average."""

    phases: list[Phase]
    blocks: int
    resident: int
    heaviest: float
    atomic_cycles: float

    @property
    def chain(self) -> float:
        """The cycles of the average block, if no warp ever had to wait for a unit."""
        return float(sum(each.chains.max() for each in self.phases))


@dataclass(frozen=True)
class Time:
    seconds: float
    limits: dict[str, float]
    mhz: float

    def load_on(self, unit: str) -> float:
        """The share of the time for which a unit is busy."""
        return self.limits.get(unit, 0) / self.seconds


def queueing(count: float, alone: float, service: float) -> float:
    """The time for `count` jobs side by side, each of which takes `alone` by itself.

    Of that, `service` is at a unit that serves one job at a time. This is mean value analysis:
    a job that arrives there finds the queue as it would be without that job.
    """
    alone = time = before = max(alone, service)
    queue = 0.0
    for others in range(1, math.ceil(count)):
        queue = others * service * (1 + queue) / time
        before, time = time, alone + service * queue
    return max(time - (time - before) * (math.ceil(count) - count), count * service)


def time_of(grid: Grid, gpu: Gpu, mhz: float) -> Time:
    hertz, limits, cycles = mhz * 1e6, defaultdict[str, float](float), 0.0
    full_wave = grid.resident * gpu.processors
    full_waves, rest = divmod(grid.blocks, full_wave)
    for count, blocks in ((full_waves, full_wave), (1, rest)):
        if count and blocks:
            wave_cycles, wave_limits = _wave(grid, gpu, hertz, blocks)
            cycles += count * wave_cycles
            for unit, each in wave_limits.items():
                limits[unit] += count * each
    limits[LATENCY] = max(limits[LATENCY], grid.heaviest * grid.chain)
    limits[ATOMICS] = grid.atomic_cycles
    limits[BLOCK_STARTS] = grid.blocks * _CYCLES_PER_START
    seconds = {unit: float(each / hertz) for unit, each in limits.items() if each}
    total = max(cycles, *limits.values()) / hertz + LAUNCH_SECONDS
    return Time(float(total), seconds | {LAUNCH: LAUNCH_SECONDS}, float(mhz))


def _wave(grid: Grid, gpu: Gpu, hertz: float, blocks: int) -> tuple[float, dict[str, float]]:
    """The cycles that its fullest SM takes, and each limit on them."""
    together = -(-blocks // gpu.processors)
    sharers = blocks / together  # How many such SMs there are to share L2 and DRAM.
    rates = {
        units.L2: min(_L2_BYTES_PER_CYCLE, gpu.l2_gb_per_second * 1e9 / hertz / sharers),
        units.DRAM: gpu.dram_bytes_per_second / hertz / sharers,
    }
    turnover = _TURNOVER_CYCLES + _TURNOVER_CYCLES_PER_WARP * len(grid.phases[0].chains)
    alone, totals = float(turnover), defaultdict[str, float](float)
    for phase in grid.phases:
        busy = {unit: amount / rates.get(unit, 1) for unit, amount in phase.needs.items()}
        for unit, cycles in busy.items():
            totals[unit] += cycles
        for unit, amount in phase.background.items():
            totals[unit] += amount / rates.get(unit, 1)
        fours = max(phase.busy_warps / units.SCHEDULERS, 1)  # Each scheduler has its own queue.
        alone += queueing(fours, float(phase.chains.max()), _service(busy) / fours)
    limits = {unit: together * cycles for unit, cycles in totals.items()}
    return queueing(together, alone, _service(totals)), limits | {LATENCY: grid.chain + turnover}


def _service(busy: Mapping[str, float]) -> float:
    """The cycles of the busiest unit.

    The same warps use L1 and the arithmetic pipes by turns, so when the two are about as busy, each
    leaves gaps in the other's work. At the worst that costs a fifth more.
    """
    arithmetic = max(busy.get(unit, 0) for unit in units.ARITHMETIC)
    return max(math.sqrt(math.hypot(arithmetic**2, busy.get(units.L1, 0) ** 2)), *busy.values())
