import numpy as np
import pytest
from numpy.testing import assert_array_equal

import playground as pg
from tests.ptx.nvrtc.programs import Program, integers, launched

clusters = Program("clusters.cu", "-lineinfo", capability=90)
X = integers(8 * 64)


def test_positions():
    out = launched(clusters.positions.options(cluster=(2, 3))[(4, 6), 1], (6, 4, 8))
    y, x = np.indices((6, 4))
    expected = 2 * (y % 3) + x % 2, 6, x % 2, y % 3, x // 2, y // 3, 4, 4
    assert_array_equal(out, np.stack(np.broadcast_arrays(*expected), axis=-1))


def test_a_block_reads_its_neighbours_shared_memory():
    out = launched(clusters.rotate[8, 64], (2, 4, 64), X, 3)
    assert_array_equal(out, np.roll(X.reshape(2, 4, 64), -1, axis=1)[..., ::-1])


def test_atomics_on_distributed_shared_memory():
    x = integers(999, 0, 96)
    counts = launched(clusters.histogram.options(cluster=3)[6, 32], 96, x, len(x))
    assert_array_equal(counts, np.bincount(x, minlength=96))


@pytest.mark.parametrize(
    ("skip", "words"),
    [(0, "may not have started"), (1, "no cluster barrier between"), (2, "may have ended")],
)
def test_a_missing_cluster_barrier_is_a_race(skip, words, where):
    if where == "cuda":
        pytest.skip("only the simulator sees it")
    with pytest.raises(pg.KernelError, match=words) as caught:
        launched(clusters.rotate[8, 64], 8 * 64, X, skip)
    assert caught.value.kind == "race" and "cluster.sync()" in caught.value.fix


def test_the_launch_must_suit_the_kernels_own_cluster_shape(where):
    with pytest.raises(pg.LaunchError):
        launched(clusters.rotate[6, 64], 8 * 64, X, 3)
    with pytest.raises(pg.LaunchError):
        launched(clusters.rotate.options(cluster=2)[8, 64], 8 * 64, X, 3)
