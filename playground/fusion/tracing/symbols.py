"""Symbolic arrays, which a fused function gets in place of real ones. Using one adds ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.fusion import memory
from playground.fusion.graph import elementwise, numbers, numpy_rules, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Value
from playground.fusion.graph.numbers import Number
from playground.fusion.graph.sizes import ShapeError
from playground.fusion.graph.stand_in import StandIn
from playground.fusion.tracing import assignment
from playground.fusion.tracing.aliases import Alias, Buffer
from playground.fusion.tracing.captured import capture
from playground.language.dims import Size
from playground.language.operators import ARITHMETIC, Comparable, Operator
from playground.language.values import as_tuple, is_constant, number_type


def apply(name: str, *args: object) -> Symbol:
    """An elementwise op on symbols, arrays and numbers, with the dtype that a kernel gives it."""
    return Symbol(elementwise.apply(name, [lift(arg, name) for arg in args]))


def _operate(op: Operator, *operands: object) -> Symbol:
    values = [lift(each, op.numpy_name) for each in operands]
    if current_builder().kernel_rules:
        return Symbol(elementwise.apply(op.numpy_name, values))
    if op.symbol == "**" or (op.symbol == "*" and all(each.shape for each in values)):
        current_builder().differs_for_matrix = True
    return Symbol(numpy_rules.ufunc(getattr(np, op.numpy_name), values))


def _method(name: str) -> Callable[..., Symbol]:
    """A method that does what NumPy's function of this name does."""

    def method(self: Symbol, *args: object, **kwargs: object) -> object:
        return _call_numpy(f"np.{name}", None, (self, *args), kwargs)

    return cast("Callable[..., Symbol]", method)


def _in_place(symbol: str) -> Callable[[Symbol, object], Symbol]:
    """The method for an operator such as `+=`. What cannot be changed gives a new array."""
    function = operator.matmul if symbol == "@" else ARITHMETIC[symbol].function

    def method(self: Symbol, other: object) -> Symbol:
        result: Symbol = function(self, other)
        return result if self._immutable_kind() else self.store(result, f"`{symbol}=`")

    return method


class Symbol(StandIn, Comparable["Symbol"]):
    """An array with a dtype and a symbolic shape, but no elements.

    It owns a new buffer unless it is given an `alias`. If `is_scalar`, it stands for a NumPy
    scalar, such as a sum, which cannot be changed in place as an array with no dimensions can.
    """

    is_scalar = True

    def __new__(cls, value: Value, alias: Alias | None = None) -> Symbol:
        return super().__new__(_ArraySymbol if alias or value.shape else Symbol)

    def __init__(self, value: Value, alias: Alias | None = None) -> None:
        self._value = value  # Its first value. Writes change neither the dtype nor the shape.
        self._builder = current_builder()
        self.alias = alias or Alias(Buffer(value))

    @property
    def value(self) -> Value:
        """Its value in the graph. It is an error to ask for this outside the symbol's own trace."""
        builder, value = current_builder(self._builder), self.alias.read()
        if not value.name:  # The IR names it after the variable that holds it.
            scopes = (frame.f_locals for frame, _ in builder.frames())
            value.name = next((n for each in scopes for n, v in each.items() if v is self), "")
        return value

    def viewed_as(self, value: Value) -> Symbol:
        """The symbol for a view of this one, which ops have just made of its value."""
        return self._like(value) if self.is_scalar else Symbol(value, self.alias.view(value))

    def _like(self, value: Value) -> Symbol:
        """A new array, which is a scalar only if this one is."""
        return Symbol(value, None if self.is_scalar else Alias(Buffer(value)))

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def shape(self) -> tuple[Number | int, ...]:
        current_builder(self._builder)
        return tuple(map(Number.of_size, self._value.shape))

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> object:
        return math.prod(self.shape)

    @property
    def description(self) -> str:
        return f"an array of shape {self._value.shape}"

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> object:
        return math.prod(self.shape, start=self.itemsize)

    def astype(
        self, dtype: object, *others: object, copy: object = True, **named: object
    ) -> Symbol:
        _refuse_more("astype", "a dtype and `copy`", others or named)
        find = dtypes.require_dtype if self._builder.kernel_rules else numpy_rules.dtype_named
        value = elementwise.convert(self.value, find(dtype))
        return self if value is self.value and not copy else self._like(value)

    def view(self, dtype: object = None, *others: object, **named: object) -> Symbol:
        _refuse_more("view", "a dtype", others or named)
        find = dtypes.require_dtype if self._builder.kernel_rules else numpy_rules.dtype_named
        wanted = self.dtype if dtype is None else find(dtype)
        return self.viewed_as(elementwise.bitcast(self.value, wanted))

    def copy(self, order: object = "C") -> Symbol:
        return self._like(self.value)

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
        return self.viewed_as(
            operations.rearrange(self.value, found[::-1] if order is None else found)
        )

    def swapaxes(self, axis1: object, axis2: object) -> Symbol:
        (a,), (b,) = operations.axes_of(self.value, axis1), operations.axes_of(self.value, axis2)
        return self.transpose([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim)])

    def reshape(self, *shape: object, **named: object) -> Symbol:
        _refuse_more("reshape", "a shape", named)
        sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return self.viewed_as(operations.reshape(self.value, sizes))

    def flatten(self, order: object = "C") -> Symbol:
        if order != "C":
            raise CompileError(
                'a fused function can flatten an array only in the order "C"',
                'for "F", write x.T.ravel()',
            )
        return Symbol(operations.reshape(self.value, [self.size]))

    def ravel(self, order: object = "C") -> Symbol:
        """NumPy's is a view if the elements happen to lie in order, and a copy if they do not."""
        flat = self.flatten(order)
        self.alias.may_share_with(flat.alias)
        return flat

    def __getitem__(self, key: object) -> Symbol:
        value = operations.index(self.value, key)
        is_element = not value.shape and not any(item is ... for item in as_tuple(key))
        return Symbol(value) if is_element else self.viewed_as(value)

    def _immutable_kind(self) -> str:
        """If it cannot be changed in place, what to call it in an error."""
        if self.is_scalar:
            return "a scalar"
        if self._builder.kernel_rules:
            return "an array in a facade op's expand"
        return "an array of this library" if self.alias.buffer.immutable else ""

    def __setitem__(self, key: object, source: object) -> None:
        if what := self._immutable_kind():
            raise CompileError(f"{what} cannot be changed", "compute a new one with pg.where")
        if isinstance(key, Symbol) and key.dtype is dtypes.bool_:
            self._set_where(key, lift(source, "the write"))
            return
        target = self.viewed_as(operations.index(self.value, key))
        # `x[1:] += y` ends by assigning the view that it has changed to itself.
        if not (isinstance(source, Symbol) and source.alias.is_same_view(target.alias)):
            target.alias.write(assignment.fitted(lift(source, "the write"), target.value))

    def _set_where(self, mask: Symbol, source: Value) -> None:
        sizes, own, shape = self._builder.sizes, self.value, mask.value.shape
        if source.shape or mask.ndim > self.ndim or not all(map(sizes.unify, shape, own.shape)):
            raise CompileError(
                "x[mask] = v in a fused function needs one number, and a mask with the shape of x",
                "write x[...] = np.where(mask, v, x)",
            )
        axes = [*range(mask.ndim), *[-1] * (self.ndim - mask.ndim)]
        choices = operations.rearrange(mask.value, axes), assignment.fitted(source, own), own
        self.alias.write(elementwise.apply("where", choices))

    def fill(self, value: object) -> None:
        self[...] = value

    def store(self, result: Symbol, role: str) -> Symbol:
        """Write an op's result here, as NumPy does for `out=`. `role` names the op in an error."""
        assignment.require_same_kind(result.dtype, self.dtype, role)
        if result.ndim > self.ndim:
            raise ShapeError(
                f"{role} gives shape {result.shape}, but is to write to shape {self.shape}",
                "make a new array, as in y = y + x",
            )
        self[...] = result
        return self

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("+", "-", "*", "/"))
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, ("//", "%", "**", "@"))
    __ilshift__, __irshift__, __iand__, __ior__, __ixor__ = map(_in_place, "<< >> & | ^".split())

    sum, max, min, mean, var, std = map(_method, ("sum", "max", "min", "mean", "var", "std"))
    argmax, argmin = map(_method, ("argmax", "argmin"))
    clip, round, dot = map(_method, ("clip", "round", "dot"))
    any, all = map(_method, ("any", "all"))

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

    def __divmod__(self, other: object) -> tuple[Symbol, Symbol]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Symbol, Symbol]:
        return other // self, other % self

    def __copy__(self, *_: object) -> Symbol:
        return self.copy()

    __deepcopy__ = __copy__

    def __round__(self, ndigits: object = None) -> Symbol:
        """As in a kernel, `round(x)` gives integers, and a tie goes to the even one."""
        return self._to_whole("rint") if ndigits is None else self.round(ndigits)

    def __floor__(self) -> Symbol:
        return self._to_whole("floor")

    def __ceil__(self) -> Symbol:
        return self._to_whole("ceil")

    def __trunc__(self) -> Symbol:
        return self._to_whole("trunc")

    def _to_whole(self, rounding: str) -> Symbol:
        return apply(rounding, self).astype(dtypes.i64) if self.dtype.is_float else self

    def __pg_function__(self, name: str, function: object, args: object, kwargs: object) -> object:
        return current_builder().call(name, function, args, kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        args: Sequence[object],
        kwargs: dict[str, object],
    ) -> object:
        module = function.__module__.replace("numpy", "np", 1)
        return _call_numpy(f"{module}.{function.__name__}", function, args, kwargs)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_numpy(f"np.{name}", ufunc, args, kwargs)

    def _needs_elements(self, *_: object, **__: object) -> NoReturn:
        error = CompileError(
            f"this needs the elements of {self.description}, which a fused function never sees",
            "choose with pg.where or pg.maximum, and use NumPy's functions in place of Python's",
        )
        error.needs_kernel = True
        raise error

    __bool__ = __int__ = __float__ = __complex__ = __index__ = _needs_elements
    __hash__ = __reduce_ex__ = ir_value = item = tolist = _needs_elements

    def __array__(self, *_: object, **__: object) -> NoReturn:
        error = CompileError(
            f"this needs the elements of {self.description}, which a fused function never sees",
            "leave out np.asarray, use .copy() for np.array and .astype for np.float32, and "
            "compute a new array in place of writing to a real one",
        )
        error.needs_kernel = True
        raise error

    def __format__(self, spec: str) -> str:
        return self._needs_elements() if spec else repr(self)

    __iter__: Callable[[Any], Iterator[Symbol]] | None = None  # Or Python would use indexing.

    def _real_type(self) -> type:
        if self._value.weak:
            return float if self.dtype.is_float else int
        return self.dtype.numpy.type if self.is_scalar else np.ndarray

    def _has(self, name: str) -> bool:
        """In a facade op's `expand`, a Python number has a dtype and a shape too."""
        return super()._has(name) or (self._value.weak and hasattr(np.float64, name))

    def _real_attribute(self, name: str) -> object:
        if hasattr(type(self), name):
            return getattr(self, name)
        if name in _ARRAY_PROTOCOLS:
            self.__array__()
        known = [each for each in dir(np.ndarray) if each[0] != "_" and hasattr(Symbol, each)]
        raise CompileError(
            f"an array in a fused function has no `{name}`",
            f"use {', '.join(known)}, or use `{name}` outside the function",
        )

    def __repr__(self) -> str:
        return f"<symbolic {self.dtype}[{', '.join(map(str, self._value.shape))}]>"


class _ArraySymbol(Symbol):
    """A symbol that is no scalar. It has a class of its own, since ABCs look at the methods."""

    is_scalar = False
    __hash__ = None  # type: ignore[assignment]
    __contains__ = Symbol._needs_elements

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array with no dimensions has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Symbol]:  # type: ignore[override]
        return (self[k] for k in range(len(self)))


_ARRAY_PROTOCOLS = ("__array_struct__", "__array_interface__", "__dlpack__")


def _refuse_more(method: str, takes: str, more: object) -> None:
    if more:
        raise CompileError(f"{method} in a fused function takes only {takes}", "leave out the rest")


def _call_numpy(
    name: str, function: object, args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Call one of NumPy's functions, and see that its result shares what it would in NumPy."""
    builder, out = current_builder(), kwargs.get("out")
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if memory.is_array(out):
        raise CompileError(
            "a fused function cannot write to an array that is neither an argument nor computed "
            "from one",
            "pass that array as an argument, or make a new one: write a = a + x for a += x",
        )
    if isinstance(out, Symbol) and (isinstance(function, np.ufunc) or name in _WRITES_LAST):
        result = builder.call(name, function, args, kwargs | {"out": None})
        return out.store(result, name)
    result = builder.call(name, function, args, kwargs)
    # A function that has nothing to do, such as a clip with no limits, may return its operand.
    if isinstance(result, Symbol) and any(result is each for each in args):
        return result.copy()
    return result


# Besides the ufuncs, these compute the same with `out=` as without it.
_WRITES_LAST = ("np.clip", "np.round", "np.around")


def lift(operand: object, role: str) -> Value:
    """The graph's value for a symbol, a number or a real array. `role` names it in an error."""
    if isinstance(operand, Symbol):
        return operand.value
    if isinstance(operand, Size):
        operand = Number.of_size(operand)
    if not (isinstance(operand, Number) or is_constant(operand)):
        return capture(operand, role)
    example: Any = operand.example if isinstance(operand, Number) else operand
    kind = number_type(example, role)
    if isinstance(operand, Number):
        number = elementwise.computed(operand)
    else:
        number = elementwise.constant(float(example) if kind.dtype.is_float else int(example))
    return number if kind.weak else elementwise.convert(number, kind.dtype)


def array(operand: object, role: str) -> Value:
    """As `lift`, but a Python number becomes an array with no dimensions."""
    value = lift(operand, role)
    return elementwise.convert(value, value.settled)
