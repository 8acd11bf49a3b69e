"""How an array's rows are aligned, which decides how wide a tile kernel's accesses can be."""

from __future__ import annotations

import enum
import functools
from collections.abc import Sequence

from playground import limits
from playground.backends.abi import Array
from playground.frontend.arguments import TensorType

ROUND_SIZE = 128


class Rows(enum.IntFlag):
    """What a launch has found out about one array."""

    ALIGNED = 1  # The last stride is 1, and every row starts on a multiple of 16 bytes.
    WHOLE = 2  # Every row ends on one too, so 16 aligned bytes are all inside or all outside.
    MAPPABLE = 4  # A TMA tensor map can describe it.
    BEST = 7
    # The last two sizes are multiples of `ROUND_SIZE`, so no edge cuts a tile of up to that size.
    ROUND = 8


def rows_of(values: Sequence[object], copied: bool) -> tuple[int, ...]:
    """The `Rows` of each value, or 0 for a number. `copied` is a target's `copies_host_arrays`."""
    return tuple(
        _rows(x.type, x.shape, x.strides, copied and not x.on_gpu) if isinstance(x, Array) else 0
        for x in values
    )


@functools.lru_cache(maxsize=1024)  # Every launch of a tile kernel asks, and flags are slow.
def _rows(type_: TensorType, shape: tuple[int, ...], strides: tuple[int, ...], copied: bool) -> int:
    if not shape or not type_.aligned or type_.layout == "strided":
        return 0
    steps = [step for size, step in zip(shape[:-1], strides, strict=False) if size > 1]
    whole = shape[-1] * type_.dtype.itemsize % limits.VECTOR_BYTES == 0
    if any(step % limits.VECTOR_BYTES for step in steps):
        return 0
    # A host array may be packed on its way to the GPU, and then has no gaps between its rows.
    if steps and copied and not whole:
        return 0
    rows = Rows.ALIGNED | Rows.WHOLE if whole else Rows.ALIGNED
    fits = all(0 < size <= limits.MAPPED_SIZE for size in shape)
    if fits and all(0 < step < limits.MAPPED_STRIDE_BYTES for step in steps):
        rows |= Rows.MAPPABLE
    if len(shape) > 1 and shape[-1] % ROUND_SIZE == shape[-2] % ROUND_SIZE == 0:
        rows |= Rows.ROUND
    return int(rows)
