"""The errors for threads that would wait for ever: at a barrier or the like, or in a spin loop."""

from __future__ import annotations

import numpy as np

from playground.errors import KernelError
from playground.limits import WARP_SIZE
from playground.sim import barriers, diagnostics, memory
from playground.sim.batch import Batch
from playground.sim.diagnostics import SYNC_OP_NAMES, block_text, line_text, threads_text
from playground.sim.hardware import cluster_barrier, collectives
from playground.sim.hardware.mbarriers import MBarriers
from playground.sim.hardware.named_barriers import NamedBarriers
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Mask

_FIXES = {
    "nvvm.mbarrier.try_wait.parity": (
        "check the parity of each wait, which flips with every use of the mbarrier, the count of "
        "mbarrier.init, and the bytes of expect_tx"
    ),
    "nvvm.barrier": "make the count that of the threads which reach a barrier with this id",
}
_FOR_WHOLE_WARPS = "nvvm.barrier.arrive", "nvvm.elect.sync", "nvvm.cluster."  # Prefixes.
_MOST_NAMED = 3


def at_sync_op(batch: Batch) -> KernelError:
    """The error for a batch in which some threads are waiting, and none can move."""
    waits = [(batch.sync_op(number), group) for number, group in sorted(batch.waiting.items())]
    teams = [wait for wait in waits if "team" in wait[0].attributes]
    for instruction, group in teams:
        if _has_lost_a_thread(batch, instruction, group):
            return _incomplete(batch, instruction, group)
    # Barriers that count arrivals are the likelier cause, since whole warps wait behind them.
    if counted := [wait for wait in waits if wait[0].op in _FIXES]:
        return _too_few_arrivals(batch, counted)
    first, group = (teams or waits)[0]
    if first.op == "nvvm.cluster.wait" and len(cluster_barrier.absent(batch, group.lanes[0])):
        return _never_arrived(batch, first, group)
    if "team" in first.attributes or first.op.startswith(_FOR_WHOLE_WARPS):
        return _incomplete(batch, first, group)
    return _never_arrived(batch, first, group)


def _has_lost_a_thread(batch: Batch, instruction: Instruction, group: Group) -> bool:
    """Whether the first warp or warpgroup that waits here has too few threads still running."""
    size = instruction.attributes["team"]
    numbers = collectives.group_numbers(batch, size)
    return bool(np.count_nonzero(batch.running & (numbers == numbers[group.lanes[0]])) < size)


def in_spin_loop(batch: Batch, asleep: dict[int, Group], unstarted: int) -> KernelError:
    """The error for threads that are `asleep` in loops, waiting for memory to change."""
    head = min(asleep)
    lanes = asleep[head].lanes
    ends = (block[-1] for block in batch.simulation.code.program.blocks[head:])
    loop = next(end for end in ends if end.op == "repeat" and end.attributes["target"] == head)
    lane = int(lanes[0])
    waiting = threads_text(batch, lanes[lanes // batch.width == lane // batch.width])
    message = (
        f"deadlock: this loop keeps {waiting} of {_block_of(batch, lane)} waiting "
        "for memory to change, and no thread that could change it is running"
    )
    fix = "make sure that some thread sets the flag, or releases the lock, on every path"
    if batch.waiting:
        other = int(batch.waiting[min(batch.waiting)].lanes[0])
        message += f"; {diagnostics.lane_text(batch, other)} is {_whereabouts(batch, other)[1]}"
        fix = "set the flag, or release the lock, before waiting for the other threads"
    if unstarted:
        message += f"; {unstarted:,} blocks cannot start until others end"
        fix += "; blocks can only wait for each other if all fit on the GPU at once"
    return diagnostics.error("barrier", batch, loop, lane, message, fix)


def _block_of(batch: Batch, lane: int) -> str:
    return block_text(batch.simulation.geometry, int(batch.who[lane]))


def _whereabouts(batch: Batch, lane: int) -> tuple[Mask, str]:
    """The lanes that are where this one is, and where that is."""
    for number, group in batch.waiting.items():
        if group.mask[lane]:
            other = batch.sync_op(number)
            name = SYNC_OP_NAMES.get(other.op, other.op)
            return group.mask, f"waiting at the {name} on {line_text(other)}"
    return ~batch.running & batch.expected, "at the end of the kernel"


def _never_arrived(batch: Batch, instruction: Instruction, group: Group) -> KernelError:
    lane, lanes = int(group.lanes[0]), np.arange(batch.size)
    if instruction.op == "nvvm.cluster.wait":
        first = int(cluster_barrier.absent(batch, lane)[0])
        what = f"never arrived at this cluster barrier (now {_whereabouts(batch, first)[1]})"
        fix = "have every thread of every block in the cluster reach it"
        return diagnostics.misuse("barrier", batch, instruction, first, what, fix)
    if instruction.op == "nvvm.barrier0":
        needed = batch.expected & (lanes // batch.width == lane // batch.width)
        fix = f"{barriers.SAME_BARRIER}; only a `return` from the kernel itself excuses a thread"
    else:
        members = group.pick(group.values[instruction.operands[0]])[0]
        needed = batch.running & (lanes // WARP_SIZE == lane // WARP_SIZE)
        needed &= members >> batch.lane_ids & 1 != 0
        fix = "have every lane in the mask reach it, or leave the others out of the mask"
    absent = needed & ~group.mask
    first = int(absent.argmax())
    alike, where = _whereabouts(batch, first)
    message = (
        f"{threads_text(batch, np.flatnonzero(absent & alike))} of {_block_of(batch, lane)} never "
        f"arrived at this {SYNC_OP_NAMES[instruction.op]} (now {where}), leaving "
        f"{threads_text(batch, np.flatnonzero(needed & group.mask))} to wait for ever"
    )
    return diagnostics.error("barrier", batch, instruction, first, message, fix)


def _too_few_arrivals(batch: Batch, waits: list[tuple[Instruction, Group]]) -> KernelError:
    first, lane = waits[0][0], int(waits[0][1].lanes[0])
    slot, clauses = lane // batch.width, []
    for instruction, group in waits:
        lanes = group.lanes[group.lanes // batch.width == slot]
        if len(lanes):
            awaited = _awaited(batch, instruction, group, int(lanes[0]))
            who = threads_text(batch, lanes)
            clauses.append(f"{who} on {line_text(instruction)}, for {awaited}")
    waiters = "; ".join(clauses[:_MOST_NAMED])
    message = f"deadlock: in {_block_of(batch, lane)}, these wait for ever: {waiters}"
    return diagnostics.error("barrier", batch, first, lane, message, _FIXES[first.op])


def _awaited(batch: Batch, instruction: Instruction, group: Group, lane: int) -> str:
    slot = lane // batch.width
    if instruction.op == "nvvm.barrier":
        return next(
            f"barrier {id_}, which {each.arrived} of its {each.expected} threads have reached"
            for (_, id_), each in batch.state(NamedBarriers).table.items()
            if any(lane in warp for warp in each.held)
        )
    address = np.broadcast_to(group.values[instruction.operands[0]], batch.size)[lane]
    barrier = batch.state(MBarriers).table[slot, memory.offset_of(int(address))]
    state = f"{barrier.expected - barrier.pending} of its {barrier.expected} arrivals"
    if due := barrier.bytes_due:
        state += f" and {abs(due)} bytes too {'few' if due > 0 else 'many'}"
    return f"phase {barrier.phase} (parity {barrier.phase % 2}) of {barrier}, which has {state}"


def _incomplete(batch: Batch, instruction: Instruction, group: Group) -> KernelError:
    size, lane = instruction.attributes.get("team", WARP_SIZE), int(group.lanes[0])
    numbers = collectives.group_numbers(batch, size)
    here = np.flatnonzero(group.mask & (numbers == numbers[lane]))
    name = (
        "instruction"
        if "ptx_line" in instruction.attributes
        else instruction.op.removeprefix("nvvm.")
    )
    scope = "warp" if size == WARP_SIZE else "warpgroup"
    message = (
        f"only {threads_text(batch, here)} of {_block_of(batch, lane)} reached this {name}, "
        f"which all {size} threads of a {scope} must run together"
    )
    fix = f"launch whole {scope}s, and branch around it only on what a {scope} agrees on"
    return diagnostics.error("barrier", batch, instruction, lane, message, fix)
