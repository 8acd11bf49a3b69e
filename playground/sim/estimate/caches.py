"""How much of a block's traffic gets past L1, and how much of the grid's gets past L2.

A cache keeps what was used most recently. So there is a *horizon*: the time in which the accesses
touch as much as the cache holds. An access hits if its last use was within the horizon.

One sampled block shows what a block reuses of its own, and sharing.py what blocks share.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from playground.sim.costs import SECTOR_BYTES
from playground.sim.estimate.counts import Counts, Event
from playground.sim.estimate.requests import LINE_BYTES, PAIR_BYTES, SLOT_SHIFT, Floats
from playground.sim.values import Mask

_MOSTLY = 0.75  # Stores that fill less than this share of their sectors leave gaps in them.


class _Trace:
    """One block's sectors, in the order of their use. Each array has an element for each use."""

    def __init__(self, events: Sequence[Event], slot: int) -> None:
        parts = []
        for each in events:
            keys = each.pattern.sectors
            start, end = np.searchsorted(keys, [slot << SLOT_SHIFT, slot + 1 << SLOT_SHIFT])
            parts.append(keys[start:end] + (each.first_sector - (slot << SLOT_SHIFT)))
        self.events = np.arange(len(events)).repeat([len(each) for each in parts])
        self.sectors = np.concatenate(parts)
        self._times = np.array([each.time for each in events])[self.events]
        self._weights = np.array([each.weight for each in events])[self.events]
        self._count, self._duration = len(events), events[-1].time

    def ages(self, among: Mask, nbytes: int) -> Floats:
        """For these uses, the time since one of them last touched the same unit of `nbytes`."""
        units, times = self.sectors[among] // (nbytes // SECTOR_BYTES), self._times[among]
        order = np.argsort(units, kind="stable")
        ages = np.full(len(units), np.inf)
        is_again = np.diff(units[order]) == 0
        ages[order[1:][is_again]] = np.diff(times[order])[is_again]
        return ages

    def horizon(self, among: Mask, nbytes: int, capacity: float) -> float:
        """The time in which these uses touch `capacity` bytes, counted in units of `nbytes`."""
        ages, weights = self.ages(among, nbytes), self._weights[among]
        low, high = 0.0, self._duration
        if weights @ np.isinf(ages) * nbytes <= capacity:
            return high
        for _ in range(24):
            middle = (low + high) / 2
            touched = weights @ np.minimum(ages, middle) / self._duration * nbytes
            low, high = (middle, high) if touched < capacity else (low, middle)
        return low

    def _pairs(self, among: Mask) -> Floats:
        """For each event, how many pairs of sectors these uses are in."""
        events, pairs = self.events[among], self.sectors[among] // 2
        is_new = (np.diff(events, prepend=-1) != 0) | (np.diff(pairs, prepend=-1) != 0)
        return np.bincount(events[is_new], minlength=self._count).astype(np.float64)

    def share(self, among: Mask) -> Floats:
        """For each event, the share of its pairs that these uses are in, or 1 if it has none."""
        everything = self._pairs(np.ones(len(among), np.bool_))
        return np.divide(self._pairs(among), everything, np.ones(self._count), where=everything > 0)

    def misses(self, among: Mask, nbytes: int, horizon: float) -> Mask:
        found = np.zeros(len(among), np.bool_)
        found[among] = self.ages(among, nbytes) > horizon
        return found


class Room(NamedTuple):
    """L1 is shared by the blocks that are `together` on an SM, and L2 by a `wave` of the grid's."""

    l1_bytes: float
    together: int
    l2_bytes: float
    wave: int
    blocks: int


@dataclass
class LineTraffic:
    """What one line of PTX asks of L2 and of DRAM, in the average block."""

    l2_read_bytes: float = 0
    l2_write_bytes: float = 0
    dram_bytes: float = 0
    runs: float = 0
    # Of those runs, how many wait for L2 or beyond, and how many for DRAM.
    l1_misses: float = 0
    l2_misses: float = 0


@dataclass
class _Array:
    """What the average block would move of one array, in bytes, if it shared nothing."""

    size: int
    past_l1: float = 0
    fetched: float = 0
    evicted: float = 0
    stored: float = 0  # The bytes themselves, and not whole sectors.


def traffic_of(
    counts: Counts, slot: int, sharing: Mapping[int, float], room: Room
) -> dict[int, LineTraffic]:
    """By line of PTX. The reuse of the sampled block at `slot` stands for that of every block."""
    events, trace = counts.events, _Trace(counts.events, slot)
    kinds = np.array([each.kind for each in events])[trace.events]
    cached = ~np.array([each.bypasses_l1 for each in events])[trace.events]
    horizon = trace.horizon(cached, LINE_BYTES, room.l1_bytes / room.together)
    past_l1 = trace.share(trace.misses(cached, SECTOR_BYTES, horizon) | ~cached)
    everything, own_l2_bytes = np.ones_like(cached), room.l2_bytes / room.wave
    horizon = trace.horizon(everything, PAIR_BYTES, own_l2_bytes * min(sharing.values(), default=1))
    fetched = trace.share(trace.misses(everything, PAIR_BYTES, horizon))
    evicted = trace.share(trace.misses(kinds != "load", PAIR_BYTES, horizon))

    arrays = {each.array: _Array(max(each.array_bytes, PAIR_BYTES)) for each in events}
    touched = [each.weight * each.pattern.block_pairs * PAIR_BYTES for each in events]
    for k, each in enumerate(events):
        array = arrays[each.array]
        array.past_l1 += touched[k] * past_l1[k]
        if each.kind != "store":
            array.fetched += touched[k] * fetched[k]
        if each.kind != "load":
            array.evicted += touched[k] * evicted[k]
            array.stored += each.weight * each.pattern.nbytes
    left_for_l2 = {number: _left_for_l2(each, room) for number, each in arrays.items()}
    left_for_dram = _left_for_dram(arrays, sharing, room)

    lines: defaultdict[int, LineTraffic] = defaultdict(LineTraffic)
    for k, each in enumerate(events):
        line, array, left = lines[each.line], arrays[each.array], left_for_dram[each.array]
        if each.bypasses_l1:  # Each warp goes to L2 for itself.
            l2_bytes, waits = each.weight * each.pattern.pairs * PAIR_BYTES, 1.0
        else:  # A warp waits for the slowest of its sectors.
            waits = left_for_l2[each.array] * (past_l1[k] > 0)
            l2_bytes = touched[k] * past_l1[k] * left_for_l2[each.array]
        if each.kind == "load":
            line.l2_read_bytes += l2_bytes
        else:
            line.l2_write_bytes += l2_bytes
            # A sector that is only partly written has to be read first.
            is_partial = not array.fetched and array.stored < _MOSTLY * left * array.evicted
            line.dram_bytes += touched[k] * evicted[k] * left * (2 if is_partial else 1)
        if each.kind != "store":
            line.dram_bytes += touched[k] * fetched[k] * left
        line.runs += each.weight
        line.l1_misses += each.weight * waits
        if waits:
            line.l2_misses += each.weight * min(fetched[k] * left / past_l1[k], waits)
    return dict(lines)


def _left_for_l2(array: _Array, room: Room) -> float:
    """The share of its blocks' own misses that reach L2. L1 keeps a small array for all of them."""
    if array.size > room.l1_bytes / 2 or not array.past_l1:
        return 1
    blocks_on_sm = room.together * room.blocks / room.wave
    return min(max(array.size / array.past_l1, 1) / blocks_on_sm, 1)


def _left_for_dram(
    arrays: Mapping[int, _Array], sharing: Mapping[int, float], room: Room
) -> dict[int, float]:
    """For each array, the share of its blocks' own traffic that reaches DRAM.

    The blocks of one wave fetch what they share only once. From one wave to the next, L2 keeps as
    much as fits of the arrays that are passed over most often.
    """
    left = {number: 1 / sharing.get(number, 1) for number in arrays}
    passes = {
        number: max(each.fetched, each.evicted) * room.blocks * left[number] / each.size
        for number, each in arrays.items()
    }
    free = room.l2_bytes
    for number in sorted(passes, key=passes.__getitem__, reverse=True):
        if passes[number] > 1:
            kept = min(free / arrays[number].size, 1)
            free -= kept * arrays[number].size
            left[number] *= 1 - kept + kept / passes[number]
    return left
