"""Random numbers on the CPU.

Our kernels use all the cores, and NumPy's generator uses one.
"""

import harness
import numpy as np

import playground as pg

TILE = 4096


@pg.tile_kernel
def fill(draw: pg.Const, seed, out):
    block = pg.block_id()
    pg.store(out, (block,), draw(seed, block * TILE + pg.arange(TILE)))


def filling():
    ours, theirs = np.zeros((2, harness.size(2**24, smoke=2**16)), np.float32)
    generator = np.random.Generator(np.random.Philox())
    launch = fill[pg.cdiv(len(ours), TILE)]
    yield harness.compare(
        "`pg.rand`, 16M f32",
        lambda: launch(pg.rand, 7, ours),
        {"NumPy's Philox": lambda: generator.random(dtype=np.float32, out=theirs)},
        bar=2.0,
        rounds=15,
    )
    np.testing.assert_allclose([ours.mean(), ours.var()], [1 / 2, 1 / 12], atol=0.02)
    yield harness.compare(
        "`pg.randn`, 16M f32",
        lambda: launch(pg.randn, 7, ours),
        {"NumPy's Philox": lambda: generator.standard_normal(dtype=np.float32, out=theirs)},
        rounds=15,
    )
    np.testing.assert_allclose([ours.mean(), ours.var()], [0, 1], atol=0.02)


if __name__ == "__main__":
    with pg.use("cpu"):
        harness.main(filling)
