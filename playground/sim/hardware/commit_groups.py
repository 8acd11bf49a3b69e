"""Commit groups, by which a thread waits for its own cp.async, bulk stores and wgmma."""

from __future__ import annotations

from typing import Generic, TypeVar

import numpy as np

from playground.sim.batch import Batch
from playground.sim.lanes import Group
from playground.sim.values import Ints, Mask

Work = TypeVar("Work")


class CommitGroups(Generic[Work]):
    """The unfinished work of one kind, oldest first. Each thread numbers its own groups."""

    def __init__(self, batch: Batch) -> None:
        self._committed = np.zeros(batch.size, np.int64)
        # The work, its lanes, each lane's number for its group, and the lanes yet to wait for it.
        self._pending: list[tuple[Work, Ints, Ints, Mask]] = []

    def add(self, work: Work, lanes: Ints) -> None:
        self._pending.append((work, lanes, self._committed[lanes], np.ones(len(lanes), np.bool_)))

    def commit(self, group: Group) -> None:
        self._committed += group.mask

    def wait(self, group: Group, keep: int) -> list[tuple[Work, Mask]]:
        """Finish all but the `keep` latest groups. Returns the work, and for which of its lanes.

        Work that has not been committed is in no group, so no wait covers it.
        """
        limits, finished = np.where(group.mask, self._committed - keep, 0), []
        for work, lanes, numbers, left in self._pending:
            done = left & (numbers < limits[lanes])
            if done.any():
                left &= ~done
                finished.append((work, done))
        self._pending = [each for each in self._pending if each[-1].any()]
        return finished

    def unfinished(self) -> list[tuple[Work, Mask]]:
        """The work, with a mask of the lanes yet to wait. Clear a lane to finish its work."""
        self._pending = [each for each in self._pending if each[-1].any()]
        return [(work, left) for work, _, _, left in self._pending]

    def oldest(self) -> Work | None:
        return self._pending[0][0] if self._pending else None
