"""Runs a kernel whose blocks may wait for each other, on fewer cores than it has blocks.

A block that keeps waiting *stalls*: its core record is put aside, and the launching thread starts
another block in a new record. The stalled blocks are *resident*, as on a GPU, and are resumed in
turn. Each of the other cores stays with the block that it has.
"""

from __future__ import annotations

import zlib
from collections import deque

from playground import limits, status
from playground.backends.cpu import records
from playground.backends.cpu.cores import CoreRecord, Team, Work
from playground.backends.cpu.records import Pause
from playground.ir.allocator import align_up

_RESIDENT_BYTES = 2 << 30


def most_resident(threads: int, core_bytes: int) -> int:
    """How many blocks can have started and not ended."""
    by_threads = limits.RESIDENT_THREADS // align_up(threads, limits.WARP_SIZE)
    return max(1, min(by_threads, _RESIDENT_BYTES // core_bytes))


class WaitingTeam(Team):
    """The team for a kernel that is scheduled by turns.mlir."""

    def __init__(self) -> None:
        super().__init__()
        # With no room for more blocks, the other cores hand theirs to the launching thread. It can
        # then see whether any block is getting anywhere.
        self._is_crowded = False
        self._handed_over: deque[CoreRecord] = deque()

    def run(self, work: Work, arguments: bytes, alive: object) -> None:
        self._is_crowded = False
        try:
            super().run(work, arguments, alive)
        finally:
            self._handed_over.clear()

    def _lead(self, work: Work, arguments: bytes) -> None:
        stalled: list[CoreRecord] = []
        snapshots: set[int] = set()
        backwards = False
        while not self._has_stopped():
            if stalled:
                self._wake()
            is_alone = self._is_crowded and all(each.done() for each in self._helpers)
            while self._handed_over:
                stalled.append(self._handed_over.pop())
            # Going both ways in turn, a chain of waits takes one or two passes in either direction.
            backwards = not backwards
            for core in reversed(stalled) if backwards else stalled:
                self._advance(work, arguments, core, self._heartbeat)
            count, stalled = len(stalled), [core for core in stalled if _is_stalled(core)]
            unstarted = work.blocks - self.view[records.STATUS_NEXT_BLOCK]
            if len(stalled) < count:
                snapshots.clear()
            elif unstarted <= 0:
                if not stalled and (is_alone or not self._is_crowded):
                    return
            elif count < work.most_resident:
                stalled += self._admit(work, arguments, min(count or 1, work.most_resident - count))
            elif is_alone:
                if (snapshot := _snapshot(stalled)) in snapshots:
                    self._report_deadlock(stalled[0], unstarted, count)
                snapshots.add(snapshot)
            else:
                self._is_crowded = True
                for helper in self._helpers:
                    helper.cancel()

    def _admit(self, work: Work, arguments: bytes, count: int) -> list[CoreRecord]:
        """Run new blocks until `count` of them have stalled, or none is left."""
        admitted: list[CoreRecord] = []
        while len(admitted) < count and not self._has_stopped():
            core = CoreRecord(work.core_bytes)
            self._advance(work, arguments, core, self._heartbeat)
            if not _is_stalled(core):
                break
            admitted.append(core)
        return admitted

    def _help(self, work: Work, arguments: bytes, alive: object) -> None:
        core = CoreRecord(work.core_bytes)
        while not self._has_stopped():
            self._advance(work, arguments, core, 0)
            if not _is_stalled(core):
                if self.view[records.STATUS_NEXT_BLOCK] >= work.blocks:
                    return
            elif self._is_crowded:
                return self._handed_over.append(core)

    def _advance(self, work: Work, arguments: bytes, core: CoreRecord, heartbeat: int) -> None:
        core.words[records.CORE_HEARTBEAT] = heartbeat
        work.run(work.plan, arguments, core.address, self.address)
        if core.words[records.CORE_STALL] == Pause.BLOCKED:
            self._report_deadlock(core)

    def _has_stopped(self) -> bool:
        return bool(self.view[status.INTERRUPTED] or self.view[status.FAILURE])

    def _report_deadlock(self, core: CoreRecord, unstarted: int = 0, resident: int = 0) -> None:
        """A check that has failed is the likelier cause, so its report is left in place."""
        if not self.view[status.FAILURE]:
            site, thread = records.read_pause(core.words[records.CORE_PAUSE])
            who = core.words[records.CORE_BLOCK] * limits.BLOCK_THREADS + thread
            status.write_failure(self.words, status.Failure(site, who, unstarted, resident))


def _is_stalled(core: CoreRecord) -> bool:
    return bool(core.words[records.CORE_STALL])


def _snapshot(cores: list[CoreRecord]) -> int:
    """A checksum of all that the blocks' threads hold. If one comes again, they go in circles."""
    checksum = 0
    for core in cores:
        checksum = zlib.crc32(core.words[records.CORE_BLOCK :], checksum)
    return checksum
