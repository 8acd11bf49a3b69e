"""All that a tile kernel's GPU code depends on, besides its IR."""

from __future__ import annotations

from dataclasses import dataclass, replace

from playground.backends.nvidia.chips import Chip

DEFAULT_STAGES = 3


@dataclass(frozen=True)
class Machine:
    chip: Chip
    warps: int | None  # None leaves it to the compiler.
    stages: int
    rows: tuple[int, ...]  # `Rows` for each argument.
    overlapping: bool  # Whether a store to one argument could change another.
    checked: bool  # As the user asked. The simulator checks even when this is false.
    multicast: bool = False
    stages_given: bool = False  # Whether the user chose `stages`.
    short_of_memory: bool = False  # Whether `chip` lacks features that the real one has.

    def with_fewer_buffers(self) -> Machine:
        """Without TMA and tcgen05, whose results pass through buffers in shared memory."""
        if not self.chip.has_tma:
            return self
        chip = replace(self.chip, has_tma=False)
        if chip.tcgen05_types:
            chip = replace(chip, tcgen05_types=(), has_block_scales=False)
        return replace(self, chip=chip, short_of_memory=True)
