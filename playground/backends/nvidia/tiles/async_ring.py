"""A ring buffer that every thread helps to fill, with `cp.async`.

for each of the first stages - 1 iterations: start its copies
wait for the first iteration's copies; barrier
for each iteration:
    start the copies for the iteration that is stages - 1 ahead, into the previous iteration's slot
    dot
    wait for the next iteration's copies
    barrier, after which no thread still reads this iteration's slot

The dot's last multiplies need only registers, so the assembler can put the wait among them.
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu, nvvm, scf

from playground import limits
from playground.backends.nvidia.thread_ir import Int, Variable, when
from playground.backends.nvidia.tiles import tile_ir
from playground.backends.nvidia.tiles.layouts import LANE_BITS, Layout, log2, padded
from playground.backends.nvidia.tiles.lookahead import Lookahead
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.operand_loads import OperandLoad
from playground.ir import attributes, edit
from playground.ir.control_flow import is_before_stop

_NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>>"


def build(loop: ir.OpView, loads: Sequence[OperandLoad], stages: int, machine: Machine) -> None:
    kernel, body = tile_ir.kernel_around(loop), edit.body(loop)
    start, stop, step = map(Int, list(loop.operands)[:3])
    lookahead = Lookahead(loop, [load.loaded.owner for load in loads], machine)
    rings = {load: load.new_ring(stages) for load in loads}

    def start_copies(reads: list[ir.OpView], slot: Int, flag: attributes.Flag) -> None:
        for read, (load, ring) in zip(reads, rings.items(), strict=True):
            with load.write.location:
                flag.set(_copy(read, ring, slot, attributes.WARPS.of(kernel)))

    def wait() -> None:
        nvvm.cp_async_wait_group(stages - 2)
        if any(attributes.FENCE.is_on(load.write) for load in loads):
            tile_ir.fence_for_async_proxy()
        gpu.barrier()

    with edit.before(loop):
        slots = Variable(kernel, "slot")  # The one that the next copies go to.
        slots.set(Int.of(stages - 1))
        prologue = scf.ForOp(*(edit.integer(n) for n in (0, stages - 1, 1)))
        # This loop runs once, so unrolling it would only make the compile slower.
        prologue.attributes["loop_annotation"] = ir.Attribute.parse(_NO_UNROLLING)
        with ir.InsertionPoint(prologue.body):
            iteration = Int(prologue.induction_variable)
            reach = iteration * step  # A counter that is past the stop may have overflowed.
            with when(Int(is_before_stop(loop, start.value)) & reach.compare("ult", stop - start)):
                start_copies(lookahead.at(start + reach), iteration.to_i32(), attributes.FILLS_RING)
            nvvm.cp_async_commit_group()  # Even an empty group counts, and the waits rely on that.
            scf.yield_([])
        wait()
    with ir.InsertionPoint(edit.terminator(body)), loads[0].write.location:
        wait()
    with ir.InsertionPoint.at_block_begin(body), loads[0].write.location:
        free = slots.get()
        start_copies(lookahead.ahead(stages - 1), free, attributes.ORDERED)
        nvvm.cp_async_commit_group()
        slots.set(slot := _following(free, stages))
    if stages > 2:  # Masked copies may still be writing zeros, in bytes that will be used again.
        with ir.InsertionPoint.after(loop), loads[0].write.location:
            nvvm.cp_async_wait_group(0)
            gpu.barrier()
    for load, ring in rings.items():
        load.read_from(ring, slot)


def _following(slot: Int, stages: int) -> Int:
    if stages.bit_count() == 1:
        return (slot + 1) & (stages - 1)
    return slot.compare("ne", stages - 1).select(slot + 1, 0)


def _copy(read: ir.OpView, ring: ir.Value, slot: Int, warps: int) -> ir.OpView:
    """Write a load's tile to a slot. `distribute` makes the two ops into cp.async instructions."""
    tile = read.result
    if not tile_ir.is_each(read):  # A gather keeps the layout that its indices have.
        tile_ir.set_layout(read, _copy_layout(tile, warps))
    if edit.rank(tile) > 2:
        tile = tile_ir.reshape(tile, edit.shape(ring)[1:], tile_ir.own_layout(read))
    write = tile_ir.write_buffer(tile, ring, slot)
    for op in (read, write):
        attributes.ASYNC.set(op)
    return write


def _copy_layout(tile: ir.Value, warps: int) -> Layout:
    """Each thread has 16 bytes. Eight lanes take a cache line, and the next ones the next rows.

    A thread's copies are then so far apart that the swizzle moves them all alike, so one address
    in shared memory serves for all. Those in one row share their address in global memory too.
    """
    bits, row = (sum(map(log2, part)) for part in (edit.shape(tile), edit.shape(tile)[-1:]))
    first = log2(limits.VECTOR_BYTES // tile_ir.itemsize_of(tile))
    line = min(first + 3, row)
    order = *range(first, line), *range(row, bits), *range(line, row)
    return Layout(bits, padded(order, LANE_BITS + log2(warps)))
