"""The pass that lets threads hand data to each other through atomics."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class FenceAtomics(Pass):
    """Puts memory fences around atomics, in a kernel that looks at what an atomic returns.

    A GPU's atomics do not order the accesses around them, so a thread could see a lock released
    before the data that it guards. Plain sums and histograms get no fences, and lose no speed.
    """

    name = "fence-atomics"
    looks_for = ("llvm.atomicrmw", "llvm.cmpxchg")

    def run(self, module: ir.Module, facts: Facts) -> None:
        atomics = edit.find(edit.kernel_of(module), {"llvm.atomicrmw", "llvm.cmpxchg"})
        if not any(map(_is_observed, atomics)):
            return
        for op in atomics:
            places = [ir.InsertionPoint(op), *[ir.InsertionPoint.after(op)] * _is_observed(op)]
            for place in places:
                reach = op.attributes.get("syncscope")
                llvm.fence(llvm.AtomicOrdering.acq_rel, syncscope=reach, loc=op.location, ip=place)


def _is_observed(atomic: ir.OpView) -> bool:
    """A value that only passes out of a bounds check is not looked at."""

    def used(value: ir.Value) -> bool:
        return any(
            used(use.owner.operation.parent.results[use.operand_number])
            if edit.name(use.owner) == "scf.yield"
            and "pg.check" in use.owner.operation.parent.attributes
            else True
            for use in value.uses
        )

    return used(atomic.result)
