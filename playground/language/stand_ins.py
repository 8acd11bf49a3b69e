"""Answers Python's questions about what a value is, as the real value would answer them.

A run-time number, a tensor or a kernel's list is a *stand-in* for a value of one of Python's or
NumPy's own types. Its class has a method `__pg_examples__`, which gives a value of that type. If
the type is not certain it gives one of each, and a question has an answer only if they agree.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import edit
from playground.language import scope
from playground.language.scope import Cell
from playground.language.tensors import Tensor
from playground.language.tiles import Tile
from playground.language.values import Scalar, describe, is_number

_Answer = TypeVar("_Answer")

# The arrays keep their own classes under `type`, since users can name those: `pg.Tile`.
_ARRAYS = (Tensor, Tile)


def is_stand_in(value: object) -> bool:
    return hasattr(type(value), "__pg_examples__")


def ask(question: Callable[..., _Answer], *values: object) -> _Answer:
    """What `question`, which must look only at types, says of the real values."""
    for k, value in enumerate(values):
        if examples := getattr(type(value), "__pg_examples__", None):
            reals = examples(value)
            first, *others = (ask(question, *values[:k], each, *values[k + 1 :]) for each in reals)
            if any(first != other for other in others):
                names = " or ".join(type(each).__name__ for each in reals)
                raise CompileError(
                    f"the answer depends on whether {describe(value)} has the type {names} in "
                    "Python, which is not known here",
                    "for a number, test its .dtype, or ask about numbers.Integral or numbers.Real",
                )
            return first
    return question(*values)


def is_instance(value: object, classes: object) -> bool:
    """`isinstance`. A stand-in is also an instance of the language's own class for it."""
    choices = _flatten(classes)
    if isinstance(value, tuple(filter(_is_ours, choices))):
        return True
    return ask(lambda real: isinstance(real, choices), value)


def _flatten(classes: typing.Any) -> tuple[type, ...]:
    if typing.get_origin(classes) in (typing.Union, types.UnionType):
        classes = typing.get_args(classes)
    if isinstance(classes, DType):
        raise CompileError(f"{classes} is a dtype, not a class", f"write v.dtype == pg.{classes}")
    return sum(map(_flatten, classes), ()) if isinstance(classes, tuple) else (classes,)


def _is_ours(kind: object) -> bool:
    return str(getattr(kind, "__module__", "")).partition(".")[0] == "playground"


def type_of(value: object) -> type:
    return type(value) if isinstance(value, _ARRAYS) else ask(type, value)


def has_attribute(value: object, name: str) -> bool:
    """`hasattr` of a stand-in. An array also has the methods that the language gives it."""
    is_method = callable(getattr(type(value), name, None)) and not name.startswith("_")
    if is_method and (isinstance(value, _ARRAYS) or name == "ir_value"):
        return True
    return ask(lambda real: hasattr(real, name), value)


def is_array_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, _ARRAYS)


def is_same(a: object, b: object) -> bool:
    """`a is b`."""
    if is_number(a) and is_number(b) and (isinstance(a, Scalar) or isinstance(b, Scalar)):
        raise CompileError("`is` cannot compare run-time numbers", "use == or !=")
    if a is b:
        return True
    for ours, real in ((a, b), (b, a)):
        if isinstance(ours, DType) and ours.numpy is real:
            return True
        if is_array_class(ours) and real is np.ndarray:
            return True
    if _may_have_been_joined(a, b):
        raise CompileError(
            f"`is` cannot compare {describe(a)} that a run-time branch or loop chose",
            "keep the choice in a variable, and test that",
        )
    first, second = _argument_number(a), _argument_number(b)
    if first is None or second is None or first == second:
        return False
    kernel = scope.require_kernel("`is`")
    kernel.compares_arrays = True
    return (first, second) in kernel.identical


def _may_have_been_joined(a: object, b: object) -> bool:
    """Where paths meet, a list, a tensor or a tile is rebuilt as a new object."""
    if isinstance(a, Cell) and isinstance(b, Cell):
        return not (a.aliases | {a}).isdisjoint(b.aliases | {b})
    if isinstance(a, Tile) and isinstance(b, Tile) and a.shape == b.shape:
        return any(edit.producer(t.ir) in ("", "scf.if", "scf.for", "scf.while") for t in (a, b))
    return False


def _argument_number(value: object) -> int | None:
    """The slot of a tensor that is a whole argument of the kernel."""
    if not isinstance(value, Tensor) or value.state.view is None or not value.view.is_whole():
        return None
    (memory,) = value.view.origin.allocations
    return memory.number if memory.argument else None
