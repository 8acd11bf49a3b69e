"""Vector clocks: what each thread knows to have finished, in its own cluster.

A block barrier orders everything, so races.py needs only the time of the last one. Named barriers
and mbarriers order some threads and not others, so kernels that use them get a clock for each lane:

    | one column for each thread | the same again, fenced | one column for each unit |

A thread's column holds the time up to which its accesses are known to be over. Its fenced column
holds the time up to which its writes have also passed a `fence.proxy.async`. A *unit* finishes work
in order: an mbarrier, a warpgroup's wgmma, or a thread's TMA stores. Its column holds a time too,
and what was issued by then is over.

The threads and the units are those of a whole cluster, which is usually a single block.
"""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np
import numpy.typing as npt

from playground.limits import BLOCK_THREADS, WARP_SIZE
from playground.sim.stamps import TIME_BITS, Timeline
from playground.sim.values import Ints, positions_by_key

Clock = npt.NDArray[np.int32]
NOTHING: Clock = np.zeros(0, np.int32)
_SPARE_COLUMNS = 32
# Prefixes of the ops that order only some of a block's threads, or that use the async proxy.
NEEDED_BY = (
    *("nvvm.barrier.arrive", "nvvm.mbarrier.", "nvvm.cp.async.mbarrier.arrive"),
    *("nvvm.cp.async.bulk.", "nvvm.wgmma.", "tcgen05."),
)


def joined(a: Clock, b: Clock) -> Clock:
    """The join of two clocks. The older may be shorter, since each new unit adds a column."""
    short, long = sorted((a, b), key=len)
    return np.concatenate([np.maximum(short, long[: len(short)]), long[len(short) :]])


class Clocks:
    def __init__(self, timeline: Timeline, size: int, width: int, cluster_width: int) -> None:
        self._timeline, self._width, self._cluster_width = timeline, width, cluster_width
        self._threads = np.arange(size) % cluster_width  # Each lane's own column.
        self.known: Clock = np.zeros((size, 2 * cluster_width + _SPARE_COLUMNS), np.int32)
        self._columns: dict[Hashable, int] = {}

    def column(self, unit: Hashable, lane: int) -> int:
        """The column of a unit of this lane's block."""
        key = unit, lane % self._cluster_width // self._width
        number = self._columns.setdefault(key, 2 * self._cluster_width + len(self._columns))
        if number == self.known.shape[1]:
            self.known = np.pad(self.known, ((0, 0), (0, _SPARE_COLUMNS)))
        return number

    def columns_of(self, stamps: Ints) -> Ints:
        """The columns of the threads that made these stamps."""
        blocks, threads = np.divmod(stamps >> TIME_BITS, BLOCK_THREADS)
        found: Ints = (blocks * self._width + threads) % self._cluster_width
        return found

    def of(self, lanes: Ints) -> Clock:
        """All that these lanes of one cluster know between them, their own past included."""
        clock: Clock = self.known[lanes].max(axis=0)
        clock[self._threads[lanes]] = self._timeline.time
        return clock

    def learn(self, lanes: Ints, clock: Clock) -> None:
        self.known[lanes, : len(clock)] = np.maximum(self.known[lanes, : len(clock)], clock)

    def block_barrier(self, lanes: Ints) -> None:
        for block in positions_by_key(lanes // self._width):
            clock = self.of(lanes[block])
            first = self._threads[lanes[block[0]]] // self._width * self._width
            clock[first : first + self._width] = self._timeline.time  # Those that returned, too.
            self.known[lanes[block]] = clock

    def warp_barrier(self, lanes: Ints) -> None:
        for warp in positions_by_key(lanes // WARP_SIZE):
            self.known[lanes[warp]] = self.of(lanes[warp])

    def converge(self, lanes: Ints) -> None:
        """Each lane of these whole warps learns what the others have done, not what they know."""
        warps = lanes.reshape(-1, WARP_SIZE)
        self.known[warps[:, :, None], self._threads[warps][:, None, :]] = self._timeline.time

    def proxy_fence(self, lanes: Ints) -> None:
        """It covers the thread's own writes, and those of others that it is ordered after."""
        width = self._cluster_width
        self.known[lanes, self._threads[lanes]] = self._timeline.time
        rows = self.known[lanes, : 2 * width]
        self.known[lanes, width : 2 * width] = np.maximum(rows[:, :width], rows[:, width:])
