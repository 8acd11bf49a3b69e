"""Decides which threads of a batch run next.

Threads that disagree at a branch split into groups. The group that is earliest in the program
always runs next, and groups that arrive at the same place join. So the sides of a branch reconverge
after it, and threads that leave a loop early wait for the rest, as they do in a warp.
"""

from __future__ import annotations

import numpy as np

from playground.sim import deadlocks, diagnostics, divergent_sync
from playground.sim.batch import Batch
from playground.sim.hardware import clusters, tensor_memory, tma
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.spins import SpinDetector, Verdict
from playground.sim.steps import Block

# Loops may repeat this often once a check has failed, since an earlier check may yet fail too.
_ITERATIONS_AFTER_FAILURE = 256
_STEP_FIX = "check that the loop ends, or raise max_steps (PLAYGROUND_MAX_STEPS for a plain launch)"


class Scheduler:
    """Each table of groups is keyed by the number of the basic block that they will run next."""

    def __init__(self, batch: Batch, blocks: list[Block]) -> None:
        self.batch, self._simulation, self._blocks = batch, batch.simulation, blocks
        self._ready = {0: Group(batch.exists, dict(batch.simulation.parameters))}
        self._yielding: dict[int, Group] = {}  # In a loop that may be waiting for other threads.
        self.asleep: dict[int, Group] = {}  # In a loop that cannot end until memory changes.
        self._slept_at = 0
        self._iterations_left = _ITERATIONS_AFTER_FAILURE
        self._steps = np.zeros(batch.size if batch.simulation.max_steps else 0, np.int64)

    @property
    def is_spinning(self) -> bool:
        return bool(self.asleep or self._yielding)

    def advance(self) -> bool:
        """Run until every thread has ended or is waiting. Returns whether any could move."""
        batch, woken = self.batch, [self._yielding]
        if self._slept_at != self._simulation.changes:
            woken.append(self.asleep)
        for groups in woken:
            while groups:
                _put(self._ready, *groups.popitem())
        moved = going = bool(self._ready)
        while going:
            while self._ready:
                number = min(self._ready)
                self._enter(number, self._ready.pop(number))
            going = False
            for number in sorted(batch.waiting):  # What they wait for may have happened since.
                going |= self._enter(number, batch.waiting.pop(number))
            if not going and len(batch.waiting) > 1:
                for number, group in divergent_sync.run_complete(batch):
                    self._finish(number, group)
                    going = True
        if not self.is_spinning and not self._simulation.failure:
            if batch.waiting:
                raise deadlocks.at_sync_op(batch)
            if batch.needs_clocks:
                tma.require_idle(batch)
                tensor_memory.require_freed(batch)
            clusters.require_no_visitors(batch)
        return moved

    def _enter(self, number: int, arrivals: Group) -> bool:
        """Run one basic block for the lanes that may enter it. Returns whether any could."""
        batch, block = self.batch, self._blocks[number]
        group: Group | None = arrivals
        if block.gate:
            arrivals = arrivals.join(batch.waiting.pop(number, None))
            group, held = arrivals.split(block.gate(batch, arrivals))
            _put(batch.waiting, number, held)
        if group is None:
            return False
        for step in block.steps:
            step(batch, group)
        self._finish(number, group)
        return True

    def _finish(self, number: int, group: Group) -> None:
        """Count a basic block that has run, and send the group on to the next."""
        instructions, counters = self._blocks[number].instructions, self.batch.counters
        if counters:
            counters.visit(number, group)
        if self._simulation.max_steps:
            self._spend(instructions, group, self._simulation.max_steps)
        end = instructions[-1]
        if end.op == "jump":
            _put(self._ready, end.attributes["target"], group)
        elif end.op == "branch":
            sides = group.split(group.values[end.operands[0]])
            if counters:
                counters.branch(end, group, *sides)
            for target, side in zip(end.attributes["targets"], sides, strict=True):
                _put(self._ready, target, side)
        elif end.op == "repeat":
            self._repeat(end, group)
        else:
            self._end(group, returned=end.op == "nvvm.exit")

    def _end(self, group: Group, returned: bool) -> None:
        self.batch.running &= ~group.mask
        if returned:
            self.batch.expected &= ~group.mask

    def _repeat(self, end: Instruction, group: Group) -> None:
        simulation, head = self._simulation, end.attributes["target"]
        simulation.last_loop = end
        simulation.count_iteration()
        if simulation.failure and end.attributes["polls"]:
            self._iterations_left -= 1
            if self._iterations_left < 0:
                return self._end(group, returned=True)
        verdict = Verdict.CONTINUE
        if "yield_after" in end.attributes:
            detector = self.batch.spin_detectors.setdefault(head, SpinDetector())
            verdict = detector.observe(end, group, simulation.changes)
        if verdict is Verdict.SLEEP:
            if not self.asleep:
                self._slept_at = simulation.changes
            _put(self.asleep, head, group)
        else:
            _put(self._ready if verdict is Verdict.CONTINUE else self._yielding, head, group)

    def _spend(self, instructions: list[Instruction], group: Group, budget: int) -> None:
        np.add(self._steps, len(instructions), out=self._steps, where=group.mask)
        end = instructions[-1]
        if end.op not in ("jump", "branch"):
            spent = group.mask & (self._steps > budget)
            if spent.any():
                lane, what = int(spent.argmax()), f"has used up its budget of {budget:,} steps"
                raise diagnostics.misuse("assert", self.batch, end, lane, what, _STEP_FIX)


def _put(groups: dict[int, Group], number: int, group: Group | None) -> None:
    if group:
        groups[number] = group.join(groups.get(number))
