"""The pass that hands per-thread arrays to LLVM in the form it expects."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import allocation


@dataclass(frozen=True)
class PlaceRegisters(Pass):
    """Makes each `pg.registers` array an ordinary stack variable.

    LLVM keeps it in registers if all its indices become constants, and else in slow local memory.
    """

    name = "place-registers"
    looks_for = ("llvm.alloca",)

    def run(self, module: ir.Module, facts: Facts) -> None:
        # LLVM 22 takes an alloca in the local address space, but its loop passes then abort.
        kernel, local = edit.kernel_of(module), llvm.PointerType.get(allocation.REGISTERS)
        variables = [op.result for op in edit.find(kernel, {"llvm.alloca"})]
        users = {edit.name(use.owner) for variable in variables for use in variable.uses}
        for value in variables if users <= {"llvm.load", "llvm.store"} else edit.values(kernel):
            if value.type == local:
                value.set_type(llvm.PointerType.get())
