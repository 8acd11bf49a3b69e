"""Clusters: a few blocks that run together, share a barrier, and reach each other's shared memory.

A batch holds whole clusters, each with its blocks side by side in the order of their ranks. An
address in another block's shared memory has that block's rank, plus 1, in bits 24 to 31.
"""

from __future__ import annotations

import math

import numpy as np

from playground.errors import KernelError
from playground.sim import diagnostics
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Geometry, Instruction
from playground.sim.values import Ints, Value

_RANK_SHIFT, _RANK_MASK = 24, 0xFF
# The ops that may be given an address in another block's shared memory.
_REMOTE_OPS = {
    *("llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"),
    *(f"nvvm.mbarrier.{op}" for op in ("arrive", "arrive.expect_tx", "expect_tx", "complete_tx")),
    *(f"nvvm.cp.async.bulk.{kind}shared.cluster.global" for kind in ("", "tensor.")),
}
REGISTERS = {
    *("cluster.ctarank", "cluster.nctarank"),
    *(f"cluster.{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"),
    *(f"{name}.{axis}" for name in ("clusterid", "nclusterid") for axis in "xyz"),
}


def blocks_of(clusters: Ints, geometry: Geometry) -> Ints:
    """The numbers of the blocks of these clusters, each cluster's in the order of their ranks."""
    grid, cluster = geometry.grid[::-1], geometry.cluster[::-1]
    corners = np.unravel_index(clusters, [n // side for n, side in zip(grid, cluster, strict=True)])
    ranks = np.unravel_index(np.arange(math.prod(cluster)), cluster)
    places = [c[:, None] * side + r for c, side, r in zip(corners, cluster, ranks, strict=True)]
    return np.asarray(np.ravel_multi_index(places, grid), np.int64).ravel()


def block_name(batch: Batch, slot: int) -> str:
    """A block's *slot* is its place in the batch."""
    return diagnostics.block_text(batch.simulation.geometry, int(batch.who[slot * batch.width]))


def _ranks(batch: Batch, lanes: Ints) -> Ints:
    found: Ints = lanes // batch.width % batch.cluster_size
    return found


def read_register(name: str, batch: Batch) -> Value:
    geometry, (register, _, part) = batch.simulation.geometry, name.rpartition(".")
    if part == "ctarank":
        return _ranks(batch, np.arange(batch.size)).astype(np.int32)
    if part == "nctarank":
        return np.int32(batch.cluster_size)
    axis = "xyz".index(part)
    side, block = geometry.cluster[axis], batch.special_register(f"ctaid.{part}")
    found = {
        "cluster.ctaid": block % side,
        "cluster.nctaid": np.int32(side),
        "clusterid": block // side,
        "nclusterid": np.int32(geometry.grid[axis] // side),
    }
    return found[register]


def is_explicit(instruction: Instruction, batch: Batch, group: Group) -> Value:
    return np.bool_(math.prod(batch.simulation.geometry.cluster) > 1)


def remote_ranks(batch: Batch, addresses: Value) -> Value:
    """The rank that each address names, or -1 if it lies in the thread's own block."""
    tags = addresses >> _RANK_SHIFT & _RANK_MASK
    return np.where(tags <= batch.cluster_size, tags - 1, -1)


def _local(batch: Batch, addresses: Value) -> Value:
    """The same place in the thread's own block."""
    return addresses - (remote_ranks(batch, addresses) + 1 << _RANK_SHIFT).astype(addresses.dtype)


def map_address(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """`mapa`: the same place in the block of another rank."""
    addresses, ranks = group.picked_operands(instruction)
    if (wrong := (ranks < 0) | (ranks >= batch.cluster_size)).any():
        k, count = wrong.argmax(), batch.cluster_size
        what = f"asks for an address in block {ranks[k]} of its cluster, which has only {count}"
        fix = "keep the rank below the cluster's size, which the option `cluster` sets"
        raise diagnostics.misuse("bounds", batch, instruction, group.lanes[k], what, fix)
    tags = np.where(ranks == _ranks(batch, group.lanes), 0, ranks + 1 << _RANK_SHIFT)
    return group.spread(_local(batch, addresses) + tags.astype(addresses.dtype))


def rank_of_address(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """`getctarank`."""
    ranks = remote_ranks(batch, group.picked_operands(instruction)[0])
    return group.spread(np.where(ranks < 0, _ranks(batch, group.lanes), ranks).astype(np.uint32))


def resolve(
    batch: Batch, instruction: Instruction, lanes: Ints, addresses: Ints
) -> tuple[Ints, Ints]:
    """The addresses without their ranks, and for each, the slot of its block."""
    ranks, slots = remote_ranks(batch, addresses), lanes // batch.width
    if (ranks < 0).all():
        return addresses, slots
    if instruction.op not in _REMOTE_OPS:
        what = "gives an address in another block's shared memory to an op that needs its own"
        fix = "give another block's memory only to loads, stores, atomics, arrivals and TMA loads"
        raise diagnostics.misuse("bounds", batch, instruction, lanes[ranks >= 0][0], what, fix)
    slots = np.where(ranks < 0, slots, slots - _ranks(batch, lanes) + ranks)
    return _local(batch, addresses), slots


def multicast_slots(batch: Batch, instruction: Instruction, lane: int, mask: int) -> list[int]:
    """The blocks that a multicast fills. Bit r of its mask stands for the block of rank r."""
    size, mask = batch.cluster_size, mask & 0xFFFF
    if not 0 < mask < 1 << size:
        what = f"gives this multicast the mask {mask:#b}, and its cluster's size is {size}"
        fix = f"set bit r for each rank r that is to get the data: {(1 << size) - 1:#b} for all"
        raise diagnostics.misuse("bounds", batch, instruction, lane, what, fix)
    first = lane // batch.cluster_width * size
    return [first + rank for rank in range(size) if mask >> rank & 1]


def require_started(batch: Batch, instruction: Instruction, lanes: Ints, slots: Ints) -> None:
    """A lane may use the block in a slot once it is ordered after something that this block did."""
    early = (slots != lanes // batch.width) & (batch.last_cluster_barrier[lanes] == 0)
    if batch.needs_clocks and early.any():
        known = batch.clocks.known[lanes, : batch.cluster_width]
        by_rank = known.reshape(len(lanes), batch.cluster_size, batch.width)
        early &= ~by_rank[np.arange(len(lanes)), slots % batch.cluster_size].any(axis=1)
    if early.any():
        owner = block_name(batch, slots[early][0])
        what = f"uses the shared memory of {owner}, which may not have started yet"
        fix = "run nv.barrier_cluster() before the first access to another block"
        raise diagnostics.misuse("race", batch, instruction, lanes[early][0], what, fix)


class _Visits:
    """For each lane and each rank, the time of the lane's last access to that other block."""

    def __init__(self, batch: Batch) -> None:
        self.times = np.zeros((batch.size, batch.cluster_size), np.int64)


def visit(batch: Batch, instruction: Instruction, lanes: Ints, slots: Ints) -> None:
    """Check and note the accesses of those lanes whose slot is not their own block's."""
    if (remote := slots != lanes // batch.width).any():
        require_started(batch, instruction, lanes, slots)
        ranks = slots[remote] % batch.cluster_size
        batch.state(_Visits).times[lanes[remote], ranks] = batch.simulation.tick(instruction)


def require_no_visitors(batch: Batch) -> None:
    """A block's shared memory goes to another when it ends, so it must outlast every access.

    A block ends with its last thread, so it is enough that any one thread comes after the access.
    """
    if batch.cluster_size == 1:
        return
    for slot in range(len(batch.blocks)):
        own = slice(slot * batch.width, (slot + 1) * batch.width)
        first = own.start - own.start % batch.cluster_width
        times = batch.state(_Visits).times[first:, slot % batch.cluster_size][: batch.cluster_width]
        late = times > batch.last_cluster_barrier[own].max()
        if batch.needs_clocks and late.any():
            late &= times > batch.clocks.known[own, : batch.cluster_width].max(axis=0)
        if late.any():
            instruction = batch.simulation.history[times[late][0]]
            raise _outlived(batch, instruction, first + int(late.argmax()), slot)


def _outlived(batch: Batch, instruction: Instruction, lane: int, slot: int) -> KernelError:
    use = "uses the shared memory"
    fix = "have every block run nv.barrier_cluster() after the last access to another block"
    if instruction.op.startswith("nvvm.mbarrier.arrive"):
        use = "arrives at an mbarrier"
        fix += ", or have a thread of that block wait for the phase that counts this arrival"
    what = f"{use} of {block_name(batch, slot)}, which may have ended by then"
    return diagnostics.misuse("race", batch, instruction, lane, what, fix)
