"""Rearranging a tile's elements: slices, flips, joins and `take_along_axis`.

They need only one op beyond reshapes and broadcasts: the *gather*, in which each element of the
result reads some element of another tile. It is a `vector.extract` in a `pg.each` region.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith, vector

from playground import dtypes
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import checks, scope
from playground.language.arithmetic import where
from playground.language.broadcasting import broadcast, each_element
from playground.language.casts import to_index
from playground.language.dispatch import overridable
from playground.language.tile_maths import arange
from playground.language.tiles import (
    Shape,
    Tile,
    require_axes,
    require_axis,
    require_tile,
    subscript,
)
from playground.language.values import Integer, Scalar, describe


class BitMap(NamedTuple):
    """Describes a gather that only moves and inverts the bits of each element's row-major number.

    A GPU can often do such a gather in registers. See `attributes.SOURCE_BITS`.
    """

    source_bits: Sequence[int]
    first: int


def gather_from(
    tile: Tile,
    place: Callable[..., Sequence[Integer]],
    args: Sequence[object],
    bit_map: BitMap | None = None,
) -> Tile:
    """For each element of `args`, the element of `tile` at `place(*args)`, which must exist."""

    def read(*elements: object) -> Scalar:
        position = [to_index(each).ir for each in place(*elements)]
        dynamic = [ir.ShapedType.get_dynamic_size()] * tile.ndim
        op = vector.ExtractOp(tile.ir, position, dynamic)
        if bit_map:
            attributes.SOURCE_BITS.set(op, bit_map.source_bits)
            attributes.FIRST.set(op, bit_map.first)
        return Scalar(op.result, tile.dtype)

    result: Tile = each_element(read, args)
    return result


def _counters(shape: Shape) -> list[Tile | int]:
    """For each axis, the positions along it, ready to broadcast."""
    return [
        arange(size).reshape(size, *(1 for _ in shape[axis + 1 :])) if size > 1 else 0
        for axis, size in enumerate(shape)
    ]


def _bit_map(shape: Shape, ranges: Sequence[range]) -> BitMap | None:
    """There is one if each range is an aligned run with a step that is a power of two."""
    source_bits: list[int] = []
    first = lowest = 0
    for size, kept in zip(reversed(shape), reversed(ranges), strict=True):
        step = abs(kept.step) if len(kept) > 1 else 1
        varying = (len(kept) - 1) * step
        if step.bit_count() > 1 or min(kept[0], kept[-1]) & varying:
            return None
        source_bits += [lowest + bit for bit in range(varying.bit_length()) if varying >> bit & 1]
        first |= kept[0] << lowest
        lowest += size.bit_length() - 1
    return BitMap(source_bits, first)


def _nth(kept: range, counter: Integer) -> Integer:
    """`kept[counter]`, with no op that would do nothing."""
    if not isinstance(counter, Scalar):
        return kept[counter]
    position = counter.ir
    if kept.step != 1:
        position = arith.muli(position, edit.integer(kept.step))
    if kept.start:
        position = arith.addi(position, edit.integer(kept.start))
    return Scalar(position, dtypes.i64)


def _select(tile: Tile, ranges: Sequence[range]) -> Tile:
    """The elements whose position along each axis is in that axis's range."""
    shape = tuple(map(len, ranges))
    if list(ranges) == list(map(range, tile.shape)):
        return tile
    if max(shape) == 1:
        return broadcast(tile._element([kept[0] for kept in ranges]), shape, tile.dtype)

    def place(*counters: Integer) -> list[Integer]:
        return list(map(_nth, ranges, counters))

    return gather_from(tile, place, _counters(shape), _bit_map(tile.shape, ranges)).reshape(shape)


def slice_along(tile: Tile, axis: int, part: slice) -> Tile:
    ranges = list(map(range, tile.shape))
    ranges[axis] = ranges[axis][part]
    return _select(tile, ranges)


def _require_position(value: object, tile: Tile) -> int:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    raise CompileError(
        f"{tile.description} takes only compile-time integers, slices, None and `...` as indices, "
        f"but got {describe(value)}",
        "choose elements at run time with pg.take_along_axis, or with pg.where",
    )


def _range_of(item: object, tile: Tile, axis: int) -> range:
    """The positions that an integer or a slice picks along an axis."""
    size = tile.shape[axis]
    if not isinstance(item, slice):
        position = _require_position(item, tile)
        if not -size <= position < size:
            raise CompileError(
                f"index {position} is out of bounds for axis {axis} of {tile.description}",
                f"use an index from {-size} to {size - 1}",
            )
        return range(position % size, position % size + 1)
    parts = (item.start, item.stop, item.step)
    start, stop, step = (None if part is None else _require_position(part, tile) for part in parts)
    if step == 0:
        raise CompileError("the step of a slice cannot be 0", "leave it out for a step of 1")
    kept = range(size)[start:stop:step]
    if len(kept).bit_count() != 1:
        raise CompileError(
            f"this slice takes {len(kept)} elements from axis {axis} of {tile.description}, "
            "and a tile's sizes must be powers of two",
            "take a power of two, and mask what you do not need with pg.where",
        )
    return kept


@subscript.define
def _subscript(tile: Tile, key: object) -> Tile | Scalar:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [k for k, item in enumerate(items) if item is ...]
    given = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1:
        raise CompileError("an index can have only one `...`", "write `:` for each other axis")
    if given > tile.ndim:
        raise CompileError(
            f"{tile.description} cannot take {given} indices", f"give it at most {tile.ndim}"
        )
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (tile.ndim - given)
    ranges: list[range] = []
    shape = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        ranges.append(_range_of(item, tile, len(ranges)))
        if isinstance(item, slice):
            shape.append(len(ranges[-1]))
    if not shape:
        return tile._element([kept[0] for kept in ranges])
    return _select(tile, ranges).reshape(shape)


@overridable
def flip(tile: Tile, axis: object = None) -> Tile:
    """The tile with its elements in reverse order along `axis`, or along every axis."""
    axes = require_axes(require_tile(tile, "pg.flip"), axis)
    steps = (-1 if k in axes else 1 for k in range(tile.ndim))
    return _select(tile, [range(n)[::step] for n, step in zip(tile.shape, steps, strict=True)])


@overridable
def take_along_axis(tile: Tile, indices: Tile, axis: object = -1) -> Tile:
    """The elements at these positions along `axis`. A negative position counts from the end.

    `indices` has as many axes as `tile`, and along the other axes the two broadcast.
    """
    tile, indices = (require_tile(each, "pg.take_along_axis") for each in (tile, indices))
    if axis is None:
        tile, axis = tile.reshape(-1), 0
    along = require_axis(tile, axis)
    if not indices.dtype.is_integer:
        raise CompileError(
            f"pg.take_along_axis needs integer indices, but got a tile of {indices.dtype}",
            "convert them, as with .astype(pg.i32)",
        )
    size, others = tile.shape[along], with_size(tile.shape, along, 1)
    pairs = zip(others, indices.shape, strict=False)
    if indices.ndim != tile.ndim or any(a != b and 1 not in (a, b) for a, b in pairs):
        raise CompileError(
            f"indices of shape {indices.shape} do not fit {tile.description} along axis {along}",
            "give them as many axes as the tile, and along each other axis its size or 1",
        )

    def place(index: Any, *counters: Integer) -> list[Integer]:
        message = f"index {{0}} is out of bounds for axis {along} of {tile.description}"
        fix = f"keep the indices from {-size} to {size - 1}"
        checks.require((index >= -size) & (index < size), "bounds", message, fix, index)
        return [*counters[:along], dtypes.i64(index) & size - 1, *counters[along + 1 :]]

    return gather_from(tile, place, [indices, *_counters(others)])


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _require_tiles(parts: object, what: str) -> list[Tile]:
    """The tiles of a tuple or a list, in their common dtype."""
    scope.require_tile_kernel(what)
    if not isinstance(parts, tuple | list) or not parts:
        raise CompileError(
            f"{what} needs a tuple or a list of tiles, but got {describe(parts)}",
            f"call it as {what}((a, b), axis)",
        )
    found = [require_tile(part, what) for part in parts]
    dtype = functools.reduce(dtypes.promote, (part.dtype for part in found))
    return [broadcast(part, part.shape, dtype) for part in found]


@overridable
def concatenate(tiles: Sequence[Tile], axis: object = 0) -> Tile:
    """The tiles joined along an axis that they have. Their sizes add up to a power of two."""
    parts = _require_tiles(tiles, "pg.concatenate")
    if axis is None:
        parts, axis = [part.reshape(-1) for part in parts], 0
    along = require_axis(parts[0], axis)
    if len({(part.ndim, with_size(part.shape, along, 1)) for part in parts}) > 1:
        raise CompileError(
            f"tiles of shapes {_shapes(parts)} cannot be joined along axis {along}",
            "give them equal sizes along every other axis",
        )
    total = sum(part.shape[along] for part in parts)
    if total.bit_count() > 1:
        raise CompileError(
            f"the joined tile would have size {total} along axis {along}, "
            "which is not a power of two",
            f"add tiles of zeros to make it {1 << total.bit_length()}",
        )
    return _join(parts, along)


@overridable
def stack(tiles: Sequence[Tile], axis: object = 0) -> Tile:
    """Tiles of one shape, joined along a new axis. Their number is a power of two."""
    parts = _require_tiles(tiles, "pg.stack")
    shape = parts[0].shape
    if any(part.shape != shape for part in parts):
        raise CompileError(
            f"tiles of shapes {_shapes(parts)} cannot be stacked", "give them all one shape"
        )
    if not isinstance(axis, int | np.integer) or not -len(shape) - 1 <= axis <= len(shape):
        raise CompileError(
            f"a stack of tiles of shape {shape} has no axis {describe(axis)}",
            f"pass a compile-time axis from {-len(shape) - 1} to {len(shape)}",
        )
    along = int(axis) % (len(shape) + 1)
    return concatenate([part.reshape(*shape[:along], 1, *shape[along:]) for part in parts], along)


def _shapes(parts: Sequence[Tile]) -> str:
    return " and ".join(dict.fromkeys(str(part.shape) for part in parts))


def _join(parts: list[Tile], axis: int) -> Tile:
    """Make each half of the result, and choose between the two along a new axis of size 2."""
    if len(parts) == 1:
        return parts[0]
    ends = list(itertools.accumulate(part.shape[axis] for part in parts))
    middle = next(k for k, end in enumerate(ends) if end >= ends[-1] // 2)
    if ends[middle] > ends[-1] // 2:  # This part lies in both halves, so cut it in two.
        cut = parts[middle].shape[axis] // 2
        pieces = [slice_along(parts[middle], axis, s) for s in (slice(cut), slice(cut, None))]
        return _join([*parts[:middle], *pieces, *parts[middle + 1 :]], axis)
    first, second = _join(parts[: middle + 1], axis), _join(parts[middle + 1 :], axis)
    shape = first.shape
    if shape[axis] > 1:
        first, second = (t.reshape(*shape[:axis], 1, *shape[axis:]) for t in (first, second))
    side = arange(2).reshape(2, *(1 for _ in first.shape[axis + 1 :]))
    side = broadcast(side, with_size(first.shape, axis, 2), side.dtype)
    both: Tile = where(side == 0, first, second)
    return both.reshape(with_size(shape, axis, ends[-1]))
