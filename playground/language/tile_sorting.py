"""Sorting, all of it by way of one op that sorts rows of signed integers, called *keys*."""

from __future__ import annotations

from typing import Any

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import hooks
from playground.language.arithmetic import where
from playground.language.broadcasting import broadcast
from playground.language.dispatch import overridable
from playground.language.tile_maths import arange
from playground.language.tile_shapes import take_along_axis
from playground.language.tiles import Tile, method, require_axis, require_flag, require_tile
from playground.language.values import describe


def _sorted_rows(keys: Tile) -> Tile:
    """The op itself, in i32 or i64. A function has one type, so each type has its own hook."""
    if keys.shape[-1] == 1:
        return keys
    wide = keys.astype(dtypes.promote(keys.dtype, dtypes.i32))
    name = f"{hooks.SORT}_{'x'.join(map(str, wide.shape))}x{wide.dtype}"
    result = Tile(hooks.call(name, [wide.ir], [wide.ir.type]).result, wide.dtype)
    return broadcast(result, keys.shape, keys.dtype)


def _reordered(bits: Any, dtype: DType) -> Any:
    """Turn the bits of numbers into signed integers in the same order, or turn those back."""
    lowest, highest = bits.dtype.bounds
    if dtype.is_float:  # A float is a sign and a magnitude, so the negative ones run backwards.
        return where(bits < 0, bits ^ highest, bits)
    return bits ^ lowest if dtype.is_unsigned else bits


def _to_keys(tile: Tile, descending: bool) -> Any:
    stored = tile.dtype.stored
    keys = _reordered(tile.astype(stored).view(dtypes.BY_NAME[f"i{stored.bits}"]), stored)
    if descending:
        keys = ~keys
    # The highest key turns back into a NaN in either direction.
    return where(tile != tile, keys.dtype.bounds[1], keys) if stored.is_float else keys


def _from_keys(keys: Tile, dtype: DType, descending: bool) -> Any:
    return _reordered(~keys if descending else keys, dtype.stored).view(dtype.stored).astype(dtype)


def _stable_order(keys: Any) -> Any:
    """The positions that sort each row of keys. Each goes below its key, to break ties."""
    if keys.dtype is dtypes.i64:  # There is no room below, so sort by each half in turn.
        by_low = _stable_order(keys.astype(dtypes.i32) ^ dtypes.i32.bounds[0])
        high = take_along_axis((keys >> 32).astype(dtypes.i32), by_low)
        return take_along_axis(by_low, _stable_order(high))
    length = keys.shape[-1]
    position_bits = length.bit_length() - 1
    both = dtypes.i32 if keys.dtype.bits + position_bits <= 32 else dtypes.i64
    packed = keys.astype(both) << position_bits | arange(length, dtype=both)
    return (_sorted_rows(packed) & length - 1).astype(dtypes.i64)


def _as_rows(tile: Tile, axis: object) -> tuple[Tile, list[int]]:
    """The tile with `axis` last, and the order of axes that puts it back. None flattens it."""
    if axis is None:
        return tile.reshape(-1), [0]
    along, order = require_axis(tile, axis), list(range(tile.ndim))
    order[along], order[-1] = order[-1], order[along]
    return tile.transpose(order), order


@overridable
def sort(tile: Tile, axis: object = -1, descending: bool = False) -> Any:
    """The elements in order along `axis`. NaN comes last in either direction."""
    rows, order = _as_rows(require_tile(tile, "pg.sort"), axis)
    keys = _sorted_rows(_to_keys(rows, require_flag(descending, "descending")))
    return _from_keys(keys, tile.dtype, descending).transpose(order)


@method
@overridable
def argsort(tile: Tile, axis: object = -1, descending: bool = False) -> Any:
    """The positions, as i64, that sort the tile along `axis`. Equal elements keep their order."""
    rows, order = _as_rows(require_tile(tile, "pg.argsort"), axis)
    if rows.dtype.is_float:
        rows = where(rows == 0, 0, rows)  # -0.0 equals 0.0, but has another key.
    return _stable_order(_to_keys(rows, require_flag(descending, "descending"))).transpose(order)


@overridable
def topk(tile: Tile, k: object) -> tuple[Tile, Tile]:
    """The `k` largest elements along the last axis, largest first, and their positions.

    The earlier of two equal elements comes first, and NaN comes after every number.
    """
    length = require_tile(tile, "pg.topk").shape[-1]
    if not isinstance(k, int | np.integer) or not 0 < k <= length or int(k).bit_count() > 1:
        raise CompileError(
            f"pg.topk cannot take {describe(k)} from rows of {length} elements",
            f"make k a compile-time power of two, at most {length}; pg.store can drop the extra",
        )
    positions = argsort(tile, descending=True)[..., : int(k)]
    return take_along_axis(tile, positions), positions
