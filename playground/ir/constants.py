"""Python numbers as `arith.constant` ops, rounded once and never wrapped by accident."""

from __future__ import annotations

from mlir import ir

from playground import dtypes
from playground.errors import CompileError


def ir_type(dtype: dtypes.DType) -> ir.Type:
    if dtype.is_float:
        return ir.Type.parse(dtype.mlir_name)
    return ir.IntegerType.get_signless(dtype.bits)


dtypes.make_ir_type.define(ir_type)


def constant(number: float, type_: ir.Type) -> ir.Value:
    """A constant of this type. A vector holds the number in every element."""
    if isinstance(type_, ir.VectorType):
        element = _attribute(number, type_.element_type)
        value: ir.Attribute = ir.DenseElementsAttr.get_splat(type_, element)
    else:
        value = _attribute(number, type_)
    return ir.Operation.create("arith.constant", [type_], attributes={"value": value}).result


def _attribute(number: float, type_: ir.Type) -> ir.Attribute:
    dtype = dtypes.from_ir(type_) if isinstance(type_, ir.FloatType) else None
    if dtype:
        return ir.FloatAttr.get(type_, dtype.round(float(number)))
    bits = type_.width if isinstance(type_, ir.IntegerType) else 64
    number = int(number)
    if not -(1 << bits - 1) <= number < 1 << bits:
        raise CompileError(f"{number} does not fit in {type_}", "use a wider type")
    if number >= 1 << bits - 1:  # MLIR takes the signed number that has the same bits.
        number -= 1 << bits
    return ir.IntegerAttr.get(type_, number)
