"""Views of memory, and how NumPy's indexing makes one view from another."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import allocation, checks
from playground.language.allocation import Origin
from playground.language.arithmetic import maximum, minimum, where
from playground.language.casts import integer, to_index
from playground.language.dialects import memref
from playground.language.generics import require_rank
from playground.language.values import Integer, Scalar, Value, as_scalar, with_source

# No axis is longer than this, so a bound or a step beyond it selects the same elements.
_HUGE = dtypes.i64.bounds[1]


class FromEnd(int):
    """A negative number written as a literal. Only such an index counts from the end."""

    def __pg_examples__(self) -> list[object]:
        return [int(self)]


@dataclass(frozen=True)
class View:
    """Everything about a tensor that a branch or a loop can change."""

    buffer: Value
    dtype: DType
    shape: tuple[Integer, ...]
    origin: Origin
    allocation_number: Integer  # Which of the origin's allocations it points into.
    # Each is the value of a `CacheMode`.
    read_hint: Integer = 0
    write_hint: Integer = 0

    @property
    def size(self) -> Integer:
        return product(self.shape)

    def is_whole(self) -> bool:
        """Whether it is a whole allocation, and not a part of one."""
        return any(self.buffer is each.buffer for each in self.origin.allocations)

    def safe_size(self) -> Integer:
        """The size, or 0 if a check failed while this view was made."""
        return product([allocation.extent(self.buffer, axis) for axis in range(len(self.shape))])

    def linear(
        self, pointer: Value, size: Integer, valid: object, dtype: DType | None = None
    ) -> View:
        """`size` elements in a row from `pointer`. Unless `valid`, every access to them fails."""
        dtype = dtype or self.dtype
        buffer = allocation.buffer_at(pointer, dtype, [where(valid, size, 0)])
        return replace(self, buffer=buffer, dtype=dtype, shape=(size,))


def product(sizes: Sequence[Integer]) -> Integer:
    """Like `math.prod`, but it emits no multiplication by 1."""
    return functools.reduce(operator.mul, sizes) if sizes else 1


def element_index(index: object, size: Integer) -> Integer:
    """An index as an i64 or an int. A negative literal counts back from `size`."""
    return size + int(index) if isinstance(index, FromEnd) else integer(index, "an index")


def expand_key(key: object, rank: int, name: str) -> list[object]:
    """One index or slice for each axis, and None wherever the key adds an axis."""
    items = list(key) if isinstance(key, tuple) else [key]
    if any(isinstance(item, list) for item in items):
        raise CompileError(
            "a tensor takes integers, slices and None as indices, not lists",
            f"index one element at a time, as in {name}[i, j]",
        )
    given = [item for item in items if item is not ...]
    new_axes = sum(item is None for item in items)
    missing = rank + new_axes - len(given)
    if missing < 0 or len(items) > len(given) + 1:
        dimensions = "dimension" if rank == 1 else "dimensions"
        raise CompileError(
            f"{name} has {rank} {dimensions}, but is given {len(items) - new_axes} indices",
            f"give it at most {rank}, or pass an array with more dimensions",
        )
    gap = next((k for k, item in enumerate(items) if item is ...), len(items))
    return given[:gap] + [slice(None)] * missing + given[gap:]


def _saturated(part: object, role: str) -> Integer:
    """A slice's bound or step as an i64 or an int. One that is too large for that is clipped."""
    if isinstance(part, Scalar) and part.dtype is dtypes.u64:
        part = minimum(part, _HUGE)
    number = integer(part, role)
    return min(max(number, -_HUGE), _HUGE) if isinstance(number, int) else number


def _slice_bound(bound: object, size: Integer, lowest: Integer, name: str) -> Any:
    """A bound past the end is clipped, as in Python. Only a literal one may be negative."""
    if isinstance(bound, FromEnd):
        return maximum(size + max(int(bound), -_HUGE), lowest)
    bound = _saturated(bound, "a slice bound")
    checks.require(
        bound >= 0,
        "bounds",
        f"slice bound {{0}} is out of bounds for {name}, whose extent is {{1}}",
        "only a negative literal counts from the end; clip the bound with max(..., 0)",
        bound,
        size,
    )
    return minimum(maximum(bound, 0), _add(size, lowest))


def _add(a: Integer, b: Integer) -> Integer:
    """`a + b`, with no op if `b` is a constant 0."""
    return a if isinstance(b, int) and b == 0 else a + b


def _resolve_slice(item: slice, size: Integer, name: str) -> tuple[Integer, Integer, Integer]:
    """The first index, the count and the step, as `slice.indices` would find them."""
    step = 1 if item.step is None else _saturated(item.step, "a slice step")
    if isinstance(step, int) and step == 0:
        raise CompileError("a slice step cannot be zero", "use a step of 1 or more")
    checks.require(step != 0, "assert", "a slice step cannot be zero", "use a step of 1 or more")
    step = where(step == 0, 1, step)
    forward = step > 0
    lowest = where(forward, 0, -1)
    highest = _add(size, lowest)
    start, stop = _choose(forward, lowest, highest), _choose(forward, highest, lowest)
    if item.start is not None:
        start = _slice_bound(item.start, size, lowest, name)
    if item.stop is not None:
        stop = _slice_bound(item.stop, size, lowest, name)
    if isinstance(step, int) and step == 1:
        return start, stop if item.start is None else maximum(stop - start, 0), 1
    distance = where(forward, stop - start, start - stop)
    size_of_step = abs(maximum(step, -_HUGE))  # The least i64 has no absolute value.
    return start, maximum((distance - 1) // size_of_step + 1, 0), step


def _choose(condition: object, a: Integer, b: Integer) -> Integer:
    """Like `where`, but a constant condition gives `a` or `b` itself, without a cast."""
    if isinstance(condition, Scalar):
        return as_scalar(where(condition, a, b))
    return a if condition else b


def subview(view: View, items: list[object], name: str) -> View:
    """The view that indices and slices select. An integer index drops its axis."""
    dynamic = ir.ShapedType.get_dynamic_size()
    old_strides = allocation.static_strides(view.buffer.ir.type)
    offsets, sizes, strides = [], [], []
    steps: list[int | Value] = []
    shape: list[Integer] = []
    contiguous = view.origin.contiguous
    for axis, item in enumerate(items):
        if not isinstance(item, slice):
            offsets.append(element_index(item, view.shape[axis]))
            sizes.append(1)
            steps.append(1)
            contiguous &= not shape
            continue
        start, count, step = _resolve_slice(item, view.shape[axis], name)
        whole = item.start is None and item.stop is None
        stride = old_strides[axis]
        static_step = step if isinstance(step, int) and 0 < step * (stride or 1) <= _HUGE else None
        contiguous &= static_step == 1 and (whole or not shape)
        offsets.append(start)
        sizes.append(dynamic)
        steps.append(static_step or to_index(step))
        shape.append(with_source(count, "python"))
        strides.append(stride * static_step if static_step and stride is not None else None)
    extents = list(shape)
    if isinstance(items[0], slice) and not view.is_whole():
        # A view whose check failed has an empty first axis in the IR, and so must its slices.
        extents[0] = minimum(shape[0], allocation.extent(view.buffer, 0))
    space = allocation.space_of(view.buffer.ir.type)
    op = memref.SubViewOp(
        allocation.memref_type(view.dtype, [None] * len(shape), space, strides),
        view.buffer,
        [to_index(offset) for offset in offsets],
        [to_index(count) for count in extents],
        [step for step in steps if isinstance(step, Value)],
        [dynamic] * len(items),
        sizes,
        [step if isinstance(step, int) else dynamic for step in steps],
    )
    origin = replace(view.origin, contiguous=contiguous)
    return replace(view, buffer=Value(op.result), shape=tuple(shape), origin=origin)


def with_new_axes(view: View, places: Sequence[int], name: str) -> View:
    """The same elements, with an axis of size 1 at each of these places in the new shape."""
    rank = len(view.shape)
    require_rank(rank + len(places), f"this view of {name}")
    shape = list(view.shape)
    extents = [allocation.extent(view.buffer, axis) for axis in range(rank)]
    strides: list[Any] = allocation.static_strides(view.buffer.ir.type)
    if None in strides:
        found = memref.extract_strided_metadata(view.buffer)[-rank:]
        strides = [found[axis] if each is None else each for axis, each in enumerate(strides)]
    # A view whose check failed has an empty first axis in the IR, and so must this one.
    is_valid = view.is_whole() or not rank or extents[0] == shape[0]
    for place in places:
        shape.insert(place, 1)
        extents.insert(place, where(is_valid, 1, 0) if place == 0 else 1)
        strides.insert(place, 1)
    buffer = allocation.buffer_at(allocation.pointer_to(view.buffer), view.dtype, extents, strides)
    return replace(view, buffer=buffer, shape=tuple(shape))


def flat_position(view: View, key: object, name: str) -> tuple[View, list[Integer]]:
    """A view, and indices into it, for element number `key` in row-major order."""
    index = element_index(key, view.size if isinstance(key, FromEnd) else 0)
    if len(view.shape) == 1:
        return view, [index]
    if view.origin.contiguous:
        return view.linear(allocation.pointer_to(view.buffer), view.safe_size(), True), [index]
    size = view.size
    checks.require(
        (index >= 0) & (index < size),
        "bounds",
        f"flat index {{0}} is out of bounds for {name}, whose extent is {{1}}",
        f"guard the access with a test that its index is at least 0 and below {name}.size",
        index,
        size,
    )
    inner = []
    for extent in reversed(view.shape[1:]):
        divisor = maximum(extent, 1)
        inner.append(index % divisor)
        index = index // divisor
    return view, [index, *reversed(inner)]
