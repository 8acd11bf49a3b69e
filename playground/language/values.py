"""Run-time values: handles on SSA values, which stand for numbers that only the threads know."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeGuard, TypeVar

import numpy as np
from mlir import ir

from playground import dtypes
from playground.dtypes import DType, NumberType
from playground.errors import CompileError
from playground.forward import Forward
from playground.language import operators
from playground.language.operators import Operator

_Kind = TypeVar("_Kind")
Source = Literal["python", "numpy"]

_PYTHON_ZEROS = {dtypes.bool_: False, dtypes.i64: 0, dtypes.f32: 0.0, dtypes.f64: 0.0}

# These are defined in arithmetic.py.
emit_binary: Forward[[str, object, object], object] = Forward()
emit_unary: Forward[[str, object], object] = Forward()
emit_view: Forward[[object, DType], object] = Forward()


class Value:
    """An SSA value of a type that the language has no name for, such as a raw op's vector."""

    __array_ufunc__ = None  # Makes `np.float32(2) * v` call our reflected operator.

    def __init__(self, value: ir.Value) -> None:
        self.ir = value

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        return self.ir

    def _needs_constant(self, *_: object) -> NoReturn:
        raise CompileError(
            f"this needs a compile-time value, but got {describe(self)}",
            "use a literal, a global, or an argument annotated pg.Const[int]",
        )

    __bool__ = __index__ = __float__ = _needs_constant

    def __repr__(self) -> str:
        return f"<run-time {self.ir.type}>"


class _EmitsOps(operators.Arithmetic[Any]):
    """The result may be a scalar, a tile or a vector, depending on the other operand."""

    def _binary(self, op: Operator, left: object, right: object) -> Any:
        return emit_binary(op.symbol, left, right)

    def _unary(self, op: Operator) -> Any:
        return emit_unary(op.symbol, self)


class Numeric(_EmitsOps, operators.Comparable[Any], Value):
    """A scalar or a tile: a run-time value that has a dtype and all of Python's operators."""

    __hash__ = Value._needs_constant

    dtype: DType

    def astype(self, dtype: object) -> Any:
        if dtype is float and self.dtype is dtypes.f64:  # As with `float(v)`, no digits are lost.
            return self
        return dtypes.require_dtype(dtype)(self)

    def view(self, dtype: object) -> Any:
        """The same bits, read as another dtype of the same size. This is known as a bitcast."""
        return emit_view(self, dtypes.require_dtype(dtype))


class Scalar(Numeric):
    """One number per thread."""

    annotation: object = None  # How the kernel's signature wrote its type, for `pg.typeof`.
    # Whose number it would be if Python ran the kernel, if that is known. An id or a size would be
    # Python's int, and an array's element would be NumPy's scalar.
    source: Source | None = None

    def __init__(self, value: ir.Value, dtype: DType, weak: bool = False) -> None:
        super().__init__(value)
        self.type = NumberType(dtype, weak)
        self.dtype = self.type.settled

    def __pg_examples__(self) -> list[object]:
        from_numpy, from_python = self.dtype.numpy.type(0), _PYTHON_ZEROS.get(self.dtype)
        if from_python is None or source_of(self) == "numpy":
            return [from_numpy]
        return [from_python] if source_of(self) == "python" else [from_python, from_numpy]

    def __repr__(self) -> str:
        return f"<run-time {self.type}>"


class Element(Scalar):
    """Stands for any one element of a tile, while a function of numbers is traced for it."""


class Vector(_EmitsOps, tuple[Any, ...]):
    """What `pg.load_vector` returns: a tuple on which arithmetic works element by element."""

    __array_ufunc__ = None

    def __pg_examples__(self) -> list[object]:
        return [()]


class MemoryHandle:
    """A tensor or an address: something through which a kernel reaches memory."""

    def __bool__(self) -> NoReturn:
        raise CompileError(
            f"a condition needs one number, but got {describe(self)}",
            "test one element, as in `if x[i] > 0:`",
        )

    def ir_value(self, *, loc: ir.Location | None = None, ip: object = None) -> ir.Value:
        raise NotImplementedError

    def mark_written(self) -> None:
        """Record that the kernel may write to the arguments that this points into."""
        raise NotImplementedError


# A number or an integer, known while tracing or only at run time. Wherever the annotations of the
# language say int or float, a NumPy scalar is accepted too.
Number = Scalar | int | float
Integer = Scalar | int


def is_tile(value: object) -> bool:
    """For the modules below tiles.py, which cannot name the class."""
    return isinstance(value, Numeric) and not isinstance(value, Scalar)


def is_index(value: object) -> bool:
    """Whether this is a raw op's result of MLIR's `index` type."""
    return type(value) is Value and isinstance(value.ir.type, ir.IndexType)


def is_constant(value: object) -> TypeGuard[int | float]:
    """Whether this is a number that is known while tracing."""
    return isinstance(value, int | float) or (
        isinstance(value, np.generic) and value.dtype in dtypes.BY_NUMPY
    )


def is_number(value: object) -> TypeGuard[Number]:
    return isinstance(value, Scalar) or is_constant(value)


def is_weak_scalar(value: object) -> TypeGuard[Scalar]:
    """Whether this is a run-time number that began as a Python int or float."""
    return isinstance(value, Scalar) and value.type.weak


def source_of(value: object) -> Source | None:
    """Whether a number would be Python's or NumPy's, if that is known."""
    if isinstance(value, Scalar):
        return "python" if value.type.weak else value.source
    return "numpy" if isinstance(value, np.generic) else "python"


def with_source(value: _Kind, source: Source | None) -> _Kind:
    """The same number, noted as Python's or as NumPy's. Any other value is returned as it is."""
    if isinstance(value, Scalar) and value.source != source:
        value = copy.copy(value)
        value.source = source
    return value


def as_scalar(value: object) -> Scalar:
    """The result of an operator or a dialect's builder, whose type mypy cannot know."""
    assert isinstance(value, Scalar)
    return value


def as_tuple(value: object) -> tuple[object, ...]:
    """A shape or an index, which the user may write as one item, a tuple or a list."""
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def number_type(value: object, role: str = "this") -> NumberType:
    """The type of a number. For anything else it raises an error that starts with `role`."""
    if isinstance(value, Scalar):
        return value.type
    if isinstance(value, np.generic) and value.dtype in dtypes.BY_NUMPY:
        return NumberType(dtypes.BY_NUMPY[value.dtype])
    if isinstance(value, bool):
        return NumberType(dtypes.bool_)
    if isinstance(value, int | float):
        return dtypes.WEAK_INT if isinstance(value, int) else dtypes.WEAK_FLOAT
    if is_tile(value):
        fix = "reduce it to one number with pg.sum or pg.max, or write it with pg.store"
    elif hasattr(value, "shape"):
        fix = "a thread works on one element at a time: index it, as in x[i]"
    elif callable(value):
        fix = "call it, with parentheses"
    elif value is None:
        fix = "if this is a helper's result, make the helper return its value"
    else:
        fix = "use a number here"
    raise CompileError(f"{role} needs a number, but got {describe(value)}", fix)


def require_instance(value: object, kind: type[_Kind], needs: str, fix: str) -> _Kind:
    """`value`, if it is of this class. `needs` starts the error, as in "pg.dot needs a tile"."""
    if not isinstance(value, kind):
        raise CompileError(f"{needs}, but got {describe(value)}", fix)
    return value


def require_integer(value: object, role: str) -> Integer:
    """`value` as a Python int, or the run-time integer that it is."""
    if number_type(value, role).dtype.is_float:
        raise CompileError(
            f"{role} must be an integer, but is {describe(value)}",
            "divide with // and not /, or convert with int(...)",
        )
    return int(value) if is_constant(value) else as_scalar(value)


def require_same_size(source: DType, dtype: DType) -> None:
    """Refuse a view of `source` as a dtype that has another number of bytes."""
    if source.itemsize != dtype.itemsize:
        fitting = [each.short_name for each in dtypes.ALL if each.itemsize == source.itemsize]
        raise CompileError(
            f"{source} cannot be viewed as {dtype}: a view keeps the bits, but one has "
            f"{8 * source.itemsize} and the other {8 * dtype.itemsize}",
            f"view it as one of {', '.join(fitting)}, or convert its value with .astype",
        )


def describe(value: object) -> str:
    """How an error message refers to a value."""
    if isinstance(value, Scalar):
        return f"a run-time {value.type}"
    if isinstance(value, Value) and not is_tile(value):
        return f"a run-time {value.ir.type}"
    if isinstance(value, tuple | list):
        return f"a {'tuple' if isinstance(value, tuple) else 'list'} of {len(value)}"
    if isinstance(value, int) and value.bit_length() > 1000:  # Python may refuse to print it.
        return f"an integer of {value.bit_length():,} bits"
    if value is None or isinstance(value, str | DType) or is_constant(value):
        return repr(value)
    if callable(value) and hasattr(value, "__name__"):
        return f"the function {value.__name__}"
    return str(getattr(value, "description", None) or f"a {type(value).__name__}")


@dataclass(frozen=True)
class Unusable:
    """What a variable holds when the paths that reach it disagree. Only reading it is an error."""

    reason: str
    fix: str

    @property
    def description(self) -> str:
        return f"a value that {self.reason}"

    def error(self, subject: str) -> CompileError:
        return CompileError(f"{subject} {self.reason}", self.fix)
