"""Copies by the Tensor Memory Accelerator (TMA), which moves a box of a tensor at a time."""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir

from playground import limits
from playground.backends.alignment import Rows
from playground.backends.nvidia.passes.add_tensor_maps import add_parameter
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import swizzles, tensors, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import Transfer, tile_of
from playground.ir import edit
from playground.ir.pass_manager import Facts

_MOST_AXES, _MOST_ROWS, _LEAST_ROWS, _LEAST_SPAN_BYTES = 5, 256, 8, 32


def obstacle(op: Transfer, machine: Machine) -> str | None:
    """Why TMA cannot do a load or a store."""
    tile = tile_of(op)
    view, itemsize = tensors.view_of(op.base), tile_ir.itemsize_of(tile)
    rows, columns = tile_ir.as_matrix(tile) or (0, 0)
    if view is None:
        return (
            "a tensor map describes a whole argument, and this is a slice of one, or one of several"
        )
    mappable = Rows.MAPPABLE in tensors.rows_of(op.base, machine) and len(view.fixed) <= _MOST_AXES
    if not mappable or not tensors.is_fully_vectorized(op, machine):
        return "a tensor map needs aligned rows, positive strides, and five axes at most"
    if not _LEAST_ROWS <= rows <= _MOST_ROWS:
        return f"our boxes are matrices of {_LEAST_ROWS} to {_MOST_ROWS} rows"
    if columns * itemsize < _LEAST_SPAN_BYTES:
        return f"a swizzled row has at least {_LEAST_SPAN_BYTES} bytes"
    return None


def row_axis(op: Transfer) -> int:
    """The axis of the whole argument along which the tile's rows are counted."""
    view, (*outer, _) = tensors.view_of(op.base), edit.shape(tile_of(op))
    assert view is not None
    return view.kept[outer.index(max(outer))]


def add_tensor_map(op: Transfer, facts: Facts, bands: int = 1) -> ir.Value:
    """Add a kernel parameter, which the launch fills with the tensor map of the op's array.

    Its box has all of the tile's rows, or those of one of so many equal bands.
    """
    tile = tile_of(op)
    view = tensors.view_of(op.base)
    assert view is not None
    span = swizzles.panel_bytes(edit.shape(tile), itemsize := tile_ir.itemsize_of(tile))
    box = [1] * len(view.fixed)
    for axis, size in zip(view.kept, edit.shape(tile), strict=True):
        box[axis] = size
    box[-1] = span // itemsize
    box[row_axis(op)] //= bands
    return add_parameter(view.argument, box, span, facts)


def coordinates(op: Transfer) -> list[Int]:
    """The tile's corner in the whole argument, innermost axis first, clamped to 32 bits."""
    view = tensors.view_of(op.base)
    assert view is not None
    corner = iter(op.indices)
    indices = [next(corner) if index is None else index for index in view.fixed]
    wide = (edit.integer(k) if isinstance(k, int) else edit.as_i64(k) for k in reversed(indices))
    return [Int(k).clamp(-limits.TILE_ELEMENTS, limits.MAPPED_SIZE).to_i32() for k in wide]


def boxes(
    op: Transfer, corner: list[Int], start: ir.Value, part: range | None = None
) -> Iterator[tuple[ir.Value, list[Int]]]:
    """Each box's address and corner, for the whole tile or for the `part` of its columns.

    A box is at most 128 bytes wide, so each panel takes one.
    """
    tile = tile_of(op)
    (rows, columns), itemsize = tile_ir.as_matrix(tile) or (0, 0), tile_ir.itemsize_of(tile)
    part = part or range(columns)
    for column in part[:: swizzles.panel_bytes([columns], itemsize) // itemsize]:
        address = tile_ir.plus_bytes(start, (column - part.start) * itemsize * rows)
        yield address, [corner[0] + column, *corner[1:]]
