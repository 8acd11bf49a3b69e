"""The iteration domain, as a kernel sees it: which tile of each array belongs to a block."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from playground.dtypes import DType, i64
from playground.frontend.tracer import Tracer
from playground.fusion.codegen.coalescing import Access, AccessPattern
from playground.fusion.graph.nodes import Value
from playground.fusion.passes.groups import Group, Read
from playground.language import broadcasting, tile_maths
from playground.language.arithmetic import cdiv
from playground.language.tensors import Tensor
from playground.language.tile_memory import load, store
from playground.language.values import Scalar
from playground.language.views import product
from playground.ops.tile_order import Index, by_groups
from playground.sources import Sources

# An index for each axis. Along the tile's own axes it counts tiles, and elsewhere elements.
Position = dict[int, Index]


@dataclass(eq=False)
class KernelSpec:
    """All that a fused kernel's code depends on. The kernel calls it to get its `Domain`."""

    group: Group
    operands: Sequence[Read]  # In the order of the kernel's arrays.
    numbers: Sequence[Value]
    sources: Sources
    pattern: AccessPattern
    runs: Sequence[Sequence[int]]
    tile: tuple[int, ...]
    alignments: tuple[int, ...]  # Empty on the CPU.
    persistent: bool  # Whether each block loops over many tiles.

    def _call_in_kernel(self, tracer: Tracer, *arguments: Any) -> Domain:
        for label, text in self.sources.functions.items():
            tracer.sources.functions.setdefault(label, text)
        return Domain(tracer, self, *arguments)


class Domain:
    """A kernel's axes, cut into tiles. There are `blocks` blocks, and each loops for `steps`."""

    def __init__(
        self,
        tracer: Tracer,
        spec: KernelSpec,
        arrays: Sequence[Tensor],
        numbers: Sequence[Scalar],
        sizes: Sequence[Index],
    ) -> None:
        self.tracer, self.spec, self.numbers = tracer, spec, numbers
        pattern = spec.pattern
        self._arrays = list(zip(arrays, pattern.accesses, strict=True))
        self._first = len(pattern.looped) - pattern.tiled  # The first axis of the tile.
        self._extents = (1,) * self._first + spec.tile
        self.tile_shape = spec.tile[:2]
        self._sizes = dict(zip(pattern.unsized_axes, sizes, strict=True))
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

    def position_of(self, block: Index) -> Position:
        """Which tile the block with this number computes."""
        if not (self.spec.group.matmul and self.spec.alignments):
            return self.unravel(block, self._shared)
        *batch, m, n = self._shared
        place = self.tracer.call(by_groups, [block, self._counts[m], self._counts[n]], {})
        matrix, i, j = map(i64, place)
        return self.unravel(matrix, batch) | {m: i, n: j}

    def unravel(self, index: Index, axes: Sequence[int]) -> Position:
        """Split a flat, row-major index into an index for each of these axes."""
        position = {}
        for axis in reversed(axes[1:]):
            index, position[axis] = index // self._counts[axis], index % self._counts[axis]
        return position | dict.fromkeys(axes[:1], index)

    def _place(
        self, array: Tensor, access: Access, position: Position
    ) -> tuple[Tensor, tuple[Index, ...], tuple[int, ...]]:
        """An operand's matrix or vector, and the index and the shape of a tile in it."""
        inner = access.order[len(access.outer) :]
        index = tuple(0 if axis is None else position[axis] for axis in inner)
        shape = tuple(1 if axis is None else self._extents[axis] for axis in inner)
        view = array[tuple(position[axis] for axis in access.outer)] if access.outer else array
        return view, index, shape

    def load(self, number: int, position: Position) -> object:
        """A tile of an operand, or a number if that is all that the tile would hold."""
        array, access = self._arrays[number]
        view, index, shape = self._place(array, access, position)
        if all(axis is None for axis in access.inner):
            return view[index]
        return load(view, index, shape).T if access.transposed else load(view, index, shape)

    def store(self, number: int, position: Position, value: object, dtype: DType) -> None:
        array, access = self._arrays[number]
        view, index, shape = self._place(array, access, position)
        tile = broadcasting.broadcast(value, shape[::-1] if access.transposed else shape, dtype)
        store(view, index, tile.T if access.transposed else tile)

    def axes_of(self, read: Read) -> list[int]:
        """The kernel's axes that a value runs along."""
        return [axis for axis, run in enumerate(self.spec.runs) if run and run[0] in read.axes]

    def holds_elements(self, read: Read, position: Position) -> object:
        """A mask of the places in a value's tile that are not padding."""
        # A vector in a matmul is a matrix of one row or column, so the product is padded there too.
        runs, sizes = self.spec.runs, self.spec.group.domain
        units = [axis for axis in self._shared if runs[axis] and sizes[runs[axis][0]] == 1]
        return self.inside([*self.axes_of(read), *units], position)

    def indices(self, axis: int, position: Position) -> Any:
        """The index along one axis of each element of the tile."""
        if axis < self._first:
            return position[axis]
        indices = tile_maths.arange(self._extents[axis]) + position[axis] * self._extents[axis]
        return indices[:, None] if axis - self._first < len(self.tile_shape) - 1 else indices

    def inside(self, axes: Sequence[int], position: Position) -> object:
        """A mask of the tile's elements that are within bounds along all of these axes."""
        ragged = [axis for axis in axes if axis >= self._first]
        tests = [self.indices(axis, position) < self._sizes[axis] for axis in ragged]
        return functools.reduce(operator.and_, tests) if tests else True
