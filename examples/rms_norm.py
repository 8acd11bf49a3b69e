"""RMSNorm, forward and backward: the normalisation in Llama and most later language models.

Each row is divided by its root mean square, and multiplied by a weight for each column. The forward
pass saves each row's scale, so that the backward pass need not find it again.

The weight's gradient is a sum over all rows. A block adds up its own rows in a tile, and the host
adds up the blocks, so the result does not depend on the order in which they run.
"""

import numpy as np

import playground as pg


@pg.tile_kernel
def forward(x, weight, y, scales, WIDTH: pg.Const[int], eps=1e-6):
    assert x.shape[1] <= WIDTH, "a row must fit in one tile"
    row = pg.block_id()
    values = pg.load(x, (row, 0), (1, WIDTH)).astype(pg.f32)  # Past the row's end it reads 0.
    scale = pg.rsqrt(pg.sum(values * values, axis=1) / x.shape[1] + eps)
    pg.store(scales, (row,), scale)
    pg.store(y, (row, 0), (values * scale * pg.load(weight, (0,), (WIDTH,))).astype(y.dtype))


@pg.tile_kernel
def backward(x, weight, scales, dy, dx, dweight_parts, WIDTH: pg.Const[int]):
    assert x.shape[1] <= WIDTH, "a row must fit in one tile"
    weights = pg.load(weight, (0,), (WIDTH,)).astype(pg.f32)
    dweight = pg.zeros((1, WIDTH))
    for row in range(pg.block_id(), len(x), pg.grid_dim()):
        normalised = pg.load(x, (row, 0), (1, WIDTH)).astype(pg.f32) * scales[row]
        incoming = pg.load(dy, (row, 0), (1, WIDTH)).astype(pg.f32)
        dweight += incoming * normalised
        weighted = incoming * weights
        # Scaling a row changes nothing, so the gradient has no part along the row itself.
        along = pg.sum(weighted * normalised) / x.shape[1]
        pg.store(dx, (row, 0), ((weighted - along * normalised) * scales[row]).astype(dx.dtype))
    pg.store(dweight_parts, (pg.block_id(), 0), dweight)


def reference(x, weight):
    return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight


def main():
    rng = np.random.default_rng(0)
    x, dy = rng.standard_normal((2, 11, 200), np.float32)
    weight = rng.standard_normal(200, np.float32)
    y, dx, scales = np.empty_like(x), np.empty_like(x), np.empty(len(x), np.float32)
    dweight_parts = np.empty((4, 200), np.float32)

    forward[len(x)](x, weight, y, scales, 256)
    backward[len(dweight_parts)](x, weight, scales, dy, dx, dweight_parts, 256)

    np.testing.assert_allclose(y, reference(x, weight), rtol=1e-5, atol=1e-6)
    # The gradients must predict how sum(y * dy) changes for a small step in a random direction.
    x_step, weight_step = (1e-6 * rng.standard_normal(each.shape) for each in (x, weight))
    change = reference(x + x_step, weight + weight_step) - reference(
        x - x_step, weight - weight_step
    )
    predicted = (dx * x_step).sum() + (dweight_parts.sum(axis=0) * weight_step).sum()
    np.testing.assert_allclose(predicted, (change * dy).sum() / 2, rtol=1e-4)


if __name__ == "__main__":
    main()
