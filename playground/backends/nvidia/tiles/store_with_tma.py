"""The pass that lets TMA write a wgmma's result."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import gpu, nvvm

from playground.backends.alignment import Rows
from playground.backends.nvidia.thread_ir import Int, all_of, warp_number, when
from playground.backends.nvidia.tiles import (
    column_parts,
    dots,
    exits,
    swizzles,
    tensors,
    tile_ir,
    tma,
)
from playground.backends.nvidia.tiles.column_parts import Epilogue
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.tile_ir import Transfer
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass

_PART_BYTES = 16 * 1024
# The most shared memory that the results take. In a loop, it is in use together with the ring.
_MOST_BYTES, _MOST_BYTES_IN_LOOP = 64 * 1024, 32 * 1024
_SWIZZLE_ROWS = 8  # The swizzle repeats after so many rows, and a box must start where it does.


@dataclass(frozen=True)
class StoreWithTma(Pass):
    """Stores a wgmma's result by way of shared memory, from where TMA copies it to the array.

    TMA writes whole rows and clips the edges by itself, while the warps go on to their next tile.
    A large tile is computed and stored in parts, so that it leaves room for the ring.
    """

    name = "store-with-tma"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        kernel, notes = edit.kernel_of(module), []
        products = edit.find(kernel, {tile_ir.DOT})
        suited = [op for op in products if dots.suits_tma(op, self.machine)]
        lanes = {tile_ir.own_layout(op).lanes for op in suited}
        stores = [
            op
            for op in tile_ir.tile_stores(kernel)
            if tile_ir.layout_of(tile_ir.skip_reshapes(op.operands[0])).lanes in lanes
        ]
        bytes_left = _MOST_BYTES
        for op in stores:
            name, room = tile_ir.display_name(op.base), min(_room(op), bytes_left)
            if reason := self._obstacle(op, kernel, room):
                notes.append(f"threads store {name}, because {reason}")
                continue
            epilogue = Epilogue(op, _part_width(op), self.machine)
            count = epilogue.columns // epilogue.width
            notes.append(f"TMA stores {name}" + (f" in {count} parts" if count > 1 else ""))
            share = min(_room(op) // len(stores), room)
            buffer_count = max(min(count, share // _part_bytes(op)), 1)
            bytes_left -= buffer_count * _part_bytes(op)
            with edit.before(op):
                _store(op, epilogue, buffer_count, facts)
            op.erase()
            epilogue.erase()
        return "; ".join(notes) or None

    def _obstacle(self, op: Transfer, kernel: ir.OpView, room: int) -> str | None:
        if _part_bytes(op) > room:
            return f"the tile would take more than the {room // 1024} KiB of shared memory left"
        if not tensors.starts_on_tiles(op):
            return "the store has an offset"
        if tensors.other_accesses(op, kernel, self.machine) or tensors.uses_atomic_results(kernel):
            return "other accesses might have to wait for it"
        if Rows.WHOLE not in tensors.rows_of(op.base, self.machine):
            return "its rows do not start and end on multiples of 16 bytes"
        return tma.obstacle(op, self.machine)


def _room(op: Transfer) -> int:
    return _MOST_BYTES_IN_LOOP if tile_ir.is_in_loop(op) else _MOST_BYTES


def _part_width(op: Transfer) -> int:
    """The columns of each part. A small tile is one part, and so is one that cannot be cut."""
    tile = tile_ir.skip_reshapes(op.operands[0])
    columns, itemsize = edit.shape(tile)[-1], tile_ir.itemsize_of(tile)
    if tile_ir.nbytes_of(tile) <= _MOST_BYTES_IN_LOOP:
        return columns
    panel = swizzles.panel_bytes([columns], itemsize) // itemsize
    width = max(columns * _PART_BYTES // tile_ir.nbytes_of(tile), panel)
    return width if column_parts.can_cut(tile, width) else columns


def _part_bytes(op: Transfer) -> int:
    return tile_ir.nbytes_of(op.operands[0]) * _part_width(op) // edit.shape(op.operands[0])[-1]


def _count_bands(op: Transfer, tile: ir.Value) -> int:
    """How many warps start copies. In a loop, each stores its own rows if it has a band of them.

    No warp then waits for another, so one can start on the next tile while another still stores.
    """
    layout, (rows, _) = tile_ir.layout_of(tile), tile_ir.as_matrix(tile) or (1, 1)
    highest = tuple(range(layout.bits - len(layout.warps), layout.bits))
    has_band = layout.warps == highest and rows >> len(layout.warps) >= _SWIZZLE_ROWS
    return 1 << len(layout.warps) if has_band and tile_ir.is_in_loop(op) else 1


def _store(op: Transfer, epilogue: Epilogue, buffer_count: int, facts: Facts) -> None:
    """Write each part to the next of the buffers, and start its copy."""
    kernel, tile = tile_ir.kernel_around(op), epilogue.tile
    (rows, _), bands = tile_ir.as_matrix(tile) or (1, 1), _count_bands(op, tile)
    shape, name = (rows, epilogue.width), f"{tile_ir.display_name(op.base)}_shared"
    element, itemsize = edit.element_type(tile), tile_ir.itemsize_of(tile)
    swizzle = swizzles.for_tensor_cores(shape, itemsize)
    buffers = [
        tile_ir.new_buffer(kernel, name, shape, element, swizzle) for _ in range(buffer_count)
    ]
    for buffer in buffers:
        attributes.TO_END.set(buffer.owner)
    tensor_map, corner = tma.add_tensor_map(op, facts, bands), tma.coordinates(op)
    # A store may not start at a negative index. Having no offset, such a tile is wholly outside.
    warp = warp_number()
    copies = all_of([warp.compare("ult", bands), *(k.compare("sge", 0) for k in corner)])
    first_row = warp * (rows // bands)
    corner[-1 - tma.row_axis(op)] += first_row
    band_offset = first_row * swizzles.panel_bytes(shape, itemsize)

    def synchronize() -> None:
        if bands > 1:
            nvvm.bar_warp_sync(Int.of(-1).value)
        else:
            gpu.barrier()

    for number, part in enumerate(epilogue.parts()):
        buffer, first = buffers[number % buffer_count], number * epilogue.width
        if edit.rank(part) > 2:
            part = tile_ir.reshape(part, shape, tile_ir.layout_of(part))
        # The copy of an earlier part, or of an earlier iteration, may still be reading the buffer.
        if number >= buffer_count:
            nvvm.cp_async_bulk_wait_group(buffer_count - 1, read=True)
            synchronize()
        elif number == 0 and tile_ir.is_in_loop(op):
            nvvm.cp_async_bulk_wait_group(0)
            synchronize()
        write = tile_ir.write_buffer(part, buffer)
        attributes.FENCE.set(write)
        if bands > 1:
            attributes.OWN_ROWS.set(write)
        synchronize()
        with when(copies):
            # With a branch for the lane, the assembler would give up its uniform registers.
            elected = nvvm.elect_sync(edit.integer_type(1))
            start = tile_ir.plus_bytes(tile_ir.pointer_to(buffer), band_offset)
            for source, box in tma.boxes(op, corner, start, range(first, first + epilogue.width)):
                indices = [k.value for k in box]
                nvvm.cp_async_bulk_tensor_global_shared_cta(
                    tensor_map, source, indices, predicate=elected
                )
        nvvm.cp_async_bulk_commit_group()
    for way_out in exits.after(op):
        with ir.InsertionPoint(way_out):
            nvvm.cp_async_bulk_wait_group(0, read=True)
