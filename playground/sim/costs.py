"""What one warp's request costs in global and in shared memory.

Each function takes byte addresses of shape (warps, 32), in which an idle lane has IDLE.
"""

from __future__ import annotations

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim.values import Ints, Mask

IDLE = -1
SECTOR_BYTES = 32
BANKS = 32
BANK_BYTES = 4
WAVEFRONT_BYTES = BANKS * BANK_BYTES


def distinct(rows: Ints) -> tuple[Ints, Mask]:
    """Each row sorted, and a mark on the first of each value in it."""
    rows = np.sort(rows, axis=1)
    first = rows != IDLE
    first[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    return rows, first


def _units(addresses: Ints, nbytes: int, unit: int) -> Ints:
    """The numbers of the `unit`-byte pieces of memory that each row touches, with repeats."""
    pieces = [np.where(addresses == IDLE, IDLE, addresses + k) for k in range(0, nbytes, unit)]
    units: Ints = np.concatenate(pieces, axis=1) // unit
    return units


def distinct_addresses(addresses: Ints) -> Ints:
    counts: Ints = distinct(addresses)[1].sum(axis=1)
    return counts


def sectors(addresses: Ints, nbytes: int) -> tuple[Ints, Ints]:
    """The sectors that each request touches, and the fewest that would hold the bytes it wants.

    Global memory moves whole, aligned sectors, however little of one is used.
    """
    touched = distinct_addresses(_units(addresses, nbytes, SECTOR_BYTES))
    return touched, -(-distinct_addresses(addresses) * nbytes // SECTOR_BYTES)


def lanes_per_phase(addresses: Ints, nbytes: int, is_load: bool) -> Ints:
    """How many neighbouring lanes are served together. Only those can conflict with each other.

    A wavefront carries 128 bytes, so 8-byte accesses go by half warps and 16-byte ones by quarters.
    A load in which the lanes pair up on their addresses needs half the room, so twice as many fit.
    """
    lanes = np.full(len(addresses), min(WARP_SIZE, max(1, BANKS * BANK_BYTES // nbytes)))
    if is_load and nbytes > BANK_BYTES:
        paired = np.zeros(len(addresses), np.bool_)
        for distance in (1, 2):
            partner = addresses[:, np.arange(WARP_SIZE) ^ distance]
            paired |= ((partner == addresses) | (partner == IDLE) | (addresses == IDLE)).all(axis=1)
        lanes[paired] *= 2
    return lanes


def wavefronts(addresses: Ints, nbytes: int, is_load: bool) -> tuple[Ints, Ints]:
    """The wavefronts that each request takes, and those it would take with no bank conflict.

    Successive 4-byte words lie in successive banks, and a bank serves one word in a wavefront.
    All the lanes that want that word get it at once, as a broadcast.
    """
    sizes = lanes_per_phase(addresses, nbytes, is_load)
    taken, fewest = np.zeros((2, len(addresses)), np.int64)
    for size in np.unique(sizes):
        warps = sizes == size
        words, first = distinct(_units(addresses[warps].reshape(-1, size), nbytes, BANK_BYTES))
        banks = np.arange(len(words))[:, None] * BANKS + words % BANKS
        queues = np.bincount(banks[first], minlength=len(words) * BANKS)
        longest = queues.reshape(-1, WARP_SIZE // size, BANKS).max(axis=2)
        taken[warps], fewest[warps] = longest.sum(axis=1), (longest > 0).sum(axis=1)
    return taken, fewest
