"""cp.async: a thread's copy of 4, 8 or 16 bytes from global to shared memory.

It is two instructions, so that a profile has one for each of the memories.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from playground.sim import diagnostics, memory_ops, races
from playground.sim.accesses import Access
from playground.sim.batch import Batch
from playground.sim.hardware.commit_groups import CommitGroups
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value


class Copy(NamedTuple):
    """`tracked` marks the lanes for which an mbarrier waits, as well as the thread's own groups."""

    access: Access
    tracked: Mask

    def finish(self, done: Mask) -> None:
        """An mbarrier passes on what the thread knew then, so a tracked write keeps its time."""
        if (plain := done & ~self.tracked).any():
            races.complete_async_write(self.access.only(plain))
        if (tracked := done & self.tracked).any():
            races.clear_async_write(self.access.only(tracked))


class _Copies(CommitGroups[Copy]):
    """A batch's unfinished cp.async."""


def fetch(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """The words to write: the first `src-size` bytes of the source, and then zeros."""
    nbytes = instruction.attributes["nbytes"]
    addresses, *given = group.picked_operands(instruction)
    sizes = given[0] if given else np.full(group.count, nbytes)
    copied, window = np.zeros((group.count, nbytes), np.uint8), None
    for size in np.unique(sizes[sizes != 0]).tolist():
        some = np.flatnonzero(sizes == size)
        if not 0 < size <= nbytes:
            what = f"gives a cp.async of {nbytes} bytes a source size of {size}"
            fix = f"keep the source size from 0 to {nbytes}"
            raise diagnostics.misuse("bounds", batch, instruction, group.lanes[some[0]], what, fix)
        found = memory_ops.locate(batch, instruction, group.lanes[some], addresses[some], size)
        diagnostics.require_space(found, "global")
        word = min(size & -size, 8)
        for access in found:
            words, window = memory_ops.read(access, size // word, word), access.window
            copied[some[access.part], :size] = np.ascontiguousarray(words.T).view(np.uint8)
    if batch.counters and window:
        lanes, addresses = group.lanes[sizes != 0], addresses[sizes != 0]
        batch.counters.access(batch, instruction, window, lanes, addresses, int(sizes.sum()))
    return group.spread(copied.view(np.uint32).T)


def start(instruction: Instruction, batch: Batch, group: Group) -> None:
    words, addresses = group.picked_operands(instruction)
    for access in memory_ops.request(batch, instruction, group.lanes, addresses, "shared"):
        memory_ops.write(access, words[:, access.part])
        races.begin_async_write(access)
        copy = Copy(access, tracked=np.zeros(len(access.lanes), np.bool_))
        batch.state(_Copies).add(copy, access.lanes)


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.state(_Copies).commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    for copy, done in batch.state(_Copies).wait(group, instruction.attributes["keep"]):
        copy.finish(done)


def track(batch: Batch, lanes: Ints) -> list[Callable[[], None]]:
    """For each unfinished copy by these lanes, a function that finishes it."""

    def finish(copy: Copy, theirs: Mask, left: Mask) -> None:
        copy.finish(theirs & left)
        left &= ~theirs

    chosen, found = np.zeros(batch.size, np.bool_), list[Callable[[], None]]()
    chosen[lanes] = True
    for copy, left in batch.state(_Copies).unfinished():
        if (theirs := chosen[copy.access.lanes] & left).any():
            copy.tracked[theirs] = True
            found.append(functools.partial(finish, copy, theirs, left))
    return found
