"""The records that launch.py fills in, and that scheduler.mlir and the gang function read."""

from __future__ import annotations

import enum
import functools
import itertools
import struct
from typing import NamedTuple

from playground.backends.abi import Dim3


class LaunchRecord(NamedTuple):
    """One launch, in words of 8 bytes. A Dim3 takes three."""

    grid: Dim3
    block: Dim3
    gangs: int
    width: int  # Of the rows along which the gangs are laid. A "linear" block is one long row.
    # In bytes: where in the core record the frames start, how far apart they are, and where in
    # each one its `pg.registers` are.
    frames_offset: int
    frame_stride: int
    registers_offset: int
    blocks: int
    chunk: int  # How many blocks a core takes at a time.
    block_fuel: int  # What a block costs, out of the 1024 between two looks at the clock.
    shared_bytes: int

    def pack(self, places: bytes) -> bytes:
        words = (*self.grid, *self.block, *self[2:])
        return struct.pack(f"{len(words)}Q", *words) + places


@functools.lru_cache(maxsize=256)
def gang_places(rows: Dim3, lanes: int) -> bytes:
    """The table after a launch record: each gang's first thread, as x, y, z and a flat number."""
    width, height, depth = rows
    starts = itertools.product(range(depth), range(height), range(0, width, lanes))
    return b"".join(struct.pack("4H", x, y, z, x + width * (y + height * z)) for z, y, x in starts)


PLAN_GRID, PLAN_BLOCK, PLAN_WIDTH, PLAN_SHARED_BYTES = 0, 3, 7, 14
PLAN_BYTES = 15 * 8
PLACE_FIELDS = ("tid.x", "tid.y", "tid.z", "flat")

# One iteration of a tile kernel's loop may take a millisecond, where a thread's takes nanoseconds.
TILE_FUEL = 256

# A core record holds a few words, from byte 64 the state of each gang, then the block's shared
# memory and its shadows, a frame for each gang, and a mailbox for each warp. Word 1 is the time of
# the last beat.
CORE_HEARTBEAT = 0
# For turns.mlir: why the record's block has stalled, or 0; its number; a gang's pause; and how many
# idle turns make a stall.
CORE_STALL, CORE_BLOCK, CORE_PAUSE, CORE_PATIENCE = 2, 3, 4, 5
MAILBOX_BYTES = 3 * 32 * 4
CORE_SHARED = 4224
CORE_ALIGNMENT = 128
LINE_BYTES = 64  # A cache line. Each part of a core record starts on one.

# The next block to run is counted in a spare word of the status record, on its own cache line.
STATUS_NEXT_BLOCK = 24


class Pause(enum.IntEnum):
    """Why a gang has stopped between two barriers. 1 means that it has ended, and 2 a barrier."""

    BLOCKED = 4  # It is still waiting for its warp, and has done nothing since its last turn.
    ARRIVED = 8  # It has come to a shuffle or a vote before the rest of its warp.
    IN_LOOP = 16

    def word(self, site: int) -> int:
        return self << 48 | site


def read_pause(word: int) -> tuple[int, int]:
    """The site and the thread of a pause. turns.mlir adds the thread, counted down from 1023."""
    return word & 0xFFFF_FFFF, 1023 - (word >> 32 & 0xFFFF)
