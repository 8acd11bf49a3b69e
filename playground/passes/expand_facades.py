"""The pass that replaces the facade ops left in a kernel."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.passes import edit
from playground.passes.base import Facts, Pass, Refusal

# The attribute that marks a facade op, and the op that ends the region with its expansion.
MARK, YIELD = "pg.facade", "pg.yield"


def facades_in(module: ir.Module) -> list[ir.OpView]:
    return [op for op in edit.walk(module.operation) if MARK in op.attributes]


@dataclass(frozen=True)
class ExpandFacades(Pass):
    """Replaces each facade op by the ops that its `expand` traced.

    Until now it was one opaque op, so that a pass of yours could match it and do better.
    """

    name = "expand-facades"

    def run(self, module: ir.Module, facts: Facts) -> str:
        names = []
        while found := facades_in(module):
            op = found[0]
            names.append(edit.name(op))
            if not len(op.regions):
                raise Refusal.at(
                    op,
                    f"the facade op {edit.name(op)} has no `expand`, and no pass replaced it",
                    "give its class an expand method, or add a pass that replaces it: passes=[...]",
                )
            block = edit.body(op)
            for argument, operand in zip(block.arguments, op.operands, strict=True):
                argument.replace_all_uses_with(operand)
            *inner, end = block
            for each in inner:
                each.move_before(op)
            edit.replace(op, list(end.operands))
        return f"expanded {', '.join(dict.fromkeys(names))}"
