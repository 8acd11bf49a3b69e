"""How the simulator's errors name threads, lines and elements; the errors for a bad access."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from playground.errors import KernelError
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.program import Geometry, Instruction
from playground.sim.values import Ints, Mask
from playground.status import coordinates, position_text

SYNC_OP_NAMES = {
    "nvvm.barrier0": "barrier",
    "nvvm.cluster.arrive": "cluster barrier",
    "nvvm.cluster.wait": "cluster barrier",
    "nvvm.shfl.sync": "shuffle",
    "nvvm.vote.sync": "vote",
    "nvvm.match.sync": "match",
    "nvvm.redux.sync": "reduction",
    "nvvm.bar.warp.sync": "warp barrier",
}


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
    is_whole_pool = window.storage.space == "shared" and not window.name
    if is_whole_pool and access.instruction.attributes["tensor"]:
        return f"{_name(access)} (byte {offset} of the block's shared memory)"
    return f"byte {offset - window.first} of {_name(access)}"


def lane_text(batch: Batch, lane: int) -> str:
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
    """An error whose message is the name of the thread, followed by `what`."""
    return error(kind, batch, instruction, lane, f"{lane_text(batch, lane)} {what}", fix)


def require_space(found: Sequence[Access], *spaces: str) -> None:
    for access in found:
        if access.window.storage.space not in spaces:
            space = " or ".join(spaces)
            what = f"{element_text(access, 0)} with an op that needs {space} memory there"
            raise _access_error("bounds", access, 0, what, f"give it a pointer to {space} memory")


def _access_error(kind: str, access: Access, position: int, what: str, fix: str) -> KernelError:
    batch, instruction, lane = access.batch, access.instruction, int(access.lanes[position])
    return misuse(kind, batch, instruction, lane, f"{verb(instruction)} {what}", fix)


def outside(access: Access, lanes: Mask) -> KernelError:
    position, window = int(lanes.argmax()), access.window
    start, end = access.offsets[position] - window.first, window.storage.end - window.first
    what = f"{access.nbytes} bytes at byte {start} of {_name(access)}, which is out of bounds: "
    what += f"its memory ends at byte {end}"
    fix = "keep the pointer inside the array"
    if window.storage.space == "shared" and window.name is None:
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
            "shared memory starts out as junk: write every element that is read, then "
            "pg.barrier(); check whether a guard skips that write, or this read lacks a guard"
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
