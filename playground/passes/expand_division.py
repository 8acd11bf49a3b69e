"""The pass that spells out integer division in terms that the hardware has."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language.constants import constant
from playground.passes.insert_checks import DIVISIONS


@dataclass(frozen=True)
class ExpandDivision(Pass):
    """Builds Python's flooring division from the hardware's, which rounds towards zero.

    It also steers round the two divisors that can stop a CPU: 0, and -1 under the least integer.
    """

    name = "expand-division"
    looks_for = ("arith.div", "arith.rem", "arith.floordiv")

    def run(self, module: ir.Module, facts: Facts) -> None:
        for op in edit.find(edit.kernel_of(module), DIVISIONS):
            with edit.before(op):
                edit.replace(op, [_divide(edit.name(op)[6:], *op.operands)])


def _divide(kind: str, a: ir.Value, b: ir.Value) -> ir.Value:
    def compare(predicate: str, value: ir.Value, number: int) -> ir.Value:
        return arith.cmpi(arith.CmpIPredicate[predicate], value, constant(number, a.type))

    signed, positive = kind.endswith("si"), (edit.constant_of(b) or 0) > 0
    divisor, one = b, constant(1, a.type)
    if not positive:
        # As an unsigned number, b + 1 is at most 1 for just these two.
        awkward = compare("ule", arith.addi(b, one), 1) if signed else compare("eq", b, 0)
        divisor = arith.select(awkward, one, b)
    result = getattr(arith, kind.removeprefix("floor"))(a, divisor)
    if kind == "floordivsi":
        rest = arith.subi(a, arith.muli(result, divisor))
        too_high = compare("slt", rest if positive else arith.xori(rest, divisor), 0)
        if not positive:
            too_high = arith.andi(too_high, compare("ne", rest, 0))
        result = arith.select(too_high, arith.subi(result, one), result)
    if signed and not positive and kind != "remsi":
        result = arith.select(compare("eq", b, -1), arith.subi(constant(0, a.type), a), result)
    return result
