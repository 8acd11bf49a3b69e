"""Reading and writing tile IR that has layouts and shared buffers.

An op that makes a tile carries that tile's layout as an attribute. A *conversion* is a
`vector.shape_cast` whose layout differs from its operand's. A *buffer* is a `memref.alloc` in
shared memory, with a swizzle. A *ring* is a buffer with one more axis, and holds a tile in each
*slot* of that axis.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from mlir import ir
from mlir.dialects import arith, builtin, llvm, memref, nvvm, vector

from playground import limits
from playground.backends.nvidia.thread_ir import Int
from playground.backends.nvidia.tiles import layouts
from playground.backends.nvidia.tiles.layouts import Bit, Layout, Shape, axis_bits
from playground.backends.nvidia.tiles.swizzles import Swizzle
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.control_flow import LOOPS, carried
from playground.ir.locations import name_of
from playground.ir.pass_manager import Refusal
from playground.language import allocation

READ, WRITE, DOT = "vector.transfer_read", "vector.transfer_write", "vector.contract"
# A load or a store of a tile, in global or in shared memory.
Transfer = vector.TransferReadOp | vector.TransferWriteOp
is_tile = edit.is_vector


def shape_of(value: ir.Value) -> Shape:
    return edit.shape(value) if is_tile(value) else ()


def itemsize_of(value: ir.Value) -> int:
    return edit.size_of(edit.element_type(value))


def nbytes_of(value: ir.Value) -> int:
    return math.prod(edit.shape(value)) * itemsize_of(value)


def is_elementwise(op: ir.OpView) -> bool:
    return edit.name(op).startswith(("arith.", "math."))


def is_each(op: ir.OpView) -> bool:
    """Whether this is a region of scalar code that runs for each element of a tile."""
    return attributes.EACH.is_on(op)


def is_zero(value: ir.Value) -> bool:
    return edit.number_of(value) == 0


def is_zero_bits(value: ir.Value) -> bool:
    """Whether a value is a constant that zeroed memory holds, which -0.0 is not."""
    number = edit.number_of(value)
    return number == 0 and math.copysign(1, number) > 0


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around this one, innermost first, not counting the kernel."""
    while edit.name(op := edit.parent(op)) != "gpu.func":
        yield op


def is_in_loop(op: ir.OpView) -> bool:
    return any(edit.name(outer) in LOOPS for outer in ancestors(op))


def block_ops(root: ir.OpView) -> list[ir.OpView]:
    """The ops that the thread block runs as a whole, in order: all outside `is_each` regions."""
    found = []
    for op in (op for block in edit.blocks(root) for op in block):
        found.append(op)
        if op.regions and not is_each(op):
            found += block_ops(op)
    return found


def tile_stores(kernel: ir.OpView) -> list[vector.TransferWriteOp]:
    return [op for op in edit.walk(kernel) if isinstance(op, vector.TransferWriteOp)]


def each_inputs(op: ir.OpView) -> list[ir.OpView]:
    """The casts that give an `is_each` region one element of a tile."""
    casts = edit.find(op, {"builtin.unrealized_conversion_cast"})
    return [cast for cast in casts if is_tile(cast.operands[0])]


def own_shape(op: ir.OpView) -> Shape:
    return tuple(attributes.EACH.of(op)) if is_each(op) else shape_of(op.results[0])


def own_layout(op: ir.OpView) -> Layout:
    return layouts.parse(attributes.LAYOUT.of(op), own_shape(op))


def layout_of(value: ir.Value) -> Layout:
    """A tile's layout. A variable of a branch or a loop has that of its first assigned value."""
    op = edit.owner_op(value)
    if attributes.LAYOUT.is_on(op):
        return own_layout(op)
    source, position = next(each.sources[0] for each in carried(op) if value in each.values)
    return layout_of(source.operands[position])


def fragment_bytes(tile: ir.Value) -> int:
    """How much of a tile each thread holds."""
    return len(layout_of(tile).elements) * itemsize_of(tile)


def set_layout(op: ir.OpView, layout: Layout) -> None:
    shape = own_shape(op)
    if len(layout.elements) > limits.THREAD_TILE_ELEMENTS:
        raise Refusal.at(
            op,
            f"a tile of shape {shape} would put {len(layout.elements):,} elements in each GPU "
            f"thread's registers, and the limit is {limits.THREAD_TILE_ELEMENTS}",
            "use smaller tiles, or a larger num_warps",
        )
    attributes.LAYOUT.set(op, layout.text(shape))


def unsupported(op: ir.OpView) -> Refusal:
    problem = f"{edit.name(op)} cannot be used on tiles on a GPU"
    return Refusal.at(op, problem, 'use the "cpu" target')


def with_layout(value: ir.Value, layout: Layout) -> ir.Value:
    set_layout(value.owner, layout)
    return value


def reshape(tile: ir.Value, shape: Sequence[int], layout: Layout) -> ir.Value:
    type_ = ir.VectorType.get(list(shape), edit.element_type(tile))
    return with_layout(vector.shape_cast(type_, tile), layout)


def convert(tile: ir.Value, layout: Layout) -> ir.Value:
    return tile if layout_of(tile) == layout else reshape(tile, shape_of(tile), layout)


def is_conversion(op: ir.OpView) -> bool:
    return edit.name(op) == "vector.shape_cast" and own_layout(op) != layout_of(op.operands[0])


def source_bits(op: ir.OpView) -> list[Bit]:
    """For each bit of a transpose's or a broadcast's result, the operand's bit that it is."""
    source, result = shape_of(op.operands[0]), shape_of(op.result)
    if isinstance(op, vector.TransposeOp):
        return [b for k in reversed(list(op.permutation)) for b in axis_bits(source)[k]]
    padded = (1,) * (len(result) - len(source)) + source
    axes = zip(padded, axis_bits(result), strict=True)
    new = [bit for size, bits in axes if size == 1 for bit in bits]
    return layouts.without(sum(map(layouts.log2, result)), new)


def reduced_bits(op: ir.OpView) -> list[int]:
    """The bits of its operand that a reduction or a scan runs along."""
    is_scan = isinstance(op, vector.ScanOp)
    axes = [edit.int_attr(op, "reduction_dim")] if is_scan else edit.ints_attr(op, "reduction_dims")
    return sorted(bit for axis in axes for bit in axis_bits(shape_of(op.operands[0]))[axis])


def after(value: ir.Value) -> ir.InsertionPoint:
    if isinstance(value.owner, ir.Block):
        return ir.InsertionPoint.at_block_begin(value.owner)
    return ir.InsertionPoint.after(value.owner)


def tile_of(op: Transfer) -> ir.Value:
    """The tile that a load gives or a store takes."""
    return edit.as_value((op.results or op.operands)[0])


def new_buffer(
    kernel: ir.OpView, name: str, shape: Sequence[int], element: ir.Type, swizzle: Swizzle
) -> ir.Value:
    space = ir.IntegerAttr.get(edit.integer_type(), allocation.SHARED)
    type_ = ir.MemRefType.get(list(shape), element, memory_space=space)
    with ir.InsertionPoint.at_block_begin(edit.body(kernel)):
        alloc = memref.AllocOp(type_, [], [], loc=ir.Location.name(name, ir.Location.current))
    attributes.SWIZZLE.set(alloc, swizzle)
    return edit.as_value(alloc.result)


def new_ring(buffer: ir.Value, stages: int, name: str) -> ir.Value:
    """A ring that is like the buffer, with a slot for each stage."""
    kernel, shape = kernel_around(buffer.owner), [stages, *edit.shape(buffer)]
    element, swizzle = edit.element_type(buffer), swizzle_of(buffer)
    with buffer.location.child_loc:
        return new_buffer(kernel, f"{name}_ring", shape, element, swizzle)


def swizzle_of(buffer: ir.Value) -> Swizzle:
    return tuple(attributes.SWIZZLE.of(buffer.owner))


def display_name(tile: ir.Value) -> str:
    """What notes call a tile: the array that it came from, or else its Python variable."""
    while edit.producer(tile) in (READ, "memref.subview"):
        tile = tile.owner.operands[0]
    while not name_of(tile) and edit.producer(tile) and len(tile.owner.operands):
        tile = tile.owner.operands[0]
    if edit.producer(tile) == "scf.for":  # The loop itself bears the name of its first variable.
        tile = edit.body(tile.owner).arguments[ir.OpResult(tile).result_number + 1]
    return name_of(tile) or "tile"


def _corner(buffer: ir.Value, slot: Int | None) -> list[ir.Value]:
    zeros = [constant(0, ir.IndexType.get())] * edit.rank(buffer)
    return zeros if slot is None else [arith.index_cast(zeros[0].type, slot.value), *zeros[1:]]


def write_buffer(tile: ir.Value, buffer: ir.Value, slot: Int | None = None) -> Transfer:
    """Store a tile in a buffer, or in one slot of a ring."""
    rank = edit.rank(tile)
    order = ir.AffineMap.get_minor_identity(edit.rank(buffer), rank)
    return vector.TransferWriteOp(None, tile, buffer, _corner(buffer, slot), order, [True] * rank)


def read_buffer(buffer: ir.Value, slot: Int | None = None) -> ir.Value:
    shape = edit.shape(buffer) if slot is None else edit.shape(buffer)[1:]
    element = edit.element_type(buffer)
    order = ir.AffineMap.get_minor_identity(edit.rank(buffer), len(shape))
    type_, corner = ir.VectorType.get(shape, element), _corner(buffer, slot)
    fill, in_bounds = constant(0, element), [True] * len(shape)
    return edit.as_value(vector.transfer_read(type_, buffer, corner, order, fill, in_bounds))


def is_dot_operand(op: ir.OpView) -> bool:
    """Whether this is a read with no layout. Its dot fetches it from the buffer piece by piece."""
    return edit.name(op) == READ and not attributes.LAYOUT.is_on(op)


def dot_of(read: ir.OpView) -> ir.OpView:
    (user,) = edit.users(read.result)
    return user if edit.name(user) == DOT else dot_of(user)


def pointer_to(memory: ir.Value) -> ir.Value:
    type_ = edit.pointer_type(allocation.space_of(edit.memref_type(memory)))
    return edit.as_value(builtin.unrealized_conversion_cast([type_], [memory]))


def plus_bytes(pointer: ir.Value, count: Int | int) -> ir.Value:
    byte = edit.integer_type(8)
    if isinstance(count, Int):
        return edit.offset_pointer(pointer, count.value, byte)
    if count == 0:
        return pointer
    return edit.as_value(llvm.getelementptr(pointer.type, pointer, [], [count], byte, None))


def slot_pointer(buffer: ir.Value, slot: Int | ir.Value) -> ir.Value:
    """The start of a ring's slot, given as a number or as an index."""
    if not isinstance(slot, Int):
        if edit.constant_of(slot) == 0:
            return pointer_to(buffer)
        slot = Int(arith.index_cast(edit.integer_type(32), slot))
    return plus_bytes(pointer_to(buffer), slot * (nbytes_of(buffer) // edit.shape(buffer)[0]))


def fence_for_async_proxy() -> None:
    """Order this thread's uses of shared memory before TMA's and wgmma's (the "async proxy")."""
    nvvm.fence_proxy(nvvm.ProxyKind.async_shared, space=nvvm.SharedSpace.shared_cta)


def kernel_around(op: ir.OpView) -> ir.OpView:
    return edit.parent([op, *ancestors(op)][-1])


def as_matrix(tile: ir.Value) -> Shape | None:
    """The rows and columns of a tile whose other axes all have size 1."""
    *outer, columns = shape_of(tile) or (1,)
    return (max(outer), columns) if outer and math.prod(outer) == max(outer) else None


def skip_reshapes(tile: ir.Value) -> ir.Value:
    """A matrix as it was before conversions, and before axes of size 1 were added or removed."""
    while edit.producer(tile) == "vector.shape_cast" and as_matrix(tile):
        if as_matrix(tile.owner.operands[0]) != as_matrix(tile):
            break
        tile = tile.owner.operands[0]
    return tile
