"""The pass that computes with 16-bit floats in f32."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language import dtypes, scope
from playground.language.casts import bitcast
from playground.language.values import Scalar

_ONLY_MOVES = {"arith.constant", "arith.select", "arith.bitcast"}


def is_half(type_: ir.Type) -> bool:
    return isinstance(getattr(type_, "element_type", type_), ir.F16Type | ir.BF16Type)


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
    looks_for = ("f16",)

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        for op in edit.walk(kernel):
            name = edit.name(op)
            if not name.startswith(("arith.", "math.")) or name in _ONLY_MOVES:
                continue
            types = [value.type for value in (*op.operands, *op.results)]
            if not any(map(is_half, types)):
                continue
            f32 = _f32_like(types[0])
            if name in ("arith.extf", "arith.truncf") and f32 in types:
                continue
            with edit.before(op), scope.in_pass(edit.body(kernel)):
                wide = [arith.extf(f32, x) if is_half(x.type) else x for x in op.operands]
                narrow = op.result.type
                if name == "arith.truncf":
                    result = _round_to_odd(wide[0])
                else:
                    types, attributes = [f32 if is_half(narrow) else narrow], dict(op.attributes)
                    result = ir.Operation.create(name, types, wide, attributes).result
                edit.replace(op, [arith.truncf(narrow, result) if is_half(narrow) else result])


def _round_to_odd(double: ir.Value) -> ir.Value:
    """An f32 that rounds to the same half as the double does, which the nearest f32 may not.

    Of the two f32 values around an inexact double, take the one whose last bit is 1. It can never
    look like a tie to the next rounding.
    """
    nearest = arith.truncf(ir.F32Type.get(), double)
    back, exact = (
        Scalar(math.absf(x), dtypes.f64) for x in (arith.extf(double.type, nearest), double)
    )
    bits = bitcast(Scalar(nearest, dtypes.f32), dtypes.u32)
    odd = (bits - (back > exact)) | ((back > exact) | (back < exact))
    return bitcast(odd, dtypes.f32).ir
