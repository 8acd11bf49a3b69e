"""Python numbers that differ from call to call: arguments, sizes, and arithmetic on them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Extent
from playground.fusion.graph.sizes import Bindings, value_of
from playground.language.dims import SYMBOLIC, Size
from playground.language.operators import COMPARISONS, Comparable, Operator
from playground.language.values import is_constant


def _conversion(convert: Any) -> Callable[..., Any]:
    """A special method that must return a plain Python value, and so fixes it for the trace."""
    return lambda self, *args: Number.derived("", convert, self, *args).known()


class Number(Comparable[Any]):
    """A number that the host computes at each call, so that a new value needs no new code.

    If Python itself needs the value, for an `if` or a `range`, it gets that of the call being
    traced, and the trace then serves only calls that give the same answer. `size` is set if the
    number is an expression in Dims, so that it can be used in a shape.
    """

    __array_ufunc__ = None

    def __init__(
        self, text: str, compute: Callable[[Bindings], float], size: Size | None = None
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
        sizes.evaluate(resolved)  # Refuses a Dim that nothing binds.
        return Number(repr(resolved), lambda bindings: value_of(resolved, bindings), resolved)

    @staticmethod
    def derived(text: str, function: Callable[..., Any], *args: object) -> Number:
        """The number `function(*args)`, which the IR shows as `text`."""
        parts = [Number.of_size(arg) if isinstance(arg, Size) else arg for arg in args]

        def compute(bindings: Bindings) -> Any:
            values: list[Any] = [x.compute(bindings) if type(x) is Number else x for x in parts]
            try:
                return function(*values)
            except ZeroDivisionError:  # The likes of `1 / N` are harmless when N is 0.
                if function not in (operator.truediv, operator.pow):
                    raise
                with np.errstate(all="ignore"):
                    return float(function(*map(np.float64, values)))

        return Number(text, compute)

    def known(self) -> Any:
        """The value in the call being traced. Later calls must have the same value."""
        compute, expected = self.compute, repr(self.example)
        conditions = current_builder(self._builder).sizes.conditions
        conditions.append(lambda bindings: repr(compute(bindings)) == expected)
        return self.example

    def _binary(self, op: Operator, left: object, right: object) -> object:
        if not (is_number(left) and is_number(right)):
            return NotImplemented
        sizes = [size_of(left), size_of(right)]
        if op.symbol in SYMBOLIC and None not in sizes:
            return Number.of_size(op.function(*sizes))
        result = Number.derived(f"({left!r} {op.symbol} {right!r})", op.function, left, right)
        return bool(result) if op.symbol in COMPARISONS else result

    def _unary(self, op: Operator) -> object:
        if op.symbol in ("+", "-"):
            return self if op.symbol == "+" else self * -1
        text = f"~{self!r}" if op.symbol == "~" else f"abs({self!r})"
        return Number.derived(text, op.function, self)

    __bool__, __int__, __float__ = map(_conversion, (bool, int, float))
    __index__, __round__, __format__ = map(_conversion, (operator.index, round, format))
    __floor__, __ceil__, __trunc__ = map(_conversion, (math.floor, math.ceil, math.trunc))

    def __hash__(self) -> int:
        return hash(self.known())

    def __pg_function__(self, name: str, function: object, args: object, kwargs: object) -> object:
        return current_builder().call(name, function, args, kwargs)

    def __repr__(self) -> str:
        return f"({self.text})" if self.size is not None and " " in self.text else self.text


def is_number(value: object) -> bool:
    return is_constant(value) or isinstance(value, Number | Size)


def size_of(value: object) -> Extent | None:
    """The size that a value stands for, if it is an int or made of sizes alone."""
    if isinstance(value, Number):
        return value.size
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
