"""A ring of buffers that every thread helps to fill, with `cp.async`.

for each of the first stages - 1 turns: start its copies
for each turn:
    wait for this turn's copies; barrier      so the slot of the turn before is free, too
    start the copies for the turn that is stages - 1 ahead, into that slot
    dot
"""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import gpu, nvvm, scf

from playground import limits
from playground.backends.nvidia.tiles import layouts, slices, tile_ir
from playground.backends.nvidia.tiles.assign_layouts import warps_of
from playground.backends.nvidia.tiles.feeds import Feed
from playground.backends.nvidia.tiles.integers import Counter, Int, when
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit

_NO_UNROLLING = "#llvm.loop_annotation<unroll = <disable = true>>"


def build(loop: ir.OpView, feeds: Sequence[Feed], stages: int, machine: Machine) -> None:
    kernel, body = tile_ir.kernel_around(loop), edit.body(loop)
    start, stop, step = map(Int, list(loop.operands)[:3])
    addresses = [operand for feed in feeds for operand in feed.load.operands]
    needed = slices.needed_for(addresses, loop, machine) or []
    rings = [feed.into_ring(stages) for feed in feeds]

    def start_copies(counter: Int, slot: Int, mark: str) -> None:
        with when(counter.compare("slt", stop)):
            renamed = {body.arguments[0]: counter.value}
            for op in needed:
                slices.copy(op, renamed)
            for feed, ring in zip(feeds, rings, strict=True):
                tile = slices.copy(feed.load, renamed).result
                run = limits.VECTOR_BYTES // tile_ir.itemsize_of(tile)
                layout = layouts.coalesced(tile.type.shape, warps_of(kernel), run, whole_runs=True)
                tile_ir.laid_out(tile, layout)
                with feed.write.location:
                    if tile.type.rank > 2:
                        tile = tile_ir.reshape(tile, ring.type.shape[1:], layout)
                    write = tile_ir.write_buffer(tile, ring, slot)
                for op in (renamed[feed.loaded].owner, write):
                    tile_ir.mark(op, "pg.async")
                tile_ir.mark(write, mark)
        nvvm.cp_async_commit_group()  # An empty group too, so that the count stays in step.

    with edit.before(loop):
        turns = Counter(kernel, "turn")
        turns.set(Int.of(0))
        ahead = scf.ForOp(*(edit.integer(n) for n in (0, stages - 1, 1)))
        # It runs once, so a copy for each stage would only make LLVM slower.
        ahead.attributes["loop_annotation"] = ir.Attribute.parse(_NO_UNROLLING)
        with ir.InsertionPoint(ahead.body):
            turn = Int(ahead.induction_variable)
            start_copies(start + turn * step, turn.narrow(), "pg.fills_ring")
            scf.yield_([])
    with ir.InsertionPoint.at_block_begin(body), feeds[0].write.location:
        turn = turns.get()
        turns.set(turn + 1)
        nvvm.cp_async_wait_group(stages - 2)
        if any("pg.fence" in feed.write.attributes for feed in feeds):
            tile_ir.fence_for_async_proxy()
        gpu.barrier()
        counter = Int(body.arguments[0]) + step * (stages - 1)
        start_copies(counter, (turn + (stages - 1)) % stages, "pg.ordered")
        slot = turn % stages
    for feed, ring in zip(feeds, rings, strict=True):
        feed.read_from(ring, slot)
