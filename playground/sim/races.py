"""Finds two accesses to one place, not both reads, with nothing to say which comes first.

The order in which the simulator happens to run them plays no part. An access comes before another
if one thread makes both, if a barrier of their block or their warp lies between them, or if atomics
release it in one thread and acquire it in the other (release_acquire.py). Named barriers and
mbarriers order accesses too (hardware/clocks.py).

Each cell of shadow memory holds the stamps (stamps.py) of earlier accesses. Thousands of threads
may read a cell, but two stamps are enough: those of the lowest and the highest thread whose reads
no barrier has yet retired. If any reader differs from a later writer, in its block, its warp or its
thread, then one of those two does.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from playground import limits
from playground.sim import race_error
from playground.sim.accesses import Access
from playground.sim.hardware.async_proxy import AsyncProxy
from playground.sim.shadow import Shadow
from playground.sim.stamps import ENDS, TIME_BITS, TIME_MASK, USES
from playground.sim.values import Ints, Mask

# The XOR of two stamps is at least this large if they come from different threads, and so on.
_OTHER_THREAD = 1 << TIME_BITS
_OTHER_WARP = _OTHER_THREAD * limits.WARP_SIZE
_OTHER_BLOCK = _OTHER_THREAD * limits.BLOCK_THREADS


def read(access: Access) -> None:
    _check_async_proxy(access, writes=False)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.require_after("atomic")
        cell.remember("read")


def redundant_read(access: Access) -> None:
    """As `read`, but a race is only noted, to be judged later. redundant_loads.py says why."""
    poison = access.batch.simulation.poison
    assert poison
    for cell in _cells(access):
        if access.instruction not in poison.reads:
            try:
                cell.require_after_writes()
                cell.require_after("atomic")
            except race_error.RaceError as error:
                poison.note_race(access.instruction, error, access.window.storage, access.places[0])
        cell.remember("redundant")


def atomic_read(access: Access) -> None:
    _check_async_proxy(access, writes=False)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.remember("atomic read")


def atomic(access: Access) -> None:
    _check_async_proxy(access, writes=True)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.require_after("read")
        cell.note_redundant_loads()
        cell.remember("atomic")


def write(access: Access, changes: Mask, overwritten: Mask) -> None:
    """`changes` marks the lanes that store something new, `overwritten` those whose value lost.

    Threads that store the same bits do not race with each other, since any order gives one result.
    They are recorded as "silent stores", because each of them can still race with a third access.
    """
    _check_async_proxy(access, writes=True)
    for cell in _cells(access):
        cell.require_no_async_write(changes)
        table = cell.shadow.table("write")
        earlier = table[cell.index]
        table[cell.index] = cell.stamps
        winners = table[cell.index]
        cell.crowded = winners != cell.stamps
        unordered = cell.unordered(earlier)
        cell.require_acquired(earlier, unordered & changes)
        cell.require_after("silent store", changes)
        for kind in USES:
            cell.require_after(kind)
        if (lost := cell.crowded & overwritten).any():
            cell.report(winners, int(lost.argmax()))
        cell.note_redundant_loads()
        for kind in (*USES, "redundant"):
            cell.forget(kind, cell.index)
        cell.forget("silent store", cell.index[changes])
        for stamps, silent in ((earlier, unordered & ~changes), (cell.stamps, cell.crowded)):
            if silent.any():
                cell.add("silent store", cell.index[silent], stamps[silent])


def begin_async_write(access: Access) -> None:
    """The write that was just made is asynchronous, so even its own thread must not touch it."""
    for cell in _cells(access):
        cell.shadow.table("async write")[cell.index] = cell.stamps


def complete_async_write(access: Access) -> None:
    """Its thread has waited for that write, which now counts as a plain one made at this time."""
    for cell in _cells(access):
        cell.shadow.table("async write")[cell.index] = 0
        cell.shadow.table("write")[cell.index] = cell.stamps


def clear_async_write(access: Access) -> None:
    """As `complete_async_write`, but the write counts as made when it was issued."""
    for cell in _cells(access):
        cell.shadow.table("async write")[cell.index] = 0


def _check_async_proxy(access: Access, writes: bool) -> None:
    if access.batch.needs_clocks and access.window.storage.space == "shared":
        access.batch.state(AsyncProxy).access(access, writes)


def release_and_acquire(access: Access, changes: Mask) -> None:
    """An atomic that changes a word releases, and one whose result is looked at acquires."""
    batch = access.batch
    if batch.recorder is None or access.window.storage.shadow is None:
        return
    if access.window.storage.space == "shared":
        places = ~(batch.serials[access.lanes] // limits.BLOCK_THREADS << 20 | access.offsets)
    else:
        places = access.offsets + batch.simulation.storage_origins[access.window.storage]
    if access.instruction.attributes["observed"]:
        batch.recorder.acquire(access.lanes, places)
    batch.recorder.release(access.lanes[changes], places[changes])


def _cells(access: Access) -> Iterator[_Cell]:
    simulation, shadow = access.batch.simulation, access.window.storage.shadow
    if shadow is None or simulation.failure:  # After a failed check, anything may follow.
        return
    attributes = access.instruction.attributes
    stamps = access.of_lanes(access.batch.stamps) | simulation.tick(access.instruction)
    for within, index in shadow.cells(access.places, access.nbytes, attributes["alignment"]):
        yield _Cell(access, shadow, within, index, stamps)


class _Cell:
    """One cell of shadow memory for each lane of an access."""

    def __init__(self, access: Access, shadow: Shadow, within: int, index: Ints, stamps: Ints):
        self.access, self.shadow, self.within = access, shadow, within
        self.index, self.stamps = index, stamps
        self.last_barrier = access.of_lanes(access.batch.last_barrier)
        self.crowded: Mask | None = None  # The lanes that write where another lane does too.

    def unordered(self, earlier: Ints) -> Mask:
        """Where no barrier puts these stamps before this access. An empty stamp has time 0."""
        access, times = self.access, earlier & TIME_MASK
        found: Mask = times >= self.last_barrier
        if access.window.storage.space == "shared" and not found.any():
            return found
        difference = earlier ^ self.stamps
        if access.window.storage.space == "global":
            found |= (difference >= _OTHER_BLOCK) & (times != 0)
        found &= difference >= _OTHER_THREAD
        if (synced := access.batch.last_warp_barrier) is not None and found.any():
            lanes = (earlier >> TIME_BITS) % limits.WARP_SIZE
            found &= (difference >= _OTHER_WARP) | (times >= synced[access.lanes, lanes])
        if access.batch.needs_clocks and found.any():
            some = np.flatnonzero(found & (difference < _OTHER_BLOCK))
            threads = (earlier[some] >> TIME_BITS) % limits.BLOCK_THREADS
            found[some] = times[some] > access.batch.clocks.known[access.lanes[some], threads]
        return found

    def require_no_async_write(self, among: Mask | bool = True) -> None:
        if (table := self.shadow.tables.get("async write")) is not None:
            earlier = table[self.index]
            if (unfinished := (earlier != 0) & among).any():
                self.report(earlier, int(unfinished.argmax()))

    def require_after_writes(self) -> None:
        if "write" in self.shadow.tables:
            self.require_no_async_write()
            earlier = self.shadow.tables["write"][self.index]
            self.require_acquired(earlier, self.unordered(earlier))
            self.require_after("silent store")

    def require_after(self, kind: str, among: Mask | None = None) -> None:
        for end, inversion in reversed(ENDS.items()):
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                earlier = table[self.index] ^ inversion
                suspects = self.unordered(earlier)
                if kind == "read" and suspects.any():
                    suspects &= ~self.before_exchange(earlier)
                self.require_acquired(earlier, suspects if among is None else suspects & among)

    def before_exchange(self, earlier: Ints) -> Mask:
        """Where a shuffle or a vote of both lanes has come since these stamps (warps.py)."""
        if (exchanges := self.access.batch.last_exchange) is None:
            return np.zeros(len(earlier), bool)
        times, members = exchanges[:, self.access.lanes]
        took_part = members >> (earlier >> TIME_BITS) % limits.WARP_SIZE & 1 != 0
        same_warp = earlier ^ self.stamps < _OTHER_WARP
        found: Mask = took_part & same_warp & (earlier & TIME_MASK < times)
        return found

    def note_redundant_loads(self) -> None:
        """Note each redundant load that races with this write."""
        access, simulation = self.access, self.access.batch.simulation
        for end, inversion in ENDS.items():
            if (table := self.shadow.tables.get(f"{end} redundant")) is None:
                return
            earlier = table[self.index] ^ inversion
            suspects = self.unordered(earlier)
            for time in np.unique(earlier[suspects] & TIME_MASK).tolist():
                load, some = simulation.history[time], suspects & (earlier & TIME_MASK == time)
                assert simulation.poison
                try:
                    if load not in simulation.poison.reads:
                        self.require_acquired(earlier, some)
                except race_error.RaceError as error:
                    place = access.places[some.argmax()]
                    simulation.poison.note_race(load, error, access.window.storage, place)

    def require_acquired(self, earlier: Ints, suspects: Mask) -> None:
        """Report the first of the `suspects` that no release and acquire put after `earlier`."""
        if not suspects.any():
            return
        positions, position = np.flatnonzero(suspects), 0
        if recorder := self.access.batch.recorder:
            stamps, lanes = earlier[positions], self.access.lanes[positions]
            position = recorder.first_unordered(lanes, stamps >> TIME_BITS, stamps & TIME_MASK)
        if position < len(positions):
            self.report(earlier, int(positions[position]))

    def report(self, earlier: Ints, position: int) -> None:
        serial, time = divmod(int(earlier[position]), _OTHER_THREAD)
        crowded = self.crowded is not None and bool(self.crowded.any())
        simulation = self.access.batch.simulation
        simulation.drop_deferred_error(time)
        raise race_error.race(self.access, position, self.within, serial, time, crowded)

    def remember(self, kind: str) -> None:
        """Add this access, in place of any earlier one of its kind that it is ordered after."""
        for end, inversion in ENDS.items():
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                kept = table[self.index]
                table[self.index] = kept * self.unordered(kept ^ inversion)  # Others become 0.
        self.add(kind, self.index, self.stamps)

    def add(self, kind: str, index: Ints, stamps: Ints) -> None:
        for end, inversion in ENDS.items():
            np.maximum.at(self.shadow.table(f"{end} {kind}"), index, stamps ^ inversion)

    def forget(self, kind: str, index: Ints) -> None:
        for end in ENDS:
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                table[index] = 0
