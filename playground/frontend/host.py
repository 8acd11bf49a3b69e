"""Running Python itself on a kernel's compile-time values, while the kernel is traced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

from playground import limits
from playground.errors import CompileError
from playground.frontend.frames import KernelList
from playground.language import kinds
from playground.language.printing import Text
from playground.language.values import MemoryHandle, Value

_Result = TypeVar("_Result")

# What Python raises for a mistake in the user's code.
ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError)


def on_host(function: Callable[..., _Result], *args: object) -> _Result:
    """Do something to the user's compile-time values, and blame their line if Python refuses."""
    try:
        return function(*args)
    except ERRORS as error:
        raise CompileError(
            f"{type(error).__name__}: {error}", "Python itself refuses this; correct the expression"
        ) from None


def holds_run_time(value: object) -> bool:
    """Whether this is a run-time value, or has one among its members."""
    if isinstance(value, Value | MemoryHandle | Text):
        return True
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif isinstance(value, dict):
        value = tuple(value.values())
    elif kinds.is_struct(value):
        value = tuple(kinds.members(value).values())
    return isinstance(value, tuple | list) and any(map(holds_run_time, value))


def adopt(result: object) -> object:
    """Turn a list or an iterator that Python made into a list that the kernel may change."""
    if isinstance(result, Iterator):
        return KernelList(drain(result))
    return KernelList(result) if type(result) is list else result


def drain(iterator: Iterator[object]) -> list[object]:
    items = list(itertools.islice(iterator, limits.OPS + 1))
    if len(items) > limits.OPS:
        raise CompileError(
            f"this sequence is too long to unroll: the limit is {limits.OPS:,} ops",
            "use a `for` loop over range",
        )
    return items
