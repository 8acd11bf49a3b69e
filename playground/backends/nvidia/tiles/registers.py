"""A thread's share of a tile: one vector, with an element for each register of the layout."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, llvm, vector

from playground.backends.nvidia.tiles import integers
from playground.backends.nvidia.tiles.integers import Int
from playground.backends.nvidia.tiles.layouts import Layout
from playground.ir import edit


def vector_type(count: int, element: ir.Type) -> ir.Type:
    return ir.VectorType.get([count], element)


def pack(numbers: Sequence[ir.Value]) -> ir.Value:
    return vector.from_elements(vector_type(len(numbers), numbers[0].type), list(numbers))


def unpack(share: ir.Value) -> list[ir.Value]:
    if edit.producer(share) == "vector.from_elements":
        return list(share.owner.operands)
    return list(vector.ToElementsOp(share).results)


def pick(share: ir.Value, holds: Sequence[int], wanted: Sequence[int]) -> ir.Value:
    """The wanted elements, out of a vector that holds these."""
    if list(holds) == list(wanted):
        return share
    places = {element: place for place, element in enumerate(holds)}
    return vector.shuffle(share, share, [places[element] for element in wanted])


def thread_bits(layout: Layout, bits: range) -> Int:
    """What this thread adds to the coordinate that these bits make up."""
    images = [1 << b - bits.start if b is not None and b in bits else 0 for b in layout.threads]
    return integers.xor_of(integers.thread_number(), images)


def as_word(numbers: Sequence[ir.Value]) -> ir.Value:
    """Four bytes' worth of numbers in one i32."""
    word, joined = edit.integer_type(32), pack(numbers) if len(numbers) > 1 else numbers[0]
    return joined if joined.type == word else llvm.bitcast(word, joined)


def fields(struct: ir.Value, count: int, element: ir.Type) -> list[ir.Value]:
    return [llvm.extractvalue(element, struct, [k]) for k in range(count)]


def struct_type(count: int, element: ir.Type) -> ir.Type:
    return llvm.StructType.get_literal([element] * count)


def from_other_lane(number: ir.Value, lane_mask: int) -> ir.Value:
    """The number that the lane `own ^ lane_mask` has. A shuffle moves 32 bits."""
    type_, word = number.type, edit.integer_type(32)
    if type_.width == 32:
        return integers.shuffle(number, "bfly", lane_mask)
    whole = edit.integer_type(type_.width)
    bits = number if type_ == whole else arith.bitcast(whole, number)
    if type_.width < 32:
        bits = arith.trunci(whole, integers.shuffle(arith.extui(word, bits), "bfly", lane_mask))
    else:
        halves = Int(bits).narrow(), (Int(bits) >> 32).narrow()
        low, high = (Int(integers.shuffle(x.value, "bfly", lane_mask)).wide() for x in halves)
        bits = (low | high << 32).value
    return bits if type_ == whole else arith.bitcast(type_, bits)
