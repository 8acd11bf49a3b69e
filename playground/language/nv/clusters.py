"""Clusters: a few blocks that run at the same time, and can reach each other's shared memory."""

from __future__ import annotations

from dataclasses import replace

from mlir.dialects import builtin, nvvm

from playground import dtypes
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


def cluster_ctarank() -> Scalar:
    """This block's rank: its number within its cluster, in which x varies fastest."""
    rules.use("nv.cluster_ctarank", 90)
    return _as_id(nvvm.read_ptx_sreg_cluster_ctarank(edit.integer_type(32)))


def cluster_nctarank() -> Scalar:
    """The number of blocks in a cluster, which the kernel's option `cluster` sets."""
    rules.use("nv.cluster_nctarank", 90)
    return _as_id(nvvm.read_ptx_sreg_cluster_nctarank(edit.integer_type(32)))


def barrier_cluster() -> None:
    """Wait for every thread of the cluster that has not returned: CUDA's `cluster.sync()`."""
    rules.use("nv.barrier_cluster", 90)
    nvvm.cluster_arrive()
    nvvm.cluster_wait()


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
    rank, size = integer(rank, f"the rank of {name}"), cluster_nctarank()
    passed = rules.both(rank >= 0, rank < size)
    message = f"{name} is given the rank {{0}}, and the cluster's size is {{1}}"
    fix = "keep the rank below nv.cluster_nctarank(), and set that with the option `cluster`"
    rules.require(passed, message, fix, rank, size)
    view, block = buffer.view, rules.word(rules.unless_failed(passed, rank, 0))
    there = nvvm.mapa(
        edit.pointer_type(CLUSTER_SHARED), allocation.pointer_to(view.buffer).ir, block
    )
    type_ = allocation.memref_type(view.dtype, view.shape, CLUSTER_SHARED)
    mapped = builtin.unrealized_conversion_cast([type_], [there, to_index(view.size).ir])
    state = replace(buffer.state, view=replace(view, buffer=Value(mapped)))
    return ClusterTensor.of(state, buffer.title)
