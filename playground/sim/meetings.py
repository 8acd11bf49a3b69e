"""Lets threads meet that are waiting at different instructions of one kind.

In PTX, two `bar.sync 0` are one barrier, and the lanes of a warp may come to a shuffle on both
sides of a branch. Such instructions have the same `meets_as`. Usually all threads come to the same
one, so this is only tried once nothing else can move.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from playground.sim import steps
from playground.sim.hardware import teams
from playground.sim.lanes import Group

if TYPE_CHECKING:
    from playground.sim.batch import Batch


def hold_together(batch: Batch) -> Iterator[tuple[int, Group]]:
    """Run each meeting that is complete, and give each block with the group now past it."""
    kinds: dict[str, list[int]] = {}
    for number in sorted(batch.waiting):
        if kind := batch.simulation.blocks[number].instructions[0].attributes.get("meets_as"):
            kinds.setdefault(kind, []).append(number)
    for numbers in kinds.values():
        if len(numbers) > 1:
            yield from _hold(batch, numbers)


def _hold(batch: Batch, numbers: list[int]) -> Iterator[tuple[int, Group]]:
    meetings = {number: batch.simulation.blocks[number].instructions[0] for number in numbers}
    everyone = None
    for number, meeting in meetings.items():
        group: Group | None = batch.waiting[number]
        if group and meeting.attributes.get("aligned"):  # A warp must come to one as a whole.
            group = group.split(teams.warp_here(meeting, batch, group))[0]
        if group:
            operands = {k: group.values[each] for k, each in enumerate(meeting.operands)}
            everyone = Group(group.mask, operands).join(everyone)
    common = meetings[numbers[0]]
    if common.operands:
        common = replace(common, operands=list(range(len(common.operands))))
    passing = everyone and everyone.split(steps.MEETINGS[common.op](common, batch, everyone))[0]
    if not passing:
        return
    result = steps.HANDLERS[common.op](common, batch, passing)
    for number, meeting in meetings.items():
        going, staying = batch.waiting.pop(number).split(passing.mask)
        if staying:
            batch.waiting[number] = staying
        if going:
            steps.assign(going.values, meeting.results, result)
            yield number, going
