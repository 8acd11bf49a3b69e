"""Loading one iteration ahead into registers, for tiles that `cp.async` cannot copy.

    tile = load the first iteration's
    for each iteration:
        write tile to shared memory
        tile = load the next iteration's
        dot

A thread waits for a load only when it first uses the result, so the dot runs meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, gpu, scf

from playground import limits
from playground.backends.nvidia import occupancy
from playground.backends.nvidia.thread_ir import Int, Variable
from playground.backends.nvidia.tiles import tensors, tile_ir
from playground.backends.nvidia.tiles.lookahead import Lookahead
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.operand_loads import Source
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.control_flow import branch, is_before_stop
from playground.ir.locations import name_of

_MOST_REGISTERS, _WORD_BYTES = 255, 4
_OTHER_REGISTERS = 88  # For addresses, and for the parts of the operands that are being multiplied.


def spare_registers(loop: ir.OpView) -> int:
    """How many of a thread's registers the loop's variables and dots leave for other tiles."""
    threads = limits.WARP_SIZE * attributes.WARPS.of(tile_ir.kernel_around(loop))
    kept = list(edit.terminator(edit.body(loop)).operands)
    sums = [op.result for op in edit.find(loop, {tile_ir.DOT}) if op.result not in kept]
    taken = sum(_registers(tile, 4) for tile in (*kept, *sums) if tile_ir.is_tile(tile))
    return min(occupancy.register_budget(threads), _MOST_REGISTERS) - _OTHER_REGISTERS - taken


def registers_for(source: Source, machine: Machine) -> int:
    return _registers(source.op.result, source.width(machine))


def _registers(tile: ir.Value, width: int) -> int:
    """Elements share a register only if they arrive together, `width` at a time."""
    layout = tile_ir.layout_of(tile)
    width = min(width, 1 << layout.contiguous_bits)
    return len(layout.elements) // width * max(width * tile_ir.itemsize_of(tile) // _WORD_BYTES, 1)


def build(loop: ir.OpView, sources: Sequence[Source], machine: Machine) -> None:
    """Make each source's tile a variable of the loop. That replaces the loop by a new op."""
    body = edit.body(loop)
    end, firsts, following = edit.terminator(body), [], []
    for source in sources:
        lookahead = Lookahead(loop, [source.op], machine)
        is_narrow = source.width(machine) * tile_ir.itemsize_of(source.op.result) < _WORD_BYTES
        with edit.before(loop):
            first = _first_tile(loop, source.op, lookahead)
            firsts.append(_widened(first) if is_narrow else first)
        with edit.before(next(op for op in body if op in source.dots)):
            tile = lookahead.ahead(1)[0].result
            following.append(_widened(tile) if is_narrow else tile)
    with edit.before(end):
        scf.yield_([*end.operands, *following])
    end.erase()
    for source, first in zip(sources, firsts, strict=True):
        with edit.before(source.op):
            tile = body.add_argument(first.type, source.op.location)
            edit.replace(source.op, [_narrowed(tile, source.op)])
    operands = [*loop.operands, *firsts]
    with edit.before(loop):
        new = edit.with_regions_of(loop, [each.type for each in operands[3:]], operands)
    for old, result in zip(loop.results, new.results, strict=False):
        old.replace_all_uses_with(result)
    loop.erase()


def _first_tile(loop: ir.OpView, load: ir.OpView, lookahead: Lookahead) -> ir.Value:
    """A loop that does not run must load nothing."""
    start, type_, layout = loop.operands[0], load.result.type, tile_ir.own_layout(load)
    return branch(
        is_before_stop(loop, start),
        [type_],
        lambda: lookahead.at(Int(start))[0].results,
        lambda: [tile_ir.with_layout(constant(0, type_), layout)],
    )[0]


def _integers(tile: ir.Value, bits: int) -> ir.Type:
    return ir.VectorType.get(edit.shape(tile), edit.integer_type(bits))


def _widened(tile: ir.Value) -> ir.Value:
    """Each element in a word. A loop would pack narrower ones, and so wait for their loads."""
    layout = tile_ir.layout_of(tile)
    bits = tile_ir.with_layout(arith.bitcast(_integers(tile, edit.width(tile)), tile), layout)
    return tile_ir.with_layout(arith.extui(_integers(tile, 32), bits), layout)


def _narrowed(tile: ir.Value, load: ir.OpView) -> ir.Value:
    """The tile as its load gave it."""
    if tile.type == load.result.type:
        return tile
    layout, type_ = tile_ir.own_layout(load), _integers(tile, edit.width(load.result))
    bits = tile_ir.with_layout(arith.trunci(type_, tile), layout)
    return tile_ir.with_layout(arith.bitcast(load.result.type, bits), layout)


def alternating_writes(loop: ir.OpView) -> list[ir.OpView]:
    """A loop's writes to shared memory, if they and their reads all serve its one dot."""
    shared = [op for op in edit.find(loop, tensors.ACCESSES) if not tensors.is_global(op)]
    products = edit.find(loop, {tile_ir.DOT})
    writes = [op for op in shared if edit.name(op) == tile_ir.WRITE]
    reads = [op for write in writes for op in edit.users(write.operands[1]) if op != write]
    if len(products) != 1 or any(edit.parent(op) != loop for op in (*shared, *products)):
        return []
    if len(shared) != len(writes) + len(reads) or any(map(attributes.ORDERED.is_on, shared)):
        return []
    return writes if all(map(tile_ir.is_dot_operand, reads)) else []


def alternate(loop: ir.OpView, writes: Sequence[ir.OpView]) -> None:
    """Make the buffers of `alternating_writes` rings of two slots.

    An iteration can then write its tiles while slower warps still multiply those of the last one.
    That saves one of its two barriers.
    """
    kernel = tile_ir.kernel_around(loop)
    with edit.before(loop):
        slots = Variable(kernel, "slot")
        gpu.barrier()  # It orders the first writes after whatever used their bytes before.
    with ir.InsertionPoint.at_block_begin(edit.body(loop)), writes[0].location:
        slot = slots.get()
        slots.set(slot ^ 1)
    for write in writes:
        tile, buffer = list(write.operands)[:2]
        ring = tile_ir.new_ring(buffer, 2, (name_of(buffer) or "").removesuffix("_shared"))
        with edit.before(write):
            new = tile_ir.write_buffer(tile, ring, slot)
        attributes.copy_all(write, new)
        attributes.ORDERED.set(new)
        write.erase()
        for read in edit.users(buffer):
            with edit.before(read):
                edit.replace(read, [tile_ir.read_buffer(ring, slot)])
        buffer.owner.erase()
