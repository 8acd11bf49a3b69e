"""The order in which a walk runs its groups of threads.

The earliest basic block runs next, which keeps the order of a barrier that all threads reach at one
instruction. Triton's specialised warps instead *meet* at different `barrier.sync` instructions, and
read there what to do next. So those wait until nothing else can run.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from playground.sim.lanes import Group
from playground.sim.program import Program


class Turns:
    """`meetings` has, for each barrier's line of PTX, the number of the first that it was in."""

    def __init__(self, program: Program, width: int) -> None:
        self.meetings: dict[int, int] = {}
        self.held: dict[int, Group] = {}  # The groups that wait for a meeting, by basic block.
        self._blocks, self._width = program.blocks, width

    def take(self, ready: dict[int, Group]) -> Iterator[tuple[int, Group]]:
        """Each next basic block and its group. The caller adds to `ready` as they go on."""
        held = self.held
        while ready:
            number = min(ready)
            group = ready.pop(number)
            if self._must_wait(number, group, [*ready.values(), *held.values()]):
                held[number] = group.join(held.get(number))
            else:
                yield number, group
            if held and not ready:
                meeting = len(self.meetings)
                for number in sorted(held):
                    self.meetings.setdefault(
                        self._blocks[number][0].attributes["ptx_line"], meeting
                    )
                    yield number, held.pop(number)

    def _must_wait(self, number: int, group: Group, others: Iterable[Group]) -> bool:
        first = self._blocks[number][0]
        if first.op != "nvvm.barrier0" or first.attributes["aligned"]:
            return False
        own = group.mask.reshape(-1, self._width).any(axis=1)
        return any(each.mask.reshape(-1, self._width)[own].any() for each in others)
