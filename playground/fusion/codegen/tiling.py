"""The tile of a fused kernel, and what its code may assume about the alignment of its arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

from playground.backends.alignment import Rows
from playground.backends.tile_sizes import Tiles, tile_size
from playground.fusion.codegen.coalescing import AccessPattern
from playground.fusion.passes.groups import Group
from playground.language.tile_maths import sum_type
from playground.ops import host
from playground.runtime import selection
from playground.runtime.views import View

# If one kernel must serve every size, its tile is the one that suits these.
_TYPICAL_SIDE, _TYPICAL_SIDE_IN_BATCH, _TYPICAL_BATCH = 2048, 128, 64
# On a GPU, a larger tile of 64-bit values may not fit in shared memory when it changes layout.
_SIDE_FOR_64_BITS = 64
_MOST_RESIDUALS = 3  # Whose parts fit in registers beside Hopper's largest accumulator.


def alignments(group: Group, pattern: AccessPattern, views: Sequence[View]) -> tuple[int, ...]:
    """For each array, the most alignment that the code may rely on, as `Rows` flags.

    A GPU has quicker code for rows that start and end on multiples of 16 bytes. The compiler would
    build again for each mixture of aligned and unaligned arrays, so here either all count as
    aligned or none does.
    """
    if pattern.tiled == 1:
        return tuple(Rows.ALIGNED if view.ndim == 1 else 0 for view in views)
    found = host.rows_of(views)
    wide = [
        access.inner[-1] is not None and view.array.type.layout != "strided"
        for access, view in zip(pattern.accesses, views, strict=True)
    ]
    stores = len(group.stored)
    deciding = range(stores, stores + 2) if group.matmul else range(len(views))
    quick = all(Rows.BEST in Rows(found[k]) if wide[k] else not group.matmul for k in deciding)
    return tuple(Rows.BEST if quick and each else 0 for each in wide)


def choose(
    group: Group, pattern: AccessPattern, sizes: Sequence[int | None], aligned: bool
) -> Tiles:
    """The tile and the kernel's options. A size is None if the choice must not depend on it."""
    *outer, last = sizes[-pattern.tiled :]
    if group.matmul:
        count = math.prod(_TYPICAL_BATCH if size is None else size for size in sizes[:-3])
        typical = _TYPICAL_SIDE_IN_BATCH if sizes[:-3] else _TYPICAL_SIDE
        shape = [count, *(typical if size is None else size for size in sizes[-3:])]
        if selection.current().chip and _has_64_bit_tiles(group):
            shape[1:3] = (min(side, _SIDE_FOR_64_BITS) for side in shape[1:3])
        a, b = (each.dtype for each in group.matmul.inputs)
        total = group.matmul.result.dtype
        # Operands that the dot itself must convert take the slow way, as unaligned ones do.
        dtype = a if a is b and sum_type(a) is total else total
        direct = aligned and a is b is dtype
        tile_sizes = selection.current().tile_sizes()
        return tile_sizes.for_matmul(shape, dtype, direct, _needs_registers(group, pattern))

    # On a GPU that is 8 elements for each thread of 4 warps, which leaves room for many values.
    volume, options = (1024, {"num_warps": 4}) if selection.current().chip else (4096, {})
    volume = 1024 if group.reduced else volume
    if not outer:
        return Tiles((tile_size(last or volume, volume),), options)
    if any(access.transposed for access in pattern.accesses):
        width = math.isqrt(volume)
    elif last is not None and (pattern.looped[-1] or not group.reduced):
        width = volume  # The row's length is known, so the tile takes as much of it as fits.
    else:
        width = volume // 8 if group.reduced else volume // 16
    width = tile_size(last or width, width, 8)
    return Tiles((tile_size(outer[0] or volume, volume // width, 1), width), options)


def _needs_registers(group: Group, pattern: AccessPattern) -> bool:
    """Whether a matmul's epilogue holds whole tiles. On Hopper most are done a part at a time."""
    chip = selection.current().chip
    if not (chip and chip.has_wgmma) or len(group.members) == 1:
        return len(group.members) > 1
    count = len(group.stored)
    stores, others = pattern.accesses[:count], pattern.accesses[count + 2 :]
    residuals = [access for access in others if None not in access.inner]
    # The parts are those of one result, so a residual that two results need is loaded whole.
    most = _MOST_RESIDUALS if count == 1 else 0
    return len(residuals) > most or any(access.transposed for access in (*stores, *residuals))


def _has_64_bit_tiles(group: Group) -> bool:
    """A Python number does not count: it is held in 64 bits, but takes its other operand's type."""
    values = (value for node in group.members for value in (*node.inputs, *node.results))
    return any(value.dtype.bits == 64 and not value.weak for value in values)


def is_persistent(group: Group, pattern: AccessPattern, tile: Sequence[int], aligned: bool) -> bool:
    """Whether each block loops over many tiles. That pays where other warps load for it."""
    chip = selection.current().chip
    if not (group.matmul and aligned and chip and chip.has_tma and tile[0] >= 128):
        return False
    a, b = (each.dtype for each in group.matmul.inputs)
    # The loop keeps each whole tile's addresses in registers. There is room for a residual's.
    whole = sum(None not in access.inner for access in pattern.accesses)
    return a is b and a.is_narrow_float and whole <= 4
