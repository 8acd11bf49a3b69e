"""The pass that sends tiles through shared memory where threads need each other's elements."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref, vector

from playground.backends.nvidia.tiles import (
    dots,
    gathers,
    scales_in_tensor_memory,
    swizzles,
    tcgen05,
    tensor_memory,
    tile_ir,
)
from playground.backends.nvidia.tiles.block_scales import Scales
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.layouts import Layout
from playground.backends.nvidia.tiles.run_once import has_effect
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.backends.nvidia.tiles.tile_ir import layout_of, shape_of, with_layout
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class StageInShared(Pass):
    """Puts a tile in shared memory when other threads need it: for a dot, a gather or a new layout.

    Each buffer is swizzled, so that neither its writers nor its readers meet bank conflicts.
    """

    name = "stage-in-shared"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        stager = _Stager(edit.kernel_of(module))
        for op in tile_ir.block_ops(stager.kernel):
            name = edit.name(op)
            with edit.before(op):
                if name == tile_ir.DOT:
                    stager.operands(op)
                elif name == "vector.extract":
                    stager.element(op)
                elif tile_ir.is_each(op):
                    stager.gather(op)
                    stager.broadcast_result(op)
        edit.erase_unused(stager.kernel, ["vector.transpose", "vector.shape_cast"])
        for op in filter(tile_ir.is_conversion, edit.find(stager.kernel, {"vector.shape_cast"})):
            with edit.before(op):
                tile = op.operands[0]
                if shape_of(tile) != shape_of(op.result):
                    tile = tile_ir.reshape(tile, shape_of(op.result), layout_of(tile))
                edit.replace(op, [stager.exchange(tile, tile_ir.own_layout(op))])
        return "; ".join(dict.fromkeys(stager.notes)) or None


def _as_stored(tile: ir.Value) -> ir.Value:
    """A tile of bools widened to bytes, since memory has no single bits. Others are unchanged."""
    if edit.element_type(tile) != edit.integer_type(1):
        return tile
    type_ = ir.VectorType.get(edit.shape(tile), edit.integer_type(8))
    return with_layout(arith.extui(type_, tile), layout_of(tile))


class _Stager:
    def __init__(self, kernel: ir.OpView) -> None:
        self.kernel = kernel
        self.notes: list[str] = []
        self._staged: dict[tuple[ir.Value, str], tile_ir.Transfer] = {}
        accumulators = (tensor_memory.columns_of(op.result) for op in tcgen05.dots_in(kernel))
        self._spare_columns = tensor_memory.COLUMNS - sum(accumulators)
        self._spare_columns -= scales_in_tensor_memory.columns_for(tcgen05.dots_in(kernel))

    def _write(self, tile: ir.Value, swizzle: Swizzle) -> tile_ir.Transfer:
        name, element = f"{tile_ir.display_name(tile)}_shared", edit.element_type(tile)
        buffer = tile_ir.new_buffer(self.kernel, name, shape_of(tile), element, swizzle)
        return tile_ir.write_buffer(tile, buffer)

    def exchange(self, tile: ir.Value, layout: Layout) -> ir.Value:
        """The tile in another layout, by way of a new buffer."""
        stored = _as_stored(tile)
        swizzle = swizzles.for_exchange(layout_of(tile), layout, tile_ir.itemsize_of(stored))
        result = with_layout(tile_ir.read_buffer(self._write(stored, swizzle).base), layout)
        self.notes.append(f"{tile_ir.display_name(tile)} changes layout")
        return result if stored is tile else with_layout(arith.trunci(tile.type, result), layout)

    def broadcast_result(self, op: ir.OpView) -> None:
        """Pass an atomic's result from the thread that ran it to those that hold replicas."""
        used = any(map(edit.is_used, op.results))
        if used and tile_ir.own_layout(op).replicas and any(map(has_effect, edit.walk(op))):
            readers = [(use.owner, use.operand_number) for use in op.result.uses]
            with tile_ir.after(op.result):
                shared = self.exchange(op.result, tile_ir.own_layout(op))
            for reader, position in readers:
                reader.operands[position] = shared

    def gather(self, region: ir.OpView) -> None:
        """Make a region's reads of a tile loads from a buffer, unless each stays in its warp."""
        if found := gathers.BitGather.of(region):
            if found.result_layout(layout_of(found.source)) == tile_ir.own_layout(region):
                return
        for read in gathers.reads_in(region):
            self.notes.append(f"{tile_ir.display_name(read.operands[0])} is gathered from")
            with edit.before(read):
                self._load(read, list(read.operands)[1:])

    def element(self, op: ir.OpView) -> None:
        """Make an element such as `t[1, 2]`, which every thread needs, a load from a buffer."""
        if any(bit is not None for bit in layout_of(op.operands[0]).threads):
            position = edit.ints_attr(op, "static_position")
            self._load(op, [constant(k, ir.IndexType.get()) for k in position])

    def _load(self, op: ir.OpView, indices: list[ir.Value]) -> None:
        """Replace a `vector.extract` by a load from a row-major copy of its tile."""
        tile = op.operands[0]
        if (tile, "element") not in self._staged:
            with tile_ir.after(tile):
                stored, bits = _as_stored(tile), range(layout_of(tile).bits)
                plain = tuple(tile_ir.itemsize_of(stored) << bit for bit in bits)
                self._staged[tile, "element"] = self._write(stored, plain)
        number = memref.load(self._staged[tile, "element"].base, indices)
        attributes.SAFE.set(number.owner)
        same = number.type == op.result.type
        edit.replace(op, [number if same else arith.trunci(op.result.type, number)])

    def _claim_tensor_memory(self, a: ir.Value, dot: ir.OpView) -> bool:
        """Set columns aside for A, if it can go there. One that is reused is better in a buffer."""
        columns, is_fresh = (
            tensor_memory.columns_of(a),
            edit.defining_block(a) == dot.operation.block,
        )
        if not (is_fresh and tensor_memory.can_hold(a) and columns <= self._spare_columns):
            return False
        self._spare_columns -= columns
        return True

    def operands(self, op: ir.OpView) -> None:
        """Put a dot's operands in buffers, unless A is already in the registers it needs."""
        dot, method = Dot.of(op), attributes.METHOD.of(op)
        for side in (0, 1):
            operand = op.operands[side]
            if side == 0 and method == dots.TCGEN05:
                if not Scales.of(op) and self._claim_tensor_memory(operand, op):
                    self.notes.append(f"{tile_ir.display_name(operand)} goes to tensor memory")
                    continue
            elif side == 0 and method != dots.FMA:
                if layout_of(operand) == dot.operand_layout(0, tile_ir.own_layout(op)):
                    self.notes.append(f"{tile_ir.display_name(operand)} stays in registers")
                    continue
            tile, transposed = dots.untransposed(operand)
            if (tile, "dot") not in self._staged:
                swizzle = swizzles.for_tensor_cores(shape_of(tile), tile_ir.itemsize_of(tile))
                with tile_ir.after(tile):
                    self._staged[tile, "dot"] = self._write(tile, swizzle)
                self.notes.append(f"{tile_ir.display_name(tile)} feeds a dot")
            write = self._staged[tile, "dot"]
            if method in (dots.WGMMA, dots.TCGEN05):
                attributes.FENCE.set(write)
            staged = tile_ir.read_buffer(write.base)
            if transposed:
                staged = vector.transpose(operand.type, staged, [1, 0])
            op.operands[side] = staged
