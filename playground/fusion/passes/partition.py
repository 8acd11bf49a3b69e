"""The graph pass that partitions ops into kernels, and says why wherever it starts a new one.

It walks from the results to the arguments. Each op tries to join the first kernel that reads it,
and is also stored if a later kernel reads it. It never joins a later one, so no cycle can form.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from playground.fusion.graph import elementwise
from playground.fusion.graph.nodes import Graph, Node, Op, Value
from playground.fusion.passes.groups import Axes, Group, reduced_axes, source_of

ABOUT = (
    "Sorts the ops into kernels. Elementwise ops join one another, and the matmul or the reduction "
    "before them, so that what passes between them never goes to memory."
)

_MATMUL_OPERAND = "a matmul reads each operand many times, so it takes them from memory"
_TWO_MATMULS = "a kernel has room for the accumulator of one matmul"
_MATMUL_AND_ROWS = "a reduction needs whole rows, and a matmul's block holds only a tile of them"
_OTHER_AXES = "a kernel reduces along one set of axes, and shares the others out among its blocks"
_REPEATED = "it is broadcast, so each block would have to compute it again"
_SMALLER = "it is needed in memory too, at its own smaller shape"
_TWO_WAYS = "it is read along different axes at once, so a block would need two tiles of it"
_VIEW = "a reshape or a slice is a view of memory"
_OWN_KERNEL = "that op launches a kernel of its own"
_UNRELATED = "their kernels run over other axes, or read none of the same arrays"


class _Use(NamedTuple):
    """One read of a value. `position` is when its kernel or its host op runs."""

    position: int
    reader: Node
    group: Group | None
    axes: Axes = ()
    obstacle: str = ""  # Why the reader must have it in memory, if it must.


def fuse(graph: Graph) -> list[Group | Node]:
    """The steps of a call, in order: a group for each kernel, and the nodes that the host runs."""
    return _Partitioner(graph).run()


class _Partitioner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.groups: list[Group] = []
        self.uses: dict[Value, list[_Use]] = defaultdict(list)
        # For each value, the nearest values before it that no elementwise op produces. `origins`
        # looks through reductions too.
        self.feeds: dict[Value, frozenset[Value]] = {}
        self.origins: dict[Value, frozenset[Value]] = {}
        for node in graph.nodes:
            if node.op == Op.REARRANGE or elementwise.is_elementwise(node):
                self.feeds[node.result] = _gather(self.feeds, node.inputs)
            if node.op not in (*Op.ON_HOST, Op.MATMUL):
                self.origins[node.result] = _gather(self.origins, node.inputs)

    def run(self) -> list[Group | Node]:
        steps: list[Group | Node] = []
        for position, node in reversed(list(enumerate(self.graph.nodes))):
            if node.op in Op.ON_HOST:
                steps.append(node)
                obstacle = _OWN_KERNEL if node.op == Op.LAUNCH else _VIEW
                for each in node.inputs:
                    self.uses[source_of(each)].append(_Use(position, node, None, (), obstacle))
            elif node.op not in (Op.CONSTANT, Op.NUMBER, Op.REARRANGE):
                if group := self._place(node, position):
                    steps.append(group)
        return steps[::-1]

    def _place(self, node: Node, position: int) -> Group | None:
        """Put the node in a group. If that is a new one, return it."""
        uses = sorted(self.uses[node.result], key=lambda use: use.position)
        returned = node.result in self.graph.outputs
        if uses and not returned and self._recompute(node, uses):
            return None
        reason = ""
        if uses:
            first = [use for use in uses if use.position == uses[0].position]
            stored = returned or len(first) < len(uses)
            why = next((use.obstacle for use in first if use.obstacle), "")
            why = why or (_TWO_WAYS if len({use.axes for use in first}) > 1 else "")
            if not why and (group := first[0].group):
                why = self._obstacle(group, node, first[0].axes, stored)
                if not why:
                    self._join(group, node, first[0].axes, stored)
                    return None
            reason = f"{node.title} is not fused with {first[-1].reader.title}: {why}"
        elif self.groups:
            reason = f"{node.title} is not fused with the results after it: {_UNRELATED}"

        sibling = self._sibling(node, uses[0].position if uses else len(self.graph.nodes))
        own = tuple(None if size == 1 else k for k, size in enumerate(node.result.shape))
        group, axes = sibling or (Group(position, list(node.result.shape)), own)
        self._join(group, node, axes, stored=True)
        if reason and (uses or not sibling):
            group.reasons.insert(0, reason)
        if sibling:
            return None
        self.groups.append(group)
        return group

    def _recompute(self, node: Node, uses: list[_Use]) -> bool:
        """If each kernel that reads this elementwise op broadcasts it, copy it into all of them."""
        places = {(use.group, use.axes) for use in uses}
        cheap = elementwise.is_elementwise(node) and not self._heavy_producers(node)
        if not cheap or len(places) > len({use.group for use in uses}):
            return False
        if not all(u.group and not u.obstacle and u.group.broadcast_axes(u.axes) for u in uses):
            return False
        for use in uses:
            if use.group and node not in use.group.members:
                self._join(use.group, node, use.axes, stored=False)
        return True

    def _sibling(self, node: Node, needed_at: int) -> tuple[Group, Axes] | None:
        """A group that runs early enough, has the node's axes, and shares an input with it."""
        origins = _gather(self.origins, [node.result])
        for group in reversed(self.groups):
            if group.position < needed_at and origins & _gather(self.origins, group.stored):
                axes = group.axes_for(node.result.shape)
                if axes is not None and not self._obstacle(group, node, axes, stored=True):
                    return group, axes
        return None

    def _heavy_producers(self, node: Node) -> list[Node]:
        """The matmuls and reductions that an elementwise op follows."""
        before = (each.node for each in self.feeds.get(node.result, ()) if each.node)
        return [each for each in before if each.op == Op.MATMUL or reduced_axes(each)]

    def _obstacle(self, group: Group, node: Node, axes: Axes, stored: bool) -> str:
        """Why the node cannot join the group along these axes, or "" if it can."""
        repeated, producers = group.broadcast_axes(axes), self._heavy_producers(node)
        if node.op == Op.MATMUL or (producers and all(each.op == Op.MATMUL for each in producers)):
            # An epilogue should stay with its matmul, so it joins only where the matmul could.
            if group.reduced:
                return _TWO_MATMULS if group.matmul else _MATMUL_AND_ROWS
            if repeated:
                return _REPEATED
        if along := reduced_axes(node):
            if group.matmul:
                return _MATMUL_AND_ROWS
            lengths = [node.inputs[0].shape[axis] for axis in along]
            if repeated or group.reduced:
                fits = [group.domain[axis] for axis in repeated] == lengths
                return "" if fits and group.reduced in ((), repeated) else _OTHER_AXES
        elif stored and repeated and repeated != group.reduced:
            # A kernel can store one result for each row only if it reduces the rows.
            if group.reduced or not any(map(reduced_axes, producers)):
                return _SMALLER
        return ""

    def _join(self, group: Group, node: Node, axes: Axes, stored: bool) -> None:
        repeated = group.broadcast_axes(axes)
        if node.op == Op.MATMUL:
            *batch, m, n = axes
            axes = (*batch, *(group.new_axis(1) if axis is None else axis for axis in (m, n)))
            group.matmul, group.reduced = node, (group.new_axis(node.inputs[0].shape[-1]),)
        elif not group.reduced and (reduced_axes(node) or stored):
            lengths = (node.inputs[0].shape[axis] for axis in reduced_axes(node))
            group.reduced = repeated or tuple(map(group.new_axis, lengths))
        group.members[node] = axes
        if stored:
            group.stored.insert(0, node.result)
        obstacle = _MATMUL_OPERAND if node.op == Op.MATMUL else ""
        for read in group.reads(node):
            self.uses[read.value].append(_Use(group.position, node, group, read.axes, obstacle))


def _gather(table: dict[Value, frozenset[Value]], values: Iterable[Value]) -> frozenset[Value]:
    """The union of the table's sets for these arrays. One that has no set stands for itself."""
    return frozenset().union(*(table.get(each, {each}) for each in values if not each.weak))
