"""How many blocks of a kernel fit on one multiprocessor (SM) at once, and what keeps out more."""

from __future__ import annotations

from dataclasses import dataclass, replace

from playground import limits
from playground.backends.nvidia.chips import Chip
from playground.ir.allocator import align_up

# An SM's registers are in four equal files. A warp takes its share from one, 256 at a time.
_FILES, _REGISTERS_PER_FILE, _REGISTER_UNIT = 4, 16_384, 256


@dataclass(frozen=True)
class Occupancy:
    """`limit` is "warps", "blocks", "registers" or "shared memory". No blocks: it cannot launch."""

    threads: int
    blocks: int
    warps: int
    most_warps: int
    limit: str

    @property
    def fraction(self) -> float:
        return self.warps / self.most_warps

    def at_most(self, blocks: int, limit: str) -> Occupancy:
        """With one more limit, under which only this many blocks fit."""
        if blocks >= self.blocks:
            return self
        return replace(self, blocks=blocks, warps=self.warps // self.blocks * blocks, limit=limit)


def padded_threads(threads: int) -> int:
    """A block's threads, rounded up so that each register file serves as many warps."""
    return align_up(threads, _FILES * limits.WARP_SIZE)


def register_budget(threads: int) -> int:
    """The most registers that each of this many threads can have, if all are on one SM."""
    warps_per_file = padded_threads(threads) // (_FILES * limits.WARP_SIZE)
    units = _REGISTERS_PER_FILE // warps_per_file // _REGISTER_UNIT
    return units * _REGISTER_UNIT // limits.WARP_SIZE


def occupancy(chip: Chip, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    most_warps, reserved = chip.resident_warps, chip.reserved_shared_bytes
    warps = -(-threads // limits.WARP_SIZE)
    per_warp = align_up(max(registers, 1) * limits.WARP_SIZE, _REGISTER_UNIT)
    shared = align_up(shared_bytes + reserved, chip.shared_unit_bytes)
    room = {
        "warps": most_warps // warps,
        "blocks": chip.resident_blocks,
        "registers": _REGISTERS_PER_FILE // per_warp * _FILES // warps,
        "shared memory": (chip.shared_bytes + reserved) // max(shared, 1),
    }
    limit = min(room, key=room.__getitem__)
    return Occupancy(threads, room[limit], room[limit] * warps, most_warps, limit)
