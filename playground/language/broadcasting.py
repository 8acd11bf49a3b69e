"""Broadcasting: how a function of numbers applies to every element of tiles or of vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import builtin

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.language import hooks, scope
from playground.language.casts import cast, literal
from playground.language.dialects import scf, vector
from playground.language.dispatch import overridable
from playground.language.tiles import Shape, Tile, tile_type
from playground.language.values import (
    Element,
    Scalar,
    Vector,
    is_constant,
    is_number,
    number_type,
    with_source,
)


def elementwise(function: Callable[..., object]) -> Callable[..., Any]:
    """Make a function of numbers map over the tiles or the vectors among its arguments."""

    @functools.wraps(function)
    def apply(*args: object, **kwargs: object) -> object:
        if Tile in map(type, args):
            return each_element(functools.partial(function, **kwargs), args)
        lengths = {len(arg) for arg in args if isinstance(arg, Vector)}
        if not lengths:
            return function(*args, **kwargs)
        if len(lengths) > 1:
            raise CompileError(
                f"vectors of lengths {sorted(lengths)} cannot be combined", "load equal lengths"
            )
        return Vector(
            function(*(arg[i] if isinstance(arg, Vector) else arg for arg in args), **kwargs)
            for i in range(lengths.pop())
        )

    return overridable(apply)


@dtypes.cast_value.define
@elementwise
def explicit_cast(value: object, dtype: DType) -> object:
    """`pg.u8(v)`, which wraps a Python int that does not fit, since the user asked for it."""
    if isinstance(value, Scalar) and dtype.is_integer:
        value = Scalar(value.ir, value.type.dtype)
    if not is_constant(value):
        return with_source(cast(value, dtype), "numpy")
    if scope.current():
        return with_source(literal(value, dtype), "numpy")
    return dtype.numpy.type(dtype.convert(value))


def broadcast(value: object, shape: Shape, dtype: DType) -> Tile:
    """A number or a tile as a tile of this shape and dtype."""
    type_ = tile_type(shape, dtype)
    if not isinstance(value, Tile):
        return Tile(_splat(cast(value, dtype).ir, shape), dtype)
    tile: Tile = value if value.dtype is dtype else dtype(value)
    pairs = zip(reversed(tile.shape), reversed(shape), strict=False)
    if tile.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise CompileError(
            f"{tile.description} does not fit in shape {shape}", "make the shapes agree"
        )
    return tile if tile.shape == shape else Tile(vector.broadcast(type_, tile).ir, dtype)


def _common_shape(values: Sequence[object]) -> Shape:
    shapes = [value.shape for value in values if isinstance(value, Tile)]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise CompileError(
            f"tiles of shapes {' and '.join(map(str, shapes))} do not broadcast",
            "give them equal sizes, or add an axis of size 1, as in t[:, None]",
        ) from None


def _splat(scalar: ir.Value, shape: Shape) -> ir.Value:
    type_ = ir.VectorType.get(list(shape), scalar.type)
    if (number := edit.number_of(scalar)) is not None:
        return constant(number, type_)
    return edit.as_value(vector.broadcast(type_, scalar).ir)


def each_element(function: Callable[..., object], args: Sequence[object]) -> Any:
    """Apply a function of numbers to every element, by tracing it once on scalar placeholders.

    If it is plain arithmetic, its ops are then given tile types. Anything else, such as a gather,
    stays in a region marked `pg.each`, which is to be run once for each element. A function that
    returns a tuple of numbers gives a tuple of tiles, and one that returns nothing gives None.
    """
    shape = _common_shape(args)
    args = [broadcast(arg, shape, arg.dtype) if isinstance(arg, Tile) else arg for arg in args]
    draft = ir.Operation.create("scf.execute_region", regions=1)
    block = draft.regions[0].blocks.append()
    with ir.InsertionPoint(block):
        result = function(*map(_placeholder, args))
        numbers = result if isinstance(result, tuple) else [result] if is_number(result) else []
        elements = [cast(number, number_type(number).settled) for number in numbers]
    for element in elements:
        tile_type(shape, element.dtype)  # Refuses a tile that is too large.
    if elements and _can_lift(block):
        made = _lift(block, [element.ir for element in elements], shape)
    else:
        made = list(keep_as_region(block, elements, shape).results)
    draft.erase()
    tiles = tuple(Tile(value, each.dtype) for value, each in zip(made, elements, strict=True))
    return tiles if isinstance(result, tuple) else next(iter(tiles), None)


def _placeholder(arg: object) -> object:
    """A scalar that stands for any one element of `arg`, if that is a tile."""
    return (
        Element(_retype(arg.ir, arg.dtype.ir_type()), arg.dtype) if isinstance(arg, Tile) else arg
    )


def _retype(value: ir.Value, type_: ir.Type) -> ir.Value:
    return edit.as_value(builtin.unrealized_conversion_cast([type_], [value]))


def keep_as_region(block: ir.Block, results: list[Scalar], shape: Shape) -> ir.Operation:
    """Move a block of scalar code into a `pg.each` region, which makes a tile of each result."""
    types = [tile_type(shape, result.dtype) for result in results]
    with ir.InsertionPoint(block):
        scf.yield_([_retype(each.ir, type_) for each, type_ in zip(results, types, strict=True)])
    marks = attributes.EACH.entry(shape)
    op = ir.Operation.create("scf.execute_region", types, [], marks, regions=1)
    block.append_to(op.regions[0])
    return op


def _can_lift(block: ir.Block) -> bool:
    """Whether it holds only arithmetic, and checks that are the same for every element."""
    varying: set[ir.Value] = set()
    for op in block:
        name = edit.name(op)
        varies = name.startswith("builtin.") or any(each in varying for each in op.operands)
        if varies:
            varying.update(op.results)
        is_uniform_check = hooks.called(op) == hooks.REQUIRE and not varies
        if not (is_uniform_check or name.startswith(("arith.", "math.", "builtin."))):
            return False
    return True


def _lift(block: ir.Block, results: list[ir.Value], shape: Shape) -> list[ir.Value]:
    """Copy the block's ops out of it, with a tile type on each that depends on a placeholder."""
    tiles: dict[ir.Value, ir.Value] = {}
    scalars: dict[ir.Value, ir.Value] = {}

    def tile(value: ir.Value) -> ir.Value:
        return tiles[value] if value in tiles else _splat(scalars.get(value, value), shape)

    for op in block:
        if edit.name(op).startswith("builtin."):
            tiles[op.result] = op.operands[0]
        elif any(operand in tiles for operand in op.operands):
            type_ = ir.VectorType.get(list(shape), op.result.type)
            tiles[op.result] = edit.copy_op(op, list(map(tile, op.operands)), [type_]).result
        else:
            inputs = [scalars.get(operand, operand) for operand in op.operands]
            copy = edit.copy_op(op, inputs, [each.type for each in op.results])
            scalars.update(zip(op.results, copy.results, strict=True))
    return list(map(tile, results))
