"""Attention in the style of FlashAttention: the matrix of scores never exists whole."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from playground.frontend.declarations import Mismatch
from playground.language import tile_maths as tiles
from playground.language.arithmetic import cdiv, maximum, minimum, where
from playground.language.dtypes import i32, i64, u32
from playground.language.maths import exp
from playground.language.threads import block_id
from playground.language.tile_memory import load, store
from playground.ops import _host, _tiling
from playground.ops._host import Const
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


@tile_kernel(checked=False)
def gpu_attention_kernel(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    scale: float,
    causal: Const,
    sizes: Const,
    work: Const,
    rising: Const,
) -> None:
    """The same with a row of scores for each query, which is how tensor cores leave them.

    They stay in registers, and go on as the left side of the second dot. `scale` is for powers of
    2. If it is `rising`, or positive, it can wait, and share an FMA with the subtraction.
    """
    BM, BN, D, DV = sizes
    parts = u32(cdiv(q.shape[1], BM))
    head, i = divmod(u32(block_id()), parts)
    i = i64(parts - 1 - i)  # If causal, the last queries have the most work, so they start first.
    queries, k, v = load(q[head], (i, 0), (BM, D)), k[head % len(k)], v[head % len(v)]
    top = tiles.full((BM, 1), np.finfo(work.numpy).min, work)
    total, acc = tiles.zeros((BM, 1), work), tiles.zeros((BM, DV), work)
    keys = minimum(k.shape[0], (i + 1) * BM) if causal else k.shape[0]
    for j in range(cdiv(keys, BN)):
        scores = tiles.dot(queries, load(k, (j, 0), (BN, D)).T).astype(work)
        scores, late = (scores, scale) if rising else (scores * scale, 1)
        if (j + 1) * BN > (minimum(keys, i * BM + 1) if causal else keys):
            last = minimum(keys - 1, i * BM + tiles.arange(BM)[:, None]) if causal else keys - 1
            seen = tiles.arange(BN, i32) <= i32(minimum(last - j * BN, BN))
            scores = where(seen, scores, -math.inf)
        higher = maximum(top, tiles.max(scores, 1, keepdims=True) * late)
        weights: Any = math.exp2(scores * late - higher)
        shrink = math.exp2(top - higher)
        top, total = higher, total * shrink + tiles.sum(weights, 1, keepdims=True)
        narrow = weights.astype(v.dtype if q.dtype is v.dtype else work)
        acc = tiles.dot(narrow, load(v, (j, 0), (BN, DV)), acc * shrink)
    store(out[head], (i, 0), acc * (1 / where(total == 0, 1, total)))


@_host.op
def attention(
    q: Any, k: Any, v: Any, causal: bool = False, *, scale: float | None = None, out: Any = None
) -> Any:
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
    out, result = _host.result_for(out, (*batch, length, value_size), dtype, [q, k, v])
    q, k, v = (_host.stack(each, batch) for each in (q, k, v))
    direct = q.dtype is k.dtype is v.dtype and _tiling.is_aligned(q, k, v)
    sizes, options = _tiling.for_attention((length, k.shape[1]), (size, value_size), dtype, direct)
    scale = max(size, 1) ** -0.5 if scale is None else scale
    blocks, rest = len(q) * cdiv(length, sizes[0]), (bool(causal), sizes, _host.working_type(dtype))
    with _host.shaped(result, (len(q), length, value_size), [q, k, v]) as o:
        if _tiling.chip():
            k, v = map(_host.without_repeats, (k, v))
            launch = gpu_attention_kernel.options(**options)[blocks]
            launch(q, k, v, o, float(scale) * math.log2(math.e), *rest, bool(scale > 0))
        else:
            attention_kernel[blocks](q, k, v, o, scale, *rest)
    return out
