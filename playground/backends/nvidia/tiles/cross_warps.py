"""The pass that splits reductions and scans where they leave a warp."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import vector

from playground.backends.nvidia.tiles import reductions, tile_ir
from playground.backends.nvidia.tiles.layouts import Layout, axis_bits, padded
from playground.backends.nvidia.tiles.tile_ir import layout_of, reduced_bits, shape_of, with_layout
from playground.ir import edit, tile_ops
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class CrossWarps(Pass):
    """Splits each reduction or scan that spans several warps into steps that stay within one.

    Lanes can shuffle values to each other, but warps cannot. So each warp first works out its own
    part, and only those few results are converted, through shared memory, for a second step.
    """

    name = "cross-warps"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        found = edit.find(edit.kernel_of(module), {"vector.multi_reduction", "vector.scan"})
        crossing = list(filter(_bits_across_warps, found))
        for op in crossing:
            with edit.before(op):
                if isinstance(op, vector.ScanOp):
                    _split_scan(op)
                elif isinstance(op, vector.MultiDimReductionOp):
                    _split_reduction(op)
        return f"{len(crossing)} of {len(found)} had to be split" if found else None


def _bits_across_warps(op: ir.OpView) -> set[int]:
    return {bit for bit in reduced_bits(op) if bit in layout_of(op.operands[0]).warps}


def _within_warps(layout: Layout, bits: list[int]) -> Layout:
    """A layout in which no warp bit is one of `bits`. They move to spare lanes, or to registers."""
    remaining = iter(bit for bit in bits if bit not in layout.lanes)
    lanes = [next(remaining, None) if bit is None else bit for bit in layout.lanes]
    return Layout(layout.bits, (*lanes, *(None if b in bits else b for b in layout.warps)))


def _start(tile: ir.Value, axes: list[int], number: float) -> ir.Value:
    """What a reduction or a scan starts from: a tile of one number, like `tile` less these axes."""
    shape = shape_of(tile)
    layout = layout_of(tile).dropping([bit for axis in axes for bit in axis_bits(shape)[axis]])
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    type_ = ir.VectorType.get(kept, edit.element_type(tile))
    return with_layout(constant(number, type_), layout)


def _reduce(op: ir.OpView, tile: ir.Value, axes: list[int]) -> ir.Value:
    """One warp's partial result. The start of `op` is left out, since it must count only once."""
    kind, start = op.attributes["kind"], _start(tile, axes, tile_ops.identity(op))
    return with_layout(vector.multi_reduction(kind, tile, start, axes), layout_of(start))


def _split_reduction(op: vector.MultiDimReductionOp) -> None:
    """Reduce within each warp first, and leave to `op` only one partial result from each warp."""
    (axis,) = op.reduction_dims
    shape, layout = shape_of(op.source), layout_of(op.source)
    runs = itertools.groupby(reversed(reduced_bits(op)), lambda bit: bit in layout.warps)
    pieces = [(between_warps, 1 << len(list(bits))) for between_warps, bits in runs]
    sizes = [size for _, size in pieces]
    tile = tile_ir.reshape(op.source, [*shape[:axis], *sizes, *shape[axis + 1 :]], layout)
    if own := [axis + k for k, (between_warps, _) in enumerate(pieces) if not between_warps]:
        tile = _reduce(op, tile, own)
    count = 1 << len(_bits_across_warps(op))
    shape = (*shape[:axis], count, *shape[axis + 1 :])
    gathered = _within_warps(layout_of(tile), list(axis_bits(shape)[axis]))
    op.operands[0] = tile_ir.reshape(tile, shape, gathered)


def _scan(op: ir.OpView, tile: ir.Value, axis: int, first: float | None) -> ir.Value:
    start = _start(tile, [axis], first or 0)
    scan = vector.ScanOp(op.attributes["kind"], tile, start, axis, first is None)
    return with_layout(scan.results[0], layout_of(tile))


def _split_scan(op: vector.ScanOp) -> None:
    """Scan each segment that lies in one warp, and add the sum of all the segments before it."""
    axis, shape, layout = op.reduction_dim.value, shape_of(op.source), layout_of(op.source)
    segment = 1 << next(k for k, bit in enumerate(reduced_bits(op)) if bit in layout.warps)
    outer, inner = [*shape[:axis], shape[axis] // segment], shape[axis + 1 :]
    tile = tile_ir.reshape(op.source, [*outer, segment, *inner], layout)
    sums = _reduce(op, tile, [axis + 1])
    bits, spread = list(axis_bits(shape_of(sums))[axis]), layout_of(sums)
    others = (bit for bit in reversed(range(spread.bits)) if bit not in (*bits, *spread.lanes))
    lanes = _within_warps(spread, bits).lanes
    gathered = Layout(spread.bits, lanes + padded(others, len(spread.warps)))
    earlier = _scan(op, tile_ir.convert(sums, gathered), axis, tile_ops.identity(op))
    earlier = tile_ir.reshape(earlier, [*outer, 1, *inner], spread)
    earlier = with_layout(vector.broadcast(tile.type, earlier), layout)
    own = _scan(op, tile, axis + 1, reductions.first_of(op))
    total = with_layout(reductions.combiner(op)(own, earlier), layout)
    op.results[0].replace_all_uses_with(tile_ir.reshape(total, shape, layout))
    op.erase()
