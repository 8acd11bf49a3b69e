"""The pass that picks the exact or the approximate instruction for a square root."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, llvm

from playground.ir import edit, patterns
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass, Unchanged

_SUFFIXES = {"f32": "f", "f64": "d"}


@dataclass(frozen=True)
class ChooseMaths(Pass):
    """Picks the correctly rounded square root, unless `fast_math=True` allows the quick one.

    Left alone, the lowering would take the approximate instruction, and the GPU would disagree
    with NumPy in the last bits.
    """

    name = "choose-maths"

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        names = ("math.absi", "math.exp2", "math.sqrt", "math.rsqrt")
        return None if patterns.rewrite(edit.kernel_of(module), names, _choose) else Unchanged()


def _choose(op: ir.OpView) -> list[ir.Value] | None:
    name, type_, operands = edit.name(op), op.result.type, list(op.operands)
    if name == "math.absi":  # libdevice's `abs` takes only 32 bits, and need not wrap.
        return [llvm.intr_abs(type_, operands[0], False)]
    if name == "math.exp2":
        # libdevice's version spends two more instructions on subnormal results.
        if str(type_) == "f32" and _is_approximate(op):
            return [edit.intrinsic("llvm.nvvm.ex2.approx.ftz", operands, type_)]
    elif not _is_approximate(op) and (suffix := _SUFFIXES.get(str(type_))):
        root = edit.intrinsic(f"llvm.nvvm.sqrt.rn.{suffix}", operands, type_)
        return [arith.divf(constant(1, type_), root) if name == "math.rsqrt" else root]
    return None


def _is_approximate(op: ir.OpView) -> bool:
    return "afn" in str(op.attributes["fastmath"])
