"""The values of a gang: one per lane, held as cheaply as their pattern allows."""

from __future__ import annotations

import re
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

Predicate = arith.CmpIPredicate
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


def copy_op(op: ir.OpView, operands: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.OpView:
    attributes = {key: op.attributes[key] for key in op.attributes}
    return ir.Operation.create(edit.name(op), list(types), list(operands), attributes).opview


def enum_name(op: ir.OpView, key: str) -> str:
    """The value of an enum attribute: "add" for `#vector.kind<add>`."""
    return str(re.findall(r"\w+", str(op.attributes[key]))[-1])


def defining_block(value: ir.Value) -> ir.Block:
    op = edit.defining_op(value)
    return op.operation.block if op else ir.BlockArgument(value).owner


def for_op(bounds: Sequence[ir.Value], inits: Sequence[ir.Value]) -> ir.OpView:
    """An `scf.for` with an empty body. `bounds` are its start, its stop and its step."""
    types = [value.type for value in inits]
    loop = ir.Operation.create("scf.for", types, [*bounds, *inits], regions=1).opview
    loop.regions[0].blocks.append(bounds[0].type, *types)
    return loop


def branch(
    test: ir.Value,
    types: Sequence[ir.Type],
    then: Callable[[], Sequence[ir.Value]],
    otherwise: Callable[[], Sequence[ir.Value]],
) -> list[ir.Value]:
    """An `scf.if` whose sides yield what these two functions build."""
    op = edit.if_op(test, types, has_else=True)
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
        return as_value(llvm.mlir_zero(type_)) if is_pointer(element) else constant(0, type_)

    def _splat(self, scalar: ir.Value) -> ir.Value:
        return as_value(vector.broadcast(self.vector_type(scalar.type), scalar))

    def vector(self, lanes: Lanes) -> ir.Value:
        if isinstance(lanes, Varying):
            return lanes.vector
        if isinstance(lanes, LazyCondition):
            operands = list(map(self.vector, lanes.operands))
            return copy_op(lanes.op, operands, [self.vector_type(lanes.op.result.type)]).result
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
            return copy_op(lanes.op, operands, [lanes.op.result.type]).result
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

    def all_bits(self) -> ir.Value:
        return edit.integer(-1, self.count)

    def bits(self, mask: Mask) -> ir.Value:
        return self.all_bits() if mask.bits is None else mask.bits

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
        return as_value(arith.cmpi(Predicate.ne, bits, edit.integer(0, self.count)))

    def is_full(self, bits: ir.Value) -> ir.Value:
        return as_value(arith.cmpi(Predicate.eq, bits, self.all_bits()))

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
            if name == "arith.cmpi" and _predicate(condition) not in ("eq", "ne"):
                return self._ends_agree(condition, wanted, mask)
            if name == "arith.xori" and edit.constant_of(condition.op.operands[1]):
                return self.agree(condition.operands[0], not wanted, mask)
            if name == ("arith.andi" if wanted else "arith.ori"):
                return as_value(
                    arith.andi(*(self.agree(each, wanted, mask) for each in condition.operands))
                )
        expected = self.bits(mask) if wanted else edit.integer(0, self.count)
        return as_value(arith.cmpi(Predicate.eq, self.where_true(condition, mask), expected))

    def _ends_agree(self, test: LazyCondition, wanted: bool, mask: Mask) -> ir.Value:
        """Two linear values that are in order at both ends are so throughout, unless one wraps."""
        predicate = _predicate(test)
        rising, limit = test.operands
        assert isinstance(rising, Strided) and isinstance(limit, Strided)
        if predicate in ("ult", "slt") and wanted and mask.bits is None and limit.is_uniform:
            if isinstance(rising.stride, int) and rising.stride > 0:
                # The usual guard takes one comparison: is lane 0 far enough below the limit?
                span = edit.integer(rising.stride * (self.count - 1), edit.width(rising.base))
                lower = llvm.intr_usub_sat if predicate == "ult" else llvm.intr_ssub_sat
                less = Predicate.ult if predicate == "ult" else Predicate.slt
                return as_value(arith.cmpi(less, rising.base, lower(limit.base, span)))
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
            number = edit.integer(self.first(Mask(left)))
            results = zip(vectors, build(number), strict=True)
            vectors = [llvm.insertelement(old, new, number) for old, new in results]
            left = arith.andi(left, arith.subi(left, edit.integer(1, self.count)))
            scf.condition(self.any(left), [left, *vectors])
        with ir.InsertionPoint(block := loop.after.blocks.append(*carried)):
            scf.yield_(list(block.arguments))
        return list(loop.results)[1:]


def _predicate(comparison: LazyCondition) -> str:
    return Predicate(edit.int_attr(comparison.op, "predicate")).name
