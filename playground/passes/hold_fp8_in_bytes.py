"""The pass that gives 8-bit floats an integer type, since LLVM has no type for them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from mlir import ir
from mlir.dialects import arith

from playground import dtypes
from playground.ir import attributes, edit, patterns
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass, Refusal, Unchanged
from playground.passes.widen_halves import FLOAT_OPS, widen

CASTS = ("arith.extf", "arith.truncf")


def fp8_dtype(typed: ir.Value | ir.Type) -> dtypes.DType | None:
    """The dtype of a number or of each element, if that is an 8-bit float."""
    dtype = dtypes.from_ir(edit.element_type(typed))
    return dtype if dtype and dtype.is_fp8 else None


def has_fp8(op: ir.OpView) -> bool:
    return any(map(fp8_dtype, (*op.operands, *op.results)))


def with_element(type_: ir.Type, element: ir.Type) -> ir.Type:
    """The same kind of number, vector or memref, with elements of another type."""
    if isinstance(type_, ir.MemRefType):
        return ir.MemRefType.get(type_.shape, element, type_.layout, type_.memory_space)
    return ir.VectorType.get(type_.shape, element) if isinstance(type_, ir.VectorType) else element


@dataclass(frozen=True)
class HoldFp8InBytes(Pass):
    """Keeps each 8-bit float in an i8, since LLVM has no type for it.

    Loads, stores and selects only move bits, so they stay as they are. Arithmetic is done in f32.
    The float type is left only on the casts, each of which has a bitcast beside it.
    """

    name = "hold-fp8-in-bytes"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        kernel = edit.kernel_of(module)
        if not any(map(fp8_dtype, {value.type for value in edit.values(kernel)})):
            return Unchanged()
        patterns.rewrite(kernel, ["arith.negf", "math.absf"], _change_sign, where=has_fp8)
        patterns.rewrite(kernel, FLOAT_OPS - set(CASTS), widen, where=has_fp8)
        for dot in filter(has_fp8, patterns.matching(kernel, ["vector.contract"])):
            attributes.FP8.set(dot, str(edit.element_type(dot.operands[0])))
        casts = [
            (op, op.operands[0].type, op.result.type)
            for op in filter(has_fp8, patterns.matching(kernel, CASTS))
        ]
        patterns.rewrite(kernel, ["arith.constant"], _constant_bits, where=has_fp8)
        for value in filter(fp8_dtype, edit.values(kernel)):
            value.set_type(bytes_like(value.type))
        edit.retype(kernel, edit.argument_facts(kernel))
        for op, source, result in casts:
            with edit.before(op):
                edit.replace(op, [_cast_of_bits(op, source, result)])
        return None


def bytes_like(type_: ir.Type) -> ir.Type:
    return with_element(type_, edit.integer_type(8))


def _change_sign(op: ir.OpView) -> list[ir.Value]:
    """`-x` and `abs(x)` only touch the sign bit, so an infinity stays one."""
    bits = arith.bitcast(bytes_like(op.result.type), op.operands[0])
    if edit.name(op) == "arith.negf":
        return [arith.bitcast(op.result.type, arith.xori(bits, constant(0x80, bits.type)))]
    return [arith.bitcast(op.result.type, arith.andi(bits, constant(0x7F, bits.type)))]


def _constant_bits(op: ir.OpView) -> list[ir.Value]:
    dtype, number = fp8_dtype(op.result), edit.number_of(op.result)
    type_ = bytes_like(op.result.type)
    assert dtype is not None
    if number is None:
        raise Refusal.at(op, f"a tile of {dtype} cannot be a table of constants", "load it")
    bits = dtypes.FP8_NAN if np.isnan(number) else np.array(number, dtype.numpy).view(np.uint8)
    return [constant(int(bits), type_)]


def _cast_of_bits(op: ir.OpView, source: ir.Type, result: ir.Type) -> ir.Value:
    """A cast whose operand or result is now bytes. It was from `source` to `result`."""
    if edit.name(op) == "arith.extf":
        return edit.copy_op(op, [arith.bitcast(source, op.operands[0])], [result]).result
    rounded = edit.copy_op(op, [op.operands[0]], [result]).result
    return edit.as_value(arith.bitcast(bytes_like(result), rounded))
