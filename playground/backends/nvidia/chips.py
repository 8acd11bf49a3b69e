"""What the compiler needs to know about each NVIDIA architecture."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Chip:
    capability: int  # 80 for compute capability 8.0.
    ptx_version: int  # The first PTX ISA that knows the chip: 70 is version 7.0.
    shared_kib: int  # The most shared memory that one block can ask for.

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"


CHIPS = {
    chip.name: chip
    for chip in (
        Chip(70, 60, 96),
        Chip(75, 63, 64),
        Chip(80, 70, 163),
        Chip(86, 71, 99),
        Chip(87, 74, 163),
        Chip(89, 78, 99),
        Chip(90, 78, 227),
        Chip(100, 86, 227),
        Chip(103, 88, 227),
        Chip(120, 87, 99),
        Chip(121, 88, 99),
    )
}
# What "cuda" and "sim" compile for when no GPU is there to say.
DEFAULT_CHIP = "sm_80"


def find_chip(name: str) -> Chip | None:
    """The suffix of "sm_90a" allows instructions that later chips lack. Ours has it from sm_90."""
    chip = CHIPS.get(name.removesuffix("a"))
    return None if chip and name.endswith("a") and chip.capability < 90 else chip


def chip_for(capability: int) -> Chip | None:
    """The newest chip whose PTX a device of this capability can run."""
    older = [chip for chip in CHIPS.values() if chip.capability <= capability]
    return older[-1] if older else None
