"""A block-scaled FP8 matmul, in the MXFP8 format of the OCP microscaling specification.

An f8e4m3 spans only 2**-9 to 448. So each block of 32 numbers along K is divided by a power of two
that brings its largest number near the top of that range, and the power is kept in one more byte.
A large number then costs precision only in its own block.

One kernel quantizes a matrix, and the other multiplies two such matrices with `pg.dot_scaled`.
"""

import numpy as np

import playground as pg

BLOCK = 32
TOP_EXPONENT = 8  # That of 448, which is 1.75 * 2**8.


@pg.tile_kernel
def quantize(x, numbers, scales, ROWS: pg.Const[int]):
    place = pg.block_id(0), pg.block_id(1)
    values = pg.load(x, place, (ROWS, BLOCK))
    # Bits 23 to 30 of an f32 are its exponent plus 127, which is just how a scale is stored.
    exponents = pg.max(abs(values), axis=1, keepdims=True).view(pg.i32) >> 23
    scale = pg.maximum(exponents - TOP_EXPONENT, 0)
    reciprocal = ((254 - scale) << 23).view(pg.f32)
    pg.store(numbers, place, values * reciprocal)  # The store rounds, and saturates at 448.
    pg.store(scales, place, scale)


@pg.tile_kernel
def matmul(a, a_scales, b, b_scales, c, TILE: pg.Const[int], BK: pg.Const[int]):
    """`b` is stored as (N, K), as a layer's weights are."""
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((TILE, TILE))
    for k in range(pg.cdiv(a.shape[1], BK)):
        left, right = pg.load(a, (i, k), (TILE, BK)), pg.load(b, (j, k), (TILE, BK))
        left_scales = pg.load(a_scales, (i, k), (TILE, BK // BLOCK))
        right_scales = pg.load(b_scales, (j, k), (TILE, BK // BLOCK))
        acc = pg.dot_scaled(left, left_scales, right.T, right_scales, acc)
    pg.store(c, (i, j), acc)


def to_mxfp8(x):
    blocks = pg.cdiv(x.shape[1], BLOCK)
    numbers, scales = np.empty(x.shape, pg.f8e4m3), np.empty((len(x), blocks), np.uint8)
    quantize[pg.cdiv(len(x), 32), blocks](x, numbers, scales, 32)
    return numbers, scales


def from_mxfp8(numbers, scales):
    factors = 2.0 ** (scales.repeat(BLOCK, axis=1) - 127.0)
    return numbers.astype(float) * factors[:, : numbers.shape[1]]


def main():
    rng = np.random.default_rng(0)
    m, n, k = 37, 20, 144
    a, b = (rng.standard_normal((rows, k), np.float32) for rows in (m, n))
    a[:, :BLOCK] *= 1e4  # With no scales these would saturate, and those of `b` would become 0.
    b[:, :BLOCK] *= 1e-4
    left, right, c = to_mxfp8(a), to_mxfp8(b), np.empty((m, n), np.float32)

    matmul[pg.cdiv(m, 32), pg.cdiv(n, 32)](*left, *right, c, 32, 64)

    np.testing.assert_allclose(c, from_mxfp8(*left) @ from_mxfp8(*right).T, atol=1e-3)
    exact = a.astype(float) @ b.astype(float).T
    np.testing.assert_array_less(np.linalg.norm(c - exact), 0.06 * np.linalg.norm(exact))


if __name__ == "__main__":
    main()
