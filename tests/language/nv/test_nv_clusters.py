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


@pytest.fixture(params=["sim:sm_90", "ptx:sm_90", pytest.param("cuda", marks=pytest.mark.gpu)])
def also_on_a_gpu(request):
    if selection.parse(request.param).chip.capability < 90:
        pytest.skip("needs sm_90")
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


def test_a_cluster_knows_its_place_in_the_grid(also_on_a_gpu):
    @pg.kernel(cluster=(2, 3))
    def places(out):
        own = out[pg.block_id(1), pg.block_id(0)]
        own[0], own[1], own[2] = nv.clusterid(), nv.clusterid(1), nv.clusterid(2)
        own[3], own[4] = nv.nclusterid(), nv.nclusterid(1)

    places[(6, 6), 1](out := np.zeros((6, 6, 5), np.int32))
    y, x = np.indices((6, 6))
    expected = np.broadcast_arrays(x // 2, y // 3, 0, 3, 2)
    np.testing.assert_array_equal(out, np.stack(expected, axis=-1))


@pg.kernel
def ring(x, out, mistake):
    """Each block sums the rows of `x`. The blocks take turns to multicast one to them all."""
    rows, slots = nv.tensor_map(x, (1, 32)), pg.shared((2, 32), pg.i32)
    full, empty = pg.shared(2, pg.u64), pg.shared(2, pg.u64)
    t, rank, size = pg.thread_id(), nv.cluster_ctarank(), nv.cluster_nctarank()
    if t < 2:
        nv.mbarrier_init(nv.pointer(full, t), 1)
        nv.mbarrier_init(nv.pointer(empty, t), 32 * (1 if mistake == 1 else size))
    nv.barrier_cluster()
    if t == 32:
        for i in range(len(x)):
            nv.mbarrier_wait(nv.pointer(empty, i % 2), (i // 2 + 1) % 2)
            nv.mbarrier_arrive_expect_tx(ready := nv.pointer(full, i % 2), rows.nbytes)
            if i % size == rank:
                mask = (1 << size) - 1 + (mistake == 3)
                nv.tma_load(nv.pointer(slots, i % 2), rows, (i, 0), ready, multicast=mask)
    elif t < 32:
        total = 0
        for i in range(len(x)):
            nv.mbarrier_wait(nv.pointer(full, i % 2), i // 2 % 2)
            total += slots[i % 2, t]
            for other in range(size):
                if mistake != 1 or other == rank:
                    nv.mbarrier_arrive(nv.pointer(empty, i % 2), rank=other)
        out[pg.block_id(), t] = total
    if mistake != 2:
        nv.barrier_cluster()


def ring_sums(size, rows, mistake=0):
    x = np.arange(32 * rows, dtype=np.int32).reshape(rows, 32)
    ring.options(cluster=size)[2 * size, 64](x, out := np.zeros((2 * size, 32), np.int32), mistake)
    return x, out


@pytest.mark.parametrize(("size", "rows"), [(2, 2), (2, 7), (3, 8)])
def test_a_multicast_fills_a_ring_in_every_block(also_on_a_gpu, size, rows):
    x, out = ring_sums(size, rows)
    np.testing.assert_array_equal(out, np.broadcast_to(x.sum(axis=0), out.shape))


def test_the_ring_assembles_and_reads_each_row_once_for_its_cluster():
    x, out = np.ones((6, 32), np.int32), np.zeros((4, 32), np.int32)
    assert_assembles_quietly(ring.compile(x, out, 0, target="sm_90"))
    launch = ring.options(cluster=2)[4, 64]
    assert pg.profile(launch, x, out, 0).global_load_bytes == 2 * x.nbytes


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (1, "race", "must wait until that block has finished with the slot"),
        (2, "race", "arrives at an mbarrier of block 0, which may have ended"),
        (3, "bounds", "mask of nv.tma_load is 4, and the cluster's size is 2"),
    ],
)
def test_a_mistake_in_the_ring_is_reported(hopper, mistake, kind, words):
    with pytest.raises(pg.KernelError, match=words) as caught:
        ring_sums(2, 7, mistake)
    assert caught.value.kind == kind and caught.value.quotes


@pg.kernel(cluster=2)
def hand_over(out, waits):
    """Each block sends a row to the other, and its mbarrier stands in for the last barrier."""
    inbox, sent = pg.shared(32, pg.i32), nv.pointer(pg.shared(1, pg.u64))
    t, other = pg.thread_id(), 1 - nv.cluster_ctarank()
    if t == 0:
        nv.mbarrier_init(sent, 32)
    nv.barrier_cluster_arrive()
    value = pg.global_id()
    nv.barrier_cluster_wait()
    nv.mapa(inbox, other)[t] = value
    nv.fence_cluster()
    nv.mbarrier_arrive(sent, rank=other)
    if waits:
        nv.mbarrier_wait(sent, 0)
        nv.fence_cluster()
    out[pg.global_id()] = inbox[t]


def test_an_mbarrier_hands_data_to_another_block(also_on_a_gpu):
    hand_over[4, 32](out := np.zeros(128, np.int32), True)
    np.testing.assert_array_equal(out, np.arange(128) ^ 32)
    assert "fence.acq_rel.cluster" in hand_over.compile(out, True, target="sm_90").ptx


def test_data_that_is_read_before_the_wait_is_a_race(hopper):
    with pytest.raises(pg.KernelError, match="different blocks of a cluster"):
        hand_over[2, 32](np.zeros(64, np.int32), False)


def test_a_multicast_fills_a_buffer_that_shares_no_bytes_with_an_earlier_one():
    @pg.kernel
    def two_buffers(x):
        early, late, full = pg.shared(32), pg.shared(32), nv.pointer(pg.shared(16, pg.u64))
        early[0] = x[0]
        pg.barrier()
        nv.tma_load(nv.pointer(late), nv.tensor_map(x, 32), 0, full, multicast=1)

    compiled = two_buffers.compile(np.zeros(32, np.float32), target="sm_90")
    assert compiled.resources.shared_bytes == 3 * 128


def load_with(x, mask):
    tile, full = nv.pointer(pg.shared(32)), nv.pointer(pg.shared(1, pg.u64))
    nv.tma_load(tile, nv.tensor_map(x, 32), 0, full, multicast=mask)


@pytest.mark.parametrize(
    ("body", "chip", "words"),
    [
        (lambda x: load_with(x, 0), "sm_90", "multicast mask of nv.tma_load is 0"),
        (lambda x: load_with(x, 0.5), "sm_90", "multicast mask"),
        (lambda x: load_with(x, True), "sm_90", "multicast mask of nv.tma_load is True"),
        (lambda x: nv.mbarrier_arrive(nv.pointer(pg.shared(1, pg.u64)), -1), "sm_90", "rank -1"),
        (lambda x: nv.clusterid(3), "sm_90", "the axis of nv.clusterid"),
        (lambda x: nv.barrier_cluster_arrive(), "sm_80", "came with sm_90"),
        (lambda x: nv.fence_cluster(), "sm_89", "came with sm_90"),
    ],
)
def test_the_compiler_refuses(body, chip, words):
    @pg.kernel
    def kernel(x):
        body(x)

    with pytest.raises(pg.CompileError, match=words):
        kernel.compile(np.zeros(32, np.float32), target=chip)


def test_a_multicast_that_could_count_in_an_earlier_phase_is_a_race(hopper):
    @pg.kernel(cluster=2)
    def too_eager(x):
        row, tiles = nv.tensor_map(x, 32), pg.shared((2, 32))
        full = nv.pointer(pg.shared(1, pg.u64))
        nv.mbarrier_init(full, 1)
        nv.barrier_cluster()
        for phase in range(2):
            nv.mbarrier_arrive_expect_tx(full, row.nbytes)
            if nv.cluster_ctarank() == 0:
                nv.tma_load(nv.pointer(tiles, phase), row, 0, full, multicast=0b11)
            nv.mbarrier_wait(full, phase)

    with pytest.raises(pg.KernelError, match="in block 1 with nothing to say that its phase 0"):
        too_eager[2, 1](np.zeros(32, np.float32))


def test_a_remote_arrival_is_a_link_in_a_chain_of_atomics(hopper):
    @pg.kernel(cluster=2)
    def relay(x, flag, waits):
        """Block 1 tells block 0 by an mbarrier, and that tells the next cluster by a flag."""
        written = nv.pointer(pg.shared(1, pg.u64))
        nv.mbarrier_init(written, 1)
        nv.barrier_cluster()
        if pg.block_id() == 1:
            x[0] = 7
            nv.fence_cluster()
            nv.mbarrier_arrive(written, rank=0)
        elif pg.block_id() == 0:
            if waits:
                nv.mbarrier_wait(written, 0)
            pg.atomic_add(flag, 0, 1)
        elif pg.block_id() == 2:
            while pg.atomic_add(flag, 0, 0) == 0:
                pass
            x[1] = x[0]
        nv.barrier_cluster()

    relay[4, 1](x := np.zeros(2, np.int32), np.zeros(1, np.int32), True)
    assert x.tolist() == [7, 7]
    with pytest.raises(pg.KernelError, match=r"race on x\[0\]"):
        relay[4, 1](np.zeros(2, np.int32), np.zeros(1, np.int32), False)


def test_each_block_of_a_cluster_can_use_a_named_barrier_again(also_on_a_gpu):
    @pg.kernel(cluster=2)
    def rotate(out):
        numbers, t = pg.shared(64, pg.i32), pg.thread_id()
        numbers[t] = t
        nv.bar_sync(1, 64)
        other = numbers[63 - t]
        nv.bar_sync(1, 64)
        numbers[t] = other
        out[pg.block_id(), t] = numbers[t]

    rotate[2, 64](out := np.zeros((2, 64), np.int32))
    assert (out == np.arange(64)[::-1]).all()
