"""Clusters: a few blocks that run together, share a barrier, and reach each other's shared memory.

A batch holds whole clusters, each with its blocks side by side in the order of their ranks. An
address in another block's shared memory has that block's rank, plus 1, in bits 24 to 31.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from playground.sim import barriers, diagnostics
from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.program import Geometry, Instruction
from playground.sim.values import Ints, Value

_RANK_SHIFT, _RANK_MASK = 24, 0xFF
_ACCESSES = "llvm.load", "llvm.store", "llvm.atomicrmw", "llvm.cmpxchg"
REGISTERS = {
    *("cluster.ctarank", "cluster.nctarank"),
    *(f"cluster.{name}.{axis}" for name in ("ctaid", "nctaid") for axis in "xyz"),
    *(f"{name}.{axis}" for name in ("clusterid", "nclusterid") for axis in "xyz"),
}
NOT_MODELLED = (
    "an address in another block's shared memory, which the simulator lets only loads, stores and "
    "atomics use, and only in a kernel with no mbarrier, named barrier, TMA or wgmma"
)


def in_order(geometry: Geometry) -> Sequence[int]:
    """The numbers of all the grid's blocks, cluster by cluster."""
    (x, y, z), (i, j, k) = geometry.grid, geometry.cluster
    numbers = np.arange(x * y * z).reshape(z // k, k, y // j, j, x // i, i)
    found: list[int] = numbers.transpose(0, 2, 4, 1, 3, 5).ravel().tolist()
    return found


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


class _Visits:
    """For each block, an access that another has made to its memory since their last barrier."""

    def __init__(self, batch: Batch) -> None:
        self.latest: dict[int, tuple[Instruction, int]] = {}  # The instruction and its lane.


def resolve(
    batch: Batch, instruction: Instruction, lanes: Ints, addresses: Ints
) -> tuple[Ints, Ints]:
    """The addresses without their ranks, and for each, its block's place in the batch."""
    ranks, slots = remote_ranks(batch, addresses), lanes // batch.width
    remote = np.flatnonzero(ranks >= 0)
    if not len(remote):
        return addresses, slots
    if batch.needs_clocks or instruction.op not in _ACCESSES:
        what, fix = f"uses {NOT_MODELLED}", 'run this kernel on the "cuda" target'
        raise diagnostics.misuse("bounds", batch, instruction, lanes[remote[0]], what, fix)
    if (early := batch.last_cluster_barrier[lanes[remote]] == 0).any():
        what = "uses the shared memory of another block, which may not have started yet"
        fix = "run nv.barrier_cluster() before the first access to another block"
        raise diagnostics.misuse("race", batch, instruction, lanes[remote][early][0], what, fix)
    slots = np.where(ranks < 0, slots, slots - _ranks(batch, lanes) + ranks)
    visited, firsts = np.unique(slots[remote], return_index=True)
    for slot, lane in zip(visited.tolist(), lanes[remote][firsts].tolist(), strict=True):
        batch.state(_Visits).latest[slot] = instruction, lane
    return _local(batch, addresses), slots


def may_pass(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The lanes of each cluster in which every thread has either arrived or returned."""
    width = batch.width * batch.cluster_size
    missing = (batch.expected & ~group.mask).reshape(-1, width).any(axis=1)
    return np.repeat(~missing, width)


def barrier(instruction: Instruction, batch: Batch, group: Group) -> None:
    """The wait of `barrier.cluster`. It is a barrier of each block too."""
    barriers.barrier(instruction, batch, group)
    batch.last_cluster_barrier[group.lanes] = batch.simulation.time
    if batch.recorder:
        batch.recorder.cluster_barrier(group.lanes, batch.cluster_size)
    for slot in np.unique(group.lanes // batch.width).tolist():
        batch.state(_Visits).latest.pop(slot, None)


def require_no_visitors(batch: Batch) -> None:
    """A block's shared memory goes to another when it ends, so it must outlast every access."""
    for slot, (instruction, lane) in batch.state(_Visits).latest.items():
        owner = diagnostics.block_text(
            batch.simulation.geometry, int(batch.who[slot * batch.width])
        )
        what = f"uses the shared memory of {owner}, which may have ended by then"
        fix = "have every block run nv.barrier_cluster() after the last access to another block"
        raise diagnostics.misuse("race", batch, instruction, lane, what, fix)
