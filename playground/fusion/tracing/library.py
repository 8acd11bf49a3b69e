"""The ops of `pg.ops` that a graph holds as facades, just as it would a user's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from playground import ops
from playground.fusion.graph import operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.tracing.facades import Attrs, Facade, Meta
from playground.fusion.tracing.symbols import Symbol
from playground.language import dtypes, tile_maths
from playground.language.maths import exp, rsqrt


class _LikeFirstInput(Facade):
    def infer_meta(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        return [inputs[0].dtype]

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        return [inputs[0].shape]


class Softmax(_LikeFirstInput):
    name = "pg.softmax"

    def attributes_schema(self, axis: int) -> None: ...

    def expand(self, x: Any, *, axis: int) -> Any:
        x = x.astype(tile_maths.sum_type(x.dtype))
        e = exp(x - Symbol(operations.reduce("max", x.value, axis, keepdims=True)))
        return e * (1 / tile_maths.sum(e, axis, keepdims=True))


class LayerNorm(_LikeFirstInput):
    name = "pg.layer_norm"
    num_inputs = -1

    def attributes_schema(self, given: list[str], eps: float) -> None: ...

    def expand(self, x: Any, *vectors: Any, given: list[str], eps: float) -> Any:
        x = x.astype(tile_maths.sum_type(x.dtype))
        centred = x - x.mean(-1, keepdims=True)
        y = centred * rsqrt((centred * centred).mean(-1, keepdims=True) + eps)
        for name, vector in zip(given, vectors, strict=True):
            y = y * vector if name == "weight" else y + vector
        return y


class Attention(Facade):
    """It keeps its own kernel, since an expansion would hold the whole matrix of scores."""

    name = "pg.attention"
    num_inputs = 3

    def attributes_schema(self, causal: bool, scale: float | None) -> None: ...

    def infer_meta(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        return [functools.reduce(dtypes.promote, (each.dtype for each in inputs))]

    def infer_symbolic(self, inputs: Sequence[Meta], attrs: Attrs) -> Sequence[Any]:
        sizes = current_builder().sizes
        q, k, v = (each.shape for each in inputs)
        for a, b in ((q[-1], k[-1]), (k[-2], v[-2])):
            if not sizes.unify(a, b):
                raise sizes.mismatch(f"q of shape {q}, k of {k} and v of {v} do not fit", a, b)
        return [(*sizes.broadcast([q[:-2], k[:-2], v[:-2]], "attention's batch"), q[-2], v[-1])]

    def launch(self, q: Any, k: Any, v: Any, out: Any, **attrs: Any) -> None:
        ops.attention(q, k, v, out=out, **attrs)
