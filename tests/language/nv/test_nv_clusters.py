"""Clusters in pg.nv, as written and as shipped."""

import numpy as np
import pytest

import playground as pg
from playground import nv
from playground.runtime import selection
from playground.runtime.specialization import Specialization
from tests.kit import ANY_GPU
from tests.language.nv.kit import assert_assembles_quietly


@pytest.fixture(params=["sim:sm_90", "ptx:sm_90"])
def hopper(request):
    with pg.use(request.param):
        yield


@pg.kernel(cluster=(2, 2))
def rotate(x, out, skip, step):
    """Each block writes its row to the next block of its cluster."""
    tile, t = pg.shared((2, 40), x.dtype), pg.thread_id()
    i, j = pg.block_id(1), pg.block_id(0)
    if skip != 0:
        nv.barrier_cluster()
    rank = nv.cluster_ctarank() + step
    nv.mapa(tile, rank % nv.cluster_nctarank() if step == 1 else rank)[1][39 - t] = x[i, j, t]
    if skip != 1:
        nv.barrier_cluster()
    else:
        pg.barrier()
    out[i, j, t] = tile[1, t]
    if skip == 2:
        out[i, j, t] = nv.mapa(tile, 0)[1, t]


def rotated(skip=-1, step=1, dtype=np.float16):
    x = np.arange(4 * 6 * 40).reshape(4, 6, 40).astype(dtype)
    rotate[(6, 4), 40](x, out := np.zeros_like(x), skip, step)
    return x, out


def test_a_block_writes_to_its_neighbours_shared_memory(hopper):
    def by_cluster(array):
        return array.reshape(2, 2, 3, 2, 40).swapaxes(1, 2).reshape(6, 4, 40)

    x, out = rotated()
    np.testing.assert_array_equal(by_cluster(out), np.roll(by_cluster(x), 1, axis=1)[..., ::-1])
    assert_assembles_quietly(rotate.compile(x, out, 0, 0, target="sm_90"))


@ANY_GPU
def test_the_driver_is_given_the_clusters_shape():
    if selection.parse("cuda").chip.capability < 90:
        pytest.skip("needs sm_90")
    with pg.use("cuda"):
        x, out = rotated()
    np.testing.assert_array_equal(out[0, 1], x[0, 0, ::-1])


@pytest.mark.parametrize(
    ("skip", "step", "kind", "words"),
    [
        (0, 1, "race", "may not have started"),
        (1, 1, "race", "different blocks of a cluster, with no cluster barrier"),
        (2, 1, "race", "may have ended"),
        (-1, 2, "bounds", "the rank 4, and the cluster's size is 4"),
    ],
)
def test_a_mistake_is_reported(hopper, skip, step, kind, words):
    with pytest.raises(pg.KernelError, match=words) as caught:
        rotated(skip, step)
    assert caught.value.kind == kind and caught.value.quotes


def test_the_barrier_orders_global_memory_only_within_a_cluster(hopper):
    @pg.kernel
    def swap(x, distance):
        value = x[pg.block_id() ^ distance]
        nv.barrier_cluster()
        x[pg.block_id()] = value

    swap.options(cluster=2)[4, 1](x := np.arange(4), 1)
    assert x.tolist() == [1, 0, 3, 2]
    with pytest.raises(pg.KernelError, match="different blocks, which run in any order"):
        swap.options(cluster=2)[4, 1](x, 2)


def test_an_atomic_hands_out_places_in_one_blocks_memory(hopper):
    @pg.kernel(cluster=8)
    def gather(out):
        count, ranks = pg.shared(1, pg.i32), pg.shared(8, pg.i32)
        count[0] = 0
        nv.barrier_cluster()
        nv.mapa(ranks, 0)[pg.atomic_add(nv.mapa(count, 0), 0, 1)] = nv.cluster_ctarank()
        nv.barrier_cluster()
        if nv.cluster_ctarank() == 0:
            for k in range(8):
                out[pg.block_id() + k] = ranks[k]

    gather[16, 1](out := np.zeros(16, np.int32))
    assert np.sort(out.reshape(2, 8)).tolist() == [list(range(8))] * 2
    assert_assembles_quietly(gather.compile(out, target="sm_90"))
    assert pg.profile(gather.on("cpu")[16, 1], out).atomics == 16


def test_a_thread_that_waits_elsewhere_is_named():
    @pg.kernel(cluster=2, target="sim:sm_90")
    def stuck():
        if pg.block_id() == 0:
            nv.barrier_cluster()

    with pytest.raises(pg.KernelError, match="block 1 never arrived at this cluster barrier"):
        stuck[2, 1]()


def test_a_buffer_that_other_blocks_reach_shares_no_bytes_with_an_earlier_one():
    @pg.kernel
    def two_buffers(x):
        early, late = pg.shared(4), pg.shared(4)
        early[0] = x[0]
        pg.barrier()
        nv.mapa(late, 1)[0] = x[0]

    assert two_buffers.compile(np.zeros(1), target="sm_90").resources.shared_bytes == 32


def test_a_bad_launch_or_buffer_is_refused():
    @pg.kernel(cluster=2)
    def nothing():
        pass

    @pg.kernel
    def of_a_slice():
        nv.mapa(pg.shared(8)[2:], 0)

    for launch, words in [
        (nothing.on("cpu")[2, 1], "cpu target has no clusters"),
        (nothing.on("sim:sm_80")[2, 1], "came with sm_90"),
        (nothing.on("sim:sm_90")[3, 1], "not made of whole clusters"),
        (nothing.options(cluster=(4, 4), target="sim:sm_90")[(4, 4), 1], "at most 8"),
    ]:
        with pytest.raises(pg.LaunchError, match=words):
            launch()
    with pytest.raises(pg.LaunchError, match="the cluster has 0 blocks"):
        nothing.options(cluster=0)
    with pytest.raises(pg.CompileError, match="needs a whole shared buffer"):
        of_a_slice.compile(target="sm_90")


def test_a_launch_has_the_clusters_that_a_pass_has_chosen(monkeypatch, hopper):
    build = Specialization.build

    def in_pairs(*args):
        built = build(*args)
        built.facts.target["cluster"] = [2, 1, 1]
        return built

    @pg.kernel
    def ranks(out):
        out[pg.block_id()] = nv.cluster_ctarank()

    monkeypatch.setattr(Specialization, "build", in_pairs)
    ranks[4, 1](out := np.zeros(4, np.int32))
    assert out.tolist() == [0, 1, 0, 1]
    with pytest.raises(pg.LaunchError, match="not made of whole clusters"):
        ranks[3, 1](out)
    with pytest.raises(pg.LaunchError, match=r"compiled for clusters of \(2, 1, 1\)"):
        ranks.options(cluster=4)[4, 1](out)
