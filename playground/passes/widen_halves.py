"""The pass that computes with 16-bit floats in f32.

MLIR's `arith-emulate-unsupported-floats` is similar, but lets later passes drop the rounding
between two operations, which changes results.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from playground import dtypes
from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged
from playground.language import scope
from playground.language.casts import bitcast
from playground.language.values import Scalar

_HALVES = {dtype.mlir_name for dtype in dtypes.NARROW_FLOATS}
# Every op of `math`, and those of `arith` that compute on floats, such as addf and fptosi.
FLOAT_OPS = {
    name
    for member in (*vars(arith).values(), *vars(math).values())
    if re.fullmatch(r"math\..*|arith\.(.*f|.*fp.*)", name := getattr(member, "OPERATION_NAME", ""))
}


def is_half(type_: ir.Type) -> bool:
    return str(edit.element_type(type_)) in _HALVES


def _f32_like(type_: ir.Type) -> ir.Type:
    f32 = ir.F32Type.get()
    return ir.VectorType.get(type_.shape, f32) if isinstance(type_, ir.VectorType) else f32


@dataclass(frozen=True)
class WidenHalves(Pass):
    """Does each f16 or bf16 operation in f32, and rounds the result back.

    Every target then agrees, whether or not it has such instructions. Where a GPU has one that
    gives the same answer, LLVM finds it again.
    """

    name = "widen-halves"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        with scope.in_pass(edit.body(kernel)):
            widened = patterns.rewrite(kernel, FLOAT_OPS, widen, where=_needs_widening)
        return None if widened else Unchanged()


def _needs_widening(op: ir.OpView) -> bool:
    types = [value.type for value in (*op.operands, *op.results)]
    if not any(map(is_half, types)):
        return False
    return edit.name(op) not in ("arith.extf", "arith.truncf") or _f32_like(types[0]) not in types


def widen(op: ir.OpView) -> list[ir.Value]:
    """The same operation on f32, with casts around it."""
    narrow, f32 = op.result.type, _f32_like(op.operands[0].type)
    wide = [arith.extf(f32, x) if is_half(x.type) else x for x in op.operands]
    if edit.name(op) == "arith.truncf":
        result = _round_to_odd(wide[0])
    else:
        result = edit.copy_op(op, wide, [f32 if is_half(narrow) else narrow]).result
    return [arith.truncf(narrow, result) if is_half(narrow) else result]


def _round_to_odd(double: ir.Value) -> ir.Value:
    """An f32 that rounds to the same half as the double does, which the nearest f32 may not.

    Of the two f32 values around an inexact double, take the one whose last bit is 1. It can never
    look like a tie to the next rounding.
    """
    nearest = arith.truncf(ir.F32Type.get(), double)
    back = Scalar(math.absf(arith.extf(double.type, nearest)), dtypes.f64)
    exact = Scalar(math.absf(double), dtypes.f64)
    bits = bitcast(Scalar(nearest, dtypes.f32), dtypes.u32)
    odd = (bits - (back > exact)) | ((back > exact) | (back < exact))
    return edit.as_value(bitcast(odd, dtypes.f32).ir)
