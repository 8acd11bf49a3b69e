"""The error for threads that are left waiting at an mbarrier, a named barrier or a matrix op."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnoses, memory
from playground.sim.hardware import teams
from playground.sim.lanes import Group
from playground.sim.program import Instruction

if TYPE_CHECKING:
    from playground.sim.batch import Batch

_FIXES = {
    "nvvm.mbarrier.try_wait.parity": (
        "check the parity of each wait, which flips with every use of the mbarrier, the count of "
        "mbarrier.init, and the bytes of expect_tx"
    ),
    "nvvm.barrier": "make the count that of the threads which reach a barrier with this id",
}
_MOST_NAMED = 3


def explain(batch: Batch) -> KernelError:
    """Barriers that count are the likelier cause, since whole teams wait behind them."""
    waits = [
        (batch.simulation.blocks[number].instructions[0], group)
        for number, group in sorted(batch.waiting.items())
    ]
    if counted := [wait for wait in waits if wait[0].op in _FIXES]:
        return _deadlock(batch, counted)
    if "team" in waits[0][0].attributes or waits[0][0].op in (
        "nvvm.barrier.arrive",
        "nvvm.elect.sync",
    ):
        return _incomplete(batch, *waits[0])
    return diagnoses.never_arrived(batch)


def _deadlock(batch: Batch, waits: list[tuple[Instruction, Group]]) -> KernelError:
    first, lane = waits[0][0], int(waits[0][1].lanes[0])
    slot, clauses = lane // batch.width, []
    for instruction, group in waits:
        lanes = group.lanes[group.lanes // batch.width == slot]
        if len(lanes):
            who, where = diagnoses.threads_text(batch, lanes), diagnoses.line_text(instruction)
            awaited = _awaited(batch, instruction, group, int(lanes[0]))
            clauses.append(f"{who} on {where}, for {awaited}")
    block = diagnoses.block_text(batch.simulation.geometry, int(batch.who[lane]))
    message = f"deadlock: in {block}, these wait for ever: {'; '.join(clauses[:_MOST_NAMED])}"
    return diagnoses.error("barrier", batch, first, lane, message, _FIXES[first.op])


def _awaited(batch: Batch, instruction: Instruction, group: Group, lane: int) -> str:
    slot = lane // batch.width
    if instruction.op == "nvvm.barrier":
        return next(
            f"barrier {id_}, which {each.arrived} of its {each.expected} threads have reached"
            for (_, id_), each in batch.units.named_barriers.items()
            if any(lane in warp for warp in each.held)
        )
    address = np.broadcast_to(group.values[instruction.operands[0]], batch.size)[lane]
    barrier = batch.units.mbarriers[slot, memory.offset_of(int(address))]
    state = f"{barrier.expected - barrier.pending} of its {barrier.expected} arrivals"
    if due := barrier.bytes_due:
        state += f" and {abs(due)} bytes too {'few' if due > 0 else 'many'}"
    return f"phase {barrier.phase} (parity {barrier.phase % 2}) of {barrier}, which has {state}"


def _incomplete(batch: Batch, instruction: Instruction, group: Group) -> KernelError:
    size, lane = instruction.attributes.get("team", teams.WARP), int(group.lanes[0])
    numbers, team = teams.numbers(batch, size), "warp" if size == teams.WARP else "warpgroup"
    here = np.flatnonzero(group.mask & (numbers == numbers[lane]))
    block = diagnoses.block_text(batch.simulation.geometry, int(batch.who[lane]))
    name = "instruction" if "ptx_line" in instruction.attributes else instruction.op
    message = (
        f"only {diagnoses.threads_text(batch, here)} of {block} reached this {name}, "
        f"which all {size} threads of a {team} must run together"
    )
    fix = f"launch whole {team}s, and branch around it only on what a {team} agrees on"
    return diagnoses.error("barrier", batch, instruction, lane, message, fix)
