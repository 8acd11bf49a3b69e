"""`pg.roofline`: timings as points under the ceilings of their device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from playground.bench import gpu_keyword, roofline_points
from playground.bench.bench import SETTING_NAMES, bench
from playground.bench.candidates import Subject, parameters_of
from playground.bench.estimate import estimate, peaks
from playground.bench.report import Table
from playground.bench.results import Timing
from playground.bench.runner import Settings
from playground.bench.tuning import Tuning
from playground.display.labels import numbered
from playground.display.text import byte_rate, duration, figures, flop_rate
from playground.errors import Error, LaunchError
from playground.runtime import selection
from playground.sim.estimate import units
from playground.sim.estimate.gpus import find_gpu

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Shares of a ceiling. From the first a point is bound by it, and past the second it beats it.
_NEAR, _ABOVE = 0.6, 1.15
# The ceiling that stands for an estimate's `bound`. Others, such as latency, have none.
_CEILING_OF_BOUND = {
    **dict.fromkeys((units.FMA, units.F64, units.TENSOR), "arithmetic"),
    units.DRAM: "memory",
    units.L1: "cache",
}


def roofline(
    *results: object,
    traffic: str = "compulsory",
    seconds: float = 0.15,
    remeasure: bool = False,
    **kwargs: Any,
) -> Roofline:
    """Place what `pg.bench`, `sweep`, `tune` or `history` measured under this device's ceilings.

    A dict of results gives them labels. A launch with its arguments is timed first, by `pg.bench`,
    which gets any other keywords.

    `traffic` is the bytes that set a point's intensity: "compulsory" counts an element once, and
    "requested" counts every load and store. Each ceiling is measured for `seconds` the first time,
    and is then remembered unless `remeasure` is set.

    Estimates stand under their GPU's published ceilings. With `gpu=`, a launch is estimated and not
    timed, unless it has a parameter of that name with no other argument. Of results for several
    GPUs, `gpu=` chooses one.
    """
    try:
        if traffic not in ("compulsory", "requested"):
            raise LaunchError(f"`traffic` is {traffic!r}", 'pass "compulsory" or "requested"')
        if results and callable(results[0]) and not isinstance(results[0], Tuning):
            results, kwargs = (_time_or_estimate(results[0], results[1:], kwargs),), {}
        gpu = _one_gpu(kwargs.pop("gpu", None))
        if kwargs:
            raise LaunchError(
                f"roofline takes `{next(iter(kwargs))}` only with a launch to time",
                "for results, use `traffic`, `seconds`, `remeasure` and `gpu`",
            )
        points, left_out = roofline_points.gather(results, traffic, gpu)
        if not points[0].estimated:
            limits = _measured_ceilings(points, Settings(seconds).seconds, remeasure)
        elif remeasure:
            raise LaunchError(
                "the ceilings over estimates are published figures, so they cannot be measured",
                "leave out `remeasure`",
            )
        else:
            limits = peaks.ceilings_of(find_gpu(points[0].gpu), (x.work.arithmetic for x in points))
        by_name = {each.name: each for each in limits}
        return Roofline(tuple(points), ceilings=by_name, left_out=tuple(left_out))
    except Error as error:
        error.drop_frames()
        raise


def _one_gpu(names: object) -> str:
    """The name of the GPU that `gpu=` means, or "" if it is None."""
    gpus = gpu_keyword.gpus_named(names)
    if len(gpus) > 1:
        raise LaunchError(
            "a roofline is for one GPU, since each has its own ceilings",
            "make one for each, or compare them with pg.sweep(..., gpu=[...])",
        )
    return gpus[0].name if gpus else ""


def _time_or_estimate(subject: Subject, args: Sequence[object], kwargs: dict[str, Any]) -> Timing:
    is_for_subject = gpu_keyword.is_for_subject(subject, args, kwargs.get("gpu"))
    if is_for_subject or not (gpu := _one_gpu(kwargs.pop("gpu", None))):
        return bench(subject, *args, **kwargs)
    own = [name for name in ("baselines", *SETTING_NAMES) if name not in parameters_of(subject)]
    options = {name: kwargs.pop(name) for name in own if name in kwargs}
    gpu_keyword.refuse_options(options)
    settings = Settings(0, flops=options.get("flops"), nbytes=options.get("nbytes"))
    found = estimate(subject, *args, gpu=gpu, **kwargs)
    return replace(found, work=settings.with_given_counts(found.work))


def _measured_ceilings(points: Sequence[Timing], seconds: float, again: bool) -> list[Timing]:
    here = [each for each in map(selection.parse, ("cuda", "cpu")) if not each.problem()]
    target = next((each for each in here if each.hardware_name() == points[0].hardware), None)
    if target is None:
        raise LaunchError(
            f"these times are from the {points[0].hardware}, which is not in this machine",
            "call pg.roofline where they were measured, and save its result",
        )
    from playground.bench import ceilings

    kinds = (ceilings.ceiling_for(each.work.arithmetic, target.on_gpu) for each in points)
    names = [*dict.fromkeys(kinds), "memory", "cache", "launch"]
    return ceilings.ceilings(names, target, seconds, again)


@dataclass(frozen=True, repr=False, kw_only=True)
class Roofline(Table):
    """`timings` has the points. `ceilings` has "memory", "cache", "launch", "f32" or the like.

    `left_out` has the timings that could not be placed, each with the reason as its note.
    """

    ceilings: Mapping[str, Timing]
    left_out: tuple[Timing, ...] = ()

    kind = "roofline"

    def _rows(self) -> Sequence[Timing]:
        return [*self.timings, *self.left_out, *self.ceilings.values()]

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        limits = {each.name: each for each in rows if each.role == "ceiling"}
        if not limits.keys() > {"memory", "cache", "launch"}:
            raise ValueError("a roofline needs its ceilings")
        if len({each.estimated for each in rows if each.role != "left out"}) > 1:
            raise ValueError("a roofline cannot hold both estimates and measurements")
        points = tuple(each for each in rows if each.role not in ("ceiling", "left out"))
        left_out = tuple(each for each in rows if each.role == "left out")
        return cls(points, ceilings=limits, left_out=left_out)

    def plot(self) -> Figure:
        from playground.bench.plots import roofline

        self._require_samples()
        remarks = self._names_left_out()
        for label, point in zip(self.labels(), self.timings, strict=True):
            work, part = point.work, self._nearest_ceiling(point)[0]
            traffic = {"memory": "compulsory", "cache": "requested"}.get(part, point.role)
            is_elsewhere = traffic != point.role and work.nbytes != work.requested_bytes
            if (
                is_elsewhere
                and work.flops
                and not (point.estimated or self._is_bound_by_call(point))
            ):
                lead = f'Nearest to the {part} ceiling, as traffic="{traffic}" shows'
                remarks.setdefault(lead, []).append(label)
        return roofline.figure_of(self.timings, self.labels(), self.ceilings, remarks)

    def _names_left_out(self) -> dict[str, list[str]]:
        """The names of the timings that have no point, under the words that say why."""
        names: dict[str, list[str]] = {}
        for each in self.left_out:
            names.setdefault(f"Not drawn, because {' '.join(each.notes)}", []).append(each._label())
        return names

    @property
    def sentences(self) -> list[str]:
        """What bounds each point."""
        pairs = zip(self.labels(), self.timings, strict=True)
        return [f"{label} {self._verdict(each)}" for label, each in pairs]

    def labels(self) -> list[str]:
        """A name for each point. Those that would be alike are numbered."""
        return numbered([each._label() for each in self.timings])

    def remarks(self) -> list[str]:
        doubts = dict.fromkeys(note for each in self.ceilings.values() for note in each.notes)
        missing = [f"{why}: {'; '.join(names)}." for why, names in self._names_left_out().items()]
        return [*self.sentences, *missing, *doubts, *super().remarks()]

    def _listing(self) -> list[str]:
        rates = (f"{name} {rate}" for name, each in self.ceilings.items() for rate in each.rates())
        return [f"Ceilings of the {name}: {', '.join(rates)}" for name in self.by_device()]

    def _nearest_ceiling(self, point: Timing) -> tuple[str, float, str]:
        """The part of the device that is used most, the share of its ceiling, and the rate.

        For an estimate it is the part that bounds it, if that has a ceiling.
        """
        work, seconds = point.work, point.median
        flops, nbytes, requested = work.flops or 0, work.nbytes or 1, work.requested_bytes or 0
        kinds = work.arithmetic, work.arithmetic.removesuffix(" dot"), "f32"
        unit = next(self.ceilings[kind] for kind in kinds if kind in self.ceilings)
        memory, cache = self.ceilings["memory"], self.ceilings["cache"]
        done, moved, asked = flops / seconds, nbytes / seconds, requested / seconds
        # For each part of the device: the share of its ceiling that is used, and how.
        uses = {
            "arithmetic": (done / (unit.flops_per_second or 1), f"does {flop_rate(done)}"),
            "memory": (moved / (memory.bytes_per_second or 1), f"moves {byte_rate(moved)}"),
            "cache": (asked / (cache.bytes_per_second or 1), f"requests {byte_rate(asked)}"),
        }
        part = _CEILING_OF_BOUND.get(point.bound) or max(uses, key=uses.__getitem__)
        return part, *uses[part]

    def _is_bound_by_call(self, point: Timing) -> bool:
        call_share = self.ceilings["launch"].median / point.median
        if call_share > 1 and point.work.requested_bytes is None:
            return False  # It is quicker than a launch and may make none, as NumPy does.
        return call_share > max(self._nearest_ceiling(point)[1], 0.3)

    def _verdict(self, point: Timing) -> str:
        seconds, nbytes = point.median, point.work.nbytes or 1
        requested = point.work.requested_bytes or 0
        memory, launch = self.ceilings["memory"], self.ceilings["launch"]
        part, share, how = self._nearest_ceiling(point)
        facts = f"it {how}, {share:.0%} of the {part} ceiling"
        if point.estimated:
            no_ceiling = "" if point.bound in _CEILING_OF_BOUND else ", which has no ceiling here"
            return f"is estimated to be bound by {point.bound}{no_ceiling}: {facts}."
        if self._is_bound_by_call(point):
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
