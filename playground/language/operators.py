"""The table of Python's operators, and the mixins that give a class their special methods."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Operator:
    symbol: str
    node: type[ast.AST] | None  # `abs` is written as a call, so it has no node of its own.
    function: Callable[..., Any]
    numpy_name: str

    @property
    def method(self) -> str:
        """The name of its special method, such as `__add__`."""
        return f"__{self.function.__name__.rstrip('_')}__"

    @property
    def reflected_method(self) -> str:
        """The method that Python tries on the right operand, such as `__radd__`."""
        return f"__r{self.method.removeprefix('__')}"


def _by_symbol(*rows: Operator) -> dict[str, Operator]:
    return {row.symbol: row for row in rows}


ARITHMETIC = _by_symbol(
    Operator("+", ast.Add, operator.add, "add"),
    Operator("-", ast.Sub, operator.sub, "subtract"),
    Operator("*", ast.Mult, operator.mul, "multiply"),
    Operator("/", ast.Div, operator.truediv, "divide"),
    Operator("//", ast.FloorDiv, operator.floordiv, "floor_divide"),
    Operator("%", ast.Mod, operator.mod, "remainder"),
    Operator("**", ast.Pow, operator.pow, "power"),
    Operator("<<", ast.LShift, operator.lshift, "left_shift"),
    Operator(">>", ast.RShift, operator.rshift, "right_shift"),
    Operator("&", ast.BitAnd, operator.and_, "bitwise_and"),
    Operator("|", ast.BitOr, operator.or_, "bitwise_or"),
    Operator("^", ast.BitXor, operator.xor, "bitwise_xor"),
)
COMPARISONS = _by_symbol(
    Operator("<", ast.Lt, operator.lt, "less"),
    Operator("<=", ast.LtE, operator.le, "less_equal"),
    Operator(">", ast.Gt, operator.gt, "greater"),
    Operator(">=", ast.GtE, operator.ge, "greater_equal"),
    Operator("==", ast.Eq, operator.eq, "equal"),
    Operator("!=", ast.NotEq, operator.ne, "not_equal"),
)
UNARY = _by_symbol(
    Operator("-", ast.USub, operator.neg, "negative"),
    Operator("+", ast.UAdd, operator.pos, "positive"),
    Operator("~", ast.Invert, operator.invert, "invert"),
    Operator("abs", None, operator.abs, "absolute"),
)
BINARY = ARITHMETIC | COMPARISONS
BY_NODE = {row.node: row for row in (*BINARY.values(), *UNARY.values()) if row.node}


def _left(symbol: str) -> Callable[[Arithmetic[_Result], object], _Result]:
    row = BINARY[symbol]
    return lambda self, other: self._binary(row, self, other)


def _right(symbol: str) -> Callable[[Arithmetic[_Result], object], _Result]:
    row = BINARY[symbol]
    return lambda self, other: self._binary(row, other, self)


def _prefix(symbol: str) -> Callable[[Arithmetic[_Result]], _Result]:
    row = UNARY[symbol]
    return lambda self: self._unary(row)


class Arithmetic(Generic[_Result]):
    """Sends every operator but the comparisons to two methods, which a subclass implements."""

    def _binary(self, op: Operator, left: object, right: object) -> _Result:
        """Apply `op`, or return NotImplemented. One of the two operands is `self`."""
        raise NotImplementedError

    def _unary(self, op: Operator) -> _Result:
        raise NotImplementedError

    # These are written out, and not set in a loop, so that type checkers see them.
    __add__, __radd__ = _left("+"), _right("+")
    __sub__, __rsub__ = _left("-"), _right("-")
    __mul__, __rmul__ = _left("*"), _right("*")
    __truediv__, __rtruediv__ = _left("/"), _right("/")
    __floordiv__, __rfloordiv__ = _left("//"), _right("//")
    __mod__, __rmod__ = _left("%"), _right("%")
    __pow__, __rpow__ = _left("**"), _right("**")
    __lshift__, __rlshift__ = _left("<<"), _right("<<")
    __rshift__, __rrshift__ = _left(">>"), _right(">>")
    __and__, __rand__ = _left("&"), _right("&")
    __or__, __ror__ = _left("|"), _right("|")
    __xor__, __rxor__ = _left("^"), _right("^")
    __neg__, __pos__, __invert__, __abs__ = _prefix("-"), _prefix("+"), _prefix("~"), _prefix("abs")


class Ordered(Arithmetic[_Result]):
    """Also sends `<`, `<=`, `>` and `>=` to `_binary`."""

    __lt__, __le__, __gt__, __ge__ = _left("<"), _left("<="), _left(">"), _left(">=")


class Comparable(Ordered[_Result]):
    """Also sends `==` and `!=` to `_binary`. A subclass is unhashable unless it says otherwise."""

    __eq__, __ne__ = _left("=="), _left("!=")  # type: ignore[assignment]
