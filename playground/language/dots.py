"""Products of tiles."""

from __future__ import annotations

from mlir import ir

from playground import dtypes
from playground.errors import CompileError
from playground.ir import attributes, tile_ops
from playground.language.broadcasting import broadcast
from playground.language.dialects import vector
from playground.language.dispatch import overridable
from playground.language.tile_maths import sum_type
from playground.language.tile_shapes import stack
from playground.language.tiles import Shape, Tile, require_tile, tile_type
from playground.language.values import describe


@overridable
def dot(a: Tile, b: Tile, acc: object = None, precision: str | None = None) -> Tile:
    """`a @ b + acc`. Floats narrower than 32 bits are summed in f32, and such integers in i32.

    With three axes, the first is a batch of products, and it broadcasts as in `np.matmul`.
    `precision="tf32"` allows a target to round f32 inputs to 10 bits of fraction.
    """
    a, b = require_tile(a, "pg.dot"), require_tile(b, "pg.dot")
    shape = _result_shape(a, b)
    if precision not in (None, "tf32"):
        raise CompileError(f"{describe(precision)} is not a precision", 'pass "tf32" or nothing')
    if isinstance(acc, Tile) and acc.shape != shape:
        raise CompileError(
            f"the accumulator has shape {acc.shape}, but {a.shape} times {b.shape} gives {shape}",
            f"start it as pg.zeros({shape}, ...)",
        )
    if len(shape) == 2:
        return _product(a, b, acc, precision)
    if b.ndim == 2 or len(b) == 1:  # The whole batch is then one tall matrix.
        acc = acc.reshape(-1, shape[2]) if isinstance(acc, Tile) else acc
        return _product(a.reshape(-1, a.shape[-1]), _matrix(b, 0), acc, precision).reshape(shape)
    products = [
        _product(_matrix(a, n), _matrix(b, n), acc[n] if isinstance(acc, Tile) else acc, precision)
        for n in range(shape[0])
    ]
    return stack(products)


def _result_shape(a: Tile, b: Tile) -> Shape:
    batches = [tile.shape[0] for tile in (a, b) if tile.ndim == 3]
    ranks_fit = a.ndim in (2, 3) and b.ndim in (2, 3) and len(set(batches) - {1}) <= 1
    if not ranks_fit or a.shape[-1] != b.shape[-2]:
        raise CompileError(
            f"pg.dot cannot multiply tiles of shapes {a.shape} and {b.shape}",
            "give it shapes (M, K) and (K, N), or (B, M, K) and (B, K, N); .T transposes a tile",
        )
    matrix = a.shape[-2], b.shape[-1]
    return (max(batches), *matrix) if batches else matrix


def _matrix(tile: Tile, number: int) -> Tile:
    """One matrix of a batch. A single matrix serves the whole batch."""
    return tile[number] if tile.ndim == 3 and len(tile) > 1 else tile.reshape(tile.shape[-2:])


def _product(a: Tile, b: Tile, acc: object, precision: str | None) -> Tile:
    shape, inputs = (a.shape[0], b.shape[1]), dtypes.promote(a.dtype, b.dtype)
    total = sum_type(dtypes.promote(inputs, acc.dtype) if isinstance(acc, Tile) else inputs)
    if a.dtype.is_fp8 and b.dtype.is_fp8 and a.dtype is not b.dtype:
        inputs = dtypes.f16  # It holds both exactly, and tensor cores take it.
    # The op itself can only extend a float, or a sign.
    if inputs.is_unsigned or inputs.category != total.category:
        inputs = total
    kinds = (f"#vector.iterator_type<{kind}>" for kind in ("parallel", "parallel", "reduction"))
    op = vector.ContractionOp(
        tile_type(shape, total),
        broadcast(a, a.shape, inputs),
        broadcast(b, b.shape, inputs),
        broadcast(0 if acc is None else acc, shape, total),
        tile_ops.matmul_maps(),
        ir.ArrayAttr.get(list(map(ir.Attribute.parse, kinds))),
    )
    if precision:
        attributes.PRECISION.set(op, precision)
    return Tile(op.result, total)
