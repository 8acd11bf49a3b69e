"""Tells whether an optimised kernel's reads of uninitialised memory matter.

A compiler may load a value before it knows that it is wanted, or copy a struct with its padding,
and libraries such as CUB read past their data on purpose. So such a read first gives zeros, and is
only noted. If there were any, the launch is run again with other junk. A read is an error if the
junk changes what the launch leaves in memory, what it prints, or how it ends.

The reads of replicas.py are judged in the same way, though they first give what memory holds.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from playground.errors import KernelError
from playground.sim.memory import Bytes, Storage
from playground.sim.program import Instruction

if TYPE_CHECKING:
    from playground.sim.simulation import Simulation

# As floats these are a NaN, and large numbers of each sign. As integers they have each sign too.
_FILLS = 0xFF, 0x5B, 0xDA
_SPARE_ITERATIONS = 1000
_PATTERN_BYTES = 16  # The widest load.


class _Overrun(Exception):
    """With this junk, a loop goes on for far longer."""


@dataclass
class Junk:
    """The junk of one run: `fill` for the `altered` instructions, and zeros for the others.

    For a load whose replicas race, `stored` has the bytes around the place, as the write left them.
    `given` is that of an earlier run, and is used in place of `fill`.
    """

    altered: Collection[Instruction] = ()
    fill: int = 0
    most_iterations: float = math.inf
    given: dict[Instruction, Bytes] = field(default_factory=dict)
    stored: dict[Instruction, Bytes] = field(default_factory=dict)
    iterations: int = 0
    reads: dict[Instruction, KernelError] = field(default_factory=dict)

    def read_by(self, instruction: Instruction, error: Callable[[], KernelError]) -> int:
        """Note a read, and return the byte that it is to find."""
        if instruction not in self.reads:
            self.reads[instruction] = error()
        return self.fill if instruction in self.altered else 0

    def note_race(self, load: Instruction, error: KernelError, storage: Storage, at: int) -> None:
        around = at - at % _PATTERN_BYTES + np.arange(_PATTERN_BYTES)
        self.reads[load] = error
        self.stored[load] = storage.data[around.clip(storage.start, storage.end - 1)]

    def for_replicas(self, load: Instruction) -> Bytes:
        """The bytes that they are to find, which repeat through memory."""
        return self.given.get(load, np.full(_PATTERN_BYTES, self.fill, np.uint8))

    def count_iteration(self) -> None:
        self.iterations += 1
        if self.iterations > self.most_iterations:
            raise _Overrun


Pages = dict[tuple[Storage, int], bytes]


def require_no_effect(simulation: Simulation, blocks: Sequence[int]) -> None:
    """Run these blocks, and raise the error of the first uninitialised read that matters."""
    storages = {window.storage for window in simulation.memory.windows.values()}
    for storage in storages:
        storage.journal = {}
    junk, printed_before = Junk(), len(simulation.printed)
    error = _run(simulation, blocks, junk)
    if junk.reads and not (error and error.kind == "race"):
        results, shadows = _undo(storages), {storage: storage.shadow for storage in storages}
        outcome = str(error), simulation.printed[printed_before:], results

        def matter(reads: list[Instruction], fill: int, given: dict[Instruction, Bytes]) -> bool:
            again = simulation.afresh()
            try:
                ending = _run(again, blocks, Junk(set(reads), fill, most_iterations, given))
            except _Overrun:
                return True
            finally:
                pages = _undo(storages)
            return (str(ending), again.printed, pages) != outcome

        reads, most_iterations = list(junk.reads), 2 * junk.iterations + _SPARE_ITERATIONS
        trials: list[tuple[int, dict[Instruction, Bytes]]] = [(fill, {}) for fill in _FILLS]
        if junk.stored:  # A flag is compared with zero, or with what is stored in it.
            trials += [(0, {}), (0, junk.stored)]
        try:
            if trial := next((each for each in trials if matter(reads, *each)), None):
                counts = range(1, len(reads))
                first = bisect.bisect_left(counts, True, key=lambda n: matter(reads[:n], *trial))
                error = junk.reads[reads[first]]
        finally:
            for (storage, number), data in results.items():
                storage.page(number).data[:] = data
            for storage, shadow in shadows.items():
                storage.shadow = shadow
    if error:
        raise error


def _run(simulation: Simulation, blocks: Sequence[int], junk: Junk) -> KernelError | None:
    simulation.junk = junk
    try:
        simulation.run_once(blocks)
    except KernelError as error:
        return error
    return None


def _undo(storages: Collection[Storage]) -> Pages:
    """Put memory back as it was before the run, and return the pages that the run had changed."""
    changed = {}
    for storage in storages:
        while storage.journal:
            number, before = storage.journal.popitem()
            page = storage.page(number)
            if (page != before).any():
                changed[storage, number] = page.tobytes()
                page[:] = before
    return changed
