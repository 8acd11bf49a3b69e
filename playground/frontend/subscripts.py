"""`a[k]` and `a[k] = v`, for tensors and for Python's own sequences."""

from __future__ import annotations

import operator
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from playground.errors import CompileError
from playground.frontend import calls
from playground.frontend.frames import KernelList, computed
from playground.language import checks
from playground.language.arithmetic import where
from playground.language.casts import integer
from playground.language.tensors import Tensor
from playground.language.values import Scalar, Value, describe, is_number
from playground.language.views import FromEnd

if TYPE_CHECKING:
    from playground.frontend.tracer import Tracer

_PASS_IT = "pass the array to the kernel as an argument; for scratch space, use pg.registers"


def get_item(tracer: Tracer, container: Any, key: Any) -> Any:
    if isinstance(container, Tensor):
        return container[key]
    if is_number(container) or isinstance(container, Value):
        raise CompileError(
            f"{describe(container)} cannot be indexed", "index a tensor; this is a single value"
        )
    if getattr(container, "is_kernel", False):
        raise CompileError(
            "a kernel cannot launch another kernel",
            f"call it as a helper, {container.__name__}(...), or launch both from the host",
        )
    if isinstance(container, types.FunctionType):
        raise CompileError(
            f"{describe(container)} cannot be indexed", f"call it: {container.__name__}(...)"
        )
    if calls.holds_run_time(key):
        return _select(container, key)
    if isinstance(container, tuple | list):
        _require_not_computed_negative(container, key)
    if isinstance(container, tuple | list | dict | str | range | type):
        item = calls.on_host(operator.getitem, container, key)
        return calls.adopt(item) if isinstance(key, slice) else computed(item)
    watched = id(container), repr(key)
    return calls.on_host(tracer.guards.watch, watched, lambda: container[key], True)


def _require_not_computed_negative(container: Any, key: Any) -> None:
    if isinstance(key, int) and key < 0 and not isinstance(key, FromEnd):
        raise CompileError(
            f"the computed index {key} is out of bounds for {describe(container)}",
            "only a negative literal counts from the end; add the length to this one",
        )


def _position(container: Any, key: Any) -> Scalar:
    """A run-time index into a short sequence of numbers, which becomes a chain of selects."""
    if isinstance(container, np.ndarray):
        raise CompileError("a kernel cannot reach a NumPy array that it was not given", _PASS_IT)
    if not (isinstance(container, tuple | list) and container and all(map(is_number, container))):
        raise CompileError(
            f"{describe(container)} needs an index that is known at compile time",
            "unroll the loop with pg.static_range, or keep the values in a tensor",
        )
    index: Scalar = integer(key, "an index")
    checks.require(
        (index >= 0) & (index < len(container)),
        "bounds",
        f"index {{0}} is out of bounds for {describe(container)}",
        f"keep the index between 0 and {len(container) - 1}",
        index,
    )
    return index


def _select(container: Any, key: Any) -> Any:
    index = _position(container, key)
    result: Any = False
    for position, item in enumerate(container):
        result = where(index == position, item, result)
    return result


def set_item(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, Tensor):
        container[key] = value
    elif isinstance(container, np.ndarray):
        raise CompileError("a kernel cannot write to a NumPy array that it was not given", _PASS_IT)
    elif not isinstance(container, KernelList):
        raise CompileError(
            f"a kernel cannot assign to an item of {describe(container)}",
            "write to a tensor, or to a list that was made in the kernel",
        )
    elif calls.holds_run_time(key):
        index = _position(container, key)
        container.assign(tuple(where(index == k, value, old) for k, old in enumerate(container)))
    else:
        _require_not_computed_negative(container, key)
        items = list(container)
        calls.on_host(items.__setitem__, key, computed(value))
        container.assign(tuple(items))
