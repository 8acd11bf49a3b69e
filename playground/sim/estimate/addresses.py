"""Where an access goes, found without making it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import memory, memory_ops
from playground.sim.batch import Batch
from playground.sim.estimate import slicing
from playground.sim.hardware import tma, wmma
from playground.sim.hardware.tensor_maps import CHUNK, MAP_BYTES
from playground.sim.lanes import Group
from playground.sim.memory import Storage
from playground.sim.program import Instruction
from playground.sim.values import Ints


class Touch(NamedTuple):
    """Some lanes' access to one storage. Each moves `nbytes` at its offset.

    In global memory, `array` is a number that stands for the storage in every walk of the launch.
    """

    storage: Storage
    lanes: Ints
    offsets: Ints
    nbytes: int
    name: str | None = None
    array: int = 0


def touches(instruction: Instruction, batch: Batch, group: Group) -> Iterator[Touch]:
    """An address outside every array raises the simulator's usual error."""
    lanes, nbytes = group.lanes, instruction.attributes["nbytes"]
    if instruction.op.startswith("nvvm.wmma."):
        for addresses in wmma.addresses_of(instruction, batch, group):
            yield from _located(instruction, batch, lanes, addresses, nbytes)
        return
    addresses, *size = (group.pick(group.values[x]) for x in slicing.address_operands(instruction))
    if size:  # A cp.async may copy less than it writes, and then fills the rest with zeros.
        lanes, addresses = lanes[size[0] != 0], addresses[size[0] != 0]
    elif instruction.op in ("nvvm.ldmatrix", "nvvm.stmatrix"):
        pointing = batch.lane_ids[lanes] < 8 * instruction.attributes["count"]
        lanes, addresses = lanes[pointing], addresses[pointing]
    elif instruction.op == slicing.PUBLISH_MAP:  # Each lane moves its own part of the map.
        nbytes //= WARP_SIZE
        addresses = addresses + batch.lane_ids[lanes] * nbytes
        instruction = replace(
            instruction, attributes=instruction.attributes | {"alignment": nbytes}
        )
    if len(lanes):
        for each in _located(instruction, batch, lanes, addresses, 1 if size else nbytes):
            yield each._replace(nbytes=nbytes)


def _located(
    instruction: Instruction, batch: Batch, lanes: Ints, addresses: Ints, nbytes: int
) -> Iterator[Touch]:
    for each in memory_ops.locate(batch, instruction, lanes, addresses, nbytes):
        yield _touch(batch, each.window, each.lanes, each.offsets, nbytes)


def _touch(batch: Batch, window: memory.Window, lanes: Ints, offsets: Ints, nbytes: int) -> Touch:
    array = batch.simulation.storage_origins.get(window.storage, 0) >> memory.WINDOW_BITS
    return Touch(window.storage, lanes, offsets, nbytes, window.name, array)


def maps_read(instruction: Instruction, batch: Batch, group: Group) -> Iterator[Touch]:
    """The tensor maps that an instruction reads, which the kernel itself may have written."""
    if "rank" in instruction.attributes or instruction.op == slicing.PUBLISH_MAP:
        operand = instruction.operands[1 if instruction.op == slicing.PUBLISH_MAP else 0]
        addresses = group.pick(group.values[operand])
        for each in _located(instruction, batch, group.lanes, addresses, 1):
            yield each._replace(nbytes=MAP_BYTES)


class Box(NamedTuple):
    """One TMA copy. A load has the offset of its mbarrier, and fills `copies` blocks."""

    outside: Touch
    inside: Touch
    barrier: int | None
    copies: int


def boxes(instruction: Instruction, batch: Batch, group: Group) -> Iterator[Box]:
    is_load = instruction.attributes["access"] == "load"
    for lane, source, address, *rest in np.stack(
        [group.lanes, *group.picked_operands(instruction)], 1
    ).tolist():
        alone = np.array([lane])
        barrier = int(memory.offset_of(rest.pop(0))) if is_load else None
        copies = (rest.pop() & 0xFFFF).bit_count() if "multicast" in instruction.attributes else 1
        if "rank" in instruction.attributes:
            tensor = tma.checked_tensor(instruction, batch, lane, source, rest)
            offsets, is_inside = tensor.pieces(rest)
            outside = _touch(batch, tensor.window, alone, offsets[is_inside], tensor.piece)
            nbytes = tensor.box_bytes
        elif nbytes := rest[0]:
            addresses = source + np.arange(0, nbytes, CHUNK)
            (outside,) = _located(
                instruction, batch, np.full(len(addresses), lane), addresses, CHUNK
            )
        else:
            continue
        inside = Touch(batch.pool, alone, np.array([memory.offset_of(address)]), nbytes)
        yield Box(outside, inside, barrier, copies)
