"""Puts the model's findings into a user's terms: lines of source, launches, and warnings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from playground.backends.nvidia.assembler import Resources
from playground.backends.nvidia.occupancy import Occupancy
from playground.bench.estimate.results import Estimate, LaunchCost, LineCost, hardware_name
from playground.bench.results import Work
from playground.errors import LaunchError
from playground.ptx.syntax import LISTING_NAME
from playground.sim.estimate import model, units
from playground.sim.estimate.analysis import Analysis
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.main_loop import MainLoop
from playground.sim.estimate.sample import Sample
from playground.sim.simulation import Code
from playground.version import __version__

NOT_RUN = "An estimate runs no launch, so a later one sees the arrays as they were at the start."

Place = tuple[str, int, str]  # A function, a line's number and its text.


class Part(NamedTuple):
    """One launch. `lines` has each line's seconds, by the limit that they are for."""

    launch: LaunchCost
    limits: dict[str, float]
    lines: dict[Place, dict[str, float]]
    work: Work
    notes: list[str]
    reads_data: bool  # Whether its branches or addresses depend on an array's contents.
    main_loop: MainLoop


def part_of(
    name: str, sample: Sample, found: Analysis, needs: Resources, fit: Occupancy, gpu: Gpu
) -> Part:
    blocks, time = math.prod(sample.geometry.grid), found.time
    names = {units.L1: "shared memory"} if found.uses_shared_most else {}
    limits = {names.get(unit, unit): seconds for unit, seconds in time.limits.items()}
    launch = LaunchCost(
        name,
        time.seconds,
        _largest(limits),
        blocks,
        needs.registers,
        needs.spill_stores,
        fit.blocks,
        fit.fraction,
        fit.limit,
        blocks / (fit.blocks * gpu.processors),
        time.mhz,
        found.instructions,
        found.l2_bytes,
        found.dram_bytes,
    )
    lines: defaultdict[Place, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for place, unit, seconds in _line_costs(sample, found):
        lines[place][names.get(unit, unit)] += seconds
    notes, reads_data = list(_notes_on(name, sample)), bool(sample.walk.steering_arrays)
    return Part(launch, limits, lines, _work_of(sample), notes, reads_data, found.main_loop)


def _largest(amounts: Mapping[str, float]) -> str:
    return max(amounts, key=amounts.__getitem__)


def _places_of(code: Code) -> dict[int, Place]:
    """By line of PTX. One that has no source goes with the last that has some, or the first."""
    by_line = {each.attributes["ptx_line"]: each for each in code.program.instructions()}
    places = {
        line: (quote.function, quote.line, quote.text.strip())
        for line, instruction in sorted(by_line.items())
        for quote in code.quote(instruction)[:1]
    }
    last = next((place for place in places.values() if place[0] != LISTING_NAME), None)
    for line, place in places.items():
        if place[0] != LISTING_NAME:
            last = place
        places[line] = last or place
    return places


def _line_costs(sample: Sample, found: Analysis) -> Iterator[tuple[Place, str, float]]:
    """Lines share the largest limit as they use its unit, and the rest as they make warps wait."""
    places, limits = _places_of(sample.walk.simulation.code), found.time.limits
    # No line is to blame for the launch, nor for the time that it takes to start the blocks.
    own = {k: v for k, v in limits.items() if k not in (model.LAUNCH, model.BLOCK_STARTS)}
    largest = _largest(own)
    times = defaultdict(float, {largest: own[largest]})
    unexplained = found.time.seconds - limits[model.LAUNCH]
    times[model.LATENCY] += unexplained - max(own[largest], limits[model.BLOCK_STARTS])
    for limit, seconds in times.items():
        for line, share in found.shares_by_line(limit).items():
            if line in places and seconds > 0:
                yield places[line], limit, seconds * share


def _work_of(sample: Sample) -> Work:
    """As `pg.bench` counts them, but in the PTX. An atomic is a load and a store."""
    blocks, flops = math.prod(sample.geometry.grid), sample.counts.flops()
    moved: defaultdict[tuple[int, int, str], float] = defaultdict(float)
    for each in sample.counts.events:
        for kind in ("load", "store") if each.kind == "atomic" else (each.kind,):
            moved[each.array, each.array_bytes, kind] += blocks * each.weight * each.pattern.nbytes
    compulsory = sum(min(nbytes, size) for (_, size, _), nbytes in moved.items())
    total, requested = blocks * sum(flops.values()), sum(moved.values())
    return Work(round(total), round(compulsory), round(requested), _largest(flops) if flops else "")


def _notes_on(name: str, sample: Sample) -> Iterator[str]:
    walk, blocks = sample.walk, math.prod(sample.geometry.grid)
    is_partial = not sample.is_whole
    if walk.work_queue and is_partial:
        raise LaunchError(
            f"{name} cannot be estimated, because its blocks take their work from an atomic "
            "counter, so the work of each depends on blocks that were not sampled",
            "estimate a version that gives each block a fixed share, as in a grid-stride loop",
            walk.simulation.code.quote(walk.work_queue),
        )
    if walk.steering_arrays and (is_partial or walk.has_skipped):
        arrays = ", ".join(f"`{each}`" for each in walk.steering_arrays)
        seen = f"{len(sample.blocks)} of its {blocks:,} blocks" if is_partial else "some iterations"
        yield (
            f"The work of {name} depends on the data in {arrays}, and only {seen} were sampled. "
            "Data that was not sampled may take more time or less."
        )
    if sample.may_miss_work:
        yield (
            f"A few blocks of {name} have far more work than the rest, and only "
            f"{len(sample.blocks)} of its {blocks:,} blocks were sampled. It may be far off."
        )
    if walk.has_guessed:
        yield (
            f"A long loop of {name} can end at an iteration that cannot be told in advance, and "
            "only some iterations were sampled. It may take more time or less."
        )
    if walk.used_missing_data:
        yield (
            f"The work of {name} depends on data from tensor cores or TMA, which was not sampled. "
            "Zeros stood in for it."
        )
    if walk.has_waited:
        yield f"{name} waits for blocks that were not sampled. That time is left out."


def combined(name: str, parts: Sequence[Part], gpu: Gpu) -> Estimate:
    """Launches run one after another, so their times add up, and so do their limits."""
    limits: defaultdict[str, float] = defaultdict(float)
    by_place: defaultdict[Place, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for part in parts:
        for unit, seconds in part.limits.items():
            limits[unit] += seconds
        for place, costs in part.lines.items():
            for unit, seconds in costs.items():
                by_place[place][unit] += seconds
    lines = [LineCost(*place, sum(x.values()), _largest(x)) for place, x in by_place.items()]
    notes = [note for each in parts for note in each.notes]
    if any(each.reads_data for each in parts[1:]):
        notes.append(f"The work of a later launch depends on data. {NOT_RUN}")
    works = [each.work for each in parts]
    counts = (
        sum(getattr(w, count) for w in works) for count in ("flops", "nbytes", "requested_bytes")
    )
    flops, nbytes, requested = counts
    return Estimate(
        name,
        (sum(each.launch.seconds for each in parts),),
        work=Work(flops, nbytes, requested, max(works, key=lambda x: x.flops or 0).arithmetic),
        hardware=hardware_name(gpu.name),
        versions=f"kernel-playground {__version__}",
        notes=tuple(dict.fromkeys(notes)),
        estimated=True,
        bound=_largest(limits),
        limits=dict(sorted(limits.items(), key=lambda each: -each[1])),
        lines=tuple(sorted(lines, key=lambda each: -each.seconds)),
        launches=tuple(each.launch for each in parts),
    )
