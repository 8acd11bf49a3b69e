"""Traces the ops of a group on one block's tiles, for the kernels in kernels.py."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

from playground.frontend import calls
from playground.frontend.frames import give_name
from playground.fusion.codegen.domain import Domain, Position
from playground.fusion.graph import elementwise
from playground.fusion.graph.nodes import CONSTANT, REDUCTIONS, Node
from playground.fusion.passes.groups import Read, reduced_axes
from playground.fusion.passes.to_mlir import location_of_spans
from playground.fusion.tracing.facades import require_count
from playground.language import tile_maths, tiles
from playground.language.arithmetic import maximum, minimum, where
from playground.language.casts import cast
from playground.language.dtypes import DType
from playground.language.scope import traced
from playground.language.tiles import Tile
from playground.language.values import Scalar

_COMBINE = {"pg.sum": operator.add, "pg.max": maximum, "pg.min": minimum}


class BlockEmitter:
    """A value is a tile, or a number if it is the same all over the tile."""

    def __init__(self, domain: Domain, block: Any) -> None:
        recipe, position = domain.recipe, domain.position_of(block)
        self._domain, self._position, self._group = domain, position, recipe.group
        stores = len(self._group.stored)
        self._loads = {read: k for k, read in enumerate(recipe.operands) if k >= stores}
        # What is the same all along the looped axes, and so is computed once.
        numbers = zip(recipe.numbers, domain.numbers, strict=True)
        self._fixed: dict[Read, Any] = {Read(value, ()): number for value, number in numbers}
        self.stores_whole_rows = any(map(self._varies, self._group.written()))
        self.precision = self._group.matmul.attrs.get("precision") if self._group.matmul else None

    def _at(self, step: Any) -> Position:
        return self._position | self._domain.unravel(step, self._domain.looped)

    def _varies(self, read: Read) -> bool:
        return any(axis in self._group.reduced for axis in read.axes)

    def _store(self, varying: bool, position: Position, known: dict[Read, Any]) -> None:
        written = enumerate(self._group.written())
        results = {number: read for number, read in written if self._varies(read) == varying}
        self._evaluate(list(results.values()), position, known)
        for number, read in results.items():
            self._domain.store(number, position, known[read], read.value.dtype)

    def store_results(self) -> None:
        self._store(False, self._position, self._fixed)
        self._hoist([read for read in self._group.written() if self._varies(read)])

    def store_rows(self, step: Any) -> None:
        self._store(True, self._at(step), dict(self._fixed))

    def zeros(self) -> Tile:
        assert self._group.matmul
        return tile_maths.zeros(self._domain.tile_shape, self._group.matmul.result.dtype)

    def left(self, step: Any) -> Any:
        return self._domain.load(len(self._group.stored), self._at(step))

    def right(self, step: Any) -> Any:
        return self._domain.load(len(self._group.stored) + 1, self._at(step))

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
            tile_maths.full(self._domain.tile_shape, _neutral(n), _partial_type(n))
            for n in reductions
        )

    def accumulate(self, reductions: Sequence[Node], partial: Any, step: Any) -> tuple[Tile, ...]:
        position, known = self._at(step), dict(self._fixed)
        reads = [self._group.reads(node)[0] for node in reductions]
        self._evaluate(reads, position, known)
        inside, updated = self._domain.inside(self._domain.looped, position), []
        for node, read, before in zip(reductions, reads, partial, strict=True):
            with _located(node):
                terms = where(inside, before.dtype(known[read]), before.dtype(_neutral(node)))
                updated.append(_COMBINE[node.op](before, terms))
        return tuple(updated)

    def finish(self, reductions: Sequence[Node], partial: Any) -> None:
        axis = self._domain.reduced_axis
        for node, tile in zip(reductions, partial, strict=True):
            with _located(node):
                total = getattr(tile_maths, node.op.removeprefix("pg."))(tile, axis, keepdims=True)
                self._fixed[self._group.result_of(node)] = node.result.dtype(total)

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

    def _evaluate(self, wanted: Sequence[Read], position: Position, known: dict[Read, Any]) -> None:
        for read in self._needed(wanted, known):
            node = read.value.node
            if node and node.op == CONSTANT:
                known[read] = node.attrs["value"]
            elif node in self._group.members:
                with _located(node):
                    args = [known[each] for each in self._group.reads(node)]
                    known[read] = _convert(self._apply(node, args, position), node.result.dtype)
            else:
                known[read] = self._domain.load(self._loads[read], position)
            if read.value.name:
                give_name(known[read], read.value.name)

    def _apply(self, node: Node, args: list[Any], position: Position) -> Any:
        if node.op in (elementwise.CAST, elementwise.COPY, *REDUCTIONS):
            return args[0]  # The reductions that come here are of one element.
        axes = self._domain.axes_of(self._group.result_of(node))
        if node.op == elementwise.ARANGE:
            return sum(self._domain.indices(axis, position) for axis in axes)
        if node.op == elementwise.EACH:
            inside = self._domain.inside(axes, position)
            return self._by_element(node, inside, args)
        if not node.op.startswith("pg."):
            return _upstream(node, args)
        if elementwise.can_fail(node) and isinstance(args[1], Tile):
            # The zeros that pad a ragged tile must not count as a division by zero.
            inside = self._domain.inside(axes, position)
            args[1] = where(inside, args[1], args[1].dtype(1))
        return elementwise.FUNCTIONS[node.op.removeprefix("pg.")](*args)

    def _by_element(self, node: Node, inside: Any, args: Sequence[Any]) -> Any:
        (op, attrs, count), dtype = node.payload, node.result.dtype

        def expansion(*elements: Any) -> Any:
            results = op._expand(
                functools.partial(calls.call, self._domain.tracer), elements, attrs
            )
            require_count(op, results, count)
            return dtype(results[node.attrs["result"]])

        def one(*elements: Any) -> Any:
            return calls.call(
                self._domain.tracer, _unless_padding, [expansion, dtype, *elements], {}
            )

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
