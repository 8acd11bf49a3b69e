"""`tcgen05.ld` and `tcgen05.st`: a warp moves cells between tensor memory and its registers.

Warp w can reach only the 32 lanes from 32 * (w % 4). A shape is lanes by bits, and `.x2` and so on
repeat it along the columns. Register r of thread t has the cell in this lane and this column:

    32x32b      t                         r
    16x32bx2    t % 16                    r, plus a given offset in threads 16 to 31
    16x64b      t / 4 + 8 * (t % 2)       t / 2 % 2 + 2 * r
    16x128b     t / 4 + 8 * (r % 2)       t % 4 + 4 * (r / 2)
    16x256b     t / 4 + 8 * (r / 2 % 2)   2 * (t % 4) + r % 2 + 8 * (r / 4)

With `.pack::16b` or `.unpack::16b`, a register has the low halves of two neighbouring columns.

A load's registers may be used before `tcgen05.wait::ld`, since the ISA has the hardware respect a
true dependency. Only the wait lets anything overwrite the cells.
"""

from __future__ import annotations

import functools

import numpy as np

from playground.sim.batch import Batch
from playground.sim.hardware import fragments, tensor_memory
from playground.sim.hardware.collectives import WARP
from playground.sim.hardware.tensor_memory import BAND, LANES, Use
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Value

# The registers that each thread has for one repeat of a shape.
REGISTERS = {"32x32b": 1, "16x32bx2": 1, "16x64b": 1, "16x128b": 2, "16x256b": 4}


@functools.cache
def _layout(shape: str, count: int, packs: bool, offset: int) -> tuple[Ints, Ints, Ints]:
    """The columns that a move takes, then each register's lane and its place among those columns.

    The last two have the shape (halves, registers, threads), with one half unless it `packs`.
    """
    r, t = np.indices((count, WARP))
    lanes, columns = {
        "32x32b": (t, r),
        "16x32bx2": (t % 16, r),
        "16x64b": (t // 4 + 8 * (t % 2), t // 2 % 2 + 2 * r),
        "16x128b": (t // 4 + 8 * (r % 2), t % 4 + 4 * (r // 2)),
        "16x256b": (t // 4 + 8 * (r // 2 % 2), 2 * (t % 4) + r % 2 + 8 * (r // 4)),
    }[shape]
    columns = np.stack([2 * columns, 2 * columns + 1] if packs else [columns]) + t // 16 * offset
    taken = np.unique(columns)
    return taken, np.broadcast_to(lanes, columns.shape), np.searchsorted(taken, columns)


def _locate(use: Use, address: int) -> tuple[Ints, Ints, tuple[Ints, Ints]]:
    """The lanes and the columns of a rectangle, and the index into it of the warp's registers."""
    found = use.instruction.attributes
    columns, down, across = _layout(found["shape"], found["count"], found["packs"], found["offset"])
    lane, column = tensor_memory.split_address(address)
    height, own = WARP if found["shape"] == "32x32b" else BAND, use.lane % use.batch.width % LANES
    if lane not in range(own, own + WARP, height):
        what = (
            f"lanes {lane} to {lane + height - 1} of tensor memory, and its warp can reach only "
            f"lanes {own} to {own + WARP - 1}, {height} at a time"
        )
        raise use.error(what, "put 32 * (warp % 4) in the upper 16 bits of the address")
    return lane + np.arange(height), column + columns, (down, across)


def load(instruction: Instruction, batch: Batch, group: Group) -> Value:
    parts = []
    for use, (address,) in tensor_memory.by_warp(instruction, batch, group, 1):
        lanes, columns, index = _locate(use, address)
        parts.append(use.memory.read(use, lanes, columns)[index])
    cells = np.concatenate(parts, axis=-1)
    words = cells[0] & 0xFFFF | cells[1] << 16 if instruction.attributes["packs"] else cells[0]
    registers = group.spread(words.view(np.int32))
    return tuple(registers) if len(registers) > 1 else registers[0]


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    given = group.picked_operands(instruction)[1:]
    words = np.array([fragments.bits_of(each) for each in given]).view(np.uint32)
    halves = np.stack([words & 0xFFFF, words >> 16] if instruction.attributes["packs"] else [words])
    uses = tensor_memory.by_warp(instruction, batch, group, 1)
    for (use, (address,)), part in zip(uses, np.split(halves, len(uses), axis=-1), strict=True):
        lanes, columns, index = _locate(use, address)
        cells = np.empty((len(lanes), len(columns)), np.uint32)
        cells[index] = part
        use.memory.write(use, lanes, columns, cells)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    """Each warp learns that all its loads so far, or all its stores, are over."""
    for lanes in group.lanes.reshape(-1, WARP):
        unit = tensor_memory.warp_unit(batch, instruction.attributes["covers"], int(lanes[0]))
        batch.clocks.known[lanes, unit] = batch.simulation.time
