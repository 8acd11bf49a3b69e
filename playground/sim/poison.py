"""Tells whether an optimised kernel's reads of uninitialised memory matter.

A compiler may load a value before it knows that it is wanted, or copy a struct with its padding,
and libraries such as CUB read past their data on purpose. So such a read first gives zeros, and is
only noted. If there were any, the launch is run again with those bytes *poisoned*: filled with
other values, among them the constants that the kernel compares them with. A read is an error if
that changes what the launch leaves in memory, what it prints, or how it ends.

The loads of redundant_loads.py are judged in the same way, but first give what memory holds.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from playground.errors import KernelError
from playground.sim.memory import Bytes, GlobalMemory, Storage
from playground.sim.program import Instruction, Program
from playground.sim.values import parse_type

# As floats these are a NaN, and large numbers of each sign. As integers they have each sign too.
_FILLS = 0xFF, 0x5B, 0xDA
_SPARE_ITERATIONS = 1000
_PATTERN_BYTES = 16  # The widest load.
_ZEROS = np.zeros(_PATTERN_BYTES, np.uint8)
_MOST_CONSTANTS = 8  # Each costs a run.


class _Overrun(Exception):
    """With this poison, the kernel's loops run far longer than they first did."""


@dataclass
class Poison:
    """The poison of one run: the byte `fill` for the `altered` instructions, and 0 for the others.

    The run fills in `reads`, with the error for each instruction that read poison. For a redundant
    load that races with a store, it also keeps the bytes around that store in `stored`. Those can
    be `given` to a later run, which uses them in place of `fill`.
    """

    altered: Collection[Instruction] = ()
    fill: int = 0
    most_iterations: float = math.inf
    given: dict[Instruction, Bytes] = field(default_factory=dict)
    stored: dict[Instruction, Bytes] = field(default_factory=dict)
    iterations: int = 0
    reads: dict[Instruction, KernelError] = field(default_factory=dict)

    def read_by(self, instruction: Instruction, error: Callable[[], KernelError]) -> Bytes:
        """Note a read, and return the bytes that it is to find, repeated through memory."""
        if instruction not in self.reads:
            self.reads[instruction] = error()
        return self.pattern_for(instruction) if instruction in self.altered else _ZEROS

    def note_race(self, load: Instruction, error: KernelError, storage: Storage, at: int) -> None:
        around = at - at % _PATTERN_BYTES + np.arange(_PATTERN_BYTES)
        self.reads[load] = error
        self.stored[load] = storage.data[around.clip(storage.start, storage.end - 1)]

    def pattern_for(self, load: Instruction) -> Bytes:
        """The bytes that an altered load is to find, repeated through memory."""
        return self.given.get(load, np.full(_PATTERN_BYTES, self.fill, np.uint8))

    def count_iteration(self) -> None:
        self.iterations += 1
        if self.iterations > self.most_iterations:
            raise _Overrun


Pages = dict[tuple[Storage, int], bytes]
# How a run ended, and what its threads printed.
Outcome = tuple[KernelError | None, list[tuple[int, str]]]
Run = Callable[[Poison], Outcome]


def require_no_effect(program: Program, memory: GlobalMemory, run: Run, rerun: Run) -> None:
    """Run a launch, and raise its error, or that of the first uninitialised read that matters."""
    storages = {window.storage for window in memory.windows.values()}
    for storage in storages:
        storage.journal = {}
    zeros = Poison()
    error, printed = run(zeros)
    if zeros.reads and not (error and error.kind == "race"):
        results, shadows = _undo(storages), {storage: storage.shadow for storage in storages}
        expected = str(error), printed, results

        def matter(reads: list[Instruction], fill: int, given: dict[Instruction, Bytes]) -> bool:
            try:
                ending, lines = rerun(Poison(set(reads), fill, most_iterations, given))
            except _Overrun:
                return True
            finally:
                pages = _undo(storages)
            return (str(ending), lines, pages) != expected

        reads, most_iterations = list(zeros.reads), 2 * zeros.iterations + _SPARE_ITERATIONS
        trials: list[tuple[int, dict[Instruction, Bytes]]] = [(fill, {}) for fill in _FILLS]
        if zeros.stored:  # A flag is compared with zero, or with what is stored in it.
            trials += [(0, {}), (0, zeros.stored)]
        for constant in _constants_looked_for(program, reads)[:_MOST_CONSTANTS]:
            trials.append((0, {read: _repeated(constant, read) for read in reads}))
        try:
            if trial := next((each for each in trials if matter(reads, *each)), None):
                counts = range(1, len(reads))
                first = bisect.bisect_left(counts, True, key=lambda n: matter(reads[:n], *trial))
                error = zeros.reads[reads[first]]
        finally:
            for (storage, number), data in results.items():
                storage.page(number).data[:] = data
            for storage, shadow in shadows.items():
                storage.shadow = shadow
    if error:
        raise error


def _constants_looked_for(program: Program, reads: list[Instruction]) -> list[bytes]:
    """What the results of these reads are tested for equality with, nearest first, except zero."""
    users: dict[int, list[Instruction]] = {}
    for instruction in program.instructions():
        for number in instruction.operands:
            users.setdefault(number, []).append(instruction)
    reached, constants = list(reads), []
    for instruction in reached:  # It grows as the search goes on.
        if "looks_for" in instruction.attributes:
            constants.append(instruction.attributes["looks_for"])
        else:
            for number in instruction.results:
                reached += users.pop(number, [])
    return [each for each in dict.fromkeys(constants) if any(each)]


def _repeated(constant: bytes, read: Instruction) -> Bytes:
    """A pattern in which each element that the instruction reads has the constant's low bytes."""
    size = parse_type(read.attributes["type"])[1].itemsize if read.op == "llvm.load" else 4
    element = np.frombuffer(constant[:size].ljust(size, b"\0"), np.uint8)
    return np.tile(element, _PATTERN_BYTES // size)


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
