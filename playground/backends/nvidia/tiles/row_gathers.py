"""Gathers from global memory whose elements come in runs of 16 bytes, as rows of a matrix do.

    pg.gather(x, (rows[:, None], k * 32 + pg.arange(32)))

One instruction can then move a run, and a ring can be filled with `cp.async`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref, scf

from playground import limits
from playground.backends.alignment import Rows
from playground.backends.nvidia.thread_ir import Int, all_of, is_leader, when
from playground.backends.nvidia.tiles import fragments, global_access, tensors, tile_ir
from playground.backends.nvidia.tiles.layouts import Layout
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.shared_access import Addresses
from playground.ir import edit
from playground.ir.constants import constant
from playground.ir.divisibility import multiple_of
from playground.ir.locations import tensor_name

_CASTS = ("arith.index_cast", "arith.extsi", "arith.extui", "arith.trunci")
_ELEMENT = "builtin.unrealized_conversion_cast"
_REPEATS = ("vector.broadcast", "vector.shape_cast")
_PARTS = {*_CASTS, _ELEMENT, "arith.constant", "memref.load", "scf.if", "scf.yield"}


def load_in(op: ir.OpView) -> memref.LoadOp | None:
    """The load of a `pg.each` region that is a gather from global memory, and nothing else."""
    inside = edit.walk(op) if tile_ir.is_each(op) and len(op.results) == 1 else []
    loads = [each for each in inside if isinstance(each, memref.LoadOp)]
    if len(loads) != 1 or not {edit.name(each) for each in inside} <= _PARTS:
        return None
    return loads[0] if tensors.is_global(loads[0]) else None


@dataclass(frozen=True)
class RowGather:
    """A gather in which each `width` elements along the tile's last axis are an aligned run."""

    region: ir.OpView
    load: memref.LoadOp
    test: scf.IfOp | None  # The branch on its mask.
    width: int

    @classmethod
    def of(cls, region: ir.OpView, machine: Machine) -> RowGather | None:
        """The gather that a `pg.each` region is, if it is of this kind and fills with 0."""
        if not (load := load_in(region)):
            return None
        width = limits.VECTOR_BYTES // tile_ir.itemsize_of(load.result)
        given, test = edit.terminator(edit.body(region)).operands[0].owner.operands[0], None
        if isinstance(branch := edit.defining_op(given), scf.IfOp) and edit.parent(load) == branch:
            test = branch
            given, fill = (edit.terminator(side).operands[0] for side in edit.blocks(test))
            if not tile_ir.is_zero_bits(fill):
                return None
        whole = Rows.ALIGNED | Rows.WHOLE in tensors.rows_of(load.memref, machine)
        if given != load.result or not whole or tile_ir.own_shape(region)[-1] < width:
            return None
        runs, (*outer, last) = _Runs(width, machine), load.indices
        if not all(map(runs.is_even, outer if test is None else [*outer, test.condition])):
            return None
        return cls(region, load, test, width) if runs.counts_up(last) else None

    def suits(self, layout: Layout) -> bool:
        """Whether each thread holds whole runs."""
        return 1 << layout.contiguous_bits >= self.width


@dataclass(frozen=True)
class _Runs:
    """Tells how a tile, or an element of one in a region, varies within each aligned run."""

    width: int
    machine: Machine

    def _origin(self, value: ir.Value) -> ir.Value:
        """The value before any op that leaves its runs as they are."""
        while (name := edit.producer(value)) in (*_CASTS, _ELEMENT, *_REPEATS):
            source = value.owner.operands[0]
            if name in _CASTS and edit.width(value) < 8:
                break
            if name in _REPEATS and tile_ir.is_tile(source):
                if edit.shape(source)[-1] != edit.shape(value)[-1]:
                    break
            value = source
        return value

    def is_even(self, value: ir.Value) -> bool:
        """Whether it is the same throughout each run."""
        value = self._origin(value)
        op, name = edit.owner_op(value), edit.producer(value)
        if name in _CASTS:
            return self.is_even(op.operands[0])
        if not tile_ir.is_tile(value) or edit.number_of(value) is not None:
            return True
        if name == "vector.broadcast":  # Its operand has one element along the last axis.
            return True
        if name == "arith.cmpi" and edit.predicate_of(op) in ("slt", "ult", "sge", "uge"):
            if self.counts_up(op.operands[0]) and self._is_multiple(op.operands[1]):
                return True
        is_computed = name.startswith("arith.") and name != "arith.constant"
        return is_computed and all(map(self.is_even, op.operands))

    def counts_up(self, value: ir.Value) -> bool:
        """Whether each run starts from a multiple of its width, and goes up in steps of 1."""
        value = self._origin(value)
        if edit.producer(value) != "arith.addi":
            return edit.producer(value) == "vector.step"
        a, b = value.owner.operands
        return any(self.counts_up(x) and self._is_multiple(y) for x, y in ((a, b), (b, a)))

    def _is_multiple(self, value: ir.Value) -> bool:
        """Whether all its elements are one multiple of the width."""
        value = self._origin(value)
        if tile_ir.is_tile(value):
            number = edit.number_of(value)
            return number is not None and number % self.width == 0
        if edit.producer(value) == "memref.dim":
            tensor, axis = value.owner.operands
            whole = Rows.WHOLE in tensors.rows_of(tensor, self.machine)
            fits = self.width * tile_ir.itemsize_of(tensor) <= limits.VECTOR_BYTES
            return whole and fits and edit.constant_of(axis) == edit.rank(tensor) - 1
        return multiple_of(value) >= self.width


class GatheredTile:
    """One thread's runs of a `RowGather`. `inputs` has the fragment of each tile that it reads."""

    def __init__(
        self, gather: RowGather, layout: Layout, inputs: Mapping[ir.Value, ir.Value]
    ) -> None:
        self._gather, self._layout, self._inputs = gather, layout, inputs
        self._name = tensor_name(gather.load, gather.load.memref)

    def _runs(self) -> Iterator[tuple[int, ir.Value, Int]]:
        """Each run's first element, its address, and whether to read it."""
        region, load, test = self._gather.region, self._gather.load, self._gather.test
        masks = [] if test is None else list(test.operands)
        sizes, strides = global_access.sizes_and_strides(load.memref)
        casts, scalars = tile_ir.each_inputs(region), edit.find(region, {*_CASTS, "arith.constant"})
        numbers = {cast.result: fragments.unpack(self._inputs[cast.operands[0]]) for cast in casts}
        for k in range(0, len(self._layout.elements), self._gather.width):
            mapping = {element: own[k] for element, own in numbers.items()}
            for op in scalars:
                edit.clone(op, mapping)
            indices = [Int(edit.as_i64(mapping.get(each, each))) for each in load.indices]
            inside = all_of([x.compare("ult", n) for x, n in zip(indices, sizes, strict=True)])
            wanted = [Int(mapping.get(mask, mask)) for mask in masks]
            with when(all_of([*wanted, inside.compare("eq", 0)])):
                edit.clone(load, mapping)  # Its check fails, and reports the index.
            address = tile_ir.pointer_to(load.memref)
            for index, stride in zip(indices, strides, strict=True):
                address = edit.offset_pointer(address, (index * stride).value, load.result.type)
            yield self._layout.elements[k], address, all_of([*wanted, inside])

    def load(self) -> ir.Value:
        element, width = self._gather.load.result.type, self._gather.width
        zeros, numbers = constant(0, fragments.vector_type(width, element)), []
        for _, address, inside in self._runs():
            numbers += fragments.unpack(global_access.load_if(inside, address, zeros, self._name))
        return fragments.pack(numbers)

    def copy_async(self, target: Addresses) -> None:
        with when(is_leader(self._layout.replicas)):
            for element, address, inside in self._runs():
                nbytes = inside.select(Int.of(limits.VECTOR_BYTES), 0)
                global_access.start_copy(target.of(element), address, nbytes, self._name)
