"""Python numbers that differ from call to call: arguments, sizes, and arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from playground.fusion.graph.builder import active_builder, current_builder
from playground.fusion.graph.nodes import Extent
from playground.fusion.graph.sizes import Bindings, value_of
from playground.fusion.graph.stand_in import StandIn
from playground.language.callers import asked_by_user
from playground.language.dims import SYMBOLIC, Size
from playground.language.operators import COMPARISONS, Comparable, Operator
from playground.language.values import is_constant

_LONGEST_TEXT = 200


def _conversion(convert: Any) -> Callable[..., Any]:
    """A special method that must return a plain Python value, and so fixes it for the trace."""
    return lambda self, *args: known(ask("", convert, self, *args))


def _function(function: Callable[..., object], reflected: bool = False) -> Callable[..., Any]:
    """A special method that may return another Number."""

    def method(self: Number, *others: object) -> object:
        if any(map(_is_symbol, others)):
            return NotImplemented
        args = (*others, self) if reflected else (self, *others)
        return ask(_call_text(function.__name__, args), function, *args)

    return method


class Number(StandIn, Comparable[Any]):
    """A number that the host computes at each call, so that a new value needs no new code.

    If Python itself needs the value, for an `if` or a `range`, it gets that of the call being
    traced, and the trace then serves only calls that give the same answer. `size` is set if the
    number is an expression in Dims, so that it can be used in a shape.
    """

    def __init__(
        self, text: str, compute: Callable[[Bindings], float], size: Size | None = None
    ) -> None:
        self.text = text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 3]}..."
        self._compute, self.size = compute, size
        self._builder = current_builder()
        self._is_known = False
        self.example = compute(self._builder.sizes.example)

    @property
    def compute(self) -> Callable[[Bindings], float]:
        """Gives its value in a call. Once that is known, it can be used outside its trace too."""
        if self._is_known:
            example = self.example
            return lambda _: example
        current_builder(self._builder)
        return self._compute

    @staticmethod
    def of_size(size: Extent) -> Number | int:
        sizes = current_builder().sizes
        resolved = sizes.resolve(size)
        if isinstance(resolved, int):
            return resolved
        sizes.evaluate(resolved)  # Refuses a Dim that nothing binds.
        return Number(repr(resolved), lambda bindings: value_of(resolved, bindings), resolved)

    @staticmethod
    def derived(text: str, function: Callable[..., Any], *args: object) -> Number:
        """The number `function(*args)`, which the IR shows as `text`."""
        parts = list(map(computation, args))
        sizes = current_builder().sizes
        return Number(text, sizes.define(lambda b: function(*[part(b) for part in parts])))

    def known(self) -> Any:
        """The value in the call being traced. Later calls must have the same value."""
        if not self._is_known:
            sizes = current_builder(self._builder).sizes
            sizes.fix(self._compute)
            if self.size is not None:
                sizes.asked.add(self.size)
            self._is_known = True
        return self.example

    def _binary(self, op: Operator, left: object, right: object) -> object:
        if _is_symbol(left) or _is_symbol(right):
            return NotImplemented
        left, right = _value_if_known(left), _value_if_known(right)
        if op.symbol in SYMBOLIC and _is_size(left) and _is_size(right):
            if op.symbol == "//" and not Number.derived("", bool, right).known():
                raise ZeroDivisionError("integer division or modulo by zero")
            return Number.of_size(op.function(size_of(left), size_of(right)))
        result = ask(f"({_text(left)} {op.symbol} {_text(right)})", op.function, left, right)
        return known(result) if op.symbol in COMPARISONS else result

    def _unary(self, op: Operator) -> object:
        if op.symbol in ("+", "-") and _is_size(self):
            return self if op.symbol == "+" else self * -1
        text = f"abs({self!r})" if op.symbol == "abs" else f"{op.symbol}{self!r}"
        return ask(text, op.function, self)

    __bool__, __int__, __float__, __complex__ = map(_conversion, (bool, int, float, complex))
    __round__, __format__ = map(_conversion, (round, format))
    __floor__, __ceil__, __trunc__ = map(_conversion, (math.floor, math.ceil, math.trunc))
    __divmod__, __rdivmod__ = _function(divmod), _function(divmod, reflected=True)
    __pow__ = _function(pow)  # It may be given a modulus.

    def __index__(self) -> int:
        operator.index(self.example)  # type: ignore[arg-type]  # A float fails, and is not fixed.
        return int(self.known())

    def __hash__(self) -> int:
        return hash(self.known())

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[object]]:
        return type(self.example), (self.known(),)

    def __array__(self, dtype: np.dtype | None = None, copy: object = None) -> np.ndarray:
        return np.array(self.known(), dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        if any(map(_is_symbol, (*args, *kwargs.values()))):
            return NotImplemented
        return ask(_call_text(ufunc.__name__, args), getattr(ufunc, method), *args, **kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Iterable[type],
        args: tuple[object, ...],
        kwargs: dict[str, object],
    ) -> object:
        if any(issubclass(each, StandIn) and each is not Number for each in types):
            return NotImplemented
        return ask(_call_text(function.__name__, args), function, *args, **kwargs)

    def __pg_function__(self, name: str, function: object, args: object, kwargs: object) -> object:
        return current_builder().call(name, function, args, kwargs)

    def _real_type(self) -> type:
        return type(self.example)

    def _real_attribute(self, name: str) -> object:
        if not callable(getattr(self.example, name)):
            return ask(f"{self!r}.{name}", getattr, self, name)

        def method(*args: object, **kwargs: object) -> object:
            text = _call_text(f"{self!r}.{name}", args)
            return ask(text, getattr(type(self.example), name), self, *args, **kwargs)

        return method

    def __repr__(self) -> str:
        return repr(self.known()) if asked_by_user() else _text(self)

    def __str__(self) -> str:
        return str(self.known()) if asked_by_user() else _text(self)


def ask(text: str, function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """`function(*args, **kwargs)`, for arguments among which are Numbers.

    An answer that is a number stays open, as a Number that the IR shows as `text`. Any other is
    fixed for the trace. If arrays or other objects take part, the Numbers themselves are fixed.
    """
    args = tuple(map(_value_if_known, args))
    is_open = any(isinstance(each, Number | Size) for each in args)
    if is_open and all(map(_is_plain, (*args, *kwargs.values()))):
        function = partial(function, **{name: known(each) for name, each in kwargs.items()})
        answer = Number.derived(text, function, *args)
        if is_constant(answer.example) and not isinstance(answer.example, bool | np.bool_):
            return answer
        if _is_plain(answer.example):
            return answer.known()
        known(args)
        return answer.example
    return function(*map(known, args), **{name: known(each) for name, each in kwargs.items()})


def _value_if_known(value: object) -> object:
    """What comes of a known Number is a plain value, which a cache may keep for another trace."""
    return value.example if isinstance(value, Number) and value._is_known else value


def _is_plain(value: object) -> bool:
    """Whether it cannot change, so that the host may use it again at each call."""
    return is_number(value) or value is None or isinstance(value, str | type | np.dtype)


def _is_symbol(value: object) -> bool:
    if isinstance(value, tuple):  # A ufunc gets its `out` as one.
        return any(map(_is_symbol, value))
    return isinstance(value, StandIn) and not isinstance(value, Number)


def _is_size(value: object) -> bool:
    """Whether it is a Python int or made of sizes alone. NumPy's integers can wrap."""
    return size_of(value) is not None and not isinstance(value, np.integer)


def computation(value: object) -> Callable[[Bindings], Any]:
    """A function that gives the value of a Number, a size or a constant in a call."""
    value = Number.of_size(value) if isinstance(value, Size) else value
    return value.compute if isinstance(value, Number) else lambda _: value


def _text(value: object) -> str:
    if type(value) is int and value.bit_length() > _LONGEST_TEXT:
        return hex(value)  # Python refuses to write thousands of decimal digits.
    if not isinstance(value, Number):
        return repr(value) if _is_plain(value) else "..."
    return f"({value.text})" if value.size is not None and " " in value.text else value.text


def _call_text(name: str, args: Iterable[object]) -> str:
    return f"{name}({', '.join(map(_text, args))})"


def is_number(value: object) -> bool:
    return is_constant(value) or isinstance(value, Number | Size)


def size_of(value: object) -> Extent | None:
    """The size that a value stands for, if it is an int or made of sizes alone."""
    if isinstance(value, Number):
        # A cache may have kept one from another trace, whose Dims had other values.
        return value.size if value._builder is active_builder() else size_of(value.known())
    if isinstance(value, int | np.integer):
        return int(value)
    return value if isinstance(value, Size) else None


def known(value: object) -> object:
    """A compile-time value, with every Number in it replaced by its value in this call."""
    if isinstance(value, Size):
        value = Number.of_size(value)
    if type(value) is tuple or type(value) is list:
        return type(value)(map(known, value))
    return value.known() if isinstance(value, Number) else value
