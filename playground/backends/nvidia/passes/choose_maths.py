"""The pass that picks the exact or the approximate instruction for a square root."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language.constants import constant

_SUFFIXES = {"f32": "f", "f64": "d"}


@dataclass(frozen=True)
class ChooseMaths(Pass):
    """Picks the correctly rounded square root, unless `fast_math=True` allows the quick one.

    Left alone, the lowering would take the approximate instruction, and the GPU would disagree
    with NumPy in the last bits.
    """

    name = "choose-maths"
    looks_for = ("math.",)

    def run(self, module: ir.Module, facts: Facts) -> None:
        for op in edit.walk(edit.kernel_of(module)):
            name = edit.name(op)
            if name == "math.absi":  # The library's `abs` is for 32 bits, and may not wrap.
                with edit.before(op):
                    edit.replace(op, [llvm.intr_abs(op.result.type, op.operands[0], False)])
            if name == "math.exp2" and str(op.result.type) == "f32" and _is_approximate(op):
                with edit.before(op):  # The library's version spends two more on tiny results.
                    quick = edit.intrinsic("llvm.nvvm.ex2.approx.ftz", op.operands, op.result.type)
                    edit.replace(op, [quick])
            if name not in ("math.sqrt", "math.rsqrt") or _is_approximate(op):
                continue
            type_ = op.result.type
            if suffix := _SUFFIXES.get(str(type_)):
                with edit.before(op):
                    root = edit.intrinsic(f"llvm.nvvm.sqrt.rn.{suffix}", op.operands, type_)
                    inverse = name == "math.rsqrt"
                    edit.replace(op, [arith.divf(constant(1, type_), root) if inverse else root])


def _is_approximate(op: ir.OpView) -> bool:
    return "afn" in str(op.attributes["fastmath"])
