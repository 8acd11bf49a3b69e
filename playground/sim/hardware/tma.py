"""The Tensor Memory Accelerator: one thread has a whole box copied to or from shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from playground.errors import KernelError
from playground.sim import accesses, costs, diagnoses, memory, races
from playground.sim.accesses import Access
from playground.sim.hardware import mbarriers, teams
from playground.sim.hardware.tensor_maps import CHUNK, MAP_BYTES, Map, Tensor, swizzled
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints

if TYPE_CHECKING:
    from playground.sim.batch import Batch

_SHARED_ALIGNMENT = 128


@dataclass
class _Copy:
    """One box. `outside` and `places` pair up the pieces of it that are inside the tensor."""

    tensor: Tensor
    chunks: Ints  # All that the box takes of the batch's shared memory.
    outside: Access  # In global memory.
    places: Ints  # In the batch's shared memory.

    @property
    def words(self) -> tuple[int, int]:
        """How many words a piece is, and their size."""
        size = min(self.tensor.piece, 8)
        return self.tensor.piece // size, size

    def shared_index(self) -> Ints:
        count, size = self.words
        return self.places // size + np.arange(count)[:, None]


def _tensor_at(batch: Batch, address: int) -> Tensor:
    shared_by_all = batch.simulation.memory
    if address >> memory.WINDOW_BITS not in shared_by_all.windows:
        raise ValueError("it must be in parameter, constant or global memory")
    data = shared_by_all.bytes_from(address)[:MAP_BYTES]
    return Tensor.of(Map.from_bytes(data.tobytes()), shared_by_all.windows)


def _plan(
    instruction: Instruction, batch: Batch, lane: int, map_: int, address: int, corner: list[int]
) -> _Copy:
    def error(what: str, fix: str) -> KernelError:
        what = f"gives this {instruction.attributes['unit']} {what}"
        return diagnoses.misuse("bounds", batch, instruction, lane, what, fix)

    try:
        tensor = _tensor_at(batch, map_)
    except ValueError as rule:
        fix = "give it the address of a tensor map, such as a parameter that is passed by value"
        raise error(f"a pointer that is no tensor map: {rule}", fix) from None
    if len(corner) != len(tensor.map.sizes):
        what = f"{len(corner)} coordinates for a map of rank {len(tensor.map.sizes)}"
        raise error(what, "give one for each axis, innermost first")
    if corner[0] * tensor.itemsize % CHUNK:
        what = f"the coordinates {corner}, which start a row at a misaligned address"
        raise error(what, f"make the first one a multiple of {CHUNK // tensor.itemsize}")
    if instruction.attributes["access"] == "store" and min(corner) < 0:
        raise error(f"the coordinates {corner}", "only a load may start at negative coordinates")
    nbytes, piece = tensor.box_bytes, tensor.piece
    start = accesses.shared_offset(batch, instruction, lane, address, nbytes, _SHARED_ALIGNMENT)
    offsets, inside = tensor.pieces(corner)
    offsets, base = offsets[inside], int(batch.pool_starts[lane])
    places = base + swizzled(start + np.flatnonzero(inside) * piece, tensor.map.swizzle_bytes)
    lanes = np.full(len(offsets), lane)
    outside = Access(
        batch, instruction, tensor.window, slice(None), lanes, offsets, offsets, piece, False
    )
    copy = _Copy(
        tensor, np.arange(base + start, base + start + nbytes, CHUNK) // CHUNK, outside, places
    )
    if batch.counters:
        _count(copy)
    return copy


def _count(copy: _Copy) -> None:
    """A box is one request to each memory. It fills whole wavefronts, whatever its swizzle."""
    access, counters = copy.outside, copy.outside.batch.counters
    assert counters
    kind, moved = access.instruction.attributes["access"], len(access.offsets) * access.nbytes
    other = "store" if kind == "load" else "load"
    counts = {
        f"global_{kind}_requests": int(moved > 0),
        f"global_{kind}_bytes": moved,
        f"global_{kind}_sectors": len(np.unique(access.offsets // costs.SECTOR_BYTES)),
        f"fewest_{kind}_sectors": -(
            -len(np.unique(access.offsets)) * access.nbytes // costs.SECTOR_BYTES
        ),
    }
    counters.add(access.instruction, **counts)
    counters.stream(access.instruction, other, copy.tensor.box_bytes)


def load(instruction: Instruction, batch: Batch, group: Group) -> None:
    assert batch.traffic and batch.pool.filled is not None
    lanes, operands = teams.acting(instruction, group)
    for lane, map_, address, barrier_address, *corner in np.stack([lanes, *operands], 1).tolist():
        copy = _plan(instruction, batch, lane, map_, address, corner)
        barrier = mbarriers.find(batch, instruction, np.array([lane]), barrier_address)
        words = accesses.read(copy.outside, *copy.words)
        time = batch.traffic.write(instruction, lane, copy.chunks, barrier.column)
        batch.pool.data.reshape(-1, CHUNK)[copy.chunks] = 0
        batch.pool.filled.reshape(-1, CHUNK)[copy.chunks] = memory.ANY_BUFFER
        batch.pool.words(copy.words[1])[copy.shared_index()] = words
        batch.simulation.changes += 1
        barrier.deliver(batch, copy.tensor.box_bytes, time)


def _column(batch: Batch, lane: int) -> int:
    assert batch.clocks
    return batch.clocks.column(("stores", lane % batch.width))


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    assert batch.traffic and batch.clocks
    lanes, operands = teams.acting(instruction, group)
    for lane, map_, address, *corner in np.stack([lanes, *operands], 1).tolist():
        copy, alone = _plan(instruction, batch, lane, map_, address, corner), np.array([lane])
        column, time = _column(batch, lane), batch.traffic.issue(instruction, lane)
        batch.traffic.read(time, np.unique(copy.places // CHUNK), batch.clocks.of(alone), column)
        batch.units.store_reads.add(time, alone)
        if len(copy.places):
            accesses.write(copy.outside, batch.pool.words(copy.words[1])[copy.shared_index()])
            races.take_off(copy.outside)
            batch.units.store_writes.add(copy.outside, alone)


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.units.store_reads.commit(group)
    batch.units.store_writes.commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    assert batch.clocks
    units, keep = batch.units, instruction.attributes["keep"]
    for time, _ in units.store_reads.wait(group, keep):
        lane = units.issuers[time]
        batch.clocks.known[lane, _column(batch, lane)] = time
    if not instruction.attributes["read"]:
        for access, _ in units.store_writes.wait(group, keep):
            races.land(access)


def proxy_fence(instruction: Instruction, batch: Batch, group: Group) -> None:
    if batch.clocks and instruction.attributes["covers_shared"]:
        batch.clocks.proxy_fence(group.lanes)
