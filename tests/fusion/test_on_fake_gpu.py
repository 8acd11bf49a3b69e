"""The host's side of a call on a GPU's arrays. The fake driver runs no kernel."""

import numpy as np
import pytest

import playground as pg
from tests.backends.nvidia.conftest import fake  # noqa: F401
from tests.fusion.helpers import normal

pytest.importorskip("cuda")


def test_views_and_temporaries_stay_on_the_gpu(fake):  # noqa: F811
    @pg.fuse(target="cuda")
    def function(x):
        return (x[2:] * 2)[1:] + 1

    seen = []
    fake.behaviour = lambda launch: seen.append([launch.integer(k) for k in range(4)])
    with pg.use("cuda"):
        x = pg.to_device(normal(100))
    assert len(function.compile(x).kernels) == 2
    pg.synchronize()
    assert seen == []

    result = function(x)
    pg.synchronize()
    source, target = (each.__cuda_array_interface__["data"][0] for each in (x, result))
    temporary = seen[0][0]
    assert seen == [[temporary, 98, source + 8, 98], [target, 97, temporary + 4, 97]]
    assert (result.shape, result.dtype) == ((97,), np.float32)
