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
from playground.language.constants import constant

Predicate = arith.CmpIPredicate
NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>, vectorize = <disable = true>>"


@dataclass(frozen=True)
class Regular:
    """Lane k holds `base + k * stride`. A pointer's stride is in bytes."""

    base: ir.Value
    stride: int | ir.Value = 0

    @property
    def is_uniform(self) -> bool:
        return isinstance(self.stride, int) and self.stride == 0


@dataclass(frozen=True)
class Irregular:
    vector: ir.Value


@dataclass(frozen=True)
class Test:
    """A comparison of regular values, or logic on such, that has not been computed yet.

    Mostly all lanes agree, and a look at the two outer ones shows that without any vector.
    """

    op: ir.OpView
    operands: Sequence[Regular | Test]


Lanes = Regular | Irregular | Test


@dataclass(frozen=True)
class Mask:
    """The lanes that are running, one bit each, and never none. No bits means all of them."""

    bits: ir.Value | None = None


def copy_op(op: ir.OpView, operands: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.OpView:
    attributes = {key: op.attributes[key] for key in op.attributes}
    return ir.Operation.create(edit.name(op), list(types), list(operands), attributes)


def branch(
    test: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]],
) -> list[ir.Value]:
    op = scf.IfOp(test, list(types), has_else=True)
    for block, build in ((op.then_block, then), (op.else_block, otherwise)):
        with ir.InsertionPoint(block):
            scf.yield_(list(build()))
    return list(op.results)


class Gang:
    """Builds the ops that move between scalars, vectors and masks, for gangs of `count` lanes."""

    def __init__(self, count: int) -> None:
        self.count = count

    def vector_type(self, element: ir.Type) -> ir.Type:
        return ir.VectorType.get([self.count], element)

    def zeros(self, element: ir.Type) -> ir.Value:
        type_ = self.vector_type(element)
        return llvm.mlir_zero(type_) if is_pointer(element) else constant(0, type_)

    def _splat(self, scalar: ir.Value) -> ir.Value:
        return vector.broadcast(self.vector_type(scalar.type), scalar)

    def vector(self, lanes: Lanes) -> ir.Value:
        if isinstance(lanes, Irregular):
            return lanes.vector
        if isinstance(lanes, Test):
            operands = list(map(self.vector, lanes.operands))
            return copy_op(lanes.op, operands, [self.vector_type(lanes.op.result.type)]).result
        if lanes.is_uniform:
            return self._splat(lanes.base)
        kind = _number_type(lanes.base)
        numbers = np.arange(self.count, dtype=f"i{kind.width // 8}")
        steps = ir.DenseElementsAttr.get(numbers, type=self.vector_type(kind))
        stride = self._splat(edit.integer(lanes.stride, kind.width))
        offsets = arith.muli(arith.constant(steps.type, steps), stride)
        if is_pointer(lanes.base.type):
            return edit.offset_pointer(lanes.base, offsets, edit.integer_type(8))
        return arith.addi(self._splat(lanes.base), offsets)

    def lane(self, lanes: Lanes, number: int | ir.Value) -> ir.Value:
        """One lane's value. `number` is an i64."""
        if isinstance(lanes, Irregular):
            return llvm.extractelement(lanes.vector, edit.integer(number))
        if isinstance(lanes, Test):
            operands = [self.lane(each, number) for each in lanes.operands]
            return copy_op(lanes.op, operands, [lanes.op.result.type]).result
        if lanes.is_uniform or (isinstance(number, int) and number == 0):
            return lanes.base
        kind, position = _number_type(lanes.base), edit.integer(number)
        position = position if kind.width == 64 else arith.trunci(kind, position)
        offset = arith.muli(position, edit.integer(lanes.stride, kind.width))
        if is_pointer(lanes.base.type):
            return edit.offset_pointer(lanes.base, offset, edit.integer_type(8))
        return arith.addi(lanes.base, offset)

    def reduce(self, kind: str, values: ir.Value) -> ir.Value:
        """Combine the lanes, in any order."""
        element, how = values.type.element_type, vector.CombiningKind[kind.upper()]
        any_order = ir.Attribute.parse("#arith.fastmath<reassoc>")
        return vector.reduction(element, how, values, fastmath=any_order)

    def all_bits(self) -> ir.Value:
        return edit.integer(-1, self.count)

    def bits(self, mask: Mask) -> ir.Value:
        return self.all_bits() if mask.bits is None else mask.bits

    def where_true(self, condition: Lanes, mask: Mask) -> ir.Value:
        """The bits of the running lanes in which `condition` holds."""
        bits = llvm.bitcast(edit.integer_type(self.count), self.vector(condition))
        # An idle lane's condition may be poison, and must not spread to the other bits.
        bits = bits if mask.bits is None else llvm.freeze(bits)
        return bits if mask.bits is None else arith.andi(bits, mask.bits)

    def flags(self, mask: Mask) -> ir.Value:
        return llvm.bitcast(self.vector_type(edit.integer_type(1)), self.bits(mask))

    def any(self, bits: ir.Value) -> ir.Value:
        return arith.cmpi(Predicate.ne, bits, edit.integer(0, self.count))

    def is_full(self, bits: ir.Value) -> ir.Value:
        return arith.cmpi(Predicate.eq, bits, self.all_bits())

    def first(self, mask: Mask) -> int | ir.Value:
        if mask.bits is None:
            return 0
        return llvm.intr_cttz(arith.extui(edit.integer_type(), mask.bits), True)

    def last(self, mask: Mask) -> int | ir.Value:
        if mask.bits is None:
            return self.count - 1
        above = llvm.intr_ctlz(arith.extui(edit.integer_type(), mask.bits), True)
        return arith.subi(edit.integer(63), above)

    def agree(self, condition: Lanes, wanted: bool, mask: Mask) -> ir.Value:
        """A scalar that is true only if `condition` is `wanted` in every running lane."""
        if isinstance(condition, Regular):
            return condition.base if wanted else arith.xori(condition.base, edit.integer(1, 1))
        if isinstance(condition, Test):
            name = edit.name(condition.op)
            if name == "arith.cmpi" and condition.op.attributes["predicate"].value >= 2:
                return self._ends_agree(condition, wanted, mask)
            if name == "arith.xori" and edit.constant_of(condition.op.operands[1]):
                return self.agree(condition.operands[0], not wanted, mask)
            if name == ("arith.andi" if wanted else "arith.ori"):
                return arith.andi(*(self.agree(each, wanted, mask) for each in condition.operands))
        expected = self.bits(mask) if wanted else edit.integer(0, self.count)
        return arith.cmpi(Predicate.eq, self.where_true(condition, mask), expected)

    def _ends_agree(self, test: Test, wanted: bool, mask: Mask) -> ir.Value:
        """If two straight lines are in order at both ends, they are between, unless one wraps."""
        predicate = Predicate(test.op.attributes["predicate"].value).name
        rising, limit = test.operands
        assert isinstance(rising, Regular) and isinstance(limit, Regular)
        if predicate in ("ult", "slt") and wanted and mask.bits is None and limit.is_uniform:
            if isinstance(rising.stride, int) and rising.stride > 0:
                # The usual guard takes one comparison: is lane 0 far enough below the limit?
                span = edit.integer(rising.stride * (self.count - 1), rising.base.type.width)
                lower = llvm.intr_usub_sat if predicate == "ult" else llvm.intr_ssub_sat
                return arith.cmpi(Predicate[predicate], rising.base, lower(limit.base, span))
        ends = [self.first(mask), self.last(mask)]
        facts = [self.agree(Regular(self.lane(test, end)), wanted, mask) for end in ends]
        signed = predicate.startswith("s")
        for side in test.operands:
            assert isinstance(side, Regular)
            if side.is_uniform:
                continue
            width = side.base.type.width
            stride, zero = edit.integer(side.stride, width), edit.integer(0, width)
            low, high = (self.lane(side, end) for end in ends)
            up = arith.cmpi(Predicate.sge, stride, zero)
            low, high = arith.select(up, low, high), arith.select(up, high, low)
            facts.append(arith.cmpi(Predicate.sle if signed else Predicate.ule, low, high))
            if not isinstance(side.stride, int):
                size = arith.select(up, stride, arith.subi(zero, stride))
                facts.append(arith.cmpi(Predicate.ult, size, edit.integer(LARGEST_STRIDE, width)))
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
            number = self.first(Mask(left))
            results = zip(vectors, build(number), strict=True)
            vectors = [llvm.insertelement(old, new, number) for old, new in results]
            left = arith.andi(left, arith.subi(left, edit.integer(1, self.count)))
            scf.condition(self.any(left), [left, *vectors])
        with ir.InsertionPoint(block := loop.after.blocks.append(*carried)):
            scf.yield_(list(block.arguments))
        return list(loop.results)[1:]


def _number_type(value: ir.Value) -> ir.IntegerType:
    return edit.integer_type() if is_pointer(value.type) else value.type
