"""`tl.dot_scaled` on Blackwell, whose tensor cores apply the scales."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

from tests.ptx.triton.launcher import assert_close, integers, normal, tl, triton

DTYPES = {"e2m1": float4_e2m1fn, "e4m3": float8_e4m3fn, "e5m2": float8_e5m2}


@triton.jit
def rows_of(x, start, k, ROWS: tl.constexpr, DEPTH: tl.constexpr, SHARING: tl.constexpr):
    """Each byte of `x` serves `SHARING` numbers along K."""
    return tl.load(
        x + (tl.arange(0, ROWS)[:, None] * k + start) // SHARING + tl.arange(0, DEPTH // SHARING)
    )


@triton.jit
def matmul(
    a,
    a_scales,
    b,
    b_scales,
    c,
    k,
    M: tl.constexpr,
    N: tl.constexpr,
    DEPTH: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    BLOCK: tl.constexpr,
):
    total = tl.zeros((M, N), tl.float32)
    for start in range(0, k, DEPTH):
        left = rows_of(a, start, k, M, DEPTH, 2 if A == "e2m1" else 1)
        right = rows_of(b, start, k, N, DEPTH, 2 if B == "e2m1" else 1)
        left_scales = rows_of(a_scales, start, k, M, DEPTH, BLOCK)
        right_scales = rows_of(b_scales, start, k, N, DEPTH, BLOCK)
        total = tl.dot_scaled(left, left_scales, A, right.T, right_scales, B, total)
    tl.store(c + tl.arange(0, M)[:, None] * N + tl.arange(0, N), total)


def operand(rows, k, name, block, seed):
    """Its bytes, its scales and its values. NVFP4 has an e4m3 for each block of 16."""
    numbers = (2 * normal(rows, k, seed=seed)).astype(DTYPES[name])
    codes = numbers.view(np.uint8)
    if block == 16:
        factors = scales = integers(1, 16, rows, k // 16, dtype=float8_e4m3fn, seed=seed) / 4
        scales = scales.astype(float8_e4m3fn)
    else:
        scales = integers(124, 129, rows, k // 32, dtype=np.uint8, seed=seed)
        factors = scales.view(float8_e8m0fnu)
    values = numbers.astype(np.float64) * factors.astype(np.float64).repeat(block, axis=1)
    return codes[:, ::2] | codes[:, 1::2] << 4 if name == "e2m1" else codes, scales, values


def check(launch, m, n, depth, a_name, b_name, block):
    *a, left = operand(m, 2 * depth, a_name, block, 0)
    *b, right = operand(n, 2 * depth, b_name, block, 1)
    c, sizes = np.zeros((m, n), np.float32), dict(M=m, N=n, DEPTH=depth, BLOCK=block)
    ptx = launch(matmul, 1, *a, *b, c, 2 * depth, **sizes, A=a_name, B=b_name, num_stages=1)
    assert_close(c, left @ right.T, 1e-3)
    return ptx


@pytest.mark.parametrize(
    ("a", "b", "block"), [("e4m3", "e5m2", 32), ("e2m1", "e2m1", 32), ("e2m1", "e2m1", 16)]
)
def test_mma_sync(small_blackwell, a, b, block):
    assert ".block_scale" in check(small_blackwell, 32, 32, 128, a, b, block)


@pytest.mark.parametrize(
    ("n", "depth", "a", "b", "block", "kind"),
    [
        (256, 128, "e4m3", "e5m2", 32, "mxf8f6f4"),
        (32, 128, "e4m3", "e2m1", 32, "mxf8f6f4"),
        (64, 256, "e2m1", "e2m1", 32, "mxf4"),
        (32, 128, "e2m1", "e2m1", 16, "mxf4nvf4"),
    ],
)
def test_tcgen05(blackwell, n, depth, a, b, block, kind):
    assert f"kind::{kind}.block_scale" in check(blackwell, 128, n, depth, a, b, block)
