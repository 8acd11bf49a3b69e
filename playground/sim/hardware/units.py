"""The state of a batch's asynchronous units and barriers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.sim import diagnoses
from playground.sim.hardware.groups import Groups
from playground.sim.values import Ints

if TYPE_CHECKING:
    from playground.sim.accesses import Access
    from playground.sim.batch import Batch
    from playground.sim.hardware.copies import Copy
    from playground.sim.hardware.mbarriers import MBarrier
    from playground.sim.hardware.named_barriers import NamedBarrier


class Units:
    """Work is named by the time at which it was issued. Barriers go by (block, address or id)."""

    def __init__(self, batch: Batch) -> None:
        self.copies: Groups[Copy] = Groups(batch.size)
        # A TMA store is over in two steps: it has read shared memory, and it has written global.
        self.store_reads: Groups[int] = Groups(batch.size)
        self.store_writes: Groups[Access] = Groups(batch.size)
        self.products: Groups[tuple[int, Ints]] = Groups(batch.size)
        self.issuers: dict[int, int] = {}  # The lane that issued each TMA copy and wgmma.

        self.last_product = np.zeros(batch.size, np.int64)  # The latest that a lane has waited for.
        self.has_fenced = np.zeros(batch.size, np.bool_)  # With wgmma.fence.

        self.mbarriers: dict[tuple[int, int], MBarrier] = {}
        self.named_barriers: dict[tuple[int, int], NamedBarrier] = {}
        self.held = np.zeros(batch.size, np.bool_)  # At a named barrier.
        # For `bar.red`: what each lane said, and then how many said yes and how many were asked.
        self.votes = np.zeros(batch.size, np.bool_)
        self.tallies = np.zeros((2, batch.size), np.int64)

    def require_idle(self, batch: Batch) -> None:
        """Once a block has ended, its shared memory goes to another."""
        time, what = self.store_reads.oldest(), "TMA store may still be reading"
        fix = "have the thread run cp.async.bulk.commit_group and then cp.async.bulk.wait_group 0"
        if time is None:
            loads = (each.unawaited_load() for each in self.mbarriers.values())
            time, what = next(filter(None, loads), None), "TMA load may still be writing"
            fix = "wait on its mbarrier before the end, or do not issue loads that nothing uses"
        if time is not None:
            copy = batch.simulation.history[time]
            assert copy is not None
            what = f"has ended with its block while this {what} the block's shared memory"
            raise diagnoses.misuse("race", batch, copy, self.issuers[time], what, fix)
