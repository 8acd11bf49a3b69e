"""`pg.Dim`, and arithmetic on it.

An expression is kept as a sum of products in one fixed order, so two that are equal for every size
usually compare equal: `2 * (N + 1) // 2 == N + 1`. One with no Dim left in it is a plain int.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground.errors import CompileError

Product = tuple["Dim | Quotient", ...]
Terms = dict[Product, int]

# While a fused function is traced, this makes a number of a size, for the likes of `1 / N`.
as_number: ContextVar[Callable[[Size], Any] | None] = ContextVar("as_number", default=None)


def _on_number(apply: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, *other: Any) -> Any:
        convert = as_number.get()
        if convert is None:
            if other:
                return NotImplemented
            raise TypeError(f"{self} has no value outside a kernel or a fused function")
        return apply(*other, convert(self)) if reflected else apply(convert(self), *other)

    return method


def _operator(
    combine: Callable[[Terms, Terms], Size | int], apply: Callable[..., Any], reflected: bool
) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | np.integer):
            return _on_number(apply, reflected)(self, other)
        sides = _terms(self), _terms(other)
        return combine(*(sides[::-1] if reflected else sides))

    return method


def _add(a: Terms, b: Terms, sign: int = 1) -> Size | int:
    return _size({product: a.get(product, 0) + sign * b.get(product, 0) for product in a | b})


def _multiply(a: Terms, b: Terms) -> Size | int:
    total: Counter[Product] = Counter()
    for left, m in a.items():
        for right, n in b.items():
            total[tuple(sorted(left + right, key=repr))] += m * n
    return _size(total)


def _divide(a: Terms, b: Terms) -> Size | int:
    """The terms that the divisor goes into exactly come out in front of the quotient."""
    if not b:
        raise ZeroDivisionError(f"{_size(a)} is divided by zero")
    if a == b:
        return 1
    whole, rest = {}, dict(a)
    if len(b) == 1:
        ((factors, n),) = b.items()
        for product, m in a.items():
            if m % n == 0 and Counter(factors) <= Counter(product):
                whole[tuple((Counter(product) - Counter(factors)).elements())] = m // n
                del rest[product]
    top, bottom = _size(rest), _size(b)
    if isinstance(top, int) and (isinstance(bottom, int) or top == 0):
        return _add(whole, _terms(top // bottom if top else 0))
    return _add(whole, _terms(Quotient(top, bottom)))


class Size:
    """A Dim, or an expression of Dims and ints made with `+`, `-`, `*` and `//`."""

    __add__, __radd__ = (_operator(_add, operator.add, r) for r in (False, True))
    __sub__, __rsub__ = (
        _operator(functools.partial(_add, sign=-1), operator.sub, r) for r in (False, True)
    )
    __mul__, __rmul__ = (_operator(_multiply, operator.mul, r) for r in (False, True))
    __floordiv__, __rfloordiv__ = (_operator(_divide, operator.floordiv, r) for r in (False, True))

    __truediv__, __rtruediv__ = (_on_number(operator.truediv, r) for r in (False, True))
    __mod__, __rmod__ = (_on_number(operator.mod, r) for r in (False, True))
    __pow__, __rpow__ = (_on_number(operator.pow, r) for r in (False, True))
    __lt__, __le__ = _on_number(operator.lt), _on_number(operator.le)
    __gt__, __ge__ = _on_number(operator.gt), _on_number(operator.ge)
    __float__, __index__ = _on_number(float), _on_number(operator.index)

    def __neg__(self) -> Any:
        return self * -1

    def __pg_function__(self, name: str, function: Any, args: Any, kwargs: Any) -> Any:
        convert = as_number.get()
        if convert is None:
            raise CompileError(
                f"{self} has no value outside a kernel or a fused function",
                "use it in an annotation, and then in the function's body",
            )
        return function(*(convert(arg) if isinstance(arg, Size) else arg for arg in args), **kwargs)


@dataclass(frozen=True)
class Dim(Size):
    """A named size. Arguments that share it must agree, and the function's body can read it."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Quotient(Size):
    top: Size | int
    bottom: Size | int

    def __repr__(self) -> str:
        top = self.top if len(_terms(self.top)) == 1 else f"({self.top})"
        return f"{top} // {_grouped(self.bottom)}"


@dataclass(frozen=True)
class Polynomial(Size):
    terms: tuple[tuple[Product, int], ...]

    def __repr__(self) -> str:
        text = ""
        for product, n in self.terms:
            factors = [str(abs(n))] * (abs(n) != 1 or not product)
            alone = len(factors) + len(product) == 1 and (n > 0 or bool(text))
            factors += map(repr if alone else _grouped, product)
            text += (" - " if n < 0 else " + ") if text else "-" * (n < 0)
            text += " * ".join(factors)
        return text


def _grouped(size: Size | int) -> str:
    return repr(size) if isinstance(size, Dim | int) else f"({size})"


def _terms(size: Any) -> Terms:
    if isinstance(size, Polynomial):
        return dict(size.terms)
    if isinstance(size, Dim | Quotient):
        return {(size,): 1}
    return {(): int(size)} if size else {}


def _size(terms: Terms) -> Size | int:
    kept = [(product, n) for product, n in terms.items() if n]
    kept.sort(key=lambda term: (term[1] < 0, -len(term[0]), repr(term[0])))
    match kept:
        case []:
            return 0
        case [((), n)]:
            return n
        case [((factor,), 1)]:
            return factor
    return Polynomial(tuple(kept))


def evaluate(size: Size | int, value_of: Callable[[Dim], Any]) -> Any:
    """A size with each Dim replaced: by an int, another size, or a kernel's run-time number."""
    if isinstance(size, Dim):
        return value_of(size)
    if isinstance(size, Quotient):
        return evaluate(size.top, value_of) // evaluate(size.bottom, value_of)
    if isinstance(size, Polynomial):
        return sum(
            math.prod((evaluate(factor, value_of) for factor in product), start=n)
            for product, n in size.terms
        )
    return size


def dims_in(size: Size | int) -> set[Dim]:
    if isinstance(size, Quotient):
        return dims_in(size.top) | dims_in(size.bottom)
    if isinstance(size, Polynomial):
        return {dim for product, _ in size.terms for factor in product for dim in dims_in(factor)}
    return {size} if isinstance(size, Dim) else set()
