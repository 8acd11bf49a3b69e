"""Picks a few blocks that stand for the whole grid, and walks them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.estimate.counts import Counts
from playground.sim.estimate.demands import as_assembled
from playground.sim.estimate.sass import Sass
from playground.sim.estimate.slicing import Slice
from playground.sim.estimate.walk import walk
from playground.sim.hardware.clusters import blocks_of
from playground.sim.simulation import Simulation
from playground.sim.values import Ints, Mask

_THREADS, _FEWEST_BLOCKS, _MOST_BLOCKS = 4096, 8, 64
# If the blocks' work differs by more than this share, the sample is taken again, and larger.
_UNEVEN, _LARGER = 0.1, 4
_BUSY = 4  # A busy block has this many times the average work.
_FEW = 1 / 8  # If no more of the sample is busy, it says little about how much of the grid is.
# Its multiples never repeat a pattern, so a sample does not keep to one column of the grid.
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Sample:
    """`prepare` gives the launch, on copies of its arrays. `code` is its kernel's SASS."""

    def __init__(self, prepare: Callable[[], Simulation], code: Sass) -> None:
        launch = prepare()
        self.prepare, self.code, self.geometry = prepare, code, launch.geometry
        self.slice = Slice(launch.code.program)
        wanted = _THREADS // max(math.prod(self.geometry.block), WARP_SIZE)
        count = min(max(wanted, _FEWEST_BLOCKS), _MOST_BLOCKS)
        self._size = size = math.prod(self.geometry.cluster)
        whole = range(math.prod(self.geometry.grid) // size)
        self._take(self._cut(whole, count))
        inner = self.counts.instructions_by_block()[size:-size]
        if not self.is_whole and inner.std() > _UNEVEN * inner.mean():
            self._take(self._cut(whole, _LARGER * count))
        # If the work is all in one part of the grid, as when the grid is too large, look closer.
        coarse, searched = self._cut(whole, count), whole
        while (part := self._busy_part()) and len(part) <= len(searched) // _LARGER:
            self._take(np.union1d(coarse, self._cut(part, _LARGER * count)))
            searched = part

    @property
    def is_whole(self) -> bool:
        return len(self.blocks) == math.prod(self.geometry.grid)

    @property
    def may_miss_work(self) -> bool:
        """Whether a few blocks are busy, and others like them might lie outside the sample."""
        return bool(self._busy_part()) and self._is_busy().mean() <= _FEW

    def _is_busy(self) -> Mask:
        work = self.counts.instructions_by_block()
        found: Mask = work > _BUSY * (self.counts.weights @ work)
        return found

    def _busy_part(self) -> range:
        """The clusters around the busy ones of the sample, or none if they cannot matter."""
        work = self.counts.instructions_by_block()
        busy = np.flatnonzero(self._is_busy()) // self._size
        if self.is_whole or not len(busy):
            return range(0)
        before, after = np.clip([busy[0] - 1, busy[-1] + 1], 0, len(self._clusters) - 1)
        part = range(self._clusters[before], self._clusters[after] + 1)
        unseen = len(part) - (after + 1 - before)
        share = unseen / (self._clusters[-1] + 1)
        return part if share * work.max() > _UNEVEN * (self.counts.weights @ work) else range(0)

    def _cut(self, clusters: range, count: int) -> Ints:
        """The edges of some stretches of these clusters, enough for a sample of `count` blocks.

        The first and the last are often unlike the rest, so each is a stretch by itself.
        """
        inner, length = max(count // self._size - 2, 1), max(len(clusters) - 2, 0)
        edges = [clusters.start + 1 + k * length // inner for k in range(inner + 1)]
        return np.unique([clusters.start, *edges, clusters.stop])

    def _take(self, edges: Ints) -> None:
        """Walk one cluster from each stretch. It stands for all of that stretch."""
        lengths = np.diff(edges)
        within = (0.5 + (np.arange(len(lengths)) - 1) * _GOLDEN_RATIO) % 1
        self._clusters = edges[:-1] + (within * lengths).astype(np.int64)
        self.blocks = blocks_of(self._clusters, self.geometry)
        weights = lengths.repeat(self._size) / math.prod(map(float, self.geometry.grid))
        assembled = as_assembled(self.code)
        self.walk, self.counts = walk(
            self.prepare, self.slice, self.blocks, lambda each: Counts(each, weights, assembled)
        )
