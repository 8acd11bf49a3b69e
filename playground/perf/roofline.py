"""`pg.roofline`: timings as points under the ceilings of their device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from playground.errors import Error, LaunchError
from playground.perf import hardware
from playground.perf.benchmark import Benchmark
from playground.perf.race import Rules
from playground.perf.report import Table
from playground.perf.results import Timing, byte_rate, duration, figures, flop_rate, written
from playground.perf.tuning import Tuning
from playground.targets.cuda import device

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A point that reaches this share of its ceiling is bound by it. Past the other, it has broken it.
_NEAR, _ABOVE = 0.6, 1.1


def roofline(
    *results: Any, traffic: str = "compulsory", seconds: float = 0.15, remeasure: bool = False
) -> Roofline:
    """Place what `pg.bench`, `sweep`, `tune` or `history` measured under this device's ceilings.

    A dict of results gives them labels. `traffic` is the bytes that set a point's intensity:
    "compulsory" counts an element once, and "requested" counts every load and store. Each ceiling
    is measured for `seconds` the first time, and is then remembered unless `remeasure` is set.
    """
    try:
        if traffic not in ("compulsory", "requested"):
            raise LaunchError(f"`traffic` is {traffic!r}", 'pass "compulsory" or "requested"')
        points = _placeable([point for each in results for point in _points_in(each)], traffic)
        on_gpu = not device.problem() and points[0].hardware == hardware.name_of("cuda")
        if not on_gpu and points[0].hardware != hardware.name_of("cpu"):
            raise LaunchError(
                f"these times are from the {points[0].hardware}, which is not in this machine",
                "call pg.roofline where they were measured, and save its result",
            )
        from playground.perf import ceilings

        units = (ceilings.unit_for(each.work.arithmetic, on_gpu) for each in points)
        names = [*dict.fromkeys(units), "memory", *["cache"] * (traffic == "requested"), "launch"]
        backend = "cuda" if on_gpu else "cpu"
        limits = ceilings.ceilings(names, backend, Rules(seconds).seconds, remeasure)
        return Roofline(tuple(points), ceilings={each.name: each for each in limits})
    except Error as error:
        error.drop_frames()
        raise


def _points_in(result: Any) -> Iterator[Timing]:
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
    points = []
    for each in timings:
        nbytes = each.work.nbytes if traffic == "compulsory" else each.work.requested_bytes
        if each.samples and nbytes and each.work.flops is not None:
            points.append(replace(each, role=traffic, notes=(), source=""))
        elif each.samples and not (each.work.nbytes and each.work.flops is not None):
            raise LaunchError(
                f"{each.name} has no count of its flops and bytes, so it cannot be placed",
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


def label_of(point: Timing) -> str:
    return point.name + f" ({written(point.parameters)})" * bool(point.parameters)


def bytes_of(point: Timing) -> float:
    return (point.work.requested_bytes if point.role == "requested" else point.work.nbytes) or 0


@dataclass(frozen=True, repr=False, kw_only=True)
class Roofline(Table):
    """`timings` has the points. `ceilings` has "memory", "launch", and "f32" or the like."""

    ceilings: Mapping[str, Timing]

    kind = "roofline"

    def _rows(self) -> Sequence[Timing]:
        return [*self.timings, *self.ceilings.values()]

    @classmethod
    def _of(cls, rows: Sequence[Timing]) -> Self:
        limits = {each.name: each for each in rows if each.role == "ceiling"}
        return cls(tuple(each for each in rows if each.role != "ceiling"), ceilings=limits)

    def plot(self) -> Figure:
        from playground.perf.plots import roof

        return roof.figure_of(self)

    @property
    def sentences(self) -> list[str]:
        """What bounds each point."""
        return [f"{label_of(each)} {self._verdict(each)}" for each in self.timings]

    def remarks(self) -> list[str]:
        return self.sentences + super().remarks()

    def _listing(self) -> list[str]:
        rates = (f"{name} {rate}" for name, each in self.ceilings.items() for rate in each.rates())
        return [f"Ceilings of the {name}: {', '.join(rates)}" for name in self.by_device()]

    def _verdict(self, point: Timing) -> str:
        flops, nbytes, seconds = point.work.flops or 0, bytes_of(point), point.median
        kinds = point.work.arithmetic, point.work.arithmetic.removesuffix(" dot"), "f32"
        unit = next(self.ceilings[kind] for kind in kinds if kind in self.ceilings)
        source = "cache" if point.role == "requested" else "memory"
        of_compute = flops / seconds / (unit.flops_per_second or 1)
        of_memory = nbytes / seconds / (self.ceilings[source].bytes_per_second or 1)
        launch = self.ceilings["launch"].median
        if launch / seconds > max(of_compute, of_memory, 0.3):
            return (
                f"is bound by the cost of a launch, which is {duration(launch)} for a kernel that "
                f"does next to nothing, and it takes {duration(seconds)}. Give it more work."
            )
        limit, share, rate = "arithmetic", of_compute, f"does {flop_rate(flops / seconds)}"
        if of_memory > of_compute:
            limit, share, rate = source, of_memory, f"moves {byte_rate(nbytes / seconds)}"
        intensity = figures(flops / nbytes)
        facts = f"at {intensity} flops a byte it {rate}, {share:.0%} of the {limit} ceiling"
        if share > _ABOVE and limit == "memory":
            size = f"{figures(nbytes / 1e6)} MB"
            return f"is bound by a cache, which holds much of its {size} between runs: {facts}."
        if share > _ABOVE:
            return f"beats its ceiling: {facts}. Check its counts, or pass remeasure=True."
        if share >= _NEAR:
            return f"is bound by {limit}: {facts}."
        verdict = f"could be bound by {limit}, but is short of it: {facts}."
        repeats = (point.work.requested_bytes or 0) / (point.work.nbytes or 1)
        if repeats >= 2:
            return f"{verdict} It asks for each byte {figures(repeats)} times, so reuse may help."
        return f"{verdict} pg.profile may show why."
