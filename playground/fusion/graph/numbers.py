"""Python numbers that differ from call to call: number arguments, sizes, and sums on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Extent
from playground.fusion.graph.sizes import Bindings, value_of
from playground.language.arithmetic import OPERATORS
from playground.language.dims import Size
from playground.language.values import is_constant


def _operator(symbol: str, reflected: bool = False) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        if not is_number(other):
            return NotImplemented
        a, b = (other, self) if reflected else (self, other)
        sizes = [size_of(a), size_of(b)]
        if symbol in ("+", "-", "*", "//") and None not in sizes:
            return Number.of_size(OPERATORS[symbol](*sizes))
        return Number.derived(f"({a!r} {symbol} {b!r})", OPERATORS[symbol], a, b)

    return method


def _comparison(symbol: str) -> Callable[[Number, Any], Any]:
    def method(self: Number, other: Any) -> Any:
        result = _operator(symbol)(self, other)
        return result if result is NotImplemented else bool(result)

    return method


def _conversion(convert: Any) -> Callable[..., Any]:
    return lambda self, *args: Number.derived("", convert, self, *args).known()


class Number:
    """It is worked out on the host at each call, so a new value needs no new code.

    If Python itself needs the value, for an `if` or a `range`, it gets that of the call being
    traced, and the trace then serves only calls that give the same answer.
    """

    __array_ufunc__ = None

    def __init__(
        self, text: str, compute: Callable[[Bindings], Any], size: Size | None = None
    ) -> None:
        self.text, self.compute, self.size = text, compute, size
        self._builder = current_builder()
        self.example = compute(self._builder.sizes.example)

    @staticmethod
    def of_size(size: Extent) -> Number | int:
        sizes = current_builder().sizes
        resolved = sizes.resolve(size)
        if isinstance(resolved, int):
            return resolved
        sizes.now(resolved)  # Refuses a Dim that nothing binds.
        return Number(repr(resolved), lambda bindings: value_of(resolved, bindings), resolved)

    @staticmethod
    def derived(text: str, function: Callable[..., Any], *args: Any) -> Number:
        parts = [Number.of_size(arg) if isinstance(arg, Size) else arg for arg in args]

        def compute(bindings: Bindings) -> Any:
            values = [part.compute(bindings) if type(part) is Number else part for part in parts]
            try:
                return function(*values)
            except ZeroDivisionError:  # The likes of `1 / N` are harmless when N is 0.
                if function not in (operator.truediv, operator.pow):
                    raise
                with np.errstate(all="ignore"):
                    return float(function(*map(np.float64, values)))

        return Number(text, compute)

    def known(self) -> Any:
        compute, expected = self.compute, repr(self.example)
        conditions = current_builder(self._builder).sizes.conditions
        conditions.append(lambda bindings: repr(compute(bindings)) == expected)
        return self.example

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __bool__, __int__, __float__ = map(_conversion, (bool, int, float))
    __index__, __round__, __format__ = map(_conversion, (operator.index, round, format))
    __floor__, __ceil__, __trunc__ = map(_conversion, (math.floor, math.ceil, math.trunc))

    def __hash__(self) -> int:
        return hash(self.known())

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Number:
        return self

    def __abs__(self) -> Number:
        return Number.derived(f"abs({self!r})", abs, self)

    def __invert__(self) -> Number:
        return Number.derived(f"~{self!r}", operator.invert, self)

    def __pg_function__(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        return current_builder().call(name, function, args, kwargs)

    def __repr__(self) -> str:
        return f"({self.text})" if self.size is not None and " " in self.text else self.text


def is_number(value: Any) -> bool:
    return is_constant(value) or isinstance(value, Number | Size)


def size_of(value: Any) -> Extent | None:
    """The size that a value stands for, if it is an int or made of sizes alone."""
    if isinstance(value, Number):
        return value.size
    if isinstance(value, int | np.integer):
        return int(value)
    return value if isinstance(value, Size) else None


def known(value: Any) -> Any:
    """A compile-time value, with every Number in it replaced by its value in this call."""
    if isinstance(value, Size):
        value = Number.of_size(value)
    if type(value) in (tuple, list):
        return type(value)(map(known, value))
    return value.known() if isinstance(value, Number) else value
