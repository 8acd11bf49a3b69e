"""Registers have no type of their own: each instruction says how to read and write their bits.

The engine holds a register as a signed integer of its width, or as a bool if it is a predicate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from playground.ptx.syntax import TYPE_BYTES, Float, Integer
from playground.sim.values import DTYPES, RAW, DType, Value, raw, reinterpret

Convert = Callable[[Value], Value]

# The dtype in which a function sees each of PTX's types. Packed ones come as their bits.
TYPES: dict[str, DType] = {
    "pred": DTYPES["i1"],
    **{f"s{8 * size}": DTYPES[f"i{8 * size}"] for size in RAW},
    **{f"{kind}{8 * size}": RAW[size] for kind in "ub" for size in RAW},
    **{name: DTYPES[name] for name in ("f16", "bf16", "f32", "f64")},
    **dict.fromkeys(("e4m3x2", "e5m2x2"), RAW[2]),
    **dict.fromkeys(("f16x2", "bf16x2", "s16x2", "u16x2", "tf32"), RAW[4]),
    "f32x2": RAW[8],
}
FLOATS = "f16", "bf16", "f32", "f64"
INTEGERS = tuple(f"{kind}{8 * size}" for kind in "su" for size in RAW)
BITS = tuple(f"b{8 * size}" for size in RAW)
# The types that arithmetic takes. None has 8 bits.
SIGNED = "s16", "s32", "s64"
UNSIGNED = "u16", "u32", "u64"
UNTYPED = "b16", "b32", "b64"
SCALARS = *UNTYPED, *UNSIGNED, *SIGNED, "f32", "f64"
HALVES = "f16", "f16x2", "bf16", "bf16x2"
FLOAT_ARITHMETIC = "f32", "f64", "f32x2", *HALVES


class Source(NamedTuple):
    """An operand to read: `convert` of the value `number`, or else a `constant`."""

    dtype: DType
    number: int | None = None
    convert: Convert | None = None
    constant: Value = None
    is_plain: bool = False  # Whether `convert` keeps every bit as it is.


class Target(NamedTuple):
    """A result to write, into a value that is held as `held`."""

    dtype: DType
    number: int
    held: DType

    def store(self, value: Value) -> Value:
        """A signed integer is extended by its sign, and anything else by zeros."""
        value = np.asarray(value).astype(self.dtype, copy=False)
        if self.dtype.itemsize == self.held.itemsize:
            return value.view(self.held)[()]
        return (value if self.dtype.kind == "i" else raw(value)).astype(self.held)[()]


def held_as(type_: str) -> DType:
    """The engine's dtype for a register of this type."""
    return DTYPES["i1" if type_ == "pred" else f"i{8 * TYPE_BYTES[type_]}"]


def fits(register_type: str, type_: str, wider: bool) -> bool:
    """Whether an instruction of this type may use such a register."""
    if "pred" in (register_type, type_):
        return register_type == type_
    kinds = register_type, type_
    if any(each in FLOATS for each in kinds) and any(each in INTEGERS for each in kinds):
        return False
    spare = TYPE_BYTES[register_type] - TYPES[type_].itemsize
    return spare == 0 or (wider and spare > 0)


def reader(held: DType, dtype: DType) -> Convert | None:
    """From the engine's dtype to an instruction's. Of a wider register, it takes the low bits."""
    if held == dtype:
        return None
    if held.itemsize == dtype.itemsize:
        return lambda x: reinterpret(x, dtype)
    return lambda x: reinterpret(x.astype(RAW[dtype.itemsize]), dtype)


def literal(operand: Integer | Float, type_: str) -> Value | None:
    """The value of a literal in this type, or None if it cannot be one."""
    dtype = TYPES[type_]
    if isinstance(operand, Integer):
        if type_ == "pred":
            return np.bool_(operand.value)
        bits = RAW[dtype.itemsize].type(operand.value % 256**dtype.itemsize)
        return None if type_ in FLOATS else reinterpret(bits, dtype)
    bits = RAW[operand.size].type(operand.bits)
    if operand.size == dtype.itemsize and type_ not in INTEGERS:
        return reinterpret(bits, dtype)
    if type_ not in ("f32", "f64"):
        return None
    with np.errstate(all="ignore"):
        return reinterpret(bits, DTYPES[f"f{8 * operand.size}"]).astype(dtype)
