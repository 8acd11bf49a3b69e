"""What each instruction of SASS asks of the GPU each time that a warp runs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from playground.limits import WARP_SIZE
from playground.sim.estimate import units
from playground.sim.estimate.caches import LineTraffic
from playground.sim.estimate.counts import AsAssembled, LineCounts
from playground.sim.estimate.frequencies import Schedule
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.products import LineProducts
from playground.sim.estimate.sass import Op, Sass

# Cycles from the end of an instruction's work to its result, where a scoreboard waits for it.
_L1_LATENCY, _SHARED_LATENCY, _TENSOR_LATENCY, _OTHER_LATENCY = 33, 23, 33, 12
# Shared memory has no float atomics, so a lane reads, adds and swaps until it is not disturbed.
_SWAP_CYCLES, _RETRY_CYCLES = 4, 14
_WRITE_COST = 2.4  # L2 gives out this many bytes in the time that it takes in one.


@dataclass
class Demand:
    """`needs` has cycles for each unit of the SM, and bytes for L2 and DRAM.

    `l1_misses` and `l2_misses` are the shares of its runs that have to wait for the next level.
    """

    needs: dict[str, float]
    hit_latency: float = _OTHER_LATENCY
    l1_misses: float = 0
    l2_misses: float = 0

    def latency(self, l2_latency: float, dram_latency: float) -> float:
        beyond_l1 = self.l1_misses * (l2_latency - self.hit_latency)
        return self.hit_latency + beyond_l1 + self.l2_misses * (dram_latency - l2_latency)


def as_assembled(code: Sass) -> dict[int, AsAssembled]:
    """By line of PTX."""
    by_line: defaultdict[int, list[Op]] = defaultdict(list)
    for block in code.blocks:
        for op in block:
            by_line[op.line].append(op)
    found = {}
    for line, ops in by_line.items():
        if accesses := [op for op in ops if op.opcode in units.ACCESSES]:
            modifiers = {each for op in accesses for each in op.modifiers}
            adds_lanes = any(op.opcode in ("VOTEU", "VOTE", "REDUX", "POPC") for op in ops)
            is_seen_by_all_sms = "STRONG" in modifiers and not modifiers & {"SM", "CTA"}
            widths = [op.nbytes for op in accesses if op.opcode in ("LDS", "STS")]
            found[line] = AsAssembled(
                shared_bytes=max(widths, default=0),
                is_aggregated=adds_lanes or "POPC" in modifiers,
                bypasses_l1="BYPASS" in modifiers or is_seen_by_all_sms,
            )
    return found


def demands_of(
    schedule: Schedule,
    lines: Mapping[int, LineCounts],
    traffic: Mapping[int, LineTraffic],
    local_misses: float,
    gpu: Gpu,
) -> dict[Op, Demand]:
    """For the instructions that run. `local_misses` is the share of local memory outside L1."""
    accesses: defaultdict[int, float] = defaultdict(float)
    for block, runs in schedule.running():
        for op in block:
            if op.opcode in units.ACCESSES or units.is_tcgen05_mma(op):
                accesses[op.line] += runs.sum()
    found = {}
    for block, _ in schedule.running():
        issue = units.issue_cycles(block) / len(block)
        for op in block:
            demand = found[op] = Demand({units.ISSUE: issue, **units.pipe_cycles(op, gpu)})
            if units.is_tcgen05_mma(op) and op.line in lines:
                products, count = lines[op.line].products or LineProducts(), accesses[op.line]
                demand.needs[units.TENSOR] = products.f16_flops / gpu.tensor_flops / count
                demand.needs[units.L1] = products.wavefronts / count
            if units.TENSOR in demand.needs:
                demand.hit_latency = _TENSOR_LATENCY
            elif op.opcode in ("SHFL", "LDC", "S2R", "S2UR"):
                demand.hit_latency = _SHARED_LATENCY
            elif op.opcode == "STL":  # L1 writes through to L2.
                demand.needs[units.L2] = _WRITE_COST * WARP_SIZE * op.nbytes
            elif op.opcode == "LDL":
                demand.hit_latency, demand.l1_misses = _L1_LATENCY, local_misses
                demand.needs[units.L2] = local_misses * WARP_SIZE * op.nbytes
            elif op.opcode in units.ACCESSES and op.line in lines:
                _add_wavefronts(demand, op, lines[op.line], accesses[op.line], gpu)
                if op.line in traffic:
                    _add_traffic(demand, traffic[op.line], accesses[op.line])
    return found


def _add_wavefronts(demand: Demand, op: Op, counts: LineCounts, runs: float, gpu: Gpu) -> None:
    """`runs` is of all the accesses that the assembler has made of this line.

    If it has split the line, they share its cost. If it has merged the line with itself, in an
    unrolled loop, the cost of one run is already that of the merged access.
    """
    line_runs = float(counts.runs.sum())
    wavefronts = counts.wavefronts / max(runs, line_runs)
    if op.opcode == "ATOMS" and "CAST" in op.modifiers and line_runs:
        wavefronts = _SWAP_CYCLES + _RETRY_CYCLES * max(counts.collisions / line_runs - 1, 0)
    # An access whose guard is false in the whole warp does not reach the unit at all.
    share_made = min(wavefronts, 1)
    demand.needs[units.L1] = max(wavefronts, share_made * WARP_SIZE / gpu.load_store_lanes)
    demand.hit_latency = _SHARED_LATENCY


def _add_traffic(demand: Demand, moved: LineTraffic, runs: float) -> None:
    demand.needs[units.L2] = (moved.l2_read_bytes + _WRITE_COST * moved.l2_write_bytes) / runs
    demand.needs[units.DRAM] = moved.dram_bytes / runs
    demand.hit_latency = _L1_LATENCY
    demand.l1_misses, demand.l2_misses = moved.l1_misses / moved.runs, moved.l2_misses / moved.runs
