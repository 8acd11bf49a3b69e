"""The pass that keeps the stores that a thread makes before it exits."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import llvm

from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged


@dataclass(frozen=True)
class FenceExits(Pass):
    """Tells LLVM that memory is read at each `exit`, with an inline statement that has no text.

    LLVM 22 takes `exit` for a call that reads no memory and never returns. It would then delete a
    store in front of one, such as the total of a loop that ends with a `return`.
    """

    name = "fence-exits"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        exits = patterns.matching(edit.kernel_of(module), ["nvvm.exit"])
        for op in exits:
            with edit.before(op):
                llvm.inline_asm(None, [], "", "~{memory}", has_side_effects=True)
        return None if exits else Unchanged()
