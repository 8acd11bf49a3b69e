"""Making tiles and reducing them. `sum`, `min`, `max`, `any` and `all` hide Python's here."""

from __future__ import annotations

import math
from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.language import scope
from playground.language.arithmetic import where
from playground.language.broadcasting import broadcast
from playground.language.casts import integer, literal, require_fit
from playground.language.dialects import arith, vector
from playground.language.dispatch import makes_array, overridable
from playground.language.tiles import (
    Tile,
    method,
    require_axes,
    require_axis,
    require_flag,
    require_shape,
    require_tile,
    tile_type,
)
from playground.language.values import Scalar, number_type


@makes_array
def full(shape: object, value: object, dtype: object = None) -> Tile:
    """A tile with `value` in every element, of the value's own type unless `dtype` is given."""
    scope.require_tile_kernel("a tile")
    own = value.dtype if isinstance(value, Tile) else number_type(value, "pg.full").settled
    shape = require_shape(shape)
    return broadcast(value, shape, own if dtype is None else dtypes.require_dtype(dtype))


def zeros(shape: object, dtype: object = dtypes.f32) -> Tile:
    """A tile of zeros."""
    return full(shape, 0, dtype)


@makes_array
def arange(start: object, stop: object = None, dtype: object = dtypes.i64) -> Any:
    """0, 1, ... up to `start`, or `start` up to `stop`. The length is a power of two."""
    scope.require_tile_kernel("pg.arange")
    if dtypes.find_dtype(stop):
        stop, dtype = None, stop
    start, stop = (0, start) if stop is None else (start, stop)
    shape = require_shape(integer(stop, "a bound") - integer(start, "a bound"))
    require_fit(start, dtypes.require_dtype(dtype))
    type_ = tile_type(shape, dtypes.i64)
    steps = vector.step(ir.VectorType.get(list(shape), ir.IndexType.get()))
    counts = Tile(arith.index_cast(type_, steps).ir, dtypes.i64)
    return (counts + start if start else counts).astype(dtype)


def sum_type(dtype: DType) -> DType:
    """The dtype in which to add up `dtype`. A narrow one would round or wrap too soon."""
    if dtype.bits >= 32:
        return dtype
    return dtypes.f32 if dtype.is_float else dtypes.i32


def _reduce(tile: Tile, axis: object, keepdims: bool, kind: str, start: float) -> Tile | Scalar:
    dtype, axes = tile.dtype, require_axes(tile, axis)
    result: Tile | Scalar = tile
    shape = tile.shape
    for each in axes:
        shape = shape[:each] + shape[each + 1 :]
        first = broadcast(start, shape, dtype) if shape else literal(start, dtype)
        value = vector.multi_reduction(vector.CombiningKind[kind], result, first, [each]).ir
        result = Tile(value, dtype) if shape else Scalar(value, dtype)
    if not require_flag(keepdims, "keepdims"):
        return result
    kept = tuple(1 if k in axes else size for k, size in enumerate(tile.shape))
    return result.reshape(kept) if isinstance(result, Tile) else broadcast(result, kept, dtype)


@method
@overridable
def sum(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The sum along `axis`, or of all. It is f32 for halves, and i32 for narrow integers."""
    tile = require_tile(tile, "pg.sum")
    return _reduce(broadcast(tile, tile.shape, sum_type(tile.dtype)), axis, keepdims, "ADD", 0)


@method
@overridable
def prod(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The product along `axis`, or of all, in the type that `pg.sum` gives."""
    tile = require_tile(tile, "pg.prod")
    return _reduce(broadcast(tile, tile.shape, sum_type(tile.dtype)), axis, keepdims, "MUL", 1)


def _extreme(name: str, tile: Tile, axis: object, keepdims: bool) -> object:
    dtype = require_tile(tile, f"pg.{name}").dtype
    wide = sum_type(dtype) if dtype.is_float else dtype.stored
    lowest, highest = (-math.inf, math.inf) if wide.is_float else wide.bounds
    start = highest if name == "min" else lowest
    kind = name.upper() + ("IMUMF" if wide.is_float else "SI" if wide.is_signed else "UI")
    result = _reduce(broadcast(tile, tile.shape, wide), axis, keepdims, kind, start)
    return undo_widening(result, dtype)


def undo_widening(wide: Tile | Scalar, dtype: DType) -> object:
    """Convert values that were widened from `dtype` back to it, exactly."""
    if dtype is dtypes.f8e5m2:  # A cast would make an infinity finite. This is an f16's top byte.
        return (wide.astype(dtypes.f16).view(dtypes.u16) >> 8).astype(dtypes.u8).view(dtype)
    return dtype(wide)


@method
@overridable
def max(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The largest element along `axis`, or of all. NaN wins."""
    return _extreme("max", tile, axis, keepdims)


@method
@overridable
def min(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The smallest element along `axis`, or of all. NaN wins."""
    return _extreme("min", tile, axis, keepdims)


def _position_of_extreme(name: str, tile: Tile, axis: object, keepdims: bool) -> Any:
    along = require_axes(require_tile(tile, f"pg.arg{name}"), axis)
    shape = tuple(size if k in along else 1 for k, size in enumerate(tile.shape))
    positions = arange(math.prod(shape)).reshape(shape)
    best = (tile == _extreme(name, tile, axis, keepdims=True)) | (tile != tile)
    return min(where(best, positions, positions.size), axis, keepdims)


@method
@overridable
def argmax(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The position of the first largest element, or of the first NaN, as an i64."""
    return _position_of_extreme("max", tile, axis, keepdims)


@method
@overridable
def argmin(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """The position of the first smallest element, or of the first NaN, as an i64."""
    return _position_of_extreme("min", tile, axis, keepdims)


@method
@overridable
def any(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """Whether any element along `axis`, or of the whole tile, is not zero."""
    return max(require_tile(tile, "pg.any").astype(dtypes.bool_), axis, keepdims)


@method
@overridable
def all(tile: Tile, axis: object = None, keepdims: bool = False) -> Any:
    """Whether no element along `axis`, or of the whole tile, is zero."""
    return min(require_tile(tile, "pg.all").astype(dtypes.bool_), axis, keepdims)


@method
@overridable
def cumsum(tile: Tile, axis: object = None, keepdims: bool = False) -> Tile:
    """Running sums along `axis`, or of the flattened tile, in the type that `pg.sum` gives."""
    tile = require_tile(tile, "pg.cumsum")
    if axis is None:
        return cumsum(tile.reshape(-1), 0)
    dtype, along = sum_type(tile.dtype), require_axis(tile, axis)
    start = broadcast(0, tile.shape[:along] + tile.shape[along + 1 :], dtype)
    op = vector.ScanOp(
        vector.CombiningKind.ADD, broadcast(tile, tile.shape, dtype), start, along, True
    )
    return Tile(op.results[0], dtype)
