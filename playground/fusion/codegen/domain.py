"""A fused kernel's view of its arrays: which tile of each belongs to a block, and where it ends."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from playground.frontend import calls
from playground.frontend.tracer import Tracer
from playground.fusion.codegen.coalescing import Pattern
from playground.fusion.graph.nodes import Value
from playground.fusion.passes.groups import Group, Read
from playground.language import tile_maths, tiles
from playground.language.arithmetic import cdiv
from playground.language.dtypes import DType, i64
from playground.language.tile_memory import load, store
from playground.language.views import product
from playground.ops._matmul import by_groups
from playground.sources import Sources

Position = dict[int, Any]  # For each axis, the index of an element, or along a tile's, of a tile.


@dataclass(eq=False)
class Recipe:
    """The compile-time argument of a fused kernel. Calling it there gives the Domain."""

    group: Group
    operands: Sequence[Read]  # In the order of the kernel's arrays.
    numbers: Sequence[Value]
    sources: Sources
    pattern: Pattern
    runs: Sequence[Sequence[int]]
    tile: tuple[int, ...]
    alignments: tuple[int, ...]  # Empty on the CPU.
    stays: bool  # Whether a block goes on to other tiles.

    def _call_in_kernel(self, tracer: Tracer, arrays: Any, numbers: Any, sizes: Any) -> Domain:
        for label, text in self.sources.functions.items():
            tracer.sources.functions.setdefault(label, text)
        return Domain(tracer, self, arrays, numbers, sizes)


class Domain:
    """`blocks` share out some of the axes, and each takes `steps` along the rest."""

    def __init__(self, tracer: Tracer, recipe: Recipe, arrays: Any, numbers: Any, sizes: Any):
        self.tracer, self.recipe, self.numbers = tracer, recipe, numbers
        pattern = recipe.pattern
        self._arrays = list(zip(arrays, pattern.accesses, strict=True))
        self._first = len(pattern.looped) - pattern.tiled  # The first axis of the tile.
        self._extents = (1,) * self._first + recipe.tile
        self.tile_shape = recipe.tile[:2]
        self._sizes = dict(zip(pattern.unheld, sizes, strict=True))
        for array, access in reversed(self._arrays):
            self._sizes |= {
                k: n for k, n in zip(access.order, array.shape, strict=True) if k is not None
            }
        self._counts = [
            self._sizes[axis] if extent == 1 else cdiv(self._sizes[axis], extent)
            for axis, extent in enumerate(self._extents)
        ]
        self.looped = [axis for axis, looped in enumerate(pattern.looped) if looped]
        self._shared = [axis for axis, looped in enumerate(pattern.looped) if not looped]
        self.steps = product([self._counts[axis] for axis in self.looped])

    @property
    def blocks(self) -> Any:
        return product([self._counts[axis] for axis in self._shared])

    @property
    def reduced_axis(self) -> int:
        """Which of the tile's own axes is the one that a block loops along."""
        return self.looped[-1] - self._first

    def position_of(self, block: Any) -> Position:
        """Which tile the block with this number computes."""
        if not (self.recipe.group.matmul and self.recipe.alignments):
            return self.unravel(block, self._shared)
        *batch, m, n = self._shared
        place = calls.call(self.tracer, by_groups, [block, self._counts[m], self._counts[n]], {})
        matrix, i, j = map(i64, place)
        return self.unravel(matrix, batch) | {m: i, n: j}

    def unravel(self, index: Any, axes: Sequence[int]) -> Position:
        position = {}
        for axis in axes[:0:-1]:
            index, position[axis] = index // self._counts[axis], index % self._counts[axis]
        return position | dict.fromkeys(axes[:1], index)

    def _place(self, number: int, position: Position) -> tuple[Any, Any, Any]:
        """An operand's matrix or vector, and the index and the shape of a tile in it."""
        array, access = self._arrays[number]
        inner = access.order[len(access.outer) :]
        index = tuple(0 if axis is None else position[axis] for axis in inner)
        shape = tuple(1 if axis is None else self._extents[axis] for axis in inner)
        view = array[tuple(position[axis] for axis in access.outer)] if access.outer else array
        return view, index, shape

    def load(self, number: int, position: Position) -> Any:
        """A tile of an operand, or a number if that is all that the tile would hold."""
        (view, index, shape), (_, access) = self._place(number, position), self._arrays[number]
        if all(axis is None for axis in access.inner):
            return view[index]
        return load(view, index, shape).T if access.flipped else load(view, index, shape)

    def store(self, number: int, position: Position, value: Any, dtype: DType) -> None:
        (view, index, shape), (_, access) = self._place(number, position), self._arrays[number]
        tile = tiles.spread(value, shape[::-1] if access.flipped else shape, dtype)
        store(view, index, tile.T if access.flipped else tile)

    def axes_of(self, read: Read) -> list[int]:
        """The kernel's axes that a value runs along."""
        return [axis for axis, run in enumerate(self.recipe.runs) if run and run[0] in read.axes]

    def indices(self, axis: int, position: Position) -> Any:
        """Where along an axis each element of the tile is."""
        if axis < self._first:
            return position[axis]
        indices = tile_maths.arange(self._extents[axis]) + position[axis] * self._extents[axis]
        return indices[:, None] if axis - self._first < len(self.tile_shape) - 1 else indices

    def inside(self, axes: Sequence[int], position: Position) -> Any:
        """Whether each element of the tile is short of the end of all these axes."""
        ragged = [axis for axis in axes if axis >= self._first]
        tests = [self.indices(axis, position) < self._sizes[axis] for axis in ragged]
        return functools.reduce(operator.and_, tests) if tests else True
