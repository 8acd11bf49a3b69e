"""Flash attention, forward and backward. Arrays are (heads, length, D)."""

import numpy as np
import pytest

import playground as pg
from tests.ptx.triton.launcher import Descriptor, Launcher, assert_close, normal, tl, triton


@triton.jit
def rows_of(x, i, length, D: tl.constexpr):
    """Pointers to these rows of this program's head."""
    return x + (tl.program_id(1) * length + i[:, None]) * D + tl.arange(0, D)[None, :]


@triton.jit
def scores_of(query, key, i, j, length, CAUSAL: tl.constexpr):
    """In units of log 2."""
    scores = tl.dot(query, key.T) * (1.4426950408889634 / query.shape[1] ** 0.5)
    visible = j[None, :] <= (i[:, None] if CAUSAL else length - 1)
    return tl.where(visible, scores, float("-inf"))


@triton.jit
def absorb(scores, value, peak, mass, total):
    """One step of the online softmax."""
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
    total = tl.dot(weights.to(value.dtype), value, total * decay[:, None])
    return new_peak, mass * decay + tl.sum(weights, 1), total


@triton.jit
def nothing_yet(BLOCK: tl.constexpr, D: tl.constexpr):
    peak = tl.full([BLOCK], float("-inf"), tl.float32)
    return peak, tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, D], tl.float32)


@triton.jit
def attention(
    q, k, v, out, log_mass, length, D: tl.constexpr, BLOCK: tl.constexpr, CAUSAL: tl.constexpr
):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    query = tl.load(rows_of(q, i, length, D), i[:, None] < length, other=0)
    peak, mass, total = nothing_yet(BLOCK, D)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK if CAUSAL else length, 32):
        j = start + tl.arange(0, 32)
        key = tl.load(rows_of(k, j, length, D), j[:, None] < length, other=0)
        value = tl.load(rows_of(v, j, length, D), j[:, None] < length, other=0)
        scores = scores_of(query, key, i, j, length, CAUSAL)
        peak, mass, total = absorb(scores, value, peak, mass, total)
    tl.store(rows_of(out, i, length, D), total / mass[:, None], i[:, None] < length)
    tl.store(log_mass + tl.program_id(1) * length + i, peak + tl.log2(mass), i < length)


@triton.jit
def attention_by_descriptors(q, k, v, out, length, SPECIALIZE: tl.constexpr):
    """Its arrays are (heads * length, D)."""
    BLOCK: tl.constexpr = q.block_shape[0]
    STEP: tl.constexpr = k.block_shape[0]
    head, first = tl.program_id(1) * length, tl.program_id(0) * BLOCK
    query = q.load([head + first, 0])
    peak, mass, total = nothing_yet(BLOCK, q.block_shape[1])
    for start in tl.range(0, length, STEP, warp_specialize=SPECIALIZE):
        scores = tl.dot(query, k.load([head + start, 0]).T)
        scores *= 1.4426950408889634 / q.block_shape[1] ** 0.5
        peak, mass, total = absorb(scores, v.load([head + start, 0]), peak, mass, total)
    out.store([head + first, 0], (total / mass[:, None]).to(tl.float16))


@triton.jit
def row_products(out, d_out, delta, length, D: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    left, right = tl.load(rows_of(out, i, length, D)), tl.load(rows_of(d_out, i, length, D))
    tl.store(delta + tl.program_id(1) * length + i, tl.sum(left.to(tl.float32) * right, 1))


@triton.jit
def attention_backward(
    q,
    k,
    v,
    d_out,
    log_mass,
    delta,
    dq,
    dk,
    dv,
    length,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    """A program owns some keys, and adds their part of each query's gradient with atomics."""
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    key, value = tl.load(rows_of(k, j, length, D)), tl.load(rows_of(v, j, length, D))
    d_key, d_value = tl.zeros([BLOCK, D], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for start in range(tl.program_id(0) * BLOCK if CAUSAL else 0, length, BLOCK):
        i = start + tl.arange(0, BLOCK)
        at = tl.program_id(1) * length + i
        query, upstream = tl.load(rows_of(q, i, length, D)), tl.load(rows_of(d_out, i, length, D))
        scores = scores_of(query, key, i, j, length, CAUSAL)
        weights = tl.exp2(scores - tl.load(log_mass + at)[:, None])
        d_weights = tl.dot(upstream, value.T) - tl.load(delta + at)[:, None]
        d_scores = (weights * d_weights / D**0.5).to(tl.float16)
        d_value = tl.dot(weights.to(tl.float16).T, upstream, d_value)
        d_key = tl.dot(d_scores.T, query, d_key)
        tl.atomic_add(rows_of(dq, i, length, D), tl.dot(d_scores, key), sem="relaxed")
    tl.store(rows_of(dk, j, length, D), d_key)
    tl.store(rows_of(dv, j, length, D), d_value)


def expected_weights(q, k, causal):
    scores = q.astype(np.float64) @ k.mT / q.shape[-1] ** 0.5
    weights = np.exp(scores) * (np.tri(q.shape[1]) if causal else 1)
    return weights / weights.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize(("length", "causal"), [(150, False), (192, True)])
def test_forward(launch, length, causal):
    q, k, v = normal(3, 2, length, 64, dtype=np.float16)
    out, log_mass = np.zeros_like(q), np.zeros((2, length), np.float32)
    launch(attention, (3, 2), q, k, v, out, log_mass, length, D=64, BLOCK=64, CAUSAL=causal)
    assert_close(out, expected_weights(q, k, causal) @ v, 2e-3)


@pytest.mark.parametrize("specialize", [False, True])
def test_forward_by_descriptors(hopper, specialize):
    q, k, v = normal(3, 2, 256, 64, dtype=np.float16)
    out = np.zeros_like(q)
    arrays = [each.reshape(-1, 64) for each in (q, k, v, out)]
    descriptors = map(Descriptor, arrays, [(64, 64)] * 4)
    ptx = hopper(attention_by_descriptors, (4, 2), *descriptors, 256, SPECIALIZE=specialize)
    assert_close(out, expected_weights(q, k, False) @ v, 2e-3)
    assert ("setmaxnreg" in ptx) == specialize


@pytest.mark.parametrize("causal", [False, True])
def test_backward(launch, causal):
    q, k, v, d_out = normal(4, 2, 192, 32, dtype=np.float16)
    out, dk, dv = np.zeros((3, *q.shape), np.float16)
    dq, (log_mass, delta) = np.zeros(q.shape, np.float32), np.zeros((2, 2, 192), np.float32)
    sizes = dict(D=32, BLOCK=64)
    launch(attention, (3, 2), q, k, v, out, log_mass, 192, **sizes, CAUSAL=causal)
    launch(row_products, (3, 2), out, d_out, delta, 192, **sizes)
    args = q, k, v, d_out, log_mass, delta, dq, dk, dv, 192
    launch(attention_backward, (3, 2), *args, **sizes, CAUSAL=causal)

    weights, d_weights = expected_weights(q, k, causal), d_out.astype(np.float64) @ v.mT
    d_scores = weights * (d_weights - (weights * d_weights).sum(axis=-1, keepdims=True)) / 32**0.5
    assert_close(dq, d_scores @ k, 3e-3)
    assert_close(dk, d_scores.mT @ q, 3e-3)
    assert_close(dv, weights.mT @ d_out, 3e-3)


def test_an_estimate_counts_each_wgmma_whichever_line_the_assembler_gives_it():
    arrays = [Descriptor(np.zeros((33 * 4096, 128), np.float16), (128, 128)) for _ in range(4)]
    args = attention_by_descriptors, (32, 33), *arrays, 4096
    options = dict(SPECIALIZE=False, num_warps=8, num_stages=3, ptx_version=87)
    estimate = pg.estimate(lambda: Launcher(90, "ptx")(*args, **options), gpu="H100")
    flops_per_cycle = 132 * 4096
    least = 4 * 33 * 4096 * 4096 * 128 / flops_per_cycle / (estimate.launches[0].mhz * 1e6)
    assert estimate.limits["tensor cores"] == pytest.approx(least, rel=0.02)
