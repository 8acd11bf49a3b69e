"""Picks a few blocks that stand for the whole grid, and walks them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.estimate.counts import Counts
from playground.sim.estimate.demands import as_assembled
from playground.sim.estimate.requests import Floats
from playground.sim.estimate.sass import Sass
from playground.sim.estimate.slicing import Slice
from playground.sim.estimate.walk import walk
from playground.sim.program import Geometry
from playground.sim.simulation import Simulation
from playground.sim.values import Ints

_THREADS, _FEWEST_BLOCKS, _MOST_BLOCKS = 4096, 8, 64
# If the blocks' work differs by more than this share, the sample is taken again, and larger.
_UNEVEN, _LARGER = 0.1, 4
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
        self._take(count)
        size = math.prod(self.geometry.cluster)
        inner = self.counts.instructions_by_block()[size:-size]
        if not self.is_whole and inner.std() > _UNEVEN * inner.mean():
            self._take(_LARGER * count)

    @property
    def is_whole(self) -> bool:
        return len(self.blocks) == math.prod(self.geometry.grid)

    def _take(self, count: int) -> None:
        self.blocks, weights = _chosen(self.geometry, count)
        assembled = as_assembled(self.code)
        self.walk, self.counts = walk(
            self.prepare, self.slice, self.blocks, lambda each: Counts(each, weights, assembled)
        )


def blocks_of(clusters: Ints, geometry: Geometry) -> Ints:
    """The numbers of the blocks of these clusters, each cluster's in the order of their ranks."""
    grid, cluster = geometry.grid[::-1], geometry.cluster[::-1]
    corners = np.unravel_index(clusters, [n // side for n, side in zip(grid, cluster, strict=True)])
    ranks = np.unravel_index(np.arange(math.prod(cluster)), cluster)
    places = [c[:, None] * side + r for c, side, r in zip(corners, cluster, ranks, strict=True)]
    return np.asarray(np.ravel_multi_index(places, grid), np.int64).ravel()


def _chosen(geometry: Geometry, count: int) -> tuple[Ints, Floats]:
    """About `count` blocks, in whole clusters, and the share of the grid that each stands for.

    The first and the last are often unlike the rest, so they stand only for themselves. The others
    come one from each stretch of the grid.
    """
    size = math.prod(geometry.cluster)
    total, inner = math.prod(geometry.grid) // size, max(count // size - 2, 1)
    clusters, weights = np.arange(min(total, inner + 2)), np.ones(min(total, inner + 2))
    if total > inner + 2:
        edges = np.array([1 + k * (total - 2) // inner for k in range(inner + 1)])
        within = (0.5 + np.arange(inner) * _GOLDEN_RATIO) % 1
        weights[1:-1] = np.diff(edges)
        clusters[1:] = [*(edges[:-1] + (within * np.diff(edges)).astype(np.int64)), total - 1]
    return blocks_of(clusters, geometry), weights.repeat(size) / (total * size)
