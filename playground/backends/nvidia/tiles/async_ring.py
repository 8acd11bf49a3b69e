"""A ring buffer that every thread helps to fill, with `cp.async`.

for each of the first stages - 1 iterations: start its copies
for each iteration:
    wait for this iteration's copies
    barrier, after which no thread still reads the slot of the previous iteration
    start the copies for the iteration that is stages - 1 ahead, into that slot
    dot
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu, nvvm, scf

from playground import limits
from playground.backends.nvidia.thread_ir import Int, Variable, when
from playground.backends.nvidia.tiles import layouts, slices, tile_ir
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.operand_loads import OperandLoad
from playground.ir import attributes, edit
from playground.ir.control_flow import is_before_stop

_NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>>"


def build(loop: ir.OpView, loads: Sequence[OperandLoad], stages: int, machine: Machine) -> None:
    kernel, body = tile_ir.kernel_around(loop), edit.body(loop)
    warps = attributes.WARPS.of(kernel)
    start, _, step = map(Int, list(loop.operands)[:3])
    addresses = [operand for load in loads for operand in load.global_read.operands]
    needed = slices.backward_slice(addresses, loop, machine) or []
    rings = {load: load.new_ring(stages) for load in loads}

    def start_copies(index: Int, slot: Int, flag: attributes.Flag) -> None:
        with when(Int(is_before_stop(loop, index.value))):
            mapping = {body.arguments[0]: index.value}
            for op in needed:
                edit.clone(op, mapping)
            for load, ring in rings.items():
                tile = edit.clone(load.global_read, mapping).result
                width = limits.VECTOR_BYTES // tile_ir.itemsize_of(tile)
                layout = layouts.coalesced(edit.shape(tile), warps, width, full_vectors=True)
                tile_ir.with_layout(tile, layout)
                with load.write.location:
                    if edit.rank(tile) > 2:
                        tile = tile_ir.reshape(tile, edit.shape(ring)[1:], layout)
                    write = tile_ir.write_buffer(tile, ring, slot)
                for op in (mapping[load.loaded].owner, write):
                    attributes.ASYNC.set(op)
                flag.set(write)
        nvvm.cp_async_commit_group()  # Even an empty group counts, and the waits rely on that.

    with edit.before(loop):
        iterations = Variable(kernel, "iteration")
        iterations.set(Int.of(0))
        prologue = scf.ForOp(*(edit.integer(n) for n in (0, stages - 1, 1)))
        # This loop runs once, so unrolling it would only make the compile slower.
        prologue.attributes["loop_annotation"] = ir.Attribute.parse(_NO_UNROLLING)
        with ir.InsertionPoint(prologue.body):
            iteration = Int(prologue.induction_variable)
            start_copies(start + iteration * step, iteration.to_i32(), attributes.FILLS_RING)
            scf.yield_([])
    with ir.InsertionPoint.at_block_begin(body), loads[0].write.location:
        iteration = iterations.get()
        iterations.set(iteration + 1)
        nvvm.cp_async_wait_group(stages - 2)
        if any(attributes.FENCE.is_on(load.write) for load in loads):
            tile_ir.fence_for_async_proxy()
        gpu.barrier()
        index = Int(body.arguments[0]) + step * (stages - 1)
        start_copies(index, (iteration + (stages - 1)) % stages, attributes.ORDERED)
        slot = iteration % stages
    for load, ring in rings.items():
        load.read_from(ring, slot)
