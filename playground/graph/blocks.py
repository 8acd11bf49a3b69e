"""Traces the ops of a group on one block's tiles, for the kernels in kernels.py."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mlir import ir

from playground.frontend import calls
from playground.frontend.frames import give_name
from playground.frontend.tracer import Tracer
from playground.graph import elementwise
from playground.graph.arrangement import Access, Pattern
from playground.graph.facade import require_count
from playground.graph.graph import CONSTANT, REDUCTIONS, Node, Value
from playground.graph.groups import Group, Read, reduced_axes
from playground.graph.printing import location_of_spans
from playground.language import tile_maths, tiles
from playground.language.arithmetic import cdiv, maximum, minimum, where
from playground.language.casts import cast
from playground.language.dtypes import DType, i64
from playground.language.scope import traced
from playground.language.threads import block_id
from playground.language.tile_memory import load, store
from playground.language.tiles import Tile
from playground.language.values import Scalar
from playground.locations import Sources
from playground.ops._matmul import by_groups

_COMBINE = {"pg.sum": operator.add, "pg.max": maximum, "pg.min": minimum}


@dataclass(eq=False)
class Recipe:
    """The compile-time argument of a fused kernel. Calling it there gives the Block."""

    group: Group
    operands: Sequence[Read]  # In the order of the kernel's arrays.
    numbers: Sequence[Value]
    sources: Sources
    pattern: Pattern
    runs: Sequence[Sequence[int]]
    tile: tuple[int, ...]
    alignments: tuple[int, ...]
    on_gpu: bool

    def _call_in_kernel(self, tracer: Tracer, arrays: Any, numbers: Any, sizes: Any) -> Block:
        for label, text in self.sources.functions.items():
            tracer.sources.functions.setdefault(label, text)
        return Block(tracer, self, arrays, numbers, sizes)


class Block:
    def __init__(self, tracer: Tracer, recipe: Recipe, arrays: Any, numbers: Any, sizes: Any):
        self._tracer, self._recipe, self._group = tracer, recipe, recipe.group
        pattern, stores = recipe.pattern, len(recipe.group.stored)
        self._arrays = list(zip(arrays, pattern.accesses, strict=True))
        self._loads = {read: k for k, read in enumerate(recipe.operands) if k >= stores}
        self._first = len(pattern.looped) - pattern.tiled  # The first axis of the tile.
        self._extents = (1,) * self._first + recipe.tile
        self._shape = recipe.tile[:2]
        self._sizes = dict(zip(pattern.unheld, sizes, strict=True))
        for array, access in reversed(self._arrays):
            order = (*access.outer, *access.inner[:: -1 if access.flipped else 1])
            for axis, size in zip(order, array.shape, strict=True):
                if axis is not None:
                    self._sizes[axis] = size
        self._counts = [
            self._sizes[axis] if extent == 1 else cdiv(self._sizes[axis], extent)
            for axis, extent in enumerate(self._extents)
        ]
        self._looped = [axis for axis, looped in enumerate(pattern.looped) if looped]
        shared = [axis for axis, looped in enumerate(pattern.looped) if not looped]
        if self._group.matmul and recipe.on_gpu:
            *batch, m, n = shared
            place = block_id(), self._counts[m], self._counts[n]
            matrix, i, j = map(i64, calls.call(tracer, by_groups, place, {}))
            self._position = self._unravel(matrix, batch) | {m: i, n: j}
        else:
            self._position = self._unravel(block_id(), shared)
        # What is the same all along the looped axes, and so is computed once.
        self._fixed: dict[Read, Any] = {
            Read(value, ()): number for value, number in zip(recipe.numbers, numbers, strict=True)
        }
        self.steps = functools.reduce(operator.mul, [self._counts[k] for k in self._looped] or [1])
        self.stores_whole_rows = any(map(self._varies, self._group.written()))
        self.precision = self._group.matmul.attrs.get("precision") if self._group.matmul else None

    def _unravel(self, index: Any, axes: Sequence[int]) -> dict[int, Any]:
        position = {}
        for axis in axes[:0:-1]:
            index, position[axis] = index // self._counts[axis], index % self._counts[axis]
        return position | dict.fromkeys(axes[:1], index)

    def _at(self, step: Any) -> dict[int, Any]:
        return self._position | self._unravel(step, self._looped)

    def _varies(self, read: Read) -> bool:
        return any(axis in self._group.reduced for axis in read.axes)

    def _place(self, number: int, position: dict[int, Any]) -> tuple[Any, Any, Any, Access]:
        """An operand's matrix or vector, and the index and the shape of this block's tile in it."""
        array, access = self._arrays[number]
        inner = access.inner[:: -1 if access.flipped else 1]
        index = tuple(0 if axis is None else position[axis] for axis in inner)
        shape = tuple(1 if axis is None else self._extents[axis] for axis in inner)
        view = array[tuple(position[axis] for axis in access.outer)] if access.outer else array
        return view, index, shape, access

    def _load(self, number: int, position: dict[int, Any]) -> Any:
        view, index, shape, access = self._place(number, position)
        if all(axis is None for axis in access.inner):
            return view[index]
        return load(view, index, shape).T if access.flipped else load(view, index, shape)

    def _store(self, varying: bool, position: dict[int, Any], known: dict[Read, Any]) -> None:
        results = [
            (k, r) for k, r in enumerate(self._group.written()) if self._varies(r) == varying
        ]
        self._evaluate([read for _, read in results], position, known)
        for number, read in results:
            view, index, shape, access = self._place(number, position)
            tile = tiles.spread(
                known[read], shape[:: -1 if access.flipped else 1], read.value.dtype
            )
            store(view, index, tile.T if access.flipped else tile)

    def store_results(self) -> None:
        self._store(False, self._position, self._fixed)
        self._hoist([read for read in self._group.written() if self._varies(read)])

    def store_rows(self, step: Any) -> None:
        self._store(True, self._at(step), dict(self._fixed))

    def zeros(self) -> Tile:
        assert self._group.matmul
        return tile_maths.zeros(self._shape, self._group.matmul.result.dtype)

    def left(self, step: Any) -> Any:
        return self._load(len(self._group.stored), self._at(step))

    def right(self, step: Any) -> Any:
        return self._load(len(self._group.stored) + 1, self._at(step))

    def set_product(self, product: Tile) -> None:
        assert self._group.matmul
        self._fixed[self._group.result_of(self._group.matmul)] = product

    @property
    def rounds(self) -> tuple[tuple[Node, ...], ...]:
        """Reductions that do not wait for one another share a pass."""
        depth: dict[Node | None, int] = {}
        for node in self._group.nodes:
            before = (depth.get(read.value.node, 0) for read in self._group.reads(node))
            depth[node] = max(before, default=0) + bool(reduced_axes(node))
        found = [node for node in self._group.nodes if reduced_axes(node)]
        levels = sorted({depth[node] for node in found})
        return tuple(tuple(node for node in found if depth[node] == level) for level in levels)

    def start(self, reductions: Sequence[Node]) -> tuple[Tile, ...]:
        """Each element of a tile keeps a partial result, so lanes meet only after the loop."""
        self._hoist([self._group.reads(node)[0] for node in reductions])
        return tuple(
            tile_maths.full(self._shape, _neutral(n), _partial_type(n)) for n in reductions
        )

    def accumulate(self, reductions: Sequence[Node], partial: Any, step: Any) -> tuple[Tile, ...]:
        position, known = self._at(step), dict(self._fixed)
        reads = [self._group.reads(node)[0] for node in reductions]
        self._evaluate(reads, position, known)
        inside, updated = self._inside(self._looped, position), []
        for node, read, before in zip(reductions, reads, partial, strict=True):
            with _located(node):
                terms = where(inside, before.dtype(known[read]), before.dtype(_neutral(node)))
                updated.append(_COMBINE[node.op](before, terms))
        return tuple(updated)

    def finish(self, reductions: Sequence[Node], partial: Any) -> None:
        axis = self._looped[-1] - self._first
        for node, tile in zip(reductions, partial, strict=True):
            with _located(node):
                total = getattr(tile_maths, node.op.removeprefix("pg."))(tile, axis, keepdims=True)
                self._fixed[self._group.result_of(node)] = node.result.dtype(total)

    def _inside(self, axes: Sequence[int], position: dict[int, Any]) -> Any:
        """Whether each element of a tile lies within the domain, along those of these axes."""
        ragged = [axis for axis in axes if axis >= self._first]
        tests = [self._indices(axis, position) < self._sizes[axis] for axis in ragged]
        return functools.reduce(operator.and_, tests) if tests else True

    def _indices(self, axis: int, position: dict[int, Any]) -> Any:
        """Where along an axis of the domain each element of the tile is."""
        if axis < self._first:
            return position[axis]
        indices = tile_maths.arange(self._extents[axis]) + position[axis] * self._extents[axis]
        return indices[:, None] if axis - self._first < len(self._shape) - 1 else indices

    def _needed(self, wanted: Sequence[Read], known: dict[Read, Any]) -> list[Read]:
        """What must be found to have `wanted`, each after what it is computed from."""
        order: dict[Read, None] = {}
        pending = [(read, False) for read in reversed(wanted)]
        while pending:
            read, ready = pending.pop()
            node = read.value.node
            if ready:
                order[read] = None
            elif read not in known and read not in order:
                pending.append((read, True))
                if node in self._group.members:
                    pending += [(each, False) for each in reversed(self._group.reads(node))]
        return list(order)

    def _hoist(self, wanted: Sequence[Read]) -> None:
        fixed = [read for read in self._needed(wanted, self._fixed) if not self._varies(read)]
        self._evaluate(fixed, self._position, self._fixed)

    def _evaluate(
        self, wanted: Sequence[Read], position: dict[int, Any], known: dict[Read, Any]
    ) -> None:
        for read in self._needed(wanted, known):
            node = read.value.node
            if node and node.op == CONSTANT:
                known[read] = node.attrs["value"]
            elif node in self._group.members:
                with _located(node):
                    args = [known[each] for each in self._group.reads(node)]
                    known[read] = _convert(self._apply(node, args, position), node.result.dtype)
            else:
                known[read] = self._load(self._loads[read], position)
            if read.value.name:
                give_name(known[read], read.value.name)

    def _apply(self, node: Node, args: list[Any], position: dict[int, Any]) -> Any:
        if node.op in (elementwise.CAST, elementwise.COPY, *REDUCTIONS):
            return args[0]  # The reductions that come here are of one element.
        if node.op == elementwise.ARANGE:
            return sum(self._indices(axis, position) for axis in self._axes_of(node))
        if node.op == elementwise.EACH:
            inside = self._inside(self._axes_of(node), position)
            return self._by_element(node, inside, args)
        if not node.op.startswith("pg."):
            return _upstream(node, args)
        if elementwise.can_fail(node) and isinstance(args[1], Tile):
            # The zeros that pad a ragged tile must not count as a division by zero.
            inside = self._inside(self._axes_of(node), position)
            args[1] = where(inside, args[1], args[1].dtype(1))
        return elementwise.FUNCTIONS[node.op.removeprefix("pg.")](*args)

    def _axes_of(self, node: Node) -> list[int]:
        own = self._group.result_of(node).axes
        return [axis for axis, run in enumerate(self._recipe.runs) if run and run[0] in own]

    def _by_element(self, node: Node, inside: Any, args: Sequence[Any]) -> Any:
        (op, attrs, count), dtype = node.payload, node.result.dtype

        def expansion(*elements: Any) -> Any:
            results = op._expand(functools.partial(calls.call, self._tracer), elements, attrs)
            require_count(op, results, count)
            return dtype(results[node.attrs["result"]])

        def one(*elements: Any) -> Any:
            return calls.call(self._tracer, _unless_padding, [expansion, dtype, *elements], {})

        every = [inside, *args]
        return tiles.each_element(one, every) if Tile in map(type, every) else one(*every)


@traced
def _unless_padding(function: Any, dtype: DType, inside: Any, *elements: Any) -> Any:
    return function(*elements) if inside else dtype(0)


@contextmanager
def _located(node: Node) -> Iterator[None]:
    """Ops made here point at the user's line, not at that of our kernel."""
    with location_of_spans(node.spans, ir.Location.current):
        yield


def _convert(value: Any, dtype: DType) -> Any:
    if isinstance(value, Tile):
        return value if value.dtype is dtype else dtype(value)
    return cast(value, dtype) if isinstance(value, Scalar) else dtype(value)


def _partial_type(node: Node) -> DType:
    dtype = node.result.dtype
    return tile_maths.sum_type(dtype) if dtype.is_float else dtype


def _neutral(node: Node) -> Any:
    dtype = node.result.dtype
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.bounds
    return {"pg.sum": 0, "pg.max": lowest, "pg.min": highest}[node.op]


def _upstream(node: Node, args: Sequence[Any]) -> Any:
    """An op of the arith or the math dialect, which a user's pass put in the graph."""

    def one(*elements: Any) -> Scalar:
        pairs = zip(elements, node.inputs, strict=True)
        operands = [cast(element, value.dtype).ir for element, value in pairs]
        attrs = {name: ir.Attribute.parse(text) for name, text in node.payload.items()}
        dtype = node.result.dtype
        return Scalar(
            ir.Operation.create(node.op, [dtype.ir_type()], operands, attrs).result, dtype
        )

    return tiles.each_element(one, args) if Tile in map(type, args) else one(*args)
