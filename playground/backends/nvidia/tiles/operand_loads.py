"""The loads that give a dot in a loop its operands, and whether they can be started early."""

from __future__ import annotations

from mlir import ir
from mlir.dialects import vector

from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import exits, slices, tensors, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.edit import users


class OperandLoad:
    """A tile's path to its dots: `global_read`, a `write` to a shared buffer, and `reads` of it."""

    def __init__(self, write: vector.TransferWriteOp, reads: list[ir.OpView]) -> None:
        self.write, self.reads = write, reads
        self.buffer: ir.Value = write.base
        self.loaded = tile_ir.skip_reshapes(write.operands[0])
        self.name = tile_ir.display_name(self.loaded)
        self.dots = list(map(tile_ir.dot_of, reads))

    @property
    def global_read(self) -> vector.TransferReadOp:
        op = self.loaded.owner
        assert isinstance(op, vector.TransferReadOp)
        return op

    def obstacle(self, machine: Machine) -> str | None:
        """Why the tile cannot be copied straight to shared memory, some iterations ahead."""
        loop, tile = edit.parent(self.write), self.write.operands[0]
        if not machine.chip.has_cp_async:
            return "asynchronous copies begin with sm_80"
        if machine.stages == 1:
            return "num_stages is 1"
        if edit.producer(self.loaded) != tile_ir.READ:
            return "it is worked on between its load and the dot"
        steps: list[ir.OpView] = [self.global_read, *self.reads]
        if edit.name(loop) != "scf.for" or any(edit.parent(op) != loop for op in steps):
            return "its load and its dot are not both in every iteration of one `for` loop"
        while len(users(tile)) == 1 and tile != self.loaded:
            tile = tile.owner.operands[0]
        if len(users(tile)) > 1:
            return "something other than a dot uses it too"
        if not tile_ir.is_zero(self.global_read.padding):
            return "the hardware can only fill with 0"
        if not tensors.is_fully_vectorized(self.global_read, machine):
            return "its rows are strided, or may not start on a multiple of 16 bytes"
        if any(map(tensors.writes, tensors.other_accesses(self.global_read, loop, machine))):
            return "the loop may write to its array"
        if _may_wait_for_a_writer(self.global_read, loop, machine):
            return "the loop may wait for another block to write to its array"
        if edit.find(loop, {exits.EXIT}):
            return "the kernel may exit from inside the loop"
        if slices.backward_slice(self.global_read.operands, loop, machine) is None:
            return "its index depends on what an earlier iteration computes"
        return None

    def new_ring(self, stages: int) -> ir.Value:
        """A ring that is like the buffer, with a slot for each stage."""
        old, kernel = self.buffer, tile_ir.kernel_around(self.write)
        shape, element = [stages, *edit.shape(old)], edit.element_type(old)
        swizzle = tile_ir.swizzle_of(old)
        with old.location.child_loc:
            return tile_ir.new_buffer(kernel, f"{self.name}_ring", shape, element, swizzle)

    def read_from(self, ring: ir.Value, slot: Int) -> None:
        """Make the dots read a slot of the ring, and erase the old load, write and buffer."""
        for read in self.reads:
            with edit.before(read):
                tile = tile_ir.read_buffer(ring, slot)
                attributes.ORDERED.set(tile.owner)
                edit.replace(read, [tile])
        tile, last, buffer = self.write.operands[0], self.global_read, self.buffer.owner
        self.write.erase()
        buffer.erase()
        while (op := tile.owner) != last:
            tile = op.operands[0]
            op.erase()
        last.erase()


def _may_wait_for_a_writer(read: ir.OpView, loop: ir.OpView, machine: Machine) -> bool:
    """A load must not move ahead of the atomic through which its block learns of a store."""
    others = tensors.other_accesses(read, tile_ir.kernel_around(loop), machine)
    return tensors.uses_atomic_results(loop) and any(map(tensors.writes, others))


def operand_loads_in_loops(kernel: ir.OpView) -> list[OperandLoad]:
    found = []
    for write in tile_ir.tile_stores(kernel):
        if tile_ir.is_in_loop(write) and not tensors.is_global(write):
            if reads := list(filter(tile_ir.is_dot_operand, users(write.base))):
                found.append(OperandLoad(write, reads))
    return [load for load in found if _comes_from_memory(load.loaded)]


def _comes_from_memory(tile: ir.Value) -> bool:
    """Whether a tile is a load, or is computed element by element from one."""
    while edit.producer(tile).startswith(("arith.", "math.", "vector.shape_cast")):
        if not len(tile.owner.operands):
            return False
        tile = tile.owner.operands[0]
    return edit.producer(tile) == tile_ir.READ and tensors.is_global(tile.owner)
