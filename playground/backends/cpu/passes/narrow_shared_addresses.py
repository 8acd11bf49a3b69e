"""The pass that gives shared memory addresses like a GPU's."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground import limits
from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.passes.shared_addresses import is_shared_pointer, pointer_for


@dataclass(frozen=True)
class NarrowSharedAddresses(Pass):
    """Makes the address of shared memory, as an integer, a small number.

    A GPU's fits in 32 bits, and kernels rely on that. Here the pool lies anywhere in the process's
    memory, so its place is taken off when a pointer becomes an integer, and put back afterwards.
    """

    name = "narrow-shared-addresses"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel = edit.kernel_of(module)
        variables = patterns.matching(kernel, {"llvm.mlir.addressof"})
        pools = [op for op in variables if is_shared_pointer(op.result)]

        def narrow(op: ir.OpView) -> list[ir.Value] | None:
            given, type_ = op.operands[0], op.result.type
            if not (pools and (is_shared_pointer(given) or is_shared_pointer(op.result))):
                return None
            pool = pools[0].operation.clone().result
            zero = edit.offset_pointer(pool, -limits.SHARED_START, edit.integer_type(8))
            if edit.name(op) == "llvm.inttoptr":
                return [pointer_for(op, zero)]
            return [arith.subi(llvm.ptrtoint(type_, given), llvm.ptrtoint(type_, zero))]

        narrowed = patterns.rewrite(kernel, {"llvm.ptrtoint", "llvm.inttoptr"}, narrow)
        return None if narrowed else Unchanged()
