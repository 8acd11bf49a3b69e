"""Control flow. A graph is a list of each basic block's successors, and block 0 is its entry."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from playground import limits

Graph = Sequence[Sequence[int]]


@dataclass
class Loop:
    """Blocks that can all reach each other. Only an edge to `head` starts another iteration."""

    head: int
    items: list[int | Loop]


class TooDeep(Exception):
    """Loops are nested past the limit. Its argument is a block of the innermost."""


def nest(graph: Graph, start: int = 0) -> list[int | Loop]:
    """The blocks that can be reached, in an order in which diverged lanes soon reconverge.

    A block comes after all that lead to it, and the blocks of a loop stay together. A compiler's
    own order will not do: it moves rare paths to the end, behind the place where they rejoin.
    """
    return _order(graph, set(range(len(graph))), start, depth=0)


def _order(graph: Graph, region: set[int], start: int, depth: int) -> list[int | Loop]:
    """Edges back to `start` are left out, so that a loop falls apart into what it contains."""
    if depth > limits.PTX_NESTING:
        raise TooDeep(start)
    edges = {
        block: [each for each in graph[block] if each in region and each != start]
        for block in region
    }
    components = list(_components(edges, start))
    owners = {block: number for number, blocks in enumerate(components) for block in blocks}
    unplaced_edges = [0] * len(components)
    heads = {owners[start]: start}
    for block, owner in owners.items():
        for successor in edges[block]:
            if (other := owners[successor]) != owner:
                unplaced_edges[other] += 1
                heads[other] = min(heads.get(other, successor), successor)

    items: list[int | Loop] = []
    ready = [start]  # Of those that may come next, the first in the text does.
    while ready:
        head = heapq.heappop(ready)
        blocks = components[owners[head]]
        if len(blocks) > 1 or head in edges[head]:
            items.append(Loop(head, _order(graph, blocks, head, depth + 1)))
        else:
            items.append(head)
        for block in blocks:
            for other in (owners[each] for each in edges[block] if each not in blocks):
                unplaced_edges[other] -= 1
                if not unplaced_edges[other]:
                    heapq.heappush(ready, heads[other])
    return items


def _components(edges: dict[int, list[int]], start: int) -> Iterator[set[int]]:
    """The strongly connected components that `start` reaches, by Tarjan's algorithm."""
    positions, lowest, done = {start: 0}, {start: 0}, set()
    stack, path = [start], [(start, iter(edges[start]))]
    while path:
        block, successors = path[-1]
        for successor in successors:
            if successor not in positions:
                positions[successor] = lowest[successor] = len(stack)
                stack.append(successor)
                path.append((successor, iter(edges[successor])))
                break
            if successor not in done:
                lowest[block] = min(lowest[block], positions[successor])
        else:
            path.pop()
            if lowest[block] == positions[block]:
                component = set(stack[positions[block] :])
                del stack[positions[block] :]
                done |= component
                yield component
            else:
                parent = path[-1][0]
                lowest[parent] = min(lowest[parent], lowest[block])


def live_on_entry(graph: Graph, reads: Sequence[int], writes: Sequence[int]) -> list[int]:
    """For each block, the values that some path from it reads before it writes them.

    A set of values is the bits of an int. `reads` leaves out what the block has itself written.
    """
    live, changed = list(reads), True
    while changed:
        changed = False
        for block in reversed(range(len(graph))):
            wanted = live[block]
            for successor in graph[block]:
                wanted |= live[successor] & ~writes[block]
            if wanted != live[block]:
                live[block], changed = wanted, True
    return live
