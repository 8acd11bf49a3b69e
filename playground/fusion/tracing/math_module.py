"""Lets a fused function call Python's `math` module on arrays, as a tile kernel can on tiles.

Those functions are written in C, and ask their argument for a float, which a symbol cannot give.
So the trace runs a copy of the user's function, in which their names lead to versions that take
symbols too. Neither the module nor the user's own variables are changed.
"""

from __future__ import annotations

import dis
import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from playground import dtypes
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
    **{name: _on_floats(getattr(np, name)) for name in _IN_NUMPY},
    **{f.__name__: _on_floats(f) for f in (maths.erf, maths.erfc, gamma.gamma, gamma.lgamma)},
    "log": _on_floats(_log),
    "hypot": _on_floats(lambda *sides: functools.reduce(np.hypot, sides, 0.0)),
    "ldexp": lambda x, i: np.ldexp(_as_float(x), i),
    "gcd": lambda *integers: functools.reduce(np.gcd, integers, 0),
    "lcm": lambda *integers: functools.reduce(np.lcm, integers, 1),
}
_MODULE = types.ModuleType("math")
vars(_MODULE).update(vars(math), **{name: _either(name, f) for name, f in _ON_SYMBOLS.items()})


def copy_for_symbols(function: types.FunctionType) -> types.FunctionType:
    """A function that does the same, but in which `math` takes symbols, in its helpers too."""
    if _sets_globals(function.__code__):  # Python would store them in the copy's namespace.
        return function
    cells = tuple(map(_replaced_cell, function.__closure__ or ()))
    namespace = _Globals(function.__globals__)
    copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _sets_globals(code: types.CodeType) -> bool:
    if any(each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") for each in dis.get_instructions(code)):
        return True
    return any(_sets_globals(each) for each in code.co_consts if isinstance(each, types.CodeType))


def _call_copy(function: types.FunctionType, /, *args: object, **kwargs: object) -> object:
    return copy_for_symbols(function)(*args, **kwargs)


def _replaced(value: object) -> object:
    if value is math:
        return _MODULE
    if isinstance(value, types.BuiltinFunctionType) and value.__self__ is math:
        return getattr(_MODULE, value.__name__)
    if isinstance(value, types.FunctionType) and not origins.is_library_code(value.__code__):
        if not origins.is_our_function(value) and not vars(value):  # A partial has no attributes.
            return functools.partial(_call_copy, value)
    return value


def _replaced_cell(cell: types.CellType) -> types.CellType:
    try:
        old = cell.cell_contents
    except ValueError:  # The variable has not been assigned yet.
        return cell
    new = _replaced(old)
    return cell if new is old else types.CellType(new)


class _Globals(dict[str, Any]):
    """Reads through to a module's variables. Guards use `get`, and so watch the real values."""

    def __init__(self, real: dict[str, Any]) -> None:
        self._real = real

    def __missing__(self, name: str) -> object:
        return _replaced(self._real[name])

    def get(self, name: str, default: object = None, /) -> Any:
        return self._real.get(name, default)
