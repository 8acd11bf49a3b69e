"""Reading and writing tile IR that has layouts and shared buffers.

An op that makes a tile carries its layout as `pg.layout`. A `vector.shape_cast` whose layout
differs from its operand's is a conversion. A buffer is a `memref.alloc` with a `pg.swizzle`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, builtin, llvm, memref, nvvm, vector

from playground import limits
from playground.backends.nvidia.tiles import layouts
from playground.backends.nvidia.tiles.integers import Int
from playground.backends.nvidia.tiles.layouts import Bit, Layout, Shape, axis_bits
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.ir import edit
from playground.ir.locations import name_of
from playground.ir.pass_manager import Refusal
from playground.language import allocation
from playground.language.constants import constant

READ, WRITE, DOT = "vector.transfer_read", "vector.transfer_write", "vector.contract"
LOOPS = ("scf.for", "scf.while")
is_tile = edit.is_vector


def shape_of(value: ir.Value) -> Shape:
    return tuple(value.type.shape) if is_tile(value) else ()


def itemsize_of(value: ir.Value) -> int:
    return edit.size_of(value.type.element_type)


def nbytes_of(value: ir.Value) -> int:
    return int(math.prod(value.type.shape)) * itemsize_of(value)


def is_elementwise(op: ir.OpView) -> bool:
    return edit.name(op).startswith(("arith.", "math."))


def is_each(op: ir.OpView) -> bool:
    return "pg.each" in op.attributes


def is_zero(tile: ir.Value) -> bool:
    if edit.producer(tile) != "arith.constant" or not tile.owner.value.is_splat:
        return False
    return bool(tile.owner.value.get_splat_value().value == 0)


def users(value: ir.Value) -> list[ir.OpView]:
    return [use.owner for use in value.uses]


def parent(op: ir.OpView) -> ir.OpView:
    return op.operation.parent.opview


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around this one, innermost first, short of the kernel."""
    while edit.name(op := parent(op)) != "gpu.func":
        yield op


def block_ops(root: ir.OpView) -> list[ir.OpView]:
    """The ops that the block runs as a whole, in order. What `pg.each` holds is left out."""
    found = []
    for op in (op for block in edit.blocks(root) for op in block):
        found.append(op)
        if op.regions and not is_each(op):
            found += block_ops(op)
    return found


def each_inputs(op: ir.OpView) -> list[ir.OpView]:
    """The casts that give a `pg.each` region one element of a tile."""
    casts = edit.find(op, {"builtin.unrealized_conversion_cast"})
    return [cast for cast in casts if is_tile(cast.operands[0])]


def carried(op: ir.OpView) -> Iterator[tuple[list[ir.Value], list[tuple[ir.OpView, int]]]]:
    """For each variable of a branch or a loop: the values that it is, and the operands it takes."""
    name, ends = edit.name(op), list(map(edit.terminator, edit.blocks(op)))
    for k, result in enumerate(op.results):
        if name == "scf.if":
            yield [result], [(end, k) for end in ends]
        elif name == "scf.for":
            yield [result, edit.body(op).arguments[k + 1]], [(op, k + 3), (ends[0], k)]
        else:
            yield [result, edit.blocks(op)[1].arguments[k]], [(ends[0], k + 1)]
    if name == "scf.while":
        for k, argument in enumerate(edit.body(op).arguments):
            yield [argument], [(op, k), (ends[1], k)]


def own_shape(op: ir.OpView) -> Shape:
    return tuple(op.attributes["pg.each"]) if is_each(op) else shape_of(op.results[0])


def own_layout(op: ir.OpView) -> Layout:
    return layouts.parse(op.attributes["pg.layout"].value, own_shape(op))


def layout_of(value: ir.Value) -> Layout:
    """A variable of a branch or a loop has the layout of what it is first given."""
    op = value.owner.owner if isinstance(value.owner, ir.Block) else value.owner
    if "pg.layout" in op.attributes:
        return own_layout(op)
    giver, position = next(given[0] for same, given in carried(op) if value in same)
    return layout_of(giver.operands[position])


def set_layout(op: ir.OpView, layout: Layout) -> None:
    shape = own_shape(op)
    if len(layout.elements) > limits.THREAD_TILE_ELEMENTS:
        raise Refusal.at(
            op,
            f"a tile of shape {shape} would put {len(layout.elements):,} elements in each GPU "
            f"thread's registers, and the limit is {limits.THREAD_TILE_ELEMENTS}",
            "use smaller tiles, or a larger num_warps",
        )
    op.attributes["pg.layout"] = ir.StringAttr.get(layout.text(shape))


def laid_out(value: ir.Value, layout: Layout) -> ir.Value:
    set_layout(value.owner, layout)
    return value


def reshape(tile: ir.Value, shape: Sequence[int], layout: Layout) -> ir.Value:
    type_ = ir.VectorType.get(list(shape), tile.type.element_type)
    return laid_out(vector.shape_cast(type_, tile), layout)


def convert(tile: ir.Value, layout: Layout) -> ir.Value:
    return tile if layout_of(tile) == layout else reshape(tile, shape_of(tile), layout)


def is_conversion(op: ir.OpView) -> bool:
    return edit.name(op) == "vector.shape_cast" and own_layout(op) != layout_of(op.operands[0])


def source_bits(op: ir.OpView) -> list[Bit]:
    """For each bit of a transpose's or a broadcast's result, the operand's bit that it is."""
    source, result = shape_of(op.operands[0]), shape_of(op.result)
    if edit.name(op) == "vector.transpose":
        return [b for k in reversed(list(op.permutation)) for b in axis_bits(source)[k]]
    padded = (1,) * (len(result) - len(source)) + source
    new = [
        b for size, bits in zip(padded, axis_bits(result), strict=True) if size == 1 for b in bits
    ]
    return layouts.without(sum(map(layouts.log2, result)), new)


def reduced_bits(op: ir.OpView) -> list[int]:
    """The bits of its operand that a reduction or a scan runs along."""
    axes = [op.reduction_dim.value] if edit.name(op) == "vector.scan" else op.reduction_dims
    return sorted(bit for axis in axes for bit in axis_bits(shape_of(op.operands[0]))[axis])


def after(value: ir.Value) -> ir.InsertionPoint:
    if isinstance(value.owner, ir.Block):
        return ir.InsertionPoint.at_block_begin(value.owner)
    return ir.InsertionPoint.after(value.owner)


def mark(op: ir.OpView, key: str, text: str | None = None) -> None:
    op.attributes[key] = ir.UnitAttr.get() if text is None else ir.StringAttr.get(text)


class Transfer(NamedTuple):
    """The parts of a tile's load or store."""

    tile: ir.Value
    memory: ir.Value
    corner: list[ir.Value]

    @classmethod
    def of(cls, op: ir.OpView) -> Transfer:
        tile = op.result if edit.name(op) == READ else op.operands[0]
        return cls(tile, op.base, list(op.indices))


def new_buffer(
    kernel: ir.OpView, name: str, shape: Sequence[int], element: ir.Type, swizzle: Swizzle
) -> ir.Value:
    space = ir.IntegerAttr.get(edit.integer_type(), allocation.SHARED)
    type_ = ir.MemRefType.get(list(shape), element, memory_space=space)
    with ir.InsertionPoint.at_block_begin(edit.body(kernel)):
        buffer = memref.alloc(type_, [], [], loc=ir.Location.name(name, ir.Location.current))
    buffer.owner.attributes["pg.swizzle"] = ir.DenseI64ArrayAttr.get(list(swizzle))
    return buffer


def swizzle_of(buffer: ir.Value) -> Swizzle:
    return tuple(buffer.owner.attributes["pg.swizzle"])


def title_of(tile: ir.Value) -> str:
    """The array that a tile was loaded from, or else the Python variable that holds it."""
    while edit.producer(tile) in (READ, "memref.subview"):
        tile = tile.owner.operands[0]
    while not name_of(tile) and edit.producer(tile) and len(tile.owner.operands):
        tile = tile.owner.operands[0]
    if edit.producer(tile) == "scf.for":  # The loop itself bears the name of its first variable.
        tile = edit.body(tile.owner).arguments[ir.OpResult(tile).result_number + 1]
    return name_of(tile) or "tile"


def _corner(buffer: ir.Value, slot: Int | None) -> list[ir.Value]:
    zeros = [constant(0, ir.IndexType.get())] * buffer.type.rank
    return zeros if slot is None else [slot.index(), *zeros[1:]]


def write_buffer(tile: ir.Value, buffer: ir.Value, slot: Int | None = None) -> ir.OpView:
    """A ring of buffers has one more axis than its tiles, which `slot` indexes."""
    rank = tile.type.rank
    order = ir.AffineMap.get_minor_identity(buffer.type.rank, rank)
    return vector.TransferWriteOp(None, tile, buffer, _corner(buffer, slot), order, [True] * rank)


def read_buffer(buffer: ir.Value, slot: Int | None = None) -> ir.Value:
    shape, element = buffer.type.shape[slot is not None :], buffer.type.element_type
    order = ir.AffineMap.get_minor_identity(buffer.type.rank, len(shape))
    type_, corner = ir.VectorType.get(shape, element), _corner(buffer, slot)
    fill = constant(0, element)
    return vector.TransferReadOp(type_, buffer, corner, order, fill, [True] * len(shape)).result


def stays_in_shared(op: ir.OpView) -> bool:
    """Whether this is a read with no layout, which its dot will do piece by piece."""
    return edit.name(op) == READ and "pg.layout" not in op.attributes


def dot_of(read: ir.OpView) -> ir.OpView:
    (user,) = users(read.result)
    return user if edit.name(user) == DOT else dot_of(user)


def pointer_to(memory: ir.Value) -> ir.Value:
    type_ = llvm.PointerType.get(allocation.space_of(memory.type))
    return builtin.unrealized_conversion_cast([type_], [memory])


def plus_bytes(pointer: ir.Value, count: Int | int) -> ir.Value:
    if isinstance(count, Int):
        return edit.offset_pointer(pointer, count.value, edit.integer_type(8))
    if count == 0:
        return pointer
    return llvm.getelementptr(pointer.type, pointer, [], [count], edit.integer_type(8), None)


def slot_pointer(buffer: ir.Value, slot: Int | ir.Value) -> ir.Value:
    """The start of a ring's slot, given as a number or as an index."""
    if not isinstance(slot, Int):
        if edit.constant_of(slot) == 0:
            return pointer_to(buffer)
        slot = Int(arith.index_cast(edit.integer_type(32), slot))
    return plus_bytes(pointer_to(buffer), slot * (nbytes_of(buffer) // buffer.type.shape[0]))


def fence_for_async_proxy() -> None:
    """TMA and wgmma reach shared memory by another path, and see a thread's stores after this."""
    nvvm.fence_proxy(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)


def kernel_around(op: ir.OpView) -> ir.OpView:
    return parent([op, *ancestors(op)][-1])


def as_matrix(tile: ir.Value) -> Shape | None:
    """The rows and columns of a tile whose other axes all have size 1."""
    *outer, columns = shape_of(tile) or (1,)
    return (max(outer), columns) if outer and math.prod(outer) == max(outer) else None


def under_reshapes(tile: ir.Value) -> ir.Value:
    """A matrix before any conversion, and with any axes of size 1 that it had."""
    while edit.producer(tile) == "vector.shape_cast" and as_matrix(tile):
        if as_matrix(tile.owner.operands[0]) != as_matrix(tile):
            break
        tile = tile.owner.operands[0]
    return tile
