"""Compares one access with the stamps that shadow memory holds, a cell at a time."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from playground import limits
from playground.sim import race_error
from playground.sim.accesses import Access
from playground.sim.shadow import Shadow
from playground.sim.stamps import ENDS, TIME_BITS, TIME_MASK
from playground.sim.values import Ints, Mask, Value

# The XOR of two stamps is at least this large if they come from different threads, and so on.
_OTHER_THREAD = 1 << TIME_BITS
_OTHER_WARP = _OTHER_THREAD * limits.WARP_SIZE
_OTHER_BLOCK = _OTHER_THREAD * limits.BLOCK_THREADS


def cells_of(access: Access) -> list[Cell]:
    simulation, shadow = access.batch.simulation, access.window.storage.shadow
    if shadow is None or simulation.failure:  # After a failed check, anything may follow.
        return []
    attributes = access.instruction.attributes
    stamps = access.of_lanes(access.batch.stamps) | simulation.tick(access.instruction)
    found = shadow.cells(access.places, access.nbytes, attributes["alignment"])
    return [Cell(access, shadow, within, index, stamps) for within, index in found]


class Cell:
    """One cell of shadow memory for each lane of an access, `within` bytes from its start."""

    def __init__(self, access: Access, shadow: Shadow, within: int, index: Ints, stamps: Ints):
        self.access, self.shadow, self.within = access, shadow, within
        self.index, self.stamps = index, stamps
        self.last_barrier = access.of_lanes(access.batch.last_barrier)
        self.crowded: Mask | None = None  # The lanes, if any, whose write another lane covered.
        table = shadow.tables.get("write")
        self.last_write: Ints = np.zeros(len(index), np.int64) if table is None else table[index]

    def at(self, positions: Ints) -> Cell:
        """The same for the lanes at these positions, which may repeat."""
        access = replace(self.access.only(positions), in_order=False)
        return Cell(access, self.shadow, self.within, self.index[positions], self.stamps[positions])

    def stamp_write(self) -> None:
        self.shadow.table("write")[self.index] = self.stamps
        self.shadow.written_at = self.access.batch.simulation.time

    def find_crowded(self) -> Ints:
        """Once this access has stamped its writes, set `crowded`. Gives the stamps that won."""
        winners: Ints = self.shadow.tables["write"][self.index]
        if (crowded := winners != self.stamps).any():
            self.crowded = crowded
        return winners

    def differs(self, a: Value, b: Value) -> Mask:
        """Where two values of the whole access, as words of bits, differ within this cell."""
        first, skipped = divmod(self.within, a.itemsize)
        size = self.shadow.cell_bytes
        if a.ndim == 2:
            if size > a.itemsize:
                rows = slice(first, first + size // a.itemsize)
                in_any_row: Mask = np.logical_or.reduce(a[rows] != b[rows])
                return in_any_row
            a, b = a[first], b[first]
        if size < a.itemsize:
            a, b = (word >> 8 * skipped & (1 << 8 * size) - 1 for word in (a, b))
        found: Mask = a != b
        return found

    def ends(self, kind: str) -> list[Ints]:
        """The stamps of the lowest and the highest thread that made this kind of access."""
        tables = self.shadow.tables
        if f"lowest {kind}" not in tables:
            return []
        return [
            tables[f"{end} {kind}"][self.index] ^ inversion
            for end, inversion in reversed(ENDS.items())
        ]

    def not_behind_barrier(self, earlier: Ints) -> Mask:
        """Where these stamps are another thread's, with no barrier of both since them."""
        batch, times = self.access.batch, earlier & TIME_MASK
        found: Mask = times >= self.last_barrier  # An empty stamp has time 0.
        if self._is_one_blocks and not found.any():
            return found
        difference = earlier ^ self.stamps
        if not self._is_one_blocks:
            found |= (difference >= _OTHER_BLOCK) & (times != 0)
        if batch.cluster_size > 1:
            is_later = times >= batch.last_cluster_barrier[self.access.lanes]
            found &= is_later | ~self._in_same_cluster(earlier)
        found &= difference >= _OTHER_THREAD
        return found

    def _in_same_cluster(self, earlier: Ints) -> Mask:
        span = _OTHER_BLOCK * self.access.batch.cluster_size
        found: Mask = earlier // span == self.stamps // span
        return found

    @property
    def _is_one_blocks(self) -> bool:
        """Whether only one block can reach this memory."""
        return self.access.window.storage.space == "shared" and self.access.batch.cluster_size == 1

    def unordered(self, earlier: Ints) -> Mask:
        """Where no barrier of any kind puts these stamps before this access."""
        batch, found = self.access.batch, self.not_behind_barrier(earlier)
        if (batch.last_warp_barrier is None and not batch.needs_clocks) or not found.any():
            return found
        times, difference, own = earlier & TIME_MASK, earlier ^ self.stamps, self.access.lanes
        if (synced := batch.last_warp_barrier) is not None:
            lanes = (earlier >> TIME_BITS) % limits.WARP_SIZE
            found &= (difference >= _OTHER_WARP) | (times >= synced[own, lanes])
        if batch.needs_clocks and found.any():
            some = np.flatnonzero(found & self._in_same_cluster(earlier))
            columns = batch.clocks.columns_of(earlier[some])
            found[some] = times[some] > batch.clocks.known[own[some], columns]
        return found

    def warp_has_met(self, earlier: Ints) -> Mask:
        """Where these stamps are from the lane's warp, which all met after the last write."""
        if (synced := self.access.batch.last_warp_barrier) is None:
            return np.zeros(len(earlier), bool)
        met_all = synced[self.access.lanes].min(axis=1) > self.last_write & TIME_MASK
        found: Mask = met_all & (earlier ^ self.stamps < _OTHER_WARP)
        return found

    def since_write(self, earlier: Ints) -> Mask:
        """Where these stamps are newer than the last write, which was checked against the rest."""
        found: Mask = earlier & TIME_MASK > self.last_write & TIME_MASK
        return found

    def unordered_uses(self, earlier: Ints, beside_write: Mask | bool) -> Mask:
        """As `unordered`, for reads and atomics.

        One that came before the last write also comes before whatever follows that write. So it
        counts only in the lanes that are `beside_write`: not ordered after it.
        """
        found = self.unordered(earlier)
        if self._write_may_be_newer() and found.any():
            found &= self.since_write(earlier) | beside_write
        return found

    def _write_may_be_newer(self) -> bool:
        """Whether any read or atomic that no barrier has retired can be older than a write."""
        if self._is_one_blocks and not self.last_barrier.ndim:
            return self.shadow.written_at >= int(self.last_barrier)
        return self.shadow.written_at > 0

    def require_no_async_write(self, among: Mask | bool = True) -> None:
        if (table := self.shadow.tables.get("async write")) is not None:
            earlier = table[self.index]
            if (unfinished := (earlier != 0) & among).any():
                self.report(earlier, int(unfinished.argmax()))

    def require_after(self, kind: str, beside_write: Mask | bool = False) -> None:
        for earlier in self.ends(kind):
            suspects = self.unordered_uses(earlier, beside_write)
            if kind == "read" and suspects.any():
                suspects &= ~self._before_exchange(earlier)
            self.require_acquired(earlier, suspects)

    def _before_exchange(self, earlier: Ints) -> Mask:
        """Where a shuffle or a vote of both lanes has come since these stamps (warps.py)."""
        if (exchanges := self.access.batch.last_exchange) is None:
            return np.zeros(len(earlier), bool)
        times, members = exchanges[:, self.access.lanes]
        took_part = members >> (earlier >> TIME_BITS) % limits.WARP_SIZE & 1 != 0
        same_warp = earlier ^ self.stamps < _OTHER_WARP
        found: Mask = took_part & same_warp & (earlier & TIME_MASK < times)
        return found

    def note_redundant_loads(self, beside_write: Mask | bool = False) -> None:
        """Note each redundant load that races with this write."""
        access, simulation = self.access, self.access.batch.simulation
        for earlier in reversed(self.ends("redundant")):
            suspects = self.unordered_uses(earlier, beside_write)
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
        crowded = self.crowded is not None
        simulation = self.access.batch.simulation
        simulation.drop_deferred_error(time)
        table = self.shadow.tables.get("async write")
        under_way = table is not None and bool(table[self.index[position]])
        raise race_error.race(self.access, position, self.within, serial, time, crowded, under_way)

    def remember(self, kind: str) -> None:
        """Add this read or atomic, in place of any earlier one that it is ordered after."""
        for end, inversion in ENDS.items():
            if (table := self.shadow.tables.get(f"{end} {kind}")) is not None:
                kept = table[self.index]
                still_counts = self.unordered_uses(kept ^ inversion, beside_write=False)
                table[self.index] = kept * still_counts  # Others become 0.
        self.add(kind, self.index, self.stamps)

    def add(self, kind: str, index: Ints, stamps: Ints) -> None:
        for end, inversion in ENDS.items():
            np.maximum.at(self.shadow.table(f"{end} {kind}"), index, stamps ^ inversion)
