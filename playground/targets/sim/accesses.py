"""Loads, stores and atomics: finds the memory that each lane means, checks it, and moves bytes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from playground.targets.sim import atomics, diagnoses, races
from playground.targets.sim.lanes import Group
from playground.targets.sim.memory import ANY_BUFFER, WINDOW_BITS, Window, origin
from playground.targets.sim.program import Instruction
from playground.targets.sim.values import RAW, Ints, Mask, Value, parse_type, raw

if TYPE_CHECKING:
    from playground.targets.sim.batch import Batch


@dataclass
class Access:
    """What one instruction does in one window. Every array has an element for each of `lanes`."""

    batch: Batch
    instruction: Instruction
    window: Window
    part: slice | Mask  # Which of the group's lanes these are.
    lanes: Ints
    offsets: Ints  # From the start of the array, or of this block's or this thread's own copy.
    places: Ints  # From the start of the storage.

    def of_lanes(self, value: Value) -> Value:
        """These lanes' elements of a value that covers the batch."""
        return value if value.ndim == 0 or len(value) == len(self.lanes) else value[self.lanes]

    def words(self, count: int, size: int) -> Ints:
        index = self.places >> size.bit_length() - 1
        return index + np.arange(count)[:, None] if count else index


def _locate(batch: Batch, group: Group, instruction: Instruction, pointer: int) -> Iterator[Access]:
    addresses = group.pick(group.values[pointer])
    low, high = int(addresses.min()), int(addresses.max())
    if low >> WINDOW_BITS == high >> WINDOW_BITS:
        found = [_enter(batch, instruction, slice(None), group.lanes, addresses, low, high)]
    else:
        numbers, found = addresses >> WINDOW_BITS, []
        for number in np.unique(numbers):
            part = numbers == number
            some = addresses[part]
            ends = int(some.min()), int(some.max())
            found.append(_enter(batch, instruction, part, group.lanes[part], some, *ends))
    if batch.counters:
        batch.counters.access(batch, instruction, found[0].window, group.lanes, addresses)
    yield from found


def _enter(
    batch: Batch,
    instruction: Instruction,
    part: slice | Mask,
    lanes: Ints,
    addresses: Ints,
    low: int,
    high: int,
) -> Access:
    """Tensors have checked their indices already. These tests are for raw pointers."""
    window, base = batch.windows.get(low >> WINDOW_BITS), origin(low >> WINDOW_BITS)
    if window is None:
        raise diagnoses.wild_pointer(batch, instruction, int(lanes[0]), int(addresses[0]))
    storage, offsets, attributes = window.storage, addresses - base, instruction.attributes
    access = Access(batch, instruction, window, part, lanes, offsets, offsets)
    last = storage.end - attributes["nbytes"]
    if low - base < storage.start or high - base > last:
        raise diagnoses.outside(access, (offsets < storage.start) | (offsets > last))
    alignment = max(attributes["alignment"], parse_type(attributes["type"])[1].itemsize)
    if np.bitwise_or.reduce(offsets) % alignment:
        raise diagnoses.misaligned(access, offsets % alignment != 0, alignment)
    if storage.space == "registers":
        access.places = offsets + lanes * storage.pitch
    elif storage.space == "shared":
        access.places = offsets + access.of_lanes(batch.pool_starts)
    return access


def _tags(access: Access, size: int) -> tuple[Any, int]:
    """The tags of the storage as words of `size` bytes, and a word full of this buffer's tag."""
    filled = access.window.storage.filled
    assert filled is not None
    return filled.view(RAW[size]), int.from_bytes(bytes([access.window.tag]) * size, "little")


def _require_filled(access: Access, index: Ints, size: int) -> None:
    if access.window.storage.filled is None:
        return
    words, ours = _tags(access, size)
    found = words[index]
    if (found == ours).all():
        return
    tags, tag = found[..., None].view(np.uint8), access.window.tag
    empty = tags == 0 if tag == ANY_BUFFER else (tags != tag) & (tags != ANY_BUFFER)
    lanes = np.atleast_2d(empty.any(axis=-1))
    if lanes.any():
        position, element = np.argwhere(lanes.T)[0].tolist()
        access.batch.simulation.suspect(
            lambda: diagnoses.uninitialized(access, position, element * size)
        )


def _prepare_to_write(access: Access, index: Ints, size: int) -> None:
    storage = access.window.storage
    if storage.readonly:
        raise diagnoses.read_only(access)
    storage.prepare_to_write()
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


def load(instruction: Instruction, batch: Batch, group: Group) -> Value:
    count, dtype = parse_type(instruction.attributes["type"])
    (pointer,), pieces = instruction.operands, []
    for access in _locate(batch, group, instruction, pointer):
        index = access.words(count, dtype.itemsize)
        races.read(access)
        _require_filled(access, index, dtype.itemsize)
        bits = access.window.storage.words(dtype.itemsize)[index]
        pieces.append((access, bits & 1 != 0 if dtype.kind == "b" else bits.view(dtype)))
    if group.values[pointer].ndim == 0 and access.window.storage.space == "global" and not count:
        return pieces[0][1][0]
    return _gather(group, pieces)


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    count, dtype = parse_type(instruction.attributes["type"])
    value, pointer = instruction.operands
    bits = group.pick(raw(group.values[value]))
    for access in _locate(batch, group, instruction, pointer):
        index, new = access.words(count, dtype.itemsize), bits[..., access.part]
        _prepare_to_write(access, index, dtype.itemsize)
        words = access.window.storage.words(dtype.itemsize)
        changes = words[index] != new
        words[index] = new
        batch.simulation.changes += bool(changes.any())
        if access.window.storage.shadow:
            overwritten = words[index] != new
            if count:
                changes, overwritten = changes.any(axis=0), overwritten.any(axis=0)
            races.write(access, changes, overwritten)


def atomic(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """Lanes take their turns in order, which is one of the orders that a GPU may choose."""
    kind = instruction.attributes["atomic"]
    count, dtype = parse_type(instruction.attributes["type"])
    is_store = instruction.op == "llvm.store"
    pointer, *given = instruction.operands[:: -1 if is_store else 1]
    operands, pieces = [group.pick(group.values[each]) for each in given], []
    for access in _locate(batch, group, instruction, pointer):
        index, storage = access.words(count, dtype.itemsize), access.window.storage
        races.atomic(access)
        if kind != "xchg" or instruction.attributes["observed"]:
            _require_filled(access, index, dtype.itemsize)
        if kind == "load":
            old = new = storage.words(dtype.itemsize).view(dtype)[index]
        else:
            _prepare_to_write(access, index, dtype.itemsize)
            mine = [each[..., access.part].ravel() for each in operands]
            words = storage.words(dtype.itemsize).view(dtype)
            old, new = atomics.apply(kind, words, index.ravel(), mine)
        changes = (raw(old) != raw(new)).reshape(-1, len(access.lanes)).any(axis=0)
        batch.simulation.changes += bool(changes.any())
        races.hand_over(access, changes)
        pieces.append((access, old.reshape(index.shape)))
    result = _gather(group, pieces)
    return (result, result == group.values[given[0]]) if kind == "cas" else result
