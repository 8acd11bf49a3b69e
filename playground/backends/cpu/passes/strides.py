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
from playground.ir import edit
from playground.language import hooks


class Unknown(enum.Enum):
    AT_RUN_TIME = enum.auto()  # There is a stride, but it is not a compile-time number.
    IRREGULAR = enum.auto()


Stride = int | Unknown
IRREGULAR = Unknown.IRREGULAR
# Keeps a gang's values from going all the way round even a 32-bit integer.
LARGEST_STRIDE = 2**24
THREAD_X, LANE = "nvvm.read.ptx.sreg.tid.x", "nvvm.read.ptx.sreg.laneid"
_ONE_PER_LANE = ("llvm.atomicrmw", "llvm.cmpxchg", "nvvm.shfl.sync")


class Strides:
    def __init__(self, kernel: ir.OpView, shape: GangShape) -> None:
        self._tile = shape.order == "tile"
        self._counts_lanes = LANE if self._tile else THREAD_X
        self._known: dict[ir.Value, Stride] = {}
        # The lanes of a loop's values can only get less regular, so this ends.
        self._changed = shape.lanes > 1
        while self._changed:
            self._changed = False
            self._block(edit.body(kernel))

    def __getitem__(self, value: ir.Value) -> Stride:
        return self._known.get(value, 0)

    def _carry(self, targets: Iterable[ir.Value], sources: Iterable[ir.Value]) -> None:
        """Each target can come from its source, among others."""
        for target, source in zip(targets, sources, strict=True):
            new = self[source] if isinstance(self[source], int) else IRREGULAR
            old = self._known.setdefault(target, new)
            if old not in (new, IRREGULAR):
                self._known[target], self._changed = IRREGULAR, True

    def _block(self, block: ir.Block) -> None:
        for op in block:
            if op.regions:
                diverges = self._structured(op)
                if diverges:
                    self._known.update(dict.fromkeys(op.results, IRREGULAR))
            elif op.results:
                stride = self._simple(op)
                if isinstance(stride, int) and abs(stride) >= LARGEST_STRIDE:
                    stride = IRREGULAR
                self._known.update(dict.fromkeys(op.results, stride))

    def _structured(self, op: ir.OpView) -> bool:
        """Whether lanes part ways in this op. If they do, its results have no pattern."""
        name, blocks, operands = edit.name(op), edit.blocks(op), list(op.operands)
        ends = [list(edit.terminator(block).operands) for block in blocks]
        if name == "scf.if":
            for block, end in zip(blocks, ends, strict=True):
                self._block(block)
                self._carry(op.results, end)
            return self[operands[0]] != 0
        if name == "scf.for":
            counter, *carried = blocks[0].arguments
            self._known[counter] = self[operands[0]] if self[operands[2]] == 0 else IRREGULAR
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
            return int(not self._tile)
        if name == "llvm.alloca":
            return edit.size_of(op.elem_type.value)
        if name in _ONE_PER_LANE and (not self._tile or "pg.each" in op.attributes):
            return IRREGULAR
        if name in ("nvvm.vote.sync", "gpu.subgroup_reduce") or all(
            stride == 0 for stride in strides
        ):
            return 0
        if IRREGULAR in strides or not _is_wide(op.results[0].type):
            return IRREGULAR
        if name in ("arith.addi", "arith.subi"):
            return _sum(strides[0], _times(strides[1], 1 if name == "arith.addi" else -1))
        if name == "arith.muli" and 0 in strides:
            fixed = strides.index(0)
            return _times(strides[1 - fixed], edit.constant_of(operands[fixed]))
        if name == "arith.shli" and 0 <= (count := edit.constant_of(operands[1]) or -1) < 32:
            return _times(strides[0], 1 << count)
        if name == "llvm.getelementptr" and len(op.rawConstantIndices) == 1:
            element = op.elem_type.value
            if isinstance(element, ir.IntegerType | ir.FloatType | ir.VectorType):
                if all(index.type == edit.integer_type() for index in operands[1:]):
                    return _sum(strides[0], _times([*strides, 0][1], edit.size_of(element)))
        if name in ("arith.trunci", "llvm.ptrtoint") and isinstance(strides[0], int):
            return strides[0]
        # Widening keeps the pattern only if the narrow value cannot have wrapped.
        if (
            name in ("arith.extui", "arith.extsi")
            and edit.producer(operands[0]) == self._counts_lanes
        ):
            return 1
        return IRREGULAR


def _is_wide(type_: ir.Type) -> bool:
    return type_.width >= 32 if isinstance(type_, ir.IntegerType) else is_pointer(type_)


def is_pointer(type_: ir.Type) -> bool:
    return str(type_).startswith("!llvm.ptr")


def _sum(a: Stride, b: Stride) -> Stride:
    return a + b if isinstance(a, int) and isinstance(b, int) else Unknown.AT_RUN_TIME


def _times(stride: Stride, factor: int | None) -> Stride:
    if stride == 0:
        return 0
    return (
        stride * factor if isinstance(stride, int) and factor is not None else Unknown.AT_RUN_TIME
    )
