"""Tile sizes and kernel options for the current target.

On the CPU a tile is a block of cache. On a GPU it lives in registers: about 128 for each thread.
The GPU's figures follow from the chips' limits and from published results, not from our own timing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from playground.backends import variants
from playground.backends.cpu import cores
from playground.backends.nvidia.chips import Chip, find_chip
from playground.backends.nvidia.driver import device
from playground.backends.nvidia.tiles.machine import Rows
from playground.language import dtypes
from playground.language.arithmetic import cdiv
from playground.language.dtypes import DType
from playground.runtime import selection
from playground.runtime.views import View

# The simulator stands in for a GPU with this many SMs, so that small problems fill it.
_SIMULATED_PROCESSORS = 4
_HALVES = (dtypes.f16, dtypes.bf16)


class Tiles(NamedTuple):
    sizes: tuple[int, ...]
    options: dict[str, Any]


def chip() -> Chip | None:
    """The chip that the current target is or simulates, or None for the CPU."""
    target = selection.current()
    return None if target.backend == "cpu" else find_chip(target.chip_name())


def processors() -> int:
    """How many cores or SMs there are to keep busy."""
    backend = selection.current().backend
    if backend == "cuda":
        return device.current().processors
    return cores.COUNT if backend == "cpu" else _SIMULATED_PROCESSORS


def tile_size(size: int, largest: int, smallest: int = 16) -> int:
    """The power of two that covers `size`, within limits."""
    return max(min(smallest, largest), min(largest, 1 << max(size - 1, 0).bit_length()))


def is_aligned(*operands: View) -> bool:
    """Whether every row starts on a multiple of 16 bytes, which a GPU's fast paths need."""
    found = variants.rows_of([each.array for each in operands], selection.current().backend)
    return all(Rows.ALIGNED in Rows(rows) for rows in found)


def _on_tensor_cores(dtype: DType, gpu: Chip) -> bool:
    return dtype is dtypes.f16 or (gpu.capability >= 80 and dtype in (dtypes.bf16, dtypes.i8))


def for_matmul(
    shape: Sequence[int], dtype: DType, aligned: bool = True, epilogue: bool = False
) -> Tiles:
    """(BM, BN, BK) for a (count, M, N, K) problem. An `epilogue` needs registers of its own.

    Large tiles read their operands less often, but there must be enough to keep the machine busy.
    """
    (count, m, n, k), gpu = shape, chip()
    if gpu is None:
        choices, depth, least = [(512, 512), (256, 256), (128, 128)], 128, 2 * processors()
    else:
        choices, depth = _gpu_matmul_tiles(gpu, dtype, aligned, epilogue)
        least = processors() * 3 // 4
    for height, width in choices:
        if count * cdiv(m, height) * cdiv(n, width) >= least:
            break
    if gpu is None:
        return Tiles(
            (tile_size(m, height, 32), tile_size(n, width, 32), tile_size(k, depth, 32)), {}
        )
    sizes = tile_size(m, height, 64), tile_size(n, width, 64), tile_size(k, depth, 32)
    options = {"num_warps": 8 if sizes[0] * sizes[1] > 64 * 128 or not aligned else 4}
    return Tiles(sizes, options | {"num_stages": 4 if _on_tensor_cores(dtype, gpu) else 3})


def _gpu_matmul_tiles(
    gpu: Chip, dtype: DType, aligned: bool, epilogue: bool
) -> tuple[list[tuple[int, int]], int]:
    if not _on_tensor_cores(dtype, gpu):
        return [(128, 128), (64, 64)][dtype.bits == 64 or not aligned :], 16
    if not aligned:  # Each element is loaded and tested on its own, which takes registers.
        return [(128, 64), (64, 64)], 32
    roomy = gpu.shared_kib > 100
    widest = roomy and dtype in _HALVES and not epilogue
    depth = 64 if roomy or dtype is dtypes.i8 else 32
    return [(128, 256), (128, 128), (64, 64)][not widest :], depth


def for_rows(length: int, work: DType) -> Tiles:
    """A tile of whole rows if one can hold a row, and else a long piece of one."""
    on_gpu = chip() is not None
    width = tile_size(length, 8192 if on_gpu and work.bits == 64 else 16384)
    width = 4096 if on_gpu and width < length else width
    shape = max(4096 // width, 1), width
    # At 32 elements for each thread, a row, its weights and its biases all fit in registers.
    warps = shape[0] * width * work.itemsize // (32 * 32 * 4)
    return Tiles(shape, {"num_warps": warps} if on_gpu else {})


def for_attention(
    lengths: Sequence[int], heads: Sequence[int], dtype: DType, aligned: bool
) -> Tiles:
    """(BM, BN, D, DV): a block's queries, the keys in one step, and the two head sizes."""
    gpu, (d, dv) = chip(), (tile_size(size, 1 << 20) for size in heads)
    if gpu is None:
        return Tiles((tile_size(lengths[0], 128, 32), tile_size(lengths[1], 128, 32), d, dv), {})
    quick = dtype in _HALVES and _on_tensor_cores(dtype, gpu) and aligned
    # The sums take at most 64 KiB of registers, and the operands must fit in shared memory.
    down = min(128 if quick else 32, (16384 if quick else 4096) // max(d, dv))
    across = 128 if quick and gpu.capability == 90 else 64 if quick else 32
    room, slots = gpu.shared_kib * 1024 - 8192, 2 if gpu.capability >= 80 else 1
    while across > 1 and (
        (down * d + slots * across * (d + dv)) * dtype.itemsize > room
        or (not quick and across * max(d, dv) > 4096)
    ):
        across //= 2
    sizes = tile_size(lengths[0], down, 64), tile_size(lengths[1], across, 64), d, dv
    warps = 4 if quick and sizes[0] == 64 and dv <= 128 else 8
    return Tiles(sizes, {"num_warps": warps, "num_stages": 2, "fast_math": dtype in _HALVES})
