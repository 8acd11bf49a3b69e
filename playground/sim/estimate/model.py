"""From what each instruction costs to the time of a launch.

Each unit of the GPU sets a *limit*: the time that the launch would take if only that unit mattered.
Latency sets one too. The launch takes longer than its largest limit, since not all of them overlap:

1. Barriers cut a block's work into *phases*, which cannot overlap. In a phase, the warps queue for
   the busiest unit, and each of them also spends time in waits that need no unit.
2. The blocks on an SM queue in the same way, so one block's waits are filled with another's work.
3. The grid runs in *waves*, each with as many blocks as fit on the GPU. The last may be partial.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from playground.sim.estimate import units
from playground.sim.estimate.demands import Demand
from playground.sim.estimate.frequencies import Items, Schedule, blocks_in
from playground.sim.estimate.gpus import LAUNCH_SECONDS, Gpu
from playground.sim.estimate.latency import Delay
from playground.sim.estimate.requests import Floats
from playground.sim.estimate.sass import Op

LATENCY, ATOMICS, BLOCK_STARTS, LAUNCH = "latency", "atomics", "block starts", "launch"
_L2_BYTES_PER_CYCLE = 64  # What one SM can receive.
_CYCLES_PER_START = 1.2  # The GPU starts one block at a time.
_TURNOVER_CYCLES = 250  # From the end of one block to the start of the next in its place.
_CYCLES_PER_WARP = 2  # What each warp adds to a barrier, or to the start of its block.


@dataclass
class Phase:
    """What the average block does between two barriers. `chains` has the cycles of each warp."""

    chains: Floats
    cycles: defaultdict[str, float]
    l2_bytes: float = 0
    dram_bytes: float = 0

    @property
    def busy_warps(self) -> float:
        """How many warps as busy as the busiest there would have to be."""
        return float(self.chains.sum() / self.chains.max())


def phases_of(
    schedule: Schedule, demands: Mapping[Op, Demand], delays: Mapping[Op, Delay]
) -> list[Phase]:
    warps = schedule.runs.shape[1]
    phases: defaultdict[int, Phase] = defaultdict(
        lambda: Phase(np.zeros(warps), defaultdict(float))
    )
    numbers: dict[Op, int] = {}
    _number_phases(schedule, schedule.items, numbers, [0, 0])
    for block in blocks_in(schedule.items):
        runs = schedule.runs[block]
        total = runs.sum()
        for op in schedule.code.blocks[block] if total else ():
            phase, demand = phases[numbers[op]], demands[op]
            phase.chains += runs * (delays[op].cycles + _is_barrier(op) * _CYCLES_PER_WARP * warps)
            for unit, cycles in demand.cycles.items():
                phase.cycles[unit] += total * cycles
            phase.l2_bytes += total * demand.l2_bytes
            phase.dram_bytes += total * demand.dram_bytes
    return list(phases.values())


def _is_barrier(op: Op) -> bool:
    """One of the whole block. A named barrier has a count of threads too."""
    return op.opcode == "BAR" and "ARV" not in op.modifiers and ", 0x" not in op.operands


def _number_phases(
    schedule: Schedule, items: Items, numbers: dict[Op, int], state: list[int]
) -> None:
    """`state` has the current phase and the highest so far."""
    for item in items:
        if not isinstance(item, int):
            first = state[0]
            _number_phases(schedule, item.items, numbers, state)
            # What follows a loop's last barrier runs on into the start of its next iteration.
            for block in blocks_in(item.items):
                for op in schedule.code.blocks[block]:
                    if numbers.get(op) == state[0]:
                        numbers[op] = first
        elif schedule.runs[item].any():
            for op in schedule.code.blocks[item]:
                numbers[op] = state[0]
                if _is_barrier(op):
                    state[:] = state[1] + 1, state[1] + 1


def queueing(count: float, alone: float, service: float) -> float:
    """The time for `count` jobs side by side, each of which takes `alone` by itself.

    Of that, `service` is at a unit that serves one at a time. This is mean value analysis: a job
    that arrives there finds the queue as it would be without that job.
    """
    time = before = max(alone, service)
    waiting = 0.0
    for others in range(1, math.ceil(count)):
        waiting = others * service * (1 + waiting) / time
        before, time = time, max(alone, service) + service * waiting
    return max(before + (time - before) * (1 + count - math.ceil(count)), count * service)


@dataclass(frozen=True)
class Launch:
    """`resident` is how many blocks fit on an SM, and `heaviest` the most work over the average."""

    phases: list[Phase]
    blocks: int
    resident: int
    heaviest: float
    atomic_cycles: float


@dataclass(frozen=True)
class Time:
    seconds: float
    limits: dict[str, float]
    mhz: float


def time_of(launch: Launch, gpu: Gpu) -> Time:
    """The clock falls from boost to base as the units that draw the most power get busier."""
    fastest = _at_clock(launch, gpu, gpu.boost_mhz)
    load = fastest.limits.get(units.TENSOR, 0)
    if not gpu.is_data_centre:
        load += fastest.limits.get(units.FMA, 0)
    share = min(load / fastest.seconds, 1) * min(launch.blocks / gpu.processors, 1)
    return _at_clock(launch, gpu, gpu.boost_mhz - share * (gpu.boost_mhz - gpu.base_mhz))


def _at_clock(launch: Launch, gpu: Gpu, mhz: float) -> Time:
    hertz, limits, cycles = mhz * 1e6, defaultdict[str, float](float), 0.0
    full, rest = divmod(launch.blocks, launch.resident * gpu.processors)
    for count, blocks in ((full, launch.resident * gpu.processors), (1, rest)):
        if count and blocks:
            wave, wave_limits = _wave(launch, gpu, hertz, blocks)
            cycles += count * wave
            for unit, each in wave_limits.items():
                limits[unit] += count * each
    limits[LATENCY] = max(limits[LATENCY], launch.heaviest * _chain(launch))
    limits[ATOMICS] = launch.atomic_cycles
    limits[BLOCK_STARTS] = launch.blocks * _CYCLES_PER_START
    seconds = {unit: each / hertz for unit, each in limits.items() if each}
    total = max(cycles, *limits.values()) / hertz + LAUNCH_SECONDS
    return Time(total, seconds | {LAUNCH: LAUNCH_SECONDS}, mhz)


def _chain(launch: Launch) -> float:
    return float(sum(each.chains.max() for each in launch.phases))


def _wave(launch: Launch, gpu: Gpu, hertz: float, blocks: int) -> tuple[float, dict[str, float]]:
    """The cycles that its fullest SM takes, and each limit on them."""
    together = -(-blocks // gpu.processors)
    sharers = blocks / together  # How many such SMs share L2 and DRAM.
    l2_rate = min(_L2_BYTES_PER_CYCLE, gpu.l2_gb_per_second * 1e9 / hertz / sharers)
    dram_rate = gpu.dram_bytes_per_second / hertz / sharers
    turnover = _TURNOVER_CYCLES + _CYCLES_PER_WARP * len(launch.phases[0].chains)
    alone, totals = float(turnover), defaultdict[str, float](float)
    for phase in launch.phases:
        memory = {units.L2: phase.l2_bytes / l2_rate, units.DRAM: phase.dram_bytes / dram_rate}
        needs = phase.cycles | memory
        for unit, cycles in needs.items():
            totals[unit] += cycles
        # Warps go in fours, one for each scheduler.
        fours = max(phase.busy_warps / units.SCHEDULERS, 1)
        alone += queueing(fours, float(phase.chains.max()), max(needs.values()) / fours)
    limits = {unit: together * cycles for unit, cycles in totals.items()}
    limits[LATENCY] = _chain(launch) + turnover
    return queueing(together, alone, max(totals.values())), limits
