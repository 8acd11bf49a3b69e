"""A memref taken apart: a pointer to its first element, with sizes and strides in elements.

The *parts* of a memref are the IR values that replace it: the pointer, then each size and each
stride that its type does not give. Any other value is its own only part.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from mlir import ir
from mlir.dialects import arith, builtin, llvm

from playground import dtypes
from playground.ir import edit
from playground.language import allocation

Number: TypeAlias = int | ir.Value


def times(a: Number, b: Number) -> Number:
    """The product, with no op built if it is known at compile time or a factor is 1."""
    if isinstance(a, int) and isinstance(b, int):
        return dtypes.i64.wrap(a * b)
    for known, other in ((a, b), (b, a)):
        if isinstance(known, int) and known in (0, 1):
            return other if known == 1 else 0
    return edit.as_value(arith.muli(edit.integer(a), edit.integer(b)))


def plus(a: Number, b: Number) -> Number:
    """The sum, with no op built if a term is 0."""
    for known, other in ((a, b), (b, a)):
        if isinstance(known, int) and known == 0:
            return other
    return edit.as_value(arith.addi(edit.integer(a), edit.integer(b)))


def _passed_strides(type_: ir.MemRefType) -> list[int]:
    """The axes whose stride cannot be found from the type or the sizes, and so is a part."""
    if not isinstance(type_.layout, ir.StridedLayoutAttr):
        return []
    return [axis for axis, each in enumerate(allocation.static_strides(type_)) if each is None]


def part_names(type_: ir.Type) -> list[str]:
    """The suffix that each part adds to the value's name."""
    if not isinstance(type_, ir.MemRefType):
        return [""]
    sizes = [f"_size{axis}" for axis in range(type_.rank) if type_.is_dynamic_dim(axis)]
    return ["", *sizes, *(f"_stride{axis}" for axis in _passed_strides(type_))]


def part_types(type_: ir.Type) -> list[ir.Type]:
    if not isinstance(type_, ir.MemRefType):
        return [type_]
    pointer = edit.pointer_type(allocation.space_of(type_))
    return [pointer, *(edit.integer_type() for _ in part_names(type_)[1:])]


@dataclass(frozen=True)
class Descriptor:
    pointer: ir.Value
    sizes: Sequence[Number]
    strides: Sequence[Number]

    @classmethod
    def of(cls, type_: ir.MemRefType, parts: Iterator[ir.Value]) -> Descriptor:
        """Take as many values from `parts` as a memref of this type has."""
        pointer = next(parts)
        sizes: list[Number] = [size if size >= 0 else next(parts) for size in type_.shape]
        if isinstance(type_.layout, ir.StridedLayoutAttr):
            known = allocation.static_strides(type_)
            return cls(pointer, sizes, [next(parts) if each is None else each for each in known])
        one: Number = 1
        return cls(pointer, sizes, [reduce(times, sizes[k + 1 :], one) for k in range(type_.rank)])

    def parts(self, type_: ir.MemRefType) -> list[ir.Value]:
        sizes = [size for axis, size in enumerate(self.sizes) if type_.is_dynamic_dim(axis)]
        strides = [self.strides[axis] for axis in _passed_strides(type_)]
        return [self.pointer, *map(edit.integer, sizes + strides)]

    def address(self, indices: Sequence[Number], element: ir.Type) -> ir.Value:
        offset: Number = 0
        for index, stride in zip(indices, self.strides, strict=False):
            offset = plus(offset, times(index, stride))
        return edit.offset_pointer(self.pointer, offset, element)

    def as_memref(self, type_: ir.MemRefType) -> ir.Value:
        """Pack it as MLIR's own lowering does, for the raw ops that only that lowering knows."""
        pointer, array = self.pointer.type, f"array<{type_.rank} x i64>"
        axes = f", {array}, {array}" if type_.rank else ""
        packed = llvm.mlir_poison(ir.Type.parse(f"!llvm.struct<({pointer}, {pointer}, i64{axes})>"))
        fields: dict[tuple[int, ...], Number] = {(0,): self.pointer, (1,): self.pointer, (2,): 0}
        fields |= {(3, axis): size for axis, size in enumerate(self.sizes)}
        fields |= {(4, axis): stride for axis, stride in enumerate(self.strides)}
        for position, value in fields.items():
            packed = llvm.insertvalue(packed, edit.integer(value), list(position))
        return edit.as_value(builtin.unrealized_conversion_cast([type_], [packed]))
