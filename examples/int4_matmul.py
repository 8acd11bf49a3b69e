"""A matmul of f16 activations by 4-bit weights, as in GPTQ and AWQ.

Generating one token reads every weight once, so its time is set by their bytes. Here each weight is
an integer from 0 to 15, and two share a byte. A group of 64 weights along K has a scale and a zero
point, and a weight stands for (integer - zero point) * scale.

The kernel unpacks a tile of weights to f16 just before the dot, so that the wide form is never in
global memory.
"""

import numpy as np

import playground as pg

GROUP = 64


@pg.tile_kernel
def int4_matmul(x, packed, scales, zero_points, y, BM: pg.Const[int], BN: pg.Const[int]):
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((BM, BN))
    for k in range(pg.cdiv(x.shape[1], GROUP)):
        pairs = pg.load(packed, (j, k), (BN, GROUP // 2))
        # Along a new axis, shift by 0 and by 4. The reshape then puts the two side by side.
        integers = (pairs[:, :, None] >> 4 * pg.arange(2, dtype=pg.u8)) & 15
        centred = integers.reshape(BN, GROUP).astype(pg.f16) - pg.load(zero_points, (j, k), (BN, 1))
        weights = centred * pg.load(scales, (j, k), (BN, 1))
        acc = pg.dot(pg.load(x, (i, k), (BM, GROUP)), weights.T, acc)
    pg.store(y, (i, j), acc)


def quantize(weights):
    """Weights of shape (N, K) as groups of integers, and each group's scale and zero point."""
    groups = weights.reshape(len(weights), -1, GROUP)
    low, high = groups.min(axis=2), groups.max(axis=2)
    scales = ((high - low) / 15).astype(np.float16)
    zero_points = np.rint(-low / scales).astype(np.float16)
    integers = np.rint(groups / scales[..., None] + zero_points[..., None]).clip(0, 15)
    return integers.astype(np.uint8), scales, zero_points


def main():
    rng = np.random.default_rng(0)
    m, n, k = 19, 40, 3 * GROUP
    x, weights = rng.standard_normal((m, k)).astype(np.float16), rng.standard_normal((n, k))
    integers, scales, zero_points = quantize(weights)
    packed = (integers[..., 0::2] | integers[..., 1::2] << 4).reshape(n, k // 2)
    y = np.empty((m, n), np.float32)

    int4_matmul[pg.cdiv(m, 16), pg.cdiv(n, 32)](x, packed, scales, zero_points, y, 16, 32)

    restored = ((integers - zero_points[..., None]) * scales[..., None]).reshape(n, k)
    np.testing.assert_allclose(restored, weights, atol=0.6 * scales.max())
    np.testing.assert_allclose(y, x.astype(float) @ restored.astype(float).T, atol=1e-3)


if __name__ == "__main__":
    main()
