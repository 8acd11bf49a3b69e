"""Says in words what makes a line slow."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from playground.bench.profile.counts import Counts, add_up
from playground.display.text import plural
from playground.sim import costs
from playground.sim.counters import Request, kind_of
from playground.sim.program import Instruction

# Less waste than this, such as one ragged warp in a large grid, is not worth a remark.
_WORTH_SAYING = 0.1
VERBS = {"load": "reading", "store": "writing", "atomic": "updating"}


def tensor_of(access: Instruction, request: Request) -> str:
    window = request.window
    return str(access.attributes["tensor"] or window.name or f"{window.storage.space} memory")


def of_line(
    tallies: Mapping[Instruction, Mapping[str, float]],
    worst: Mapping[Instruction, Request],
    is_tile: bool,
) -> tuple[str, ...]:
    """The findings for one line, from the counts and the worst request of each instruction in it.

    The compiler chooses a tile kernel's branches and shared memory, so those get no finding.
    """
    # Unrolling makes many instructions of one access in the source.
    accesses: dict[tuple[object, ...], list[Instruction]] = {}
    for each in filter(worst.__contains__, tallies):
        key = *each.spans[:1], kind_of(each), worst[each].window.storage.space
        if not is_tile or key[-1] != "shared":
            accesses.setdefault(key, []).append(each)
    found = []
    for copies in accesses.values():
        access = max(copies, key=lambda each: worst[each].cost - worst[each].fewest)
        counts = Counts(**add_up(tallies[each] for each in copies))
        found += _of_access(access, worst[access], counts)
    line = Counts(**add_up(tallies.values()))
    if not is_tile and line.divergent_branches > _WORTH_SAYING * line.branches:
        found.append(
            f"the lanes of a warp disagree here in {line.divergent_branches:,} of "
            f"{line.branches:,} tests, so some sit idle while the others go on"
        )
    return tuple(dict.fromkeys(found))


def _of_access(access: Instruction, request: Request, counts: Counts) -> list[str]:
    kind, space = kind_of(access), request.window.storage.space
    requests = getattr(counts, f"{space}_{kind}_requests")
    doing, found = f"{VERBS[kind]} {tensor_of(access, request)}", []
    cost, fewest = counts.sectors, counts.fewest_sectors
    if space == "shared":
        cost, fewest = counts.shared_wavefronts, counts.shared_wavefronts - counts.bank_conflicts
    if cost - fewest > _WORTH_SAYING * fewest:
        who = "each warp" if cost == requests * request.cost else "on average a warp"
        verb, unit = ("takes", "wavefront") if space == "shared" else ("touches", "sector")
        what = f"{verb} {plural(cost / requests, unit)}"
        needed = f"{fewest / requests:,.1f}".removesuffix(".0")
        found.append(f"{doing}, {who} {what} where {needed} would do: {cause(access, request)}")
    if counts.atomic_collisions > _WORTH_SAYING * counts.atomics:
        found.append(
            f"{doing}, {counts.atomic_collisions / counts.atomics:.0%} of the atomics queue behind "
            "another lane of their warp for the same address"
        )
    return found


def cause(access: Instruction, request: Request) -> str:
    """Why one request costs more than it has to."""
    offsets, nbytes = request.offsets[request.offsets != costs.IDLE], access.attributes["nbytes"]
    steps = Counter(np.abs(np.diff(offsets)).tolist())
    del steps[0]
    stride, count = steps.most_common(1)[0] if steps else (0, 0)
    regular = 2 * count > steps.total()
    if request.window.storage.space == "shared":
        return _bank_cause(request, nbytes, stride if regular else 0)
    if not regular:
        return "the addresses are scattered"
    if stride != nbytes:
        return f"the stride is {stride} bytes"
    if len(steps) > 1:
        return f"its lanes cover {steps.total() - count + 1} separate runs of addresses"
    return f"it starts {offsets.min() % costs.SECTOR_BYTES} bytes into a sector"


def _bank_cause(request: Request, nbytes: int, stride: int) -> str:
    count = math.ceil(request.cost / request.fewest)
    ways = f"{'an' if count in (8, 11, 18) else 'a'} {count}-way bank conflict"
    if stride <= nbytes:
        return f"{ways}, as its lanes want different words of one bank"
    text = f"{ways}, as the stride is {stride} bytes"
    rows = list(request.window.strides)
    if len(rows) > 1 and stride == rows[-2]:
        padding = max(nbytes, costs.BANK_BYTES) // rows[-1]
        text += f"; pad each row by {plural(padding, 'element')}"
    return text
