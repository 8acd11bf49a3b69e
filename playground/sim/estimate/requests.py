"""What one access costs, summed over the warps of the sampled blocks.

Shifting all of an access's addresses by the same aligned amount leaves its cost as it was. So each
*pattern* of addresses is worked out once, however many iterations of a loop have it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import numpy.typing as npt

from playground.limits import WARP_SIZE
from playground.sim import costs
from playground.sim.values import Ints

Floats = npt.NDArray[np.float64]
Kind = Literal["load", "store", "atomic"]

LINE_BYTES = 128  # L1 and L2 have a tag for each line of four sectors.
PAIR_BYTES = 64  # L2 and DRAM move two sectors in the time of one.
_TAGS_PER_CYCLE = 4
# The bits of a *key*:  | the block's place in the sample | the array | the sector |
ARRAY_SHIFT, SLOT_SHIFT = 34, 48


@dataclass
class Pattern:
    """The counts are weighted, so that they are those of the grid's average block."""

    wavefronts: float = 0  # Cycles of L1 or of shared memory.
    collisions: float = 0  # Summed over the warps: the most lanes that share one address.
    conflicts: float = 0  # The wavefronts of shared memory that bank conflicts add.
    pairs: float = 0  # The pairs of sectors that the warps touch, each warp for itself.
    block_pairs: float = 0  # The same, with each counted once for the block.
    nbytes: float = 0
    # The sectors that each block touches, as keys, and for atomics the passes that each one takes.
    sectors: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    passes: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True)
class Form:
    """All that a pattern's cost depends on, besides its addresses."""

    kind: Kind
    nbytes: int
    is_shared: bool
    may_pair: bool = False
    is_tma: bool = False
    # Whether the lanes of an atomic that share an address are added up first, and go as one.
    is_aggregated: bool = False


class Patterns:
    """`weights` has, for each sampled block, the share of the grid that it stands for."""

    def __init__(self, weights: Floats, width: int) -> None:
        self._weights, self._width = weights, width
        self._known: dict[tuple[Form, int, int], Pattern] = {}

    def find(self, form: Form, lanes: Ints, addresses: Ints) -> tuple[Pattern, int]:
        """The pattern, and the number of the sector from which its own are counted."""
        alignment = 16 if form.is_shared else LINE_BYTES
        base = int(addresses.min()) // alignment * alignment
        offsets = addresses - base
        key = form, hash(lanes.tobytes()), hash(offsets.tobytes())
        if key not in self._known:
            work_out = self._box if form.is_tma else self._by_warp
            pattern = self._known[key] = work_out(form, lanes, offsets)
            firsts = pattern.sectors[np.diff(pattern.sectors // 2, prepend=-1) != 0]
            pattern.block_pairs = float(self._weights[firsts >> SLOT_SHIFT].sum())
        return self._known[key], base // costs.SECTOR_BYTES

    def _box(self, form: Form, lanes: Ints, offsets: Ints) -> Pattern:
        """All of a TMA copy is from one lane."""
        slot = int(lanes[0]) // self._width
        sectors, weight = distinct(offsets // costs.SECTOR_BYTES), float(self._weights[slot])
        pairs = len(distinct(sectors // 2))
        nbytes = weight * len(offsets) * form.nbytes
        keys = sectors + (slot << SLOT_SHIFT)
        return Pattern(pairs=weight * pairs, nbytes=nbytes, sectors=keys, passes=np.ones(len(keys)))

    def _by_warp(self, form: Form, lanes: Ints, offsets: Ints) -> Pattern:
        grid = np.full(len(self._weights) * self._width, costs.IDLE)
        grid[lanes] = offsets // form.nbytes * form.nbytes
        warps = distinct(lanes // WARP_SIZE)
        rows, slots = grid.reshape(-1, WARP_SIZE)[warps], warps * WARP_SIZE // self._width
        weights, active = self._weights[slots], rows != costs.IDLE
        wavefronts, fewest = costs.wavefronts(rows, form.nbytes, form.may_pair)
        ranks = np.ones_like(rows)
        if form.kind == "atomic" and not form.is_aggregated:
            rows, ranks = _ranked(rows)
            active = rows != costs.IDLE
        collisions = (ranks * active).max(axis=1)
        if form.is_shared:
            cycles, conflicts = np.maximum(wavefronts, collisions), wavefronts - fewest
            return Pattern(weights @ cycles, weights @ collisions, float(weights @ conflicts))
        lookups = costs.distinct_addresses(rows // LINE_BYTES) / _TAGS_PER_CYCLE
        # A pass of an atomic serves one lane for each address of a sector.
        passes = np.where(active, rows // costs.SECTOR_BYTES * 2 * WARP_SIZE + ranks, costs.IDLE)
        passes, is_first = costs.distinct(passes)
        keys = passes // (2 * WARP_SIZE) + (slots[:, None] << SLOT_SHIFT)
        sectors, counts = np.unique(keys[is_first], return_counts=True)
        return Pattern(
            wavefronts=float(weights @ np.maximum(wavefronts, lookups)),
            collisions=weights @ collisions,
            pairs=float(weights @ costs.distinct_addresses(rows // PAIR_BYTES)),
            nbytes=weights @ active.sum(axis=1) * form.nbytes,
            sectors=sectors,
            passes=counts.astype(np.float64),
        )


def distinct(values: Ints) -> Ints:
    """As `np.unique`, which from NumPy 2.3 on is many times slower for integers."""
    ordered = np.sort(values)
    found: Ints = ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]
    return found


def _ranked(rows: Ints) -> tuple[Ints, Ints]:
    """Each row sorted, and for each address in it, how many times it has come so far."""
    rows, is_first = costs.distinct(rows)
    places = np.arange(WARP_SIZE)
    return rows, places + 1 - np.maximum.accumulate(np.where(is_first, places, 0), axis=1)
