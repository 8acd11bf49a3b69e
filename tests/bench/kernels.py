"""Kernels that these tests share, so that each is compiled once."""

import numpy as np

import playground as pg


@pg.kernel
def scale(x, out, STEP: pg.Const[int] = 1):
    """Right for a step of 1 or 2. A step of 3 skips elements, and one of 4 leaves the array."""
    for k in pg.static_range(min(STEP, 2)):
        i = pg.global_id() * STEP + k
        if i < len(x) or STEP == 4:
            out[i] = 2 * x[i]


def doubled(x, out):
    return 2 * x


def arrays(n=100):
    return np.arange(1, n + 1, dtype=np.float32), np.zeros(n, np.float32)


def grid(x, STEP, block):
    return pg.cdiv(len(x), STEP * block)
