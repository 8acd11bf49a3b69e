"""Tiles: immutable arrays that a whole block works on. In the IR each is one `vector` value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import builtin

from playground import limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir.constants import constant
from playground.language import scope
from playground.language.casts import cast, integer
from playground.language.dialects import scf, vector
from playground.language.generics import require_rank
from playground.language.values import Numeric, Scalar, describe, is_number, number_type

Shape = tuple[int, ...]


class Tile(Numeric):
    """An array whose sizes are compile-time powers of two. Operators broadcast as NumPy's do."""

    is_tile = True

    def __init__(self, value: ir.Value, dtype: DType) -> None:
        super().__init__(value)
        self.dtype = dtype
        self.shape: Shape = tuple(value.type.shape)

    @property
    def description(self) -> str:
        return f"a tile of shape {self.shape}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> Tile:
        """The tile with its axes in reverse order."""
        if self.ndim == 1:
            return self
        order = list(reversed(range(self.ndim)))
        type_ = tile_type(self.shape[::-1], self.dtype)
        return Tile(vector.transpose(type_, self, order).ir, self.dtype)

    def reshape(self, *shape: Any) -> Tile:
        """The same elements, in row-major order, in another shape. One size may be -1."""
        sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)
        if all(isinstance(size, int) and size for size in sizes) and sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = max(self.size // -math.prod(sizes), 1)
        new = require_shape(sizes)
        if math.prod(new) != self.size:
            raise CompileError(
                f"a tile of shape {self.shape} cannot be reshaped to {new}",
                f"choose sizes whose product is {self.size}",
            )
        if new == self.shape:
            return self
        return Tile(vector.shape_cast(tile_type(new, self.dtype), self).ir, self.dtype)

    def __getitem__(self, key: Any) -> Any:
        """`t[:, None]` adds an axis, and `t[1, 2]` reads one element."""
        items = key if isinstance(key, tuple) else (key,)
        if len(items) == self.ndim and all(isinstance(item, int) for item in items):
            if all(-size <= k < size for k, size in zip(items, self.shape, strict=True)):
                position = [k % size for k, size in zip(items, self.shape, strict=True)]
                return Scalar(vector.extract(self, [], position).ir, self.dtype)
        kept = [item for item in items if item is not None and item is not ...]
        whole = (isinstance(k, slice) and k.start is k.stop is k.step is None for k in kept)
        if len(kept) <= self.ndim and all(whole):
            return self.reshape(np.broadcast_to(0, self.shape)[items].shape)
        raise CompileError(
            f"{self.description} takes only `:` and None, or constant indices of one element",
            "load the part that you need as its own tile, or select with pg.where",
        )

    def tolist(self, *outer: int) -> list[Any]:
        """The elements, as nested lists of run-time numbers."""
        if self.size > limits.PRINTED_TILE:
            raise CompileError(
                f"{self.description} is too large to print: the limit is {limits.PRINTED_TILE}",
                "print a sum of it, or store it in an array",
            )
        places = [(*outer, k) for k in range(self.shape[len(outer)])]
        return [self[each] if len(each) == self.ndim else self.tolist(*each) for each in places]

    def __repr__(self) -> str:
        return f"<run-time Tile[{self.dtype}, {', '.join(map(str, self.shape))}]>"


def require_shape(shape: Any) -> Shape:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    sizes = tuple(integer(size, "a size of a tile") for size in sizes)
    if not sizes or not all(isinstance(size, int) for size in sizes):
        raise CompileError(
            "the shape of a tile must have a size, and be known at compile time",
            "use literals, globals or arguments annotated pg.Const[int]",
        )
    require_rank(len(sizes), "this tile")
    if any(size < 1 or size & (size - 1) for size in sizes):
        rounded = tuple(1 << max(size - 1, 0).bit_length() for size in sizes)
        raise CompileError(
            f"the tile shape {sizes} has a size that is not a power of two",
            f"use {rounded}: pg.load and pg.store mask what lies past an array's edge",
        )
    return sizes


def tile_type(shape: Shape, dtype: DType) -> ir.Type:
    if math.prod(shape) > limits.TILE_ELEMENTS:
        raise CompileError(
            f"a tile of shape {shape} is too large to hold: the limit is "
            f"{limits.TILE_ELEMENTS:,} elements, as in (1024, 1024)",
            "use smaller tiles, and loop over them",
        )
    return ir.VectorType.get(list(shape), dtype.ir_type())


def common_shape(values: Sequence[Any]) -> Shape:
    shapes = [value.shape for value in values if isinstance(value, Tile)]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise CompileError(
            f"tiles of shapes {' and '.join(map(str, shapes))} do not broadcast",
            "give them equal sizes, or add an axis of size 1, as in t[:, None]",
        ) from None


def spread(value: Any, shape: Shape, dtype: DType) -> Tile:
    """A number or a tile as a tile of this shape and dtype."""
    type_ = tile_type(shape, dtype)
    if isinstance(value, Tile):
        value = value if value.dtype is dtype else dtype(value)
        padded = (1,) * (len(shape) - value.ndim) + value.shape
        if len(padded) > len(shape) or any(
            a not in (1, b) for a, b in zip(padded, shape, strict=True)
        ):
            raise CompileError(
                f"{value.description} does not fit in shape {shape}", "make the shapes agree"
            )
        return value if value.shape == shape else Tile(vector.broadcast(type_, value).ir, dtype)
    return Tile(_splat(cast(value, dtype).ir, shape), dtype)


def _splat(scalar: ir.Value, shape: Shape) -> ir.Value:
    type_ = ir.VectorType.get(list(shape), scalar.type)
    op = scalar.owner
    if isinstance(op, ir.Block) or op.operation.name != "arith.constant":
        return vector.broadcast(type_, scalar).ir
    return constant(op.attributes["value"].value, type_)


def each_element(function: Callable[..., Any], args: Sequence[Any]) -> Tile | None:
    """Apply a function of numbers to every element, by tracing it once on stand-ins.

    If it is plain arithmetic, its ops are then given tile types. Anything else, such as a gather,
    stays in a region marked `pg.each`, which is to be run once for each element.
    """
    shape = common_shape(args)
    args = [spread(arg, shape, arg.dtype) if isinstance(arg, Tile) else arg for arg in args]
    draft = ir.Operation.create("scf.execute_region", regions=1)
    block = draft.regions[0].blocks.append()
    with ir.InsertionPoint(block):
        elements = [
            Scalar(_convert(arg.ir, arg.dtype.ir_type()), arg.dtype)
            if isinstance(arg, Tile)
            else arg
            for arg in args
        ]
        result = function(*elements)
        dtype = number_type(result).settled if is_number(result) else None
        element = cast(result, dtype).ir if dtype else None
    types = [tile_type(shape, dtype)] if dtype else []
    names = (op.operation.name for op in block)
    if dtype and all(name.startswith(("arith.", "math.", "builtin.")) for name in names):
        results = [_lift(block, element, shape)]
    else:
        with ir.InsertionPoint(block):
            scf.yield_([_convert(element, type_) for type_ in types])
        sizes = ir.DenseI64ArrayAttr.get(list(shape))
        op = ir.Operation.create("scf.execute_region", types, [], {"pg.each": sizes}, regions=1)
        block.append_to(op.regions[0])
        results = list(op.results)
    draft.erase()
    return Tile(results[0], dtype) if dtype else None


def _convert(value: ir.Value, type_: ir.Type) -> ir.Value:
    return builtin.unrealized_conversion_cast([type_], [value])


def _lift(block: ir.Block, result: ir.Value, shape: Shape) -> ir.Value:
    tiles: dict[ir.Value, ir.Value] = {}
    scalars: dict[ir.Value, ir.Value] = {}

    def tile(value: ir.Value) -> ir.Value:
        return tiles[value] if value in tiles else _splat(scalars.get(value, value), shape)

    for op in block:
        name, attributes = op.operation.name, {key: op.attributes[key] for key in op.attributes}
        if name.startswith("builtin."):
            tiles[op.result] = op.operands[0]
        elif any(operand in tiles for operand in op.operands):
            types, operands = (
                [ir.VectorType.get(list(shape), op.result.type)],
                map(tile, op.operands),
            )
            tiles[op.result] = ir.Operation.create(name, types, list(operands), attributes).result
        else:
            inputs = [scalars.get(operand, operand) for operand in op.operands]
            new = ir.Operation.create(name, [op.result.type], inputs, attributes)
            scalars[op.result] = new.result
    return tile(result)


def require_tile(value: Any, what: str) -> Tile:
    scope.require_tile_kernel(what)
    if not isinstance(value, Tile):
        raise CompileError(
            f"{what} needs a tile, but got {describe(value)}", "load one first, with pg.load"
        )
    return value
