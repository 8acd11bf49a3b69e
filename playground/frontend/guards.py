"""Remembers what tracing read from Python, so that a launch can tell when that has changed."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

from playground.language import kinds

_Value = TypeVar("_Value")
_MISSING = object()


class _Identity:
    """Equal only for the same object, which it keeps alive so that the id is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def fingerprint(value: object, contents: bool = False) -> Hashable:
    """Equal for values that trace alike. Unlike `==`, it tells 1 from 1.0, and 0.0 from -0.0."""
    kind: object = type(value)
    if kind in (int, bool, str, bytes, range, types.NoneType):
        return kind, value
    if isinstance(value, float | np.generic):
        return kind, repr(value)
    if isinstance(value, tuple | list):
        return kind, *[fingerprint(item, contents) for item in value]
    if isinstance(value, dict):
        return kind, fingerprint(list(value.items()), contents)
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(fingerprint, value))
    if isinstance(value, np.ndarray) and contents:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, types.FunctionType):
        return value, value.__code__, fingerprint((value.__defaults__, value.__kwdefaults__))
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return value.__name__, _Identity(value.__self__), getattr(value, "__func__", None)
    if kinds.is_struct(value):
        return kind, fingerprint(kinds.members(value), contents)
    return _Identity(value)


def _can_change_inside(value: object) -> bool:
    if isinstance(value, tuple):
        return any(map(_can_change_inside, value))
    return isinstance(value, list | dict | set) or kinds.is_struct(value)


class Guards:
    """The globals, closure cells, attributes and items that one trace depends on."""

    def __init__(self) -> None:
        self._reads: dict[Hashable, tuple[Callable[[], object], object, Hashable, bool]] = {}

    def watch(self, key: Hashable, read: Callable[[], _Value], contents: bool = False) -> _Value:
        """Read a value now, and again before each launch. `contents` looks inside arrays."""
        value = read()
        if key not in self._reads:
            if isinstance(value, types.FunctionType):
                for name in ("__code__", "__defaults__", "__kwdefaults__"):
                    self.watch((id(value), name), functools.partial(getattr, value, name))
            # Seeing the same object again proves the read unchanged, unless it is mutable.
            same_object = _MISSING if contents or _can_change_inside(value) else value
            self._reads[key] = read, same_object, fingerprint(value, contents), contents
        return value

    def watch_arrays(self, values: Iterable[object]) -> None:
        """Watch the contents of any arrays here, since Python is about to compute from them."""
        for value in values:
            if isinstance(value, np.ndarray):
                self.watch((id(value),), functools.partial(np.asarray, value), contents=True)

    def hold(self) -> bool:
        """Whether every read still gives what it gave, so that the trace is still valid."""
        for read, same_object, expected, contents in self._reads.values():
            try:
                value = read()
            except (LookupError, AttributeError, ValueError):
                return False
            if value is not same_object and fingerprint(value, contents) != expected:
                return False
        return True
