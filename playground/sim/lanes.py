"""A group of threads that are at the same place in the program."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from playground.sim.program import Instruction
from playground.sim.values import Ints, Mask, Value, blend


class Group:
    """The lanes of `mask`, with the values that they have computed.

    Each value has an element for every lane of the batch, and those outside the mask mean nothing.
    Values are never changed in place, so groups that split go on sharing them.
    """

    def __init__(self, mask: Mask, values: dict[int, Value]) -> None:
        self.mask = mask
        self.values = values
        self.count = int(np.count_nonzero(mask))
        self.is_whole = self.count == len(mask)

    @cached_property
    def lanes(self) -> Ints:
        return np.flatnonzero(self.mask)

    def operands(self, instruction: Instruction) -> list[Value]:
        return [self.values[number] for number in instruction.operands]

    def picked_operands(self, instruction: Instruction) -> list[Value]:
        """Each operand, with one element for each of this group's lanes."""
        return [self.pick(self.values[number]) for number in instruction.operands]

    def split(self, condition: Value) -> tuple[Group | None, Group | None]:
        """The lanes for which the condition holds, and the others."""
        if condition.ndim == 0:
            return (self, None) if condition else (None, self)
        chosen = condition if self.is_whole else condition & self.mask
        count = np.count_nonzero(chosen)
        if count in (0, self.count):
            return (self, None) if count else (None, self)
        return Group(chosen, dict(self.values)), Group(self.mask ^ chosen, self.values)

    def join(self, other: Group | None) -> Group:
        if other is None:
            return self
        mask, theirs = self.mask, other.values
        values = {k: blend(mask, ours, theirs[k]) for k, ours in self.values.items() if k in theirs}
        return Group(mask | other.mask, values)

    def pick(self, value: Value) -> Value:
        """A value with one element for each of this group's lanes, in order."""
        if value.ndim == 0:
            return np.full(self.count, value)
        if value.shape[-1] == 1:
            return np.repeat(value, self.count, axis=-1)
        return value if self.is_whole else value.take(self.lanes, axis=-1)

    def spread(self, picked: Value) -> Value:
        """The inverse of `pick`."""
        if self.is_whole:
            return picked
        if self.count == 1:
            return picked[0] if picked.ndim == 1 else picked
        value = np.zeros((*picked.shape[:-1], len(self.mask)), picked.dtype)
        value[..., self.lanes] = picked
        return value
