"""Forward declarations, for the few places where a lower module must call a higher one.

`pg.f32(x)` and `x + y` are methods of small classes that everything imports, but they emit ops,
which takes most of the language. Such a class declares the function that it needs, and the module
that can do the work defines it. Importing `playground` runs every definition.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class Forward(Generic[_Parameters, _Result]):
    """A function that is declared in one module and defined in another. Use it through `call`."""

    call: Callable[_Parameters, _Result]

    def define(self, function: Callable[_Parameters, _Result]) -> None:
        self.call = function
