"""Whether a kernel means the same when neighbouring threads move in lockstep, as a gang's do.

Lanes that have left a loop, or have skipped a branch, stand still until the others catch up. That
is wrong if those others are waiting for them.
"""

from __future__ import annotations

from mlir import ir

from playground import limits
from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.passes.strides import Strides
from playground.ir import attributes, edit
from playground.passes.track_warp_masks import WARP_OPS


def must_run_apart(kernel: ir.OpView, shape: GangShape) -> bool:
    """Whether each thread needs a gang of its own, which can pause to wait for the others."""
    ops = edit.find(kernel, {"nvvm.barrier0", "nvvm.exit", *WARP_OPS})
    if any(edit.name(op) in WARP_OPS for op in ops):
        if shape.lanes != limits.WARP_SIZE or has_compound_values(kernel):
            return True  # A warp does not fit in one gang.
    return attributes.THREADS_APART.is_on(kernel) or _returns_past_barrier(kernel, ops, shape)


def has_compound_values(kernel: ir.OpView) -> bool:
    """A raw op may give each thread a vector or a struct, and there are no vectors of those."""
    return any(
        str(result.type).startswith(("vector", "!llvm.st"))
        for op in edit.walk(kernel)
        if edit.name(op) != "llvm.cmpxchg"
        for result in op.results
    )


def _returns_past_barrier(kernel: ir.OpView, ops: list[ir.OpView], shape: GangShape) -> bool:
    """Whether a thread may skip a barrier and return later. The barrier must wait until it has."""
    strides, last_return = None, None
    for op in reversed(ops):
        if edit.name(op) == "nvvm.exit":
            last_return = last_return or op
        elif edit.name(op) == "nvvm.barrier0" and last_return:
            for outer in _skippable(op, last_return):
                strides = strides or Strides(kernel, shape)
                if any(strides[each] != 0 for each in _steering(outer)):
                    return True
    return False


def _skippable(barrier: ir.OpView, goal: ir.OpView) -> list[ir.OpView]:
    """The branches and loops around a barrier that can take a thread past it to `goal`."""
    found, op = [], barrier
    while edit.ancestor_in(op.operation.block, goal) is None:
        op = edit.parent(op)
        found.append(op)
    return found


def _steering(op: ir.OpView) -> list[ir.Value]:
    if edit.name(op) == "scf.while":
        return [edit.terminator(edit.body(op)).operands[0]]
    return list(op.operands)[:3]
