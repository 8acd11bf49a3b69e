"""cp.async: a thread's copy of 4, 8 or 16 bytes from global to shared memory.

It is two instructions, so that a profile has one for each of the memories.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.sim import accesses, diagnoses, races
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value

if TYPE_CHECKING:
    from playground.sim.batch import Batch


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
        batch.units.copies.add(access, access.lanes)


def commit(instruction: Instruction, batch: Batch, group: Group) -> None:
    batch.units.copies.commit(group)


def wait(instruction: Instruction, batch: Batch, group: Group) -> None:
    for access, done in batch.units.copies.wait(group, instruction.attributes["keep"]):
        races.land(access.only(done))
