import sys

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


@pytest.mark.parametrize(("size", "rows"), [(2, 0), (2, 1), (2, 7), (4, 5)])
def test_a_ring_is_filled_by_multicast(size, rows):
    x = integers((3, rows, 32))
    out = launched(clusters.ring.options(cluster=size)[3 * size, 64], (3, size, 32), x, rows, 0)
    assert_array_equal(out, x.sum(axis=1, keepdims=True).repeat(size, axis=1))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (1, "race", "shared memory of block 1, which may not have started"),
        (2, "race", "in block 1, which thread 0 initialises, with no cluster barrier between"),
        (3, "race", "in block 1: .* block 1 reads it and a TMA load by .* block 0 writes"),
        (4, "race", "block 1 arrives at an mbarrier of block 0, which may have ended"),
        (5, "race", "block 1 has this TMA load write to block 0, which may have ended"),
        (6, "bounds", "the mask 0b111, and its cluster's size is 2"),
    ],
)
def test_a_mistake_in_the_ring_is_reported(mistake, kind, words, where):
    if where == "cuda":
        pytest.skip("only the simulator sees it")
    with pytest.raises(pg.KernelError, match=words) as caught:
        launched(clusters.ring.options(cluster=2)[2, 64], 64, X, 5, mistake)
    assert caught.value.kind == kind and caught.value.quotes


def test_a_profile_samples_whole_clusters_and_counts_a_multicast_once(where, monkeypatch):
    if where == "cuda":
        pytest.skip("a profile is always simulated")
    monkeypatch.setattr(sys.modules[pg.profile.__module__], "_MOST_THREADS", 1)
    launch, x = clusters.ring.options(cluster=2)[40, 64], integers((20, 3, 32))
    profile = pg.profile(launch, np.zeros(40 * 32, np.int32), x, 3, 0)
    assert (profile.blocks_simulated, profile.blocks) == (16, 40)
    assert profile.global_load_bytes == x.nbytes


def test_threads_work_between_the_halves_of_the_barrier():
    out = launched(clusters.halves[4, 32], (4, 32), 0)
    assert_array_equal(out, 100 * (np.arange(4)[:, None] ^ 1) + np.arange(32))


@pytest.mark.parametrize(
    ("late", "words"),
    [(1, "no cluster barrier between"), (2, "has not arrived"), (3, "arrives .* again")],
)
def test_a_misuse_of_the_halves_is_reported(late, words, where):
    if where == "cuda":
        pytest.skip("only the simulator sees it")
    with pytest.raises(pg.KernelError, match=words):
        launched(clusters.halves[2, 32], 64, late)
