"""Some blocks of a launch, run side by side with their threads as the lanes of NumPy arrays.

Threads that disagree at a branch split into groups. The group that is earliest in the program
always runs next, and groups that arrive at the same place join. So the sides of a branch meet again
after it, and a loop's early leavers wait for the rest, as they do in a warp.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import numpy.typing as npt

from playground import limits
from playground.sim import diagnoses, meetings, memory, races
from playground.sim.hardware import stalls
from playground.sim.hardware.clocks import Clocks
from playground.sim.hardware.traffic import Traffic
from playground.sim.hardware.units import Units
from playground.sim.lanes import Group
from playground.sim.memory import Buffer, Storage, Window
from playground.sim.program import Instruction
from playground.sim.recursion import CallStack
from playground.sim.release_acquire import Listener
from playground.sim.spins import Verdict, Watch
from playground.sim.values import Ints, Value

if TYPE_CHECKING:
    from playground.sim.simulation import Simulation

# Loops may go round this often once a check has failed, since an earlier check may yet fail too.
_TURNS_AFTER_FAILURE = 256


class Batch:
    """Lane `width * b + t` is thread `t` of the batch's block `b`. `width` is whole warps."""

    def __init__(self, simulation: Simulation, blocks: Ints, first_serial: int) -> None:
        self.simulation: Simulation = simulation
        self.counters, self.blocks = simulation.counters, blocks
        self.width = simulation.width
        self.size = self.width * len(blocks)
        slots, self.threads = np.divmod(np.arange(self.size), self.width)
        self.lane_ids = (self.threads % limits.WARP_SIZE).astype(np.int32)
        self.who = blocks[slots] * limits.BLOCK_THREADS + self.threads
        # Like `who`, but with blocks numbered as they start, which takes fewer bits.
        self.serials = (slots + first_serial) * limits.BLOCK_THREADS + self.threads
        self.stamps = self.serials << races.TIME_BITS

        self.exists = self.threads < math.prod(simulation.geometry.block)
        self.running = self.exists.copy()
        self.expected = self.exists.copy()  # Those that a barrier waits for: all but `return`.
        self.last_barrier: Value = np.int64(simulation.tick(None))
        # For each lane, when it last met each other lane of its warp.
        self.last_warp_barrier: npt.NDArray[np.int32] | None = None
        # For each lane, the time of its last shuffle, vote or the like, and that one's mask.
        self.last_exchange: npt.NDArray[np.int32] | None = None
        self.listener = Listener(self, simulation.handoffs) if simulation.handoffs else None

        self.pool: Storage = Storage.private(
            "shared", simulation.geometry.shared_bytes, len(blocks)
        )
        self.pool_starts = slots * self.pool.pitch
        self.windows = simulation.memory.windows | {memory.POOL_WINDOW: Window(None, self.pool)}
        if stack_bytes := simulation.code.program.stack_bytes:
            stack = Storage.private("registers", stack_bytes, self.size)
            self.windows[memory.STACK_WINDOW] = Window("local memory", stack)
        self.clocks = Clocks(self) if simulation.code.needs_clocks else None
        self.traffic = Traffic(self, self.clocks) if self.clocks else None

        # Groups, by the number of the basic block that they will run next.
        self.ready = {0: Group(self.exists, dict(simulation.parameters))}
        self.waiting: dict[int, Group] = {}  # At a barrier, a shuffle or a vote.
        self.giving_way: dict[int, Group] = {}
        self.asleep: dict[int, Group] = {}
        self.watches: dict[int, Watch] = {}
        self._slept_at = 0
        self._turns_left = _TURNS_AFTER_FAILURE
        self._steps = np.zeros(self.size if simulation.max_steps else 0, np.int64)
        self._registers: dict[str, Value] = {}

    @cached_property
    def units(self) -> Units:
        return Units(self)

    @cached_property
    def call_stack(self) -> CallStack:
        return CallStack(self.size)

    @property
    def is_spinning(self) -> bool:
        return bool(self.asleep or self.giving_way)

    def advance(self) -> bool:
        """Run until every thread has ended or is waiting. Returns whether any could move."""
        woken = [self.giving_way]
        if self._slept_at != self.simulation.changes:
            woken.append(self.asleep)
        for groups in woken:
            while groups:
                _put(self.ready, *groups.popitem())
        moved = going = bool(self.ready)
        while going:
            while self.ready:
                number = min(self.ready)
                self._enter(number, self.ready.pop(number))
            going = False
            for number in sorted(self.waiting):  # What they wait for may have happened since.
                going |= self._enter(number, self.waiting.pop(number))
            if not going and len(self.waiting) > 1:
                for number, group in meetings.hold_together(self):
                    self._finish(number, group)
                    going = True
        if not self.is_spinning and not self.simulation.failure:
            if self.waiting:
                raise stalls.explain(self)
            if self.clocks:
                self.units.require_idle(self)
        return moved

    def _enter(self, number: int, arrivals: Group) -> bool:
        """Run one basic block for the lanes that may enter it. Returns whether any could."""
        block = self.simulation.blocks[number]
        group: Group | None = arrivals
        if block.gate:
            arrivals = arrivals.join(self.waiting.pop(number, None))
            group, held = arrivals.split(block.gate(self, arrivals))
            _put(self.waiting, number, held)
        if group is None:
            return False
        for step in block.steps:
            step(self, group)
        self._finish(number, group)
        return True

    def _finish(self, number: int, group: Group) -> None:
        instructions = self.simulation.blocks[number].instructions
        if self.counters:
            self.counters.visit(number, group)
        if self.simulation.max_steps:
            self._spend(instructions, group, self.simulation.max_steps)
        self._leave(instructions[-1], group)

    def _leave(self, end: Instruction, group: Group) -> None:
        if end.op == "jump":
            _put(self.ready, end.attributes["target"], group)
        elif end.op == "branch":
            sides = group.split(group.values[end.operands[0]])
            if self.counters:
                self.counters.branch(end, group, *sides)
            for target, side in zip(end.attributes["targets"], sides, strict=True):
                _put(self.ready, target, side)
        elif end.op == "repeat":
            self._repeat(end, group)
        else:
            self._end(group, returned=end.op == "nvvm.exit")

    def _end(self, group: Group, returned: bool) -> None:
        self.running &= ~group.mask
        if returned:
            self.expected &= ~group.mask

    def _repeat(self, end: Instruction, group: Group) -> None:
        simulation, head = self.simulation, end.attributes["target"]
        simulation.lose_patience()
        if simulation.failure and end.attributes["polls"]:
            self._turns_left -= 1
            if self._turns_left < 0:
                return self._end(group, returned=True)
        verdict = Verdict.GO_ON
        if "patience" in end.attributes:
            verdict = self.watches.setdefault(head, Watch()).turn(end, group, simulation.changes)
        if verdict is Verdict.SLEEP:
            if not self.asleep:
                self._slept_at = simulation.changes
            _put(self.asleep, head, group)
        else:
            _put(self.ready if verdict is Verdict.GO_ON else self.giving_way, head, group)

    def _spend(self, instructions: list[Instruction], group: Group, budget: int) -> None:
        np.add(self._steps, len(instructions), out=self._steps, where=group.mask)
        if instructions[-1].op != "jump" and instructions[-1].op != "branch":
            spent = group.mask & (self._steps > budget)
            if spent.any():
                raise diagnoses.out_of_steps(self, instructions[-1], int(spent.argmax()), budget)

    def special_register(self, name: str) -> Value:
        if name not in self._registers:
            self._registers[name] = np.asarray(self._read_register(name)).astype(np.int32)[()]
        return self._registers[name]

    def _read_register(self, name: str) -> Value:
        geometry, (register, _, part) = self.simulation.geometry, name.partition(".")
        if register == "lanemask":
            own = np.int64(1) << self.lane_ids
            below = own - 1
            masks = {"eq": own, "lt": below, "le": below | own, "ge": ~below, "gt": ~below ^ own}
            return masks[part]
        if not part:
            warps = self.threads // limits.WARP_SIZE
            return {"laneid": self.lane_ids, "warpid": warps, "warpsize": limits.WARP_SIZE}[name]
        shape, axis = geometry.block if "tid" in register else geometry.grid, "xyz".index(part)
        if register.startswith("n") or shape[axis] == 1:
            return shape[axis] if register.startswith("n") else 0
        numbers = self.threads if register == "tid" else self.blocks
        places = numbers // math.prod(shape[:axis]) % shape[axis]
        if register == "tid":
            return places
        return places[0] if (places == places[0]).all() else places.repeat(self.width)

    def named(self, window: Window, offset: int) -> Window:
        """The window that best names a place: that of its shared buffer, if only one lies there."""
        if window.storage is self.pool and window.name is None:
            buffers = [each for each in self.simulation.code.buffers if each.holds(offset)]
            if len(buffers) == 1:
                return buffers[0].window(self.pool)
        return window

    def open_registers(self, alloca: Instruction) -> Value:
        number, attributes = self.simulation.code.window_numbers[alloca], alloca.attributes
        count, itemsize = attributes["count"], attributes["itemsize"]
        if number not in self.windows:
            storage = Storage.private("registers", count * itemsize, self.size)
            self.windows[number] = Window(attributes["name"], storage, 0, [count], [itemsize])
        return np.int64(memory.origin(number))

    def open_buffer(self, view: Instruction, start: Value) -> Value:
        """A window onto one buffer of the pool. Its tag marks the bytes written through it."""
        number = self.simulation.code.window_numbers[view]
        name, shape, itemsize = view.attributes["buffer"]
        if min(shape[1:], default=0) < 0:  # The rows' length is not known here.
            name, shape = f"{name}.flat", [-1]
        shape = [size if size >= 0 else limits.SHARED_BYTES for size in shape]
        tag = 1 + number % (memory.ANY_BUFFER - 1)
        self.windows[number] = Buffer(name, int(start), shape, itemsize).window(self.pool, tag)
        return memory.origin(number) + start


def _put(groups: dict[int, Group], number: int, group: Group | None) -> None:
    if group:
        groups[number] = group.join(groups.get(number))
