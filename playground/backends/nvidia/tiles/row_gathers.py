"""Gathers from global memory whose elements come in runs of 16 bytes, as rows of a matrix do.

    pg.gather(x, (rows[:, None], k * 32 + pg.arange(32)))

One instruction can then move a run, and a ring can be filled with `cp.async`.
"""

from __future__ import annotations

import enum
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
        others = outer if test is None else [*outer, test.condition]
        if runs.of(last) is _Run.COUNTING and all(runs.of(each).is_even for each in others):
            return cls(region, load, test, width)
        return None

    def suits(self, layout: Layout) -> bool:
        """Whether each thread holds whole runs."""
        return 1 << layout.contiguous_bits >= self.width


class _Run(enum.Enum):
    """How a tile, or an element of one in a region, varies within each aligned run."""

    MULTIPLE = enum.auto()  # All its elements are one multiple of the run's width.
    EVEN = enum.auto()  # It is the same throughout each run.
    COUNTING = enum.auto()  # Each run starts from a multiple of its width, and goes up by 1.
    UNKNOWN = enum.auto()

    @property
    def is_even(self) -> bool:
        return self in (_Run.MULTIPLE, _Run.EVEN)


@dataclass(frozen=True)
class _Runs:
    """Works out a value's `_Run`, for runs of this width."""

    width: int
    machine: Machine

    def of(self, value: ir.Value) -> _Run:
        known: dict[ir.Value, _Run] = {}
        for each in edit.post_order(value, _inputs):
            known[each] = self._combine(each, [known[x] for x in _inputs(each)])
        return known[value]

    def _combine(self, value: ir.Value, inputs: list[_Run]) -> _Run:
        """The answer for `value`, given the answers for its `_inputs`."""
        name = edit.producer(value)
        if _keeps_runs(value):
            return inputs[0]
        if name == "arith.addi" and set(inputs) == {_Run.COUNTING, _Run.MULTIPLE}:
            return _Run.COUNTING
        if name == "arith.cmpi" and inputs == [_Run.COUNTING, _Run.MULTIPLE]:
            is_bound = edit.predicate_of(value.owner) in ("slt", "ult", "sge", "uge")
            return _Run.EVEN if is_bound else _Run.UNKNOWN
        if inputs:
            return _Run.EVEN if all(each.is_even for each in inputs) else _Run.UNKNOWN
        if not tile_ir.is_tile(value) or edit.number_of(value) is not None:
            return _Run.MULTIPLE if self._is_multiple(value) else _Run.EVEN
        if name == "vector.broadcast":  # Its operand has one element along the last axis.
            return _Run.EVEN
        return _Run.COUNTING if name == "vector.step" else _Run.UNKNOWN

    def _is_multiple(self, value: ir.Value) -> bool:
        """Whether a number, or a tile that is one constant, is a multiple of the width."""
        if (number := edit.number_of(value)) is not None:
            return number % self.width == 0
        if edit.producer(value) == "memref.dim":
            tensor, axis = value.owner.operands
            whole = Rows.WHOLE in tensors.rows_of(tensor, self.machine)
            fits = self.width * tile_ir.itemsize_of(tensor) <= limits.VECTOR_BYTES
            return whole and fits and edit.constant_of(axis) == edit.rank(tensor) - 1
        return multiple_of(value) >= self.width


def _keeps_runs(value: ir.Value) -> bool:
    """Whether the op that makes a value leaves the runs of its operand as they are."""
    name = edit.producer(value)
    if name in _REPEATS and tile_ir.is_tile(source := value.owner.operands[0]):
        return edit.shape(source)[-1] == edit.shape(value)[-1]
    return edit.width(value) >= 8 if name in _CASTS else name in (_ELEMENT, *_REPEATS)


def _inputs(value: ir.Value) -> list[ir.Value]:
    """The values on whose runs those of `value` depend."""
    name = edit.producer(value)
    is_computed = name in _CASTS or (name.startswith("arith.") and tile_ir.is_tile(value))
    return edit.operands_of(value) if is_computed or _keeps_runs(value) else []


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
