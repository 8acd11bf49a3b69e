"""What the count knows of a value: an integer for each thread, or how much of a tile is data.

An integer is a NumPy array that broadcasts over the sampled threads. A tile or a view is a tuple of
such arrays, its extents. Anything else, such as a float or whatever was loaded, is None.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from playground.bench.counting.program import Op, Value


def _truncating(a: Any, b: Any) -> Any:
    return (a - np.fmod(a, b)) // b


_INTEGER_OPS: dict[str, Callable[..., Any]] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "divsi": _truncating,
    "remsi": np.fmod,
    "select": np.where,
    "absi": np.abs,
    **dict.fromkeys(("floordivsi", "divui"), np.floor_divide),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda a, b: -(-a // b)),
    **dict.fromkeys(("shrsi", "shrui"), np.right_shift),
    **dict.fromkeys(("minsi", "minui"), np.minimum),
    **dict.fromkeys(("maxsi", "maxui"), np.maximum),
    **dict.fromkeys(("index_cast", "index_castui", "extsi", "extui", "trunci"), np.positive),
    "remui": np.remainder,
}
# In the order of arith.cmpi's predicates: eq, ne, then four signed and four unsigned.
_ORDERS = (np.less, np.less_equal, np.greater, np.greater_equal)
_COMPARISONS = (np.equal, np.not_equal, *_ORDERS, *_ORDERS)


def integer(op: Op, operands: list[Any]) -> Any:
    name, result = op.name.partition(".")[2], op.results[0]
    if name == "constant":
        value = op.attributes["value"]
        return np.int64(value) if isinstance(value, int) else None
    if any(each is None or isinstance(each, tuple) for each in operands):
        return None
    is_comparison = name == "cmpi"
    if name.endswith("ui") or (is_comparison and op.attributes["predicate"] >= 6):
        operands = list(map(_unsigned, operands, op.operands))
    function = _COMPARISONS[op.attributes["predicate"]] if is_comparison else _INTEGER_OPS.get(name)
    if function is None:
        return None
    found = np.asarray(function(*operands))
    if result.element == "i1":
        return found.astype(np.int64) & 1
    return found.astype(f"i{result.itemsize}", copy=False).astype(np.int64, copy=False)


def _unsigned(number: Any, value: Value) -> Any:
    return np.asarray(number).astype(f"u{value.itemsize}")


def either(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds and `b` elsewhere, as far as that is known."""
    if a is None or b is None or condition is None:
        return None
    if isinstance(a, tuple):
        return tuple(np.where(condition, x, y) for x, y in zip(a, b, strict=True))
    return np.where(condition, a, b)


def view_extents(op: Op, operands: list[Any]) -> Any:
    if op.name != "memref.subview":
        return None
    _, offsets, count, _ = op.attributes["operandSegmentSizes"]
    sizes = tuple(operands[1 + offsets :][:count])  # An axis that is dropped has a static size.
    return sizes if count == len(op.results[0].shape) and _all_known(sizes) else None


def inside(shape: tuple[int, ...], array: Any, corner: list[Any]) -> tuple[Any, ...]:
    """The extents of the part of a tile that lies within its array."""
    if array is None or not _all_known(corner):
        return shape
    axes = zip(shape, array, corner, strict=False)
    return tuple(
        np.maximum(np.minimum(at + n, size) - np.maximum(at, 0), 0) for n, size, at in axes
    )


def _all_known(values: Any) -> bool:
    return all(each is not None for each in values)


def tile_extents(op: Op, operands: list[Any]) -> tuple[Any, ...]:
    """Padding stays padding through every op on it, so work done on it can be left out."""
    shape = op.results[0].shape
    tiles = [
        (value.shape, value.shape if known is None else known)
        for value, known in zip(op.operands, operands, strict=True)
        if value.kind == "vector"
    ]
    if not tiles:
        return shape
    before, extents = tiles[0]
    if op.name == "vector.contract":
        return extents[0], tiles[1][1][1]
    if op.name == "vector.transpose":
        return tuple(extents[axis] for axis in op.attributes["permutation"])
    if op.name == "vector.multi_reduction":
        return tuple(n for k, n in enumerate(extents) if k not in op.attributes["reduction_dims"])
    if op.name == "vector.broadcast":
        ends = [n if size > 1 else None for size, n in zip(before, extents, strict=True)]
        padded = [None] * (len(shape) - len(ends)) + ends
        return tuple(size if n is None else n for size, n in zip(shape, padded, strict=True))
    if op.name == "vector.shape_cast":
        if [size for size in before if size > 1] != [size for size in shape if size > 1]:
            return shape
        long = (n for size, n in zip(before, extents, strict=True) if size > 1)
        return tuple(next(long) if size > 1 else 1 for size in shape)
    alike = [shape, *(each for size, each in tiles if size == shape)]
    return tuple(functools.reduce(np.minimum, axis) for axis in zip(*alike, strict=True))
