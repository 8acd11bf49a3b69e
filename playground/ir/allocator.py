"""Places buffers in one pool of memory, so that those never in use together can share bytes.

The callers know when two buffers interfere, and in which order to place them. Thread kernels go by
the barriers between the uses (`plan-shared-memory`), and tile kernels by lifetimes
(`place-buffers`).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

_Buffer = TypeVar("_Buffer")


def align_up(offset: int, alignment: int) -> int:
    return (offset + alignment - 1) // alignment * alignment


def first_fit(
    requests: Iterable[tuple[_Buffer, int, int]],
    interfere: Callable[[_Buffer, _Buffer], bool],
    floor: int = 0,
) -> dict[_Buffer, int]:
    """Give each (buffer, bytes, alignment), in order, the lowest free offset from `floor` up.

    Bytes are free for a buffer unless an earlier one that interferes with it has them.
    """
    placed: dict[_Buffer, range] = {}
    for buffer, nbytes, alignment in requests:
        start = align_up(floor, alignment)
        for other, taken in sorted(placed.items(), key=lambda each: each[1].start):
            if taken.start < start + nbytes and interfere(buffer, other):
                start = max(start, align_up(taken.stop, alignment))
        placed[buffer] = range(start, start + nbytes)
    return {buffer: taken.start for buffer, taken in placed.items()}
