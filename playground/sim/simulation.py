"""Runs one launch, by cutting its grid into batches of blocks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from playground import interrupts
from playground.errors import KernelError, LaunchError
from playground.sim import deadlocks, stamps, steps
from playground.sim.batch import Batch
from playground.sim.hardware import clusters
from playground.sim.poison import Outcome, Poison, require_no_effect
from playground.sim.scheduler import Scheduler
from playground.sim.state import ProgramInfo, SimulationState
from playground.sim.values import Ints

# Enough lanes to hide NumPy's cost per call, and few enough that their arrays stay in cache.
_BATCH_LANES = 16_384
_BATCH_SHARED_BYTES = 4 << 20
_BATCH_REGISTER_BYTES = 32 << 20
_BATCH_CLOCKS = 2 << 20  # Pairs of threads in one cluster.
# Batches that wait for later ones stay resident, up to more threads than any GPU holds at once.
_RESIDENT_BATCHES = 32
_ROUNDS_PER_ADMISSION = 256


class Code(ProgramInfo):
    """A program that is ready to run. All its launches share the prepared `blocks`."""

    @cached_property
    def blocks(self) -> list[steps.Block]:
        return steps.prepare(self.program)


class Simulation(SimulationState):
    code: Code

    def run(self, chosen: Sequence[int]) -> None:
        """Run these clusters, which are single blocks unless the launch says otherwise.

        Raises what only the simulator can see; `report` has the rest.
        """
        if self._block_count + len(chosen) * math.prod(self.geometry.cluster) > stamps.MOST_BLOCKS:
            raise LaunchError(
                f"the simulator can run {stamps.MOST_BLOCKS:,} blocks, and this grid has "
                f"{math.prod(self.geometry.grid):,}",
                'use a smaller grid, or pg.profile, which samples blocks, or the "cpu" target',
            )
        blocks = clusters.blocks_of(np.array(chosen, np.int64), self.geometry)
        if self.code.program.optimized:
            require_no_effect(
                self.code.program,
                self.memory,
                run=lambda poison: self._run_poisoned(blocks, poison),
                rerun=lambda poison: self._restarted()._run_poisoned(blocks, poison),
            )
        else:
            self._run_once(blocks)

    @property
    def _block_count(self) -> int:
        return sum(map(len, self._started))

    def _restarted(self) -> Simulation:
        """The same launch, with no record of the accesses so far and no counting."""
        self.memory.forget_accesses()
        return Simulation(self.code, self.geometry, self.memory, self.parameters, self.max_steps)

    def _run_poisoned(self, blocks: Ints, poison: Poison) -> Outcome:
        self.poison, printed_before = poison, len(self.printed)
        try:
            self._run_once(blocks)
        except KernelError as error:
            return error, self.printed[printed_before:]
        return None, self.printed[printed_before:]

    def _run_once(self, blocks: Ints) -> None:
        try:
            with np.errstate(all="ignore"):
                self._schedule(self._batches(blocks))
        except KernelError:
            # The first thing to go wrong is the cause, and whatever follows may be its effect.
            if self._deferred is None and self.failure is None:
                raise
        except KeyboardInterrupt as interrupt:
            interrupts.explain(interrupt, self.code.quote(self.last_loop) if self.last_loop else [])
            raise
        if self._deferred:
            raise self._deferred[1]

    @property
    def most_resident(self) -> int:
        """How many blocks can have started and not ended."""
        return _RESIDENT_BATCHES * self._blocks_per_batch

    @property
    def _blocks_per_batch(self) -> int:
        size = math.prod(self.geometry.cluster)
        most = min(
            _BATCH_LANES // self.width,
            _BATCH_CLOCKS // (size * self.width**2) if self.code.needs_clocks else _BATCH_LANES,
            _BATCH_SHARED_BYTES // max(self.geometry.shared_bytes, 1),
            _BATCH_REGISTER_BYTES // max(self.code.register_bytes * self.width, 1) or 1,
        )
        return max(most // size, 1) * size

    def _batches(self, blocks: Ints) -> Iterator[Scheduler]:
        first, count = self._block_count, self._blocks_per_batch
        for start in range(0, len(blocks), count):
            self._started.append(blocks[start : start + count])
            yield Scheduler(Batch(self, self._started[-1], first + start), self.code.blocks)

    def _schedule(self, batches: Iterator[Scheduler]) -> None:
        """Finish one batch before starting the next, unless it seems to be waiting for that one."""
        resident: list[Scheduler] = []
        rounds = 0
        while not self._deferred:
            moved = [each.advance() for each in resident]
            resident = [each for each in resident if each.is_spinning]
            rounds += 1
            if resident and any(moved) and rounds % _ROUNDS_PER_ADMISSION:
                continue
            if len(resident) < _RESIDENT_BATCHES and (admitted := next(batches, None)):
                resident.append(admitted)
            elif not resident:
                return
            elif not any(moved):
                unstarted = math.prod(self.geometry.grid) - self._block_count
                raise deadlocks.in_spin_loop(resident[0].batch, resident[0].asleep, unstarted)
