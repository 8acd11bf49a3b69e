"""Tensor descriptors, which are TMA on sm_90, and warp specialisation."""

import numpy as np
import pytest

from tests.ptx.triton.launcher import Descriptor, assert_close, normal, tl, triton


@triton.jit
def product_tile(a, b, i, j, k, SPECIALIZE: tl.constexpr):
    BM: tl.constexpr = a.block_shape[0]
    BN: tl.constexpr = b.block_shape[0]
    total = tl.zeros((BM, BN), tl.float32)
    for start in tl.range(0, k, a.block_shape[1], warp_specialize=SPECIALIZE):
        total = tl.dot(a.load([i, start]), b.load([j, start]).T, total)
    return total.to(tl.float16)


@triton.jit
def matmul(a, b, c, k, SPECIALIZE: tl.constexpr):
    i, j = tl.program_id(0) * c.block_shape[0], tl.program_id(1) * c.block_shape[1]
    c.store([i, j], product_tile(a, b, i, j, k, SPECIALIZE))


@triton.jit
def persistent_matmul(a, b, c, m, n, k, SPECIALIZE: tl.constexpr):
    """If the blocks of `c` are half as wide as a tile, each half is stored on its own."""
    BM: tl.constexpr = a.block_shape[0]
    BN: tl.constexpr = b.block_shape[0]
    across = tl.cdiv(n, BN)
    tiles, step = tl.cdiv(m, BM) * across, tl.num_programs(0)
    for tile in tl.range(
        tl.program_id(0), tiles, step, flatten=not SPECIALIZE, warp_specialize=SPECIALIZE
    ):
        i, j = tile // across * BM, tile % across * BN
        total = product_tile(a, b, i, j, k, False)
        if c.block_shape[1] == BN:
            c.store([i, j], total)
        else:
            left, right = total.reshape(BM, 2, BN // 2).permute(0, 2, 1).split()
            c.store([i, j], left)
            c.store([i, j + BN // 2], right)


@triton.jit
def matmul_that_makes_descriptors(a, b, c, m, n, k, BM: tl.constexpr, SPECIALIZE: tl.constexpr):
    a = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BM, 32])
    b = tl.make_tensor_descriptor(b, [n, k], [k, 1], [64, 32])
    c = tl.make_tensor_descriptor(c, [m, n], [n, 1], [BM, 64])
    persistent_matmul(a, b, c, m, n, k, SPECIALIZE)


M, N, K = 200, 144, 272  # No tile divides these.


@pytest.fixture
def matrices():
    """A, the transpose of B, and C."""
    a, b = normal(M, K, dtype=np.float16), normal(N, K, dtype=np.float16)
    return a, b, np.zeros((M, N), np.float16)


def check_product(a, b, c):
    assert_close(c, a.astype(np.float64) @ b.T, 1e-3)


# With the host's descriptors, Triton 3.9 fails to specialise warps for more than 64 rows.
@pytest.mark.parametrize(
    ("rows", "depth", "specialize"), [(128, 16, False), (128, 64, False), (64, 64, True)]
)
def test_matmul(hopper, matrices, rows, depth, specialize):
    descriptors = map(Descriptor, matrices, [(rows, depth), (64, depth), (rows, 64)])
    ptx = hopper(matmul, (triton.cdiv(M, rows), 3), *descriptors, K, SPECIALIZE=specialize)
    check_product(*matrices)
    assert "cp.async.bulk.tensor" in ptx and ("setmaxnreg" in ptx) == specialize


@pytest.mark.parametrize(("width", "specialize"), [(64, False), (32, False), (64, True)])
def test_persistent_matmul(hopper, matrices, width, specialize):
    descriptors = map(Descriptor, matrices, [(64, 64), (64, 64), (64, width)])
    ptx = hopper(persistent_matmul, 5, *descriptors, M, N, K, SPECIALIZE=specialize)
    check_product(*matrices)
    assert "cp.async.bulk.tensor" in ptx and ("setmaxnreg" in ptx) == specialize


def test_descriptors_made_on_the_device(launch, matrices):
    ptx = launch(matmul_that_makes_descriptors, 5, *matrices, M, N, K, BM=64, SPECIALIZE=False)
    check_product(*matrices)
    assert ("tensormap.replace" in ptx) == (launch.capability == 90)


def test_descriptors_made_on_the_device_by_specialized_warps(hopper, matrices):
    ptx = hopper(matmul_that_makes_descriptors, 4, *matrices, M, N, K, BM=128, SPECIALIZE=True)
    check_product(*matrices)
    assert "setmaxnreg" in ptx


@triton.jit
def double_each_matrix(x, out, shapes, count):
    """The descriptors are made anew, in the same place, for each matrix."""
    start = 0
    for matrix in range(count):
        rows, width = tl.load(shapes + 2 * matrix), tl.load(shapes + 2 * matrix + 1)
        source = tl.make_tensor_descriptor(x + start, [rows, width], [width, 1], [16, 32])
        target = tl.make_tensor_descriptor(out + start, [rows, width], [width, 1], [16, 32])
        corner = [16 * tl.program_id(0), 0]
        target.store(corner, 2 * source.load(corner))
        start += rows * width


def test_a_descriptor_for_each_of_a_group(launch):
    shapes = np.array([(32, 32), (20, 8), (5, 28)], np.int32)
    x = normal(shapes.prod(axis=1).sum())
    out = np.zeros_like(x)
    launch(double_each_matrix, 2, x, out, shapes, 3)
    np.testing.assert_array_equal(out, 2 * x)


@triton.jit
def sum_slabs(x, out):
    slab = x.load([tl.program_id(0), 0, 0])
    out.atomic_add([0, 0], slab.reshape(out.block_shape))


def test_a_store_that_adds(hopper):
    x, out = normal(5, 12, 24), np.ones((12, 24), np.float32)
    ptx = hopper(sum_slabs, 5, Descriptor(x, (1, 16, 32)), Descriptor(out, (16, 32)))
    assert_close(out, 1 + x.sum(axis=0), 1e-5)
    assert "cp.reduce.async.bulk.tensor" in ptx
