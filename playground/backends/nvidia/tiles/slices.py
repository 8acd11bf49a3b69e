"""The scalar code that an address depends on, and copying it to run early or in another warp."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir

from playground.backends.nvidia.tiles import tensors, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit

# A count that is made of these alone is in proportion to the arrays, so a loop over it soon ends.
_SIZES = ("arith.", "gpu.block_id", "gpu.grid_dim", "memref.dim")
_PURE = (*_SIZES, "math.", "memref.subview", "memref.cast", "scf.if", "scf.yield")
_LARGEST_CONSTANT = 2**31


def _is_repeatable(op: ir.OpView, kernel: ir.OpView, machine: Machine) -> bool:
    """Whether the op gives the same result whenever it runs, and does nothing else."""
    if edit.name(op) == "memref.load":
        others = tensors.other_accesses(op, kernel, machine)
        return tensors.is_global(op) and not any(map(tensors.writes, others))
    return edit.name(op).startswith(_PURE) and not any(map(tile_ir.is_tile, op.results))


def _is_counter_or_argument(value: ir.Value) -> bool:
    owner = edit.name(value.owner.owner)
    return owner == "gpu.func" or (owner == "scf.for" and value == value.owner.arguments[0])


def needed_for(
    values: Iterable[ir.Value], scope: ir.OpView, machine: Machine
) -> list[ir.OpView] | None:
    """The ops within `scope` that compute the values, in order, if all of them can be repeated."""
    kernel = scope if edit.name(scope) == "gpu.func" else tile_ir.kernel_around(scope)
    inside = {op.operation: place for place, op in enumerate(edit.walk(scope))}
    needed, waiting = {}, list(values)
    while waiting:
        value = waiting.pop()
        if not edit.producer(value):
            within = value.owner.owner == scope or value.owner.owner.operation in inside
            if within and not _is_counter_or_argument(value):
                return None
        elif (place := inside.get(value.owner.operation)) is not None and place not in needed:
            needed[place] = op = value.owner
            for each in (op, *edit.walk(op)):
                if not _is_repeatable(each, kernel, machine):
                    return None
                waiting += each.operands
    return [needed[place] for place in sorted(needed)]


def is_bounded(loop: ir.OpView) -> bool:
    """Whether the sizes of the arrays and of the grid decide how long a loop runs."""
    waiting, seen = list(loop.operands)[:3], set()
    while waiting:
        seen.add(value := waiting.pop())
        name = edit.producer(value)
        if not name:
            if edit.name(value.owner.owner) != "scf.for" or value != value.owner.arguments[0]:
                return False
        elif not name.startswith(_SIZES) or abs(edit.constant_of(value) or 0) > _LARGEST_CONSTANT:
            return False
        elif name != "memref.dim":
            waiting += [operand for operand in value.owner.operands if operand not in seen]
    return edit.name(loop) == "scf.for"


def copy(op: ir.OpView, renamed: dict[ir.Value, ir.Value]) -> ir.OpView:
    """Copy an op to the insertion point, using the copies of its operands where there are any."""
    new = op.operation.clone()
    for each in (new, *(edit.walk(new) if new.regions else ())):
        for position, operand in enumerate(list(each.operands)):
            if operand in renamed:
                each.operands[position] = renamed[operand]
    renamed.update(zip(op.results, new.results, strict=True))
    return new
