"""Dropout, forward and backward, with no mask in memory.

In training, dropout sets a random share of the values to zero, and scales the rest up so that the
mean stays the same. The backward pass must drop the same elements. `pg.rand` is a function of a
seed and a counter alone, so with each element's index as its counter, the seed is all that has to
be saved. The result does not depend on the size of the tiles, or on the target.
"""

import numpy as np

import playground as pg


@pg.tile_kernel
def dropout(x, out, share, seed, SIZE: pg.Const[int] = 256):
    block = pg.block_id()
    keep = pg.rand(seed, block * SIZE + pg.arange(SIZE)) >= share
    pg.store(out, (block,), pg.where(keep, pg.load(x, (block,), (SIZE,)) / (1 - share), 0))


def main():
    size, share, seed = 1000, 0.25, 2**40 + 7
    x, dy = np.random.default_rng(0).standard_normal((2, size), np.float32)
    y, dx = np.empty_like(x), np.empty_like(x)

    dropout[pg.cdiv(size, 256)](x, y, share, seed)
    # The backward pass is the same kernel, on the gradient. Here it even uses other tiles.
    dropout[pg.cdiv(size, 128)](dy, dx, share, seed, 128)

    keep = np.array([pg.rand(seed, i) >= share for i in range(size)])  # It works on the host too.
    np.testing.assert_allclose(keep.mean(), 1 - share, atol=0.05)
    np.testing.assert_allclose(y, np.where(keep, x / (1 - share), 0), rtol=1e-6)
    np.testing.assert_allclose(dx, np.where(keep, dy / (1 - share), 0), rtol=1e-6)


if __name__ == "__main__":
    main()
