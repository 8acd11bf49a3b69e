"""The pass that hands per-thread arrays to LLVM in the form it expects."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import allocation


@dataclass(frozen=True)
class PlaceRegisters(Pass):
    """Makes each `pg.registers` array an ordinary stack variable.

    LLVM keeps it in registers if all its indices become constants, and else in slow local memory.
    """

    name = "place-registers"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        # LLVM 22 takes an alloca in the local address space, but its loop passes then abort.
        kernel, local = edit.kernel_of(module), edit.pointer_type(allocation.REGISTERS)
        variables = [op.result for op in patterns.matching(kernel, {"llvm.alloca"})]
        if not variables:
            return Unchanged()
        users = {edit.name(use.owner) for variable in variables for use in variable.uses}
        # Walk the whole kernel only if other pointers may have been derived from these.
        for value in variables if users <= {"llvm.load", "llvm.store"} else edit.values(kernel):
            if value.type == local:
                value.set_type(edit.pointer_type())
        return None
