"""The pass that gives shared memory addresses like a GPU's."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground import limits
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.passes.shared_addresses import is_shared_pointer, pointer_for


@dataclass(frozen=True)
class NarrowSharedAddresses(Pass):
    """Makes the address of shared memory, as an integer, a small number.

    A GPU's fits in 32 bits, and kernels rely on that. Here the pool lies anywhere in the process's
    memory, so its place is taken off when a pointer becomes an integer, and put back afterwards.
    """

    name = "narrow-shared-addresses"
    looks_for = ("!llvm.ptr<3> to i", "to !llvm.ptr<3>")

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        pools = edit.find(kernel, {"llvm.mlir.addressof"})
        if not pools:
            return
        for op in edit.find(kernel, {"llvm.ptrtoint", "llvm.inttoptr"}):
            given = op.operands[0]
            if not (is_shared_pointer(given) or is_shared_pointer(op.result)):
                continue
            with edit.before(op):
                pool = pools[0].operation.clone().result
                zero = edit.offset_pointer(pool, -limits.SHARED_START, edit.integer_type(8))
                if edit.name(op) == "llvm.inttoptr":
                    result = pointer_for(op, zero)
                else:
                    type_ = op.result.type
                    result = arith.subi(llvm.ptrtoint(type_, given), llvm.ptrtoint(type_, zero))
                edit.replace(op, [result])
