"""cp.async: a thread's copy of 4, 8 or 16 bytes from global to shared memory.

It is two instructions, so that a profile has one for each of the memories.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from playground.sim import accesses, diagnoses, races
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value

if TYPE_CHECKING:
    from playground.sim.batch import Batch


class Copy(NamedTuple):
    """`tracked` marks the lanes for which an mbarrier waits, as well as the thread's own groups."""

    access: accesses.Access
    tracked: Mask

    def finish(self, done: Mask) -> None:
        """An mbarrier passes on what the thread knew then, so a tracked write keeps its time."""
        for some, finish in (
            (done & ~self.tracked, races.land),
            (done & self.tracked, races.clear),
        ):
            if some.any():
                finish(self.access.only(some))


def fetch(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The words to write: the first `src-size` bytes of the source, and then zeros."""
    nbytes = instruction.attributes["nbytes"]
    addresses, *given = (group.pick(group.values[number]) for number in instruction.operands)
    sizes = given[0] if given else np.full(group.count, nbytes)
    copied, window = np.zeros((group.count, nbytes), np.uint8), None
    for size in np.unique(sizes[sizes != 0]).tolist():
        some = np.flatnonzero(sizes == size)
        if not 0 < size <= nbytes:
            what = f"gives a cp.async of {nbytes} bytes a source size of {size}"
            fix = f"keep the source size from 0 to {nbytes}"
            raise diagnoses.misuse("bounds", batch, instruction, group.lanes[some[0]], what, fix)
        found = accesses.locate(batch, instruction, group.lanes[some], addresses[some], size)
        diagnoses.require_space(found, "global")
        word = min(size & -size, 8)
        for access in found:
            words, window = accesses.read(access, size // word, word), access.window
            copied[some[access.part], :size] = np.ascontiguousarray(words.T).view(np.uint8)
    if batch.counters and window:
        lanes, addresses = group.lanes[sizes != 0], addresses[sizes != 0]
        batch.counters.access(batch, instruction, window, lanes, addresses, int(sizes.sum()))
    return group.spread(copied.view(np.uint32).T)


def start(instruction: Instruction, batch: Batch, group: Group) -> None:
    words, addresses = (group.pick(group.values[number]) for number in instruction.operands)
    found = accesses.locate(batch, instruction, group.lanes, addresses)
    diagnoses.require_space(found, "shared")
    if batch.counters:
        batch.counters.access(batch, instruction, found[0].window, group.lanes, addresses)
    for access in found:
        accesses.write(access, words[:, access.part])
        races.take_off(access)
        batch.units.copies.add(Copy(access, np.zeros(len(access.lanes), np.bool_)), access.lanes)


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.units.copies.commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    for copy, done in batch.units.copies.wait(group, instruction.attributes["keep"]):
        copy.finish(done)


def track(batch: Batch, lanes: Ints) -> list[Callable[[], None]]:
    """For each unfinished copy by these lanes, a function that finishes it."""

    def finish(copy: Copy, theirs: Mask, left: Mask) -> None:
        copy.finish(theirs & left)
        left &= ~theirs

    chosen, found = np.zeros(batch.size, np.bool_), list[Callable[[], None]]()
    chosen[lanes] = True
    for copy, left in batch.units.copies.unfinished():
        if (theirs := chosen[copy.access.lanes] & left).any():
            copy.tracked[theirs] = True
            found.append(functools.partial(finish, copy, theirs, left))
    return found
