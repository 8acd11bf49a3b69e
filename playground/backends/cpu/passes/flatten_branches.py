"""The pass that turns small branches into selects."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass

_MOST_OPS = 12


@dataclass(frozen=True)
class FlattenBranches(Pass):
    """Computes both sides of a branch that is only a little arithmetic, and selects the result.

    SIMD lanes that disagree would run both sides anyway, and this spares them the jumps.
    """

    name = "flatten-branches"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> None:
        for branch in reversed(edit.find(edit.kernel_of(module), {"scf.if"})):
            sides = [list(block) for block in edit.blocks(branch)]
            work = [op for side in sides for op in side[:-1]]
            if len(work) > _MOST_OPS or not all(edit.name(op).startswith("arith.") for op in work):
                continue
            for op in work:
                op.move_before(branch)
            with edit.before(branch):
                pairs = zip(sides[0][-1].operands, sides[-1][-1].operands, strict=True)
                edit.replace(branch, [_select(branch.operands[0], *pair) for pair in pairs])


def _select(test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """What `and` and `or` left behind becomes plain logic again."""
    if a.type == test.type and edit.constant_of(b) == 0:
        return arith.andi(test, a)
    if a.type == test.type and edit.constant_of(a):
        return arith.ori(test, b)
    return arith.select(test, a, b)
