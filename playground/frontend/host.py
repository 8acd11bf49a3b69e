"""Running Python itself on a kernel's compile-time values, while the kernel is traced."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from playground import limits
from playground.errors import CompileError, Error
from playground.frontend import host_limits
from playground.frontend.frames import KernelList
from playground.frontend.guards import PLAIN, nested
from playground.language.printing import Text
from playground.language.values import MemoryHandle, Value

_Result = TypeVar("_Result")

RUN_TIME = (Value, MemoryHandle, Text)
# What Python raises for a mistake in a call's arguments.
ERRORS = (ArithmeticError, AttributeError, ImportError, LookupError, TypeError, ValueError)


def on_host(function: Callable[..., _Result], *args: object) -> _Result:
    """Do something to the user's compile-time values, and blame their line if Python refuses."""
    try:
        return function(*args)
    except (Error, MemoryError, RecursionError):  # The tracer reports the last two, wherever met.
        raise
    except (Exception, SystemExit) as error:
        raise CompileError(
            ": ".join(filter(None, (type(error).__name__, str(error)))),
            "Python itself refuses this; correct the expression",
        ) from None


def call(
    name: str, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Run `callee` now. An error is reported under `name`, which is what the user wrote."""
    try:
        return callee(*args, **kwargs)
    except ERRORS as error:
        if isinstance(callee, types.FunctionType | types.MethodType | functools.partial):
            with contextlib.suppress(ValueError):  # A builtin may have no signature.
                bind(name, inspect.signature(callee), args, kwargs)
        raise CompileError(f"{name}(): {error}", "check the arguments of this call") from None


def bind(
    name: str, signature: inspect.Signature, args: Sequence[object], kwargs: dict[str, object]
) -> dict[str, object]:
    """The value of each parameter in a call."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        parameters = [
            each.name if each.default is each.empty else f"{each.name}=..."
            for each in signature.parameters.values()
        ]
        usage = f"call it as {name}({', '.join(parameters)})"
        raise CompileError(f"{name}(): {error}", usage) from None
    bound.apply_defaults()
    return dict(bound.arguments)


def holds_run_time(value: object) -> bool:
    """Whether this is a run-time value, or has one among its members."""
    if type(value) in PLAIN:
        return False
    return any(isinstance(each, RUN_TIME) for each in nested(value))


def adopt(result: object) -> object:
    """Turn a list or an iterator that Python made into a list that the kernel may change."""
    if isinstance(result, RUN_TIME):
        return result
    if isinstance(result, Iterator):
        result = on_host(drain, result)
    host_limits.check_result(result)
    return KernelList(result) if type(result) is list else result


def drain(iterator: Iterator[object]) -> list[object]:
    items = list(itertools.islice(iterator, limits.OPS + 1))
    if len(items) > limits.OPS:
        raise CompileError(
            f"this sequence is too long to unroll: the limit is {limits.OPS:,} ops",
            "use a `for` loop over range",
        )
    return items
