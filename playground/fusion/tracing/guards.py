"""Guards a trace against changes to the globals, closure cells and attributes that it read.

A kernel is interpreted, so each read is seen as it happens. A fused function is run by Python
itself, so we search its bytecode for names. That may find more than was read, but never less.
"""

from __future__ import annotations

import dis
import functools
import inspect
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from playground.frontend import calls
from playground.frontend.guards import Guards
from playground.frontend.source import nested_codes

_MISSING = object()
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# Attributes that are read without being named in the user's code.
_IMPLICIT = "__call__ __init__ __getitem__ expand infer_meta infer_symbolic num_outputs".split()


def guards_for(function: types.FunctionType, others: Iterable[object]) -> Guards:
    """Guards on all that can be reached from the function, and from the `others`."""
    search = _Search()
    search.scan(function)
    search.pending += others
    search.run()
    return search.guards


def _is_library(value: object) -> bool:
    """Whether a function or a module is ours or installed, and so is taken not to change."""
    if isinstance(value, types.FunctionType):
        return calls.is_ours(value) or value.__code__.co_filename.startswith(_INSTALLED)
    return calls.is_ours(value) or str(vars(value).get("__file__")).startswith(_INSTALLED)


class _Search:
    """A walk over objects. Each attribute name in any code found is tried on each object found."""

    def __init__(self) -> None:
        self.guards = Guards()
        self.pending: list[object] = []
        self._seen: dict[int, object] = {}
        self._owners: list[object] = []
        self._attributes = set(_IMPLICIT)
        self._tried: set[tuple[int, str]] = set()

    def run(self) -> None:
        while self.pending:
            while self.pending:
                value = self.pending.pop()
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            for owner in self._owners:
                for name in self._attributes:
                    if (id(owner), name) not in self._tried:
                        self._tried.add((id(owner), name))
                        self._attribute(owner, name)

    def _watch(self, key: Hashable, read: Callable[[], object]) -> None:
        try:
            value = read()
        except (AttributeError, ValueError):  # An empty slot or cell.
            return
        holds_data = isinstance(value, np.ndarray | tuple | list | dict)
        self.pending.append(self.guards.watch(key, read, contents=holds_data))

    def scan(self, function: types.FunctionType) -> None:
        self._watch(id(function), lambda: function)
        self.pending += [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            self._watch(id(cell), functools.partial(getattr, cell, "cell_contents"))
        namespace = function.__globals__
        for code in nested_codes(function.__code__):
            self._attributes.update(each for each in code.co_consts if isinstance(each, str))
            for instruction in dis.get_instructions(code):
                name = instruction.argval
                if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                    read = functools.partial(namespace.get, name, _MISSING)
                    self._watch((id(namespace), name), read)
                elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
                    self._attributes.add(name)

    def _visit(self, value: object) -> None:
        if isinstance(value, types.FunctionType):
            if not _is_library(value):
                self.scan(value)
        elif isinstance(value, types.MethodType):
            self.pending += [value.__func__, value.__self__]
        elif isinstance(value, functools.partial):
            self.pending += [value.func, value.args, value.keywords]
        elif isinstance(value, tuple | list | dict):
            self.pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, types.ModuleType):
            if not _is_library(value):
                self._owners.append(value)
        elif calls.is_ours(value):  # A fused function that is called from this one is inlined.
            self.pending.append(getattr(value, "__dict__", {}).get("__wrapped__"))
        elif hasattr(value, "__dict__") or hasattr(value, "__slots__"):
            self._owners.append(value)

    def _attribute(self, owner: object, name: str) -> None:
        found = inspect.getattr_static(owner, name, _MISSING)
        if isinstance(found, property):
            self.pending.append(found.fget)
        elif found is not _MISSING:
            is_code = isinstance(found, types.FunctionType | staticmethod | classmethod)
            if is_code and _is_library(getattr(found, "__func__", found)):
                return
            # Reading any other descriptor would run code, as a method of a built-in type does.
            is_plain = not hasattr(type(found), "__get__")
            if is_code or is_plain or isinstance(found, types.MemberDescriptorType):
                self._watch((id(owner), name), functools.partial(getattr, owner, name))
