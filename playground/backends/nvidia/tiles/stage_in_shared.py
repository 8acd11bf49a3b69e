"""The pass that sends tiles through shared memory where threads need each other's elements."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, memref, vector

from playground.backends.nvidia.tiles import dots, swizzles, tile_ir
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.layouts import Layout
from playground.backends.nvidia.tiles.run_once import has_effect
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.backends.nvidia.tiles.tile_ir import laid_out, layout_of, shape_of
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language.constants import constant


@dataclass(frozen=True)
class StageInShared(Pass):
    """Writes a tile to shared memory when other threads need it: for a dot, or a new layout.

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
                    stager.share_result(op)
        unused = ["vector.transpose", "vector.shape_cast"]
        edit.erase_unused(stager.kernel, unused)
        for op in filter(tile_ir.is_conversion, edit.find(stager.kernel, {"vector.shape_cast"})):
            with edit.before(op):
                tile = op.operands[0]
                if shape_of(tile) != shape_of(op.result):
                    tile = tile_ir.reshape(tile, shape_of(op.result), layout_of(tile))
                edit.replace(op, [stager.exchange(tile, tile_ir.own_layout(op))])
        return "; ".join(dict.fromkeys(stager.notes)) or None


def _as_stored(tile: ir.Value) -> ir.Value:
    """Memory has no single bits."""
    if tile.type.element_type != edit.integer_type(1):
        return tile
    type_ = ir.VectorType.get(tile.type.shape, edit.integer_type(8))
    return laid_out(arith.extui(type_, tile), layout_of(tile))


class _Stager:
    def __init__(self, kernel: ir.OpView) -> None:
        self.kernel = kernel
        self.notes: list[str] = []
        self._staged: dict[tuple[ir.Value, str], ir.OpView] = {}

    def _write(self, tile: ir.Value, swizzle: Swizzle) -> ir.OpView:
        name, element = f"{tile_ir.title_of(tile)}_shared", tile.type.element_type
        buffer = tile_ir.new_buffer(self.kernel, name, shape_of(tile), element, swizzle)
        return tile_ir.write_buffer(tile, buffer)

    def exchange(self, tile: ir.Value, layout: Layout) -> ir.Value:
        stored = _as_stored(tile)
        swizzle = swizzles.for_exchange(layout_of(tile), layout, tile_ir.itemsize_of(stored))
        result = laid_out(tile_ir.read_buffer(self._write(stored, swizzle).base), layout)
        self.notes.append(f"{tile_ir.title_of(tile)} changes layout")
        return result if stored is tile else laid_out(arith.trunci(tile.type, result), layout)

    def share_result(self, op: ir.OpView) -> None:
        """An atomic is done by its element's owner, and threads with copies need the answer."""
        used = len(op.results) and edit.is_used(op.result)
        if used and tile_ir.own_layout(op).copies and any(map(has_effect, edit.walk(op))):
            readers = [(use.owner, use.operand_number) for use in op.result.uses]
            with tile_ir.after(op.result):
                shared = self.exchange(op.result, tile_ir.own_layout(op))
            for reader, position in readers:
                reader.operands[position] = shared

    def element(self, op: ir.OpView) -> None:
        """`t[1, 2]` is a number that every thread needs."""
        tile = op.operands[0]
        if all(bit is None for bit in layout_of(tile).threads):
            return
        if (tile, "element") not in self._staged:
            with tile_ir.after(tile):
                stored, bits = _as_stored(tile), range(layout_of(tile).bits)
                plain = tuple(tile_ir.itemsize_of(stored) << bit for bit in bits)
                self._staged[tile, "element"] = self._write(stored, plain)
        index = functools.partial(constant, type_=ir.IndexType.get())
        number = memref.load(
            self._staged[tile, "element"].base, list(map(index, op.static_position))
        )
        same = number.type == op.result.type
        edit.replace(op, [number if same else arith.trunci(op.result.type, number)])

    def operands(self, op: ir.OpView) -> None:
        """A read with no layout stays in shared memory, and the dot fetches what it needs."""
        dot, method = Dot.of(op), dots.method_of(op)
        for side in (0, 1):
            operand = op.operands[side]
            if side == 0 and method != dots.FMA:
                if layout_of(operand) == dot.operand_layout(0, tile_ir.own_layout(op)):
                    self.notes.append(f"{tile_ir.title_of(operand)} stays in registers")
                    continue
            tile, flipped = dots.untransposed(operand)
            if (tile, "dot") not in self._staged:
                swizzle = swizzles.for_tensor_cores(shape_of(tile), tile_ir.itemsize_of(tile))
                with tile_ir.after(tile):
                    self._staged[tile, "dot"] = self._write(tile, swizzle)
                self.notes.append(f"{tile_ir.title_of(tile)} feeds a dot")
            write = self._staged[tile, "dot"]
            if method == dots.WGMMA:
                tile_ir.mark(write, "pg.fence")
            staged = tile_ir.read_buffer(write.base)
            op.operands[side] = (
                vector.transpose(operand.type, staged, [1, 0]) if flipped else staged
            )
