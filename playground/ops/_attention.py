"""Attention in the style of FlashAttention: the matrix of scores never exists whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from playground.frontend.declarations import Mismatch
from playground.language import tile_maths as tiles
from playground.language.arithmetic import cdiv, maximum, minimum, where
from playground.language.maths import exp
from playground.language.threads import block_id
from playground.language.tile_memory import load, store
from playground.ops import _host
from playground.ops._host import Const, NDArray
from playground.runtime.tile_kernel import tile_kernel

_LARGEST_HEAD = 1024


@tile_kernel(checked=False)
def attention_kernel(
    q: Any, k: Any, v: Any, out: Any, scale: float, causal: Const, sizes: Const, work: Const
) -> None:
    """A block takes BM queries through the keys, BN at a time, with a running softmax.

    The scores are kept with a row for each key, so each query has a SIMD lane to itself, and no
    reduction has to cross lanes.
    """
    BM, BN, D, DV = sizes
    head, i = divmod(block_id(), cdiv(q.shape[1], BM))
    queries = (load(q[head], (i, 0), (BM, D)).astype(work) * scale).T
    top = tiles.full((1, BM), np.finfo(work.numpy).min, work)
    total, acc = tiles.zeros((1, BM), work), tiles.zeros((DV, BM), work)
    keys = minimum(k.shape[1], (i + 1) * BM) if causal else k.shape[1]
    for j in range(cdiv(keys, BN)):
        scores = tiles.dot(load(k[head], (j, 0), (BN, D)).astype(work), queries)
        if (j + 1) * BN > (minimum(keys, i * BM + 1) if causal else keys):
            key, query = j * BN + tiles.arange(BN)[:, None], i * BM + tiles.arange(BM)
            scores = where(
                (key < keys) & (key <= query) if causal else key < keys, scores, -math.inf
            )
        higher = maximum(top, tiles.max(scores, 0, keepdims=True))
        weights, shrink = exp(scores - higher), exp(top - higher)
        top, total = higher, total * shrink + tiles.sum(weights, 0, keepdims=True)
        acc = tiles.dot(load(v[head], (j, 0), (BN, DV)).astype(work).T, weights, acc * shrink)
    store(out[head], (i, 0), (acc / where(total == 0, 1, total)).T)


@_host.op
def attention(
    q: Any, k: Any, v: Any, causal: bool = False, *, scale: float | None = None, out: Any = None
) -> NDArray:
    """`softmax(q @ k.T * scale) @ v` on the last two axes, (length, head size).

    `scale` defaults to 1 / sqrt(head size). If `causal`, query i sees only the keys up to i.
    """
    q, k, v = (_host.view(name, x, 2, floats=True) for name, x in (("q", q), ("k", k), ("v", v)))
    (length, size), value_size = q.shape[-2:], v.shape[-1]
    if k.shape[-1] != size or k.shape[-2] != v.shape[-2]:
        raise Mismatch(
            f"q of shape {q.shape}, k of {k.shape} and v of {v.shape} do not fit together",
            "give it shapes (..., L, D), (..., S, D) and (..., S, DV)",
        )
    if max(size, value_size) > _LARGEST_HEAD:
        raise Mismatch(f"a head can have at most {_LARGEST_HEAD} elements", "use more heads")
    batch, dtype = _host.batch_shape(q, k, v), _host.dtype_of(q, k, v)
    result = _host.result_for(out, (*batch, length, value_size), dtype)
    stacks = [_host.stack(each, batch) for each in (q, k, v)]
    heads = (_host.tile_size(n, _LARGEST_HEAD) for n in (size, value_size))
    sizes = _host.tile_size(length, 128, 32), _host.tile_size(k.shape[-2], 128, 32), *heads
    scale = max(size, 1) ** -0.5 if scale is None else scale
    with _host.shaped(result, (len(stacks[0]), length, value_size), stacks) as o:
        launch = attention_kernel[len(o) * cdiv(length, sizes[0])]
        launch(*stacks, o, scale, bool(causal), sizes, _host.working_type(dtype))
    return result
