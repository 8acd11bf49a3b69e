"""`type(x)` and `x is y`, the two questions that Python answers without asking the object."""

from __future__ import annotations

import contextlib
import dis
import types
from collections.abc import Iterator
from typing import TypeGuard

from playground.frontend.source import nested_codes
from playground.fusion.graph.stand_in import StandIn


class _LikeType(type):
    """The metaclass of `_type`, which makes that class act as the builtin does."""

    def __call__(cls, *args: object) -> type:
        if len(args) == 1 and isinstance(args[0], StandIn):
            return args[0]._real_type()
        found: type = type(*args)
        return cls if found is type else found

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, type)

    def __getitem__(cls, item: object) -> object:
        return types.GenericAlias(type, item)


_type = _LikeType("type", (), {})


class _Globals(dict[str, object]):
    """The globals of a copy: what it replaces, and behind that the original's, as they are now."""

    def __init__(self, original: dict[str, object]) -> None:
        super().__init__(__name__=original.get("__name__"), type=original.get("type", _type))
        self._original = original
        self.get = original.get  # type: ignore[method-assign]  # Guards look through this.

    def __missing__(self, name: str) -> object:
        return self._original[name]


def with_true_types(function: types.FunctionType) -> types.FunctionType:
    """The function, or a copy in which `type` gives the type that a stand-in stands for.

    The helpers that lead to a use of `type` are copied too, since each has globals of its own.
    """
    functions = _reachable(function)
    copied = {each for each in functions if "type" in _globals_read(each)}
    while callers := {f for f in functions.keys() - copied if copied & set(functions[f].values())}:
        copied |= callers
    if any(op.opname == "STORE_GLOBAL" for each in copied for op in _instructions(each)):
        return function  # A copy would assign to its own globals.
    copies = {each: _copy(each, functions[each], copied) for each in copied}
    for original, copy in copies.items():
        cells = dict(zip(copy.__code__.co_freevars, copy.__closure__ or (), strict=True))
        for name, helper in functions[original].items():
            if helper in copies and name in cells:
                cells[name].cell_contents = copies[helper]
            elif helper in copies:
                copy.__globals__[name] = copies[helper]
    return copies.get(function, function)


def compares_identities(function: types.FunctionType) -> bool:
    """Whether the function or a helper has an `is` whose right side is not a constant."""
    for each in _reachable(function):
        before = ""
        for instruction in _instructions(each):
            if instruction.opname == "IS_OP" and before != "LOAD_CONST":
                return True
            before = instruction.opname
    return False


def _instructions(function: types.FunctionType) -> Iterator[dis.Instruction]:
    for code in nested_codes(function.__code__):
        yield from dis.get_instructions(code)


def _globals_read(function: types.FunctionType) -> set[str]:
    return {each.argval for each in _instructions(function) if each.opname == "LOAD_GLOBAL"}


def _reachable(
    function: types.FunctionType,
) -> dict[types.FunctionType, dict[str, types.FunctionType]]:
    """The function and the helpers that it leads to, each with its own helpers by name."""
    found: dict[types.FunctionType, dict[str, types.FunctionType]] = {}
    pending = [function]
    while pending:
        if (each := pending.pop()) in found:
            continue
        named = {name: each.__globals__.get(name) for name in _globals_read(each)}
        for name, cell in zip(each.__code__.co_freevars, each.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                named[name] = cell.cell_contents
        found[each] = {name: value for name, value in named.items() if _is_helper(value)}
        pending += found[each].values()
    return found


def _is_helper(value: object) -> TypeGuard[types.FunctionType]:
    if not isinstance(value, types.FunctionType):
        return False
    return not str(value.__globals__.get("__name__")).startswith("playground.")


def _copy(
    function: types.FunctionType,
    helpers: dict[str, types.FunctionType],
    copied: set[types.FunctionType],
) -> types.FunctionType:
    """A copy with globals of its own, and an empty cell for each helper that is to be replaced."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    closure = tuple(types.CellType() if helpers.get(name) in copied else c for name, c in cells)
    namespace = _Globals(function.__globals__)
    copy = types.FunctionType(code, namespace, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy
