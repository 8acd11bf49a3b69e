"""One instruction's access to memory, as the checks and the error messages see it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from playground.sim.batch import Batch
from playground.sim.memory import Window
from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value


@dataclass
class Access:
    """What one instruction does in one window. Every array has an element for each of `lanes`."""

    batch: Batch
    instruction: Instruction
    window: Window
    part: slice | Mask  # Which of the group's lanes these are.
    lanes: Ints
    offsets: Ints  # From the start of the array, or of this block's or this thread's own copy.
    places: Ints  # From the start of the storage.
    nbytes: int
    in_order: bool = True  # Whether `lanes` only goes up.

    def of_lanes(self, value: Value) -> Value:
        """These lanes' elements of a value that covers the batch."""
        whole = value.ndim == 0 or (self.in_order and len(value) == len(self.lanes))
        return value if whole else value[self.lanes]

    def only(self, some: Mask | Ints) -> Access:
        lanes, offsets, places = self.lanes[some], self.offsets[some], self.places[some]
        return replace(self, lanes=lanes, offsets=offsets, places=places)

    def words(self, count: int, size: int) -> Ints:
        """Each lane's index into the storage as words of `size` bytes, with `count` rows if any."""
        index = self.places >> size.bit_length() - 1
        return index + np.arange(count)[:, None] if count else index
