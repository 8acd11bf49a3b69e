"""All that a tile kernel's GPU code depends on, besides its IR."""

from __future__ import annotations

import enum
import json
from dataclasses import dataclass

from playground.backends.nvidia.chips import CHIPS, Chip


class Rows(enum.IntFlag):
    """What a launch has found out about one array."""

    ALIGNED = 1  # The last stride is 1, and every row starts on a multiple of 16 bytes.
    WHOLE = 2  # Every row ends on one too, so 16 aligned bytes are all inside or all outside.
    MAPPABLE = 4  # A TMA tensor map can describe it.
    BEST = 7


@dataclass(frozen=True)
class Machine:
    chip: Chip
    warps: int | None  # None leaves it to the compiler.
    stages: int
    rows: tuple[int, ...]  # `Rows` for each argument.
    overlapping: bool  # Whether a store to one argument could change another.
    checked: bool  # As the user asked. The simulator checks even when this is false.

    def encode(self) -> str:
        return json.dumps(vars(self) | {"chip": self.chip.name})

    @classmethod
    def decode(cls, text: str) -> Machine:
        fields = json.loads(text)
        return cls(**fields | {"chip": CHIPS[fields["chip"]], "rows": tuple(fields["rows"])})
