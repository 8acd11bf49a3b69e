"""Clusters: a few blocks that run at the same time, and can reach each other's shared memory."""

from __future__ import annotations

from dataclasses import replace

from mlir import ir
from mlir.dialects import builtin, llvm, nvvm

from playground import dtypes, limits
from playground.errors import CompileError
from playground.ir import edit
from playground.language import allocation, values
from playground.language.casts import cast, integer, to_index
from playground.language.local_tensor import LocalTensor
from playground.language.nv import rules
from playground.language.nv.pointers import CLUSTER_SHARED
from playground.language.tensors import Tensor
from playground.language.values import Scalar, Value, describe


class ClusterTensor(Tensor):
    """A buffer in the shared memory of any block of the cluster."""

    def set_size(self, n: object) -> None:
        raise CompileError("another block's buffer cannot be resized", "take a slice, as in t[:n]")


def _as_id(register: object) -> Scalar:
    return values.with_source(
        cast(Scalar(edit.as_value(register), dtypes.u32), dtypes.i64), "python"
    )


def _cluster_size() -> Scalar:
    return _as_id(nvvm.read_ptx_sreg_cluster_nctarank(edit.integer_type(32)))


def cluster_ctarank() -> Scalar:
    """This block's rank: its number within its cluster, in which x varies fastest."""
    rules.use("nv.cluster_ctarank", 90)
    return _as_id(nvvm.read_ptx_sreg_cluster_ctarank(edit.integer_type(32)))


def cluster_nctarank() -> Scalar:
    """The number of blocks in a cluster, which the kernel's option `cluster` sets."""
    rules.use("nv.cluster_nctarank", 90)
    return _cluster_size()


def _along(register: str, axis: object) -> Scalar:
    rules.use(name := f"nv.{register}", 90)
    letter = "xyz"[rules.one_of(axis, (0, 1, 2), f"the axis of {name}")]
    return _as_id(getattr(nvvm, f"read_ptx_sreg_{register}_{letter}")(edit.integer_type(32)))


def clusterid(axis: int = 0) -> Scalar:
    """The place of this block's cluster along one axis of the grid, counted in clusters."""
    return _along("clusterid", axis)


def nclusterid(axis: int = 0) -> Scalar:
    """The number of clusters along one axis of the grid."""
    return _along("nclusterid", axis)


def barrier_cluster() -> None:
    """Wait for every thread of the cluster that has not returned: CUDA's `cluster.sync()`."""
    rules.use("nv.barrier_cluster", 90)
    nvvm.cluster_arrive()
    nvvm.cluster_wait()


def barrier_cluster_arrive() -> None:
    """The first half of `barrier_cluster`: count this thread as there, and go on."""
    rules.use("nv.barrier_cluster_arrive", 90)
    nvvm.cluster_arrive()


def barrier_cluster_wait() -> None:
    """The second half: wait until all have arrived. It orders what they did before arriving."""
    rules.use("nv.barrier_cluster_wait", 90)
    nvvm.cluster_wait()


def fence_cluster() -> None:
    """Let an mbarrier pass what threads have written to another block: `fence.acq_rel.cluster`.

    The writer runs it before its arrival, and the reader after its wait.
    """
    rules.use("nv.fence_cluster", 90)
    llvm.fence(llvm.AtomicOrdering.acq_rel, syncscope="cluster")


def in_block(address: ir.Value, rank: object, name: str) -> ir.Value:
    """The same place in the shared memory of the block of this rank, which is checked."""
    rank, size = integer(rank, f"the rank of {name}"), _cluster_size()
    passed = rules.both(rank >= 0, rank < size)
    message = f"{name} is given the rank {{0}}, and the cluster's size is {{1}}"
    fix = "keep the rank below nv.cluster_nctarank(), and set that with the option `cluster`"
    rules.require(passed, message, fix, rank, size)
    block = rules.word(rules.unless_failed(passed, rank, 0))
    return edit.as_value(nvvm.mapa(edit.pointer_type(CLUSTER_SHARED), address, block))


def multicast_mask(mask: object, name: str) -> ir.Value:
    """A checked set of ranks, as the 16-bit operand of a multicast."""
    role, size = f"the multicast mask of {name}", _cluster_size()
    if isinstance(mask, bool):  # As a number, True would mean rank 0 alone.
        raise CompileError(f"{role} is {mask}", "set a bit for each rank, as in 0b11, or pass None")
    mask, everyone = rules.within(mask, 1, 2**limits.CLUSTER_BLOCKS - 1, role), (1 << size) - 1
    fix = "set only the bits of ranks below nv.cluster_nctarank(), which the option `cluster` sets"
    passed = mask <= everyone
    rules.require(passed, f"{role} is {{0}}, and the cluster's size is {{1}}", fix, mask, size)
    return cast(rules.unless_failed(passed, mask, everyone), dtypes.u16).ir


def mapa(buffer: LocalTensor, rank: object) -> ClusterTensor:
    """The same shared buffer in the block of this rank, to be indexed or updated with atomics.

    A `barrier_cluster` must come before the first access to another block, and after the last.
    """
    rules.use(name := "nv.mapa", 90)
    is_whole = isinstance(buffer, LocalTensor) and buffer.view.is_whole()
    if not (is_whole and all(isinstance(size, int) for size in buffer.shape)):
        raise CompileError(
            f"{name} needs a whole shared buffer of a compile-time shape, and {describe(buffer)} "
            "is not one",
            "pass what pg.shared returned, and slice the result",
        )
    view = buffer.view
    there = in_block(allocation.pointer_to(view.buffer).ir, rank, name)
    type_ = allocation.memref_type(view.dtype, view.shape, CLUSTER_SHARED)
    mapped = builtin.unrealized_conversion_cast([type_], [there, to_index(view.size).ir])
    state = replace(buffer.state, view=replace(view, buffer=Value(mapped)))
    return ClusterTensor.of(state, buffer.title)
