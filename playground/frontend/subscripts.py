"""`a[k]` and `a[k] = v`, for tensors and for Python's own sequences."""

from __future__ import annotations

import ast
import functools
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from playground import dtypes
from playground.errors import CompileError
from playground.frontend import host, host_limits, rereads
from playground.frontend.branches import choose
from playground.frontend.frames import BUILT_IN_SEQUENCES, KernelList, computed
from playground.frontend.guards import fingerprint, nested
from playground.frontend.tracer import Tracer
from playground.language import checks, constant_tensor
from playground.language.allocation import PASS_IT
from playground.language.arithmetic import where
from playground.language.casts import integer
from playground.language.tensors import Tensor
from playground.language.tile_memory import Partition, gather
from playground.language.tiles import Tile
from playground.language.values import (
    Scalar,
    Unusable,
    Value,
    as_scalar,
    as_tuple,
    describe,
    is_number,
    is_tile,
)
from playground.language.views import FromEnd
from playground.synonyms import as_key_of

# A run-time index picks from this many numbers with selects, which is one for each lane of a warp.
# More are put in memory.
_MOST_SELECTS = 32


def get_item(tracer: Tracer, container: Any, key: object) -> object:
    if isinstance(container, Tensor | Tile | Partition):
        with tracer.reading(key):
            return container[key]
    if is_number(container) or isinstance(container, Value):
        raise CompileError(
            f"{describe(container)} cannot be indexed", "index a tensor; this is a single value"
        )
    if getattr(type(container), "is_kernel", False):
        raise CompileError(
            "a kernel cannot launch another kernel",
            f"call it as a helper, {container.__name__}(...), or launch both from the host",
        )
    if isinstance(container, types.FunctionType):
        raise CompileError(
            f"{describe(container)} cannot be indexed", f"call it: {container.__name__}(...)"
        )
    if host.holds_run_time(key):
        return _at_run_time(tracer, container, key)
    if isinstance(container, tuple | list):
        _require_not_computed_negative(container, key)
    if type(container) is np.ndarray and _is_basic_index(key):
        # To read a few elements again costs less than to compare them all.
        read = functools.partial(operator.getitem, container, key)
        return host.on_host(tracer.guards.watch, (id(container), fingerprint(key)), read, True)
    key = as_key_of(container, key)
    # The guard through which a built-in container was reached covers its items.
    if type(container) in (*BUILT_IN_SEQUENCES, dict):
        with tracer.reading(key):
            item = host.on_host(operator.getitem, container, key)
    else:
        item = rereads.ask(tracer, operator.getitem, container, key)
    if isinstance(key, slice) and isinstance(container, list):
        return host.adopt(item)
    return computed(item)


def _is_basic_index(key: object) -> bool:
    """Whether it is made of integers and slices alone."""
    return all(isinstance(each, tuple | slice | int | np.integer) for each in nested(key))


def _require_not_computed_negative(container: object, key: object) -> None:
    if isinstance(key, int) and key < 0 and not isinstance(key, FromEnd):
        raise CompileError(
            f"the computed index {key} is out of bounds for {describe(container)}",
            "only a negative literal counts from the end; add the length to this one",
        )


def _at_run_time(tracer: Tracer, container: Any, key: object) -> object:
    """The item of a compile-time container that a run-time index, or a tile of them, chooses."""
    if type(container) in (np.ndarray, np.memmap):
        tracer.guards.watch((id(container), "elements"), lambda: container, contents=True)
        return _look_up(tracer, container, key)
    if isinstance(container, np.ndarray):
        raise CompileError(
            f"{describe(container)} cannot take a run-time index",
            "make it a plain array outside the kernel, with np.asarray",
        )
    if isinstance(container, tuple | list) and isinstance(key, Scalar | Tile):
        is_worth_memory = len(container) > _MOST_SELECTS or isinstance(key, Tile)
        if is_worth_memory and (array := constant_tensor.as_array(list(container))) is not None:
            found = _look_up(tracer, array, key)
            if isinstance(container[0], np.generic):
                return found
            if isinstance(found, Tile):
                return found.astype(dtypes.f32) if found.dtype.is_float else found
            return constant_tensor.as_python_number(found, array)
    return _select(tracer, container, key)


def _look_up(tracer: Tracer, array: np.ndarray, key: object) -> Any:
    """Build the array into the kernel, under the name that this subscript gives it."""
    name = "the table"
    if isinstance(node := tracer.node, ast.Subscript):
        if isinstance(node.value, ast.Name | ast.Attribute):
            name = ast.unparse(node.value)
    tensor = constant_tensor.constant_tensor(array, name)
    with tracer.reading(key):
        return gather(tensor, key) if any(map(is_tile, as_tuple(key))) else tensor[key]


def _position(container: object, key: object) -> Scalar:
    """A run-time index into a short sequence, which becomes a chain of selects."""
    if not (isinstance(container, tuple | list) and container and all(map(_can_vary, container))):
        raise CompileError(
            f"{describe(container)} needs an index that is known at compile time",
            "unroll the loop with pg.static_range, or keep the values in a NumPy array",
        )
    index = as_scalar(integer(key, "an index"))
    checks.require(
        (index >= 0) & (index < len(container)),
        "bounds",
        f"index {{0}} is out of bounds for {describe(container)}",
        f"keep the index between 0 and {len(container) - 1}",
        index,
    )
    return index


def _can_vary(item: object) -> bool:
    if isinstance(item, Unusable):
        raise item.error("the list")
    return is_number(item) or isinstance(item, Tensor | Tile | tuple)


def _select(tracer: Tracer, container: Sequence[object], key: object) -> object:
    """The item that a run-time index chooses."""
    index = _position(container, key)
    # False is the least type, so the selects take their type from the items alone.
    result = False if all(map(is_number, container)) else container[0]
    for position, item in enumerate(container):
        if is_number(item):
            result = where(index == position, item, result)
        elif position:
            result = choose(tracer, index == position, lambda a=item: a, lambda b=result: b)  # type: ignore[misc]
    return result


def set_item(tracer: Tracer, container: object, key: object, value: object) -> None:
    if isinstance(container, Tensor | Partition):
        with tracer.reading(key, value):
            host.on_host(container.__setitem__, key, value)
    elif isinstance(container, np.ndarray):
        raise CompileError("a kernel cannot write to a NumPy array that it was not given", PASS_IT)
    elif isinstance(container, Tile):
        raise CompileError("a tile cannot be changed", "make a new one, with pg.where")
    elif not isinstance(container, KernelList):
        raise CompileError(
            f"a kernel cannot assign to an item of {describe(container)}",
            "for a result, pass an array: np.array(...). Only a list made in the kernel can change",
        )
    elif host.holds_run_time(key):
        index = _position(container, key)
        container.change(tuple(where(index == k, value, old) for k, old in enumerate(container)))
    else:
        _require_not_computed_negative(container, key)
        items = list(container)
        if isinstance(key, slice):
            value = tracer.unroll(value)
        with tracer.reading(key):
            host.on_host(items.__setitem__, key, computed(value))
        container.change(tuple(items))
        host_limits.check_result(container)
