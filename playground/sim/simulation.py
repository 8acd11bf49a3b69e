"""One launch in the simulator."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from playground import limits, status
from playground.errors import KernelError, LaunchError, Quote
from playground.sim import diagnoses, memory, races, steps
from playground.sim.batch import Batch
from playground.sim.counters import Counters
from playground.sim.hardware import handlers
from playground.sim.junk import Junk, require_no_effect
from playground.sim.lanes import Group
from playground.sim.program import Geometry, Instruction, Program
from playground.sim.release_acquire import Handoffs
from playground.sim.values import Ints, Value
from playground.sources import Sources
from playground.status import Failure, Report, Words

# Enough lanes to hide NumPy's cost per call, and few enough that their arrays stay in cache.
_BATCH_LANES = 16_384
_BATCH_SHARED_BYTES = 4 << 20
_BATCH_REGISTER_BYTES = 32 << 20
_BATCH_CLOCKS = 2 << 20  # Pairs of threads in one block.
# Batches that wait for later ones stay resident, up to more threads than any GPU holds at once.
_RESIDENT_BATCHES = 32
_ROUNDS_PER_ADMISSION = 256
# The loop turns for which an uninitialised read is held back, in case it turns out to be a race.
_TURNS_OF_DOUBT = 256


class Code:
    """A program, with all that can be worked out before a launch."""

    buffers: Sequence[memory.Buffer] = ()

    def __init__(self, program: Program, sources: Sources, is_tile: bool = False) -> None:
        self.program, self.sources, self.is_tile = program, sources, is_tile
        self.blocks = steps.prepare(program)
        everything = list(program.instructions())
        allocas = [each for each in everything if each.op == "llvm.alloca"]
        views = [each for each in everything if "buffer" in each.attributes]
        self.window_numbers = {
            each: number for number, each in enumerate(views + allocas, memory.FIRST_FREE_WINDOW)
        }
        self.first_argument_window = memory.FIRST_FREE_WINDOW + len(self.window_numbers)
        self.register_bytes = sum(x.attributes["count"] * x.attributes["itemsize"] for x in allocas)
        self.register_bytes += program.stack_bytes
        # Whether one thread can learn of another's progress, and so may wait for it.
        self.observes_atomics = any(each.attributes.get("observed") for each in everything)
        self.needs_clocks = any(map(handlers.needs_clocks, everything))

    def quote(self, instruction: Instruction) -> list[Quote]:
        return self.sources.quote(instruction.spans)

    def reworded(self, fix: str) -> str:
        """Advice in the language that the kernel was written in."""
        return fix


class Simulation:
    """`parameters` are the values that every thread starts with."""

    def __init__(
        self,
        code: Code,
        geometry: Geometry,
        arrays: memory.GlobalMemory,
        parameters: dict[int, Value],
        max_steps: int | None,
        counters: Counters | None = None,
    ) -> None:
        self.code, self.geometry, self.memory, self.parameters = code, geometry, arrays, parameters
        self.max_steps, self.counters, self.blocks = max_steps, counters, code.blocks
        self.width = -(-math.prod(geometry.block) // limits.WARP_SIZE) * limits.WARP_SIZE
        self.junk: Junk | None = None
        self.printed: list[tuple[int, str]] = []  # By CUDA's printf, with who printed it.
        self.prints_dropped = 0
        self.clock = 0

        self.history: list[Instruction | None] = [None]  # The access that was made at each time.
        self.changes = 0  # Goes up whenever a store changes memory.
        self.handoffs = Handoffs() if code.observes_atomics else None
        self.failure: Failure | None = None
        self._started: list[Ints] = []
        self._block_count = 0
        self._suspicion: tuple[int, KernelError] | None = None
        self._turns_of_doubt = _TURNS_OF_DOUBT
        self._log: list[Words] = []
        self._log_room = status.LOG_RECORDS
        self._messages_begun = 0
        self._claims: dict[int, int] = {}

    @cached_property
    def storage_origins(self) -> dict[memory.Storage, int]:
        """One address for each piece of global memory, through whichever argument it is reached."""
        return {each.storage: memory.origin(k) for k, each in self.memory.windows.items()}

    @property
    def time(self) -> int:
        return len(self.history) - 1

    def tick(self, access: Instruction | None) -> int:
        self.history.append(access)
        return len(self.history) - 1

    def who(self, serial: int) -> int:
        block, thread = divmod(serial, limits.BLOCK_THREADS)
        return int(np.concatenate(self._started)[block]) * limits.BLOCK_THREADS + thread

    def run(self, blocks: Sequence[int]) -> None:
        """Run these blocks. Raises what only the simulator can see; `report` has the rest."""
        if self._block_count + len(blocks) > races.MOST_BLOCKS:
            raise LaunchError(
                f"the simulator can run {races.MOST_BLOCKS:,} blocks, and this grid has "
                f"{math.prod(self.geometry.grid):,}",
                'use a smaller grid, or pg.profile, which samples blocks, or the "cpu" target',
            )
        if self.code.program.optimized:
            require_no_effect(self, blocks)
        else:
            self.run_once(blocks)

    def afresh(self) -> Simulation:
        """The same launch, with no memory of the accesses so far and no counting."""
        self.memory.forget_accesses()
        return Simulation(self.code, self.geometry, self.memory, self.parameters, self.max_steps)

    def run_once(self, blocks: Sequence[int]) -> None:
        try:
            with np.errstate(all="ignore"):
                self._schedule(self._batches(blocks))
        except KernelError:
            # The first thing to go wrong is the cause, and whatever follows may be its effect.
            if self._suspicion is None and self.failure is None:
                raise
        if self._suspicion:
            raise self._suspicion[1]

    def _batches(self, blocks: Sequence[int]) -> Iterator[Batch]:
        count = min(
            _BATCH_LANES // self.width,
            _BATCH_CLOCKS // self.width**2 if self.code.needs_clocks else _BATCH_LANES,
            _BATCH_SHARED_BYTES // max(self.geometry.shared_bytes, 1),
            _BATCH_REGISTER_BYTES // max(self.code.register_bytes * self.width, 1) or 1,
        )
        for start in range(0, len(blocks), count):
            self._started.append(np.array(blocks[start : start + count], np.int64))
            first, self._block_count = self._block_count, self._block_count + len(self._started[-1])
            yield Batch(self, self._started[-1], first)

    def _schedule(self, batches: Iterator[Batch]) -> None:
        """Finish one batch before starting the next, unless it seems to be waiting for that one."""
        resident: list[Batch] = []
        rounds = 0
        while not self._suspicion:
            moved = [batch.advance() for batch in resident]
            resident = [batch for batch in resident if batch.is_spinning]
            rounds += 1
            if resident and any(moved) and rounds % _ROUNDS_PER_ADMISSION:
                continue
            if len(resident) < _RESIDENT_BATCHES and (batch := next(batches, None)):
                resident.append(batch)
            elif not resident:
                return
            elif not any(moved):
                unstarted = math.prod(self.geometry.grid) - self._block_count
                raise diagnoses.deadlock(resident[0], unstarted)

    def read_unwritten(
        self,
        instruction: Instruction,
        storage: memory.Storage,
        places: Ints,
        error: Callable[[], KernelError],
    ) -> None:
        """Note an uninitialised read. If the write is still to come, it is really a race.

        Where junk.py is to judge it, these bytes get their junk.
        """
        if self.junk and not self.failure:
            storage.data[places] = self.junk.read_by(instruction, error)
        elif not (self._suspicion or self.failure):
            self._suspicion = self.time, error()

    def acquit(self, time: int) -> None:
        if self._suspicion and self._suspicion[0] == time:
            self._suspicion = None

    def lose_patience(self) -> None:
        """Called whenever a loop goes round."""
        if self.junk:
            self.junk.count_iteration()
        if self._suspicion:
            self._turns_of_doubt -= 1
            if self._turns_of_doubt < 0:
                raise self._suspicion[1]

    # The hooks of language/hooks.py, which passes/status.mlir implements for the other targets.

    def fail(self, call: Instruction, batch: Batch, group: Group) -> None:
        if self._suspicion:
            raise self._suspicion[1]
        sites, a, b = (group.pick(group.values[number]) for number in call.operands)
        first = sites.argmin()
        who = batch.who[group.lanes[first]]
        failure = Failure(int(sites[first]), int(who), int(a[first]), int(b[first]))
        if self.failure is None or failure[:2] < self.failure[:2]:
            self.failure = failure

    def note_failure(self) -> None:
        """Code that keeps its own status record is about to write a failure in it."""
        self.failure = Failure(0, 0, 0, 0)

    def emit(self, call: Instruction, batch: Batch, group: Group) -> None:
        tags, bits = (group.pick(group.values[number]) for number in call.operands)
        self._messages_begun += int(np.count_nonzero(tags))
        if self._log_room:
            keys = group.pick(batch.who) << status.TAG_BITS | tags
            self._log.append(np.stack([keys, bits], axis=1)[: self._log_room].view(np.uint64))
            self._log_room -= len(self._log[-1])

    def claim(self, call: Instruction, batch: Batch, group: Group) -> Value:
        slot, lowest = int(group.values[call.operands[0]]), int(batch.who[group.lanes[0]])
        self._claims[slot] = min(self._claims.get(slot, lowest), lowest)
        return batch.who == self._claims[slot]

    def report(self) -> Report:
        if not self._log:
            return Report(self.failure)
        return Report(self.failure, np.concatenate(self._log), self._messages_begun)
