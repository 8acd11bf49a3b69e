"""The stamps of all the stores to a cell that are in no order. equal_stores.py says why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from playground.sim.stamps import TIME_BITS, TIME_MASK
from playground.sim.values import Ints

_FIRST_MERGE = 1 << 20  # Entries. A loop that stores again and again must not fill the memory.
_PAIRS_AT_ONCE = 1 << 15


class _Chunk(NamedTuple):
    """Some entries, and the range of cells that they lie in, so that a search can skip them."""

    cells: Ints
    stamps: Ints
    lowest: int
    highest: int


class StoreLog:
    def __init__(self) -> None:
        self._chunks: list[_Chunk] = []
        self._room = _FIRST_MERGE

    def add(self, cells: Ints, stamps: Ints) -> None:
        self._append(cells, stamps)
        self._room -= len(cells)
        # Only a thread's repeated stores can merge, so each thread so far has room for two more.
        if len(cells) and self._room + 2 * (stamps[-1] >> TIME_BITS) < 0:
            cells, stamps = _latest(self._chunks)
            self._chunks, self._room = [], max(len(cells), _FIRST_MERGE)
            self._append(cells, stamps)

    def find(self, wanted: Ints, oldest: Ints) -> tuple[Ints, Ints]:
        """Cells in order, and their stamps, with all those of the `wanted` cells among them.

        Stamps from before their cell's time in the table `oldest` are dropped for good.
        """
        lowest, highest, near = int(wanted.min()), int(wanted.max()), []
        chunks, self._chunks = self._chunks, []
        for chunk in chunks:
            if chunk.lowest <= highest and lowest <= chunk.highest:
                near.append(chunk)
            else:
                self._chunks.append(chunk)
        if not near:
            return wanted[:0], wanted[:0]
        cells, stamps = _latest(near)
        kept = stamps & TIME_MASK >= oldest[cells]
        cells, stamps = cells[kept], stamps[kept]
        self._append(cells, stamps)
        return cells, stamps

    def split(self, factor: int) -> None:
        """Each cell has been cut into this many."""
        chunks, self._chunks = self._chunks, []
        for chunk in chunks:
            cells = chunk.cells[:, None] * factor + np.arange(factor)
            self._append(cells.ravel(), chunk.stamps.repeat(factor))

    def _append(self, cells: Ints, stamps: Ints) -> None:
        if len(cells):
            self._chunks.append(_Chunk(cells, stamps, int(cells.min()), int(cells.max())))


def pairs_of(counts: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Each `k` with each number below `counts[k]`, in pieces that take little memory."""
    ends = counts.cumsum()
    for start in range(0, counts.sum(), _PAIRS_AT_ONCE):
        numbers = np.arange(start, min(start + _PAIRS_AT_ONCE, ends[-1]))
        owners = ends.searchsorted(numbers, "right")
        yield owners, numbers - ends[owners] + counts[owners]


def _latest(chunks: Sequence[_Chunk]) -> tuple[Ints, Ints]:
    """Each thread's last store to each cell, in the order of the cells."""
    cells = np.concatenate([each.cells for each in chunks])
    stamps = np.concatenate([each.stamps for each in chunks])
    order = np.lexsort((stamps, cells))
    cells, stamps = cells[order], stamps[order]
    is_last = (np.diff(cells, append=-1) != 0) | (np.diff(stamps >> TIME_BITS, append=-1) != 0)
    return cells[is_last], stamps[is_last]
