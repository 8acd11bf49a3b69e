"""Element types, and the rules that promote two of them to one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np
from mlir import ir

from playground.errors import CompileError


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Call it to cast: `pg.i32(v)`."""

    name: str
    kind: Literal["bool", "signed", "unsigned", "float"]
    numpy: np.dtype[Any]

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def bits(self) -> int:
        return 1 if self.kind == "bool" else 8 * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        low, high = self.bounds
        return (value - low) % (high - low + 1) + low

    def ir_type(self) -> ir.Type:
        """MLIR integers have no sign: i32 and u32 are both `i32`, and the ops differ."""
        if self.is_float:
            return _FLOAT_TYPES[self.name].get()
        return ir.IntegerType.get_signless(self.bits)

    @property
    def stored(self) -> DType:
        """The type that holds this one in memory, where a bool takes a whole byte."""
        return u8 if self is bool_ else self

    def __call__(self, value: Any = 0) -> Any:
        from playground.language.casts import explicit_cast

        return explicit_cast(value, self)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        # Copies and pickles resolve to the one instance, since dtypes compare by identity.
        return self.name


_FLOAT_TYPES = {"f16": ir.F16Type, "bf16": ir.BF16Type, "f32": ir.F32Type, "f64": ir.F64Type}

bool_ = DType("bool_", "bool", np.dtype(np.bool_))
i8 = DType("i8", "signed", np.dtype(np.int8))
i16 = DType("i16", "signed", np.dtype(np.int16))
i32 = DType("i32", "signed", np.dtype(np.int32))
i64 = DType("i64", "signed", np.dtype(np.int64))
u8 = DType("u8", "unsigned", np.dtype(np.uint8))
u16 = DType("u16", "unsigned", np.dtype(np.uint16))
u32 = DType("u32", "unsigned", np.dtype(np.uint32))
u64 = DType("u64", "unsigned", np.dtype(np.uint64))
f16 = DType("f16", "float", np.dtype(np.float16))
bf16 = DType("bf16", "float", np.dtype(ml_dtypes.bfloat16))
f32 = DType("f32", "float", np.dtype(np.float32))
f64 = DType("f64", "float", np.dtype(np.float64))

ALL = (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64)
BY_NAME = {dtype.name: dtype for dtype in ALL}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
SIGNED = {dtype.bits: dtype for dtype in (i8, i16, i32, i64)}
UNSIGNED = {dtype.bits: dtype for dtype in (u8, u16, u32, u64)}


def find_dtype(value: object) -> DType | None:
    """The dtype that `value` names: one of ours, one of NumPy's, or int, float or bool."""
    if isinstance(value, DType):
        return value
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return BY_NUMPY.get(np.dtype(value))
    return {int: i64, float: f32, bool: bool_}.get(value) if isinstance(value, type) else None


def require_dtype(value: object) -> DType:
    dtype = find_dtype(value)
    if dtype is None:
        raise CompileError(f"{value!r} is not a dtype", "use one such as pg.f32 or pg.i32")
    return dtype


def from_ir(type_: ir.Type, unsigned: bool = False) -> DType | None:
    name = str(type_)
    if name == "i1":
        return bool_
    return BY_NAME.get("u" + name[1:] if unsigned and name.startswith("i") else name)


def promote(a: DType, b: DType) -> DType:
    """The type in which values of two strong types meet."""
    if a is b or b is bool_:
        return a
    if a is bool_:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.kind == b.kind:
        return f32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned is u64:
        raise CompileError(
            f"{a} and {b} have no common type: no integer holds every value of both",
            "cast one side, with pg.u64(...) or pg.i64(...)",
        )
    return SIGNED[max(signed.bits, 2 * unsigned.bits)]


@dataclass(frozen=True)
class NumberType:
    """A dtype and its strength. A weak number is a Python number: an exact i64 or f64 that takes
    the type of whatever it meets."""

    dtype: DType
    weak: bool = False

    @property
    def settled(self) -> DType:
        """The type it has when there is no other to take."""
        return f32 if self.weak and self.dtype.is_float else self.dtype

    def join(self, other: NumberType) -> NumberType:
        if self.weak == other.weak:
            return NumberType(promote(self.dtype, other.dtype), self.weak)
        weak, strong = (self, other) if self.weak else (other, self)
        if strong.dtype is bool_:
            return weak
        return NumberType(f32) if weak.dtype.is_float and not strong.dtype.is_float else strong

    def __str__(self) -> str:
        if self.weak:
            return "float" if self.dtype.is_float else "int"
        return self.dtype.name


WEAK_INT = NumberType(i64, weak=True)
WEAK_FLOAT = NumberType(f64, weak=True)
