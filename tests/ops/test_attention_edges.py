"""Attention at the edges of its range: huge logits, and NaNs and infinities under a causal mask."""

import math

import numpy as np
import pytest

import playground as pg
from playground.ops._attention import gpu_attention_kernel
from tests.kit import CHIPS
from tests.ops.test_ops import TOLERANCE, sample, softmax


@pytest.fixture
def target(target, monkeypatch):
    """The CPU has a kernel of its own, whose tiles are too large to be assembled for a GPU."""
    if target == "cpu":
        monkeypatch.undo()
    return target


def row_by_row(q, k, v, causal=False, scale=None):
    """Each query in float64, on only the keys that it sees."""
    q, k, v = (x.astype(float) for x in (q, k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    out = np.zeros((*q.shape[:-1], v.shape[-1]))
    with np.errstate(invalid="ignore"):
        for head, i in np.ndindex(q.shape[:-1]):
            seen = slice(i + 1 if causal else None)
            weights = softmax((k[head, seen] * q[head, i]).sum(1) * scale)
            out[head, i] = (weights[:, None] * v[head, seen]).sum(0)
    return out


def assert_same(got, expected, dtype):
    """NaNs and infinities must be in the same places, too."""
    np.testing.assert_allclose(got.astype(float), expected, TOLERANCE[dtype], 3 * TOLERANCE[dtype])


def huge_logits(dtype, largest, keys):
    """Queries of every size up to `largest`, and of both signs, with two keys tied at each end.

    A score is a single product, so that it is the same in any order of summing.
    """
    q, k = np.zeros((2, 1, max(keys, 32), 16))
    q[0, :32, 0] = np.geomspace(largest**0.2, largest, 32) * np.resize([1, -1], 32)
    k[0, :, 0] = np.random.default_rng(0).uniform(0.5, 0.6, k.shape[1]) * largest
    k[0, [1, keys - 1], 0], k[0, [2, keys - 2], 0] = 0.9 * largest, 0.3 * largest
    q, k = q[:, :32].astype(dtype.numpy), k[:, :keys].astype(dtype.numpy)
    return q, k, sample(k.shape, dtype)


@pytest.mark.parametrize(
    ("dtype", "largest", "scales"),
    [
        (pg.f16, 6e4, (None, 0.011, 3.3, -0.7, 0, 1e-60)),
        (pg.f32, 1e19, (None,)),
        (pg.f64, 1e150, (None,)),
    ],
)
def test_huge_logits(target, dtype, largest, scales):
    q, k, v = huge_logits(dtype, largest, keys=140)
    for scale in scales:
        got = pg.ops.attention(q, k, v, scale=scale)
        assert_same(got, row_by_row(q, k, v, scale=scale), dtype)


@pytest.mark.parametrize("where", ["cpu", "sim"])
def test_queries_that_would_overflow_if_they_were_scaled(where):
    q, k, v = sample((3, 1, 8, 16))
    q, k = q * np.float32(1e30), k * np.float32(1e-36)
    with pg.use(where):
        got = pg.ops.attention(q, k, v, causal=True, scale=-1e10)
    assert_same(got, row_by_row(q, k, v, causal=True, scale=-1e10), pg.f32)


@pytest.mark.parametrize("use_fma", [False, True])
@pytest.mark.parametrize("contract", [False, True])
def test_huge_logits_whether_or_not_llvm_contracts(contract, use_fma):
    q, k, v = huge_logits(pg.f16, 6e4, keys=40)
    out, launch = np.zeros_like(q), gpu_attention_kernel.options(fma=contract, target="cpu")[2]
    launch(q, k, v, out, math.log2(math.e) / 4, False, (16, 16, 16, 16), pg.f32, use_fma)
    assert_same(out, row_by_row(q, k, v), pg.f16)


def test_large_logits_that_are_close_keep_their_weights(target):
    """Scaled for exp2 they are near 2^20, where an f32 is rounded by up to 1/16."""
    q, k = np.zeros((2, 1, 32, 16), np.float16)
    q[..., :2], k[..., 0], k[..., 1] = (2048, 1), 2048, np.arange(32) / 2
    v = sample(k.shape, pg.f16)
    assert_same(pg.ops.attention(q, k, v), row_by_row(q, k, v), pg.f16)


def spoilt(dtype, queries, keys):
    """One head has bad values, in the first and last tiles and between, and one has bad keys."""
    q, k, v = (sample((2, n, 16), dtype, seed=s) for s, n in enumerate((queries, keys, keys)))
    v[0, -1, 0], v[0, 5, 1], v[0, keys // 2, 2] = np.nan, np.inf, -np.inf
    v[0, 20, 3], v[0, keys - 9, 3] = np.inf, -np.inf
    k[1, keys - 5, 0], k[1, 40, 1] = np.nan, np.inf
    # The first query sees only this key, and a softmax of nothing but -inf is NaN.
    q[1, :, 2], k[1, 0, 2] = 1, -np.inf
    return q, k, v


def check_causal(dtype, queries, keys, scale=None):
    q, k, v = spoilt(dtype, queries, keys)
    got = pg.ops.attention(q, k, v, causal=True, scale=scale)
    assert_same(got, row_by_row(q, k, v, True, scale), dtype)


def test_a_nan_or_an_infinity_reaches_only_the_queries_that_see_it(target):
    for queries, keys in (140, 140), (200, 135), (130, 200):
        check_causal(pg.f32, queries, keys, scale=-0.3)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_same_on_tensor_cores(chip):
    with pg.use(f"sim:{chip}"):
        check_causal(pg.f16, 140, 150)


@pytest.mark.parametrize("sizes", [(16, 64), (64, 16), (4, 4)])
def test_the_same_for_other_tiles(sizes):
    q, k, v = spoilt(pg.f32, 100, 90)
    out, launch = np.zeros_like(q), gpu_attention_kernel.on("cpu")[2 * pg.cdiv(100, sizes[0])]
    launch(q, k, v, out, math.log2(math.e) / 4, True, (*sizes, 16, 16), pg.f32, True)
    assert_same(out, row_by_row(q, k, v, causal=True), pg.f32)
