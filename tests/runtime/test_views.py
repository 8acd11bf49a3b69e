import hypothesis
import numpy as np
from hypothesis import strategies as st

import playground as pg
from playground.ops._copy import copy_kernel
from playground.runtime import arrays
from playground.runtime.views import View

SHAPES = [(24,), (2, 12), (6, 1, 4), (2, 3, 4), (3, 8), (4, 3, 2), (1, 2, 2, 6)]


@hypothesis.settings(deadline=None, derandomize=True, database=None)
@hypothesis.given(st.permutations(range(3)), st.integers(0, 3), st.sampled_from(SHAPES))
def test_a_reshape_is_a_view_just_when_numpys_is(order, gapped, shape):
    sizes = [size * (1 + (axis == gapped)) for axis, size in enumerate((2, 3, 4))]
    x = np.arange(np.prod(sizes)).reshape(sizes)[:2, :3, :4]
    ours = View(arrays.from_numpy(x)).transpose(order).reshaped(shape)
    theirs = x.transpose(order).reshape(shape)
    assert (ours is not None) == np.shares_memory(x, theirs)
    if ours is not None:
        np.testing.assert_array_equal(ours.array.owner, theirs)


def test_the_copy_that_ops_use_on_a_gpu():
    x, out = np.arange(60.0).reshape(3, 4, 5).T[::-1], np.zeros((5, 4, 6), np.float32)
    copy_kernel.on("sim")[pg.cdiv(60, 32), 32](x, out[..., ::2])
    np.testing.assert_array_equal(out[..., ::2], x)
    assert not out[..., 1::2].any()
