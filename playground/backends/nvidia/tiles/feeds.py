"""A load that feeds a dot in a loop, and whether it can be started early."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground import limits
from playground.backends.nvidia.tiles import slices, tensors, tile_ir
from playground.backends.nvidia.tiles.integers import Int
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import users
from playground.ir import edit


@dataclass
class Feed:
    """The steps are: `load` from global memory, `write` to `buffer`, `reads`, and their dots."""

    write: ir.OpView
    reads: list[ir.OpView]

    @property
    def buffer(self) -> ir.Value:
        return self.write.base

    @property
    def loaded(self) -> ir.Value:
        return tile_ir.under_reshapes(self.write.operands[0])

    @property
    def load(self) -> ir.OpView:
        return self.loaded.owner

    @property
    def title(self) -> str:
        return tile_ir.title_of(self.loaded)

    @property
    def dots(self) -> list[ir.OpView]:
        return list(map(tile_ir.dot_of, self.reads))

    def obstacle(self, machine: Machine) -> str | None:
        """Why the load cannot go straight to shared memory, some turns ahead."""
        loop, tile = tile_ir.parent(self.write), self.write.operands[0]
        if edit.producer(self.loaded) != tile_ir.READ:
            return "it is worked on between its load and the dot"
        steps = (self.load, *self.reads)
        if edit.name(loop) != "scf.for" or any(tile_ir.parent(op) != loop for op in steps):
            return "its load and its dot are not both directly in a `for` loop that skips no turn"
        while len(users(tile)) == 1 and tile != self.loaded:
            tile = tile.owner.operands[0]
        if len(users(tile)) > 1:
            return "something other than a dot uses it too"
        fill = self.load.padding
        if edit.producer(fill) != "arith.constant" or fill.owner.value.value != 0:
            return "the hardware can only fill with 0"
        run_bytes = tensors.run_of(self.load, machine) * tile_ir.itemsize_of(tile)
        if run_bytes < limits.VECTOR_BYTES:
            return "its rows are strided, or may not start on a multiple of 16 bytes"
        if any(map(tensors.writes, tensors.other_accesses(self.load, loop, machine))):
            return "the loop may write to its array"
        if slices.needed_for(self.load.operands, loop, machine) is None:
            return "its index depends on what an earlier turn computes"
        return None

    def into_ring(self, stages: int) -> ir.Value:
        """A new buffer with a slot for each stage."""
        old = self.buffer
        with old.location.child_loc:
            return tile_ir.new_buffer(
                tile_ir.kernel_around(self.write),
                f"{self.title}_ring",
                [stages, *old.type.shape],
                old.type.element_type,
                tile_ir.swizzle_of(old),
            )

    def read_from(self, ring: ir.Value, slot: Int) -> None:
        """Point the dots at a slot of the ring, and erase the old way there."""
        for read in self.reads:
            with edit.before(read):
                tile = tile_ir.read_buffer(ring, slot)
                tile_ir.mark(tile.owner, "pg.ordered")
                edit.replace(read, [tile])
        tile, last, buffer = self.write.operands[0], self.load, self.buffer.owner
        self.write.erase()
        buffer.erase()
        while (op := tile.owner) != last:
            tile = op.operands[0]
            op.erase()
        last.erase()


def feeds_in_loops(kernel: ir.OpView) -> list[Feed]:
    found = []
    for write in edit.find(kernel, {tile_ir.WRITE}):
        in_loop = any(edit.name(op) in tile_ir.LOOPS for op in tile_ir.ancestors(write))
        if in_loop and not tensors.is_global(write):
            if reads := list(filter(tile_ir.stays_in_shared, users(write.base))):
                found.append(Feed(write, reads))
    return [feed for feed in found if _comes_from_memory(feed.loaded)]


def _comes_from_memory(tile: ir.Value) -> bool:
    """Whether a tile is a load, or a cast or the like of one. Scores and sums are not."""
    while edit.producer(tile).startswith(("arith.", "math.", "vector.shape_cast")):
        if not len(tile.owner.operands):
            return False
        tile = tile.owner.operands[0]
    return edit.producer(tile) == tile_ir.READ and tensors.is_global(tile.owner)
