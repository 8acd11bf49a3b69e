"""Lets a fused function call Python's `math` module on arrays, as a tile kernel can on tiles.

Those functions are written in C, and ask their argument for a float, which a symbol cannot give.
So the trace runs a copy of the user's function, in which their names lead to versions that take
symbols too. Neither the module nor the user's own variables are changed.
"""

from __future__ import annotations

import ast
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from playground import dtypes
from playground.errors import CompileError
from playground.frontend import source
from playground.frontend.captures import origins
from playground.fusion.tracing.symbols import Symbol
from playground.language import gamma, maths

_IN_NUMPY = """
    acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod
    frexp isfinite isinf isnan log10 log1p log2 modf nextafter pow radians sin sinh sqrt tan tanh
""".split()


def _as_float(x: object) -> Any:
    """The module makes a Python float of an integer, where NumPy may choose a narrower one."""
    if isinstance(x, Symbol) and not x.dtype.is_float:
        return x.astype(dtypes.f64)
    return x


def _on_floats(function: Callable[..., object]) -> Callable[..., object]:
    return lambda *args: function(*map(_as_float, args))


def _call_ufunc(ufunc: np.ufunc, *args: object) -> object:
    if len(args) != ufunc.nin:  # NumPy would take one more for `out`, and write to it.
        raise TypeError(f"this function takes {ufunc.nin} argument(s), but got {len(args)}")
    return ufunc(*map(_as_float, args))


def _log(x: Any, base: Any = None) -> object:
    if base is None:
        return np.log(x)
    above, below = (
        np.log(each) if isinstance(each, Symbol) else math.log(each) for each in (x, base)
    )
    return above / below


def _either(name: str, on_symbols: Callable[..., object]) -> Callable[..., object]:
    def call(*args: object, **kwargs: object) -> object:
        if any(isinstance(arg, Symbol) for arg in args):
            return on_symbols(*args, **kwargs)
        return getattr(math, name)(*args, **kwargs)

    return call


_ON_SYMBOLS: dict[str, Callable[..., object]] = {
    **{name: functools.partial(_call_ufunc, getattr(np, name)) for name in _IN_NUMPY},
    **{f.__name__: _on_floats(f) for f in (maths.erf, maths.erfc, gamma.gamma, gamma.lgamma)},
    "log": _on_floats(_log),
    "hypot": _on_floats(lambda *sides: functools.reduce(np.hypot, sides, 0.0)),
    "ldexp": lambda x, i: np.ldexp(_as_float(x), i),
    "gcd": lambda *integers: functools.reduce(np.gcd, integers, 0),
    "lcm": lambda *integers: functools.reduce(np.lcm, integers, 1),
}
_REPLACEMENTS = {name: _either(name, f) for name, f in _ON_SYMBOLS.items()}


def copy_for_symbols(function: types.FunctionType) -> types.FunctionType:
    """A function that does the same, but in which `math` takes symbols, in its helpers too."""
    code = function.__code__
    try:
        nodes = list(ast.walk(source.source_of_code(code, code.co_filename).node))
    except CompileError:
        return function
    if any(isinstance(node, ast.Global) for node in nodes):  # It would assign to the copy's.
        return function
    called = _only_called(nodes)
    named_cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    cells = tuple(_replaced_cell(name, cell, called) for name, cell in named_cells)
    namespace = _Globals(function.__globals__, called)
    copy = types.FunctionType(code, namespace, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _only_called(nodes: list[ast.AST]) -> set[str]:
    """The names, such as "helper" and "math.exp", that the code calls and has no other use for.

    Any other use, as in `act is relu` or `GAINS[math.tanh]`, could tell a replacement apart.
    """
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
    used = {ast.unparse(node) for node in names if node not in callees}
    return {ast.unparse(node) for node in names} - used


def _call_copy(function: types.FunctionType, /, *args: object, **kwargs: object) -> object:
    return copy_for_symbols(function)(*args, **kwargs)


def _replaced(name: str, value: object, called: set[str]) -> object:
    if value is math:
        changes = {key: f for key, f in _REPLACEMENTS.items() if f"{name}.{key}" in called}
        return types.SimpleNamespace(**vars(math) | changes) if changes else math
    if name not in called:
        return value
    if isinstance(value, types.BuiltinFunctionType) and value.__self__ is math:
        return _REPLACEMENTS.get(value.__name__, value)
    if isinstance(value, types.FunctionType) and not origins.is_library_code(value.__code__):
        if not origins.is_our_function(value):
            return functools.partial(_call_copy, value)
    return value


def _replaced_cell(name: str, cell: types.CellType, called: set[str]) -> types.CellType:
    try:
        old = cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return cell
    new = _replaced(name, old, called)
    return cell if new is old else types.CellType(new)


class _Globals(dict[str, Any]):
    """Reads through to a module's variables. Guards use `get`, and so watch the real values."""

    def __init__(self, real: dict[str, Any], called: set[str]) -> None:
        self._real, self._called = real, called

    def __missing__(self, name: str) -> object:
        return _replaced(name, self._real[name], self._called)

    def get(self, name: str, default: object = None, /) -> Any:
        return self._real.get(name, default)
