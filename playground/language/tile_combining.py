"""Reductions and scans with the user's own function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import builtin

from playground.dtypes import DType, NumberType
from playground.errors import CompileError
from playground.ir import attributes, edit, tile_ops
from playground.language import hooks, scope
from playground.language.broadcasting import each_element, keep_as_region
from playground.language.casts import cast
from playground.language.dispatch import overridable
from playground.language.tile_shapes import slice_along
from playground.language.tiles import Tile, require_axes, require_axis, require_flag, require_tile
from playground.language.values import Element, Scalar, describe, is_number, number_type

_EFFECTS = ("store", "atomic", "cmpxchg", "transfer_write")


@dataclass(frozen=True)
class Combiner:
    """A traced `combine` function, in the region that `tile_ops.Combining` describes."""

    region: tile_ops.Combining
    dtypes: Sequence[DType]

    def on_numbers(self, *numbers: Scalar) -> tuple[Scalar, ...]:
        """The function of the left numbers, and then the right ones."""
        count, given = len(self.dtypes), [number.ir for number in numbers]
        results = self.region.inline(given[:count], given[count:])
        return tuple(map(Scalar, results, self.dtypes))

    def on_tiles(self, left: Sequence[Tile], right: Sequence[Tile]) -> list[Tile]:
        return list(each_element(self.on_numbers, [*left, *right]))


def _require_tiles(tiles: object, name: str) -> list[Tile]:
    members = tiles if isinstance(tiles, tuple | list) and tiles else [tiles]
    found = [require_tile(each, f"pg.{name}") for each in members]
    if len(shapes := dict.fromkeys(str(tile.shape) for tile in found)) > 1:
        raise CompileError(
            f"pg.{name} needs tiles of one shape, but got {' and '.join(shapes)}",
            "broadcast the smaller ones first, as with pg.full(shape, t)",
        )
    return found


def _like(given: object, members: Sequence[object]) -> Any:
    """One value, or a tuple of them if that is what the user gave. A named tuple stays one."""
    if not isinstance(given, tuple | list):
        return members[0]
    return getattr(given, "_make", tuple)(members)


def _trace(given: object, tiles: list[Tile], combine: Callable[..., object], name: str) -> Combiner:
    """Trace `combine` once, on stand-ins for two elements of each tile."""
    if not callable(combine):
        raise CompileError(
            f"pg.{name} needs a function to combine elements, but got {describe(combine)}",
            "pass one of two arguments, such as `lambda left, right: left + right`",
        )
    draft = ir.Operation.create("scf.execute_region", regions=1)
    block = draft.regions[0].blocks.append()
    with scope.require_kernel(f"pg.{name}").region() as region, ir.InsertionPoint(block):
        pairs = []
        for tile in tiles:
            types = [tile.dtype.ir_type()] * 2
            cast_op = builtin.UnrealizedConversionCastOp(types, [tile.ir])
            pairs.append([Element(value, tile.dtype) for value in cast_op.results])
        left, right = (_like(given, side) for side in zip(*pairs, strict=True))
        results = _require_results(combine(left, right), given, tiles, name)
    ops = edit.walk(draft)[len(tiles) :]
    if region.before or any(map(_has_effect, ops)):
        raise CompileError(
            f"the function of pg.{name} cannot store, print or change anything outside itself",
            "only return its result: how often it runs, and on which pairs, is up to the compiler",
        )
    if any(edit.is_vector(value) for op in ops for value in (*op.operands, *op.results)):
        raise CompileError(
            f"the function of pg.{name} works on numbers, and cannot use a tile",
            "pass that tile in the tuple, or work out the number that you need beforehand",
        )
    op = keep_as_region(block, results, tiles[0].shape)
    draft.erase()
    return Combiner(tile_ops.Combining(op.opview), [tile.dtype for tile in tiles])


def _has_effect(op: ir.OpView) -> bool:
    writes = any(word in edit.name(op) for word in _EFFECTS)
    return writes or hooks.called(op) in (hooks.EMIT, hooks.CLAIM)


def _require_results(result: object, given: object, tiles: list[Tile], name: str) -> list[Scalar]:
    """What `combine` returned, if that is a number of each tile's dtype."""
    is_tuple = isinstance(given, tuple | list)
    numbers = list(result) if is_tuple and isinstance(result, tuple | list) else [result]
    if is_tuple != isinstance(result, tuple | list) or len(numbers) != len(tiles):
        wanted = f"a tuple of {len(tiles)}" if is_tuple else "one number"
        raise CompileError(
            f"the function of pg.{name} must return {wanted}, but returned {describe(result)}",
            "return one number for each tile, in the form that its arguments have",
        )
    for number, tile in zip(numbers, tiles, strict=True):
        if not is_number(number):
            raise CompileError(
                f"the function of pg.{name} must return numbers, but returned {describe(number)}",
                "compute the result from its two arguments, and end every path with a `return`",
            )
        kind = number_type(number)
        adapts = kind.weak and kind.join(NumberType(tile.dtype)).dtype is tile.dtype
        if kind.dtype is not tile.dtype and not adapts:
            raise CompileError(
                f"the function of pg.{name} returned {kind} for a tile of {tile.dtype}",
                f"convert the result with pg.{tile.dtype}(...), or the tile with .astype first",
            )
    return [cast(number, tile.dtype) for number, tile in zip(numbers, tiles, strict=True)]


@overridable
def reduce(
    tiles: object, axis: object, combine: Callable[..., object], keepdims: bool = False
) -> Any:
    """Combine the elements along `axis` with `combine(left, right)`, which must be associative.

    If `tiles` is a tuple, so are `left`, `right` and the result. Neighbours are combined in pairs,
    and then those results in pairs, in the same order on every target.
    """
    parts = _require_tiles(tiles, "reduce")
    axes, keepdims = require_axes(parts[0], axis), require_flag(keepdims, "keepdims")
    combiner = _trace(tiles, parts, combine, "reduce")
    for along in axes:
        while parts[0].shape[along] > 1:
            even, odd = ([slice_along(t, along, slice(k, None, 2)) for t in parts] for k in (0, 1))
            parts = combiner.on_tiles(even, odd)
    combiner.region.op.erase()
    index = tuple(0 if k in axes and not keepdims else slice(None) for k in range(parts[0].ndim))
    return _like(tiles, [part[index] for part in parts])


@overridable
def scan(tiles: object, axis: object, combine: Callable[..., object], reverse: bool = False) -> Any:
    """The running results of `combine(earlier, later)` along `axis`. It must be associative.

    With `reverse`, the scan starts from the far end, so `earlier` is what lies nearer to that.
    """
    parts = _require_tiles(tiles, "scan")
    along, reverse = require_axis(parts[0], axis), require_flag(reverse, "reverse")
    op = _trace(tiles, parts, combine, "scan").region.op
    attributes.SCAN_AXIS.set(op, along)
    if reverse:
        attributes.REVERSE.set(op)
    return _like(tiles, [Tile(new, old.dtype) for new, old in zip(op.results, parts, strict=True)])
