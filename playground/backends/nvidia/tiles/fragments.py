"""A *fragment* is one thread's part of a tile: a vector with an element for each register."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, llvm, vector

from playground.backends.nvidia import thread_ir
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles.layouts import Layout
from playground.ir import attributes, edit


def vector_type(count: int, element: ir.Type) -> ir.Type:
    return ir.VectorType.get([count], element)


def pack(numbers: Sequence[ir.Value]) -> ir.Value:
    type_ = vector_type(len(numbers), numbers[0].type)
    return edit.as_value(vector.from_elements(type_, list(numbers)))


def join(numbers: Sequence[ir.Value]) -> ir.Value:
    """Like `pack`, but a single number stays a scalar."""
    return numbers[0] if len(numbers) == 1 else pack(numbers)


def unpack(fragment: ir.Value) -> list[ir.Value]:
    if not edit.is_vector(fragment):
        return [fragment]
    if edit.producer(fragment) == "vector.from_elements":
        return list(fragment.owner.operands)
    return list(vector.ToElementsOp(fragment).results)


def select(fragment: ir.Value, held: Sequence[int], wanted: Sequence[int]) -> ir.Value:
    """The `wanted` elements of a tile, out of a vector that has the `held` ones."""
    if list(held) == list(wanted):
        return fragment
    positions = {element: position for position, element in enumerate(held)}
    return edit.as_value(vector.shuffle(fragment, fragment, [positions[each] for each in wanted]))


def thread_bits(layout: Layout, bits: range) -> Int:
    """This thread's offset along the axis whose coordinate is made of these element bits."""
    images = [1 << b - bits.start if b is not None and b in bits else 0 for b in layout.threads]
    return thread_ir.xor_of(thread_ir.thread_number(), images)


def load(pointer: ir.Value, count: int, element: ir.Type, tensor: str) -> ir.Value:
    """One aligned load of `count` elements. `tensor` is the name that errors and profiles show."""
    type_ = element if count == 1 else vector_type(count, element)
    op = llvm.LoadOp(type_, pointer, alignment=edit.size_of(type_))
    attributes.TENSOR.set(op, tensor)
    return edit.as_value(op.result)


def store(pointer: ir.Value, value: ir.Value, tensor: str) -> None:
    attributes.TENSOR.set(llvm.StoreOp(value, pointer, alignment=edit.size_of(value.type)), tensor)


def as_word(numbers: Sequence[ir.Value]) -> ir.Value:
    """Four bytes' worth of numbers in one i32."""
    word, joined = edit.integer_type(32), join(numbers)
    return joined if joined.type == word else llvm.bitcast(word, joined)


def fields(struct: ir.Value, count: int, element: ir.Type) -> list[ir.Value]:
    return [llvm.extractvalue(element, struct, [k]) for k in range(count)]


def struct_type(count: int, element: ir.Type) -> ir.Type:
    return edit.struct_type([element] * count)


def from_other_lane(number: ir.Value, lane_mask: Int | int) -> ir.Value:
    """The number that lane `own ^ lane_mask` has. It goes in pieces of 32 bits."""
    type_, word = number.type, edit.integer_type(32)
    if edit.width(type_) == 32:
        return thread_ir.shuffle(number, "bfly", lane_mask)
    whole = edit.integer_type(edit.width(type_))
    bits = number if type_ == whole else arith.bitcast(whole, number)
    if edit.width(type_) < 32:
        bits = arith.trunci(whole, thread_ir.shuffle(arith.extui(word, bits), "bfly", lane_mask))
    else:
        halves = Int(bits).to_i32(), (Int(bits) >> 32).to_i32()
        low, high = (Int(thread_ir.shuffle(x.value, "bfly", lane_mask)).to_i64() for x in halves)
        bits = (low | high << 32).value
    return bits if type_ == whole else arith.bitcast(type_, bits)
