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
from playground.sim.estimate.sass import Op, Sass

# Cycles from an instruction's issue to its result, where the scoreboard has to wait for it.
_L1_LATENCY, _SHARED_LATENCY, _OTHER_LATENCY = 33, 23, 18
_TENSOR_LATENCY = 33
# Shared memory has no float atomics, so a lane reads, adds and swaps until it is not disturbed.
_SWAP_CYCLES, _RETRY_CYCLES = 4, 14
# An SM sends half as many bytes in a cycle as it receives, and L2 takes in half as many as it gives.
_WRITE_COST = 2

ACCESSES = units.GLOBAL_ACCESSES | units.SHARED_ACCESSES | units.TMA_COPIES


@dataclass
class Demand:
    """`cycles` is by unit of the SM. Writes count twice in `l2_bytes`."""

    cycles: dict[str, float]
    latency: float = _OTHER_LATENCY
    l2_bytes: float = 0
    dram_bytes: float = 0


def as_assembled(code: Sass) -> dict[int, AsAssembled]:
    """By line of PTX."""
    by_line: defaultdict[int, list[Op]] = defaultdict(list)
    for block in code.blocks:
        for op in block:
            by_line[op.line].append(op)
    found = {}
    for line, ops in by_line.items():
        if accesses := [op for op in ops if op.opcode in ACCESSES]:
            modifiers = {each for op in accesses for each in op.modifiers}
            adds_lanes = any(op.opcode in ("VOTEU", "VOTE", "REDUX", "POPC") for op in ops)
            is_strong = "STRONG" in modifiers
            widths = [op.nbytes for op in accesses if op.opcode in ("LDS", "STS")]
            found[line] = AsAssembled(
                shared_bytes=max(widths, default=0),
                is_aggregated=adds_lanes or "POPC" in modifiers,
                bypasses_l1="BYPASS" in modifiers or (is_strong and not modifiers & {"SM", "CTA"}),
            )
    return found


def demands_of(
    schedule: Schedule,
    lines: Mapping[int, LineCounts],
    traffic: Mapping[int, LineTraffic],
    gpu: Gpu,
) -> dict[Op, Demand]:
    """For the instructions that run."""
    running = [
        (b, runs.sum())
        for b, runs in zip(schedule.code.blocks, schedule.runs, strict=True)
        if runs.any()
    ]
    accesses: defaultdict[int, float] = defaultdict(float)
    for block, runs in running:
        for op in block:
            accesses[op.line] += runs * (op.opcode in ACCESSES)
    found = {}
    for block, _ in running:
        for op, issue in zip(block, units.issue_cycles(block), strict=True):
            demand = found[op] = Demand({units.ISSUE: issue, **units.pipe_cycles(op, gpu)})
            if units.TENSOR in demand.cycles:
                demand.latency = _TENSOR_LATENCY
            elif op.opcode in units.LOCAL_ACCESSES or op.opcode == "LDC":
                demand.latency = _L1_LATENCY
            elif op.opcode == "SHFL":
                demand.latency = _SHARED_LATENCY
            elif op.opcode in ACCESSES and op.line in lines:
                moved = traffic.get(op.line, LineTraffic())
                _add_access(demand, op, lines[op.line], moved, accesses[op.line], gpu)
    return found


def _add_access(
    demand: Demand, op: Op, counts: LineCounts, moved: LineTraffic, runs: float, gpu: Gpu
) -> None:
    """Its line's totals are shared among the `runs` of all the accesses that were made of it.

    If the assembler has merged accesses, it is the cost of one run of the line that holds. Their
    traffic still adds up to the same.
    """
    line_runs = max(runs, counts.runs.sum())
    wavefronts = counts.wavefronts / line_runs
    if op.opcode == "ATOMS" and "CAST" in op.modifiers:
        wavefronts = _SWAP_CYCLES + _RETRY_CYCLES * max(counts.collisions / line_runs - 1, 0)
    # A guard may be false in the whole warp, and such an access costs nothing.
    demand.cycles[units.L1] = max(wavefronts, min(wavefronts, 1) * WARP_SIZE / gpu.load_store_lanes)
    demand.l2_bytes = (moved.l2_read_bytes + _WRITE_COST * moved.l2_write_bytes) / runs
    demand.dram_bytes = moved.dram_bytes / runs
    demand.latency = _SHARED_LATENCY
    if moved.runs:
        beyond_l1 = moved.l1_misses * (gpu.l2_latency - _L1_LATENCY)
        beyond_l2 = moved.l2_misses * (gpu.dram_latency - gpu.l2_latency)
        demand.latency = _L1_LATENCY + (beyond_l1 + beyond_l2) / moved.runs
