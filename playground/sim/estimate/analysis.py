"""Takes one launch through every step of the model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.estimate import (
    atomics,
    caches,
    counts,
    demands,
    frequencies,
    model,
    sass,
    units,
)
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.latency import Chain
from playground.sim.estimate.slicing import Slice
from playground.sim.estimate.walk import walk
from playground.sim.simulation import Simulation


class Sample:
    """A few blocks of a launch, walked. `prepare` gives the launch on copies of its arrays."""

    def __init__(self, prepare: Callable[[], Simulation], code: sass.Sass) -> None:
        first = prepare()
        self.prepare, self.code, self.geometry = prepare, code, first.geometry
        self.slice = Slice(first.code.program)
        self.blocks, weights = counts.sample_of(self.geometry)
        assembled = demands.as_assembled(code)
        self.walk, self.counts = walk(
            prepare, self.slice, self.blocks, lambda each: counts.Counts(each, weights, assembled)
        )


@dataclass(frozen=True)
class Analysis:
    """`costs` has, by line of PTX, the share of each limit that is that line's."""

    time: model.Time
    costs: dict[int, dict[str, float]]
    instructions: dict[str, float]  # For the whole grid, by opcode.
    l2_bytes: float
    dram_bytes: float
    uses_shared_most: bool


def analyse(sample: Sample, gpu: Gpu, resident: int) -> Analysis:
    """`resident` is how many blocks fit on one SM."""
    counted, blocks = sample.counts, math.prod(sample.geometry.grid)
    lines, warps = counted.lines(), -(-math.prod(sample.geometry.block) // WARP_SIZE)
    work = counted.instructions_by_block()
    traffic = _traffic(sample, gpu, resident, int(work.argmax()))
    schedule = frequencies.schedule_of(sample.code, lines, warps)
    needs = demands.demands_of(schedule, lines, traffic, gpu)
    tma_waits = {line for line, each in lines.items() if each.barriers & counted.filled_barriers}
    delays = Chain(schedule, needs, tma_waits, len(counted.filled_barriers)).delays
    floats = {op.line for op in needs if any(x.lstrip("B").startswith("F") for x in op.modifiers)}
    contended = atomics.busiest_cycles(counted.events, counted.weights, blocks, floats)
    phases = model.phases_of(schedule, needs, delays)
    heaviest = work.max() / (counted.weights @ work)
    time = model.time_of(
        model.Launch(phases, blocks, resident, heaviest, sum(contended.values())), gpu
    )

    costs: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    instructions: defaultdict[str, float] = defaultdict(float)
    shared = 0.0
    for block, runs in zip(sample.code.blocks, schedule.runs.sum(axis=1).tolist(), strict=True):
        for op in block if runs else ():
            need, delay = needs[op], delays[op]
            for unit, amount in (
                *need.cycles.items(),
                (units.L2, need.l2_bytes),
                (units.DRAM, need.dram_bytes),
            ):
                costs[op.line][unit] += runs * amount
            costs[op.line][model.LATENCY] += runs * (delay.cycles - delay.waits)
            costs[(delay.cause or op).line][model.LATENCY] += runs * delay.waits
            instructions[op.opcode] += runs * blocks
            if op.opcode not in units.GLOBAL_ACCESSES | units.LOCAL_ACCESSES:
                shared += runs * need.cycles.get(units.L1, 0)
    for line, cycles in contended.items():
        costs[line][model.ATOMICS] = cycles
    totals: defaultdict[str, float] = defaultdict(float)
    for each in costs.values():
        for unit, amount in each.items():
            totals[unit] += amount
    shares = {
        line: {u: x / totals[u] for u, x in each.items() if x} for line, each in costs.items()
    }
    l2_bytes = sum(each.l2_read_bytes + each.l2_write_bytes for each in traffic.values())
    DEBUG.update(locals())
    return Analysis(
        time,
        shares,
        dict(instructions),
        blocks * l2_bytes,
        blocks * totals[units.DRAM],
        2 * shared > totals[units.L1],
    )


DEBUG = {}


def _traffic(
    sample: Sample, gpu: Gpu, resident: int, slot: int
) -> Mapping[int, caches.LineTraffic]:
    geometry, counted = sample.geometry, sample.counts
    if not counted.events:
        return {}
    blocks = math.prod(geometry.grid)
    together = min(resident, -(-blocks // gpu.processors))
    l1_bytes = gpu.l1_kib * 1024 / together - geometry.shared_bytes
    found = caches.Caches(counted.events, counted.weights, slot, l1_bytes, blocks)
    wave, sharing = min(blocks, resident * gpu.processors), {}
    if found.may_be_shared():
        first = counts.blocks_of(np.arange(wave // math.prod(geometry.cluster)), geometry)
        listener = walk(sample.prepare, sample.slice, first, lambda x: caches.Sharing(x, wave))[1]
        sharing = listener.factors()
    return found.traffic(sharing, gpu.usable_l2_bytes, wave)
