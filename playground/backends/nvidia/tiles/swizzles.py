"""Where each element of a tile lies in a buffer of shared memory.

A swizzle gives one byte offset for each bit of an element's number, and the element lies at the
XOR of those for the bits that it has set. Plain row-major order is (4, 8, 16, ...). Adding a bank's
bit to a row's offset moves that row to other banks, so a column can be read without conflicts.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from playground import limits
from playground.backends.nvidia.tiles.layouts import Layout, log2

Swizzle = tuple[int, ...]
_BANK_BYTES = 4
_ALL_BANKS_BYTES = 128


def offset_of(element: int, swizzle: Sequence[int]) -> int:
    terms = (offset for bit, offset in enumerate(swizzle) if element >> bit & 1)
    return functools.reduce(operator.xor, terms, 0)


def panel_bytes(shape: Sequence[int], itemsize: int) -> int:
    return min(shape[-1] * itemsize, _ALL_BANKS_BYTES)


def panels(shape: Sequence[int], itemsize: int) -> Swizzle:
    """A matrix cut into *panels*: strips up to 128 bytes wide, stored one after another."""
    (rows, columns), span = shape, panel_bytes(shape, itemsize)
    steps = (itemsize << bit for bit in range(log2(columns)))
    across = [step if step < span else step * rows for step in steps]
    return (*across, *(span << bit for bit in range(log2(rows))))


def for_tensor_cores(shape: Sequence[int], itemsize: int) -> Swizzle:
    """`panels`, with address bits 7-9 XORed into bits 4-6. TMA and wgmma have this one built in.

    Narrower panels use as many of those three bits as lie within a row.
    """
    within_row = (panel_bytes(shape, itemsize) - 1) & 0x70
    return tuple(offset ^ (offset >> 3 & within_row) for offset in panels(shape, itemsize))


def for_exchange(writer: Layout, reader: Layout, itemsize: int) -> Swizzle:
    """A swizzle for a change of layout, with no bank conflicts for the writer or the reader.

    The bits that both keep in registers come first, to make vectors. The writer's lanes then cover
    the banks. Each of the reader's lane bits that would not change the bank is XORed into a bank
    bit that the reader leaves unused.
    """
    common = [bit for bit in writer.registers if bit in reader.registers]
    order = common[: log2(limits.VECTOR_BYTES // itemsize)]
    others = [bit for bit in (*writer.registers, *writer.threads) if bit is not None]
    while itemsize << len(order) < _BANK_BYTES and len(order) < writer.bits:
        order.append(next(bit for bit in others if bit not in order))
    first = len(order)
    together = log2(_ALL_BANKS_BYTES // itemsize) - first  # The lane bits of one wavefront.
    order += [bit for bit in writer.lanes[:together] if bit is not None and bit not in order]
    order += [bit for bit in range(writer.bits) if bit not in order]
    offsets = {bit: itemsize << place for place, bit in enumerate(order)}
    reading = reader.lanes[:together]
    spare = [bit for bit in order[first : first + together] if bit not in reading]
    missing = [bit for bit in order[first + together :] if bit in reading]
    for bit, bank in zip(missing, spare, strict=False):
        offsets[bit] ^= offsets[bank]
    return tuple(offsets[bit] for bit in range(writer.bits))


def vector_bits(swizzle: Sequence[int], layout: Layout, itemsize: int) -> list[int]:
    """The register bits that step through aligned neighbours, which one access can move."""
    found: list[int] = []
    while (step := itemsize << len(found)) < limits.VECTOR_BYTES:
        touching = [bit for bit, offset in enumerate(swizzle) if offset & step]
        if [swizzle[bit] for bit in touching] != [step] or touching[0] not in layout.registers:
            break
        found.append(touching[0])
    return found
