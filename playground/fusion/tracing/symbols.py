"""What a fused function gets in place of each array. Using one adds ops to the graph."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from playground.errors import CompileError
from playground.frontend.declarations import Mismatch
from playground.fusion import memory
from playground.fusion.graph import elementwise, numbers, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import CONSTANT, NUMBER, Value
from playground.fusion.graph.numbers import Number
from playground.language import dtypes
from playground.language.dims import Size
from playground.language.dtypes import DType
from playground.language.values import describe, is_constant, number_type


def apply(name: str, *args: Any) -> Symbol:
    """An elementwise op on symbols, arrays and numbers."""
    return Symbol(elementwise.apply(name, [lift(arg, name) for arg in args]))


def _operators(symbol: str) -> tuple[Callable[..., Symbol], Callable[..., Symbol]]:
    name = elementwise.OPERATORS[symbol]
    return lambda a, b: apply(name, a, b), lambda a, b: apply(name, b, a)


def _unary(name: str) -> Callable[..., Symbol]:
    return lambda self: apply(name, self)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> Any:
        return current_builder().call(f"np.{name}", None, (self, *args), kwargs)

    return method


class Symbol:
    """An immutable array with a dtype and a symbolic shape, but no elements."""

    def __init__(self, value: Value) -> None:
        self._value = value
        self._builder = current_builder()

    @property
    def value(self) -> Value:
        builder, value = current_builder(self._builder), self._value
        if not value.name:  # The IR names it after the variable that holds it.
            scopes = (frame.f_locals for frame, _ in builder.frames())
            value.name = next((n for each in scopes for n, v in each.items() if v is self), "")
        return value

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(Number.of_size, self.value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def description(self) -> str:
        return f"an array of shape {self._value.shape}"

    def astype(self, dtype: Any) -> Symbol:
        return Symbol(elementwise.convert(self.value, dtypes.require_dtype(dtype)))

    @property
    def T(self) -> Symbol:
        return self.transpose()

    @property
    def mT(self) -> Symbol:
        return self.swapaxes(-1, -2)

    def transpose(self, *axes: Any) -> Symbol:
        order = axes[0] if len(axes) == 1 and not numbers.is_number(axes[0]) else axes or None
        found = operations.axes_of(self.value, order)
        if len(found) != self.ndim:
            raise CompileError(f"{order} is not an order of {self.ndim} axes", "name each once")
        return Symbol(operations.rearrange(self.value, found[::-1] if order is None else found))

    def swapaxes(self, axis1: Any, axis2: Any) -> Symbol:
        return Symbol(operations.swap_axes(self.value, axis1, axis2))

    def reshape(self, *shape: Any) -> Symbol:
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return Symbol(operations.reshape(self.value, sizes))

    def __getitem__(self, key: Any) -> Symbol:
        return Symbol(operations.index(self.value, key))

    sum, max, min, mean, var, std = map(_method, ("sum", "max", "min", "mean", "var", "std"))
    argmax, clip, round, copy = map(_method, ("argmax", "clip", "round", "copy"))

    __add__, __radd__ = _operators("+")
    __sub__, __rsub__ = _operators("-")
    __mul__, __rmul__ = _operators("*")
    __truediv__, __rtruediv__ = _operators("/")
    __floordiv__, __rfloordiv__ = _operators("//")
    __mod__, __rmod__ = _operators("%")
    __pow__, __rpow__ = _operators("**")
    __lshift__, __rlshift__ = _operators("<<")
    __rshift__, __rrshift__ = _operators(">>")
    __and__, __rand__ = _operators("&")
    __or__, __ror__ = _operators("|")
    __xor__, __rxor__ = _operators("^")
    __lt__, __le__, __gt__, __ge__ = (_operators(s)[0] for s in ("<", "<=", ">", ">="))
    __eq__, __ne__ = (_operators(s)[0] for s in ("==", "!="))  # type: ignore[assignment]
    __neg__, __pos__, __invert__, __abs__ = map(_unary, elementwise.UNARY_OPERATORS.values())
    __matmul__ = _method("matmul")

    def __rmatmul__(self, other: Any) -> Any:
        return Symbol(array(other, "`@`")) @ self

    def __round__(self, ndigits: Any = None) -> Any:
        """As in a kernel, `round(x)` gives integers, and a tie goes to the even one."""
        if ndigits is None:
            return apply("rint", self).astype(dtypes.i64) if self.dtype.is_float else self
        return self.round(ndigits)

    def __pg_function__(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        return current_builder().call(name, function, args, kwargs)

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> Any:
        return self.__pg_function__(f"np.{function.__name__}", function, args, kwargs)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self.__pg_function__(f"np.{name}", ufunc, args, kwargs)

    def _needs_elements(self, *_: Any, **__: Any) -> NoReturn:
        error = CompileError(
            f"this needs the elements of {self.description}, which a fused function never sees",
            "choose with pg.where or pg.maximum, and use pg.exp and its kin in place of math's",
        )
        error.needs_kernel = True
        raise error

    __bool__ = __float__ = __index__ = __array__ = ir_value = item = _needs_elements

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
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
        return f"<symbolic {self._value.type_text}>"


_INTERNAL = ("value", "description", "ir_value", "item")


def lift(operand: Any, role: str) -> Value:
    """The graph's value for a symbol, a number, or an array from outside the function."""
    if isinstance(operand, Symbol):
        return operand.value
    builder = current_builder()
    if isinstance(operand, Size):
        operand = Number.of_size(operand)
    if not (isinstance(operand, Number) or is_constant(operand)):
        return _capture(operand, role)
    example = operand.example if isinstance(operand, Number) else operand
    kind = number_type(example, role)
    weak = Value(dtypes.f64 if kind.dtype.is_float else dtypes.i64, (), weak=True)
    plain = float if kind.dtype.is_float else int
    if isinstance(operand, Number):
        compute = operand.compute
        builder.append(NUMBER, [], [weak], {"value": operand.text}, lambda b: plain(compute(b)))
        builder.sizes.conditions.append(lambda b: type(compute(b)) is type(example))
    else:
        builder.append(CONSTANT, [], [weak], {"value": plain(operand)})
    return weak if kind.weak else elementwise.convert(weak, kind.dtype)


def array(operand: Any, role: str) -> Value:
    """The same, but a Python number becomes an array with no dimensions."""
    value = lift(operand, role)
    return elementwise.convert(value, value.settled)


def _capture(operand: Any, role: str) -> Value:
    captured = current_builder().captured
    if id(operand) not in captured:
        if not memory.is_array(operand):
            raise CompileError(
                f"{role} needs arrays and numbers, but got {describe(operand)}",
                "make an array with np.array(...)",
            )
        try:
            found = memory.adopt(operand, "compile")
        except Mismatch as mismatch:
            raise CompileError(f"an array given to {role} {mismatch}", mismatch.fix) from None
        captured[id(operand)] = operand, Value(found.type.dtype, found.shape, name="captured")
    return captured[id(operand)][1]
