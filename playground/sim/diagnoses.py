"""The errors that only the simulator can raise, but for races."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from playground import limits
from playground.errors import KernelError
from playground.sim.program import Geometry, Instruction
from playground.sim.values import Ints, Mask
from playground.status import coordinates, position_text

if TYPE_CHECKING:
    from playground.sim.accesses import Access
    from playground.sim.batch import Batch

_MEETING_NAMES = {
    "nvvm.barrier0": "barrier",
    "nvvm.shfl.sync": "shuffle",
    "nvvm.vote.sync": "vote",
    "nvvm.match.sync": "match",
    "nvvm.redux.sync": "reduction",
    "nvvm.bar.warp.sync": "warp barrier",
}
_SAME_BARRIER = "move the barrier out of the branch or loop, so that every thread reaches it"


def block_text(geometry: Geometry, who: int) -> str:
    block = coordinates(who, geometry.block, geometry.grid)[1]
    return f"block {position_text(block, geometry.grid)}"


def thread_text(geometry: Geometry, who: int, with_block: bool = True) -> str:
    thread = position_text(coordinates(who, geometry.block, geometry.grid)[0], geometry.block)
    return f"thread {thread} of {block_text(geometry, who)}" if with_block else f"thread {thread}"


def verb(instruction: Instruction) -> str:
    if "atomic" in instruction.attributes:
        return "atomically reads" if instruction.op == "llvm.load" else "atomically updates"
    return "reads" if instruction.attributes.get("access") == "load" else "writes"


def _name(access: Access) -> str:
    name = access.window.name or access.instruction.attributes["tensor"]
    return str(name or f"{access.window.storage.space} memory")


def element_text(access: Access, position: int, within: int = 0) -> str:
    """What one lane touches, as in `tile[3, 5]`."""
    offset = int(access.offsets[position]) + within
    window = access.batch.named(access.window, offset)
    access = replace(access, window=window)
    index = window.index_of(offset) if window.shape else None
    if index is not None:
        return f"{_name(access)}{index}"
    if (
        window.storage.space == "shared"
        and not window.name
        and access.instruction.attributes["tensor"]
    ):
        return f"{_name(access)} (byte {offset} of the block's shared memory)"
    return f"byte {offset - window.first} of {_name(access)}"


def _who(batch: Batch, lane: int) -> str:
    return thread_text(batch.simulation.geometry, int(batch.who[lane]))


def error(
    kind: str, batch: Batch, instruction: Instruction, lane: int, message: str, fix: str
) -> KernelError:
    geometry = batch.simulation.geometry
    thread, block = coordinates(int(batch.who[lane]), geometry.block, geometry.grid)
    quotes = batch.simulation.code.quote(instruction)
    fix = batch.simulation.code.reworded(fix)
    return KernelError(message, fix, quotes, kind=kind, thread=thread, block=block)


def misuse(
    kind: str, batch: Batch, instruction: Instruction, lane: int, what: str, fix: str
) -> KernelError:
    """`what` goes on from the name of the thread."""
    return error(kind, batch, instruction, lane, f"{_who(batch, lane)} {what}", fix)


def require_space(found: Sequence[Access], *spaces: str) -> None:
    for access in found:
        if access.window.storage.space not in spaces:
            space = " or ".join(spaces)
            what = f"{element_text(access, 0)} with an op that needs {space} memory there"
            raise _access_error("bounds", access, 0, what, f"give it a pointer to {space} memory")


def _access_error(kind: str, access: Access, position: int, what: str, fix: str) -> KernelError:
    batch, instruction, lane = access.batch, access.instruction, int(access.lanes[position])
    message = f"{_who(batch, lane)} {verb(instruction)} {what}"
    return error(kind, batch, instruction, lane, message, fix)


def wild_pointer(batch: Batch, instruction: Instruction, lane: int, address: int) -> KernelError:
    message = f"{_who(batch, lane)} {verb(instruction)} address {address:#x}, which is in no array"
    fix = "make pointers from an argument, as in x.get_phy_addr(offset)"
    return error("bounds", batch, instruction, lane, message, fix)


def outside(access: Access, lanes: Mask) -> KernelError:
    position, storage = int(lanes.argmax()), access.window.storage
    what = (
        f"{access.nbytes} bytes at byte "
        f"{access.offsets[position] - access.window.first} of {_name(access)}, which is out of "
        f"bounds: its memory ends at byte {storage.end - access.window.first}"
    )
    fix = "keep the pointer inside the array"
    if storage.space == "shared" and access.window.name is None:
        fix = "keep the pointer inside the block's shared memory"
    return _access_error("bounds", access, position, what, fix)


def misaligned(access: Access, lanes: Mask, alignment: int) -> KernelError:
    position = int(lanes.argmax())
    what = (
        f"{access.nbytes} bytes at {element_text(access, position)}, "
        f"which is misaligned: the address is {access.offsets[position] % alignment} past a "
        f"multiple of {alignment}, and a GPU would fault"
    )
    fix = f"start the access on a multiple of {alignment} bytes, or make it narrower"
    return _access_error("bounds", access, position, what, fix)


def read_only(access: Access) -> KernelError:
    what = f"{element_text(access, 0)}, but {_name(access)} is read-only"
    return _access_error("bounds", access, 0, what, "pass a writable array")


def uninitialized(access: Access, position: int, within: int) -> KernelError:
    what = f"{element_text(access, position, within)}, which is uninitialised: "
    if access.window.storage.space == "shared":
        what += "no thread of the block has written it"
        fix = (
            "shared memory starts out as junk: write every element that is read, then pg.barrier()"
        )
    else:
        what += "the thread has not written it"
        fix = "pg.registers starts out as junk: give each element a value first, such as 0"
    return _access_error("uninitialized", access, position, what, fix)


def threads_text(batch: Batch, lanes: Sequence[int] | Ints) -> str:
    """Some threads of one block, as in "threads 0-15, 32"."""
    geometry = batch.simulation.geometry
    first = thread_text(geometry, int(batch.who[lanes[0]]), with_block=False)
    if len(lanes) == 1:
        return first
    numbers = batch.threads[lanes]
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    if len(runs) > 3 or geometry.block[1:] != (1, 1):
        return f"{first} and {len(lanes) - 1} more"
    return "threads " + ", ".join(f"{r[0]}-{r[-1]}" if len(r) > 1 else f"{r[0]}" for r in runs)


def line_text(instruction: Instruction) -> str:
    return f"line {instruction.spans[-1].line}" if instruction.spans else "another line"


def _whereabouts(batch: Batch, lane: int) -> tuple[Mask, str]:
    """The lanes that are where this one is, and where that is."""
    for number, group in batch.waiting.items():
        if group.mask[lane]:
            other = batch.simulation.blocks[number].instructions[0]
            name = _MEETING_NAMES.get(other.op, other.op)
            return group.mask, f"waiting at the {name} on {line_text(other)}"
    return ~batch.running & batch.expected, "at the end of the kernel"


def never_arrived(batch: Batch) -> KernelError:
    number = min(batch.waiting)
    group, meeting = batch.waiting[number], batch.simulation.blocks[number].instructions[0]
    lane, lanes = int(group.lanes[0]), np.arange(batch.size)
    if meeting.op == "nvvm.barrier0":
        team = batch.expected & (lanes // batch.width == lane // batch.width)
        fix = f"{_SAME_BARRIER}; only a `return` from the kernel itself excuses a thread"
    else:
        members = group.pick(group.values[meeting.operands[0]])[0]
        team = batch.running & (lanes // limits.WARP_SIZE == lane // limits.WARP_SIZE)
        team &= members >> batch.lane_ids & 1 != 0
        fix = "have every lane in the mask reach it, or leave the others out of the mask"
    absent = team & ~group.mask
    first = int(absent.argmax())
    alike, where = _whereabouts(batch, first)
    block = block_text(batch.simulation.geometry, int(batch.who[lane]))
    message = (
        f"{threads_text(batch, np.flatnonzero(absent & alike))} of {block} never arrived at this "
        f"{_MEETING_NAMES[meeting.op]} (now {where}), leaving "
        f"{threads_text(batch, np.flatnonzero(team & group.mask))} to wait for ever"
    )
    return error("barrier", batch, meeting, first, message, fix)


def different_turns(batch: Batch, barrier: Instruction, lanes: Ints, turns: Ints) -> KernelError:
    early, late = np.argsort(turns)
    message = (
        f"{_who(batch, lanes[late])} never arrived at this barrier in turn {turns[early]} of the "
        f"loop, where {threads_text(batch, [lanes[early]])} waited; it came in turn {turns[late]}"
    )
    return error("barrier", batch, barrier, lanes[late], message, _SAME_BARRIER)


def absent_lane(batch: Batch, shuffle: Instruction, reader: int, source: int) -> KernelError:
    if not batch.exists[source]:
        why = f"does not exist, as the block has {np.prod(batch.simulation.geometry.block)} threads"
        fix = f"launch blocks of a multiple of {limits.WARP_SIZE} threads"
    else:
        why = "is not taking part in it" if batch.expected[source] else "has returned"
        fix = "have the whole warp shuffle, with a neutral value such as 0 in the idle lanes"
    message = f"{_who(batch, reader)} shuffles from lane {batch.lane_ids[source]}, which {why}"
    return error("barrier", batch, shuffle, reader, message, fix)


def not_in_mask(batch: Batch, meeting: Instruction, lane: int) -> KernelError:
    message = (
        f"{_who(batch, lane)} reaches this {_MEETING_NAMES[meeting.op]}, but its lane, "
        f"{batch.lane_ids[lane]}, is not in the mask"
    )
    return error("barrier", batch, meeting, lane, message, "name every lane that reaches it")


def deadlock(batch: Batch, unstarted: int) -> KernelError:
    head = min(batch.asleep)
    lanes = batch.asleep[head].lanes
    ends = (block.instructions[-1] for block in batch.simulation.blocks[head:])
    loop = next(end for end in ends if end.op == "repeat" and end.attributes["target"] == head)
    lane = int(lanes[0])
    waiting = threads_text(batch, lanes[lanes // batch.width == lane // batch.width])
    message = (
        f"deadlock: this loop keeps {waiting} of {_who(batch, lane).rpartition(' of ')[2]} waiting "
        "for memory to change, and no thread that could change it is running"
    )
    fix = "make sure that some thread sets the flag, or releases the lock, on every path"
    if batch.waiting:
        other = int(batch.waiting[min(batch.waiting)].lanes[0])
        message += f"; {_who(batch, other)} is {_whereabouts(batch, other)[1]}"
        fix = "set the flag, or release the lock, before waiting for the other threads"
    if unstarted:
        message += f"; {unstarted:,} blocks cannot start until others end"
        fix += "; blocks can only wait for each other if all fit on the GPU at once"
    return error("barrier", batch, loop, lane, message, fix)


def out_of_steps(batch: Batch, instruction: Instruction, lane: int, budget: int) -> KernelError:
    message = f"{_who(batch, lane)} has used up its budget of {budget:,} steps"
    fix = "check that the loop ends, or raise max_steps (PLAYGROUND_MAX_STEPS for a plain launch)"
    return error("assert", batch, instruction, lane, message, fix)
