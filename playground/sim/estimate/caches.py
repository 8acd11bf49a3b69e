"""How much of a block's traffic gets past L1, and how much of the grid's gets past L2.

A cache keeps what was used most recently. So there is a *horizon*: the time in which the accesses
touch as much as the cache holds. An access hits if its last use was within the horizon.

One sampled block shows what a block reuses of its own. What blocks share with each other is seen by
starting all the blocks that the GPU runs at once, and following them for a short way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from playground.sim.costs import SECTOR_BYTES
from playground.sim.estimate.addresses import Box, Touch
from playground.sim.estimate.counts import Event
from playground.sim.estimate.requests import LINE_BYTES, PAIR_BYTES, SLOT_SHIFT, Floats
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.simulation import Simulation
from playground.sim.values import Ints, Mask

_MOST_TOUCHES, _MOST_LANE_STEPS = 500_000, 100_000_000


class Sharing:
    """Listens to the first wave, and finds how many of its blocks touch each byte of an array."""

    allowance = 0

    def __init__(self, simulation: Simulation, blocks: int) -> None:
        self.clock, self._width, self._lanes = 0.0, simulation.width, blocks * simulation.width
        self._keys: defaultdict[int, list[Ints]] = defaultdict(list)
        self._count = 0

    def has_enough(self, effort: int) -> bool:
        return self._count > _MOST_TOUCHES or effort * self._lanes > _MOST_LANE_STEPS

    def visit(self, block: int, group: Group, weight: float) -> None:
        pass

    def wait(self, instruction: Instruction, barrier: int) -> None:
        pass

    def access(self, instruction: Instruction, touch: Touch, weight: float) -> None:
        if touch.storage.space == "global":
            keys = (touch.lanes // self._width << SLOT_SHIFT) + touch.offsets // PAIR_BYTES
            self._keys[touch.array].append(keys[np.diff(keys, prepend=-1) != 0])
            self._count += min(len(self._keys[touch.array][-1]), _MOST_TOUCHES // 8)

    def box(self, instruction: Instruction, box: Box, weight: float) -> None:
        self.access(instruction, box.outside, weight)

    def factors(self) -> dict[int, float]:
        found = {}
        for array, parts in self._keys.items():
            if len(keys := np.unique(np.concatenate(parts))):
                found[array] = len(keys) / len(np.unique(keys & (1 << SLOT_SHIFT) - 1))
        return found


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

    def ages(self, among: Mask, nbytes: int = SECTOR_BYTES) -> Floats:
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

    def pairs(self, among: Mask) -> Floats:
        """For each event, how many pairs of sectors these uses are in."""
        events, pairs = self.events[among], self.sectors[among] // 2
        is_new = (np.diff(events, prepend=-1) != 0) | (np.diff(pairs, prepend=-1) != 0)
        return np.bincount(events[is_new], minlength=self._count).astype(np.float64)

    def misses(self, among: Mask, horizon: float) -> Mask:
        found = np.zeros(len(among), np.bool_)
        found[among] = self.ages(among) > horizon
        return found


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
class _ArrayTraffic:
    """The bytes that the average block would move to and from DRAM if it shared nothing."""

    size: int
    reads: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # By line.
    writes: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    stored_bytes: float = 0


class Caches:
    """`slot` is the sampled block whose reuse stands for all. `l1_bytes` is one block's share."""

    def __init__(
        self, events: Sequence[Event], weights: Floats, slot: int, l1_bytes: float, blocks: int
    ) -> None:
        self._events, self._weights, self._blocks = events, weights, blocks
        self._trace = trace = _Trace(events, slot)
        kinds = np.array([each.kind for each in events])[trace.events]
        self._reads, self._writes = kinds != "store", kinds != "load"
        cached = ~np.array([each.bypasses_l1 for each in events])[trace.events]
        horizon = trace.horizon(cached, LINE_BYTES, l1_bytes)
        self._past_l1 = trace.misses(cached, horizon) | ~cached
        # Events that the one block takes no part in count as misses throughout.
        self._touched = trace.pairs(np.ones(len(cached), np.bool_))
        self._pairs = np.array([self._pairs_of_average_block(each) for each in events])

    def _pairs_of_average_block(self, event: Event) -> float:
        keys = event.pattern.sectors
        firsts = keys[np.diff(keys // 2, prepend=-1) != 0]
        return event.weight * float(self._weights[firsts >> SLOT_SHIFT].sum())

    def _share(self, among: Mask) -> Floats:
        """For each event, the share of its pairs of sectors that these uses are in."""
        ones = np.ones(len(self._touched))
        return np.divide(self._trace.pairs(among), self._touched, ones, where=self._touched > 0)

    def may_be_shared(self) -> bool:
        """Whether blocks that shared nothing would move more of some array than there is of it."""
        arrays = self._arrays(np.inf)[0].values()
        most = (max(sum(x.reads.values()), sum(x.writes.values())) / x.size for x in arrays)
        return max(most) * self._blocks > 1.05

    def _arrays(self, l2_bytes: float) -> tuple[dict[int, _ArrayTraffic], Floats]:
        """Also gives the share of each event that misses a block's own `l2_bytes`."""
        trace, everything = self._trace, np.ones(len(self._reads), np.bool_)
        horizon = trace.horizon(everything, PAIR_BYTES, l2_bytes)
        is_old = trace.ages(everything, PAIR_BYTES) > horizon
        fetched = self._share(is_old & self._reads)
        is_old[self._writes] = trace.ages(self._writes, PAIR_BYTES) > horizon
        evicted = self._share(is_old & self._writes)
        arrays: dict[int, _ArrayTraffic] = {}
        for k, each in enumerate(self._events):
            size = max(each.array_bytes, PAIR_BYTES)
            array = arrays.setdefault(each.array, _ArrayTraffic(size))
            if each.kind != "store":
                array.reads[each.line] += self._pairs[k] * fetched[k] * PAIR_BYTES
            if each.kind != "load":
                array.writes[each.line] += self._pairs[k] * evicted[k] * PAIR_BYTES
                array.stored_bytes += each.weight * each.pattern.nbytes
        return arrays, fetched

    def traffic(
        self, sharing: Mapping[int, float], l2_bytes: float, wave: int
    ) -> dict[int, LineTraffic]:
        """`sharing` is from `Sharing.factors`, and `wave` is how many blocks run at once."""
        arrays, fetched = self._arrays(l2_bytes / wave * min(sharing.values(), default=1))
        lines: defaultdict[int, LineTraffic] = defaultdict(LineTraffic)
        left = self._left_for_dram(arrays, sharing, l2_bytes)
        for key, array in arrays.items():
            for moved in (array.reads, array.writes):
                for line, nbytes in moved.items():
                    lines[line].dram_bytes += nbytes * left[key]
            # A sector that is only partly written has to be read first.
            if not array.reads and array.stored_bytes < 0.9 * left[key] * sum(
                array.writes.values()
            ):
                for line, nbytes in array.writes.items():
                    lines[line].dram_bytes += nbytes * left[key]
        missed = self._share(self._past_l1)
        for k, each in enumerate(self._events):
            counts = lines[each.line]
            pairs = each.weight * each.pattern.pairs if each.bypasses_l1 else self._pairs[k]
            if each.kind == "load":
                counts.l2_read_bytes += pairs * missed[k] * PAIR_BYTES
            else:
                counts.l2_write_bytes += pairs * PAIR_BYTES
            # A warp waits for the slowest of its sectors.
            waits = each.weight * (missed[k] > 0)
            counts.runs += each.weight
            counts.l1_misses += waits
            far = fetched[k] * left[each.array] / max(missed[k], 1e-9)
            counts.l2_misses += waits * min(far, 1)
        return dict(lines)

    def _left_for_dram(
        self,
        arrays: Mapping[int, _ArrayTraffic],
        sharing: Mapping[int, float],
        room: float,
    ) -> dict[int, float]:
        """For each array, the share of its blocks' own traffic that reaches DRAM.

        Blocks of one wave fetch what they share only once. From one wave to the next, L2 keeps as
        much as fits of the arrays that are passed over most often.
        """
        passes = {}
        for key, each in arrays.items():
            nbytes = max(sum(each.reads.values()), sum(each.writes.values()))
            passes[key] = nbytes * self._blocks / sharing.get(key, 1) / each.size
        left = {}
        for key in sorted(passes, key=passes.__getitem__, reverse=True):
            left[key] = 1 / sharing.get(key, 1)
            if passes[key] > 1:
                kept = min(room / arrays[key].size, 1)
                room -= kept * arrays[key].size
                left[key] *= 1 - kept + kept / passes[key]
        return left
