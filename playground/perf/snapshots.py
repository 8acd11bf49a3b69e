"""Saves the arrays that a timed call can reach, and puts their contents back."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from playground.frontend.declarations import Mismatch
from playground.runtime import arrays


class Snapshot:
    """The arrays in `roots` and in their containers. `backend` is where the calls will run."""

    def __init__(self, roots: Iterable[Any], backend: str) -> None:
        self.on_gpu = False
        self._restorers: list[Callable[[], None]] = []
        pending, seen = list(roots), {}
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                pending.extend(_members(value))
                self._save(value, backend)

    def _save(self, value: Any, backend: str) -> None:
        if isinstance(value, np.ndarray):  # Of any dtype, since a callable is not a kernel.
            if value.flags.writeable:
                self._restorers.append(functools.partial(value.__setitem__, ..., value.copy("K")))
        elif not isinstance(value, type | types.ModuleType | np.generic):
            with contextlib.suppress(Mismatch):  # A launch will report this, with the name.
                if array := arrays.from_object(value, backend):
                    self.on_gpu |= array.on_gpu
                    self._restorers.append(arrays.snapshot(array))

    def restore(self) -> None:
        for restore in self._restorers:
            restore()


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, dict):
        return value.values()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()


def captured_by(function: Any) -> list[Any]:
    """What a callable reaches without being passed it, as `lambda: np.add(x, y, out=y)` does."""
    if isinstance(function, functools.partial):
        return [function.args, function.keywords, *captured_by(function.func)]
    if not isinstance(function, types.FunctionType):
        return [getattr(function, "__self__", None)]
    found = [function.__defaults__, function.__kwdefaults__]
    found += map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            found.append(cell.cell_contents)
    return found
