"""The ops of a graph that are not elementwise, each with its rule for dtypes and shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.fusion.graph import numbers
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.elementwise import convert
from playground.fusion.graph.nodes import Extent, Op, Value
from playground.fusion.graph.sizes import ShapeError, value_of
from playground.language.generics import require_rank
from playground.language.tile_maths import sum_type
from playground.language.values import as_tuple


def axes_of(x: Value, axis: object) -> list[int]:
    """The axes that an int, a tuple of ints, or None (all of them) names, counted from 0."""
    rank, axis = len(x.shape), numbers.known(axis)
    if axis is None:
        return list(range(rank))
    asked = axis if isinstance(axis, tuple | list) else (axis,)
    if not all(isinstance(each, int | np.integer) and -rank <= each < rank for each in asked):
        raise ShapeError(
            f"an array of shape {x.shape} has no axis {axis!r}", "pass one that it has"
        )
    axes = [int(each) % rank for each in asked]
    if len(set(axes)) < len(axes):
        raise ShapeError(f"the axes {axis} name one twice", "name each once")
    return axes


def rearrange(x: Value, axes: Sequence[int]) -> Value:
    """Reorder axes, add one of size 1 for each -1, and drop those of size 1 that are not named."""
    if list(axes) == list(range(len(x.shape))):
        return x
    require_rank(len(axes), "this array")
    shape = tuple(x.shape[axis] if axis >= 0 else 1 for axis in axes)
    return current_builder().add(Op.REARRANGE, [x], x.dtype, shape, axes=list(axes))


def reduce(kind: str, x: Value, axis: object, keepdims: object) -> Value:
    """The "sum", "max" or "min" along axes, in the dtype that the same call gives in a kernel."""
    builder, axes = current_builder(), sorted(axes_of(x, axis))
    dtype = sum_type(x.dtype) if kind == "sum" else x.dtype
    shape = tuple(1 if k in axes else size for k, size in enumerate(x.shape))
    result = builder.add(f"pg.{kind}", [x], dtype, shape, axes=axes)
    return result if keepdims else rearrange(result, sorted({*range(len(shape))} - {*axes}))


def extreme(kind: str, x: Value, axis: object, keepdims: object) -> Value:
    """The "max" or "min" along axes. As in NumPy, it is an error if one of them is empty."""
    for k in axes_of(x, axis):
        if current_builder().sizes.holds(operator.not_, x.shape[k]):
            raise ShapeError(
                f"there is no {kind} along axis {k} of shape {x.shape}, since that axis is empty",
                "pass an array with at least one element there",
            )
    return reduce(kind, x, axis, keepdims)


def matmul(a: Value, b: Value, precision: str | None = None, total: DType | None = None) -> Value:
    """`a @ b`, with NumPy's rules for vectors and batches, in the dtype that `pg.dot` gives."""
    builder = current_builder()
    sizes = builder.sizes
    problem = f"shapes {sizes.show(a.shape)} and {sizes.show(b.shape)} cannot be multiplied"
    if not (a.shape and b.shape):
        raise ShapeError(problem, "multiply by a number with *")
    if precision not in (None, "tf32"):
        raise CompileError(f"{precision!r} is not a precision", 'pass "tf32" or nothing')
    left = rearrange(a, [-1, 0]) if len(a.shape) == 1 else a
    right = rearrange(b, [0, -1]) if len(b.shape) == 1 else b
    if not sizes.unify(left.shape[-1], right.shape[-2]):
        raise sizes.mismatch(problem, left.shape[-1], right.shape[-2])
    batch = sizes.broadcast([left.shape[:-2], right.shape[:-2]], "matmul's batch")
    dtype = sum_type(total or dtypes.promote(a.dtype, b.dtype))
    shape = (*batch, left.shape[-2], right.shape[-1])
    attrs = {"precision": precision} if precision else {}
    result = builder.add(Op.MATMUL, _skip_widening(left, right), dtype, shape, **attrs)
    axes = list(range(len(shape)))
    if len(a.shape) == 1:  # The axis that was added to a vector is dropped again.
        del axes[-2]
    if len(b.shape) == 1:
        del axes[-1]
    return rearrange(result, axes)


def _skip_widening(a: Value, b: Value) -> list[Value]:
    """Look through casts that lose nothing. A dot widens its own tiles, which saves a kernel."""
    operands = [_before_widening(a), _before_widening(b)]
    common = dtypes.promote(operands[0].dtype, operands[1].dtype)
    return operands if all(_can_hold(common, each.dtype) for each in operands) else [a, b]


def _before_widening(x: Value) -> Value:
    node = x.node
    if node and node.op == Op.REARRANGE:
        source = _before_widening(node.inputs[0])
        return x if source is node.inputs[0] else rearrange(source, node.attrs["axes"])
    if node and node.op == Op.CAST and node.inputs[0].dtype.bits <= 16:
        return node.inputs[0] if _can_hold(x.dtype, node.inputs[0].dtype) else x
    return x


def _can_hold(wide: DType, narrow: DType) -> bool:
    if wide.is_fp8:  # ml_dtypes calls a cast from i8 to these safe, though it rounds.
        return narrow is wide
    return bool(np.can_cast(narrow.numpy, wide.numpy))


def narrow(result: Value, *operands: Value) -> Value:
    """Round a sum to its operands' float type, as NumPy does. `pg.sum` and `pg.dot` keep f32."""
    dtype = dtypes.promote(operands[0].dtype, operands[-1].dtype)
    return convert(result, dtype) if dtype.is_float else result


def extent(value: object, what: str) -> Extent:
    """An int, or a number made of sizes, as the size of an axis. `what` names it in an error."""
    size = numbers.size_of(value)
    size = numbers.size_of(numbers.known(value)) if size is None else size
    if size is None:
        raise CompileError(f"{what} must be an integer, but is {value!r}", "divide with //")
    return current_builder().sizes.resolve(size)


def size_as_value(size: Extent) -> Value:
    """A size, as a Python int in the graph."""
    number, compute = Value(dtypes.i64, (), weak=True), partial(value_of, size)
    return current_builder().append(Op.NUMBER, [], [number], {"value": str(size)}, compute).result


def arange(count: Extent) -> Value:
    return current_builder().add(Op.ARANGE, [], dtypes.i64, (count,))


def broadcast_to(x: Value, shape: object) -> Value:
    builder = current_builder()
    wanted = tuple(extent(size, "a size") for size in as_tuple(shape))
    if any(map(builder.sizes.is_negative, wanted)):
        raise ShapeError(f"the shape {wanted} has a negative size", "give sizes of 0 or more")
    common = builder.sizes.broadcast([wanted, x.shape], "broadcast_to")
    if common != tuple(map(builder.sizes.resolve, wanted)):
        raise ShapeError(f"shape {x.shape} cannot be broadcast to {wanted}", "make them agree")
    return builder.add(Op.COPY, [x], x.dtype, common)


def reshape(x: Value, wanted: Sequence[object]) -> Value:
    builder = current_builder()
    sizes, shape = builder.sizes, [extent(size, "a size") for size in wanted]
    require_rank(len(shape), "this array")
    old = [sizes.resolve(size) for size in x.shape]
    problem = f"shape {tuple(old)} cannot be reshaped to {tuple(shape)}"
    if shape.count(-1) == 1 and 0 not in shape:
        shape[shape.index(-1)] = math.prod(old) // -math.prod(shape)
    if any(map(sizes.is_negative, shape)):
        raise ShapeError(problem, "give sizes of 0 or more, and at most one -1")
    before, after = math.prod(old), math.prod(shape)
    if before != after and not sizes.holds(operator.eq, before, after):
        raise ShapeError(
            f"{problem}: it has {sizes.evaluate(before)} elements, not {sizes.evaluate(after)}",
            "choose sizes with the same product",
        )
    if [size for size in old if size != 1] == [size for size in shape if size != 1]:
        kept = (axis for axis, size in enumerate(old) if size != 1)
        return rearrange(x, [-1 if size == 1 else next(kept) for size in shape])
    return builder.add(Op.RESHAPE, [x], x.dtype, tuple(shape))


def index(x: Value, key: object) -> Value:
    """NumPy's basic indexing: ints, slices, None and `...`."""
    items = list(key) if isinstance(key, tuple) else [key]
    given = sum(item is not None and item is not ... for item in items)
    gaps = [k for k, item in enumerate(items) if item is ...] or [len(items)]
    if given > len(x.shape) or len(gaps) > 1:
        raise ShapeError(f"an array of shape {x.shape} cannot take these indices", "give fewer")
    items[gaps[0] : gaps[0] + 1] = [slice(None)] * (len(x.shape) - given)
    axes, axis = [], 0
    for item in items:
        if item is None:
            axes.append(-1)
            continue
        if isinstance(item, slice):
            x = _slice(x, axis, item)
            axes.append(axis)
        else:
            x = _pick(x, axis, item)
        axis += 1
    return rearrange(x, axes)


def _pick(x: Value, axis: int, item: object) -> Value:
    if not numbers.is_number(item) or isinstance(item, bool):
        raise CompileError(
            "an array in a fused function takes ints, slices, None and ... as indices",
            "select with pg.where, or gather in a tile kernel",
        )
    sizes, at, size = current_builder().sizes, extent(item, "an index"), x.shape[axis]
    if not sizes.holds(lambda k, n: -n <= k < n, at, size):
        raise ShapeError(
            f"index {at} is out of bounds for axis {axis}, whose size is {sizes.evaluate(size)}",
            "pass a larger array",
        )
    return _add_slice(x, axis, at + size if sizes.is_negative(at) else at, 1, 1)


def _slice(x: Value, axis: int, item: slice) -> Value:
    if item.start is item.stop is item.step is None:
        return x
    sizes, size = current_builder().sizes, x.shape[axis]
    step = 1 if item.step is None else numbers.known(item.step)
    if not isinstance(step, int | np.integer) or step == 0:
        raise CompileError(f"a slice cannot have the step {step!r}", "use an int other than 0")
    step = int(step)
    lowest = 0 if step > 0 else -1
    highest = size + lowest

    def bound(given: object, default: Extent) -> Extent:
        if given is None:
            return default
        at = extent(given, "a slice bound")
        at = at + size if sizes.is_negative(at) else at
        if sizes.holds(operator.lt, at, lowest):
            return lowest
        return highest if sizes.holds(operator.gt, at, highest) else at

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    start, stop = bound(item.start, first), bound(item.stop, last)
    distance = stop - start if step > 0 else start - stop
    if sizes.is_negative(distance):
        return _add_slice(x, axis, 0, 0, 1)
    return _add_slice(x, axis, start, (distance + abs(step) - 1) // abs(step), step)


def _add_slice(x: Value, axis: int, start: Extent, count: Extent, step: int) -> Value:
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    attrs = {"axis": axis, "start": str(start), "step": step}
    return current_builder().add(Op.SLICE, [x], x.dtype, shape, start, **attrs)
