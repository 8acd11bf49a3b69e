"""Forward declarations, for the few places where a lower module must call a higher one.

`pg.f32(x)` and `x + y` are methods of small classes that everything imports, but they emit ops,
which takes most of the language. The lower module declares the function that it needs, and the
higher one defines it. Importing `playground` runs every definition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Forward(Generic[P, R]):
    """A function that is declared in one module and defined in another."""

    _function: Callable[P, R]

    def define(self, function: Callable[P, R]) -> Callable[P, R]:
        """A decorator for the function that does the work."""
        self._function = function
        return function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)
