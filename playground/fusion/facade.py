"""`pg.FacadeOp`: an op that can be called in a fused function, in a kernel, or on real arrays."""

from __future__ import annotations

import functools
from typing import Any

from mlir import ir

from playground.errors import CompileError
from playground.frontend.tracer import Tracer
from playground.fusion.fused import fuse
from playground.fusion.graph.builder import active_builder
from playground.fusion.tracing import attributes, facades
from playground.fusion.tracing.facades import Facade, Meta
from playground.ir.attributes import FACADE
from playground.ir.constants import ir_type
from playground.language import broadcasting, scope, tiles
from playground.language.casts import cast
from playground.language.tiles import Tile
from playground.language.values import Scalar, describe, number_type
from playground.passes.expand_facades import YIELD


class FacadeOp(Facade):
    """Subclass this to declare an op, and call an instance in a fused function or a kernel.

    name: the op's name in the IR, such as "my.swish".
    num_inputs: how many inputs it takes; if negative, any number.
    expand(self, *inputs, **attrs): its meaning, in the language's operators and functions.
    launch(self, *inputs, *outputs, **attrs): in place of `expand`, for fused functions alone, host
        code that fills the outputs with kernels of its own.

    An op with neither must be replaced by a pass. `infer_meta` and `infer_symbolic` may each be
    given as "module.function", naming a function of `(inputs, attrs)`.
    """

    __module__ = "playground"

    def __call__(self, /, *inputs: object, **attrs: object) -> Any:
        """One result, or a tuple if there are several. On arrays, it runs as a fused function."""
        if active_builder():
            return super().__call__(*inputs, **attrs)
        out = None if "out" in self._schema else attrs.pop("out", None)
        return facade_op(self, inputs, attrs, out=out)

    def _call_in_kernel(self, tracer: Tracer, /, *inputs: object, **attrs: object) -> object:
        """Emit the op. It holds its expansion in a region, until a pass replaces it."""
        reading = functools.partial(
            tracer.watcher.reading, self, attrs, attributes=facades.FACADE_MEMBERS
        )
        with reading():
            attrs = facades.check_call(self, inputs, attrs)
        operands = [
            x if isinstance(x, Tile) else cast(x, number_type(x, self.name).settled) for x in inputs
        ]
        types = [Meta(each.dtype, getattr(each, "shape", ())) for each in operands]
        with reading():
            metas = facades.infer_results(self, types, attrs)
        expandable = hasattr(self, "expand")
        created = ir.Operation.create(
            self.name,
            [_type_of(self, meta) for meta in metas],
            [each.ir for each in operands],
            attributes.to_mlir(attrs) | FACADE.entry(),
            # MLIR takes an unknown op with exactly one region for a symbol table, and would look in
            # it for the hooks that the expansion calls. So a second one stays empty.
            regions=2 if expandable else 0,
        )
        if expandable:
            block = created.regions[0].blocks.append(*(each.ir.type for each in operands))
            with ir.InsertionPoint(block):
                # A Python number stays one, so that it takes the type of what it meets.
                arguments = [
                    given if _is_weak(given) else _wrap(argument, like)
                    for given, like, argument in zip(inputs, operands, block.arguments, strict=True)
                ]
                results = facades.call_expand(self, arguments, attrs, len(metas), tracer)
                fitted = [_fit(self, *pair).ir for pair in zip(results, metas, strict=True)]
                ir.Operation.create(YIELD, operands=fitted)
        return facades.one_or_all(list(map(_wrap, created.results, metas)))


@fuse
def facade_op(op: Facade, inputs: tuple[object, ...], attrs: dict[str, object]) -> object:
    return op(*inputs, **attrs)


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
