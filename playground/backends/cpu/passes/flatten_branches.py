"""The pass that turns small branches into selects."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged

_MOST_OPS = 12


@dataclass(frozen=True)
class FlattenBranches(Pass):
    """Computes both sides of a branch that is only a little arithmetic, and selects the result.

    SIMD lanes that disagree would run both sides anyway, and this spares them the jumps.
    """

    name = "flatten-branches"
    optional = True

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        flattened = patterns.rewrite(edit.kernel_of(module), {"scf.if"}, _flatten)
        return None if flattened else Unchanged()


def _flatten(branch: ir.OpView) -> list[ir.Value] | None:
    sides = [list(block) for block in edit.blocks(branch)]
    work = [op for side in sides for op in side[:-1]]
    if len(work) > _MOST_OPS or not all(edit.name(op).startswith("arith.") for op in work):
        return None
    for op in work:
        op.move_before(branch)
    pairs = zip(sides[0][-1].operands, sides[-1][-1].operands, strict=True)
    return [_select(branch.operands[0], *pair) for pair in pairs]


def _select(test: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """A select of booleans, as a short-circuit `and` or `or` makes, becomes plain logic."""
    if a.type == test.type and edit.constant_of(b) == 0:
        return edit.as_value(arith.andi(test, a))
    if a.type == test.type and edit.constant_of(a):
        return edit.as_value(arith.ori(test, b))
    return edit.as_value(arith.select(test, a, b))
