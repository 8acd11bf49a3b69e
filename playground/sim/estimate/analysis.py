"""Takes a sample through every step of the model, for one GPU."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.estimate import atomics, caches, model, sharing, units
from playground.sim.estimate.demands import demands_of
from playground.sim.estimate.frequencies import schedule_of
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.latency import Chain
from playground.sim.estimate.main_loop import MainLoop, main_loop_of
from playground.sim.estimate.phases import phases_of
from playground.sim.estimate.sample import Sample
from playground.sim.estimate.walk import walk
from playground.sim.hardware.clusters import blocks_of


class Analysis:
    """`resident` is how many blocks fit on an SM, and `stack_bytes` a thread's local memory."""

    def __init__(self, sample: Sample, gpu: Gpu, resident: int, stack_bytes: int) -> None:
        counts, geometry = sample.counts, sample.geometry
        self._sample, self._gpu, self._resident = sample, gpu, resident
        self._blocks, threads = math.prod(geometry.grid), math.prod(geometry.block)
        together = min(resident, -(-self._blocks // gpu.processors))
        self._l1_bytes = max(gpu.l1_kib * 1024 - together * geometry.shared_bytes, 0)
        self._lines = counts.lines()

        self._traffic = self._global_traffic(together, stack_bytes)
        self._schedule = schedule_of(sample.code, self._lines, -(-threads // WARP_SIZE))
        local_misses = max(1 - self._l1_bytes / max(together * threads * stack_bytes, 1), 0)
        self._demands = demands_of(self._schedule, self._lines, self._traffic, local_misses, gpu)
        floats = {
            op.line for op in self._demands if {"F16x2", "BF16x2", "F32", "F64"} & {*op.modifiers}
        }
        self._atomics = atomics.busiest_cycles(counts.events, counts.weights, self._blocks, floats)

        # A busy memory answers later, and a busy chip slows its clock. A first pass finds how busy.
        self._pass(gpu.boost_mhz, gpu.l2_latency, gpu.dram_latency)
        l2_latency = gpu.l2_latency * (1 + self.time.load_on(units.L2))
        dram_latency = gpu.dram_latency * (1 + self.time.load_on(units.DRAM))
        mhz = _clock(gpu, self._power_load())
        self._pass(mhz, l2_latency, max(dram_latency, l2_latency))

    def _global_traffic(self, together: int, stack_bytes: int) -> Mapping[int, caches.LineTraffic]:
        sample, gpu = self._sample, self._gpu
        if not sample.counts.events:
            return {}
        wave = min(self._blocks, self._resident * gpu.processors)
        count = sharing.blocks_to_follow(
            sample.counts, sample.geometry, stack_bytes, wave, gpu.usable_l2_bytes
        )
        first = blocks_of(np.arange(count // math.prod(sample.geometry.cluster)), sample.geometry)
        arrays = {each.array for each in sample.counts.events}
        _, found = walk(
            sample.prepare, sample.slice, first, lambda x: sharing.Sharing(x, count, arrays)
        )
        room = caches.Room(self._l1_bytes, together, gpu.usable_l2_bytes, wave, self._blocks)
        busiest = int(sample.counts.instructions_by_block().argmax())
        return caches.traffic_of(sample.counts, busiest, found.factors(), room)

    def _pass(self, mhz: float, l2_latency: float, dram_latency: float) -> None:
        counts, demands = self._sample.counts, self._demands
        latencies = {op: each.latency(l2_latency, dram_latency) for op, each in demands.items()}
        filled = counts.filled_barriers
        tma_waits = {line for line, each in self._lines.items() if each.barriers & filled}
        awaited = counts.products.awaited()
        chain = Chain(self._schedule, demands, latencies, tma_waits, len(filled), awaited)
        self._delays = chain.delays
        rings = {line for line, each in self._lines.items() if len(each.slots) > 1}
        meetings = self._sample.walk.turns.meetings
        grid = model.Grid(
            phases_of(self._schedule, demands, self._delays, meetings, rings),
            self._blocks,
            self._resident,
            heaviest=counts.heaviest(),
            atomic_cycles=sum(self._atomics.values()),
        )
        self.time = model.time_of(grid, self._gpu, mhz)

    def _power_load(self) -> float:
        """How near the arithmetic is to the peak that the chip's power limit is set for."""
        load = self.time.load_on(units.TENSOR)
        if not any(units.is_wgmma(op) or units.is_tcgen05_mma(op) for op in self._demands):
            load *= self._gpu.mma_share
        if not self._gpu.is_data_centre:
            load += self.time.load_on(units.FMA)
        return min(load, 1) * min(self._blocks / self._gpu.processors, 1)

    @property
    def instructions(self) -> float:
        """Those of SASS in the whole grid, once for each warp that runs them."""
        running = self._schedule.running()
        return self._blocks * float(sum(len(block) * runs.sum() for block, runs in running))

    @property
    def main_loop(self) -> MainLoop:
        return main_loop_of(self._schedule, self._lines, self._blocks)

    @property
    def l2_bytes(self) -> float:
        lines = self._traffic.values()
        return self._blocks * float(sum(x.l2_read_bytes + x.l2_write_bytes for x in lines))

    @property
    def dram_bytes(self) -> float:
        return self._blocks * float(sum(each.dram_bytes for each in self._traffic.values()))

    @property
    def uses_shared_most(self) -> bool:
        """L1 and shared memory are one unit. This says which of the two keeps it busier."""
        balance = 0.0
        for block, runs in self._schedule.running():
            for op in block:
                sign = -1 if op.opcode in units.CACHED_ACCESSES else 1
                balance += sign * runs.sum() * self._demands[op].needs.get(units.L1, 0)
        return balance > 0

    def shares_by_line(self, limit: str) -> dict[int, float]:
        """How the lines of PTX share a limit. A wait counts for the line that was waited for."""
        amounts = defaultdict(float, self._atomics if limit == model.ATOMICS else {})
        for block, by_warp in self._schedule.running():
            runs = float(by_warp.sum())
            for op in block:
                amounts[op.line] += runs * self._demands[op].needs.get(limit, 0)
                if limit == model.LATENCY:
                    delay = self._delays[op]
                    amounts[op.line] += runs * (delay.cycles - delay.waits)
                    amounts[(delay.cause or op).line] += runs * delay.waits
        total = sum(amounts.values())
        return {line: float(amount / total) for line, amount in amounts.items() if amount > 0}


def _clock(gpu: Gpu, load: float) -> float:
    """The clock falls in proportion to the load, but never so far that less work gets done."""
    drop = gpu.boost_mhz - gpu.base_mhz
    best = min(load, gpu.boost_mhz / (2 * drop))  # `load` times the clock peaks here.
    return (gpu.boost_mhz - best * drop) * (best / load if load else 1)
