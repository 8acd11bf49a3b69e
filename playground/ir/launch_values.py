"""Values known at launch: integer arithmetic on arguments, array sizes and the launch's shape.

The size of a shared buffer must be one, because the host reserves that memory before any thread
starts. `formula` writes such a value down for the host, and `evaluate` works it out there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir

from playground import integers
from playground.errors import CompileError
from playground.ir import edit

# A list of steps, each [name, *operands]. An operand of an arithmetic op is the index of a step.
Formula = list[list[Any]]

_ARITHMETIC = "addi subi muli floordivsi andi shli shrsi minsi maxsi index_cast extsi extui"
_LAUNCH_SHAPE = ("gpu.block_dim", "gpu.grid_dim")
_KNOWN_AT_LAUNCH = {"arith.constant", "memref.dim", *_LAUNCH_SHAPE}
_KNOWN_AT_LAUNCH |= {f"arith.{name}" for name in _ARITHMETIC.split()}


def hoist(
    value: ir.Value, entry: ir.Block, done: dict[ir.Value, ir.Value] | None = None
) -> ir.Value:
    """Compute `value` again at the insertion point, from the kernel's arguments alone."""
    done = {} if done is None else done
    op = value.owner
    if isinstance(op, ir.Block) and op == entry:
        return value
    if isinstance(op, ir.Block) or edit.name(op) not in _KNOWN_AT_LAUNCH:
        raise CompileError(
            "the shape of shared memory must be known at launch",
            "build it from constants, integer arguments, array sizes and pg.block_dim(), "
            "with + - * // min and max",
        )
    if value not in done:
        for operand in op.operands:
            hoist(operand, entry, done)
        edit.clone(op, done)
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

    def describe(value: ir.Value) -> list[object]:
        op = edit.defining_op(value)
        if op is None:
            return ["argument", ir.BlockArgument(value).arg_number]
        name = edit.name(op)
        if name == "arith.constant":
            return ["constant", edit.constant_of(value)]
        if name == "memref.dim":
            array, axis = op.operands
            return ["size", ir.BlockArgument(array).arg_number, edit.constant_of(axis)]
        if name in _LAUNCH_SHAPE:
            return [name, "xyz".index(edit.axis_of(op))]
        return [name, *map(visit, op.operands)]

    visit(value)
    return steps


def evaluate(
    steps: Formula, arguments: Sequence[Any], grid: Sequence[int], block: Sequence[int]
) -> int:
    """The value of a formula for one launch. Each argument is a number or an array."""
    results: list[int] = []
    for name, *operands in steps:
        if name == "constant":
            result = operands[0]
        elif name == "argument":
            result = int(arguments[operands[0]])
        elif name == "size":
            result = arguments[operands[0]].shape[operands[1]]
        elif name in _LAUNCH_SHAPE:
            result = (block if name == "gpu.block_dim" else grid)[operands[0]]
        else:
            result = integers.without_overflow(name, *(results[index] for index in operands))
        results.append(result)
    return results[-1]
