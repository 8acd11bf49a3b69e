"""wmma: a warp loads, multiplies and stores whole matrices, in fragments that the ISA calls opaque.

The layouts here are an H100's. They are made of the pieces in fragments.py, and a fragment that has
room for more than its matrix, as those of f16 do, repeats it. Volta's m8n8k4 is here too, because
it also needs a table of who holds what.
"""

from __future__ import annotations

import functools

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import diagnostics, memory_ops, warps
from playground.sim.batch import Batch
from playground.sim.hardware import fragments, shapes
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import RAW, Ints, Value, stack

# The row and the column of what each lane holds, both of shape (elements, lanes). As in
# fragments.py, B is held as its transpose.
Layout = tuple[Ints, Ints]
_LANES = np.arange(WARP_SIZE)


def sides(matrix: str, shape: shapes.Shape) -> tuple[int, int]:
    m, n, k = shape
    return {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))


@functools.cache
def layout(matrix: str, shape: shapes.Shape, type_: str) -> Layout:
    """Of "a", "b", or "c", which stands for D too. Each element is listed once."""
    m, n, _ = shape
    if matrix == "c" and n > m:  # The chip computes this shape as its transpose.
        return layout(matrix, (n, m, shape[2]), type_)[::-1]
    height, width = sides(matrix, shape)
    run = 2 if matrix == "c" else max(32 // shapes.BITS[type_], 1)
    # A tile is what one mma.sync takes. Its pieces go down and then across.
    is_mma_b = matrix == ("a" if n > m else "b")
    tile = 8 if is_mma_b else min(height, 16)
    places = [
        (top + down + _LANES // 4, left + _LANES % 4 * run + k)
        for top in range(0, height, tile)
        for left in range(0, width, 4 * run)
        for down in range(0, tile, 8)
        for k in range(run)
    ]
    rows, columns = np.array(places).swapaxes(0, 1)
    return rows, columns


def quad_pair_layout(matrix: str, is_k_major: bool, type_: str) -> Layout:
    """For m8n8k4 of f16, where each set of 8 lanes has a product. Their matrices are stacked."""
    element, lane = np.arange(8 if matrix == "c" else 4)[:, None], _LANES % 4
    top = _LANES // 4 % 4 * 8 + _LANES // 16 * 4
    if matrix == "c" and type_ == "f32":
        row, column = (lane & 1) + (element & 2), (element & 5) + (lane & 2)
    else:
        row, column = (lane, element) if is_k_major else (element, lane)
    rows, columns = np.broadcast_arrays(top + row, column)
    return rows, columns


def addresses_of(instruction: Instruction, batch: Batch, group: Group) -> Ints:
    """Where each run of neighbouring elements lies, of shape (runs, lanes)."""
    attributes = instruction.attributes
    start, stride = (group.pick(group.values[number]) for number in instruction.operands[:2])
    stride_bits, bits = stride.astype(np.int64) * attributes["bits"], attributes["bits"]
    first = np.arange(group.count) // WARP_SIZE * WARP_SIZE
    if (odd := (start != start[first]) | (stride != stride[first])).any():
        what = "gives this wmma an address or a stride that other lanes of its warp do not"
        fix = "compute them from the warp's number, not the thread's"
        raise diagnostics.misuse("bounds", batch, instruction, group.lanes[odd.argmax()], what, fix)
    alignment = attributes["line_alignment"]
    if (odd := (start % alignment != 0) | (stride_bits % (8 * alignment) != 0)).any():
        k = int(odd.argmax())
        what = f"gives this wmma a matrix with a stride of {stride[k]}, whose lines are misaligned"
        fix = f"make its address and its stride multiples of {alignment} bytes"
        raise diagnostics.misuse("bounds", batch, instruction, group.lanes[k], what, fix)
    lines, along = (each[:, group.lanes % WARP_SIZE] for each in attributes["runs"])
    found: Ints = start + (lines * stride_bits + along * bits) // 8
    return found


def load(instruction: Instruction, batch: Batch, group: Group) -> Value:
    nbytes, addresses = instruction.attributes["nbytes"], addresses_of(instruction, batch, group)
    size = min(nbytes, 8)
    words = np.empty((group.count, len(addresses), nbytes // size), RAW[size])
    for k, each in enumerate(addresses):
        for access in memory_ops.request(batch, instruction, group.lanes, each, "global", "shared"):
            words[access.part, k] = memory_ops.read(access, nbytes // size, size).T
    warps.converge(batch, group.lanes)
    dtype = np.int64 if instruction.attributes["bits"] == 64 else np.int32
    registers = group.spread(np.ascontiguousarray(words.reshape(group.count, -1).view(dtype).T))
    count = len(instruction.results)
    return [registers[k % len(registers)] for k in range(count)] if count > 1 else registers[0]


def store(instruction: Instruction, batch: Batch, group: Group) -> None:
    nbytes, addresses = instruction.attributes["nbytes"], addresses_of(instruction, batch, group)
    registers = group.pick(stack(*(group.values[number] for number in instruction.operands[2:])))
    words = np.ascontiguousarray(registers.T).view(RAW[min(nbytes, 8)])
    words = words.reshape(group.count, len(addresses), -1)
    for k, each in enumerate(addresses):
        for access in memory_ops.request(batch, instruction, group.lanes, each, "global", "shared"):
            memory_ops.write(access, words[access.part, k].T)
    warps.converge(batch, group.lanes)


def multiply(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """`layouts` and `elements` are those of D, A, B and C, and `registers` counts A and B."""
    attributes, (m, n, k) = instruction.attributes, instruction.attributes["shape"]
    layouts, types = attributes["layouts"], attributes["elements"]
    registers = group.pick(stack(*group.operands(instruction)))
    parts = np.split(registers, np.cumsum(attributes["registers"]))
    count, matrices = group.count // WARP_SIZE, []
    for part, (rows, columns), type_ in zip(parts, layouts[1:], types[1:], strict=True):
        elements = fragments.unpack(part, type_)[: len(rows)].reshape(-1, count, WARP_SIZE)
        matrices.append(np.empty((count, rows.max() + 1, columns.max() + 1)))
        matrices[-1][:, rows, columns] = elements.swapaxes(0, 1)
    a, b, c = matrices
    a, b = a.reshape(-1, m, k), b.reshape(-1, n, k)
    product = fragments.product(a, b, attributes.get("xor", False))
    rows, columns = layouts[0]
    d = (product.reshape(c.shape) + c)[:, rows, columns].swapaxes(0, 1).reshape(len(rows), -1)
    return group.spread(fragments.pack(d, types[0], attributes["saturates"]))
