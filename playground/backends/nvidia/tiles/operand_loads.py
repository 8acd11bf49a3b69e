"""The loads that give a dot in a loop its operands, and whether they can be started early."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import vector

from playground import limits
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import (
    block_scales,
    exits,
    row_gathers,
    slices,
    swizzles,
    tensors,
    tile_ir,
)
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.control_flow import LOOPS
from playground.ir.edit import users


@dataclass(frozen=True)
class Source:
    """A load or a gather in a loop, whose tile is used to make an operand of these `dots`."""

    op: ir.OpView
    dots: list[ir.OpView]

    @property
    def access(self) -> ir.OpView:
        """The op that reads memory."""
        return row_gathers.load_in(self.op) or self.op

    @property
    def name(self) -> str:
        return tile_ir.display_name(tensors.memory_of(self.access))

    def width(self, machine: Machine) -> int:
        """How many elements one instruction can load."""
        if isinstance(self.op, vector.TransferReadOp):
            return tensors.vector_width(self.op, machine)
        gather = row_gathers.RowGather.of(self.op, machine)
        return gather.width if gather and gather.suits(tile_ir.own_layout(self.op)) else 1

    def address_ops(self, machine: Machine) -> list[ir.OpView] | None:
        """The ops of its loop that say what to load, or None if they cannot run early."""
        inputs, loop = slices.inputs_of(self.op), edit.parent(self.op)
        return slices.backward_slice(inputs, loop, machine, tiles=True)

    def obstacle(self, machine: Machine) -> str | None:
        """Why the tile cannot be loaded in an earlier iteration."""
        loop = edit.parent(self.op)
        if machine.stages == 1:
            return "num_stages is 1"
        if edit.name(loop) != "scf.for" or any(edit.parent(op) != loop for op in self.dots):
            return "its load and its dot are not both in every iteration of one `for` loop"
        if any(map(tensors.writes, tensors.other_accesses(self.access, loop, machine))):
            return "the loop may write to its array"
        if _may_wait_for_a_writer(self.access, loop, machine):
            return "the loop may wait for another block to write to its array"
        if edit.find(loop, {exits.EXIT}):
            return "the kernel may exit from inside the loop"
        if self.address_ops(machine) is None:
            return (
                "its index depends on an earlier iteration, on an array that the kernel may write, "
                "or on an exchange between threads"
            )
        return None

    def copy_obstacle(self, machine: Machine) -> str | None:
        """Why the hardware cannot copy the tile straight to shared memory."""
        if not machine.chip.has_cp_async:
            return "asynchronous copies begin with sm_80"
        width = limits.VECTOR_BYTES // tile_ir.itemsize_of(self.op.result)
        if edit.shape(self.op.result)[-1] < width:
            return "its rows are shorter than 16 bytes"
        if isinstance(self.op, vector.TransferReadOp):
            if not tile_ir.is_zero_bits(self.op.padding):
                return "the hardware can only fill with 0"
            if self.width(machine) < width:
                return "its rows are strided, or may not start on a multiple of 16 bytes"
        elif self.width(machine) < width:
            return "the gather is not of aligned runs of 16 bytes, with a fill of 0"
        return None

    def through_buffer(self) -> OperandLoad:
        """The tile's path through its dots' buffer, or else through a new one, as it is loaded."""
        tile = self.op.result
        while len(uses := users(tile)) == 1 and edit.name(uses[0]) == "vector.shape_cast":
            tile = uses[0].result
        if len(uses) == 1 and isinstance(write := uses[0], vector.TransferWriteOp):
            reads = [op for op in users(write.base) if op != write]
            is_unchanged = tile_ir.skip_reshapes(tile) == self.op.result
            if is_unchanged and not tensors.is_global(write):
                if all(map(tile_ir.is_dot_operand, reads)):
                    return OperandLoad(self, write, reads)
        tile, kernel = self.op.result, tile_ir.kernel_around(self.op)
        shape, element = edit.shape(tile), edit.element_type(tile)
        rows = math.prod(shape[:-1]), shape[-1]
        swizzle = swizzles.for_tensor_cores(rows, tile_ir.itemsize_of(tile))
        location = self.op.location
        with tile_ir.after(tile), location.child_loc if location.is_a_name() else location:
            buffer = tile_ir.new_buffer(kernel, f"{self.name}_shared", shape, element, swizzle)
            write = tile_ir.write_buffer(tile, buffer)
            copy = tile_ir.with_layout(tile_ir.read_buffer(buffer), tile_ir.own_layout(self.op))
        tile.replace_all_uses_except(copy, write.operation)
        assert isinstance(write, vector.TransferWriteOp)
        return OperandLoad(self, write, [copy.owner])


class OperandLoad:
    """A tile's path: its `source`, a `write` to a shared buffer, and `reads` of it.

    If it `is_direct`, the reads are those of its dots. Otherwise one read takes it to registers.
    """

    def __init__(
        self, source: Source, write: vector.TransferWriteOp, reads: list[ir.OpView]
    ) -> None:
        self.source, self.write, self.reads = source, write, reads
        self.buffer: ir.Value = write.base
        self.loaded: ir.Value = source.op.result
        self.name, self.dots = source.name, source.dots
        self.is_direct = tile_ir.is_dot_operand(reads[0])

    @property
    def global_read(self) -> vector.TransferReadOp:
        op = self.source.op
        assert isinstance(op, vector.TransferReadOp)
        return op

    def bypass_buffer(self) -> None:
        """Take out a buffer that was made only to become a ring."""
        if not self.is_direct:
            edit.replace(self.reads[0], [self.loaded])
            self.write.erase()
            self.buffer.owner.erase()

    def new_ring(self, stages: int) -> ir.Value:
        return tile_ir.new_ring(self.buffer, stages, self.name)

    def read_from(self, ring: ir.Value, slot: Int) -> None:
        """Make the reads take a slot of the ring, and erase the old load, write and buffer."""
        for read in self.reads:
            with edit.before(read):
                tile = tile_ir.read_buffer(ring, slot)
                attributes.copy_all(read, tile.owner)
                attributes.ORDERED.set(tile.owner)
                edit.replace(read, [tile])
        tile, last, buffer = self.write.operands[0], self.source.op, self.buffer.owner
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


def sources_in_loops(kernel: ir.OpView, machine: Machine) -> list[Source]:
    """In program order. One that also serves as an index for another is left out."""
    fed: dict[ir.Value, list[ir.OpView]] = {}
    for dot in filter(tile_ir.is_in_loop, edit.find(kernel, {tile_ir.DOT})):
        scales = block_scales.Scales.of(dot)
        operands = [*list(dot.operands)[:2], *(scales.tiles if scales else ())]
        tiles = {tile for each in operands for tile in edit.post_order(each, _made_from)}
        for tile in filter(_is_loaded, tiles):
            fed.setdefault(tile, []).append(dot)
    loads = (op for op in tile_ir.block_ops(kernel) if len(op.results) and op.results[0] in fed)
    found = [Source(op, fed[op.result]) for op in loads if tile_ir.is_in_loop(op)]
    indices = [op for each in found for op in each.address_ops(machine) or ()]
    return [each for each in found if each.op not in indices]


def _is_loaded(tile: ir.Value) -> bool:
    if edit.producer(tile) == tile_ir.READ:
        return tensors.is_global(tile.owner)
    return bool(edit.producer(tile) and row_gathers.load_in(tile.owner))


def _made_from(tile: ir.Value) -> list[ir.Value]:
    """The tiles that this one is made from, back as far as a load or another dot."""
    name = edit.producer(tile)
    if name in ("", tile_ir.DOT, *LOOPS) or _is_loaded(tile):
        return []
    if name == tile_ir.READ:
        writes = (op for op in users(tile.owner.operands[0]) if edit.name(op) == tile_ir.WRITE)
        return [op.operands[0] for op in writes]
    return list(filter(tile_ir.is_tile, slices.inputs_of(tile.owner)))
