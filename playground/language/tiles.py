"""Tiles: immutable arrays that a whole block works on. In the IR each is one `vector` value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from mlir import ir
from mlir.dialects import vector

from playground import limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.forward import Forward
from playground.ir import edit
from playground.language import scope, values
from playground.language.generics import require_rank
from playground.language.values import Numeric, Scalar

Shape = tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., object])

# It is defined in tile_shapes.py.
subscript: Forward[[Tile, object], object] = Forward()


class Tile(Numeric):
    """An array whose sizes are compile-time powers of two. Operators broadcast as NumPy's do.

    Reductions such as `t.sum()` are methods too. `@method` adds each where it is defined.
    """

    def __init__(self, value: ir.Value, dtype: DType) -> None:
        super().__init__(value)
        self.dtype = dtype
        self.shape: Shape = edit.shape(value)

    @property
    def description(self) -> str:
        return f"a tile of shape {self.shape}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __pg_examples__(self) -> list[object]:
        return [np.empty((0,) * self.ndim, self.dtype.numpy)]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> Tile:
        """The tile with its axes in reverse order."""
        return self.transpose()

    def transpose(self, *axes: Any) -> Tile:
        """The tile with its axes in this order, or in reverse order if none is given."""
        given = axes[0] if len(axes) == 1 and isinstance(axes[0], tuple | list | None) else axes
        order = [require_axis(self, axis) for axis in given or reversed(range(self.ndim))]
        if sorted(order) != list(range(self.ndim)):
            raise CompileError(
                f"{tuple(given or ())} is not an order of the axes of {self.description}",
                f"name each of its {self.ndim} axes once",
            )
        if order == sorted(order):
            return self
        type_ = tile_type(tuple(self.shape[axis] for axis in order), self.dtype)
        return Tile(_build(vector.transpose, type_, self.ir, order), self.dtype)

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
        return Tile(_build(vector.shape_cast, tile_type(new, self.dtype), self.ir), self.dtype)

    def __getitem__(self, key: object) -> Any:
        """As in NumPy, for compile-time integers and slices, None and `...`."""
        return subscript(self, key)

    def _element(self, position: Sequence[int]) -> Scalar:
        """One element. The position must lie inside the tile."""
        number = Scalar(_build(vector.extract, self.ir, [], list(position)), self.dtype)
        return values.with_source(number, "numpy")

    def tolist(self, *outer: int) -> list[object]:
        """The elements, as nested lists of run-time numbers."""
        if self.size > limits.PRINTED_TILE:
            raise CompileError(
                f"{self.description} is too large for a list: the limit is {limits.PRINTED_TILE}",
                "take a slice of it, or store it in an array",
            )
        places = [(*outer, k) for k in range(self.shape[len(outer)])]
        return [self[each] if len(each) == self.ndim else self.tolist(*each) for each in places]

    def __repr__(self) -> str:
        return f"<run-time Tile[{self.dtype}, {', '.join(map(str, self.shape))}]>"


def method(function: _Function) -> _Function:
    """Make a function of a tile a method of tiles too, as `np.sum` is of arrays."""
    setattr(Tile, function.__name__, function)
    return function


def _build(builder: Callable[..., object], *args: object) -> ir.Value:
    """Call an upstream builder. The dialect proxy makes tiles, so it cannot be used here."""
    scope.require_kernel(f"vector.{builder.__name__}").count_op()
    return edit.as_value(builder(*args))


def require_shape(shape: object) -> Shape:
    """The shape that a size or a sequence of sizes gives, if a tile can have it."""
    given, role = values.as_tuple(shape), "a size of a tile"
    numbers = [values.require_integer(n, role) for n in given if not values.is_index(n)]
    sizes = tuple(size for size in numbers if isinstance(size, int))
    if not sizes or len(sizes) < len(given):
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


def require_axis(tile: Tile, axis: object) -> int:
    """The axis that an argument names, counted from the front."""
    if not isinstance(axis, int | np.integer) or not -tile.ndim <= axis < tile.ndim:
        raise CompileError(
            f"{tile.description} has no axis {values.describe(axis)}",
            f"pass a compile-time axis from {-tile.ndim} to {tile.ndim - 1}",
        )
    return int(axis) % tile.ndim


def require_axes(tile: Tile, axis: object) -> list[int]:
    """The axes that an integer, a tuple or None names, last first."""
    axes = range(tile.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return sorted({require_axis(tile, each) for each in axes}, reverse=True)


def require_flag(value: object, name: str) -> bool:
    if not isinstance(value, int | np.bool_):
        raise CompileError(
            f"`{name}` must be True or False at compile time, but is {values.describe(value)}",
            "use a literal, a global, or an argument annotated pg.Const[bool]",
        )
    return bool(value)


def tile_type(shape: Shape, dtype: DType) -> ir.Type:
    if math.prod(shape) > limits.TILE_ELEMENTS:
        raise CompileError(
            f"a tile of shape {shape} is too large to hold: the limit is "
            f"{limits.TILE_ELEMENTS:,} elements, as in (1024, 1024)",
            "use smaller tiles, and loop over them",
        )
    return ir.VectorType.get(list(shape), dtype.ir_type())


def require_tile(value: object, what: str) -> Tile:
    scope.require_tile_kernel(what)
    fix = "load one first, with pg.load"
    return values.require_instance(value, Tile, f"{what} needs a tile", fix)
