"""What can be known of a tile's place in global memory: its array, and how it is aligned."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground import limits
from playground.backends.alignment import Rows
from playground.backends.nvidia.tiles import tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import Transfer
from playground.ir import edit
from playground.passes.insert_checks import MEMREF_OPERAND, dropped_axes

_LARGE = 1 << 30
_ATOMICS = ("memref.atomic_rmw", "memref.generic_atomic_rmw")
_WRITES = (tile_ir.WRITE, "memref.store", *_ATOMICS)
ACCESSES = (tile_ir.READ, "memref.load", *_WRITES)


def multiple_of(number: ir.Value | int, depth: int = 12) -> int:
    """A power of two that surely divides an integer."""
    known = number if isinstance(number, int) else edit.constant_of(number)
    if known is not None:
        return min(known & -known or _LARGE, _LARGE)
    assert not isinstance(number, int)
    name, op = edit.producer(number), number.owner
    if not name and edit.name(op.owner) == "scf.for" and number == op.arguments[0]:
        return min(multiple_of(op.owner.operands[k], depth) for k in (0, 2))
    if not name.startswith("arith.") or not depth:
        return 1
    parts = [multiple_of(operand, depth - 1) for operand in op.operands]
    if name == "arith.muli":
        return min(parts[0] * parts[1], _LARGE)
    if name == "arith.shli":
        return min(parts[0] << min(max(edit.constant_of(op.operands[1]) or 0, 0), 30), _LARGE)
    keeps = ("addi", "subi", "select", "minsi", "maxsi", "index_cast", "extsi", "extui", "trunci")
    return min(parts[-2:]) if name[6:] in keeps else 1


def slot_of(tensor: ir.Value) -> int | None:
    """The argument that a tensor is a view of, unless a branch or a raw address hides that."""
    while edit.producer(tensor) in ("memref.subview", "memref.cast"):
        tensor = tensor.owner.operands[0]
    return ir.BlockArgument(tensor).arg_number if edit.is_argument(tensor) else None


def memory_of(op: ir.OpView) -> ir.Value:
    name = edit.name(op)
    return op.base if name in (tile_ir.READ, tile_ir.WRITE) else op.operands[MEMREF_OPERAND[name]]


def writes(op: ir.OpView) -> bool:
    return edit.name(op) in _WRITES


def is_atomic(op: ir.OpView) -> bool:
    return edit.name(op) in _ATOMICS


def is_exchange(op: ir.OpView) -> bool:
    return bool(op.attributes["kind"].value == arith.AtomicRMWKind.assign)


def is_global(op: ir.OpView) -> bool:
    return edit.producer(memory_of(op)) != "memref.alloc"


def may_alias(a: ir.Value, b: ir.Value, machine: Machine) -> bool:
    slots = slot_of(a), slot_of(b)
    return machine.overlapping or None in slots or slots[0] == slots[1]


def other_accesses(op: ir.OpView, scope: ir.OpView, machine: Machine) -> list[ir.OpView]:
    """The other ops in `scope` that may touch the same array as this one."""
    found = (each for each in edit.find(scope, ACCESSES) if each != op and is_global(each))
    return [each for each in found if may_alias(memory_of(op), memory_of(each), machine)]


def starts_on_tiles(op: ir.OpView) -> bool:
    """Whether a load or a store has no offset, so that any two of its tiles are equal or apart."""
    tile, _, corner = Transfer.of(op)
    return all(multiple_of(k) >= size for k, size in zip(corner, tile.type.shape, strict=True))


def _parts(subview: ir.OpView, part: str) -> list[ir.Value | int]:
    values, marker = iter(getattr(subview, part)), ir.ShapedType.get_dynamic_size()
    found = [next(values) if n == marker else n for n in subview.attributes[f"static_{part}"]]
    known = [None if isinstance(each, int) else edit.constant_of(each) for each in found]
    return [each if n is None else n for each, n in zip(found, known, strict=True)]


def _equals(part: ir.Value | int, number: int) -> bool:
    return isinstance(part, int) and part == number


@dataclass(frozen=True)
class View:
    """A view that only fixes some of an argument's indices, as `x[n]` does."""

    argument: ir.BlockArgument
    fixed: tuple[ir.Value | int | None, ...]  # For each axis of the argument; None if it is kept.

    @property
    def kept(self) -> list[int]:
        return [axis for axis, index in enumerate(self.fixed) if index is None]

    def _size_name(self, argument: ir.BlockArgument, axis: int) -> object:
        """Axes that are annotated with one `pg.Dim` have one size."""
        facts = edit.argument_facts(argument.owner.owner)[argument.arg_number]
        name = facts["pg.dims"][axis].value if "pg.dims" in facts else ""
        return name or (argument.arg_number, axis)

    def spans(self, axis: int, size: ir.Value | int) -> bool:
        """Whether `size` is that of the argument's whole axis."""
        if isinstance(size, int):
            return bool(size == self.argument.type.shape[axis])
        while edit.producer(size) == "arith.index_cast":
            size = size.owner.operands[0]
        if edit.producer(size) != "memref.dim" or not edit.is_argument(size.owner.operands[0]):
            return False
        source, index = size.owner.operands
        theirs = self._size_name(ir.BlockArgument(source), edit.constant_of(index) or 0)
        return theirs == self._size_name(self.argument, axis)


def view_of(tensor: ir.Value) -> View | None:
    if edit.is_argument(tensor):
        return View(ir.BlockArgument(tensor), (None,) * tensor.type.rank)
    op = tensor.owner
    if edit.producer(tensor) != "memref.subview" or not (view := view_of(op.operands[0])):
        return None
    fixed, dropped = list(view.fixed), dropped_axes(op)
    parts = (_parts(op, part) for part in ("offsets", "sizes", "strides"))
    for k, (axis, offset, size, step) in enumerate(zip(view.kept, *parts, strict=True)):
        if k in dropped:
            fixed[axis] = offset
        elif not (_equals(offset, 0) and _equals(step, 1) and view.spans(axis, size)):
            return None
    return View(view.argument, tuple(fixed))


def slides(tensor: ir.Value) -> bool:
    """Whether a view may cover, in one turn of a loop, a shifted part of what it did in another."""
    if view_of(tensor):
        return False
    maker = tensor.owner if edit.producer(tensor) else tensor.owner.owner
    return any(edit.name(op) in tile_ir.LOOPS for op in (maker, *tile_ir.ancestors(maker)))


def _rows_of(tensor: ir.Value, machine: Machine) -> Rows:
    if view := view_of(tensor):
        return Rows(machine.rows[view.argument.arg_number] * (view.fixed[-1] is None))
    if edit.producer(tensor) != "memref.subview":
        return Rows(0)
    op, run = tensor.owner, limits.VECTOR_BYTES // tile_ir.itemsize_of(tensor)
    dense = _equals(_parts(op, "strides")[-1], 1)
    if not dense or op.operands[0].type.rank - 1 in dropped_axes(op):
        return Rows(0)
    aligned = multiple_of(_parts(op, "offsets")[-1]) >= run
    return _rows_of(op.operands[0], machine) & Rows.ALIGNED if aligned else Rows(0)


def rows_of(op: ir.OpView, machine: Machine) -> Rows:
    """What holds for the rows of the tensor that a load or a store reaches."""
    return _rows_of(op.base, machine)


def run_of(op: ir.OpView, machine: Machine) -> int:
    """How many neighbouring elements one instruction of a load or a store can move."""
    tile, _, corner = Transfer.of(op)
    if Rows.ALIGNED not in rows_of(op, machine):
        return 1
    most = limits.VECTOR_BYTES // tile_ir.itemsize_of(tile)
    return min(most, multiple_of(corner[-1]), int(tile.type.shape[-1]))


def signals(kernel: ir.OpView) -> bool:
    """Whether the kernel looks at what an atomic returns, as blocks do that hand work on."""
    atomics = edit.find(kernel, _ATOMICS)
    regions = (next(filter(tile_ir.is_each, tile_ir.ancestors(op))) for op in atomics)
    return any(edit.is_used(result) for region in regions for result in region.results)
