"""The order that atomics put on other accesses, as in a lock or a "last block done" counter.

A thread *releases* a word when its atomic changes it, and *acquires* it when it uses the value that
an atomic found there. All that came before a release then happens before all that follows a later
acquire of that word. Most kernels never rely on this, so events are only logged, and the log is
searched when barriers alone cannot explain two accesses.
"""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque

import numpy as np

from playground import limits
from playground.sim.stamps import Timeline
from playground.sim.values import Ints, Value

# A moment is `time << _LANE_BITS | lane`, since the lanes of one atomic instruction go in order.
_LANE_BITS = 20
# A *place* is a word's address. Warps and barriers are given places that no word can have.
_WARP_PLACES, _BARRIER_PLACES = 1 << 62, 1 << 61
# An endless loop of atomics must not fill the memory, so the log starts afresh at about this size.
MOST_BYTES = 1 << 30
_LOGGED_BYTES, _INDEXED_BYTES = 32, 256  # Of one event.


def _block_of(thread: int) -> int:
    """An *agent* is a thread or a whole block. Blocks have negative numbers, to keep them apart."""
    return ~(thread // limits.BLOCK_THREADS)


class ReleaseAcquireLog:
    """The log of a whole launch."""

    def __init__(self) -> None:
        self._start(0)

    def _start(self, time: int) -> None:
        self._since, self._nbytes = time, 0
        self.new_acquires: list[tuple[int, Ints, Ints, Ints]] = []
        self.new_releases: list[tuple[Ints, Ints, Ints, Ints]] = []
        # By agent: (the time it was logged, moment, place).
        self._acquires: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        # By place: (moment, thread, the time of that thread's last barrier).
        self._releases: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
        # By place and agent: (moment, the time up to which it covers the agent's accesses).
        self._covers: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)

    def make_room(self, events: int, time: int) -> None:
        """If the log is full, empty it. Accesses up to this time then count as ordered."""
        if self._nbytes > MOST_BYTES:
            self._start(time)
        self._nbytes += events * _LOGGED_BYTES

    def catch_up(self) -> None:
        """Add the new events to the tables that the search uses."""
        events = sum(len(each[1]) for each in (*self.new_acquires, *self.new_releases))
        self._nbytes += events * _INDEXED_BYTES
        for time, *columns in self.new_acquires:
            for thread, moment, place in zip(*(each.tolist() for each in columns), strict=True):
                for agent in (thread, _block_of(thread)):
                    self._acquires[agent].append((time, moment, place))
        for batch in self.new_releases:
            for thread, moment, place, barrier in zip(*(x.tolist() for x in batch), strict=True):
                self._releases[place].append((moment, thread, barrier))
                self._covers[place, thread].append((moment, moment >> _LANE_BITS))
                self._covers[place, _block_of(thread)].append((moment, barrier))
        self.new_acquires, self.new_releases = [], []

    def ordered_by(self, thread: int, barrier: int, other: int, time: int) -> int | None:
        """The agent whose release begins a chain from `other` at `time` to `thread`, if any does.

        It is `other` or its block. `barrier` is the time of the thread's last barrier. The search
        goes backwards, nearest links first, and never to before `time`.
        """
        if time <= self._since:
            return _block_of(other)
        agents = deque([(thread, math.inf), (_block_of(thread), barrier)])
        places: deque[tuple[int, int]] = deque()
        agents_done: dict[int, float] = {}
        places_done: dict[int, int] = {}
        while agents or places:
            if agents:
                agent, until = agents.popleft()
                since, acquires = agents_done.get(agent, time - 1), self._acquires.get(agent, [])
                agents_done[agent] = max(since, until)
                first, last = (bisect_right(acquires, (t, math.inf)) for t in (since, until))
                for k in reversed(range(first, last)):
                    _, moment, place = acquires[k]
                    for source in (_block_of(other), other):
                        if self._covered(place, moment, source, time):
                            return source
                    places.append((place, moment))
            else:
                place, moment = places.popleft()
                start = places_done.get(place, time << _LANE_BITS)
                places_done[place] = max(start, moment)
                releases = self._releases.get(place, [])
                first, last = (bisect_left(releases, (m,)) for m in (start, moment))
                for when, releaser, its_barrier in releases[first:last]:
                    agents += [(releaser, when >> _LANE_BITS), (_block_of(releaser), its_barrier)]
        return None

    def _covered(self, place: int, moment: int, agent: int, time: int) -> bool:
        covers = self._covers.get((place, agent), [])
        before = bisect_left(covers, (moment,))
        return before > 0 and covers[before - 1][1] >= time


class Recorder:
    """Logs the releases and acquires of one batch.

    A spinning thread acquires one word again and again, and only the last time matters. So each
    lane's latest acquire is held back until the lane does something that depends on it.
    """

    def __init__(self, log: ReleaseAcquireLog, timeline: Timeline, serials: Ints) -> None:
        self._log, self._timeline, self._serials = log, timeline, serials
        self._places, self._moments, self._barriers = np.zeros((3, len(serials)), np.int64)
        self._latest = np.zeros(len(serials), np.int64)  # As `_moments`, but kept once logged.

    def _now(self, lanes: Ints) -> Ints:
        return self._timeline.time << _LANE_BITS | lanes

    def _flush(self, lanes: Ints) -> None:
        lanes = lanes[self._moments[lanes] != 0]
        if len(lanes):
            event = self._serials[lanes], self._moments[lanes], self._places[lanes]
            self._log.make_room(len(lanes), self._timeline.time)
            self._log.new_acquires.append((self._timeline.time, *event))
            self._moments[lanes] = 0

    def acquire(self, lanes: Ints, places: Ints) -> None:
        self._acquire_at(lanes, places, self._now(lanes))

    def _acquire_at(self, lanes: Ints, places: Ints, moments: Ints) -> None:
        self._flush(lanes[self._places[lanes] != places])
        self._places[lanes] = places
        self._moments[lanes] = self._latest[lanes] = moments

    def shuffle(self, lanes: Ints, sources: Ints) -> None:
        """One lane may acquire for its warp, and tell the others what it found."""
        is_newer = self._latest[sources] > self._latest[lanes]
        lanes, sources = lanes[is_newer], sources[is_newer]
        self._acquire_at(lanes, self._places[sources], self._latest[sources])

    def release(self, lanes: Ints, places: Ints) -> None:
        if len(lanes):
            self._flush(lanes)
            event = self._serials[lanes], self._now(lanes), places, self._barriers[lanes]
            self._log.make_room(len(lanes), self._timeline.time)
            self._log.new_releases.append(event)

    def barrier(self, lanes: Ints, times: Ints | None = None) -> None:
        """These lanes pass a barrier of their block, which ended at those `times`, or just now."""
        self._flush(lanes)
        self._barriers[lanes] = self._timeline.time if times is None else times

    def warp_barrier(self, lanes: Ints, masks: Value) -> None:
        """To the search, each mask of each warp is a word that its lanes release and acquire."""
        warps = self._serials[lanes] // limits.WARP_SIZE
        places = _WARP_PLACES + (warps << limits.WARP_SIZE | masks.astype(np.uint32))
        self.release(lanes, places)
        self._timeline.tick()
        self.acquire(lanes, places)

    def arrive(self, lanes: Ints, barrier: int, owner: int | None = None) -> None:
        """A named barrier or an mbarrier is such a word too. `barrier` is unique in its block.

        That is the block of the lane `owner`, or else these lanes' own.
        """
        owners = lanes if owner is None else np.full_like(lanes, owner)
        self._timeline.tick()
        self.release(lanes, self._barrier_places(owners, barrier))

    def leave(self, lanes: Ints, barrier: int) -> None:
        self._timeline.tick()
        self.acquire(lanes, self._barrier_places(lanes, barrier))

    def arrive_in_cluster(self, lanes: Ints, size: int, round_: int) -> None:
        self._timeline.tick()
        self.release(lanes, self._cluster_places(lanes, size, round_))

    def leave_in_cluster(self, lanes: Ints, size: int, round_: int) -> None:
        self._timeline.tick()
        self.acquire(lanes, self._cluster_places(lanes, size, round_))

    def _cluster_places(self, lanes: Ints, size: int, round_: int) -> Ints:
        """Rounds take turns at two barriers of the cluster's first block, which no other op has."""
        blocks: Ints = self._serials[lanes] // limits.BLOCK_THREADS // size * size
        places: Ints = _BARRIER_PLACES + (blocks + 1 << 20) - 1 - round_ % 2
        return places

    def _barrier_places(self, lanes: Ints, barrier: int) -> Ints:
        blocks: Ints = self._serials[lanes] // limits.BLOCK_THREADS
        return _BARRIER_PLACES + (blocks << 20) + barrier

    def first_unordered(self, lanes: Ints, others: Ints, times: Ints) -> int:
        """The position of the first lane that is not ordered after its thread in `others`."""
        self._flush(np.unique(lanes))
        self._log.catch_up()
        # A block's release answers alike for all its threads, so such queries are taken together.
        alike = np.stack([lanes, others // limits.BLOCK_THREADS, times])
        ends = 1 + np.flatnonzero(np.diff(alike, append=-1).any(axis=0))
        queries = np.stack([self._serials[lanes], self._barriers[lanes], others, times], axis=1)
        for start, end in itertools.pairwise([0, *ends.tolist()]):
            for position in range(start, end):
                agent = self._log.ordered_by(*queries[position].tolist())
                if agent is None:
                    return position
                if agent < 0:
                    break
        return len(lanes)
