"""A *batch*: some blocks of a launch, run side by side with their threads as lanes of arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from playground import limits
from playground.sim import memory, stamps
from playground.sim.hardware.clocks import Clocks
from playground.sim.lanes import Group
from playground.sim.memory import Buffer, Storage, Window
from playground.sim.program import Instruction
from playground.sim.release_acquire import Recorder
from playground.sim.spins import SpinDetector
from playground.sim.state import SimulationState
from playground.sim.values import Ints, Value

State = TypeVar("State")


class Batch:
    """Lane `width * b + t` is thread `t` of the batch's block `b`. `width` is whole warps."""

    def __init__(self, simulation: SimulationState, blocks: Ints, first_serial: int) -> None:
        self.simulation = simulation
        self.counters, self.blocks = simulation.counters, blocks
        self.width = simulation.width
        self.size = self.width * len(blocks)
        slots, self.threads = np.divmod(np.arange(self.size), self.width)
        self.lane_ids = (self.threads % limits.WARP_SIZE).astype(np.int32)
        self.who = blocks[slots] * limits.BLOCK_THREADS + self.threads  # Its number in the grid.
        # Like `who`, but with blocks numbered as they start, which takes fewer bits.
        self.serials = (slots + first_serial) * limits.BLOCK_THREADS + self.threads
        self.stamps = self.serials << stamps.TIME_BITS

        self.exists = self.threads < math.prod(simulation.geometry.block)
        self.running = self.exists.copy()
        self.expected = self.exists.copy()  # A barrier waits for all that have not run a `return`.
        self.waiting: dict[int, Group] = {}  # At a barrier, a shuffle or the like, by basic block.
        self.spin_detectors: dict[int, SpinDetector] = {}  # By the first basic block of the loop.
        self.last_barrier: Value = np.int64(simulation.tick())
        self.cluster_size = math.prod(simulation.geometry.cluster)
        self.cluster_width = self.cluster_size * self.width
        self.last_cluster_barrier = np.zeros(self.size, np.int64)
        # For each lane, when it last synchronized with each other lane of its warp.
        self.last_warp_barrier: npt.NDArray[np.int32] | None = None
        # For each lane, the time of its last shuffle, vote or the like, and that one's mask.
        self.last_exchange: npt.NDArray[np.int32] | None = None
        log = simulation.release_acquire_log
        self.recorder = Recorder(log, simulation, self.serials) if log else None
        self.needs_clocks = simulation.code.needs_clocks

        self.pool = Storage.private("shared", simulation.geometry.shared_bytes, len(blocks))
        self.pool_starts = slots * self.pool.pitch
        self.windows = simulation.memory.windows | {memory.POOL_WINDOW: Window(None, self.pool)}
        if stack_bytes := simulation.code.program.stack_bytes:
            stack = Storage.private("registers", stack_bytes, self.size)
            self.windows[memory.STACK_WINDOW] = Window("local memory", stack)
        self._registers: dict[str, Value] = {}
        self._states: dict[object, Any] = {}

    @cached_property
    def clocks(self) -> Clocks:
        """They are large, so ordinary barriers keep them only if the kernel `needs_clocks`."""
        return Clocks(self.simulation, self.size, self.width, self.cluster_width)

    def state(self, kind: Callable[[Batch], State]) -> State:
        """The batch's one instance of a class, made on first use. A unit keeps its state in one."""
        if kind not in self._states:
            self._states[kind] = kind(self)
        found: State = self._states[kind]
        return found

    def sync_op(self, number: int) -> Instruction:
        """The op at which `waiting[number]` waits."""
        return self.simulation.code.program.blocks[number][0]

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
        if register.startswith("n"):
            return shape[axis]
        if shape[axis] == 1:
            return 0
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

    def open_constants(self, address: Instruction) -> Value:
        """A window onto a constant array, which lies in global memory."""
        number = self.simulation.code.window_numbers[address]
        data = np.frombuffer(bytes.fromhex(address.attributes["constants"]), np.uint8)
        self.windows[number] = Window(None, Storage("global", data, 0, len(data), readonly=True))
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
