"""How an array's rows are aligned, which decides how wide a tile kernel's accesses can be."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from playground import limits
from playground.backends.abi import Array


class Rows(enum.IntFlag):
    """What a launch has found out about one array."""

    ALIGNED = 1  # The last stride is 1, and every row starts on a multiple of 16 bytes.
    WHOLE = 2  # Every row ends on one too, so 16 aligned bytes are all inside or all outside.
    MAPPABLE = 4  # A TMA tensor map can describe it.
    BEST = 7


def rows_of(values: Sequence[object], copied: bool) -> tuple[int, ...]:
    """The `Rows` of each value, or 0 for a number. `copied` is a target's `copies_host_arrays`."""
    return tuple(int(_rows(each, copied)) if isinstance(each, Array) else 0 for each in values)


def _rows(array: Array, copied: bool) -> int:
    if not array.shape or not array.type.aligned or array.type.layout == "strided":
        return 0
    steps = [step for size, step in zip(array.shape[:-1], array.strides, strict=False) if size > 1]
    whole = array.shape[-1] * array.type.dtype.itemsize % limits.VECTOR_BYTES == 0
    if any(step % limits.VECTOR_BYTES for step in steps):
        return 0
    # A host array may be packed on its way to the GPU, and then has no gaps between its rows.
    if steps and copied and not (whole or array.on_gpu):
        return 0
    rows = Rows.ALIGNED | Rows.WHOLE if whole else Rows.ALIGNED
    fits = all(0 < size <= limits.MAPPED_SIZE for size in array.shape)
    if fits and all(0 < step < limits.MAPPED_STRIDE_BYTES for step in steps):
        rows |= Rows.MAPPABLE
    return rows
