"""How long L2 takes over the atomics at the grid's busiest place."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from playground.sim.estimate.counts import Event
from playground.sim.estimate.requests import SLOT_SHIFT, Floats, distinct
from playground.sim.values import Ints

# Each stretch of 8 sectors belongs to one slice of L2, which makes one pass at a time. A pass must
# also wait for the last one over the same sector, and a float's adder takes longer.
_STRETCH_SECTORS = 8
_PASS_CYCLES, _INTEGER_CYCLES, _FLOAT_CYCLES = 1.2, 1.5, 3.5
_SEVERAL = 3  # Two sampled blocks may meet by chance.


def busiest_cycles(
    events: Sequence[Event], weights: Floats, blocks: int, float_lines: Collection[int]
) -> dict[int, float]:
    """By line of PTX, the cycles that the whole grid's atomics take at that place."""
    events = [each for each in events if each.kind == "atomic"]
    if not events:
        return {}
    keys = np.concatenate([each.pattern.sectors + each.first_sector for each in events])
    slots, sectors = keys >> SLOT_SHIFT, keys & (1 << SLOT_SHIFT) - 1
    lines = np.repeat([x.line for x in events], [len(x.pattern.sectors) for x in events])
    passes = np.concatenate([each.weight * each.pattern.passes for each in events])
    waits = np.where(np.isin(lines, list(float_lines)), _FLOAT_CYCLES, _INTEGER_CYCLES)
    loads = (
        _at_busiest(sectors, slots, passes * waits, weights * blocks),
        _at_busiest(sectors // _STRETCH_SECTORS, slots, passes * _PASS_CYCLES, weights * blocks),
    )
    cycles = max(loads, key=np.sum)
    return {int(line): float(cycles[lines == line].sum()) for line in np.unique(lines)}


def _at_busiest(places: Ints, slots: Ints, cycles: Floats, stands_for: Floats) -> Floats:
    """Each use's cycles, or 0 if it is not at the busiest place.

    If several sampled blocks use a place, then so do the blocks that they stand for.
    """
    _, numbers = np.unique(places, return_inverse=True)
    users = np.bincount(distinct(numbers * len(stands_for) + slots) // len(stands_for))
    is_common = users[numbers] >= _SEVERAL
    cycles = cycles * np.where(is_common, stands_for[slots], 1)
    found: Floats = cycles * (numbers == np.bincount(numbers, cycles).argmax())
    return found
