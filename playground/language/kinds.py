"""The five kinds of type, and `pg.typeof`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from mlir import ir

from playground import dtypes
from playground.ir.context import new_context
from playground.language import allocation
from playground.language.generics import written
from playground.language.global_tensor import GlobalAddress
from playground.language.tensors import Tensor
from playground.language.tile_memory import Partition
from playground.language.tiles import Tile
from playground.language.values import Scalar, Value, is_number, number_type


@dataclass(frozen=True)
class TypeRecord:
    """A value's type: as `written`, with its generics `resolved`, and in `mlir` if it has one."""

    kind: Literal["primitive", "structured", "compound", "struct", "string"]
    written: str
    resolved: str
    mlir: str | None = None

    def __str__(self) -> str:
        return self.resolved


def is_struct_type(kind: object) -> bool:
    """Whether this is a NamedTuple or a frozen dataclass, and not one of our compile-time ones."""
    if not isinstance(kind, type):
        return False
    parameters = getattr(kind, "__dataclass_params__", None)
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields")
    return bool(parameters and parameters.frozen and parameters.eq)


def is_struct(value: object) -> bool:
    return is_struct_type(type(value))


def members(value: Any) -> dict[str, Any]:
    """A struct's fields by name."""
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined,no-any-return]
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def make_struct(struct: Any, values: Sequence[Any]) -> Any:
    """Build a struct from its fields, without running `__post_init__` on them a second time."""
    if issubclass(struct, tuple):
        return tuple.__new__(struct, values)
    result: Any = object.__new__(struct)
    for field, value in zip(dataclasses.fields(struct), values, strict=True):
        object.__setattr__(result, field.name, value)
    return result


def _tensor_text(holder: str, dtype: object, shape: Sequence[Any]) -> str:
    sizes = [str(size) if isinstance(size, int) else "?" for size in shape]
    return f"{holder}[{', '.join([str(dtype), *sizes])}]"


def typeof(value: Any) -> TypeRecord:
    """The type record of any value, inside a kernel or outside one."""
    with ir.Context.current or new_context() as context:
        with nullcontext() if ir.Location.current else ir.Location.unknown(context):
            record = _resolve(value)
    annotation = getattr(value, "annotation", None) if isinstance(value, Scalar | Tensor) else None
    return dataclasses.replace(record, written=written(annotation)) if annotation else record


def hover_text(value: Any) -> str:
    """The type record as the explorer shows it, a fact to a line."""
    if isinstance(value, tuple | list) and len(value) > 16:
        return f"{type(value).__name__} of {len(value)} items"
    try:
        if type(value) is Scalar and not value.annotation:  # Most are, and need no IR context.
            return str(number_type(value))
        record = typeof(value)
    except Exception:  # Such as a list that holds itself. No hover is worth a failed compile.
        return type(value).__name__
    lines = [record.resolved]
    lines += [f"written as {record.written}"] * (record.written != record.resolved)
    lines += [f"in MLIR {record.mlir}"] * (record.mlir not in (None, record.resolved))
    return "\n".join(lines)


def _resolve(value: Any) -> TypeRecord:
    def record(kind: Any, text: str, mlir: object = None) -> TypeRecord:
        return TypeRecord(kind, text, text, None if mlir is None else str(mlir))

    if is_number(value):
        number = number_type(value)
        return TypeRecord(
            "primitive", str(number), str(number.settled), str(number.settled.ir_type())
        )
    if isinstance(value, GlobalAddress):
        return record("primitive", f"GlobalAddress[{value.dtype}]", value.pointer.ir.type)
    if isinstance(value, Tile):
        return record("structured", _tensor_text("Tile", value.dtype, value.shape), value.ir.type)
    if isinstance(value, Partition):
        text = _tensor_text("Partition", value.tensor.dtype, value.tile_shape)
        return record("structured", text, value.tensor.ir_value().type)
    if isinstance(value, Value):
        kind = "structured" if isinstance(value.ir.type, ir.ShapedType) else "primitive"
        return record(kind, str(value.ir.type), value.ir.type)
    if isinstance(value, Tensor):
        holder = type(value).__name__
        if value.state.view is None:
            return record("structured", holder)
        text = _tensor_text(holder, value.dtype, value.shape)
        return record("structured", text, value.ir_value().type)
    if isinstance(value, np.ndarray) and value.dtype in dtypes.BY_NUMPY:
        dtype = dtypes.BY_NUMPY[value.dtype]
        type_ = allocation.memref_type(dtype, [None] * value.ndim, allocation.GLOBAL)
        return record("structured", _tensor_text("GlobalTensor", dtype, value.shape), type_)
    if is_struct(value):
        fields = ", ".join(f"{name}: {_resolve(each)}" for name, each in members(value).items())
        return TypeRecord("struct", type(value).__name__, f"{type(value).__name__}({fields})")
    if isinstance(value, tuple | list):
        holder = "tuple" if isinstance(value, tuple) else "list"
        return record("compound", f"{holder}[{', '.join(str(_resolve(each)) for each in value)}]")
    # Whatever else a kernel can hold exists only at compile time, as a string does.
    return record("string", "dtype" if isinstance(value, dtypes.DType) else type(value).__name__)
