"""Finds two accesses to one place, not both reads, with nothing to say which comes first.

The order in which the simulator happens to run them plays no part. An access comes before another
if one thread makes both, if a barrier of their block or their warp lies between them, or if atomics
pass the word from one thread to the other (handoffs.py). Named barriers and mbarriers order
accesses too (hardware/clocks.py).

Each cell of shadow memory holds stamps, and a stamp is one int64:

    | block (23 bits) | thread (10 bits) | time (30 bits) |

Thousands of threads may read a cell, but two stamps are enough: those of the lowest and the highest
thread whose reads no barrier has yet retired. If any reader differs from a later writer, in its
block, its warp or its thread, then one of those two does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from playground import limits
from playground.sim import race_error
from playground.sim.shadow import Shadow
from playground.sim.values import Ints, Mask

if TYPE_CHECKING:
    from playground.sim.accesses import Access

TIME_BITS = 30
MOST_BLOCKS = 1 << 23
_TIME = (1 << TIME_BITS) - 1
_OTHER_THREAD = 1 << TIME_BITS
_OTHER_WARP = _OTHER_THREAD * limits.WARP_SIZE
_OTHER_BLOCK = _OTHER_THREAD * limits.BLOCK_THREADS
# The table of lowest threads keeps them inverted, so that in both tables the largest stamp wins.
_ENDS = {"highest": 0, "lowest": (MOST_BLOCKS * limits.BLOCK_THREADS - 1) << TIME_BITS}
# What shadow memory remembers. "landing" is an asynchronous write that no wait has covered yet.
_USES = "read", "atomic", "atomic read"
KINDS = "landing", "write", "echo", *_USES


def read(access: Access) -> None:
    _check_units(access, writes=False)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.require_after("atomic")
        cell.remember("read")


def replica_read(access: Access) -> None:
    """As `read`, but a race is only noted, for junk.py to judge. replicas.py says why."""
    junk = access.batch.simulation.junk
    assert junk
    for cell in _cells(access):
        if access.instruction not in junk.reads:
            try:
                cell.require_after_writes()
                cell.require_after("atomic")
            except race_error.RaceError as error:
                junk.note_race(access.instruction, error, access.window.storage, access.places[0])
        cell.remember("replica")


def atomic_read(access: Access) -> None:
    _check_units(access, writes=False)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.remember("atomic read")


def atomic(access: Access) -> None:
    _check_units(access, writes=True)
    for cell in _cells(access):
        cell.require_after_writes()
        cell.require_after("read")
        cell.note_replicas()
        cell.remember("atomic")


def write(access: Access, changes: Mask, overwritten: Mask) -> None:
    """`changes` marks the lanes that store something new, `overwritten` those whose value lost.

    Threads that store the same bits do not race with each other, since any order gives one result.
    They are remembered as "echoes", because each of them can still race with a third access.
    """
    _check_units(access, writes=True)
    for cell in _cells(access):
        cell.require_landed(changes)
        table = cell.shadow.table("write")
        earlier = table[cell.index]
        table[cell.index] = cell.stamps
        winners = table[cell.index]
        cell.crowded = winners != cell.stamps
        unordered = cell.unordered(earlier)
        cell.require_handoff(earlier, unordered & changes)
        cell.require_after("echo", changes)
        for kind in _USES:
            cell.require_after(kind)
        if (lost := cell.crowded & overwritten).any():
            cell.report(winners, int(lost.argmax()))
        cell.note_replicas()
        for kind in (*_USES, "replica"):
            cell.forget(kind, cell.index)
        cell.forget("echo", cell.index[changes])
        for stamps, echoes in ((earlier, unordered & ~changes), (cell.stamps, cell.crowded)):
            if echoes.any():
                cell.add("echo", cell.index[echoes], stamps[echoes])


def take_off(access: Access) -> None:
    """The write that was just made is asynchronous, so even its own thread must not touch it."""
    for cell in _cells(access):
        cell.shadow.table("landing")[cell.index] = cell.stamps


def land(access: Access) -> None:
    """Its thread has waited for that write, which now counts as a plain one made at this time."""
    for cell in _cells(access):
        cell.shadow.table("landing")[cell.index] = 0
        cell.shadow.table("write")[cell.index] = cell.stamps


def clear(access: Access) -> None:
    """As `land`, but the write counts as made when it was issued."""
    for cell in _cells(access):
        cell.shadow.table("landing")[cell.index] = 0


def recorded(
    shadow: Shadow, index: Ints, kinds: tuple[str, ...]
) -> Iterator[tuple[str, Ints, Ints, Ints]]:
    """Each table of these kinds: its kind, itself, and the threads and times in these cells."""
    for kind in kinds:
        for name, inversion in ((kind, 0), *((f"{end} {kind}", x) for end, x in _ENDS.items())):
            if (table := shadow.tables.get(name)) is not None:
                stamps = table[index] ^ inversion
                yield kind, table, stamps >> TIME_BITS, stamps & _TIME


def _check_units(access: Access, writes: bool) -> None:
    if access.batch.traffic and access.window.storage.space == "shared":
        access.batch.traffic.access(access, writes)


def hand_over(access: Access, changes: Mask) -> None:
    """An atomic that changes a word releases, and one whose result is looked at acquires."""
    batch = access.batch
    if batch.listener is None or access.window.storage.shadow is None:
        return
    if access.window.storage.space == "shared":
        places = ~(batch.serials[access.lanes] // limits.BLOCK_THREADS << 20 | access.offsets)
    else:
        places = access.offsets + batch.simulation.storage_origins[access.window.storage]
    if access.instruction.attributes["observed"]:
        batch.listener.acquire(access.lanes, places)
    batch.listener.release(access.lanes[changes], places[changes])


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
        access, times = self.access, earlier & _TIME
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
        if access.batch.clocks and found.any():
            some = np.flatnonzero(found & (difference < _OTHER_BLOCK))
            threads = (earlier[some] >> TIME_BITS) % limits.BLOCK_THREADS
            found[some] = times[some] > access.batch.clocks.known[access.lanes[some], threads]
        return found

    def require_landed(self, among: Mask | bool = True) -> None:
        if (table := self.shadow.tables.get("landing")) is not None:
            earlier = table[self.index]
            if (flying := (earlier != 0) & among).any():
                self.report(earlier, int(flying.argmax()))

    def require_after_writes(self) -> None:
        if "write" in self.shadow.tables:
            self.require_landed()
            earlier = self.shadow.tables["write"][self.index]
            self.require_handoff(earlier, self.unordered(earlier))
            self.require_after("echo")

    def require_after(self, kind: str, among: Mask | None = None) -> None:
        for end, inversion in reversed(_ENDS.items()):
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                earlier = table[self.index] ^ inversion
                suspects = self.unordered(earlier)
                if kind == "read" and suspects.any():
                    suspects &= ~self.before_exchange(earlier)
                self.require_handoff(earlier, suspects if among is None else suspects & among)

    def before_exchange(self, earlier: Ints) -> Mask:
        """Where a shuffle or a vote of both lanes has come since these stamps (warps.py)."""
        if (exchanges := self.access.batch.last_exchange) is None:
            return np.zeros(len(earlier), bool)
        times, members = exchanges[:, self.access.lanes]
        took_part = members >> (earlier >> TIME_BITS) % limits.WARP_SIZE & 1 != 0
        found: Mask = took_part & (earlier ^ self.stamps < _OTHER_WARP) & (earlier & _TIME < times)
        return found

    def note_replicas(self) -> None:
        """Note each load whose replicas race with this write."""
        access, simulation = self.access, self.access.batch.simulation
        for end, inversion in _ENDS.items():
            if (table := self.shadow.tables.get(f"{end} replica")) is None:
                return
            earlier = table[self.index] ^ inversion
            suspects = self.unordered(earlier)
            for time in np.unique(earlier[suspects] & _TIME).tolist():
                load, some = simulation.history[time], suspects & (earlier & _TIME == time)
                assert load and simulation.junk
                try:
                    if load not in simulation.junk.reads:
                        self.require_handoff(earlier, some)
                except race_error.RaceError as error:
                    place = access.places[some.argmax()]
                    simulation.junk.note_race(load, error, access.window.storage, place)

    def require_handoff(self, earlier: Ints, suspects: Mask) -> None:
        if not suspects.any():
            return
        listener = self.access.batch.listener
        positions, position = np.flatnonzero(suspects), 0
        if listener:
            stamps, lanes = earlier[positions], self.access.lanes[positions]
            position = listener.first_unaware(lanes, stamps >> TIME_BITS, stamps & _TIME)
        if position < len(positions):
            self.report(earlier, int(positions[position]))

    def report(self, earlier: Ints, position: int) -> None:
        serial, time = divmod(int(earlier[position]), _OTHER_THREAD)
        crowded = self.crowded is not None and bool(self.crowded.any())
        simulation = self.access.batch.simulation
        simulation.acquit(time)
        raise race_error.race(self.access, position, self.within, serial, time, crowded)

    def remember(self, kind: str) -> None:
        """Add this access, in place of any earlier one of its kind that it is ordered after."""
        for end, inversion in _ENDS.items():
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                kept = table[self.index]
                table[self.index] = kept * self.unordered(kept ^ inversion)
        self.add(kind, self.index, self.stamps)

    def add(self, kind: str, index: Ints, stamps: Ints) -> None:
        for end, inversion in _ENDS.items():
            np.maximum.at(self.shadow.table(f"{end} {kind}"), index, stamps ^ inversion)

    def forget(self, kind: str, index: Ints) -> None:
        for end in _ENDS:
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                table[index] = 0
