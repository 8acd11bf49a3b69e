import numpy as np

import playground as pg
from tests.kit import apply


def test_a_lane_that_has_left_a_loop_does_not_divide_by_zero():
    def gcd(a, b):
        while b:
            a, b = b, a % b
        return a

    x = np.arange(1, 17, dtype=np.uint32) * 6
    with pg.use("cpu"):
        found = apply(gcd, x, x[::-1].copy(), out=pg.u32)
    np.testing.assert_array_equal(found, np.gcd(x, x[::-1]))
