"""The pass that lets TMA write a wgmma's result."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import gpu, nvvm

from playground.backends.alignment import Rows
from playground.backends.nvidia.thread_ir import all_of, is_leader, thread_number, when
from playground.backends.nvidia.tiles import dots, exits, swizzles, tensors, tile_ir, tma
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import Transfer
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass

_MOST_BYTES = 64 * 1024  # A larger buffer would take the room of the ring.


@dataclass(frozen=True)
class StoreWithTma(Pass):
    """Stores a wgmma's result by way of shared memory, from where TMA copies it to the array.

    TMA writes whole rows and clips the edges by itself, while the warps go on to their next tile.
    """

    name = "store-with-tma"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel, notes = edit.kernel_of(module), []
        products = edit.find(kernel, {tile_ir.DOT})
        suited = [op for op in products if dots.suits_tma(op, self.machine)]
        lanes = {tile_ir.own_layout(op).lanes for op in suited}
        for op in tile_ir.tile_stores(kernel):
            tile, name = tile_ir.skip_reshapes(op.operands[0]), tile_ir.display_name(op.base)
            if tile_ir.layout_of(tile).lanes not in lanes:
                continue
            if reason := self._obstacle(op, kernel):
                notes.append(f"threads store {name}, because {reason}")
                continue
            notes.append(f"TMA stores {name}")
            with edit.before(op):
                _store(op, tile, kernel, facts)
            op.erase()
        edit.erase_unused(kernel, ["vector.shape_cast"])
        return "; ".join(notes) or None

    def _obstacle(self, op: Transfer, kernel: ir.OpView) -> str | None:
        most = _MOST_BYTES
        if tile_ir.is_in_loop(op):  # Then the buffer is in use together with the ring.
            most = min(most, self.machine.chip.shared_bytes // 3)
        if tile_ir.nbytes_of(op.operands[0]) > most:
            return f"the tile would take more than {most // 1024} KiB of shared memory"
        if not tensors.starts_on_tiles(op):
            return "the store has an offset"
        if tensors.other_accesses(op, kernel, self.machine) or tensors.uses_atomic_results(kernel):
            return "other accesses might have to wait for it"
        if Rows.WHOLE not in tensors.rows_of(op.base, self.machine):
            return "its rows do not start and end on multiples of 16 bytes"
        return tma.obstacle(op, self.machine)


def _store(op: Transfer, tile: ir.Value, kernel: ir.OpView, facts: Facts) -> None:
    shape, name = tile_ir.as_matrix(tile) or (), f"{tile_ir.display_name(op.base)}_shared"
    if edit.rank(tile) > 2:
        tile = tile_ir.reshape(tile, shape, tile_ir.layout_of(tile))
    swizzle = swizzles.for_tensor_cores(shape, tile_ir.itemsize_of(tile))
    buffer = tile_ir.new_buffer(kernel, name, shape, edit.element_type(tile), swizzle)
    attributes.TO_END.set(buffer.owner)
    if tile_ir.is_in_loop(op):
        with when(is_leader()):  # The previous iteration's copy may still be reading the buffer.
            nvvm.cp_async_bulk_wait_group(0)
        gpu.barrier()
    attributes.FENCE.set(tile_ir.write_buffer(tile, buffer))
    gpu.barrier()
    tensor_map, corner = tma.add_tensor_map(op, facts), tma.coordinates(op)
    # A store may not start at a negative index. Having no offset, such a tile is wholly outside.
    with when(all_of([thread_number().compare("eq", 0), *(k.compare("sge", 0) for k in corner)])):
        for source, box in tma.boxes(op, corner, tile_ir.pointer_to(buffer)):
            nvvm.cp_async_bulk_tensor_global_shared_cta(tensor_map, source, [k.value for k in box])
        nvvm.cp_async_bulk_commit_group()
    for way_out in exits.after(op):
        with ir.InsertionPoint(way_out), when(is_leader()):
            nvvm.cp_async_bulk_wait_group(0, read=True)
