"""Constants: PTX's literals, and C's operators on them. Integers have 64 bits."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable

from playground.limits import WARP_SIZE
from playground.ptx.syntax import Float, Integer
from playground.ptx.tokens import Tokens

_INTEGER = re.compile(r"(?:0[xX]([\da-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([1-9]\d{0,19}))U?")
_BASES = 16, 2, 8, 10
_EXACT_FLOAT = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_DECIMAL_FLOAT = re.compile(r"(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def _quotient(a: int, b: int) -> int:
    magnitude = abs(a) // abs(b)
    return magnitude if (a < 0) == (b < 0) else -magnitude


# From the loosest to the tightest.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda a, b: a % 2**64 % (b % 2**64)},
]
_BINARY = {name: (rank, each) for rank, level in enumerate(_LEVELS) for name, each in level.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "+": operator.pos,
    "-": operator.neg,
    "~": operator.invert,
    "!": operator.not_,
}


def starts_constant(token: str) -> bool:
    return token.removeprefix(".")[:1].isdigit() or token in ("+", "-", "~", "(", "WARP_SZ")


def constant(tokens: Tokens, rank: int = 0) -> Integer | Float:
    """An expression whose operators all bind at least as tightly as `rank`."""
    left = _unary(tokens)
    while tokens.current in _BINARY and _BINARY[tokens.current][0] >= rank:
        level, function = _BINARY[tokens.take()]
        a, b = _whole(tokens, left), _whole(tokens, constant(tokens, level + 1))
        try:
            left = _wrapped(function(a, b))
        except ZeroDivisionError:
            raise tokens.error("this constant divides by zero") from None
    if rank == 0 and tokens.accept("?"):
        with tokens.nested():
            chosen = constant(tokens)
            tokens.expect(":")
            other = constant(tokens)
        return chosen if _whole(tokens, left) else other
    return left


def integer(tokens: Tokens) -> int:
    return _whole(tokens, constant(tokens))


def count(tokens: Tokens) -> int:
    """One literal, such as a line number, with no operator."""
    if not tokens.current[:1].isdigit():
        raise tokens.unexpected("a number")
    return _whole(tokens, _literal(tokens))


def _wrapped(value: int) -> Integer:
    return Integer(int(value) if -(2**63) <= value < 2**64 else value % 2**64)


def _whole(tokens: Tokens, value: Integer | Float) -> int:
    if isinstance(value, Float):
        raise tokens.error("this needs an integer, and has a float", "work the float out first")
    return value.value


def _unary(tokens: Tokens) -> Integer | Float:
    if tokens.current in _UNARY:
        sign = tokens.take()
        with tokens.nested():
            value = _unary(tokens)
        if isinstance(value, Float) and sign == "-":
            return Float(value.bits ^ 1 << 8 * value.size - 1, value.size)
        return value if sign == "+" else _wrapped(_UNARY[sign](_whole(tokens, value)))
    if tokens.accept("("):
        with tokens.nested():
            value = constant(tokens)
        tokens.expect(")")
        return value
    if tokens.accept("WARP_SZ"):
        return Integer(WARP_SIZE)
    if not starts_constant(tokens.current):
        raise tokens.unexpected("a number")
    return _literal(tokens)


def _literal(tokens: Tokens) -> Integer | Float:
    text = tokens.take()
    if match := _INTEGER.fullmatch(text):
        assert match.lastindex
        value = int(match[match.lastindex], _BASES[match.lastindex - 1])
        if value < 2**64:
            return Integer(value)
    elif match := _EXACT_FLOAT.fullmatch(text):
        return Float(int(text[2:], 16), 4 if match[1] else 8)
    elif text.isascii() and not text.isdigit() and _DECIMAL_FLOAT.fullmatch(text):
        return Float(int.from_bytes(struct.pack("<d", float(text)), "little"), 8)
    raise tokens.error(f"{text[:40]!r} is not a number that PTX can hold")
