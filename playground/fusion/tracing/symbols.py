"""Symbolic arrays, which a fused function gets in place of real ones. Using one adds ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.frontend.declarations import Mismatch
from playground.fusion import memory
from playground.fusion.graph import elementwise, numbers, numpy_rules, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Op, Value
from playground.fusion.graph.numbers import Number
from playground.language.dims import Size
from playground.language.operators import Comparable, Operator
from playground.language.values import describe, is_constant, number_type


def apply(name: str, *args: object) -> Symbol:
    """An elementwise op on symbols, arrays and numbers, with the dtype that a kernel gives it."""
    return Symbol(elementwise.apply(name, [lift(arg, name) for arg in args]))


def _operate(op: Operator, *operands: object) -> Symbol:
    values = [lift(each, op.numpy_name) for each in operands]
    if current_builder().kernel_rules:
        return Symbol(elementwise.apply(op.numpy_name, values))
    return Symbol(numpy_rules.ufunc(getattr(np, op.numpy_name), values))


def _method(name: str) -> Callable[..., Symbol]:
    """A method that does what NumPy's function of this name does."""

    def method(self: Symbol, *args: object, **kwargs: object) -> Symbol:
        result: Symbol = current_builder().call(f"np.{name}", None, (self, *args), kwargs)
        return result

    return method


class Symbol(Comparable["Symbol"]):
    """An immutable array with a dtype and a symbolic shape, but no elements."""

    def __init__(self, value: Value) -> None:
        self._value = value
        self._builder = current_builder()

    @property
    def value(self) -> Value:
        """Its value in the graph. It is an error to ask for this outside the symbol's own trace."""
        builder, value = current_builder(self._builder), self._value
        if not value.name:  # The IR names it after the variable that holds it.
            scopes = (frame.f_locals for frame, _ in builder.frames())
            value.name = next((n for each in scopes for n, v in each.items() if v is self), "")
        return value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Number | int, ...]:
        return tuple(map(Number.of_size, self.value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> object:
        return math.prod(self.shape)

    @property
    def description(self) -> str:
        return f"an array of shape {self._value.shape}"

    def astype(self, dtype: object) -> Symbol:
        find = dtypes.require_dtype if self._builder.kernel_rules else numpy_rules.dtype_named
        return Symbol(elementwise.convert(self.value, find(dtype)))

    @property
    def T(self) -> Symbol:
        return self.transpose()

    @property
    def mT(self) -> Symbol:
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: object) -> Symbol:
        order = axes[0] if len(axes) == 1 and not numbers.is_number(axes[0]) else axes or None
        found = operations.axes_of(self.value, order)
        if len(found) != self.ndim:
            raise CompileError(f"{order} is not an order of {self.ndim} axes", "name each once")
        return Symbol(operations.rearrange(self.value, found[::-1] if order is None else found))

    def swapaxes(self, axis1: object, axis2: object) -> Symbol:
        (a,), (b,) = operations.axes_of(self.value, axis1), operations.axes_of(self.value, axis2)
        return self.transpose([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim)])

    def reshape(self, *shape: object) -> Symbol:
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return Symbol(operations.reshape(self.value, sizes))

    def __getitem__(self, key: object) -> Symbol:
        return Symbol(operations.index(self.value, key))

    sum, max, min, mean, var, std = map(_method, ("sum", "max", "min", "mean", "var", "std"))
    argmax, clip, round, copy = map(_method, ("argmax", "clip", "round", "copy"))

    def _binary(self, op: Operator, left: object, right: object) -> Symbol:
        return _operate(op, left, right)

    def _unary(self, op: Operator) -> Symbol:
        return _operate(op, self)

    def __matmul__(self, other: object) -> Symbol:
        name = "ops.matmul" if self._builder.kernel_rules else "np.matmul"
        result: Symbol = current_builder().call(name, None, (self, other), {})
        return result

    def __rmatmul__(self, other: object) -> Symbol:
        return Symbol(array(other, "`@`")) @ self

    def __round__(self, ndigits: object = None) -> Symbol:
        """As in a kernel, `round(x)` gives integers, and a tie goes to the even one."""
        if ndigits is None:
            return apply("rint", self).astype(dtypes.i64) if self.dtype.is_float else self
        return self.round(ndigits)

    def __pg_function__(self, name: str, function: object, args: object, kwargs: object) -> object:
        return current_builder().call(name, function, args, kwargs)

    def __array_function__(
        self, function: Callable[..., object], _: object, args: object, kwargs: object
    ) -> object:
        return self.__pg_function__(f"np.{function.__name__}", function, args, kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.__pg_function__(f"np.{name}", ufunc, args, kwargs)

    def _needs_elements(self, *_: object, **__: object) -> NoReturn:
        error = CompileError(
            f"this needs the elements of {self.description}, which a fused function never sees",
            "choose with pg.where or pg.maximum, and use pg.exp, say, in place of math.exp",
        )
        error.needs_kernel = True
        raise error

    __bool__ = __float__ = __index__ = __array__ = ir_value = item = _needs_elements

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise CompileError(
            "an array in a fused function cannot be changed",
            "compute a new one with pg.where, return it, and give the call an out= to write to",
        )

    def __len__(self) -> int:
        if not self.ndim:
            raise CompileError("an array with no dimensions has no length", "use it as a number")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Symbol]:
        return (self[k] for k in range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        known = ", ".join(each for each in dir(Symbol) if each[0] != "_" and each not in _INTERNAL)
        raise AttributeError(f"an array in a fused function has no `{name}`, only {known}")

    def __repr__(self) -> str:
        return f"<symbolic {self.dtype}[{', '.join(map(str, self._value.shape))}]>"


_INTERNAL = ("value", "description", "ir_value", "item")


def lift(operand: object, role: str) -> Value:
    """The graph's value for a symbol, a number or a real array. `role` names it in an error."""
    if isinstance(operand, Symbol):
        return operand.value
    builder = current_builder()
    if isinstance(operand, Size):
        operand = Number.of_size(operand)
    if not (isinstance(operand, Number) or is_constant(operand)):
        return _capture(operand, role)
    example: Any = operand.example if isinstance(operand, Number) else operand
    kind = number_type(example, role)
    weak = Value(dtypes.f64 if kind.dtype.is_float else dtypes.i64, (), weak=True)
    plain = float if kind.dtype.is_float else int
    if isinstance(operand, Number):
        compute = operand.compute
        builder.append(Op.NUMBER, [], [weak], {"value": operand.text}, lambda b: plain(compute(b)))
        builder.sizes.conditions.append(lambda b: type(compute(b)) is type(example))
    else:
        builder.append(Op.CONSTANT, [], [weak], {"value": plain(example)})
    return weak if kind.weak else elementwise.convert(weak, kind.dtype)


def array(operand: object, role: str) -> Value:
    """As `lift`, but a Python number becomes an array with no dimensions."""
    value = lift(operand, role)
    return elementwise.convert(value, value.settled)


def _capture(operand: object, role: str) -> Value:
    """Make a real array, such as a global that the function reads, an input of the graph."""
    captured = current_builder().captured
    if id(operand) not in captured:
        if not memory.is_array(operand):
            raise CompileError(
                f"{role} needs arrays and numbers, but got {describe(operand)}",
                "make an array with np.array(...)",
            )
        try:
            found = memory.adopt(operand)
        except Mismatch as mismatch:
            raise CompileError(f"an array given to {role} {mismatch}", mismatch.fix) from None
        captured[id(operand)] = operand, Value(found.type.dtype, found.shape, name="captured")
    return captured[id(operand)][1]
