"""A group: the ops that one kernel computes, and how the axes of each lie in its loops."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from playground.fusion.graph.nodes import Extent, Node, Op, Shape, Value

# For each axis of a value, the axis of the domain that it runs along. None if its size is 1.
Axes = tuple[int | None, ...]


class Read(NamedTuple):
    """A value, and the domain's axes that it lies along. A transposition only changes those."""

    value: Value
    axes: Axes


@dataclass(eq=False)
class Group:
    """The ops of one kernel.

    Its `domain` has the size of each loop, as if the ops were written as one nest of loops. Blocks
    divide the domain among them, except for the `reduced` axes, along which each block loops.
    """

    position: int  # Groups run in this order, which is that of their last ops in the graph.
    domain: list[Extent]
    reduced: tuple[int, ...] = ()
    matmul: Node | None = None
    members: dict[Node, Axes] = field(default_factory=dict)  # Last op first.
    stored: list[Value] = field(default_factory=list)  # The results that go to memory.
    reasons: list[str] = field(default_factory=list)  # Why it is not part of another kernel.

    @property
    def kind(self) -> str:
        return "matmul" if self.matmul else "rows" if self.reduced else "elementwise"

    @property
    def root(self) -> Node:
        return next(iter(self.members))

    @property
    def nodes(self) -> list[Node]:
        return list(reversed(self.members))

    def broadcast_axes(self, axes: Axes) -> tuple[int, ...]:
        """The axes of the domain along which a value that lies on `axes` is repeated."""
        return tuple(k for k, size in enumerate(self.domain) if size != 1 and k not in axes)

    def axes_for(self, shape: Shape) -> Axes | None:
        """A way to lay a value of this shape in the domain, if there is one."""
        if shape == self.root.result.shape:
            return self.result_of(self.root).axes
        free = [k for k in range(len(self.domain)) if not (self.matmul and k in self.reduced)]
        axes: list[int | None] = []
        for size in shape:
            matches = [k for k in free if self.domain[k] == size and k not in axes]
            if size != 1 and not matches:
                return None
            axes.append(None if size == 1 else matches[0])
        return tuple(axes)

    def new_axis(self, size: Extent) -> int:
        self.domain.append(size)
        return len(self.domain) - 1

    def reads(self, node: Node) -> list[Read]:
        """The inputs of a member, each with the axes along which the member reads it."""
        axes = self.members[node]
        if node.op == Op.MATMUL:
            *batch, m, n = axes
            (a, b), (k,) = node.inputs, self.reduced
            return [_read(a, (*batch, m, k)), _read(b, (*batch, k, n))]
        if node.op in Op.REDUCTIONS:
            along = dict(zip(reduced_axes(node), self.reduced, strict=False))
            axes = tuple(along.get(own, axis) for own, axis in enumerate(axes))
        return [_read(each, axes) for each in node.inputs]

    def result_of(self, node: Node) -> Read:
        return _read(node.result, self.members[node])

    def written(self) -> list[Read]:
        return [self.result_of(each.node) for each in self.stored if each.node]


def reduced_axes(node: Node) -> list[int]:
    """The axes that a reduction reduces, less those of size 1. Other ops have none."""
    axes = node.attrs["axes"] if node.op in Op.REDUCTIONS else []
    return [axis for axis in axes if node.inputs[0].shape[axis] != 1]


def source_of(value: Value) -> Value:
    """The array in memory that a value is a transposition of, or else the value itself."""
    while value.node and value.node.op == Op.REARRANGE:
        value = value.node.inputs[0]
    return value


def _read(value: Value, axes: Axes) -> Read:
    """Line a value's axes up with the last of `axes`, as broadcasting does."""
    own = axes[len(axes) - len(value.shape) :]
    while value.node and value.node.op == Op.REARRANGE:
        places = dict(zip(value.node.attrs["axes"], own, strict=True))
        value = value.node.inputs[0]
        own = tuple(map(places.get, range(len(value.shape))))
    pairs = zip(own, value.shape, strict=True)
    return Read(value, tuple(None if size == 1 else axis for axis, size in pairs))
