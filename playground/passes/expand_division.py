"""The pass that builds integer division from the instructions that hardware has.

MLIR's `arith-expand` also expands flooring division, but lets a divisor of 0 or -1 trap.
"""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.ir import edit, patterns
from playground.ir.constants import constant
from playground.ir.edit import compare
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.passes.insert_checks import DIVISIONS


@dataclass(frozen=True)
class ExpandDivision(Pass):
    """Builds Python's flooring division from the hardware's, which rounds towards zero.

    It also avoids the two divisions that make a CPU trap: by 0, and of the least integer by -1.
    """

    name = "expand-division"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        return None if patterns.rewrite(edit.kernel_of(module), DIVISIONS, _divide) else Unchanged()


def _divide(op: ir.OpView) -> list[ir.Value]:
    kind, (a, b) = edit.name(op).removeprefix("arith."), op.operands
    signed, positive = kind.endswith("si"), (edit.constant_of(b) or 0) > 0
    divisor, one = b, constant(1, a.type)
    if signed and not positive:
        # As an unsigned number, b + 1 is at most 1 only if b is 0 or -1.
        divisor = arith.select(compare("ule", arith.addi(b, one), 1), one, b)
    elif not positive:
        # Under `while b:`, MLIR would fold away a test of b == 0, which a CPU's idle lanes need.
        divisor = arith.maxui(b, one)
    result = getattr(arith, kind.removeprefix("floor"))(a, divisor)
    if kind == "floordivsi":
        remainder = arith.subi(a, arith.muli(result, divisor))
        too_high = compare("slt", remainder if positive else arith.xori(remainder, divisor), 0)
        if not positive:
            too_high = arith.andi(too_high, compare("ne", remainder, 0))
        result = arith.select(too_high, arith.subi(result, one), result)
    if signed and not positive and kind != "remsi":
        result = arith.select(compare("eq", b, -1), arith.subi(constant(0, a.type), a), result)
    return [result]
