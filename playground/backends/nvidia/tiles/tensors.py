"""What is known of an access to global memory: which array it reaches, and its alignment."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref

from playground import limits
from playground.backends.alignment import Rows
from playground.backends.nvidia.tiles import tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import Transfer, tile_of
from playground.ir import edit
from playground.ir.control_flow import LOOPS
from playground.ir.divisibility import multiple_of
from playground.ir.ranges import size_key
from playground.passes.insert_checks import MEMREF_OPERAND, dropped_axes

_WRITES = (tile_ir.WRITE, "memref.store", *edit.ATOMICS)
ACCESSES = (tile_ir.READ, "memref.load", *_WRITES)


def memory_of(op: ir.OpView) -> ir.Value:
    return op.base if isinstance(op, Transfer) else op.operands[MEMREF_OPERAND[edit.name(op)]]


def writes(op: ir.OpView) -> bool:
    return edit.name(op) in _WRITES


def is_global(op: ir.OpView) -> bool:
    return edit.producer(memory_of(op)) != "memref.alloc"


def may_alias(a: ir.Value, b: ir.Value, machine: Machine) -> bool:
    return machine.overlapping or edit.may_alias(a, b)


def other_accesses(op: ir.OpView, scope: ir.OpView, machine: Machine) -> list[ir.OpView]:
    """The other ops in `scope` that may touch the same array as this one."""
    found = (each for each in edit.find(scope, ACCESSES) if each != op and is_global(each))
    return [each for each in found if may_alias(memory_of(op), memory_of(each), machine)]


def starts_on_tiles(op: Transfer) -> bool:
    """Whether each index is a multiple of the tile's size, so two tiles are equal or disjoint."""
    sizes = edit.shape(tile_of(op))
    return all(multiple_of(index) >= size for index, size in zip(op.indices, sizes, strict=True))


def _parts(subview: ir.OpView, part: str) -> list[ir.Value | int]:
    """A subview's "offsets", "sizes" or "strides". Those that are constants come as ints."""
    values, dynamic = iter(getattr(subview, part)), ir.ShapedType.get_dynamic_size()
    found = [next(values) if n == dynamic else n for n in edit.ints_attr(subview, f"static_{part}")]
    known = [None if isinstance(each, int) else edit.constant_of(each) for each in found]
    return [each if n is None else n for each, n in zip(found, known, strict=True)]


@dataclass(frozen=True)
class View:
    """A view that only fixes some of an argument's indices, as `x[n]` does."""

    argument: ir.BlockArgument
    fixed: tuple[ir.Value | int | None, ...]  # For each axis of the argument; None if it is kept.

    @property
    def kept(self) -> list[int]:
        return [axis for axis, index in enumerate(self.fixed) if index is None]

    def spans(self, axis: int, size: ir.Value | int) -> bool:
        """Whether `size` is that of the argument's whole axis."""
        if isinstance(size, int):
            return size == edit.shape(self.argument)[axis]
        while edit.producer(size) == "arith.index_cast":
            size = size.owner.operands[0]
        if edit.producer(size) != "memref.dim" or not edit.is_argument(size.owner.operands[0]):
            return False
        source, index = size.owner.operands
        kernel = edit.owner_op(source)
        theirs = size_key(kernel, source, edit.constant_of(index) or 0)
        return theirs == size_key(kernel, self.argument, axis)


def view_of(tensor: ir.Value) -> View | None:
    if edit.is_argument(tensor):
        return View(ir.BlockArgument(tensor), (None,) * edit.rank(tensor))
    op = tensor.owner
    if not isinstance(op, memref.SubViewOp) or not (view := view_of(op.operands[0])):
        return None
    fixed, dropped = list(view.fixed), dropped_axes(op)
    parts = (_parts(op, part) for part in ("offsets", "sizes", "strides"))
    for k, (axis, offset, size, step) in enumerate(zip(view.kept, *parts, strict=True)):
        if k in dropped:
            fixed[axis] = offset
        elif offset != 0 or step != 1 or not view.spans(axis, size):
            return None
    return View(view.argument, tuple(fixed))


def may_slide(tensor: ir.Value) -> bool:
    """Whether a view may shift between the iterations of a loop, and so partly overlap itself."""
    maker = edit.owner_op(tensor)
    return not view_of(tensor) and (edit.name(maker) in LOOPS or tile_ir.is_in_loop(maker))


def _choices(tensor: ir.Value) -> list[ir.Value]:
    """The tensors that one may be, if it is chosen at run time, as `arrays[g]` is."""
    name = edit.producer(tensor)
    if name == "scf.if":
        position = ir.OpResult(tensor).result_number
        return [edit.terminator(side).operands[position] for side in edit.blocks(tensor.owner)]
    if name == "arith.select":
        return edit.operands_of(tensor)[1:]
    return edit.operands_of(tensor) if name == "memref.cast" else []


def rows_of(tensor: ir.Value, machine: Machine) -> Rows:
    """What is known of a tensor's rows, given what the launch has found out about its argument."""
    if view := view_of(tensor):
        rows = Rows(machine.rows[view.argument.arg_number]) if view.fixed[-1] is None else Rows(0)
        return rows if all(index is None for index in view.fixed[-2:]) else rows & Rows.BEST
    if choices := _choices(tensor):
        return functools.reduce(operator.and_, (rows_of(each, machine) for each in choices))
    if not isinstance(op := tensor.owner, memref.SubViewOp):
        return Rows(0)
    if _parts(op, "strides")[-1] != 1 or edit.rank(op.source) - 1 in dropped_axes(op):
        return Rows(0)
    if multiple_of(_parts(op, "offsets")[-1]) * tile_ir.itemsize_of(tensor) < limits.VECTOR_BYTES:
        return Rows(0)
    return rows_of(op.source, machine) & Rows.ALIGNED


def vector_width(op: Transfer, machine: Machine) -> int:
    """How many neighbouring elements one instruction of a load or a store can move."""
    if Rows.ALIGNED not in rows_of(op.base, machine):
        return 1
    most = limits.VECTOR_BYTES // tile_ir.itemsize_of(op.base)
    return min(most, multiple_of(list(op.indices)[-1]), edit.shape(tile_of(op))[-1])


def is_fully_vectorized(op: Transfer, machine: Machine) -> bool:
    """Whether each instruction can move all 16 bytes, as cp.async and TMA need."""
    return vector_width(op, machine) * tile_ir.itemsize_of(op.base) == limits.VECTOR_BYTES


def uses_atomic_results(scope: ir.OpView) -> bool:
    """Whether a kernel or a loop reads what an atomic returns, as blocks do to synchronize."""
    atomics = edit.find(scope, edit.ATOMICS)
    regions = (next(filter(tile_ir.is_each, tile_ir.ancestors(op))) for op in atomics)
    return any(edit.is_used(result) for region in regions for result in region.results)
