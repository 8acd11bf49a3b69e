"""Lets a lower layer show something in a notebook without importing `notebook/`.

The lower layer declares a `Hook` with the signature that it needs, and calls it like a function.
playground/__init__.py, which is above every layer, installs the function that does the work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

# One output of a cell, as `_repr_mimebundle_` returns it: data and metadata, each by MIME type.
Bundle = tuple[Mapping[str, object], Mapping[str, object]]


class Hook(Generic[P, R]):
    """A function that one layer calls, and a higher layer provides."""

    _function: Callable[P, R]

    def install(self, function: Callable[P, R]) -> Callable[P, R]:
        """A decorator for the function that the hook calls from now on."""
        self._function = function
        return function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)
