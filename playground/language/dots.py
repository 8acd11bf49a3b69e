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
from playground.language.tiles import Tile, require_tile, tile_type
from playground.language.values import describe


@overridable
def dot(a: Tile, b: Tile, acc: object = None, precision: str | None = None) -> Tile:
    """`a @ b + acc`. Floats narrower than 32 bits are summed in f32, and such integers in i32.

    `precision="tf32"` allows a target to round f32 inputs to 10 bits of fraction.
    """
    a, b = require_tile(a, "pg.dot"), require_tile(b, "pg.dot")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise CompileError(
            f"pg.dot cannot multiply tiles of shapes {a.shape} and {b.shape}",
            "give it shapes (M, K) and (K, N); .T transposes a tile",
        )
    if precision not in (None, "tf32"):
        raise CompileError(f"{describe(precision)} is not a precision", 'pass "tf32" or nothing')
    shape, inputs = (a.shape[0], b.shape[1]), dtypes.promote(a.dtype, b.dtype)
    if isinstance(acc, Tile) and acc.shape != shape:
        raise CompileError(
            f"the accumulator has shape {acc.shape}, but {a.shape} times {b.shape} gives {shape}",
            f"start it as pg.zeros({shape}, ...)",
        )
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
