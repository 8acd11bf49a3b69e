"""Block-scaled products, and batches of products."""

import re

import ml_dtypes
import numpy as np
import pytest

import playground as pg

FP4 = np.dtype(ml_dtypes.float4_e2m1fn)


def packed(matrix):
    """FP4 goes two to a byte, along the last axis."""
    if matrix.dtype != FP4:
        return matrix
    codes = matrix.view(np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


def scaled(matrix, scales):
    factors = scales.view(ml_dtypes.float8_e8m0fnu).astype(float)
    return matrix.astype(float) * factors.repeat(32, axis=1)


@pg.tile_kernel
def scaled_product(a, a_scale, b, b_scale, c, shapes: pg.Const):
    arrays = a, a_scale, b, b_scale, c
    tiles = [pg.load(x, (0, 0), shape) for x, shape in zip(arrays, shapes, strict=True)]
    pg.store(c, (0, 0), pg.dot_scaled(*tiles))


def multiply(a, a_scale, b, b_scale, c):
    """`b` is given as (N, K)."""
    arrays = packed(a), a_scale, packed(b).T.copy(), b_scale, c
    scaled_product[1](*arrays, tuple(x.shape for x in arrays))
    return c


@pytest.mark.parametrize(("left", "right"), [(pg.f8e4m3, FP4), (FP4, pg.f8e5m2)], ids=str)
def test_dot_scaled_agrees_with_ml_dtypes(target, left, right):
    rng = np.random.default_rng(0)
    a, b = (3 * rng.normal(size=(32, 64))).astype(left), rng.normal(0, 3, (16, 64)).astype(right)
    a_scale, b_scale = (rng.integers(124, 129, (len(x), 2), np.uint8) for x in (a, b))
    got = multiply(a, a_scale, b, b_scale, np.ones((32, 16), np.float32))
    np.testing.assert_allclose(got, scaled(a, a_scale) @ scaled(b, b_scale).T + 1, atol=1e-3)


@pytest.mark.parametrize("where", ["cpu", "sim", "ptx:sm_89"])
def test_every_fp4_number_and_the_extreme_scales(where):
    a = np.arange(16, dtype=np.uint8).repeat(32).reshape(16, 32).view(FP4)
    b = np.eye(8, 32).astype(pg.bf16)
    a_scale = np.full((16, 1), 126, np.uint8)
    b_scale = np.array([0, 1, 2, 127, 200, 253, 254, 255], np.uint8)[:, None]
    b[6] /= 2  # The product must fit in an f32.
    with pg.use(where):
        got = multiply(a, a_scale, b, b_scale, np.zeros((16, 8), np.float32))
    np.testing.assert_array_equal(got, scaled(a, a_scale) @ scaled(b, b_scale).T)


def test_an_operand_needs_no_scale():
    @pg.tile_kernel
    def product(c):
        a, b = pg.full((4, 32), 1.5, pg.bf16), pg.full((16, 4), 0x72, pg.u8)  # 1 and then 6.
        pg.store(c, (0, 0), pg.dot_scaled(a, None, b, pg.full((4, 1), 128, pg.u8)))

    product.on("cpu")[1](c := np.zeros((4, 4), np.float32))
    assert (c == 1.5 * 16 * 7 * 2).all()


def fp8(*shape):
    return pg.zeros(shape, pg.f8e4m3)


def u8(*shape):
    return pg.zeros(shape, pg.u8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: pg.dot_scaled(pg.zeros((4, 32)), None, fp8(32, 4), None), "dtype f32 as `a`"),
        (lambda: pg.dot_scaled(fp8(4, 32), None, fp8(32), None), "shape (32,) and dtype f8e4m3"),
        (lambda: pg.dot_scaled(fp8(4, 32), None, u8(32, 4), None), "32 and 64 numbers along K"),
        (lambda: pg.dot_scaled(fp8(4, 16), u8(4, 1), fp8(16, 4), None), "hold only 16"),
        (lambda: pg.dot_scaled(fp8(4, 64), None, fp8(64, 8), u8(2, 8)), "u8 tile of shape (8, 2)"),
        (lambda: pg.dot_scaled(fp8(4, 32), fp8(4, 1), fp8(32, 4), None), "pass a u8 tile"),
        (lambda: pg.dot_scaled(fp8(4, 32), 2.0, fp8(32, 4), None), "`a_scale` needs a tile"),
        (lambda: fp8(2, 4, 8) @ fp8(4, 8, 4), "shapes (2, 4, 8) and (4, 8, 4)"),
        (lambda: fp8(2, 2, 4, 8) @ fp8(8, 4), "(B, M, K) and (B, K, N)"),
        (lambda: pg.dot(fp8(2, 4, 8), fp8(2, 8, 4), pg.zeros((4, 4))), "gives (2, 4, 4)"),
    ],
)
def test_a_mistake_is_reported_on_its_line(mistake, message):
    @pg.tile_kernel
    def wrong():
        mistake()

    with pytest.raises(pg.CompileError, match=re.escape(message)) as caught:
        wrong.compile(target="cpu")
    assert "(lambda: " in str(caught.value)


@pg.tile_kernel
def batched(a, b, c, shapes: pg.Const):
    left, right = (
        pg.load(x, (0,) * x.ndim, shape) for x, shape in zip((a, b), shapes[:2], strict=True)
    )
    acc = pg.load(c, (0, 0, 0), shapes[2])
    pg.store(c, (0, 0, 0), pg.dot(left, right, acc) + left @ right)


def check_batch(left, right, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in (left, right))
    product = a.astype(float) @ b.astype(float)
    c = rng.integers(-4, 5, product.shape).astype(np.int32 if dtype is pg.i8 else np.float32)
    expected = c + 2 * product
    batched[1](a, b, c, (a.shape, b.shape, c.shape))
    np.testing.assert_array_equal(c, expected)


def test_a_batch_of_products(target):
    check_batch((2, 32, 16), (2, 16, 8), pg.f16)


@pytest.mark.parametrize("where", ["cpu", "sim:sm_89"])
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((4, 2, 8), (8, 4), pg.f32),
        ((2, 8), (4, 8, 1), pg.i8),
        ((1, 16, 32), (2, 32, 8), pg.f8e4m3),
        ((2, 8), (1, 8, 2), pg.f32),
    ],
    ids=str,
)
def test_a_batch_broadcasts_as_in_numpy(where, left, right, dtype):
    with pg.use(where):
        check_batch(left, right, dtype)
