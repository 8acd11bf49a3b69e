"""Matrix products through pointers: blocked, grouped, persistent and block-scaled."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2

from tests.ptx.triton.launcher import IS_OLD, assert_close, integers, normal, tl, triton


@triton.jit
def product_tile(
    a, b, i, j, m, n, k, zeros, BK: tl.constexpr, B_IS_TRANSPOSED: tl.constexpr, MODE: tl.constexpr
):
    """Rows `i` and columns `j` of the product. Those past an edge wrap around."""
    depth = tl.arange(0, BK)
    a += (i % m)[:, None] * k + depth[None, :]
    if B_IS_TRANSPOSED:
        b += depth[:, None] + (j % n)[None, :] * k
    else:
        b += depth[:, None] * n + (j % n)[None, :]
    total = zeros
    for start in range(0, k, BK):
        left = tl.load(a, depth[None, :] < k - start, other=0.0)
        right = tl.load(b, depth[:, None] < k - start, other=0.0)
        total = tl.dot(left, right, total, input_precision=MODE, out_dtype=zeros.dtype)
        a += BK
        b += BK if B_IS_TRANSPOSED else BK * n
    return total


@triton.jit
def store_tile(c, i, j, m, n, tile):
    tl.store(c + i[:, None] * n + j[None, :], tile, (i < m)[:, None] & (j < n)[None, :])


@triton.jit
def matmul(
    a,
    b,
    c,
    m,
    n,
    k,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    SUM: tl.constexpr,
    B_IS_TRANSPOSED: tl.constexpr,
    MODE: tl.constexpr,
):
    """With a leaky ReLU. Programs go down two rows of tiles before they go across."""
    band, within = tl.program_id(0) // (2 * tl.cdiv(n, BN)), tl.program_id(0) % (2 * tl.cdiv(n, BN))
    height = tl.minimum(tl.cdiv(m, BM) - 2 * band, 2)
    i = (2 * band + within % height) * BM + tl.arange(0, BM)
    j = within // height * BN + tl.arange(0, BN)
    total = product_tile(a, b, i, j, m, n, k, tl.zeros((BM, BN), SUM), BK, B_IS_TRANSPOSED, MODE)
    store_tile(c, i, j, m, n, tl.where(total > 0, total, total * 0.25))


def check_matmul(
    launch,
    dtype,
    tolerance,
    shape=(144, 80, 176),
    tile=(64, 64, 32),
    out=np.float32,
    total=tl.float32,
    transposed=False,
    mode=None,
    **options,
):
    (m, n, k), (bm, bn, bk) = shape, tile
    scale = 20 if dtype == np.int8 else 1
    a, b = (scale * normal(m, k)).astype(dtype), (scale * normal(k, n, seed=1)).astype(dtype)
    c, grid = np.zeros((m, n), out), triton.cdiv(m, bm) * triton.cdiv(n, bn)
    options |= dict(BM=bm, BN=bn, BK=bk, SUM=total, B_IS_TRANSPOSED=transposed, MODE=mode)
    ptx = launch(matmul, grid, a, b.T.copy() if transposed else b, c, m, n, k, **options)
    product = a.astype(np.float64) @ b.astype(np.float64)
    assert_close(c, np.where(product > 0, product, product / 4), tolerance)
    return ptx


def tensor_core_instruction(launch):
    return "wgmma.mma_async" if launch.capability == 90 else "mma.sync"


@pytest.mark.parametrize(
    ("dtype", "tolerance", "options"),
    [
        pytest.param(np.float16, 1e-3, dict(out=np.float16), id="f16"),
        pytest.param(np.float16, 0.1, dict(total=tl.float16), id="f16 sums"),
        pytest.param(
            bfloat16,
            1e-2,
            dict(out=bfloat16, tile=(128, 64, 64), transposed=True, num_warps=8, num_stages=4),
            id="bf16",
        ),
        pytest.param(np.float32, 0.06, dict(mode="tf32", transposed=True), id="tf32"),
        pytest.param(np.int8, 0, dict(total=tl.int32, tile=(64, 64, 64), transposed=True), id="i8"),
    ],
)
def test_pipelined_matmul(launch, dtype, tolerance, options):
    ptx = check_matmul(launch, dtype, tolerance, **options)
    assert "cp.async" in ptx and tensor_core_instruction(launch) in ptx


def test_ragged_matmul(launch):
    ptx = check_matmul(launch, np.float16, 1e-4, shape=(70, 45, 51), tile=(64, 32, 16))
    assert tensor_core_instruction(launch) in ptx


def test_matmul_without_tensor_cores(launch):
    ptx = check_matmul(launch, np.float32, 1e-4, (48, 32, 80), (32, 32, 16), mode="ieee")
    assert "mma" not in ptx


def test_matmul_of_doubles(launch):
    check_matmul(launch, np.float64, 1e-12, (48, 32, 80), (32, 32, 16), np.float64, tl.float64)


@pytest.mark.parametrize("dtype", [float8_e4m3fn, float8_e5m2])
@pytest.mark.parametrize("transposed", [True, False])
def test_matmul_of_8_bit_floats(with_fp8, dtype, transposed):
    # A real chip keeps fewer bits of these sums than an f32 has.
    tolerance = 1e-4 if with_fp8.target == "ptx" else 0.05
    ptx = check_matmul(with_fp8, dtype, tolerance, tile=(64, 64, 64), transposed=transposed)
    name = "e5m2" if dtype is float8_e5m2 else "e4m3"
    assert tensor_core_instruction(with_fp8) in ptx and f".f32.{name}.{name}" in ptx


@triton.jit
def matmul_in_short_sums(a, b, c):
    """Every 32 products leave the tensor cores, to be added in f32."""
    i = tl.arange(0, 64)
    at = i[:, None] * 64 + i[None, :]
    tl.store(c + at, tl.dot(tl.load(a + at), tl.load(b + at).T, max_num_imprecise_acc=32))


def test_short_sums_of_8_bit_floats(hopper):
    a, b = integers(-4, 5, 2, 64, 64, dtype=float8_e4m3fn)
    c = np.zeros((64, 64), np.float32)
    hopper(matmul_in_short_sums, 1, a, b, c)
    assert_close(c, a.astype(np.float64) @ b.astype(np.float64).T, 0)


@triton.jit
def grouped_matmul(a, b, c, problems, count, TILE: tl.constexpr):
    """A row of `problems` has m, n and k, and then where its three matrices start."""
    tile, first = tl.program_id(0), 0
    for problem in range(count):
        row = problems + 6 * problem
        m, n, k = tl.load(row), tl.multiple_of(tl.load(row + 1), 16), tl.load(row + 2)
        across = tl.cdiv(n, TILE)
        end = first + tl.cdiv(m, TILE) * across
        while tile < end:
            i = (tile - first) // across * TILE + tl.arange(0, TILE)
            j = (tile - first) % across * TILE + tl.arange(0, TILE)
            left = a + tl.multiple_of(tl.load(row + 3), 16)
            right = b + tl.multiple_of(tl.load(row + 4), 16)
            zeros = tl.zeros((TILE, TILE), tl.float32)
            total = product_tile(left, right, i, j, m, n, k // 16 * 16, zeros, 32, False, None)
            store_tile(c + tl.load(row + 5), i, j, m, n, total)
            tile += tl.num_programs(0)
        first = end


def test_grouped_matmul(launch):
    shapes = np.array([(100, 64, 96), (30, 144, 32), (64, 16, 144)])
    m, n, k = shapes.T
    sizes = np.stack([m * k, k * n, m * n], axis=1)
    starts, totals = sizes.cumsum(axis=0) - sizes, sizes.sum(axis=0)
    a, b = (normal(size, dtype=np.float16) for size in totals[:2])
    c, problems = np.zeros(totals[2], np.float32), np.hstack([shapes, starts]).astype(np.int32)
    assert "cp.async" in launch(grouped_matmul, 2, a, b, c, problems, 3, TILE=64)
    for m, n, k, at_a, at_b, at_c in problems:
        left, right = a[at_a:][: m * k].reshape(m, k), b[at_b:][: k * n].reshape(k, n)
        assert_close(c[at_c:][: m * n].reshape(m, n), left.astype(np.float64) @ right, 1e-4)


@triton.jit
def persistent_matmul(a, b, c, m, n, k, TILE: tl.constexpr):
    across = tl.cdiv(n, TILE)
    tiles = tl.cdiv(m, TILE) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        i = tile // across * TILE + tl.arange(0, TILE)
        j = tile % across * TILE + tl.arange(0, TILE)
        total = product_tile(
            a, b, i, j, m, n, k, tl.zeros((TILE, TILE), tl.float32), 32, True, None
        )
        store_tile(c, i, j, m, n, total)


def test_persistent_matmul(launch):
    a, b = normal(150, 112, dtype=np.float16), normal(80, 112, dtype=np.float16)
    c = np.zeros((150, 80), np.float16)
    assert "cp.async" in launch(persistent_matmul, 4, a, b, c, 150, 80, 112, TILE=64)
    assert_close(c, a.astype(np.float64) @ b.T, 1e-3)


@triton.jit
def scaled_matmul(a, a_scales, b, b_scales, c, K: tl.constexpr, A_FORMAT: tl.constexpr):
    """64 rows of A by 64 columns of FP4, with a scale for every 32 elements along K."""
    PACKING: tl.constexpr = 2 if A_FORMAT == "e2m1" else 1
    i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for start in range(0, K, 64):
        left = tl.load(a + (i[:, None] * K + start) // PACKING + tl.arange(0, 64 // PACKING))
        right = tl.load(b + (i[None, :] * K + start) // 2 + tl.arange(0, 32)[:, None])
        at = (i[:, None] * K + start) // 32 + tl.arange(0, 2)
        left_scales, right_scales = tl.load(a_scales + at), tl.load(b_scales + at)
        total = tl.dot_scaled(left, left_scales, A_FORMAT, right, right_scales, "e2m1", total)
    store_tile(c, i, i, 64, 64, total)


@pytest.mark.parametrize("a_format", ["e2m1", "e5m2"])
def test_block_scaled_matmul(launch, a_format):
    if IS_OLD and (launch.capability, a_format) == (80, "e5m2"):
        pytest.skip("this Triton emits mul.bf16x2, which sm_80 lacks")

    def packed(matrix):
        codes = matrix.view(np.uint8)
        return codes[:, ::2] | codes[:, 1::2] << 4 if matrix.dtype == float4_e2m1fn else codes

    def scaled(matrix, scales):
        return matrix.astype(np.float64) * 2.0 ** (scales.repeat(32, axis=1) - 127.0)

    a = (2 * normal(64, 192)).astype(float4_e2m1fn if a_format == "e2m1" else float8_e5m2)
    b = (2 * normal(64, 192, seed=1)).astype(float4_e2m1fn)
    a_scales, b_scales = integers(124, 129, 2, 64, 6, dtype=np.uint8)
    c = np.zeros((64, 64), np.float32)
    launch(scaled_matmul, 1, packed(a), a_scales, packed(b), b_scales, c, K=192, A_FORMAT=a_format)
    assert_close(c, scaled(a, a_scales) @ scaled(b, b_scales).T, 1e-3)
