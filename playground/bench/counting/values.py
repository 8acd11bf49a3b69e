"""What the count knows of a value: an integer for each thread, or how much of a tile is data."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from mlir.dialects import arith

from playground import integers
from playground.bench.counting.program import Op, Value

# One number for all the sampled threads, or an array that broadcasts over them.
PerThread = int | np.ndarray
# For a view, its sizes. For a tile, how many elements along each axis are data and not padding.
Extents = tuple[PerThread, ...]
# A float, or anything that depends on what was loaded, is None.
Known = PerThread | Extents | None

EXTENDED_PRODUCTS = ("arith.mulsi_extended", "arith.mului_extended")


def as_integer(known: Known) -> np.ndarray | None:
    return None if known is None or isinstance(known, tuple) else np.asarray(known)


def extents_of(value: Value, known: Known) -> Extents:
    """A tile's extents. If they are unknown, all of it counts as data."""
    return known if isinstance(known, tuple) else value.shape


def _all_integers(operands: Sequence[Known]) -> list[np.ndarray] | None:
    found = [each for each in map(as_integer, operands) if each is not None]
    return found if len(found) == len(operands) else None


def integer(op: Op, operands: Sequence[Known]) -> np.ndarray | None:
    """The result of an op on integers. Whatever its type, an integer is kept as an int64."""
    if op.name == "arith.constant":
        value = op.attributes["value"]
        return np.asarray(value, np.int64) if isinstance(value, int) else None
    numbers, function = _all_integers(operands), _function_of(op)
    if numbers is None or function is None:
        return None
    typed = map(integers.resize, numbers, (value.integer_dtype for value in op.operands))
    result = integers.resize(np.asarray(function(*typed)), op.results[0].integer_dtype)
    return np.asarray(result, np.int64)


def extended_product(op: Op, operands: Sequence[Known]) -> Sequence[Known]:
    """The low and the high word of a product, such as that of three int arguments."""
    numbers, dtype = _all_integers(operands), op.results[0].integer_dtype
    if numbers is None or op.results[0].element == "i1":
        return [None, None]
    words = integers.OPERATIONS[op.name](*(integers.resize(each, dtype) for each in numbers))
    return [np.asarray(integers.resize(np.asarray(each), dtype), np.int64) for each in words]


def _function_of(op: Op) -> integers.Function | None:
    # The table's other ops seldom decide a branch, and some are slow on many threads.
    if len(op.results) > 1 or not op.name.startswith(("arith.", "math.absi")):
        return None
    if op.name == "arith.cmpi" and isinstance(predicate := op.attributes["predicate"], int):
        return integers.comparison(arith.CmpIPredicate(predicate).name)
    if op.name == "arith.select":
        return np.where
    if op.name in integers.OPERATIONS and op.results[0].element == "i1":
        return integers.on_one_bit(op.name)
    return integers.OPERATIONS.get(op.name) or integers.CASTS.get(op.name)


def either(condition: np.ndarray | None, a: Known, b: Known) -> Known:
    """`a` where `condition` holds and `b` elsewhere, if all three are known."""
    if a is None or b is None or condition is None:
        return None
    if isinstance(a, tuple) and isinstance(b, tuple):
        return tuple(np.where(condition, x, y) for x, y in zip(a, b, strict=True))
    return np.where(condition, np.asarray(a), np.asarray(b))


def view_extents(op: Op, operands: Sequence[Known]) -> Extents | None:
    if op.name != "memref.subview":
        return None
    _, offsets, count, _ = op.integers("operandSegmentSizes")
    sizes = _all_integers(operands[1 + offsets :][:count])  # A dropped axis has a static size.
    return tuple(sizes) if sizes is not None and count == len(op.results[0].shape) else None


def inside(shape: tuple[int, ...], array: Known, corner: Sequence[Known]) -> Extents:
    """The extents of the part of a tile that lies within its array."""
    starts = _all_integers(corner)
    if not isinstance(array, tuple) or starts is None:
        return shape
    axes = zip(shape, array, starts, strict=False)
    return tuple(
        np.maximum(np.minimum(at + n, size) - np.maximum(at, 0), 0) for n, size, at in axes
    )


def tile_extents(op: Op, operands: Sequence[Known]) -> Extents:
    """The extents of an op's result. What is computed from padding is padding, and is not work."""
    shape = op.results[0].shape
    tiles = [
        (value.shape, extents_of(value, known))
        for value, known in zip(op.operands, operands, strict=True)
        if value.kind == "vector"
    ]
    if not tiles:
        return shape
    before, extents = tiles[0]
    if op.name == "vector.contract":
        return extents[0], tiles[1][1][1]
    if op.name == "vector.transpose":
        return tuple(extents[axis] for axis in op.integers("permutation"))
    if op.name == "vector.multi_reduction":
        return tuple(n for k, n in enumerate(extents) if k not in op.integers("reduction_dims"))
    if op.name == "vector.broadcast":
        added = len(shape) - len(before)
        kept = zip(shape[added:], before, extents, strict=True)
        return (*shape[:added], *(n if old > 1 else new for new, old, n in kept))
    if op.name == "vector.shape_cast":
        if [size for size in before if size > 1] != [size for size in shape if size > 1]:
            return shape
        long = (n for size, n in zip(before, extents, strict=True) if size > 1)
        return tuple(next(long) if size > 1 else 1 for size in shape)
    alike: list[Extents] = [shape, *(each for size, each in tiles if size == shape)]
    return tuple(functools.reduce(np.minimum, axis) for axis in zip(*alike, strict=True))
