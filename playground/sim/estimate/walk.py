"""Runs the slice of a program for some blocks, and tells a `Listener` of all that they would do.

It uses the simulator's lanes, memory and arithmetic, and none of its checks for races. Threads
seldom wait for each other: turns.py says which run next.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from playground.errors import KernelError, LaunchError
from playground.sim import memory, steps
from playground.sim.batch import Batch
from playground.sim.estimate import addresses, loops, slicing
from playground.sim.estimate.addresses import Box, Touch
from playground.sim.estimate.copies import PageCopies
from playground.sim.estimate.counts import kind_of
from playground.sim.estimate.turns import Turns
from playground.sim.lanes import Group
from playground.sim.poison import Poison
from playground.sim.program import Instruction
from playground.sim.simulation import Simulation
from playground.sim.spins import Verdict
from playground.sim.values import Ints, Value

# Effort is counted in steps of arithmetic. An access takes about as long as this many.
_ACCESS_EFFORT, _BOX_EFFORT = 8, 16
_MOST_EFFORT = 2_000_000
# A walk that has spent this many allowances skips even in loops that may end at any iteration, and
# well before that, it takes shorter windows.
_PATIENCE = 20
_USUAL_LANES = 4096  # A step of more lanes takes longer, so it uses up the patience faster.


class Listener(Protocol):
    """`weight` is how many times over each event counts, for the iterations that were skipped."""

    clock: float  # Any measure of progress. The walk adds to it for the iterations that it skips.
    allowance: int  # The effort that one run of a loop may take before it is sampled.

    def visit(self, block: int, group: Group, weight: float) -> None: ...

    def access(self, instruction: Instruction, touch: Touch, weight: float) -> None: ...

    def box(self, instruction: Instruction, box: Box, weight: float) -> None: ...

    def wait(self, instruction: Instruction, barrier: int) -> None: ...

    def product(self, instruction: Instruction, group: Group, weight: float) -> None:
        """An instruction of tcgen05, or a wait that may be for one."""

    def has_enough(self, group: Group, steps: int) -> bool:
        """Whether these threads can be dropped, after this many steps of the walk."""


Listening = TypeVar("Listening", bound=Listener)


class _NeedsStores(Exception):
    """A load in the slice has read what a store outside it wrote, so the walk must start again."""


class Walk:
    """Once it has run, its attributes say what the counts rest on."""

    def __init__(self, simulation: Simulation, kept: slicing.Slice, blocks: Ints) -> None:
        self.simulation, self._slice = simulation, kept
        self.steering_arrays: dict[str, None] = {}  # The names of those that the slice has read.
        self.used_missing_data = False  # Whether the slice has read an opaque instruction's result.
        self.has_skipped = False
        self.has_guessed = False  # Whether a loop might have ended in an iteration that it skipped.
        self.has_waited = False  # Whether it left a loop that was waiting for another block.
        self.work_queue: Instruction | None = None  # An atomic that decided a loop's length.
        self._batch = _unchecked_batch(simulation, blocks)
        self._program = simulation.code.program
        self._loops = loops.loops_of(self._program, kept.kept)
        self._by_head = sorted(self._loops.values(), key=lambda loop: loop.head)
        self._runs: list[loops.Run] = []  # Those around the running threads, outermost first.
        self._open: dict[loops.Loop, loops.Run] = {}  # Those, and any that other threads are in.
        self._steps: dict[int, list[Callable[[Group], None]]] = {}
        # For each storage, the offsets that each store outside the slice would have written.
        self._unwritten: dict[memory.Storage, dict[Instruction, tuple[int, int]]] = {}
        self._global_reads: set[Instruction] = set()
        self._copies = PageCopies()
        self.turns = Turns(self._program, simulation.width)
        self._has_dropped = False  # Whether it has stopped running some of the threads.
        self._effort, self._weight = 0, 1.0

    def run(self, listener: Listener) -> None:
        self._listener = listener
        ready, steps_taken = {0: Group(self._batch.exists, {})}, 0
        for number, group in self.turns.take(ready):
            if listener.has_enough(group, steps_taken):
                self._has_dropped = True
                continue
            self._enter(number, [*ready, *self.turns.held] if self.turns.meetings else [])
            listener.visit(number, group, self._weight)
            if number not in self._steps:
                self._steps[number] = self._prepare(self._program.blocks[number])
            for step in self._steps[number]:
                step(group)
            steps_taken += len(self._steps[number])
            self._effort += len(self._steps[number]) + 1
            for target, side in self._leave(number, group):
                if side:
                    ready[target] = side.join(ready.get(target))

    def _enter(self, number: int, waiting: list[int]) -> None:
        """Threads that are `waiting` at other basic blocks keep their place in their own loops.

        If some loop until they are told to stop, nobody does, so that no meeting is skipped.
        """
        nests = [self._loops_around(each) for each in (number, *waiting)]
        if not all(nest[0].is_counted for nest in nests if nest):
            nests = nests[:1]
        self._open = {x: self._open.get(x) or loops.Run(x) for nest in nests for x in nest}
        self._runs = [self._open[each] for each in nests[0]]
        self._weight = math.prod(each.weight for each in self._runs)

    def _loops_around(self, number: int) -> list[loops.Loop]:
        return [each for each in self._by_head if each.head <= number <= each.latch]

    def _leave(self, number: int, group: Group) -> list[tuple[int, Group | None]]:
        end, run = self._program.blocks[number][-1], self._runs[-1] if self._runs else None
        if end.op == "branch":
            targets = end.attributes["targets"]
            if run and run.is_waiting and end in run.loop.waits:
                if self._has_dropped and self.turns.meetings:  # Nobody is left to end this loop.
                    return []
                self.has_waited = True
                return [(max(targets), group)]
            return list(zip(targets, group.split(group.values[end.operands[0]]), strict=True))
        if end.op == "repeat" and run:
            self._repeat(end, run, group)
        return [(end.attributes["target"], group)] if end.op in ("jump", "repeat") else []

    def _repeat(self, end: Instruction, run: loops.Run, group: Group) -> None:
        if self._effort > _MOST_EFFORT:
            raise LaunchError(
                "this loop is too long to estimate, because its length cannot be told in advance",
                "estimate a smaller problem, or count its iterations with `for` and a `range`",
                self.simulation.code.quote(end),
            )
        if "yield_after" in end.attributes and all(
            number in group.values for number in end.operands
        ):
            verdict = run.spin_detector.observe(end, group, self.simulation.changes)
            run.is_waiting = verdict is Verdict.SLEEP
        for ticket in run.loop.tickets:
            if ticket in self._global_reads and not run.is_waiting:
                self.work_queue = ticket
        listener = self._listener
        allowance = listener.allowance
        width = max(self._batch.size // _USUAL_LANES, 1)
        run.may_guess = self._effort * width >= _PATIENCE * allowance
        if self._effort > _PATIENCE * allowance // 4:
            allowance //= 4
        skipped, progress = run.repeat(group, self._effort, listener.clock, allowance)
        self.has_skipped |= skipped > 0
        self.has_guessed |= run.has_guessed
        listener.clock += progress

    def _prepare(self, block: list[Instruction]) -> list[Callable[[Group], None]]:
        made: list[Callable[[Group], None]] = []
        dead: list[int] = []  # What the instructions since the last step have no more use for.
        for each in block[:-1]:
            if step := self._step(each):
                if dead:
                    made.append(_forgetting(dead))
                made.append(step)
                dead = []
            dead += [number for number in each.dead if self._slice.has_value(number)]
        return [*made, _forgetting(dead)] if dead else made

    def _step(self, instruction: Instruction) -> Callable[[Group], None] | None:
        is_kept, batch = instruction in self._slice.kept, self._batch
        is_access = bool(slicing.address_operands(instruction))
        if not (is_kept or is_access):
            return None
        is_run = is_kept and not (slicing.is_opaque(instruction) or slicing.is_wait(instruction))
        run = steps.step_of(_unchecked(instruction)) if is_run else None
        is_comparison = any(instruction in each.comparisons for each in self._loops.values())

        def step(group: Group) -> None:
            if is_access:
                self._observe(instruction, group, is_run)
            if is_comparison:
                gap = loops.gap_of(instruction, group)
                for each in self._runs:
                    each.gaps[instruction] = gap
            if run:
                run(batch, group)
            elif is_kept:
                self.used_missing_data |= slicing.is_opaque(instruction)
                group.values.update(dict.fromkeys(instruction.results, _stand_in(instruction)))

        return step

    def _observe(self, instruction: Instruction, group: Group, is_run: bool) -> None:
        listener, attributes = self._listener, instruction.attributes
        if instruction.op in slicing.MBARRIER_WAITS:
            address = group.pick(group.values[instruction.operands[0]])[0]
            listener.wait(instruction, int(memory.offset_of(address)))
            listener.product(instruction, group, self._weight)
        elif instruction.op.startswith(slicing.TCGEN05):
            listener.product(instruction, group, self._weight)
        elif slicing.is_tma(instruction):
            self._require_maps(instruction, group)
            for box in addresses.boxes(instruction, self._batch, group):
                self._effort += _BOX_EFFORT
                listener.box(instruction, box, self._weight)
                if box.barrier is not None:
                    self._note_unwritten(instruction, box.inside)
        else:
            self._effort += _ACCESS_EFFORT
            if is_run:
                self._require_maps(instruction, group)
            for touch in addresses.touches(instruction, self._batch, group):
                listener.access(instruction, touch, self._weight)
                if is_run:
                    self._copies.prepare(touch, is_write=kind_of(instruction) != "load")
                if is_run and instruction.results:
                    self._note_read(instruction, touch)
                elif not is_run and attributes["access"] == "store":
                    self._note_unwritten(instruction, touch)

    def _note_unwritten(self, store: Instruction, touch: Touch) -> None:
        stores, (low, high) = self._unwritten.setdefault(touch.storage, {}), _extent(touch)
        before = stores.get(store, (low, high))
        stores[store] = min(before[0], low), max(before[1], high)

    def _note_read(self, load: Instruction, touch: Touch) -> None:
        if touch.storage.space == "global" and touch.name and not _is_bookkeeping(touch.name):
            self.steering_arrays[touch.name] = None
            self._global_reads.add(load)
        self._require_written(touch)

    def _require_maps(self, instruction: Instruction, group: Group) -> None:
        with suppress(KernelError):  # The instruction itself has a clearer error for a bad address.
            for touch in addresses.maps_read(instruction, self._batch, group):
                self._require_written(touch)

    def _require_written(self, touch: Touch) -> None:
        low, high = _extent(touch)
        stores = self._unwritten.get(touch.storage, {})
        writers = [each for each, (start, end) in stores.items() if start < high and low < end]
        self.used_missing_data |= any(map(slicing.is_opaque, writers))
        if wanted := [each for each in writers if not slicing.is_opaque(each)]:
            raise _NeedsStores(*wanted)


def walk(
    prepare: Callable[[], Simulation],
    kept: slicing.Slice,
    blocks: Ints,
    new_listener: Callable[[Simulation], Listening],
) -> tuple[Walk, Listening]:
    """`prepare` gives the launch, on copies of its arrays, each time that the walk must start."""
    while True:
        attempt = Walk(prepare(), kept, blocks)
        listener = new_listener(attempt.simulation)
        try:
            with np.errstate(all="ignore"):
                attempt.run(listener)
        except _NeedsStores as stores:
            for each in stores.args:
                kept.keep(each)
        except KernelError as error:
            if not attempt.has_waited:
                raise
            raise LaunchError(
                "this kernel cannot be estimated, because it needs what other blocks write as it "
                "runs, and only a few blocks are sampled",
                "estimate a version that does each step in a launch of its own",
                error.quotes,
            ) from None
        else:
            return attempt, listener


def _unchecked_batch(simulation: Simulation, blocks: Ints) -> Batch:
    """A batch that keeps no record of its accesses, and reads unwritten memory as zeros."""
    simulation.counters = simulation.release_acquire_log = None
    simulation.poison = Poison()
    batch = Batch(simulation, blocks, 0)
    batch.needs_clocks = False
    batch.last_cluster_barrier[:] = 1
    for window in batch.windows.values():
        window.storage.shadow = window.storage.filled = None
    return batch


def _unchecked(instruction: Instruction) -> Instruction:
    attributes = {k: v for k, v in instruction.attributes.items() if k != "may_be_redundant"}
    return replace(instruction, attributes=attributes, dead=[])


def _is_bookkeeping(name: str) -> bool:
    """A launch's own arrays, such as "the status record", have names that no argument can."""
    return name.startswith("the ")


def _forgetting(numbers: list[int]) -> Callable[[Group], None]:
    def forget(group: Group) -> None:
        for number in numbers:
            group.values.pop(number, None)

    return forget


def _stand_in(instruction: Instruction) -> Value:
    """The result of an instruction that is not run. Every wait has succeeded."""
    attributes = instruction.attributes
    if "tests" in attributes:
        return np.True_
    is_wide = "f64" in attributes.get("elements", ()) or attributes.get("bits") == 64
    return np.int64(0) if is_wide or instruction.op.startswith("nvvm.mbarrier") else np.int32(0)


def _extent(touch: Touch) -> tuple[int, int]:
    return int(touch.offsets.min()), int(touch.offsets.max()) + touch.nbytes
