"""Loads, stores and atomics: finds the memory that each lane points to, checks and moves it."""

from __future__ import annotations

import numpy as np

from playground.errors import KernelError
from playground.sim import atomics, diagnostics, races, redundant_loads
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.hardware import clusters
from playground.sim.lanes import Group
from playground.sim.memory import ANY_BUFFER, WINDOW_BITS, offset_of, origin
from playground.sim.program import Instruction
from playground.sim.values import RAW, Array, Ints, Mask, Value, parse_type, raw


def _locate(batch: Batch, group: Group, instruction: Instruction, pointer: int) -> list[Access]:
    return request(batch, instruction, group.lanes, group.pick(group.values[pointer]))


def request(
    batch: Batch, instruction: Instruction, lanes: Ints, addresses: Ints, *spaces: str
) -> list[Access]:
    """As `locate`, and count it for a profile. If `spaces` are given, it must be in one of them."""
    found = locate(batch, instruction, lanes, addresses)
    if spaces:
        diagnostics.require_space(found, *spaces)
    if batch.counters:
        batch.counters.access(batch, instruction, found[0].window, lanes, addresses)
    return found


def locate(
    batch: Batch, instruction: Instruction, lanes: Ints, addresses: Ints, nbytes: int = 0
) -> list[Access]:
    """An access for each window that the lanes point into. `nbytes` overrides the instruction's."""
    nbytes = nbytes or instruction.attributes["nbytes"]
    low, high = int(addresses.min()), int(addresses.max())
    if low >> WINDOW_BITS == high >> WINDOW_BITS:
        return [_enter(batch, instruction, slice(None), lanes, addresses, nbytes, low, high)]
    numbers, found = addresses >> WINDOW_BITS, []
    for number in np.unique(numbers):
        part = numbers == number
        some = addresses[part]
        ends = int(some.min()), int(some.max())
        found.append(_enter(batch, instruction, part, lanes[part], some, nbytes, *ends))
    return found


def shared_place(
    batch: Batch, instruction: Instruction, lane: int, address: int, nbytes: int, alignment: int
) -> tuple[int, int]:
    """Where one lane has put an mbarrier or a box: a block's place in the batch, and an offset."""
    slot = lane // batch.width
    if batch.cluster_size > 1:
        resolved = clusters.resolve(batch, instruction, np.array([lane]), np.array([address]))
        address, slot = (int(each[0]) for each in resolved)
    window, offset = batch.windows.get(address >> WINDOW_BITS), offset_of(address)
    if window is None or window.storage is not batch.pool:
        what, fix = "an address outside shared memory", "give it a pointer to shared memory"
    elif not 0 <= offset <= batch.pool.end - nbytes:
        what = f"{nbytes} bytes at byte {offset} of shared memory, which has {batch.pool.end}"
        fix = "keep them inside the block's shared memory"
    elif offset % alignment:
        what = f"byte {offset} of shared memory, which is misaligned"
        fix = f"start on a multiple of {alignment} bytes"
    else:
        return slot, int(offset)
    what = f"gives this {instruction.attributes.get('unit', instruction.op)} {what}"
    raise diagnostics.misuse("bounds", batch, instruction, lane, what, fix)


def _enter(
    batch: Batch,
    instruction: Instruction,
    part: slice | Mask,
    lanes: Ints,
    addresses: Ints,
    nbytes: int,
    low: int,
    high: int,
) -> Access:
    """The access to the one window that holds the addresses from `low` to `high`.

    Tensors have checked their indices already, so the checks here are for raw pointers.
    """
    window, base = batch.windows.get(low >> WINDOW_BITS), origin(low >> WINDOW_BITS)
    if window is None or ("global_only" in instruction.attributes and window.storage.pitch):
        what = f"{diagnostics.verb(instruction)} address {addresses[0]:#x}, which is in no array"
        fix = "make pointers from an argument, as in x.get_phy_addr(offset)"
        raise diagnostics.misuse("bounds", batch, instruction, lanes[0], what, fix)
    slots = None
    if window.storage is batch.pool and batch.cluster_size > 1:
        addresses, slots = clusters.resolve(batch, instruction, lanes, addresses)
        clusters.visit(batch, instruction, lanes, slots)
        low, high = int(addresses.min()), int(addresses.max())
    storage, offsets, attributes = window.storage, addresses - base, instruction.attributes
    access = Access(batch, instruction, window, part, lanes, offsets, offsets, nbytes)
    first, last = storage.start, storage.end - nbytes
    if attributes.get("part_word"):  # Any of its bytes may be the one that is meant.
        first, last = first - nbytes + 1, storage.end - 1
    if low - base < first or high - base > last:
        raise diagnostics.outside(access, (offsets < first) | (offsets > last))
    alignment = max(attributes["alignment"], parse_type(attributes["type"])[1].itemsize)
    if np.bitwise_or.reduce(offsets) % alignment:
        raise diagnostics.misaligned(access, offsets % alignment != 0, alignment)
    if storage.space == "registers":
        access.places = offsets + lanes * storage.pitch
    elif slots is not None:
        access.places = offsets + slots * storage.pitch
    elif storage.space == "shared":
        access.places = offsets + access.of_lanes(batch.pool_starts)
    return access


def _tags(access: Access, size: int) -> tuple[Array, int]:
    """The tags of the storage as words of `size` bytes, and a word full of this buffer's tag."""
    filled = access.window.storage.filled
    assert filled is not None
    return filled.view(RAW[size]), int.from_bytes(bytes([access.window.tag]) * size, "little")


def _require_filled(access: Access, index: Ints, size: int) -> None:
    """Note a read of bytes that have not been written, or only through another buffer."""
    storage, simulation = access.window.storage, access.batch.simulation
    if storage.filled is None:
        return
    words, ours = _tags(access, size)
    found = words[index]
    if (found == ours).all():
        return
    tags, tag = found[..., None].view(np.uint8), access.window.tag
    empty = tags == 0 if tag == ANY_BUFFER else (tags != tag) & (tags != ANY_BUFFER)
    lanes = np.atleast_2d(empty.any(axis=-1))
    if not lanes.any():
        return

    def error() -> KernelError:
        position, element = np.argwhere(lanes.T)[0].tolist()
        return diagnostics.uninitialized(access, position, element * size)

    places = (index[..., None] * size + np.arange(size))[empty]
    simulation.read_uninitialized(access.instruction, storage, places, error)


def _prepare_to_write(access: Access, index: Ints, size: int) -> None:
    storage = access.window.storage
    if storage.readonly:
        raise diagnostics.read_only(access)
    storage.prepare_to_write(access.places)
    if storage.filled is not None:
        words, ours = _tags(access, size)
        words[index] = ours


def _gather(group: Group, pieces: list[tuple[Access, Value]]) -> Value:
    whole = pieces[0][1]
    if len(pieces) > 1:
        whole = np.empty((*whole.shape[:-1], group.count), whole.dtype)
        for access, piece in pieces:
            whole[..., access.part] = piece
    return group.spread(whole)


def read(access: Access, count: int, size: int) -> Value:
    """Each lane's `count` words of `size` bytes, as bits. A count of 0 gives a scalar."""
    index = access.words(count, size)
    attributes = access.instruction.attributes
    if "may_be_redundant" in attributes and "peeks" not in attributes:
        return redundant_loads.read(access, index, size)
    if "guess" not in attributes:  # loader/idioms.py explains guesses and peeks.
        check = races.atomic_read if "peeks" in attributes else races.read
        check(access)
    _require_filled(access, index, size)
    return access.window.storage.words(size)[index]


def write(access: Access, new: Value) -> None:
    """Store bits of shape (lanes,) or (words, lanes)."""
    count, size = len(new) if new.ndim == 2 else 0, new.dtype.itemsize
    index = access.words(count, size)
    _prepare_to_write(access, index, size)
    words = access.window.storage.words(size)
    old = words[index]
    words[index] = new
    if (old != new).any():
        access.batch.simulation.changes += 1
    if access.window.storage.shadow:
        races.write(access, old, new, words[index])


def load(instruction: Instruction, batch: Batch, group: Group) -> Value:
    count, dtype = parse_type(instruction.attributes["type"])
    (pointer,), pieces = instruction.operands, []
    for access in _locate(batch, group, instruction, pointer):
        bits = read(access, count, dtype.itemsize)
        pieces.append((access, bits & 1 != 0 if dtype.kind == "b" else bits.view(dtype)))
    poison = batch.simulation.poison
    has_one_copy = not (access.window.storage.pitch or (poison and instruction in poison.altered))
    if group.values[pointer].ndim == 0 and has_one_copy:
        return pieces[0][1][:, :1] if count else pieces[0][1][0]
    return _gather(group, pieces)


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    value, pointer = instruction.operands
    bits = group.pick(raw(group.values[value]))
    for access in _locate(batch, group, instruction, pointer):
        write(access, bits[..., access.part])


def _check_changed_bytes(access: Access, differences: Value) -> None:
    for byte in range(access.nbytes):
        some = access.only(differences >> 8 * byte & 0xFF != 0)
        some.offsets, some.places, some.nbytes = some.offsets + byte, some.places + byte, 1
        races.atomic(some)


def atomic(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """Lanes go one after another, lowest first, which is an order that a GPU may choose."""
    kind = instruction.attributes["atomic"]
    count, dtype = parse_type(instruction.attributes["type"])
    is_store, is_part_word = instruction.op == "llvm.store", instruction.attributes.get("part_word")
    pointer, *given = reversed(instruction.operands) if is_store else instruction.operands
    operands, pieces = [group.pick(group.values[each]) for each in given], []
    for access in _locate(batch, group, instruction, pointer):
        index, storage = access.words(count, dtype.itemsize), access.window.storage
        if not is_part_word:
            check = races.atomic_read if kind == "load" else races.atomic
            check(access)
        if kind != "xchg" or instruction.attributes["observed"]:
            _require_filled(access, index, dtype.itemsize)
        if kind == "load":
            old = new = storage.words(dtype.itemsize).view(dtype)[index]
        else:
            _prepare_to_write(access, index, dtype.itemsize)
            mine = [each[..., access.part] for each in operands]
            words = storage.words(dtype.itemsize).view(dtype)
            if kind == "cas" and count:
                old, new = atomics.swap_pairs(words, index, *mine)
            else:
                old, new = atomics.apply(kind, words, index.ravel(), [x.ravel() for x in mine])
        if is_part_word:
            _check_changed_bytes(access, raw(old) ^ raw(new))
        changes = (raw(old) != raw(new)).reshape(-1, len(access.lanes)).any(axis=0)
        if changes.any():
            batch.simulation.changes += 1
        races.release_and_acquire(access, changes)
        pieces.append((access, old.reshape(index.shape)))
    result = _gather(group, pieces)
    return (result, result == group.values[given[0]]) if kind == "cas" and not count else result
