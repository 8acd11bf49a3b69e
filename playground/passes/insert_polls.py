"""The pass that lets an endless loop be stopped."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import LOOPS, static_trip_count
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import hooks

# A nest of loops with at most this many iterations in all ends too soon to need a poll.
_SHORT = 256


@dataclass(frozen=True)
class InsertPolls(Pass):
    """Makes each loop that may run long look at a stop flag.

    The host sets the flag on Interrupt, and a thread sets it when a check fails. Nothing else can
    end a kernel that loops for ever.
    """

    name = "insert-polls"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        if not patterns.matching(kernel, LOOPS):
            return Unchanged()
        _insert_polls(kernel)
        return None


def _insert_polls(op: ir.OpView) -> int:
    """Add polls to `op` and the loops in it. The result is the most iterations that have none."""
    inner = [_insert_polls(each) for block in edit.blocks(op) for each in block if each.regions]
    iterations = max([1, *inner])
    if edit.name(op) not in LOOPS or attributes.SAFE.is_on(op):
        return iterations
    trips = static_trip_count(op)
    if trips is not None and trips * iterations <= _SHORT:
        return trips * iterations
    with ir.InsertionPoint.at_block_begin(edit.blocks(op)[-1]), op.location:
        hooks.call(hooks.POLL, [])
    return 1
