"""Finds what blocks share, by starting all that the GPU runs at once, and following them a way."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.estimate.addresses import Box, Touch
from playground.sim.estimate.counts import Counts
from playground.sim.estimate.requests import PAIR_BYTES, SLOT_SHIFT, distinct
from playground.sim.lanes import Group
from playground.sim.program import Geometry, Instruction
from playground.sim.simulation import Simulation
from playground.sim.values import Ints, Mask

_MOST_LANES, _MOST_BYTES = 2**18, 2**27  # The bytes are those of shared and local memory.
_MOST_TOUCHES = 250_000  # Of each array.
_TOUCHES_PER_BOX = 64  # What following a TMA copy costs, however small its box is.
_ROLES, _LANE_STEPS = 3, 60_000_000  # The steps of one role, times the lanes.


def blocks_to_follow(
    counts: Counts, geometry: Geometry, stack_bytes: int, wave: int, l2_bytes: int
) -> int:
    """One wave, or more if L2 can hold all that they would touch, were each as busy as any."""
    threads = max(math.prod(geometry.block), WARP_SIZE)
    pairs = sum(each.weight * each.pattern.block_pairs for each in counts.events)
    pairs *= counts.heaviest()
    fitting = min(
        l2_bytes / PAIR_BYTES / pairs,
        _MOST_LANES / threads,
        _MOST_BYTES / max(geometry.shared_bytes + threads * stack_bytes, 1),
    )
    return min(max(int(fitting), wave), math.prod(geometry.grid))


class Sharing:
    """Listens to a walk of the first `blocks`, until it has seen enough of each of the `arrays`."""

    allowance = 0

    def __init__(self, simulation: Simulation, blocks: int, arrays: Collection[int]) -> None:
        self.clock, self._width, self._lanes = 0.0, simulation.width, blocks * simulation.width
        self._keys: dict[int, list[Ints]] = {array: [] for array in arrays}
        self._wanted = dict.fromkeys(arrays, _MOST_TOUCHES)
        # The steps that each thread of a block has taken, and the threads that ran last.
        self._spent = np.zeros(self._width, np.int64)
        self._last: Mask = np.zeros(self._width, np.bool_)
        self._steps = 0

    def has_enough(self, group: Group, steps: int) -> bool:
        """Each thread has its own budget, so one with another role, such as a producer, is seen."""
        self._spent[self._last] += steps - self._steps
        self._last = np.logical_or.reduce(group.mask.reshape(-1, self._width))
        self._steps = steps
        if steps * self._lanes > _ROLES * _LANE_STEPS or max(self._wanted.values()) <= 0:
            return True
        return bool(self._spent[self._last].min() * self._lanes > _LANE_STEPS)

    def visit(self, block: int, group: Group, weight: float) -> None:
        pass

    def wait(self, instruction: Instruction, barrier: int) -> None:
        pass

    def product(self, instruction: Instruction, group: Group, weight: float) -> None:
        pass

    def access(self, instruction: Instruction, touch: Touch, weight: float) -> None:
        if touch.storage.space == "global" and self._wanted.get(touch.array, 0) > 0:
            keys = (touch.lanes // self._width << SLOT_SHIFT) + touch.offsets // PAIR_BYTES
            keys = keys[np.diff(keys, prepend=-1) != 0]
            self._keys[touch.array].append(keys)
            self._wanted[touch.array] -= len(keys)

    def box(self, instruction: Instruction, box: Box, weight: float) -> None:
        self.access(instruction, box.outside, weight)
        if box.outside.array in self._wanted:
            self._wanted[box.outside.array] -= _TOUCHES_PER_BOX

    def factors(self) -> dict[int, float]:
        """For each array that was reached, how many blocks touch the average pair of sectors."""
        found = {}
        for array, parts in self._keys.items():
            if parts and len(keys := distinct(np.concatenate(parts))):
                found[array] = len(keys) / len(distinct(keys & (1 << SLOT_SHIFT) - 1))
        return found
