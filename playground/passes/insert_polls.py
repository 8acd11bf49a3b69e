"""The pass that lets an endless loop be stopped."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import nvvm

from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import LOOPS, static_trip_count
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks

# A nest of loops with at most this many iterations in all ends too soon to need a poll.
_SHORT = 256
# Ops that would wait for ever, or fault, if other threads had left the kernel.
_WAITS = {"nvvm.mbarrier.try_wait.parity", "nvvm.wgmma.fence.aligned", "nvvm.barrier", "nvvm.mapa"}


@dataclass(frozen=True)
class InsertPolls(Pass):
    """Makes each loop that may run long look at a stop flag.

    The host sets the flag on Interrupt, and a thread sets it when a check fails. Nothing else can
    end a kernel that loops for ever. Where threads wait for mbarriers or the like, one that left
    early would hang the others, so a loop with a count is left to finish.
    """

    name = "insert-polls"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        if not patterns.matching(kernel, LOOPS):
            return Unchanged()
        # A tile kernel's threads vote on the flag, and so all leave together.
        waits = [] if attributes.WARPS.is_on(kernel) else patterns.matching(kernel, _WAITS)
        _insert_polls(kernel, {"scf.while"} if any(map(_is_wait, waits)) else LOOPS)
        return None


def _is_wait(op: ir.OpView) -> bool:
    """A barrier with no count of threads does not wait for those that have left."""
    return not isinstance(op, nvvm.BarrierOp) or op.numberOfThreads is not None


def _insert_polls(op: ir.OpView, loops: Collection[str]) -> int:
    """Add polls to `op` and the loops in it. The result is the most iterations that have none."""
    inner = [each for block in edit.blocks(op) for each in block if each.regions]
    iterations = max([1, *(_insert_polls(each, loops) for each in inner)])
    if edit.name(op) not in loops or attributes.SAFE.is_on(op):
        return iterations
    trips = static_trip_count(op)
    if trips is not None and trips * iterations <= _SHORT:
        return trips * iterations
    with ir.InsertionPoint.at_block_begin(edit.blocks(op)[-1]), op.location:
        hooks.call(hooks.POLL, [])
    return 1
