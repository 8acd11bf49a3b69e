"""The Tensor Memory Accelerator: one thread has a whole box copied to or from shared memory.

An op with no `rank` has no tensor map, and copies a run of bytes. Its operands are the global
address, the shared address, the mbarrier (for a load), and the size. An op with a `rank` has the
map's address in place of the global address, and the box's coordinates in place of the size. A
`multicast` load has one more operand, the mask of the blocks of its cluster that it fills.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from playground.errors import KernelError
from playground.limits import WARP_SIZE
from playground.sim import atomics, costs, diagnostics, memory, memory_ops, races, warps
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.counters import Counters
from playground.sim.hardware import clusters, collectives, mbarriers, tensor_maps
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.hardware.commit_groups import CommitGroups
from playground.sim.hardware.tensor_maps import CHUNK, MAP_ALIGNMENT, MAP_BYTES, Map, Tensor
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import DTYPES, Ints, Value

_SHARED_ALIGNMENT = 128
_NAN_FILL = 0x7FF7  # In every 16 bits, which is a NaN of any width.
_FLOATS = "f16", "bf16", "f32", "f64"
_WORDS = "u32", "s32", "u64", "s64"
BITWISE = "and", "or", "xor"
# The element types that each reduction takes.
REDUCTIONS = {
    "add": ("u32", "s32", "u64", *_FLOATS),
    **dict.fromkeys(("min", "max"), (*_WORDS, "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(BITWISE, _WORDS),
}


@dataclass
class _Copy:
    """One box. `outside` and `places` pair up the pieces of it that are inside the tensor."""

    slot: int  # The place in the batch of the block whose shared memory it is.
    chunks: Ints  # All that the box takes of the batch's shared memory.
    outside: Access  # In global memory.
    places: Ints  # In the batch's shared memory.
    element: str
    fills_with_nan: bool = False

    @property
    def nbytes(self) -> int:
        return len(self.chunks) * CHUNK

    @property
    def words(self) -> tuple[int, int]:
        """How many words a piece is, and their size."""
        size = min(self.outside.nbytes, 8)
        return self.outside.nbytes // size, size

    def shared_index(self) -> Ints:
        count, size = self.words
        return self.places // size + np.arange(count)[:, None]

    def moved_to(self, slot: int) -> _Copy:
        """The same box, at the same offset in another block."""
        shift = (slot - self.slot) * self.outside.batch.pool.pitch
        chunks, places = self.chunks + shift // CHUNK, self.places + shift
        return replace(self, slot=slot, chunks=chunks, places=places)


class _Stores:
    """A batch's unfinished TMA stores. Each first reads shared memory, and then writes global."""

    def __init__(self, batch: Batch) -> None:
        self.reads: CommitGroups[int] = CommitGroups(batch)  # Each is the time of its store.
        self.writes: CommitGroups[Access] = CommitGroups(batch)


def _tensor_at(batch: Batch, address: int, is_store: bool) -> Tensor:
    shared_by_all = batch.simulation.memory
    if address >> memory.WINDOW_BITS not in shared_by_all.windows:
        raise ValueError("it must be in parameter, constant or global memory")
    if address % MAP_ALIGNMENT:
        raise ValueError(f"it must start on a multiple of {MAP_ALIGNMENT} bytes")
    data = shared_by_all.bytes_from(address)[:MAP_BYTES]
    map_ = Map.from_bytes(data.tobytes())
    tensor = Tensor.of(map_, shared_by_all.windows)
    if is_store and (spare := -map_.sizes[0] % (CHUNK // map_.itemsize)):
        # An H100 cuts a store off at the next 16 bytes, so it writes past the end of such a row.
        sizes = map_.sizes[0] + spare, *map_.sizes[1:]
        return Tensor(map_._replace(sizes=sizes), tensor.window)
    return tensor


def _plan(
    instruction: Instruction, batch: Batch, lane: int, outside: int, address: int, rest: list[int]
) -> _Copy:
    if "rank" in instruction.attributes:
        copy = _box(instruction, batch, lane, outside, address, rest)
    else:
        copy = _run_of_bytes(instruction, batch, lane, outside, address, rest[0])
    if batch.counters:
        _count(batch.counters, copy)
    return copy


def _run_of_bytes(
    instruction: Instruction, batch: Batch, lane: int, outside: int, address: int, nbytes: int
) -> _Copy:
    if nbytes < 0 or nbytes % CHUNK:
        what = f"gives this {instruction.attributes['unit']} a size of {nbytes} bytes"
        raise diagnostics.misuse("bounds", batch, instruction, lane, what, "give a multiple of 16")
    slot, start = memory_ops.shared_place(batch, instruction, lane, address, nbytes, CHUNK)
    steps = np.arange(0, nbytes, CHUNK)
    (access,) = memory_ops.locate(batch, instruction, np.full(len(steps), lane), outside + steps)
    diagnostics.require_space([access], "global")
    access.in_order = False
    places = slot * batch.pool.pitch + start + steps
    return _Copy(slot, places // CHUNK, access, places, instruction.attributes.get("element", ""))


def checked_tensor(
    instruction: Instruction, batch: Batch, lane: int, map_: int, corner: list[int]
) -> Tensor:
    """The tensor of the map at an address, if a box may start at `corner` in it."""

    def error(what: str, fix: str) -> KernelError:
        what = f"gives this {instruction.attributes['unit']} {what}"
        return diagnostics.misuse("bounds", batch, instruction, lane, what, fix)

    try:
        tensor = _tensor_at(batch, map_, instruction.attributes["access"] == "store")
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
    return tensor


def _box(
    instruction: Instruction, batch: Batch, lane: int, map_: int, address: int, corner: list[int]
) -> _Copy:
    tensor = checked_tensor(instruction, batch, lane, map_, corner)
    nbytes, piece = tensor.box_bytes, tensor.piece
    slot, start = memory_ops.shared_place(
        batch, instruction, lane, address, nbytes, _SHARED_ALIGNMENT
    )
    offsets, inside = tensor.pieces(corner)
    offsets, base = offsets[inside], slot * batch.pool.pitch
    unswizzled = start + np.flatnonzero(inside) * piece
    places = base + tensor_maps.swizzled(unswizzled, tensor.map.swizzle_bytes)
    lanes, window = np.full(len(offsets), lane), tensor.window
    outside = Access(batch, instruction, window, slice(None), lanes, offsets, offsets, piece, False)
    if (beyond := offsets + piece > window.storage.end).any():
        raise diagnostics.outside(outside, beyond)
    chunks = np.arange(base + start, base + start + nbytes, CHUNK) // CHUNK
    return _Copy(slot, chunks, outside, places, tensor.map.element, tensor.map.fills_with_nan)


def _count(counters: Counters, copy: _Copy) -> None:
    """A box is one request to global memory, however many blocks it fills."""
    access = copy.outside
    kind, moved = access.instruction.attributes["access"], len(access.offsets) * access.nbytes
    distinct_bytes = len(np.unique(access.offsets)) * access.nbytes
    counts = {
        f"global_{kind}_requests": int(moved > 0),
        f"global_{kind}_bytes": moved,
        f"global_{kind}_sectors": len(np.unique(access.offsets // costs.SECTOR_BYTES)),
        f"fewest_{kind}_sectors": -(-distinct_bytes // costs.SECTOR_BYTES),
    }
    counters.add(access.instruction, **counts)


def _requests(instruction: Instruction, group: Group) -> list[list[int]]:
    """Each lane that has something to copy, followed by its operands."""
    lanes, operands = collectives.active_operands(instruction, group)
    found: list[list[int]] = np.stack([lanes, *operands], 1).tolist()
    size = -2 if "multicast" in instruction.attributes else -1
    return found if "rank" in instruction.attributes else [row for row in found if row[size]]


def load(instruction: Instruction, batch: Batch, group: Group) -> None:
    for lane, outside, address, barrier_address, *rest in _requests(instruction, group):
        mask = rest.pop() if "multicast" in instruction.attributes else None
        copy = _plan(instruction, batch, lane, outside, address, rest)
        slot, offset = mbarriers.place(batch, instruction, lane, barrier_address)
        if slot != copy.slot:
            what = "gives this TMA load an mbarrier in another block than its destination"
            fix = "use an mbarrier of the block that gets the data"
            raise diagnostics.misuse("bounds", batch, instruction, lane, what, fix)
        slots = [slot] if mask is None else clusters.multicast_slots(batch, instruction, lane, mask)
        clusters.require_started(batch, instruction, np.full(len(slots), lane), np.array(slots))
        alone = np.array([lane])
        barriers = [mbarriers.find(batch, instruction, alone, each, offset) for each in slots]
        words = memory_ops.read(copy.outside, *copy.words)
        for barrier in barriers:
            _fill(instruction, batch, lane, copy.moved_to(barrier.slot), words, barrier)


def _fill(
    instruction: Instruction,
    batch: Batch,
    lane: int,
    copy: _Copy,
    words: Value,
    barrier: mbarriers.MBarrier,
) -> None:
    """Write a box into one block. Its bytes may be counted before that block expects them."""
    assert batch.pool.filled is not None
    time = batch.state(AsyncProxy).write(instruction, lane, copy.chunks, barrier.column)
    is_remote = copy.slot != lane // batch.width
    if is_remote and batch.clocks.known[lane, barrier.column] < barrier.ends[1]:
        what = (
            f"sends a box to {barrier} in {clusters.block_name(batch, copy.slot)} with nothing to "
            f"say that its phase {barrier.phase - 1} is over, so a GPU may count it in that phase"
        )
        fix = "first wait for that block to say that it has seen the last phase end"
        raise diagnostics.misuse("race", batch, instruction, lane, what, fix)
    fill = _NAN_FILL if copy.fills_with_nan else 0
    batch.pool.words(2).reshape(-1, CHUNK // 2)[copy.chunks] = fill
    batch.pool.filled.reshape(-1, CHUNK)[copy.chunks] = memory.ANY_BUFFER
    batch.pool.words(copy.words[1])[copy.shared_index()] = words
    batch.simulation.changes += 1
    barrier.deliver(batch, copy.nbytes, time)
    if batch.counters:  # A box fills whole wavefronts, whatever its swizzle.
        batch.counters.stream(instruction, "store", copy.nbytes)


def _column(batch: Batch, lane: int) -> int:
    return batch.clocks.column(("stores", lane % batch.width), lane)


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    proxy, stores = batch.state(AsyncProxy), batch.state(_Stores)
    for lane, outside, address, *rest in _requests(instruction, group):
        copy, alone = _plan(instruction, batch, lane, outside, address, rest), np.array([lane])
        column, time = _column(batch, lane), proxy.issue(instruction, lane)
        proxy.read(time, np.unique(copy.places // CHUNK), batch.clocks.of(alone), column)
        stores.reads.add(time, alone)
        if batch.counters:
            batch.counters.stream(instruction, "load", copy.nbytes)
        if not len(copy.places):
            continue
        if "reduction" in instruction.attributes:
            _reduce(instruction, copy)
        else:
            memory_ops.write(copy.outside, batch.pool.words(copy.words[1])[copy.shared_index()])
            races.begin_async_write(copy.outside)
            stores.writes.add(copy.outside, alone)


def _reduce(instruction: Instruction, copy: _Copy) -> None:
    """To other accesses, it is an atomic on each element that is over as soon as it is issued."""
    access, kind, element = copy.outside, instruction.attributes["reduction"], copy.element
    batch, storage = access.batch, access.window.storage
    if element not in REDUCTIONS[kind]:
        what = f"asks for the reduction .{kind} of a tensor whose map has the type {element}"
        fix = f"give it a tensor of one of {', '.join(REDUCTIONS[kind])}"
        raise diagnostics.misuse("bounds", batch, instruction, access.lanes[0], what, fix)
    if storage.readonly:
        raise diagnostics.read_only(access)
    dtype = DTYPES[element if element in _FLOATS else f"i{element[1:]}"]
    size, within = dtype.itemsize, np.arange(access.nbytes // dtype.itemsize)[:, None]
    given = batch.pool.words(size).view(dtype)[(copy.places // size + within).ravel()]
    races.atomic(access)
    storage.prepare_to_write(access.places)
    index = (access.places // size + within).ravel()
    atomics.apply(atomics.update_of(kind, element), storage.words(size).view(dtype), index, [given])
    batch.simulation.changes += 1


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.state(_Stores).reads.commit(group)
    batch.state(_Stores).writes.commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    stores, keep = batch.state(_Stores), instruction.attributes["keep"]
    for time, _ in stores.reads.wait(group, keep):
        lane = batch.state(AsyncProxy).issuers[time]
        batch.clocks.known[lane, _column(batch, lane)] = time
    if not instruction.attributes["read"]:
        for access, _ in stores.writes.wait(group, keep):
            races.complete_async_write(access)


def require_idle(batch: Batch) -> None:
    """No copy may outlive its block, whose shared memory then goes to another."""
    history, issuers = batch.simulation.history, batch.state(AsyncProxy).issuers
    ended = "has ended with its block while this TMA {} the block's shared memory"
    if (time := batch.state(_Stores).reads.oldest()) is not None:
        what = ended.format("store may still be reading")
        fix = "have the thread run cp.async.bulk.commit_group and then cp.async.bulk.wait_group 0"
        raise diagnostics.misuse("race", batch, history[time], issuers[time], what, fix)
    for barrier in batch.state(mbarriers.MBarriers).table.values():
        if time := barrier.unawaited_load():
            what = ended.format("load may still be writing")
            fix = "wait on its mbarrier before the end, or do not issue loads that nothing uses"
            if barrier.slot != issuers[time] // batch.width:
                owner = clusters.block_name(batch, barrier.slot)
                what = f"has this TMA load write to {owner}, which may have ended by then"
                fix = "have each block that gets the data wait on its own mbarrier before it ends"
            raise diagnostics.misuse("race", batch, history[time], issuers[time], what, fix)


def proxy_fence(instruction: Instruction, batch: Batch, group: Group) -> None:
    if batch.needs_clocks and instruction.attributes["covers_shared"]:
        batch.clocks.proxy_fence(group.lanes)


def publish_map(instruction: Instruction, batch: Batch, group: Group) -> None:
    """A warp copies a tensor map from shared to global memory. Each lane moves 4 of its bytes."""

    def locate(operand: int, space: str, kind: str) -> list[Access]:
        starts = group.pick(group.values[instruction.operands[operand]])
        half = replace(instruction, attributes=instruction.attributes | {"access": kind})
        memory_ops.locate(batch, half, group.lanes, starts)  # The whole map must be aligned.
        half.attributes |= {"nbytes": 4, "alignment": 4}
        found = memory_ops.locate(batch, half, group.lanes, starts + group.lanes % WARP_SIZE * 4)
        diagnostics.require_space(found, space)
        return found

    warps.converge(batch, group.lanes)
    words: Value = memory_ops.read(locate(1, "shared", "load")[0], 0, 4)
    for access in locate(0, "global", "store"):
        memory_ops.write(access, words[access.part])
    warps.converge(batch, group.lanes)
