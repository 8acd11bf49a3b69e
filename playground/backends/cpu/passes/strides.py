"""How each value differs between the lanes of a gang.

A value's *stride* is what it gains from one lane to the next. Stride 0 is the same in every lane,
and needs only a scalar. A thread id has stride 1, so `x[i]` has the stride of one element, and is
one vector load. Only the lanes that are running count.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable

from mlir import ir

from playground.backends.cpu.gangs import GangShape
from playground.ir import attributes, edit
from playground.language import hooks


class Unknown(enum.Enum):
    AT_RUN_TIME = enum.auto()  # There is a stride, but it is not a compile-time number.
    VARYING = enum.auto()  # There is no pattern.


Stride = int | Unknown
VARYING = Unknown.VARYING
# Keeps a gang's values from wrapping all the way round even a 32-bit integer.
LARGEST_STRIDE = 2**24
THREAD_X, LANE = "nvvm.read.ptx.sreg.tid.x", "nvvm.read.ptx.sreg.laneid"
_ONE_PER_LANE = (*edit.LLVM_ATOMICS, "nvvm.shfl.sync")


class Strides:
    """The stride of each value in a kernel, found by iterating to a fixed point."""

    def __init__(self, kernel: ir.OpView, shape: GangShape) -> None:
        self._tile = shape.order == "tile"
        self._counts_lanes = LANE if self._tile else THREAD_X
        self._known: dict[ir.Value, Stride] = {}
        # A stride can change only to VARYING, so this ends.
        self._changed = shape.lanes > 1
        while self._changed:
            self._changed = False
            self._block(edit.body(kernel))

    def __getitem__(self, value: ir.Value) -> Stride:
        return self._known.get(value, 0)

    def _carry(self, targets: Iterable[ir.Value], sources: Iterable[ir.Value]) -> None:
        """Merge each source's stride into that of a target which it can flow to."""
        for target, source in zip(targets, sources, strict=True):
            new = self[source] if isinstance(self[source], int) else VARYING
            old = self._known.setdefault(target, new)
            if old not in (new, VARYING):
                self._known[target], self._changed = VARYING, True

    def _block(self, block: ir.Block) -> None:
        for op in block:
            if op.regions:
                diverges = self._structured(op)
                if diverges:
                    self._known.update(dict.fromkeys(op.results, VARYING))
            elif op.results:
                stride = self._simple(op)
                if isinstance(stride, int) and abs(stride) >= LARGEST_STRIDE:
                    stride = VARYING
                self._known.update(dict.fromkeys(op.results, stride))

    def _structured(self, op: ir.OpView) -> bool:
        """Visit a branch or a loop, and return whether lanes diverge in it."""
        name, blocks, operands = edit.name(op), edit.blocks(op), list(op.operands)
        ends = [list(edit.terminator(block).operands) for block in blocks]
        if name == "scf.if":
            for block, end in zip(blocks, ends, strict=True):
                self._block(block)
                self._carry(op.results, end)
            return self[operands[0]] != 0
        if name == "scf.for":
            counter, *carried = blocks[0].arguments
            self._known[counter] = self[operands[0]] if self[operands[2]] == 0 else VARYING
            self._carry(carried, operands[3:])
            self._block(blocks[0])
            self._carry(carried, ends[0])
            self._carry(op.results, carried)
            return any(self[bound] != 0 for bound in operands[:3])
        self._carry(blocks[0].arguments, operands)
        self._block(blocks[0])
        self._carry(blocks[1].arguments, ends[0][1:])
        self._block(blocks[1])
        self._carry(blocks[0].arguments, ends[1])
        self._carry(op.results, blocks[1].arguments)
        return self[ends[0][0]] != 0

    def _simple(self, op: ir.OpView) -> Stride:
        name, operands = edit.name(op), list(op.operands)
        strides = [self[operand] for operand in operands]
        if name == self._counts_lanes:
            return 1
        if hooks.called(op) == hooks.WHO:
            return 0 if self._tile else 1
        if name == "llvm.alloca":
            return edit.size_of(edit.type_attr(op, "elem_type"))
        if name in _ONE_PER_LANE and (not self._tile or attributes.PER_LANE.is_on(op)):
            return VARYING
        if name in ("nvvm.vote.sync", "gpu.subgroup_reduce") or set(strides) <= {0}:
            return 0
        if VARYING in strides or not _is_wide(op.results[0].type):
            return VARYING
        if name in ("arith.addi", "arith.subi"):
            return _sum(strides[0], _times(strides[1], 1 if name == "arith.addi" else -1))
        if name == "arith.muli" and 0 in strides:
            if strides[0] == 0:
                return _times(strides[1], edit.constant_of(operands[0]))
            return _times(strides[0], edit.constant_of(operands[1]))
        if name == "arith.shli" and 0 <= (count := edit.constant_of(operands[1]) or -1) < 32:
            return _times(strides[0], 1 << count)
        if name == "llvm.getelementptr" and len(edit.ints_attr(op, "rawConstantIndices")) == 1:
            element = edit.type_attr(op, "elem_type")
            if isinstance(element, ir.IntegerType | ir.FloatType | ir.VectorType):
                if all(index.type == edit.integer_type() for index in operands[1:]):
                    index_stride = strides[1] if len(strides) > 1 else 0
                    return _sum(strides[0], _times(index_stride, edit.size_of(element)))
        if name in ("arith.trunci", "llvm.ptrtoint") and isinstance(strides[0], int):
            return strides[0]
        # Widening keeps the pattern only if the narrow value cannot have wrapped.
        widens = name in ("arith.extui", "arith.extsi")
        if widens and edit.producer(operands[0]) == self._counts_lanes:
            return 1
        return VARYING


def _is_wide(type_: ir.Type) -> bool:
    return type_.width >= 32 if isinstance(type_, ir.IntegerType) else is_pointer(type_)


def is_pointer(type_: ir.Type) -> bool:
    return edit.address_space(type_) is not None


def _sum(a: Stride, b: Stride) -> Stride:
    return a + b if isinstance(a, int) and isinstance(b, int) else Unknown.AT_RUN_TIME


def _times(stride: Stride, factor: int | None) -> Stride:
    if stride == 0:
        return 0
    if isinstance(stride, int) and factor is not None:
        return stride * factor
    return Unknown.AT_RUN_TIME
