"""The table of element types, and the rules that promote two of them to one.

Every package reads its facts about a dtype from here. docs/extending.md has the steps to add one.
This module imports no MLIR, so the simulator can use it too.
"""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np

from playground.errors import CompileError
from playground.forward import Forward
from playground.synonyms import Synonyms

cast_value: Forward[[object, DType], Any] = Forward()  # Defined in language/broadcasting.py.
make_ir_type: Forward[[DType], Any] = Forward()  # Defined in ir/constants.py.


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Call it to cast: `pg.i32(v)`.

    It stands in for its NumPy dtype: it compares and hashes as that does, has its attributes, and
    is accepted wherever NumPy takes a dtype.
    """

    short_name: str
    category: Literal["bool", "signed", "unsigned", "float"]
    # PyTorch's name for the type is `numpy.name`.
    numpy: np.dtype
    # How MLIR spells it. MLIR's integers have no sign: i32 and u32 are both `i32`.
    mlir_name: str
    # Its `DLDataTypeCode`, from dlpack.h.
    dlpack_code: int
    # Its format in Python's `struct` module, if that can convert any number to it.
    struct_code: str | None = None
    # The relative error allowed when a result is compared with a reference. It leaves room for a
    # long sum that is taken in another order.
    tolerance: float = 0.0

    @cached_property
    def name(self) -> str:
        """Our name, such as "f32". It also equals NumPy's, such as "float32"."""
        return Synonyms(self.short_name, self.numpy.name)

    @cached_property
    def kind(self) -> str:
        """NumPy's letter, such as "f". It also equals the category, such as "float"."""
        return Synonyms(self.numpy.kind, self.category)

    @property
    def dtype(self) -> np.dtype:
        """NumPy reads this attribute of any object that it is given as a dtype."""
        return self.numpy

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def bits(self) -> int:
        return 1 if self.category == "bool" else 8 * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.category == "float"

    @property
    def is_integer(self) -> bool:
        return self.category in ("signed", "unsigned")

    @property
    def is_signed(self) -> bool:
        return self.category == "signed"

    @property
    def is_unsigned(self) -> bool:
        return self.category == "unsigned"

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is a float narrower than f32. Each op on one is done in f32 and rounded."""
        return self.is_float and self.bits < 32

    @property
    def is_fp8(self) -> bool:
        """Whether it is an 8-bit float. A cast to one saturates, and so never gives an infinity."""
        return self.is_float and self.bits == 8

    @cached_property
    def has_infinity(self) -> bool:
        return self.is_float and math.isinf(self.numpy.type(math.inf))

    @property
    def stored(self) -> DType:
        """The type that holds this one in memory, where a bool takes a whole byte."""
        return u8 if self is bool_ else self

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    @cached_property
    def precision(self) -> int:
        """The bits in a float's significand, counting the implicit leading one."""
        return int(ml_dtypes.finfo(self.numpy).nmant) + 1

    @cached_property
    def exponents(self) -> tuple[int, int]:
        """The powers of two of a float's least normal number and of its greatest number."""
        facts = ml_dtypes.finfo(self.numpy)
        return int(facts.minexp), int(facts.maxexp) - 1

    @cached_property
    def largest(self) -> float:
        """A float's greatest finite value."""
        return float(ml_dtypes.finfo(self.numpy).max)

    def wrap(self, value: int) -> int:
        """The value of an integer type that has the same low bits as `value`."""
        low, high = self.bounds
        return (value - low) % (high - low + 1) + low

    def round(self, number: float) -> float:
        """The nearest value of a float type. Going through f32 to a half would round twice."""
        if self.is_fp8 and abs(number) > self.largest:
            return math.copysign(self.largest, number)
        if self is f64 or number == 0 or not math.isfinite(number):
            return float(number)
        if abs(number) >= 2 * self.largest:
            return math.copysign(math.inf, number)
        exponent = max(math.frexp(number)[1] - 1, self.exponents[0])
        step = 2.0 ** (exponent - self.precision + 1)
        rounded = abs(round(number / step) * step)
        return math.copysign(rounded if rounded <= self.largest else math.inf, number)

    def convert(self, number: float | np.number | np.bool_) -> bool | int | float:
        """What a cast makes of a compile-time number: integers wrap, and floats saturate."""
        if self is bool_:
            return bool(number)
        if self.is_float:
            return self.round(float(number))
        if hasattr(number, "__index__"):
            return self.wrap(int(number))
        low, high = self.bounds
        return 0 if math.isnan(number) else int(min(max(float(number), low), high))

    def ir_type(self) -> Any:
        """Its `mlir.ir.Type`, in the current context."""
        return make_ir_type(self)

    def __call__(self, value: object = 0) -> Any:
        return cast_value(value, self)

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        if isinstance(other, np.dtype | type | str):
            return bool(self.numpy == other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.numpy)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` tries this after the real class, so `isinstance(d, np.dtype)` holds."""
        return type(self.numpy)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        # Copies and pickles resolve to the one instance, since dtypes compare by identity.
        return self.short_name


# Every other attribute, such as `type` and `char`, is the NumPy dtype's.
for _name in dir(np.dtype):
    if not _name.startswith("_") and not hasattr(DType, _name):
        setattr(DType, _name, property(operator.attrgetter(f"numpy.{_name}")))

bool_ = DType("bool_", "bool", np.dtype(np.bool_), "i1", 6)
i8 = DType("i8", "signed", np.dtype(np.int8), "i8", 0, "b")
i16 = DType("i16", "signed", np.dtype(np.int16), "i16", 0, "h")
i32 = DType("i32", "signed", np.dtype(np.int32), "i32", 0, "i")
i64 = DType("i64", "signed", np.dtype(np.int64), "i64", 0, "q")
u8 = DType("u8", "unsigned", np.dtype(np.uint8), "i8", 1, "B")
u16 = DType("u16", "unsigned", np.dtype(np.uint16), "i16", 1, "H")
u32 = DType("u32", "unsigned", np.dtype(np.uint32), "i32", 1, "I")
u64 = DType("u64", "unsigned", np.dtype(np.uint64), "i64", 1, "Q")
f8e4m3 = DType("f8e4m3", "float", np.dtype(ml_dtypes.float8_e4m3fn), "f8E4M3FN", 10, tolerance=0.15)
f8e5m2 = DType("f8e5m2", "float", np.dtype(ml_dtypes.float8_e5m2), "f8E5M2", 12, tolerance=0.3)
f16 = DType("f16", "float", np.dtype(np.float16), "f16", 2, "e", tolerance=1e-2)
bf16 = DType("bf16", "float", np.dtype(ml_dtypes.bfloat16), "bf16", 4, tolerance=4e-2)
f32 = DType("f32", "float", np.dtype(np.float32), "f32", 2, "f", tolerance=1e-4)
f64 = DType("f64", "float", np.dtype(np.float64), "f64", 2, "d", tolerance=1e-9)

FP8_NAN = 0x7F  # The bits that a cast to either 8-bit float gives for any NaN.

ALL = tuple(row for row in globals().values() if isinstance(row, DType))
FLOATS = tuple(dtype for dtype in ALL if dtype.is_float)
NARROW_FLOATS = tuple(dtype for dtype in ALL if dtype.is_narrow_float)
BY_NAME = {dtype.short_name: dtype for dtype in ALL}
BY_NUMPY = {dtype.numpy: dtype for dtype in ALL}
# Keyed by DLPack's code and its width in bits.
BY_DLPACK = {(dtype.dlpack_code, 8 * dtype.itemsize): dtype for dtype in ALL}
# An MLIR integer type stands for the signed dtype here.
BY_MLIR_NAME = {dtype.mlir_name: dtype for dtype in ALL if not dtype.is_unsigned}
# Keyed by width in bits.
SIGNED = {dtype.bits: dtype for dtype in ALL if dtype.is_signed}
UNSIGNED = {dtype.bits: dtype for dtype in ALL if dtype.is_unsigned}


def find_dtype(value: object) -> DType | None:
    """The dtype that `value` names: one of ours, one of NumPy's, or int, float or bool."""
    if isinstance(value, DType):
        return value
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return BY_NUMPY.get(np.dtype(value))
    return {int: i64, float: f32, bool: bool_}.get(value) if isinstance(value, type) else None


def require_dtype(value: object) -> DType:
    """As `find_dtype`, but it also takes NumPy's strings, such as "float32"."""
    dtype = find_dtype(value)
    # To NumPy, "i8" and "u8" count bytes. Such a string is refused, since it could mean either.
    if isinstance(value, str) and value not in BY_NAME:
        dtype = next((each for each in ALL if each == value), None)
    if dtype is None:
        raise CompileError(f"{value!r} is not a dtype", "use one such as pg.f32 or pg.i32")
    return dtype


def from_ir(type_: object, unsigned: bool = False) -> DType | None:
    """The dtype of an MLIR type or of its spelling, if the language has one."""
    dtype = BY_MLIR_NAME.get(str(type_))
    return UNSIGNED[dtype.bits] if unsigned and dtype and dtype.is_signed else dtype


def promote(a: DType, b: DType) -> DType:
    """The type in which an operation on values of these two types is done."""
    if a is b or b is bool_:
        return a
    if a is bool_:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.category == b.category:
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
    """The type of a number: a dtype, and whether it is weak.

    A weak number comes from a Python int or float. It is held exactly, as an i64 or an f64, and
    takes the type of the other operand. Every other number is called strong.
    """

    dtype: DType
    weak: bool = False

    @property
    def settled(self) -> DType:
        """The dtype that it has when there is no other operand to take one from."""
        return f32 if self.weak and self.dtype.is_float else self.dtype

    def join(self, other: NumberType) -> NumberType:
        """The type in which an operation on numbers of these two types is done."""
        if self.weak == other.weak:
            return NumberType(promote(self.dtype, other.dtype), self.weak)
        weak, strong = (self, other) if self.weak else (other, self)
        if strong.dtype is bool_:
            return weak
        return NumberType(f32) if weak.dtype.is_float and not strong.dtype.is_float else strong

    def __str__(self) -> str:
        if self.weak:
            return "float" if self.dtype.is_float else "int"
        return self.dtype.short_name


WEAK_INT = NumberType(i64, weak=True)
WEAK_FLOAT = NumberType(f64, weak=True)
