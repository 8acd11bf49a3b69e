"""All that a tile kernel's GPU code depends on, besides its IR."""

from __future__ import annotations

from dataclasses import dataclass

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
