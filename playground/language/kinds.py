"""`pg.typeof`, which sorts every value into one of five kinds of type, and helpers for structs."""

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

Kind = Literal["primitive", "structured", "compound", "struct", "string"]


@dataclass(frozen=True)
class TypeRecord:
    """A value's type: as `written`, with its generics `resolved`, and in `mlir` if it has one."""

    kind: Kind
    written: str
    resolved: str
    mlir: str | None = None

    def __str__(self) -> str:
        return self.resolved


def is_struct_type(kind: object) -> bool:
    """Whether this is a NamedTuple, or a frozen dataclass that compares by value."""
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
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value._asdict())


def compared_members(value: object) -> tuple[object, ...]:
    """The members that a struct's generated `==` looks at."""
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    ignored = {field.name for field in fields if not field.compare}
    return tuple(each for name, each in members(value).items() if name not in ignored)


def defines_equality(value: object) -> bool:
    """Whether this is a struct whose `__eq__` was written by hand. A generated one has no file."""
    code = getattr(type(value).__eq__, "__code__", None)
    return is_struct(value) and code is not None and code.co_filename != "<string>"


def members_by_suffix(value: Any) -> dict[str, Any]:
    """The members of a struct, a tuple or a list, by what follows its name: ".x" or "[0]"."""
    if is_struct(value):
        return {f".{name}": each for name, each in members(value).items()}
    return {f"[{k}]": each for k, each in enumerate(value)}


def make_struct(struct: Any, values: Sequence[object]) -> Any:
    """Build a struct from its fields, without running `__post_init__` on them a second time."""
    if issubclass(struct, tuple):
        return tuple.__new__(struct, values)
    result: object = object.__new__(struct)
    for field, value in zip(dataclasses.fields(struct), values, strict=True):
        object.__setattr__(result, field.name, value)
    return result


def _tensor_text(holder: str, dtype: object, shape: Sequence[object]) -> str:
    sizes = [str(size) if isinstance(size, int) else "?" for size in shape]
    return f"{holder}[{', '.join([str(dtype), *sizes])}]"


def typeof(value: object) -> TypeRecord:
    """The type record of any value, inside a kernel or outside one."""
    with ir.Context.current or new_context():
        with nullcontext() if ir.Location.current else ir.Location.unknown():
            record = _resolve(value)
    annotation = getattr(value, "annotation", None) if isinstance(value, Scalar | Tensor) else None
    return dataclasses.replace(record, written=written(annotation)) if annotation else record


def hover_text(value: object) -> str:
    """The type record as the explorer shows it, with one fact on each line."""
    if isinstance(value, tuple | list) and len(value) > 16:
        return f"{type(value).__name__} of {len(value)} items"
    try:
        if type(value) is Scalar and not value.annotation:  # The usual case needs no IR context.
            return str(number_type(value))
        record = typeof(value)
    except Exception:  # Such as a list that holds itself. No hover is worth a failed compile.
        return type(value).__name__
    lines = [record.resolved]
    if record.written != record.resolved:
        lines.append(f"written as {record.written}")
    if record.mlir not in (None, record.resolved):
        lines.append(f"in MLIR {record.mlir}")
    return "\n".join(lines)


def _resolve(value: object) -> TypeRecord:
    def record(kind: Kind, text: str, mlir: object = None) -> TypeRecord:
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
        kind: Kind = "structured" if isinstance(value.ir.type, ir.ShapedType) else "primitive"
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
