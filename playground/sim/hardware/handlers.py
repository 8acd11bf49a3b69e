"""The ops of tensor cores and asynchronous copies, in the two tables that steps.py takes."""

from __future__ import annotations

from collections.abc import Callable

from playground.sim.batch import Batch
from playground.sim.hardware import (
    cluster_barrier,
    clusters,
    collectives,
    copies,
    matrices,
    mbarriers,
    named_barriers,
    scaled_mma,
    tcgen05,
    tensor_memory,
    tensor_moves,
    tma,
    wgmma,
    wmma,
)
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value

Handler = Callable[[Instruction, Batch, Group], Value]


def do_nothing(instruction: Instruction, batch: Batch, group: Group) -> None:
    """The handler of a hint or a fence that has no effect on a simulation."""


def _cluster_register(name: str) -> Handler:
    return lambda instruction, batch, group: clusters.read_register(name, batch)


_ALIGNED: dict[str, Handler] = {
    "nvvm.ldmatrix": matrices.load,
    "nvvm.stmatrix": matrices.store,
    "movmatrix": matrices.transpose,
    "nvvm.mma.sync": matrices.multiply,
    "nvvm.mma.block_scale": scaled_mma.multiply,
    "nvvm.wmma.load": wmma.load,
    "nvvm.wmma.store": wmma.store,
    "nvvm.wmma.mma": wmma.multiply,
    "tensormap.cp_fenceproxy": tma.publish_map,
    "nvvm.setmaxregister": do_nothing,
    "nvvm.wgmma.fence.aligned": wgmma.fence,
    "nvvm.wgmma.mma_async": wgmma.multiply,
    "nvvm.wgmma.commit.group.sync.aligned": wgmma.commit,
    "nvvm.wgmma.wait.group.sync.aligned": wgmma.wait,
    "tcgen05.alloc": tensor_memory.allocate,
    "tcgen05.dealloc": tensor_memory.deallocate,
    "tcgen05.relinquish_alloc_permit": tensor_memory.relinquish,
    "tcgen05.ld": tensor_moves.load,
    "tcgen05.st": tensor_moves.store,
    "tcgen05.wait": tensor_moves.wait,
}
SYNC_OPS: dict[str, Handler] = {
    **dict.fromkeys(_ALIGNED, collectives.all_arrived),
    "nvvm.elect.sync": collectives.may_elect,
    "nvvm.barrier.arrive": collectives.warp_arrived,
    "nvvm.barrier": named_barriers.may_pass,
    "nvvm.cluster.arrive": cluster_barrier.may_arrive,
    "nvvm.cluster.wait": cluster_barrier.may_pass,
    "nvvm.mbarrier.try_wait.parity": mbarriers.may_pass,
}
HANDLERS: dict[str, Handler] = {
    **_ALIGNED,
    "tcgen05.mma": tcgen05.multiply,
    "tcgen05.cp": tcgen05.copy,
    "tcgen05.commit": tcgen05.commit,
    "tcgen05.fence": do_nothing,
    "nvvm.convert.float.to.tf32": matrices.to_tf32,
    "cp.async.fetch": copies.fetch,
    "nvvm.cp.async.shared.global": copies.start,
    "nvvm.cp.async.commit.group": copies.commit,
    "nvvm.cp.async.wait.group": copies.wait,
    "nvvm.elect.sync": collectives.elect,
    "nvvm.mapa": clusters.map_address,
    "getctarank": clusters.rank_of_address,
    "is_explicit_cluster": clusters.is_explicit,
    "nvvm.cluster.arrive": cluster_barrier.arrive,
    "nvvm.cluster.wait": cluster_barrier.wait,
    **{f"nvvm.read.ptx.sreg.{name}": _cluster_register(name) for name in clusters.REGISTERS},
    "nvvm.barrier.arrive": named_barriers.arrive,
    "nvvm.barrier": named_barriers.leave,
    "nvvm.mbarrier.init": mbarriers.init,
    "nvvm.mbarrier.inval": mbarriers.invalidate,
    "nvvm.mbarrier.arrive": mbarriers.arrive,
    "nvvm.mbarrier.arrive.expect_tx": mbarriers.expect,
    "nvvm.mbarrier.expect_tx": mbarriers.expect,
    "nvvm.mbarrier.complete_tx": mbarriers.complete,
    "nvvm.mbarrier.try_wait.parity": mbarriers.wait,
    "nvvm.mbarrier.test.wait": mbarriers.test,
    "nvvm.cp.async.mbarrier.arrive": mbarriers.track_copies,
    "nvvm.fence.mbarrier.init": do_nothing,
    "nvvm.cp.async.bulk.tensor.shared.cluster.global": tma.load,
    "nvvm.cp.async.bulk.tensor.global.shared.cta": tma.store,
    "nvvm.cp.async.bulk.shared.cluster.global": tma.load,
    "nvvm.cp.async.bulk.global.shared.cta": tma.store,
    "nvvm.cp.async.bulk.commit.group": tma.commit,
    "nvvm.cp.async.bulk.wait_group": tma.wait,
    "nvvm.fence.proxy": tma.proxy_fence,
    "nvvm.prefetch": do_nothing,
}
