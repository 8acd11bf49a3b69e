"""The scales of a `tcgen05` dot, which it reads from tensor memory.

A cell has four scales of one row. Those of row r are in lane r % 32 and column r // 32, and the
next four along K start in a later column, on a multiple of 4. Each 32 lanes have a copy of them
all. So a tile of scales is first rearranged into its *image*: the bytes of each of the 128 lanes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import vector

from playground.backends.nvidia.thread_ir import Int, inline_ptx
from playground.backends.nvidia.tiles.block_scales import FP4, WORD_BYTES, Scales
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.tensor_memory import LANES
from playground.ir import edit

ROWS = 32  # In one column.
IMAGE_COLUMNS, SLOTS = 32, 2  # A dot has two images for each of two slots.
COLUMNS = 2 * SLOTS * IMAGE_COLUMNS
_LEAST_COLUMNS = 8  # So that each warp of the largest block has whole cells to store.
_FORMAT_CODES = {"e4m3": 0, "e5m2": 1, FP4: 1}
_SHAPE_BITS = -1 << 15  # Those of an instruction descriptor that a scaled product shares.
_SCALES_ARE_E8M0 = 1 << 23


def columns_for(dots: Sequence[ir.OpView]) -> int:
    return COLUMNS * sum(Scales.of(op) is not None for op in dots)


def _stride(rows: int) -> int:
    """The columns from one four scales of a row to its next four."""
    return max(rows // ROWS, 4)


def fits_image(rows: int, blocks: int) -> bool:
    return math.ceil(blocks / WORD_BYTES) * _stride(rows) <= IMAGE_COLUMNS


def image_of(scales: ir.Value) -> ir.Value:
    """The bytes that no instruction reads are filled with more copies."""

    def shaped(*sizes: int) -> ir.Type:
        return ir.VectorType.get(list(sizes), edit.element_type(scales))

    rows, blocks = edit.shape(scales)
    columns, in_cell = rows // ROWS, min(blocks, WORD_BYTES)
    cells = blocks // in_cell
    tile = vector.shape_cast(shaped(columns, ROWS, cells, in_cell), scales)
    tile = vector.transpose(shaped(ROWS, cells, columns, in_cell), tile, [1, 2, 0, 3])
    tile = vector.shape_cast(shaped(1, ROWS, 1, cells, 1, columns, 1, in_cell), tile)
    repeats = max(_LEAST_COLUMNS // (cells * _stride(rows)), 1)
    lane = repeats, cells, _stride(rows) // columns, columns, WORD_BYTES // in_cell, in_cell
    tile = vector.broadcast(shaped(LANES // ROWS, ROWS, *lane), tile)
    return edit.as_value(vector.shape_cast(shaped(LANES, math.prod(lane)), tile))


def source_of(image: ir.Value) -> ir.Value:
    """The scales that `image_of` was given."""
    while edit.producer(image) != "vector.transpose":
        image = image.owner.operands[0]
    return edit.as_value(image.owner.operands[0].owner.operands[0])


def multiply(
    dot: Dot, scales: Scales, images: Int, corner: tuple[int, int, int], plain: int, *operands: Int
) -> None:
    """One instruction, at the `corner` (row, column, byte of K) of a dot whose images are stored.

    `plain` is its instruction descriptor if it had no scales. `operands` are D, A, B and whether to
    add. The descriptor has the byte at which the scales of B (bit 4) and of A (29) start.
    """
    row, column, k = corner
    cell, byte = divmod(scales.first_block(k), WORD_BYTES)
    a_scales = images + (cell * _stride(dot.m) + row // ROWS)
    b_scales = images + (IMAGE_COLUMNS + cell * _stride(dot.n) + column // ROWS)
    a_code, b_code = (_FORMAT_CODES[each] for each in scales.formats)
    word = plain & _SHAPE_BITS | a_code << 7 | b_code << 10 | _SCALES_ARE_E8M0
    kind = "mxf4" if FP4 in scales.formats else "mxf8f6f4"
    name = f"tcgen05.mma.cta_group::1.kind::{kind}.block_scale.scale_vec::{scales.per_instruction}X"
    text = f"{name} [$0], $1, $2, $4, [$5], [$6], $3;"
    inline_ptx([text], *operands, Int.of(word | byte << 4 | byte << 29), a_scales, b_scales)
