"""The pass that narrows a float in a rounding mode other than the usual one.

MLIR passes the mode on to LLVM, which takes it as a statement of how the processor is already set,
and so rounds to the nearest float whatever it says.
"""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from playground.ir import edit, patterns
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass, Unchanged

_MODE = "roundingmode"


@dataclass(frozen=True)
class ExpandRounding(Pass):
    """Builds a raw `arith.truncf` that has a rounding mode from one that rounds to the nearest.

    The answer is the nearest float or its neighbour, and neighbours differ by 1 in their bits.
    """

    name = "expand-rounding"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        found = patterns.rewrite(
            kernel, ["arith.truncf"], _round, lambda op: _MODE in op.attributes
        )
        return None if found else Unchanged()


def _round(op: ir.OpView) -> list[ir.Value]:
    mode, x, narrow = arith.RoundingMode(edit.int_attr(op, _MODE)), op.operands[0], op.result.type
    nearest = arith.truncf(narrow, x)
    if mode is arith.RoundingMode.to_nearest_even:
        return [nearest]

    def size(value: ir.Value) -> ir.Value:
        return edit.as_value(math.absf(arith.extf(x.type, value)))

    bits_type: ir.Type = edit.integer_type(8 * edit.size_of(edit.element_type(narrow)))
    if isinstance(narrow, ir.VectorType):
        bits_type = ir.VectorType.get(narrow.shape, bits_type)
    # `inner` and `outer` lie on either side of x, and `inner` is the nearer to zero.
    exact, less = math.absf(x), arith.CmpFPredicate.OLT
    went_out = arith.extui(bits_type, arith.cmpf(less, exact, size(nearest)))
    bits = arith.subi(arith.bitcast(bits_type, nearest), went_out)
    inner = arith.bitcast(narrow, bits)
    if mode is arith.RoundingMode.toward_zero:
        return [inner]
    outer = arith.bitcast(narrow, arith.addi(bits, constant(1, bits_type)))
    if mode is arith.RoundingMode.to_nearest_away:
        gaps = arith.subf(exact, size(inner)), arith.subf(size(outer), exact)
        return [arith.select(arith.cmpf(arith.CmpFPredicate.OEQ, *gaps), outer, nearest)]
    wrong_side = arith.CmpFPredicate.OGT if mode is arith.RoundingMode.downward else less
    return [arith.select(arith.cmpf(wrong_side, arith.extf(x.type, inner), x), outer, inner)]
