"""A facade op in a kernel. The op holds its expansion in a region, until a pass replaces it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from mlir import ir

from playground.errors import CompileError
from playground.frontend import calls
from playground.frontend.tracer import Tracer
from playground.fusion.graph.nodes import Attrs
from playground.fusion.tracing import attributes, facades
from playground.fusion.tracing.facades import Facade, Meta
from playground.ir.attributes import FACADE
from playground.ir.constants import ir_type
from playground.language import broadcasting, scope, tiles
from playground.language.casts import cast
from playground.language.tiles import Tile
from playground.language.values import Scalar, describe, number_type
from playground.passes.expand_facades import YIELD


def emit(tracer: Tracer, op: Facade, inputs: Sequence[object], attrs: Attrs) -> object:
    """Emit the op, and return its result, or a tuple of them. The attributes have been checked."""
    operands = [
        each if isinstance(each, Tile) else cast(each, number_type(each, op.name).settled)
        for each in inputs
    ]
    types = [Meta(each.dtype, getattr(each, "shape", ())) for each in operands]
    metas = facades.infer_results(op, types, attrs)
    expandable = hasattr(op, "expand")
    created = ir.Operation.create(
        op.name,
        [_type_of(op, meta) for meta in metas],
        [each.ir for each in operands],
        attributes.to_mlir(attrs) | FACADE.entry(),
        # MLIR takes an unknown op with exactly one region for a symbol table, and would look in
        # it for the hooks that the expansion calls. So a second one stays empty.
        regions=2 if expandable else 0,
    )
    if expandable:
        tracer.guards.watch((id(op), "expand"), functools.partial(getattr, op, "expand"))
        block = created.regions[0].blocks.append(*(each.ir.type for each in operands))
        with ir.InsertionPoint(block):
            # A Python number stays one, so that it takes the type of what it meets.
            arguments = [
                given if _is_weak(given) else _wrap(argument, operand)
                for given, operand, argument in zip(inputs, operands, block.arguments, strict=True)
            ]
            call = functools.partial(calls.call, tracer)
            results = facades.call_expand(op, call, arguments, attrs, len(metas))
            fitted = [_fit(op, *pair).ir for pair in zip(results, metas, strict=True)]
            ir.Operation.create(YIELD, operands=fitted)
    return facades.one_or_all([_wrap(*pair) for pair in zip(created.results, metas, strict=True)])


def _is_weak(value: object) -> bool:
    return not isinstance(value, Tile) and number_type(value).weak


def _wrap(value: ir.Value, like: Tile | Scalar | Meta) -> Tile | Scalar:
    return (Tile if isinstance(value.type, ir.VectorType) else Scalar)(value, like.dtype)


def _type_of(op: Facade, meta: Meta) -> ir.Type:
    if not meta.shape:
        return ir_type(meta.dtype)
    scope.require_tile_kernel(f"{op.name}, with a result of shape {meta.shape},")
    return tiles.tile_type(tiles.require_shape(meta.shape), meta.dtype)


def _fit(op: Facade, result: object, meta: Meta) -> Tile | Scalar:
    if meta.shape:
        return broadcasting.broadcast(result, tiles.require_shape(meta.shape), meta.dtype)
    if isinstance(result, Tile):
        raise CompileError(
            f"expand of {op.name} gave {describe(result)}, but infer_symbolic says it is a number",
            "make the two agree",
        )
    return cast(result, meta.dtype)
