"""Moving tiles between tensors and a block."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from playground import dtypes
from playground.errors import CompileError
from playground.language import scope
from playground.language.arithmetic import cdiv
from playground.language.broadcasting import broadcast, each_element
from playground.language.casts import cast, integer, to_index, to_stored, truth
from playground.language.dialects import scf, vector
from playground.language.tensors import Tensor
from playground.language.tiles import Shape, Tile, require_shape, require_tile, tile_type
from playground.language.values import Integer, Scalar, Value, as_tuple, require_instance


def _require_tensor(tensor: object, what: str) -> Tensor:
    scope.require_tile_kernel(what)
    return require_instance(
        tensor, Tensor, f"{what} needs a tensor", "pass an array argument first"
    )


def _corner(tensor: Tensor, tile_index: object, shape: Shape, offset: object) -> list[Value]:
    """The element at which a tile starts."""
    index = as_tuple(tile_index)
    shifts = (0,) * len(shape) if offset is None else as_tuple(offset)
    if not len(shape) == len(index) == len(shifts) == tensor.ndim:
        sizes = ", ".join(str(n) if isinstance(n, int) else "?" for n in tensor.shape)
        raise CompileError(
            f"a tile of shape {shape} at {len(index)} indices does not fit {tensor.title}, "
            f"of shape ({sizes})",
            f"give the shape, the index and any offset {tensor.ndim} each, or take a view first",
        )
    corner = [integer(k, "a tile index") * size for k, size in zip(index, shape, strict=True)]
    if offset is not None:
        corner = [k + integer(n, "an offset") for k, n in zip(corner, shifts, strict=True)]
    return list(map(to_index, corner))


def load(
    tensor: Tensor, tile_index: object, shape: object, fill: object = 0, offset: object = None
) -> Tile:
    """The tile of this shape that starts at element `tile_index * shape + offset`.

    Whatever part of it lies outside the tensor is `fill`.
    """
    dtype, shape = _require_tensor(tensor, "pg.load").dtype, require_shape(shape)
    op = vector.TransferReadOp(
        tile_type(shape, dtype.stored),
        tensor,
        _corner(tensor, tile_index, shape, offset),
        ir.AffineMap.get_identity(len(shape)),
        to_stored(fill, dtype),
        [False] * len(shape),
    )
    return broadcast(Tile(op.result, dtype.stored), shape, dtype)


def store(tensor: Tensor, tile_index: object, tile: Tile, offset: object = None) -> None:
    """Write a tile, cast to the tensor's dtype, except any part that lies outside the tensor."""
    dtype, shape = _require_tensor(tensor, "pg.store").dtype, require_tile(tile, "pg.store").shape
    tensor.mark_written()
    stored = broadcast(broadcast(tile, shape, dtype), shape, dtype.stored)
    corner, rank = _corner(tensor, tile_index, shape, offset), len(shape)
    vector.TransferWriteOp(
        None, stored, tensor, corner, ir.AffineMap.get_identity(rank), [False] * rank
    )


@dataclass(frozen=True)
class Partition:
    """A tensor seen as a grid of tiles: `p[i, j]` loads one, and `p[i, j] = tile` stores one."""

    tensor: Tensor
    tile_shape: Shape
    fill: object = 0

    description = "a partition"

    @classmethod
    def of(cls, tensor: Tensor, shape: object, fill: object) -> Partition:
        shape = require_shape(shape)
        _corner(_require_tensor(tensor, "partition"), [0] * len(shape), shape, None)
        return cls(tensor, shape, fill)

    @property
    def shape(self) -> tuple[Integer, ...]:
        """How many tiles there are along each axis."""
        return tuple(map(cdiv, self.tensor.shape, self.tile_shape))

    def __getitem__(self, tile_index: object) -> Tile:
        return load(self.tensor, tile_index, self.tile_shape, self.fill)

    def __setitem__(self, tile_index: object, tile: object) -> None:
        store(self.tensor, tile_index, broadcast(tile, self.tile_shape, self.tensor.dtype))

    load, store = __getitem__, __setitem__


def for_each_index(
    act: Callable[..., Scalar | None],
    tensor: Tensor,
    index: object,
    values: Sequence[object],
    mask: object,
    fill: object = 0,
) -> Any:
    """Call `act(element_index, *values)` for each element of the tiles, where `mask` is true.

    The result has what `act` returns, and `fill` where `mask` is false.
    """
    indices = index if isinstance(index, tuple) else (index,)

    def one(wanted: object, otherwise: object, *rest: object) -> Scalar | None:
        run = functools.partial(act, rest[: len(indices)], *rest[len(indices) :])
        if mask is None:
            return run()
        dtype = tensor.dtype
        branch = scf.IfOp(cast(truth(wanted), dtypes.bool_), [dtype], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            result = run()
            scf.yield_([cast(0 if result is None else result, dtype)])
        with ir.InsertionPoint(branch.else_block):
            scf.yield_([cast(otherwise, dtype)])
        return None if result is None else Scalar(branch.result, dtype)

    args = [mask, fill, *indices, *values]
    return each_element(one, args) if any(isinstance(arg, Tile) for arg in args) else one(*args)


def gather(tensor: Tensor, index: object, mask: object = None, fill: object = 0) -> Any:
    """`tensor[index]` for a tile of indices, or a tuple of them. Where `mask` is false, `fill`."""
    read = _require_tensor(tensor, "pg.gather").__getitem__
    return for_each_index(lambda at: read(tuple(tensor.element(at))), tensor, index, (), mask, fill)


def scatter(tensor: Tensor, index: object, values: object, mask: object = None) -> None:
    """`tensor[index] = values` for a tile of indices, or a tuple of them, where `mask` is true."""
    for_each_index(_require_tensor(tensor, "pg.scatter").__setitem__, tensor, index, [values], mask)
