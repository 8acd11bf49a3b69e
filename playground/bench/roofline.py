"""`pg.roofline`: timings as points under the ceilings of their device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from playground.bench.bench import bench
from playground.bench.benchmark import Benchmark
from playground.bench.report import Table
from playground.bench.results import Timing
from playground.bench.runner import Settings
from playground.bench.tuning import Tuning
from playground.display.text import byte_rate, duration, figures, flop_rate
from playground.errors import Error, LaunchError
from playground.runtime import selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Shares of a ceiling. From the first a point is bound by it, and past the second it beats it.
_NEAR, _ABOVE = 0.6, 1.15


def roofline(
    *results: object, traffic: str = "compulsory", seconds: float = 0.15, remeasure: bool = False
) -> Roofline:
    """Place what `pg.bench`, `sweep`, `tune` or `history` measured under this device's ceilings.

    A dict of results gives them labels, and a launch with its arguments is timed first.

    `traffic` is the bytes that set a point's intensity: "compulsory" counts an element once, and
    "requested" counts every load and store. Each ceiling is measured for `seconds` the first time,
    and is then remembered unless `remeasure` is set.
    """
    try:
        if traffic not in ("compulsory", "requested"):
            raise LaunchError(f"`traffic` is {traffic!r}", 'pass "compulsory" or "requested"')
        if results and callable(results[0]) and not isinstance(results[0], Tuning):
            results = (bench(results[0], *results[1:]),)
        points = _placeable([point for each in results for point in _points_in(each)], traffic)
        here = [each for each in map(selection.parse, ("cuda", "cpu")) if not each.problem()]
        target = next((each for each in here if each.hardware_name() == points[0].hardware), None)
        if target is None:
            raise LaunchError(
                f"these times are from the {points[0].hardware}, which is not in this machine",
                "call pg.roofline where they were measured, and save its result",
            )
        from playground.bench import ceilings

        units = (ceilings.ceiling_for(each.work.arithmetic, target.on_gpu) for each in points)
        names = [*dict.fromkeys(units), "memory", "cache", "launch"]
        limits = ceilings.ceilings(names, target, Settings(seconds).seconds, remeasure)
        return Roofline(tuple(points), ceilings={each.name: each for each in limits})
    except Error as error:
        error.drop_frames()
        raise


def _points_in(result: object) -> Iterator[Timing]:
    """The timings to draw of a result, or of a dict or a list of results."""
    if isinstance(result, Mapping):
        for label, each in result.items():
            for number, point in enumerate(_points_in(each)):
                renamed = number == 0 or point.role != "baseline"
                yield replace(point, name=str(label)) if renamed else point
    elif isinstance(result, list | tuple):
        for each in result:
            yield from _points_in(each)
    elif isinstance(result, Benchmark):
        subject, *others = result._rows()
        yield subject
        yield from (b for b in others if b.role == "baseline" and b.hardware == subject.hardware)
    elif isinstance(result, Tuning):
        yield from result.winners.values()
    elif isinstance(result, Table):
        for each in result.timings:
            version = {k: v for k, v in each.parameters.items() if k == "version" and each.source}
            yield replace(each, parameters=version or each.parameters)
    elif isinstance(result, Timing):
        yield result
    else:
        raise LaunchError(
            f"roofline takes what has been timed, not a value of type {type(result).__name__}",
            "time it first: pg.roofline(pg.bench(k[blocks, threads], x, y))",
        )


def _placeable(timings: Sequence[Timing], traffic: str) -> list[Timing]:
    """The timings whose flops and bytes are known. Each one's role says which bytes count."""
    points = []
    for each in timings:
        nbytes = each.work.nbytes if traffic == "compulsory" else each.work.requested_bytes
        if each.samples and nbytes and each.work.flops is not None:
            points.append(replace(each, role=traffic, notes=(), source=""))
        elif each.samples and not (each.work.nbytes and each.work.flops is not None):
            raise LaunchError(
                f"{each.name} has no count of flops and bytes, so it cannot be placed",
                "time it with flops= and nbytes=, or as a baseline of a kernel that does its job",
            )
    if not points:
        raise LaunchError(
            f"roofline has no timing with {traffic} bytes to place",
            "pass what pg.bench returns for a kernel",
        )
    if len(devices := sorted({each.hardware for each in points})) > 1:
        raise LaunchError(
            f"a roofline is for one device, and these times are from {' and '.join(devices)}",
            "make one for each, from a result's by_device()",
        )
    return points


@dataclass(frozen=True, repr=False, kw_only=True)
class Roofline(Table):
    """`timings` has the points. `ceilings` has "memory", "cache", "launch", "f32" or the like."""

    ceilings: Mapping[str, Timing]

    kind = "roofline"

    def _rows(self) -> Sequence[Timing]:
        return [*self.timings, *self.ceilings.values()]

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        limits = {each.name: each for each in rows if each.role == "ceiling"}
        if not limits.keys() > {"memory", "cache", "launch"}:
            raise ValueError("a roofline needs its ceilings")
        return cls(tuple(each for each in rows if each.role != "ceiling"), ceilings=limits)

    def plot(self) -> Figure:
        from playground.bench.plots import roofline

        self._require_samples()
        return roofline.figure_of(self.timings, self.labels(), self.ceilings)

    @property
    def sentences(self) -> list[str]:
        """What bounds each point."""
        pairs = zip(self.labels(), self.timings, strict=True)
        return [f"{label} {self._verdict(each)}" for label, each in pairs]

    def labels(self) -> list[str]:
        """A name for each point. Those that would be alike are numbered."""
        names = [each._label() for each in self.timings]
        return [
            f"{name} #{names[: k + 1].count(name)}" if names.count(name) > 1 else name
            for k, name in enumerate(names)
        ]

    def remarks(self) -> list[str]:
        doubts = dict.fromkeys(note for each in self.ceilings.values() for note in each.notes)
        return [*self.sentences, *doubts, *super().remarks()]

    def _listing(self) -> list[str]:
        rates = (f"{name} {rate}" for name, each in self.ceilings.items() for rate in each.rates())
        return [f"Ceilings of the {name}: {', '.join(rates)}" for name in self.by_device()]

    def _verdict(self, point: Timing) -> str:
        work, seconds = point.work, point.median
        flops, nbytes, requested = work.flops or 0, work.nbytes or 1, work.requested_bytes or 0
        kinds = work.arithmetic, work.arithmetic.removesuffix(" dot"), "f32"
        unit = next(self.ceilings[kind] for kind in kinds if kind in self.ceilings)
        memory, cache, launch = (self.ceilings[name] for name in ("memory", "cache", "launch"))
        done, moved, asked = flops / seconds, nbytes / seconds, requested / seconds
        # For each part of the device: the share of its ceiling that is used, and how.
        uses = {
            "arithmetic": (done / (unit.flops_per_second or 1), f"does {flop_rate(done)}"),
            "memory": (moved / (memory.bytes_per_second or 1), f"moves {byte_rate(moved)}"),
            "cache": (asked / (cache.bytes_per_second or 1), f"requests {byte_rate(asked)}"),
        }
        part = max(uses, key=uses.__getitem__)
        share, how = uses[part]
        facts = f"it {how}, {share:.0%} of the {part} ceiling"
        if launch.median / seconds > max(share, 0.3):
            return (
                f"is bound by the cost of a call: it takes {duration(seconds)}, and a launch that "
                f"does next to nothing takes {duration(launch.median)}."
            )
        if share > _ABOVE and part == "memory" and nbytes < (memory.work.nbytes or 0) / 4:
            size = figures(nbytes / 1e6)
            return f"is bound by a cache, which keeps much of its {size} MB at hand: {facts}."
        if share > _ABOVE:
            return f"beats a ceiling: {facts}. Check its counts, or pass remeasure=True."
        if share >= _NEAR:
            verdict = f"is bound by {'its loads and stores' if part == 'cache' else part}: {facts}."
        else:
            verdict = f"reaches no ceiling, and is nearest to that of {part}: {facts}."
        if requested >= 2 * nbytes and (part == "cache" or share < _NEAR):
            verdict += f" It asks for each byte {figures(requested / nbytes)} times."
        return verdict
