"""What all the threads of one launch share: the kernel, global memory, the time and the errors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from playground import limits, status
from playground.errors import KernelError, Quote
from playground.sim import memory
from playground.sim.counters import Counters
from playground.sim.hardware import clocks
from playground.sim.lanes import Group
from playground.sim.poison import Poison
from playground.sim.program import Geometry, Instruction, Program
from playground.sim.release_acquire import ReleaseAcquireLog
from playground.sim.stamps import Timeline
from playground.sim.values import Ints, Value
from playground.sources import Sources
from playground.status import Failure, Report, Words

# An uninitialised read is reported after this many loop iterations, unless it proves to be a race.
_ITERATIONS_TO_DEFER = 256
# Prefixes of the ops that are, or end with, a barrier of one warp.
_WARP_BARRIERS = "nvvm.bar.warp.sync", "nvvm.ldmatrix", "nvvm.stmatrix", "nvvm.wmma."


def _splits_cluster_barrier(program: Program) -> bool:
    """Whether a thread may do anything between its arrival at the cluster barrier and its wait."""
    for first, *rest in program.blocks:
        if first.op == "nvvm.cluster.arrive":
            while rest[0].op in ("copy", "jump") or rest[0].function:
                is_jump = rest[0].op == "jump"
                rest = program.blocks[rest[0].attributes["target"]] if is_jump else rest[1:]
            if rest[0].op != "nvvm.cluster.wait":
                return True
    return False


class ProgramInfo:
    """A program, its source, and what can be worked out about it before a launch."""

    buffers: Sequence[memory.Buffer] = ()

    def __init__(self, program: Program, sources: Sources, is_tile: bool = False) -> None:
        self.program, self.sources, self.is_tile = program, sources, is_tile
        everything = list(program.instructions())
        allocas = [each for each in everything if each.op == "llvm.alloca"]
        views = [each for each in everything if "buffer" in each.attributes]
        tables = [each for each in everything if "constants" in each.attributes]
        numbered = enumerate(views + allocas + tables, memory.FIRST_FREE_WINDOW)
        self.window_numbers = {each: number for number, each in numbered}
        self.first_argument_window = memory.FIRST_FREE_WINDOW + len(self.window_numbers)
        self.register_bytes = sum(x.attributes["count"] * x.attributes["itemsize"] for x in allocas)
        self.register_bytes += program.stack_bytes
        # Whether one thread can learn of another's progress, and so may wait for it.
        self.observes_atomics = any(each.attributes.get("observed") for each in everything)
        self.splits_cluster_barrier = _splits_cluster_barrier(program)
        self.needs_clocks = self.splits_cluster_barrier or any(
            each.op.startswith(clocks.NEEDED_BY) for each in everything
        )
        # Whether anything but the barrier of a whole block can order two threads' accesses.
        self.orders_some_threads = (
            self.observes_atomics
            or self.needs_clocks
            or any(each.op.startswith(_WARP_BARRIERS) for each in everything)
        )

    def quote(self, instruction: Instruction) -> list[Quote]:
        return self.sources.quote(instruction.spans)

    def reworded(self, fix: str) -> str:
        """The same advice, in the words of the language that the kernel was written in."""
        return fix


class SimulationState(Timeline):
    """`parameters` are the values that every thread starts with."""

    def __init__(
        self,
        code: ProgramInfo,
        geometry: Geometry,
        arrays: memory.GlobalMemory,
        parameters: dict[int, Value],
        max_steps: int | None,
        counters: Counters | None = None,
    ) -> None:
        super().__init__()
        self.code, self.geometry, self.memory, self.parameters = code, geometry, arrays, parameters
        self.max_steps, self.counters = max_steps, counters
        self.width = -(-math.prod(geometry.block) // limits.WARP_SIZE) * limits.WARP_SIZE
        self.poison: Poison | None = None
        self.printed: list[tuple[int, str]] = []  # CUDA's printf: each thread and its text.
        self.prints_dropped = 0
        self.clock = 0  # What `%clock` reads.
        self.changes = 0  # Goes up whenever a store changes memory.
        self.release_acquire_log = ReleaseAcquireLog() if code.observes_atomics else None
        self.failure: Failure | None = None  # The first of the kernel's own checks to fail.
        self.last_loop: Instruction | None = None  # The last `repeat` that any thread ran.
        self._started: list[Ints] = []  # The block numbers of each batch so far.
        self._deferred: tuple[int, KernelError] | None = None  # An uninitialised read and its time.
        self._iterations_left = _ITERATIONS_TO_DEFER
        self._log: list[Words] = []
        self._log_room = status.LOG_RECORDS
        self._messages_begun = 0
        self._claims: dict[int, int] = {}

    @cached_property
    def storage_origins(self) -> dict[memory.Storage, int]:
        """One address for each piece of global memory, through whichever argument it is reached."""
        return {each.storage: memory.origin(k) for k, each in self.memory.windows.items()}

    def who(self, serial: int) -> int:
        """The number in the grid of the thread that has this serial (see stamps.py)."""
        block, thread = divmod(serial, limits.BLOCK_THREADS)
        return int(np.concatenate(self._started)[block]) * limits.BLOCK_THREADS + thread

    def read_uninitialized(
        self,
        instruction: Instruction,
        storage: memory.Storage,
        places: Ints,
        error: Callable[[], KernelError],
    ) -> None:
        """Defer the error for this read. If the write is still to come, it is really a race.

        In an optimised program the bytes are poisoned instead, and poison.py judges the read.
        """
        if self.poison and not self.failure:
            pattern = self.poison.read_by(instruction, error)
            storage.data[places] = pattern[places % len(pattern)]
        elif not (self._deferred or self.failure):
            self._deferred = self.time, error()

    def drop_deferred_error(self, time: int) -> None:
        """The access at `time` is part of a race, which is the better explanation of it."""
        if self._deferred and self._deferred[0] == time:
            self._deferred = None

    def count_iteration(self) -> None:
        """Called whenever a loop repeats, so that a bad value cannot keep one going for ever."""
        if self.poison:
            self.poison.count_iteration()
        if self._deferred:
            self._iterations_left -= 1
            if self._iterations_left < 0:
                raise self._deferred[1]

    # The hooks of language/hooks.py, which passes/status.mlir implements for the other targets.
    # `who` has each lane's number in the grid.

    def fail(self, call: Instruction, group: Group, who: Ints) -> None:
        if self._deferred:
            raise self._deferred[1]
        sites, a, b = group.picked_operands(call)
        k = sites.argmin()
        failure = Failure(int(sites[k]), int(who[group.lanes[k]]), int(a[k]), int(b[k]))
        if self.failure is None or failure[:2] < self.failure[:2]:
            self.failure = failure

    def note_failure(self) -> None:
        """Code that keeps its own status record is about to write a failure in it."""
        self.failure = Failure(0, 0, 0, 0)

    def emit(self, call: Instruction, group: Group, who: Ints) -> None:
        tags, bits = group.picked_operands(call)
        self._messages_begun += int(np.count_nonzero(tags))
        if self._log_room:
            keys = group.pick(who) << status.TAG_BITS | tags
            self._log.append(np.stack([keys, bits], axis=1)[: self._log_room].view(np.uint64))
            self._log_room -= len(self._log[-1])

    def claim(self, call: Instruction, group: Group, who: Ints) -> Value:
        slot, lowest = int(group.values[call.operands[0]]), int(who[group.lanes[0]])
        self._claims[slot] = min(self._claims.get(slot, lowest), lowest)
        return who == self._claims[slot]

    def report(self) -> Report:
        if not self._log:
            return Report(self.failure)
        return Report(self.failure, np.concatenate(self._log), self._messages_begun)
