"""Traces the ops of a group on one block's tiles, for the kernels in kernels.py."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from playground.dtypes import DType
from playground.frontend.frames import give_name
from playground.fusion.codegen.domain import Domain, Position
from playground.fusion.graph import elementwise
from playground.fusion.graph.nodes import Node, Op
from playground.fusion.passes.groups import Read, reduced_axes
from playground.fusion.passes.to_mlir import location_of_spans, upstream_attributes
from playground.fusion.tracing.facades import call_expand
from playground.language import broadcasting, tile_maths
from playground.language.arithmetic import maximum, minimum, view, where
from playground.language.casts import cast
from playground.language.scope import traced
from playground.language.tiles import Tile
from playground.language.values import Scalar
from playground.ops.tile_order import Index

# The tile or the number that has been emitted for each value.
Emitted = dict[Read, object]
Round = tuple[Node, ...]  # Reductions that share a loop.
Partials = tuple[Tile, ...]  # A tile of partial results for each of them.
_COMBINE = {"pg.sum": operator.add, "pg.max": maximum, "pg.min": minimum}


class BlockEmitter:
    """Emits one block's work. The kernels call its public methods while they are traced.

    Each value of the group becomes a tile, or a number if it is the same all over the tile.
    """

    def __init__(self, domain: Domain, block: Index) -> None:
        spec, position = domain.spec, domain.position_of(block)
        self._domain, self._position, self._group = domain, position, spec.group
        stores = len(self._group.stored)
        self._loads = {read: k for k, read in enumerate(spec.operands) if k >= stores}
        # The values that do not change as the block loops, and so are computed once.
        numbers = zip(spec.numbers, domain.numbers, strict=True)
        self._invariant: Emitted = {Read(value, ()): number for value, number in numbers}
        self.stores_whole_rows = any(map(self._varies, self._group.written()))
        self.precision = self._group.matmul.attrs.get("precision") if self._group.matmul else None

    def _at(self, step: Index) -> Position:
        return self._position | self._domain.unravel(step, self._domain.looped)

    def _varies(self, read: Read) -> bool:
        return any(axis in self._group.reduced for axis in read.axes)

    def _store(self, varying: bool, position: Position, known: Emitted) -> None:
        written = enumerate(self._group.written())
        results = {number: read for number, read in written if self._varies(read) == varying}
        self._evaluate(list(results.values()), position, known)
        for number, read in results.items():
            self._domain.store(number, position, known[read], read.value.dtype)

    def store_results(self) -> None:
        """Store the results that do not vary along the looped axes, and prepare for the others."""
        self._store(False, self._position, self._invariant)
        self._hoist([read for read in self._group.written() if self._varies(read)])

    def store_rows(self, step: Index) -> None:
        self._store(True, self._at(step), dict(self._invariant))

    def zeros(self) -> Tile:
        assert self._group.matmul
        return tile_maths.zeros(self._domain.tile_shape, self._group.matmul.result.dtype)

    def left(self, step: Index) -> Any:
        return self._domain.load(len(self._group.stored), self._at(step))

    def right(self, step: Index) -> Any:
        return self._domain.load(len(self._group.stored) + 1, self._at(step))

    def set_product(self, product: Tile) -> None:
        assert self._group.matmul
        self._invariant[self._group.result_of(self._group.matmul)] = product

    @property
    def rounds(self) -> tuple[Round, ...]:
        """The reductions, by round. Those of one round do not depend on one another."""
        depth: dict[Node | None, int] = {}
        for node in self._group.nodes:
            before = (depth.get(read.value.node, 0) for read in self._group.reads(node))
            depth[node] = max(before, default=0) + (1 if reduced_axes(node) else 0)
        found = [node for node in self._group.nodes if reduced_axes(node)]
        levels = sorted({depth[node] for node in found})
        return tuple(tuple(node for node in found if depth[node] == level) for level in levels)

    def start(self, reductions: Round) -> Partials:
        """The partial results before the loop. Their lanes are combined only in `finish`."""
        self._hoist([self._group.reads(node)[0] for node in reductions])
        shape = self._domain.tile_shape
        return tuple(tile_maths.full(shape, _identity(n), _partial_type(n)) for n in reductions)

    def accumulate(self, reductions: Round, partial: Partials, step: Index) -> Partials:
        position, known = self._at(step), dict(self._invariant)
        reads = [self._group.reads(node)[0] for node in reductions]
        self._evaluate(reads, position, known)
        inside, updated = self._domain.inside(self._domain.looped, position), []
        for node, read, before in zip(reductions, reads, partial, strict=True):
            with _located(node):
                terms = where(inside, before.dtype(known[read]), before.dtype(_identity(node)))
                updated.append(_COMBINE[node.op](before, terms))
        return tuple(updated)

    def finish(self, reductions: Round, partial: Partials) -> None:
        axis = self._domain.reduced_axis
        for node, tile in zip(reductions, partial, strict=True):
            with _located(node):
                total = getattr(tile_maths, node.op.removeprefix("pg."))(tile, axis, keepdims=True)
                result = tile_maths.undo_widening(total, node.result.dtype)
                self._invariant[self._group.result_of(node)] = result

    def _needed(self, wanted: Sequence[Read], known: Emitted) -> list[Read]:
        """The values that `wanted` needs and `known` lacks, each after its own inputs."""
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
        """Emit now, before the loop, the parts of `wanted` that are the same in each iteration."""
        needed = self._needed(wanted, self._invariant)
        invariant = [read for read in needed if not self._varies(read)]
        self._evaluate(invariant, self._position, self._invariant)

    def _evaluate(self, wanted: Sequence[Read], position: Position, known: Emitted) -> None:
        for read in self._needed(wanted, known):
            node = read.value.node
            if node and node.op == Op.CONSTANT:
                known[read] = node.attrs["value"]
            elif node in self._group.members:
                with _located(node):
                    args = [known[each] for each in self._group.reads(node)]
                    known[read] = _convert(self._apply(node, args, position), node.result.dtype)
            else:
                known[read] = self._domain.load(self._loads[read], position)
            if read.value.name:
                give_name(known[read], read.value.name)

    def _apply(self, node: Node, args: list[object], position: Position) -> object:
        if node.op in (Op.CAST, Op.COPY, *Op.REDUCTIONS):
            return args[0]  # The reductions that come here are of one element.
        if node.op == Op.BITCAST:
            return view(args[0], node.result.dtype)
        result = self._group.result_of(node)
        if node.op == Op.ARANGE:
            axes = self._domain.axes_of(result)
            return sum(self._domain.indices(axis, position) for axis in axes)
        if node.op == Op.MAP:
            return self._map(node, self._domain.holds_elements(result, position), args)
        if elementwise.can_fail(node) and isinstance(args[1], Tile):
            # The zeros that pad a ragged tile must not count as a division by zero.
            inside = self._domain.holds_elements(result, position)
            args[1] = where(inside, args[1], args[1].dtype(1))
        if not node.op.startswith("pg."):
            return _upstream(node, args)
        return elementwise.FUNCTIONS[node.op.removeprefix("pg.")](*args)

    def _map(self, node: Node, inside: object, args: Sequence[object]) -> object:
        """Trace a facade's `expand` on one element. It is not run on a tile's padding."""
        (op, attrs, count), dtype = node.payload, node.result.dtype
        tracer = self._domain.tracer

        def expansion(*elements: object) -> object:
            return dtype(call_expand(op, elements, attrs, count, tracer)[node.attrs["result"]])

        def one(*elements: object) -> object:
            return tracer.call(_unless_padding, [expansion, dtype, *elements], {})

        return _each_element(one, [inside, *args])


@traced
def _unless_padding(
    function: Callable[..., object], dtype: DType, inside: object, *elements: object
) -> object:
    return function(*elements) if inside else dtype(0)


def _located(node: Node) -> ir.Location:
    """Within `with`, new ops point at the user's line and not at that of our kernel."""
    return location_of_spans(node.spans, ir.Location.current)


def _convert(value: object, dtype: DType) -> object:
    return value if isinstance(value, Tile) and value.dtype is dtype else dtype(value)


def _partial_type(node: Node) -> DType:
    dtype = node.result.dtype
    return tile_maths.sum_type(dtype) if dtype.is_float else dtype


def _identity(node: Node) -> float:
    dtype = node.result.dtype
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.bounds
    return {"pg.sum": 0, "pg.max": lowest, "pg.min": highest}[node.op]


def _upstream(node: Node, args: Sequence[object]) -> object:
    """An op of the arith or the math dialect, which a user's pass put in the graph."""

    def one(*elements: object) -> Scalar:
        pairs = zip(elements, node.inputs, strict=True)
        operands = [cast(element, value.dtype).ir for element, value in pairs]
        attrs = upstream_attributes(node)
        op = ir.Operation.create(node.op, [node.result.dtype.ir_type()], operands, attrs)
        return Scalar(op.result, node.result.dtype)

    return _each_element(one, args)


def _each_element(function: Callable[..., object], args: Sequence[object]) -> object:
    return broadcasting.each_element(function, args) if Tile in map(type, args) else function(*args)
