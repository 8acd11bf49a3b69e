"""A tile cut into parts of a few columns each, which are computed and stored one after another.

A matmul's *epilogue* is the elementwise work between its last dot and its store. Done on the whole
tile, that needs registers and shared memory for whole tiles of residuals and results, beside the
accumulators. Done part by part, it needs room for a part or two.
"""

from __future__ import annotations

from collections.abc import Iterator

from mlir import ir
from mlir.dialects import arith, vector

from playground.backends.nvidia.tiles import layouts, tensors, tile_ir
from playground.backends.nvidia.tiles.layouts import Layout, log2
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.constants import constant

_MOST_BYTES_AHEAD = 160  # In each thread's registers: two residuals' parts, and a bias's.


def can_cut(tile: ir.Value, width: int) -> bool:
    """Whether every thread holds a share of every part, so that cutting moves no data."""
    registers = tile_ir.layout_of(tile).registers
    return all(bit in registers for bit in range(log2(width), log2(edit.shape(tile)[-1])))


def elements_of(op: vector.ExtractStridedSliceOp) -> list[int]:
    """The elements of the whole tile that thread 0 holds of this part."""
    width, columns = edit.shape(op.result)[-1], edit.shape(op.source)[-1]
    first = edit.ints_attr(op, "offsets")[-1]
    return [k // width * columns + first + k % width for k in tile_ir.own_layout(op).elements]


class Epilogue:
    """The ops that serve only to compute a stored tile, and can be done for one part at a time."""

    def __init__(self, store: tile_ir.Transfer, width: int, machine: Machine) -> None:
        self.tile = tile_ir.skip_reshapes(store.operands[0])
        self.width, self.machine = width, machine
        self.columns = edit.shape(self.tile)[-1]
        self.ops: list[ir.OpView] = []
        self.reshapes, stored = [], store.operands[0]
        while stored != self.tile and len(edit.users(stored)) == 1:
            self.reshapes.append(edit.owner_op(stored))
            stored = stored.owner.operands[0]
        members = {op.operation for op in (store, *self.reshapes)}
        for op in reversed(list(store.operation.block)) if width < self.columns else ():
            if (
                op.operation not in members
                and len(op.results) == 1
                and (users := edit.users(op.result))
            ):
                if all(user.operation in members for user in users) and self._can_narrow(op):
                    members.add(op.operation)
                    self.ops.insert(0, op)

    def _is_wide(self, value: ir.Value) -> bool:
        return tile_ir.shape_of(value)[-1:] == (self.columns,)

    def _can_narrow(self, op: ir.OpView) -> bool:
        if not self._is_wide(op.result):
            return False
        if edit.name(op) == tile_ir.READ:
            return self._can_load_later(op)
        if not can_cut(op.result, self.width):
            return False
        if edit.name(op) == "vector.shape_cast":
            source = op.operands[0]
            if self._is_wide(source) and edit.producer(source) == tile_ir.READ:
                is_own = (
                    edit.users(source) == [op]
                    and source.owner.operation.block == op.operation.block
                )
                if is_own and self._can_load_later(source.owner):
                    return True
            return self._is_wide(source) and can_cut(source, self.width)
        if edit.name(op) == "arith.constant":
            return edit.number_of(op.result) is not None
        return tile_ir.is_elementwise(op) or edit.name(op) == "vector.broadcast"

    def _can_load_later(self, read: ir.OpView) -> bool:
        others = tensors.other_accesses(read, tile_ir.kernel_around(read), self.machine)
        return tensors.is_global(read) and not any(map(tensors.writes, others))

    def parts(self) -> Iterator[ir.Value]:
        """Build each part in turn. Its loads start one part ahead, if registers allow."""
        ahead: dict[ir.Value, ir.Value] = {}
        for first in range(0, self.columns, self.width):
            made = ahead or self._loads(first)
            nbytes = sum(map(tile_ir.fragment_bytes, made))
            has_room = nbytes <= _MOST_BYTES_AHEAD and first + self.width < self.columns
            ahead = self._loads(first + self.width) if has_room else {}
            for op in self.ops:
                if op.result not in made:
                    with op.location:
                        made[op.result] = self._narrowed(op, first, made)
            yield self._part_of(self.tile, first, made)

    def erase(self) -> None:
        """Once the store is erased, erase the ops on whole tiles that only it needed."""
        for op in (*self.reshapes, *reversed(self.ops)):
            op.erase()

    def _type(self, tile: ir.Value) -> ir.VectorType:
        return ir.VectorType.get([*edit.shape(tile)[:-1], self.width], edit.element_type(tile))

    def _layout(self, tile: ir.Value) -> Layout:
        return tile_ir.layout_of(tile).dropping(range(log2(self.width), log2(self.columns)))

    def _loads(self, first: int) -> dict[ir.Value, ir.Value]:
        made = {}
        for op in self.ops:
            if isinstance(op, vector.TransferReadOp):
                *corner, column = op.indices
                type_, layout = self._type(op.result), self._layout(op.result)
                if not can_cut(op.result, self.width):  # A change of layout follows this load.
                    warps = attributes.WARPS.of(tile_ir.kernel_around(op))
                    vector_width = tensors.vector_width(op, self.machine)
                    layout = layouts.coalesced(type_.shape, warps, vector_width)
                with op.location:
                    corner.append(arith.addi(column, constant(first, column.type)))
                    part = edit.copy_op(op, [op.base, *corner, op.padding], [type_]).result
                made[op.result] = tile_ir.with_layout(part, layout)
        return made

    def _narrowed(self, op: ir.OpView, first: int, made: dict[ir.Value, ir.Value]) -> ir.Value:
        type_ = self._type(op.result)
        if edit.name(op) == "arith.constant":
            splat = ir.DenseElementsAttr(op.attributes["value"]).get_splat_value()
            part = edit.constant_from(type_, ir.DenseElementsAttr.get_splat(type_, splat))
        else:
            operands = [self._part_of(operand, first, made) for operand in op.operands]
            part = edit.copy_op(op, operands, [type_]).result
        return tile_ir.with_layout(part, self._layout(op.result))

    def _part_of(self, value: ir.Value, first: int, made: dict[ir.Value, ir.Value]) -> ir.Value:
        if not self._is_wide(value) or self.width == self.columns:
            return value
        if value not in made:
            type_ = self._type(value)
            offsets, strides = [0] * (type_.rank - 1) + [first], [1] * type_.rank
            part = vector.extract_strided_slice(type_, value, offsets, type_.shape, strides)
            made[value] = tile_ir.with_layout(part, self._layout(value))
        return made[value]
