"""What the dialect proxy needs to know about an upstream builder's parameters."""

from __future__ import annotations

import functools
import inspect
import re
import types
from collections.abc import Callable

from mlir import ir
from mlir.dialects import arith

from playground import dtypes
from playground.dtypes import NumberType
from playground.ir.constants import ir_type
from playground.language.values import MemoryHandle, Scalar, Value, is_weak_scalar

_INDEX_OPERANDS = {"indices", "index", "dynamic_position", "dynamic_sizes", "byte_shift"}
_FLAG_OPERANDS = {"condition", "cond", "pred", "predicate"}
# Lane numbers and masks are 32 bits wide whatever the type of the value beside them.
_WORD_OPERANDS = {"thread_mask", "mask", "mask_and_clamp", "offset", "width", "barrier_id"}


def signature_of(target: Callable[..., object]) -> inspect.Signature | None:
    try:
        return inspect.signature(target)
    except ValueError:  # Functions written in C++ have none.
        return None


def is_op_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, ir.OpView)


def takes(target: Callable[..., object], keyword: str) -> bool:
    signature = signature_of(target)
    return signature is not None and (
        keyword in signature.parameters
        or any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    )


def _plain(name: str) -> str:
    """One spelling for `trueValue`, `true_value` and `true_value_`."""
    return name.replace("_", "").lower()


@functools.cache
def operands_of(target: Callable[..., object], module: types.ModuleType) -> frozenset[str]:
    """The parameters that are SSA operands, as opposed to attributes and types.

    The bindings keep no table of this, but each generated op class has a property per operand,
    which reads `operation.operands` or a segment of it.
    """
    signature = signature_of(target)
    used = getattr(getattr(target, "__code__", None), "co_names", ())
    candidates = [target, *(getattr(module, name, None) for name in used)]
    operands = {
        _plain(name)
        for op_class in candidates
        if is_op_class(op_class)
        for name, member in inspect.getmembers(op_class)
        if isinstance(member, property) and _reads_operands(member)
    }
    if "step" in operands:  # The hand-written loop builder renames `initArgs`.
        operands.add("iterargs")
    names = signature.parameters if signature else ()
    return frozenset(name for name in names if _plain(name) in operands)


def _reads_operands(member: property) -> bool:
    used = getattr(getattr(member.fget, "__code__", None), "co_names", ())
    return "operands" in used and "results" not in used


def _wants_index(op_name: str, parameter: str) -> bool:
    snake = re.sub("(?<=[a-z])([A-Z])", r"_\1", parameter).lower()
    return snake in _INDEX_OPERANDS and op_name.partition(".")[0] in ("memref", "vector", "nvgpu")


def operand_type(op_name: str, parameter: str, number: NumberType, others: list[object]) -> ir.Type:
    """The type that a number takes as an operand: its own, or that of the operands beside it."""
    if _wants_index(op_name, parameter):
        return ir.IndexType.get()
    if not number.weak:
        return ir_type(number.dtype)
    if parameter in _FLAG_OPERANDS:
        return ir_type(dtypes.bool_)
    on_gpu = op_name.partition(".")[0] in ("nvvm", "gpu")
    if on_gpu and parameter in _WORD_OPERANDS:
        return ir_type(dtypes.i32)
    for other in others:
        type_ = _element_type(other)
        if type_ is None or str(type_) == "i1":
            continue
        element = type_.element_type if isinstance(type_, ir.VectorType) else type_
        if isinstance(element, ir.FloatType) or not number.dtype.is_float:
            return type_
    if op_name.startswith("math.") and not op_name.lower().startswith(("math.c", "math.i")):
        return ir_type(dtypes.f32)
    return ir_type(dtypes.i32 if on_gpu and not number.dtype.is_float else number.settled)


def _element_type(operand: object) -> ir.Type | None:
    """The type that this operand lends to a weak number beside it, if any."""
    if is_weak_scalar(operand):
        return None
    dtype = getattr(operand, "dtype", None) if isinstance(operand, MemoryHandle) else None
    if dtype:
        return ir_type(dtype.stored)
    value = operand.ir if isinstance(operand, Value) else operand
    if not isinstance(value, ir.Value):
        return None
    type_ = value.type.element_type if isinstance(value.type, ir.MemRefType) else value.type
    numeric = ir.FloatType | ir.IntegerType | ir.IndexType | ir.VectorType
    return type_ if isinstance(type_, numeric) else None


def cast_indices(
    op_name: str, parameters: list[str], args: tuple[object, ...], kwargs: dict[str, object]
) -> tuple[tuple[object, ...], dict[str, object]]:
    """Let a kernel pass its integers where an op wants MLIR's `index` type."""

    def convert(name: str, value: object) -> object:
        if not _wants_index(op_name, name):
            return value
        if isinstance(value, list | tuple):
            return [convert(name, item) for item in value]
        if isinstance(value, Scalar) and value.dtype.is_integer:
            cast = arith.index_cast if value.dtype.is_signed else arith.index_castui
            return Value(cast(ir.IndexType.get(), value.ir))
        return value

    names = parameters + [""] * len(args)
    return tuple(map(convert, names, args)), {k: convert(k, v) for k, v in kwargs.items()}
