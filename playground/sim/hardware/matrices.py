"""A warp's matrix ops: ldmatrix, stmatrix, movmatrix and mma.sync."""

from __future__ import annotations

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import floats, memory_ops, warps
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.hardware import fragments
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value, stack


def _rows(instruction: Instruction, batch: Batch, group: Group) -> list[Access]:
    """Lane 8 * j + r points at row r of matrix j, which is 16 bytes.

    The lanes that move a row are not the one that points at it. For races it is charged to one of
    them, a different one for each row.
    """
    pointing = batch.lane_ids[group.lanes] < 8 * instruction.attributes["count"]
    lanes = group.lanes[pointing]
    addresses = group.pick(group.values[instruction.operands[0]])[pointing]
    found = memory_ops.request(batch, instruction, lanes, addresses, "shared")
    for access in found:
        j, r = np.divmod(access.lanes % WARP_SIZE, 8)
        mover = 8 * j + 4 * (r % 2) + r // 2 if instruction.attributes["transposed"] else 4 * r + j
        access.lanes, access.in_order = access.lanes // WARP_SIZE * WARP_SIZE + mover, False
    return found


def _by_matrix(instruction: Instruction, words: Value) -> Value:
    """32-bit words as (warps, matrices, lanes), with each 8x8 matrix transposed for `.trans`."""
    halves = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
    if instruction.attributes["transposed"]:
        halves = np.ascontiguousarray(halves.swapaxes(1, 2))
    return halves.view(np.uint32).reshape(-1, instruction.attributes["count"], WARP_SIZE)


def load(instruction: Instruction, batch: Batch, group: Group) -> Value:
    count = instruction.attributes["count"]
    rows = np.empty((group.count // WARP_SIZE * 8 * count, 4), np.uint32)
    for access in _rows(instruction, batch, group):
        rows[access.part] = memory_ops.read(access, 4, 4).T
    warps.converge(batch, group.lanes)
    registers = _by_matrix(instruction, rows).swapaxes(0, 1).reshape(count, -1)
    registers = group.spread(registers.view(np.int32))
    return tuple(registers) if count > 1 else registers[0]


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    registers = group.pick(stack(*(group.values[each] for each in instruction.operands[1:])))
    by_warp = registers.reshape(len(registers), -1, WARP_SIZE).swapaxes(0, 1)
    rows = _by_matrix(instruction, by_warp).reshape(-1, 4)
    for access in _rows(instruction, batch, group):
        memory_ops.write(access, rows[access.part].T)
    warps.converge(batch, group.lanes)


def transpose(instruction: Instruction, batch: Batch, group: Group) -> Value:
    words = group.pick(group.values[instruction.operands[0]])
    return group.spread(_by_matrix(instruction, words).ravel().view(np.int32))


def multiply(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """`elements` has the types of D, A, B and C, and `registers` the lengths of A and B."""
    attributes = instruction.attributes
    (in_a, in_b), (type_d, type_a, type_b, type_c) = attributes["registers"], attributes["elements"]
    registers = group.picked_operands(instruction)
    a = fragments.operand(registers[:in_a], type_a, attributes["shape"][0])
    b = fragments.operand(registers[in_a : in_a + in_b], type_b, 8)
    c = np.array([fragments.bits_of(each) for each in registers[in_a + in_b :]])
    product = fragments.accumulator(fragments.product(a, b, attributes.get("xor", False)))
    d = fragments.pack(product + fragments.unpack(c, type_c), type_d, attributes["saturates"])
    return tuple(fragments.typed_like(registers[-1], each) for each in group.spread(d))


def to_tf32(instruction: Instruction, batch: Batch, group: Group) -> Value:
    attributes, x = instruction.attributes, group.values[instruction.operands[0]]
    return floats.to_tf32(x, attributes["rounding"], attributes["saturates"], attributes["relu"])
