"""Gathers from a tile that need no shared memory, because no element leaves its warp.

Halves of an axis, even and odd columns and flips only move and invert the bits of an element's
number. If those bits number registers, a thread already has what it needs. If they number lanes,
one shuffle fetches each element.
"""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.tiles import fragments, tile_ir
from playground.backends.nvidia.tiles.layouts import Layout, move
from playground.ir import attributes, edit


def reads_in(region: ir.OpView) -> list[ir.OpView]:
    """The ops with which a `pg.each` region reads any element of a tile."""
    return edit.find(region, {"vector.extract"})


@dataclass(frozen=True)
class BitGather:
    """Element e of the result is element `move(e, source_bits) ^ first` of `source`."""

    source: ir.Value
    source_bits: tuple[int, ...]
    first: int

    @classmethod
    def of(cls, op: ir.OpView) -> BitGather | None:
        """The gather that a `pg.each` region is, if it is of this kind."""
        for read in reads_in(op) if tile_ir.is_each(op) else ():
            if attributes.SOURCE_BITS.is_on(read):
                bits = tuple(attributes.SOURCE_BITS.of(read))
                return cls(read.operands[0], bits, attributes.FIRST.of(read))
        return None

    def result_layout(self, source: Layout) -> Layout | None:
        """The layout of the result in which no element leaves its warp, if there is one."""
        for bit in source.warps:
            if bit is not None and (bit not in self.source_bits or self.first >> bit & 1):
                return None
        kept = {old: new for new, old in enumerate(self.source_bits)}
        return source.moved([kept.get(bit) for bit in range(source.bits)])

    def emit(self, fragment: ir.Value, source: Layout, result: Layout) -> ir.Value:
        """The result's fragment, given the source's."""
        in_registers = self.first & source.elements[-1]
        wanted = [move(element, self.source_bits) ^ in_registers for element in result.elements]
        fragment = fragments.select(fragment, source.elements, wanted)
        lanes = [(1 << k, bit) for k, bit in enumerate(source.lanes) if bit is not None]
        dropped = sum(mask for mask, bit in lanes if bit not in self.source_bits)
        inverted = sum(mask for mask, bit in lanes if self.first >> bit & 1)
        if not dropped and not inverted:
            return fragment
        # A lane bit that the slice drops must become that of `first`, whatever it is in this lane.
        distance = thread_ir.thread_number() & dropped ^ inverted if dropped else inverted
        numbers = fragments.unpack(fragment)
        return fragments.pack([fragments.from_other_lane(x, distance) for x in numbers])
