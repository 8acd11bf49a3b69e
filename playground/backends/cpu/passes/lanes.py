"""The values of a gang: one per lane, held as cheaply as their pattern allows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, scf, vector

from playground.backends.cpu.passes.strides import LARGEST_STRIDE, is_pointer
from playground.ir import edit
from playground.ir.constants import constant
from playground.ir.edit import as_value

NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>, vectorize = <disable = true>>"


@dataclass(frozen=True)
class Strided:
    """Lane k holds `base + k * stride`. A pointer's stride is in bytes."""

    base: ir.Value
    stride: int | ir.Value = 0

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.stride, int) and self.stride == 0


@dataclass(frozen=True)
class Varying:
    """The lanes' values have no pattern, so they are held as a vector."""

    vector: ir.Value


@dataclass(frozen=True)
class LazyCondition:
    """A comparison of strided values, or logic on such comparisons, that is not computed yet.

    Usually all lanes agree, and comparing the first and the last shows that with no vector.
    """

    op: ir.OpView
    operands: Sequence[Strided | LazyCondition]


Lanes = Strided | Varying | LazyCondition


@dataclass(frozen=True)
class Mask:
    """The running lanes, one bit each, of which at least one is set. None stands for all lanes."""

    bits: ir.Value | None = None


@dataclass(frozen=True)
class Gang:
    """Builds the ops that move between scalars, vectors and masks, for gangs of `count` lanes."""

    count: int

    def vector_type(self, element: ir.Type) -> ir.Type:
        return ir.VectorType.get([self.count], element)

    def zeros(self, element: ir.Type) -> ir.Value:
        type_ = self.vector_type(element)
        return as_value(llvm.mlir_zero(type_)) if is_pointer(element) else constant(0, type_)

    def _splat(self, scalar: ir.Value) -> ir.Value:
        return as_value(vector.broadcast(self.vector_type(scalar.type), scalar))

    def vector(self, lanes: Lanes) -> ir.Value:
        if isinstance(lanes, Varying):
            return lanes.vector
        if isinstance(lanes, LazyCondition):
            operands = list(map(self.vector, lanes.operands))
            return edit.copy_op(lanes.op, operands, [self.vector_type(lanes.op.result.type)]).result
        if lanes.is_uniform:
            return self._splat(lanes.base)
        width = edit.width(lanes.base)
        type_ = self.vector_type(edit.integer_type(width))
        numbers = np.arange(self.count, dtype=f"i{width // 8}")
        steps = ir.DenseElementsAttr.get(numbers.data, type=type_)
        stride = self._splat(edit.integer(lanes.stride, width))
        offsets = arith.muli(edit.constant_from(type_, steps), stride)
        if is_pointer(lanes.base.type):
            return edit.offset_pointer(lanes.base, offsets, edit.integer_type(8))
        return as_value(arith.addi(self._splat(lanes.base), offsets))

    def lane(self, lanes: Lanes, number: int | ir.Value) -> ir.Value:
        """One lane's value. `number` is an i64."""
        if isinstance(lanes, Varying):
            return as_value(llvm.extractelement(lanes.vector, edit.integer(number)))
        if isinstance(lanes, LazyCondition):
            operands = [self.lane(each, number) for each in lanes.operands]
            return edit.copy_op(lanes.op, operands, [lanes.op.result.type]).result
        if lanes.is_uniform or (isinstance(number, int) and number == 0):
            return lanes.base
        width, position = edit.width(lanes.base), edit.integer(number)
        if width < 64:
            position = arith.trunci(edit.integer_type(width), position)
        offset = arith.muli(position, edit.integer(lanes.stride, width))
        if is_pointer(lanes.base.type):
            return edit.offset_pointer(lanes.base, offset, edit.integer_type(8))
        return as_value(arith.addi(lanes.base, offset))

    def reduce(self, kind: str, values: ir.Value) -> ir.Value:
        """Combine the lanes, in any order."""
        element, how = edit.element_type(values), vector.CombiningKind[kind.upper()]
        any_order = ir.Attribute.parse("#arith.fastmath<reassoc>")
        return as_value(vector.reduction(element, how, values, fastmath=any_order))

    def bits(self, mask: Mask) -> ir.Value:
        return edit.integer(-1, self.count) if mask.bits is None else mask.bits

    def where_true(self, condition: Lanes, mask: Mask) -> ir.Value:
        """The bits of the running lanes in which `condition` holds."""
        bits = llvm.bitcast(edit.integer_type(self.count), self.vector(condition))
        if mask.bits is None:
            return as_value(bits)
        # An idle lane's condition may be poison, and must not spread to the other bits.
        return as_value(arith.andi(llvm.freeze(bits), mask.bits))

    def flags(self, mask: Mask) -> ir.Value:
        """The mask as a vector of booleans."""
        return as_value(llvm.bitcast(self.vector_type(edit.integer_type(1)), self.bits(mask)))

    def any(self, bits: ir.Value) -> ir.Value:
        return edit.compare("ne", bits, 0)

    def is_full(self, bits: ir.Value) -> ir.Value:
        return edit.compare("eq", bits, -1)

    def first(self, mask: Mask) -> int | ir.Value:
        if mask.bits is None:
            return 0
        return as_value(llvm.intr_cttz(arith.extui(edit.integer_type(), mask.bits), True))

    def last(self, mask: Mask) -> int | ir.Value:
        if mask.bits is None:
            return self.count - 1
        above = llvm.intr_ctlz(arith.extui(edit.integer_type(), mask.bits), True)
        return as_value(arith.subi(edit.integer(63), above))

    def agree(self, condition: Lanes, wanted: bool, mask: Mask) -> ir.Value:
        """A scalar that is true only if `condition` is `wanted` in every running lane."""
        if isinstance(condition, Strided):
            if wanted:
                return condition.base
            return as_value(arith.xori(condition.base, edit.integer(1, 1)))
        if isinstance(condition, LazyCondition):
            name = edit.name(condition.op)
            if name == "arith.cmpi" and edit.predicate_of(condition.op) not in ("eq", "ne"):
                return self._ends_agree(condition, wanted, mask)
            if name == "arith.xori" and edit.constant_of(condition.op.operands[1]):
                return self.agree(condition.operands[0], not wanted, mask)
            if name == ("arith.andi" if wanted else "arith.ori"):
                left, right = (self.agree(each, wanted, mask) for each in condition.operands)
                return as_value(arith.andi(left, right))
        expected = self.bits(mask) if wanted else edit.integer(0, self.count)
        return edit.compare("eq", self.where_true(condition, mask), expected)

    def _ends_agree(self, test: LazyCondition, wanted: bool, mask: Mask) -> ir.Value:
        """Two linear values that are in order at both ends are so throughout, unless one wraps."""
        predicate = edit.predicate_of(test.op)
        rising, limit = test.operands
        assert isinstance(rising, Strided) and isinstance(limit, Strided)
        if predicate in ("ult", "slt") and wanted and mask.bits is None and limit.is_uniform:
            if isinstance(rising.stride, int) and rising.stride > 0:
                # The usual guard takes one comparison: is lane 0 far enough below the limit?
                span = edit.integer(rising.stride * (self.count - 1), edit.width(rising.base))
                lower = llvm.intr_usub_sat if predicate == "ult" else llvm.intr_ssub_sat
                return edit.compare(predicate, rising.base, lower(limit.base, span))
        ends = [self.first(mask), self.last(mask)]
        facts = [self.agree(Strided(self.lane(test, end)), wanted, mask) for end in ends]
        signed = predicate.startswith("s")
        for side in test.operands:
            assert isinstance(side, Strided)
            if side.is_uniform:
                continue
            width = edit.width(side.base)
            stride, zero = edit.integer(side.stride, width), edit.integer(0, width)
            low, high = (self.lane(side, end) for end in ends)
            up = edit.compare("sge", stride, zero)
            low, high = arith.select(up, low, high), arith.select(up, high, low)
            facts.append(edit.compare("sle" if signed else "ule", low, high))
            if not isinstance(side.stride, int):
                size = arith.select(up, stride, arith.subi(zero, stride))
                facts.append(edit.compare("ult", size, LARGEST_STRIDE))
        return reduce(arith.andi, facts)

    def for_each(
        self, mask: Mask, types: Sequence[ir.Type], build: Callable[[ir.Value], Sequence[ir.Value]]
    ) -> list[ir.Value]:
        """Run scalar code for one running lane after another, and gather its results in vectors."""
        inits = [self.bits(mask), *map(self.zeros, types)]
        carried = [value.type for value in inits]
        loop = scf.WhileOp(carried, inits)
        # This is the slow path already. Unrolling it would only slow the compile as well.
        loop.attributes["loop_annotation"] = ir.Attribute.parse(NO_UNROLLING)
        with ir.InsertionPoint(block := loop.before.blocks.append(*carried)):
            left, *vectors = block.arguments
            number = edit.integer(self.first(Mask(left)))
            results = zip(vectors, build(number), strict=True)
            vectors = [llvm.insertelement(old, new, number) for old, new in results]
            left = arith.andi(left, arith.subi(left, edit.integer(1, self.count)))
            scf.condition(self.any(left), [left, *vectors])
        with ir.InsertionPoint(block := loop.after.blocks.append(*carried)):
            scf.yield_(list(block.arguments))
        return list(loop.results)[1:]
