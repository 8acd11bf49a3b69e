"""The pass that replaces the facade ops left in a kernel. Those are ops that a user declared."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass, Refusal

# The op that ends the region in which a facade op holds its expansion.
YIELD = "pg.yield"
# The name of each facade op that this process has declared.
NAMES: set[str] = set()


def has_facades(module: ir.Module) -> bool:
    """Whether a traced kernel calls a facade op, so that its pipeline needs this pass."""
    return any(map(attributes.FACADE.is_on, edit.walk(module.operation)))


def _is_facade(op: ir.OpView) -> bool:
    """One that a user's pass made lacks the attribute, but MLIR does not know its name either."""
    return edit.name(op) != YIELD and not op.context.is_registered_operation(edit.name(op))


@dataclass(frozen=True)
class ExpandFacades(Pass):
    """Replaces each facade op by the ops that its `expand` traced.

    Until now it was one opaque op, so that a pass of yours could match it and do better.
    """

    name = "expand-facades"

    def run(self, module: ir.Module, facts: Facts) -> str:
        found = list(filter(_is_facade, edit.walk(module.operation)))
        names = dict.fromkeys(map(edit.name, found))
        for op in found:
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
        return f"expanded {', '.join(names)}" if names else "none was left"
