"""Values known at launch: integer arithmetic on arguments, array sizes and the launch's shape.

The size of a shared buffer must be one, because the host reserves that memory before any thread
starts. `formula` writes such a value down for the host, and `evaluate` works it out there.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from mlir import ir

from playground.errors import CompileError

# [name, *operands] for an operation, where an operand is the index of an earlier step.
Formula = list[list[Any]]

_OPERATIONS: dict[str, Callable[..., int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": lambda a, b: a // b if b else 0,
    "arith.andi": operator.and_,
    "arith.shli": lambda a, b: a << min(max(b, 0), 64),
    "arith.shrsi": lambda a, b: a >> max(b, 0),
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.index_cast": int,
    "arith.extsi": int,
    "arith.extui": int,
}
_LEAVES = ("arith.constant", "gpu.block_dim", "gpu.grid_dim", "memref.dim")


def hoist(value: ir.Value, entry: ir.Block, done: dict[ir.Value, ir.Value] | None = None) -> Any:
    """Compute `value` again at the insertion point, from the kernel's arguments alone."""
    done = {} if done is None else done
    op = value.owner
    if isinstance(op, ir.Block) and op == entry:
        return value
    if isinstance(op, ir.Block) or op.operation.name not in (*_OPERATIONS, *_LEAVES):
        raise CompileError(
            "the shape of shared memory must be known at launch",
            "build it from constants, integer arguments, array sizes and pg.block_dim(), "
            "with + - * // min and max",
        )
    if value not in done:
        operands = [hoist(operand, entry, done) for operand in op.operands]
        copy = op.operation.clone()
        for position, operand in enumerate(operands):
            copy.operands[position] = operand
        done[value] = copy.result
    return done[value]


def formula(value: ir.Value) -> Formula:
    """The steps that compute a hoisted value. The last one is the value itself."""
    steps: Formula = []
    seen: dict[ir.Value, int] = {}

    def visit(value: ir.Value) -> int:
        if value not in seen:
            steps.append(describe(value))
            seen[value] = len(steps) - 1
        return seen[value]

    def describe(value: ir.Value) -> list[Any]:
        op = value.owner
        if isinstance(op, ir.Block):
            return ["argument", ir.BlockArgument(value).arg_number]
        name = op.operation.name
        if name == "arith.constant":
            return ["constant", op.attributes["value"].value]
        if name == "memref.dim":
            axis = op.operands[1].owner.attributes["value"].value
            return ["size", ir.BlockArgument(op.operands[0]).arg_number, axis]
        if name in ("gpu.block_dim", "gpu.grid_dim"):
            return [name, "xyz".index(str(op.attributes["dimension"])[-2])]
        return [name, *map(visit, op.operands)]

    visit(value)
    return steps


def evaluate(
    steps: Formula, arguments: list[Any], grid: tuple[int, ...], block: tuple[int, ...]
) -> int:
    results: list[int] = []
    for name, *operands in steps:
        if name == "constant":
            result = operands[0]
        elif name == "argument":
            result = int(arguments[operands[0]])
        elif name == "size":
            result = arguments[operands[0]].shape[operands[1]]
        elif name in ("gpu.block_dim", "gpu.grid_dim"):
            result = (block if name == "gpu.block_dim" else grid)[operands[0]]
        else:
            result = _OPERATIONS[name](*(results[index] for index in operands))
        results.append(result)
    return results[-1]
