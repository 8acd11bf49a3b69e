"""The pass that lets threads hand data to each other through atomics."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.ir import attributes, edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged


@dataclass(frozen=True)
class FenceAtomics(Pass):
    """Puts memory fences around atomics, in a kernel that looks at what an atomic returns.

    A GPU's atomics do not order the accesses around them, so a thread could see a lock released
    before the data that it guards. Plain sums and histograms get no fences, and lose no speed.
    """

    name = "fence-atomics"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        atomics = patterns.matching(edit.kernel_of(module), edit.LLVM_ATOMICS)
        if not any(_is_observed(op.result) for op in atomics):
            return Unchanged()
        for op in atomics:
            _fence(op, ir.InsertionPoint(op))
            if _is_observed(op.result):
                _fence(op, ir.InsertionPoint.after(op))
        return None


def _fence(atomic: ir.OpView, where: ir.InsertionPoint) -> None:
    scope = atomic.attributes.get("syncscope")
    llvm.fence(llvm.AtomicOrdering.acq_rel, syncscope=scope, loc=atomic.location, ip=where)


def _is_observed(value: ir.Value) -> bool:
    """Whether the kernel uses a value, other than to pass it out of a bounds check."""
    for use in value.uses:
        outer = edit.parent(use.owner)
        leaves_check = edit.name(use.owner) == "scf.yield" and attributes.CHECK.is_on(outer)
        if not leaves_check or _is_observed(outer.results[use.operand_number]):
            return True
    return False
