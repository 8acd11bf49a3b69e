"""Lets the symbolic arrays of a fused function take over the functions that they are passed to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from playground.language import scope

_Function = TypeVar("_Function", bound=Callable[..., Any])

# While a fused function is traced, this makes the calls that have no array among their arguments.
maker: ContextVar[Callable[..., Any] | None] = ContextVar("maker", default=None)


def overridable(function: _Function, prefix: str = "") -> _Function:
    """If an argument has `__pg_function__(name, function, args, kwargs)`, that makes the call."""
    name = prefix + function.__name__

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for arg in (*args, *kwargs.values()):
            if hasattr(type(arg), "__pg_function__"):
                return arg.__pg_function__(name, call, args, kwargs)
        return function(*args, **kwargs)

    return cast(_Function, call)


def makes_array(function: _Function) -> _Function:
    """For the likes of `pg.full`, which make a tile in a kernel, or an array in a graph."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        make = None if scope.current() else maker.get()
        return make(function.__name__, call, args, kwargs) if make else function(*args, **kwargs)

    return cast(_Function, call)
