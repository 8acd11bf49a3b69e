"""Runs the steps of a fused call: launches each group's kernel, and makes views on the host."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from playground.graph import elementwise, kernels, memory, tiling
from playground.graph.arrangement import Arrangement, arrange
from playground.graph.blocks import Recipe
from playground.graph.graph import CONSTANT, LAUNCH, NUMBER, REARRANGE, RESHAPE, Node, Value
from playground.graph.groups import Group, Read
from playground.graph.sizes import Bindings, value_of
from playground.language.arithmetic import cdiv
from playground.locations import Sources
from playground.runtime import selection
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.tile_kernel import TileKernel

_MOST_LAUNCHES = 256
_TEMPLATES = {
    "elementwise": kernels.fused_elementwise,
    "matmul": kernels.fused_matmul,
    "rows": kernels.fused_rows,
}


@dataclass
class Call:
    """The sizes of one call, and its arrays so far."""

    bindings: Bindings
    arrays: dict[Value, Any] = field(default_factory=dict)

    def shape_of(self, value: Value) -> tuple[int, ...]:
        return tuple(value_of(size, self.bindings) for size in value.shape)

    def destination(self, value: Value) -> Any:
        if value not in self.arrays:
            self.arrays[value] = memory.empty(self.shape_of(value), value.dtype)
        return self.arrays[value]

    def read(self, value: Value) -> Any:
        """An array, a view of one, or a number."""
        node = value.node
        if node is None or node.op not in (CONSTANT, NUMBER, REARRANGE):
            return self.arrays[value]
        if node.op != REARRANGE:
            return node.attrs["value"] if node.op == CONSTANT else node.payload(self.bindings)
        source = self.read(node.inputs[0])
        order = [axis for axis in node.attrs["axes"] if axis >= 0]
        order += [axis for axis in range(source.ndim) if axis not in order]
        return source.transpose(order).reshape(self.shape_of(value))


class HostStep:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.inputs = node.inputs

    def run(self, call: Call) -> None:
        node, inputs = self.node, list(map(call.read, self.inputs))
        if node.op == LAUNCH:
            node.payload(*inputs, *map(call.destination, node.results))
        elif node.op == RESHAPE:
            call.arrays[node.result] = inputs[0].reshape(call.shape_of(node.result))
        else:
            axis, start = node.attrs["axis"], max(value_of(node.payload, call.bindings), 0)
            before, count = (slice(None),) * axis, call.shape_of(node.result)[axis]
            onward = inputs[0][(*before, slice(start, None, node.attrs["step"]))]
            call.arrays[node.result] = onward[(*before, slice(count))]


class KernelStep:
    """A group, with a kernel for each pattern of strides that it has met."""

    def __init__(
        self, group: Group, name: str, sources: Sources, options: Mapping[str, Any], fit: bool
    ) -> None:
        self.group, self._sources, self._fit = group, sources, fit
        reads = [
            read for node in group.nodes if node is not group.matmul for read in group.reads(node)
        ]
        outside = list(dict.fromkeys(r for r in reads if r.value.node not in group.members))
        self._loads = [
            *(group.reads(group.matmul) if group.matmul else ()),
            *(read for read in outside if not read.value.weak),
        ]
        self._numbers = [r.value for r in outside if r.value.node and r.value.node.op == NUMBER]
        self._operands: list[Read] = [*group.written(), *self._loads]
        self.inputs = [read.value for read in self._loads]
        self._arrays_type = _named([read.value for read in self._operands], len(group.stored))
        checked = any(map(elementwise.can_fail, group.members))
        self._kernel: Kernel = TileKernel(_TEMPLATES[group.kind], checked=checked)
        self._kernel.__name__ = name
        self._options = dict(options)
        self._recipes: dict[Hashable, Recipe] = {}
        self._launches: dict[Hashable, tuple[Launch, Arrangement, Recipe]] = {}

    def run(self, call: Call) -> None:
        arrays = [*map(call.destination, self.group.stored), *(call.arrays[v] for v in self.inputs)]
        domain = [value_of(size, call.bindings) for size in self.group.domain]
        key = selection.current(), *domain, *(array.strides for array in arrays)
        if key not in self._launches:
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches.clear()
            self._launches[key] = self._prepare(domain, arrays)
        launch, arrangement, recipe = self._launches[key]
        pairs = zip(arrays, arrangement.views, strict=True)
        views = self._arrays_type(
            *(a.transpose(order).reshape(shape) for a, (order, shape) in pairs)
        )
        launch(
            views,
            tuple(map(call.read, self._numbers)),
            tuple(arrangement.sizes[k] for k in recipe.pattern.unheld),
            recipe,
        )

    def _prepare(
        self, domain: list[int], arrays: Sequence[Any]
    ) -> tuple[Launch, Arrangement, Recipe]:
        group = self.group
        placed = [(array, read.axes) for array, read in zip(arrays, self._operands, strict=True)]
        arrangement = arrange(group, domain, placed)
        pattern, runs, sizes = arrangement.pattern, arrangement.runs, arrangement.sizes
        known = [
            size if self._fit or all(isinstance(group.domain[axis], int) for axis in run) else None
            for run, size in zip(runs, sizes, strict=True)
        ]
        tile, options = tiling.choose(group, pattern, known)
        key = pattern, tile, *map(tuple, runs)
        if key not in self._recipes:
            self._recipes[key] = Recipe(
                group, self._operands, self._numbers, pattern, runs, tile, self._sources
            )
        extents = (1,) * (len(sizes) - len(tile)) + tile
        counts = zip(map(cdiv, sizes, extents), pattern.looped, strict=True)
        blocks = math.prod(count for count, looped in counts if not looped)
        kernel = self._kernel.options(**options | self._options)
        return kernel[blocks], arrangement, self._recipes[key]


def _named(values: Sequence[Value], stored: int) -> Any:
    """A tuple type whose fields give the kernel's arguments their names in the IR."""
    names: list[str] = []
    for number, value in enumerate(values):
        name = (
            "out" if number < stored else re.sub(r"\W+", "_", value.name).strip("_") or "temporary"
        )
        names.append(f"{name}_{number}" if name in names else name)
    return collections.namedtuple("Arrays", names, rename=True)
