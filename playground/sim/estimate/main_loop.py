"""What a kernel's main loop costs, by which two kernels for one problem can be compared.

The main loop is the basic blocks of SASS that some warp runs more than an eighth as often as any
warp runs any block. So it takes in the loop of a producer warp, and leaves out an epilogue that
runs once for each tile, however the loops are nested or flattened. It also leaves out the code
in which a warp sleeps on an mbarrier, since that runs only while there is nothing else to do.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from playground.sim.estimate import units
from playground.sim.estimate.counts import LineCounts
from playground.sim.estimate.frequencies import Schedule

_LEAST_SHARE = 1 / 8


class MainLoop(NamedTuple):
    """Totals for the whole grid. An instruction counts once for each warp that runs it."""

    instructions: float
    spills: float  # The instructions that load or store local memory.
    conflicts: float  # The wavefronts of shared memory that bank conflicts add.


def main_loop_of(schedule: Schedule, lines: Mapping[int, LineCounts], blocks: int) -> MainLoop:
    least = _LEAST_SHARE * schedule.runs.max()
    hot = [(block, runs) for block, runs in schedule.running() if runs.max() > least]
    hot = [(block, runs) for block, runs in hot if all(x.name != "NANOSLEEP.SYNCS" for x in block)]
    ops = [(op, blocks * float(runs.sum())) for block, runs in hot for op in block]
    accesses = {op.line for op, _ in ops if op.opcode in units.ACCESSES and op.line in lines}
    return MainLoop(
        instructions=sum(runs for _, runs in ops),
        spills=sum(runs for op, runs in ops if op.opcode in units.LOCAL_ACCESSES),
        conflicts=blocks * float(sum(lines[line].conflicts for line in accesses)),
    )
