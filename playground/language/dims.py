"""`pg.Dim`, and arithmetic on it.

An expression is kept as a sum of products in one fixed order, so two that are equal for every size
usually compare equal: `2 * (N + 1) // 2 == N + 1`. One with no Dim left in it is a plain int.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground.errors import CompileError
from playground.language.callers import asked_by_user
from playground.language.operators import BINARY, Operator, Ordered

Product = tuple["Dim | Quotient", ...]
Terms = dict[Product, int]  # The coefficient of each product. The empty product is the constant.
_INTEGERS = int | np.integer

# While a fused function is traced, this turns a size into a number, for uses such as `1 / N`.
as_number: ContextVar[Callable[[Size], Any] | None] = ContextVar("as_number", default=None)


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


# The operators that make a size from two sizes.
SYMBOLIC: dict[str, Callable[[Terms, Terms], Size | int]] = {
    "+": _add,
    "-": functools.partial(_add, sign=-1),
    "*": _multiply,
    "//": _divide,
}


class Size(Ordered[Any]):
    """A Dim, or an expression of Dims and ints made with `+`, `-`, `*` and `//`.

    Any other operation needs the size's value, so it works only while a fused function is traced.
    That function also sees it as an int, where this package still sees the expression.
    """

    def _binary(self, op: Operator, left: object, right: object) -> object:
        integers = Size | _INTEGERS
        if op.symbol in SYMBOLIC and isinstance(left, integers) and isinstance(right, integers):
            return SYMBOLIC[op.symbol](_terms(left), _terms(right))
        if as_number.get() is None:
            return NotImplemented
        if left is self:
            return op.function(self._number(), right)
        return op.function(left, self._number())

    def _unary(self, op: Operator) -> object:
        return self * -1 if op.symbol == "-" else op.function(self._number())

    def _number(self) -> Any:
        convert = as_number.get()
        if convert is None:
            raise TypeError(f"{self} has no value outside a kernel or a fused function")
        return convert(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is type(self) and vars(other) == vars(self):
            return True
        if as_number.get() and asked_by_user() and isinstance(other, Size | float | _INTEGERS):
            return bool(self._number() == other)
        return NotImplemented

    def __hash__(self) -> int:
        if as_number.get() and asked_by_user():
            return hash(self._number())
        return hash((*self.__dict__.values(),))

    def __repr__(self) -> str:
        return repr(int(self._number())) if as_number.get() and asked_by_user() else self._text()

    def _text(self) -> str:
        raise NotImplementedError

    def __format__(self, spec: str) -> str:
        return format(self._number() if as_number.get() and asked_by_user() else self._text(), spec)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` tries this after the real class."""
        return int if as_number.get() and asked_by_user() else type(self)

    def __bool__(self) -> bool:
        return bool(self._number()) if as_number.get() and asked_by_user() else True

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        """An operator with a NumPy integer on its left comes here too."""
        for symbol, combine in SYMBOLIC.items():
            is_operator = (ufunc.__name__, method) == (BINARY[symbol].numpy_name, "__call__")
            if is_operator and all(isinstance(arg, Size | _INTEGERS) for arg in args):
                return combine(*map(_terms, args))
        numbers = (arg._number() if isinstance(arg, Size) else arg for arg in args)
        return getattr(ufunc, method)(*numbers, **kwargs)

    @property
    def __array_struct__(self) -> object:
        """With this, NumPy makes an array of integers from sizes, and not one of objects."""
        if as_number.get() and asked_by_user():
            return np.array(operator.index(self)).__array_struct__
        raise AttributeError("__array_struct__")

    def __float__(self) -> float:
        return float(self._number())

    def __index__(self) -> int:
        return operator.index(self._number())

    def __pg_function__(
        self,
        name: str,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: dict[str, object],
    ) -> object:
        convert = as_number.get()
        if convert is None:
            raise CompileError(
                f"{self} has no value outside a kernel or a fused function",
                "use it in an annotation, and then in the function's body",
            )
        return function(*(convert(arg) if isinstance(arg, Size) else arg for arg in args), **kwargs)


@dataclass(frozen=True, repr=False)
class Dim(Size):
    """A named size. Arguments that share it must agree, and the function's body can read it."""

    name: str

    __eq__, __hash__ = Size.__eq__, Size.__hash__

    def _text(self) -> str:
        return self.name


@dataclass(frozen=True, repr=False)
class Quotient(Size):
    top: Size | int
    bottom: Size | int

    __eq__, __hash__ = Size.__eq__, Size.__hash__

    def _text(self) -> str:
        top = self.top if len(_terms(self.top)) == 1 else f"({self.top})"
        return f"{top} // {_grouped(self.bottom)}"


@dataclass(frozen=True, repr=False)
class Polynomial(Size):
    terms: tuple[tuple[Product, int], ...]

    __eq__, __hash__ = Size.__eq__, Size.__hash__

    def _text(self) -> str:
        text = ""
        for product, n in self.terms:
            factors = [] if abs(n) == 1 and product else [str(abs(n))]
            # A quotient needs no parentheses if it is the whole term, with no leading minus.
            alone = len(factors) + len(product) == 1 and (n > 0 or bool(text))
            factors += map(repr if alone else _grouped, product)
            if text:
                text += " - " if n < 0 else " + "
            elif n < 0:
                text = "-"
            text += " * ".join(factors)
        return text


def _grouped(size: Size | int) -> str:
    return repr(size) if isinstance(size, Dim | int) else f"({size})"


def _terms(size: object) -> Terms:
    if isinstance(size, Polynomial):
        return dict(size.terms)
    if isinstance(size, Dim | Quotient):
        return {(size,): 1}
    assert isinstance(size, int | np.integer)
    return {(): int(size)} if size else {}


def _size(terms: Terms) -> Size | int:
    """The simplest object that stands for these terms."""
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
