"""Interval arithmetic for MLIR's integer ops. An interval holds values read as signed numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from mlir import ir

from playground import limits
from playground.ir import edit

Interval = tuple[int, int]  # The least and the greatest value.

EXTENT = (0, limits.EXTENT)
COORDINATES = {
    "gpu.thread_id": (0, limits.BLOCK_THREADS - 1),
    "gpu.block_dim": (1, limits.BLOCK_THREADS),
    "gpu.block_id": (0, limits.GRID_SHAPE[0] - 1),
    "gpu.grid_dim": (1, limits.GRID_SHAPE[0]),
}
_MOST_DEPTH = 16


def is_integer(value: ir.Value) -> bool:
    """Whether a value is an index or an integer of up to 64 bits, and not a condition."""
    type_ = value.type
    if isinstance(type_, ir.IntegerType):
        return 1 < type_.width <= 64
    return isinstance(type_, ir.IndexType)


def full_range(value: ir.Value) -> Interval:
    half = 1 << edit.width(value) - 1
    return -half, half - 1


def contains(outer: Interval, inner: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def integer_inputs(op: ir.OpView) -> list[ir.Value]:
    """The operands of an `arith` op on integers, less a select's condition. Others have none."""
    name = edit.name(op)
    if not name.startswith("arith.") or len(op.results) != 1:
        return []
    operands = list(op.operands)[1:] if name == "arith.select" else list(op.operands)
    return operands if all(map(is_integer, operands)) else []


def of_result(op: ir.OpView, inputs: Sequence[Interval]) -> Interval | None:
    """An op's interval, from those of its `integer_inputs`. None if it is unknown or may wrap."""
    if any(low > high for low, high in inputs):  # Guards contradict each other, so it never runs.
        return None
    name, width = edit.name(op).removeprefix("arith."), edit.width(op.operands[0])
    if len(inputs) == 1:
        exact = _cast(name, inputs[0], width)
    else:
        exact = _binary(name, inputs[0], inputs[1], width)
    return exact if exact and contains(full_range(op.result), exact) else None


def _cast(name: str, operand: Interval, width: int) -> Interval | None:
    if name in ("extui", "index_castui"):
        return operand if operand[0] >= 0 else (0, (1 << width) - 1)
    return operand if name in ("index_cast", "extsi", "trunci") else None


def _binary(name: str, left: Interval, right: Interval, width: int) -> Interval | None:
    (a, b), (c, d) = left, right
    if name == "addi":
        return a + c, b + d
    if name == "subi":
        return a - d, b - c
    if name == "muli":
        return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
    if name == "minsi":
        return min(a, c), min(b, d)
    if name == "maxsi":
        return max(a, c), max(b, d)
    if name == "select":
        return min(a, c), max(b, d)
    if name == "andi" and c >= 0:
        return 0, d
    if name == "shrsi" and 0 <= c == d < width:
        return a >> c, b >> c
    if name == "shli" and 0 <= c == d < width:
        return a << c, b << c
    if c > 0 and (name == "floordivsi" or (name == "divui" and a >= 0)):
        return min(a // c, a // d), max(b // c, b // d)
    if c > 0 and name in ("remsi", "remui") and a >= 0:
        return 0, d - 1
    return None


def estimate(value: ir.Value, given: Mapping[ir.Value, Interval]) -> Interval:
    """An integer's interval, from the nearest ops that compute it and the `given` intervals.

    It ignores guards, so it can be used on a kernel that is still being traced.
    """
    known: dict[ir.Value, Interval] = dict(given)

    def find(value: ir.Value, depth: int) -> Interval:
        if value not in known:
            known[value] = compute(value, depth) or full_range(value)
        return known[value]

    def compute(value: ir.Value, depth: int) -> Interval | None:
        op, name = edit.defining_op(value), edit.producer(value)
        if (number := edit.constant_of(value)) is not None:
            return number, number
        if name == "memref.dim":
            return EXTENT
        if op and depth < _MOST_DEPTH and (inputs := integer_inputs(op)):
            return of_result(op, [find(each, depth + 1) for each in inputs])
        return COORDINATES.get(name)

    return find(value, 0)
