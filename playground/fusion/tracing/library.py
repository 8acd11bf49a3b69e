"""The ops of `pg.ops` that a graph holds as facades, just as it would a user's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from playground import ops
from playground.fusion.graph import operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Attrs
from playground.fusion.tracing.facades import Facade, Meta
from playground.fusion.tracing.symbols import Symbol
from playground.language import tile_maths
from playground.language.maths import exp, rsqrt


class _RowOp(Facade):
    """An op along rows. Its one result has the dtype and the shape of its first input."""

    def infer_meta(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[object]:
        return [inputs[0].dtype]

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[object]:
        return [inputs[0].shape]


class Softmax(_RowOp):
    name = "pg.softmax"

    def attributes_schema(self, axis: int) -> None: ...

    def expand(self, x: Symbol, *, axis: int) -> Symbol:
        x = x.astype(tile_maths.sum_type(x.dtype))
        e: Symbol = exp(x - Symbol(operations.reduce("max", x.value, axis, keepdims=True)))
        return e * (1 / Symbol(operations.reduce("sum", e.value, axis, keepdims=True)))


class LayerNorm(_RowOp):
    name = "pg.layer_norm"
    num_inputs = -1

    def attributes_schema(self, given: list[str], eps: float) -> None: ...

    def expand(self, x: Symbol, *vectors: Symbol, given: list[str], eps: float) -> Symbol:
        x = x.astype(tile_maths.sum_type(x.dtype))
        # A large mean is rounded, so a second one takes out what is left. Dividing first keeps the
        # sum finite. The row's first element would serve too, but a slice ends the kernel.
        x = x - (x / x.shape[-1]).sum(-1, keepdims=True)
        centred = x - x.mean(-1, keepdims=True)
        y: Symbol = centred * rsqrt((centred * centred).mean(-1, keepdims=True) + eps)
        for name, vector in zip(given, vectors, strict=True):
            y = y * vector if name == "weight" else y + vector
        return y


class Attention(Facade):
    """It keeps its own kernel, since an expansion would hold the whole matrix of scores."""

    name = "pg.attention"
    num_inputs = 3

    def attributes_schema(self, causal: bool, scale: float | None) -> None: ...

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[object]:
        sizes = current_builder().sizes
        q, k, v = (each.shape for each in inputs)
        for a, b in ((q[-1], k[-1]), (k[-2], v[-2])):
            if not sizes.unify(a, b):
                raise sizes.mismatch(f"q of shape {q}, k of {k} and v of {v} do not fit", a, b)
        return [(*sizes.broadcast([q[:-2], k[:-2], v[:-2]], "attention's batch"), q[-2], v[-1])]

    def launch(self, q: object, k: object, v: object, out: object, **attrs: Any) -> None:
        ops.attention(q, k, v, out=out, **attrs)
