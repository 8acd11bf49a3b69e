"""`pg.fmin` and `pg.fmax`, in which a NaN loses to a number."""

import numpy as np
import pytest

import playground as pg
from tests.kit import apply, array


@pytest.mark.parametrize("dtype", [pg.bf16, pg.f32, pg.f64], ids=str)
def test_a_nan_loses(target, dtype):
    values = array([np.nan, -np.inf, -1, 0, 2, np.inf], dtype)
    a, b = np.repeat(values, 6), np.tile(values, 6)
    fused = pg.fuse(lambda a, b: (pg.fmin(a, b), pg.fmax(a, b)))(a, b)
    for name, on_tiles in zip(("fmin", "fmax"), fused, strict=True):
        expected = getattr(np, name)(a.astype(float), b.astype(float))
        np.testing.assert_array_equal(apply(getattr(pg, name), a, b, out=pg.f64), expected)
        np.testing.assert_array_equal(on_tiles.astype(float), expected)


def test_integers_and_compile_time_numbers():
    assert apply(lambda v: pg.fmin(v, 300) + pg.fmax(v, 3), array([1, 9], pg.u8)).tolist() == [
        4,
        18,
    ]
    assert pg.fmin(np.nan, 2.0) == pg.fmax(2.0, np.nan) == pg.fmax(1, 2) == 2
