"""The small values that a record is made of: numbers, data types, and a hashable mapping."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

_V = TypeVar("_V")

# Python's own conversions also take `1_000`, `nan` and other scripts' digits. oneDNN prints none.
_REAL = re.compile(r"-?(?:\d+(?:\.\d+)?(?:[eE][-+]?\d+)?|inf)", re.ASCII)
_INTEGER = re.compile(r"-?\d{1,19}", re.ASCII)
DTYPE = r"f(?:16|32|64)|[bt]f(?:16|32)|[su](?:2|4|8|16|32|64)|f\d_e\dm\d|e8m0|nf4|bin|boolean|undef"
RELEASE = re.compile(r"(?:oneDNN|DNNL|MKL-DNN) v(\d{1,4})\.", re.ASCII)  # In a run's first line.
is_dtype = re.compile(DTYPE, re.ASCII).fullmatch
is_real = _REAL.fullmatch
is_name = re.compile(r"[a-z]\w*", re.ASCII).fullmatch


class Damage(Exception):
    """A record cannot be read. The message is the reason that `Log.skipped` gives."""


def quoted(text: str) -> str:
    """Log text for a message: short, and with no control characters."""
    return repr(text if len(text) <= 60 else text[:59] + "…")


def real(text: str, what: str) -> float:
    if not is_real(text):
        raise Damage(f"{what} is {quoted(text)}, which is not a number")
    return float(text)


def integer(text: str, what: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise Damage(f"{what} is {quoted(text)}, which is not a whole number of up to 19 digits")
    return int(text)


def mask(text: str, what: str) -> int:
    """Bit d is set if an operand varies along dimension d. `gemm_api` spells 0 as `common`."""
    bits = 0 if text == "common" else integer(text, f"the mask of {what}")
    if bits < 0:
        raise Damage(f"the mask of {what} is negative")
    return bits


def dtype(text: str, what: str) -> str:
    if not is_dtype(text):
        raise Damage(f"{what} has the unknown data type {quoted(text)}")
    return text


def sizes(text: str, what: str) -> tuple[int, ...]:
    return tuple(integer(each, what) for each in text.split("x")) if text else ()


def shown(value: float | str) -> str:
    """The shortest text that reads back as the same value."""
    return value if isinstance(value, str) else repr(value).removesuffix(".0")


def joined(name: str, *values_and_defaults: tuple[float | str, float | str | None]) -> str:
    """`name:value:value...`, leaving out trailing values that equal their defaults."""
    pairs = list(values_and_defaults)
    while pairs and pairs[-1][0] == pairs[-1][1]:
        pairs.pop()
    return ":".join([name, *(shown(value) for value, _ in pairs)])


class FrozenMap(Mapping[str, _V]):
    """A mapping that can be hashed. It keeps its order, but compares without it."""

    __slots__ = ("_items",)

    def __init__(self, items: Mapping[str, _V] | Iterable[tuple[str, _V]] = ()) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> _V:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


def without_repeats(items: Iterable[tuple[str, _V]]) -> FrozenMap[_V]:
    found: dict[str, _V] = {}
    for key, value in items:
        if key in found:
            raise Damage(f"{quoted(key)} is given twice")
        found[key] = value
    return FrozenMap(found)
