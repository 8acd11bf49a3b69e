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
from playground.ir import attributes, edit

# A list of steps, each [name, *operands]. An operand of an arithmetic op is the index of a step.
# The steps "signed" and "unsigned" read a step's low bits as a number: [name, index, bits].
Formula = list[list[Any]]

_ARITHMETIC = "addi subi muli floordivsi andi shli shrsi minsi maxsi index_cast extsi extui trunci"
_LAUNCH_SHAPE = ("gpu.block_dim", "gpu.grid_dim")
_KNOWN_AT_LAUNCH = {"arith.constant", "memref.dim", *_LAUNCH_SHAPE}
_KNOWN_AT_LAUNCH |= {f"arith.{name}" for name in _ARITHMETIC.split()}
# The low bits of what these give depend on the high bits of their operands.
_READ_HIGH_BITS = {"divide", "arith.shrsi", "arith.minsi", "arith.maxsi"}


def hoist(value: ir.Value, entry: ir.Block) -> ir.Value:
    """Compute `value` again at the insertion point, from the kernel's arguments alone."""
    copies: dict[ir.Value, ir.Value] = {}
    for each in edit.post_order(value, edit.operands_of):
        op = edit.defining_op(each)
        if op and edit.name(op) in _KNOWN_AT_LAUNCH:
            copy = edit.clone(op, copies)
            if edit.name(op) == "arith.floordivsi":  # It is checked where the kernel has it.
                attributes.SAFE.set(copy)
        elif op or edit.defining_block(each) != entry:
            raise CompileError(
                "the shape of shared memory must be known at launch",
                "build it from constants, integer arguments, array sizes and pg.block_dim(), "
                "with + - * // min and max",
            )
    return copies.get(value, value)


def formula(value: ir.Value) -> Formula:
    """The steps that compute a hoisted value. The last one is the value itself."""
    steps: Formula = []
    positions: dict[ir.Value, int] = {}

    def inputs(value: ir.Value) -> list[ir.Value]:
        return [] if edit.producer(value) == "memref.dim" else edit.operands_of(value)

    for each in edit.post_order(value, inputs):
        steps.append(_step(each, positions))
        if edit.width(each) < 64 or edit.is_argument(each):
            steps.append(["signed", len(steps) - 1, edit.width(each)])
        positions[each] = len(steps) - 1
    return steps


def _step(value: ir.Value, positions: dict[ir.Value, int]) -> list[object]:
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
    if name == "arith.extui":
        return ["unsigned", positions[op.operands[0]], edit.width(op.operands[0])]
    if name == "arith.floordivsi":
        name = "divide"
    return [name, *(positions[operand] for operand in op.operands)]


def evaluate(
    steps: Formula, arguments: Sequence[Any], grid: Sequence[int], block: Sequence[int]
) -> int:
    """The value of a formula for one launch. Each argument is a number or an array.

    It is what the kernel computes, unless an i64 overflows. Then it is too large, or too far below
    zero, for any launch to accept.
    """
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
        elif name in ("signed", "unsigned"):
            number, bits = results[operands[0]], operands[1]
            least = -(1 << bits - 1) if name == "signed" else 0
            result = (number - least) % (1 << bits) + least
        else:
            numbers = [results[index] for index in operands]
            overflowed = [number for number in numbers if not -(2**63) <= number < 2**63]
            if overflowed and name in _READ_HIGH_BITS:
                return overflowed[0]
            if name == "divide":  # `expand-division` divides by 1 in place of 0.
                result = numbers[0] // (numbers[1] or 1)
            else:
                result = integers.without_overflow(name, *numbers)
        results.append(result)
    return results[-1]
