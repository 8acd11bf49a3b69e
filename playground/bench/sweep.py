"""`pg.sweep`: times several implementations over sizes or other parameters."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from playground.backends.nvidia import assembler
from playground.bench import gpu_keyword, snapshots, spaces, tasks
from playground.bench.candidates import Candidate, Subject, name_of, reason_for, require_timeable
from playground.bench.estimate.timings import DryRun, estimated, failure
from playground.bench.report import Listing, Table
from playground.bench.results import Timing, as_keywords
from playground.bench.runner import Runner, Settings, noting_differences
from playground.bench.spaces import Point
from playground.display import progress as progress_bars
from playground.errors import Error, LaunchError
from playground.runtime import observers
from playground.runtime.kernel import Kernel, Launch
from playground.sim.estimate.gpus import Gpu

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Formula = float | Callable[..., float] | None


@dataclass(frozen=True, repr=False)
class Sweep(Table):
    """What `pg.sweep` returns. `timings` has an entry for each implementation at each point."""

    kind = "sweep"

    def plot(self, y: str | None = None) -> Figure:
        """`y` is "time", "GB/s" or "FLOP/s". The default suits the work that was counted."""
        from playground.bench.plots import lines

        self._require_samples()
        return lines.figure_of(self, y)

    def remarks(self) -> list[str]:
        return [*self._unequal_work(), *super().remarks()]

    def _folded(self) -> list[Listing]:
        """A plot cannot show what bounds each estimate, so they are listed."""
        listings = [
            Listing(f"On {hardware}", [repr(each) for each in timings])
            for hardware, timings in self.by_device().items()
            if timings[0].estimated
        ]
        return super()._folded() + listings

    def _unequal_work(self) -> list[str]:
        """A remark on the first point at which two implementations differ in their counts."""
        firsts: dict[tuple[str, str], Timing] = {}
        for each in self.timings:
            if each.work.flops is None and each.work.nbytes is None:
                continue
            point = as_keywords(each.parameters)
            first = firsts.setdefault((point, each.gpu), each)
            if difference := each.work.difference_from(first.work):
                return [
                    f"At {point}, {each.name} has {difference} of {first.name}, so a higher "
                    'rate may not mean a shorter time. Compare them with plot("time").'
                ]
        return []


def sweep(
    implementations: Mapping[str, Subject] | Subject,
    over: Mapping[str, Iterable[object]] | list[Point],
    inputs: Callable[..., object] | None = None,
    *,
    gpu: str | Sequence[str] | None = None,
    reference: object = None,
    tolerance: float | None = None,
    flops: Formula = None,
    nbytes: Formula = None,
    seconds: float = 0.1,
    executor: Executor | None = None,
    progress: bool = True,
) -> Sweep:
    """Time each of `implementations` at each combination of the values in `over`.

    `inputs` makes a point's arguments, as in `lambda n: (np.ones(n), np.ones(n))`. An
    implementation is a launch or a callable that takes them, or a function of the parameters that
    returns one, as in `lambda n: k[pg.cdiv(n, 256), 256]`. One that fails is listed with the
    reason. Interrupt returns the results so far.

    With `gpu`, such as "H100" or ["T4", "A100"], each time is an estimate as from `pg.estimate`.

    The other arguments are those of `pg.bench`. `flops` and `nbytes` may be functions of the
    parameters. With an `executor`, each point is measured by one of its workers.
    """
    try:
        points = spaces.points_of(over, "over")
        gpus = gpu_keyword.gpus_named(gpu)
        named = _named(implementations, is_timed=not gpus)
        tasks.require_executor(executor)
        if gpus:
            gpu_keyword.refuse_options({"reference": reference, "tolerance": tolerance})
            assembler.require()
        if not (inputs is None or callable(inputs)):
            raise LaunchError(
                f"`inputs` is a {type(inputs).__name__}, and each point needs its own",
                f"pass a function, as in lambda {', '.join(points[0])}: (x, y)",
            )
        for what, function in {"inputs": inputs, "flops": flops, "nbytes": nbytes}.items():
            if callable(function):
                spaces.require_names(function, points[0], what)
        jobs = []
        for point in points:
            settings = Settings(
                seconds, reference, tolerance, _at(point, flops), _at(point, nbytes)
            )
            jobs.append(_PointTask(named, point, inputs, settings, gpus))
        return _run(jobs, executor, progress_bars.start("sweep", len(jobs), progress))
    except Error as error:
        error.drop_frames()
        raise


def _named(implementations: object, is_timed: bool) -> dict[str, Subject]:
    if callable(implementations):
        implementations = {name_of(implementations): implementations}
    if not (isinstance(implementations, Mapping) and implementations):
        raise LaunchError(
            "sweep needs implementations, each with a name",
            'pass a dict, such as {"NumPy": function}',
        )
    for name, each in implementations.items():
        if isinstance(each, Kernel):
            raise LaunchError(
                f"{name} is a kernel, so it needs a grid at each point",
                f"pass a function of the parameters, as in lambda n: {each.__name__}[...]",
            )
        if is_timed or not callable(each):
            require_timeable(each)
    return {str(name): each for name, each in implementations.items()}


def _at(point: Point, formula: Formula) -> float | None:
    return formula(**spaces.taken_by(formula, point)) if callable(formula) else formula


def _run(jobs: list[_PointTask], executor: Executor | None, bar: progress_bars.Progress) -> Sweep:
    found: dict[int, list[Timing]] = {}
    labels = spaces.distinct_labels([job.point for job in jobs])

    def so_far(interrupted: bool = False) -> Sweep:
        return Sweep(tuple(each for k in sorted(found) for each in found[k]), interrupted)

    def deliver(number: int, timings: list[Timing]) -> None:
        found[number] = [replace(each, parameters=labels[number]) for each in timings]
        bar.update(len(found), so_far)

    return bar.follow(lambda: so_far(interrupted=not tasks.run_all(jobs, executor, deliver)))


@dataclass(frozen=True)
class _PointTask:
    """Times every implementation at one point, on one machine and with the same inputs.

    If there are `gpus`, it estimates every implementation on each of them instead.
    """

    implementations: Mapping[str, Subject]
    point: Point
    inputs: Callable[..., object] | None
    settings: Settings
    gpus: Sequence[Gpu]

    def run(self, found: list[Timing], exclusive: tasks.Exclusive) -> None:
        try:
            made = self.inputs(**spaces.taken_by(self.inputs, self.point)) if self.inputs else ()
            args = tuple(made) if isinstance(made, tuple | list) else (made,)
            candidates = [self._candidate(*each, args) for each in self.implementations.items()]
            if self.gpus:
                for gpu, each in itertools.product(self.gpus, candidates):
                    found.append(self._with_advice(estimated(each, gpu, self.settings)))
                return
            with Runner(candidates, self.settings, lenient=True) as runner:
                runner.check(noting_differences(self.settings) if len(candidates) > 1 else None)
                try:
                    with exclusive():
                        runner.sample()
                finally:
                    found += map(self._with_advice, runner.timings())
        except Exception as error:  # The inputs or the reference failed. Other points may work.
            found[:] = self.failed(reason_for(error))

    def _candidate(self, name: str, given: Subject, args: tuple[object, ...]) -> Candidate:
        """If `given` takes the point's parameters, it is called to get what is to be timed."""
        labels = spaces.labels_of(self.point)
        candidate = Candidate(name, given, args, parameters=labels, fix=self._fix())
        needed = [] if isinstance(given, Launch) else spaces.needed_by(given)
        if needed and all(each in self.point for each in needed):
            values = spaces.taken_by(given, self.point)
            launches = observers.observing(DryRun()) if self.gpus else contextlib.nullcontext()
            try:
                with launches, snapshots.Snapshot() as snapshot:
                    snapshot.add(snapshots.captured_by(given))
                    made = given(**values)
            except Exception as error:
                candidate.error = reason_for(error)
                return candidate
            if not callable(made):  # It did the work itself, so time it as it is.
                return replace(candidate, args=(), kwargs=values)
            candidate.subject = made
        return candidate

    def _fix(self) -> str:
        return (
            f"name all of its parameters from those of `over` ({', '.join(self.point)}), "
            "or make it take the arguments that `inputs` returns"
        )

    def _with_advice(self, timing: Timing) -> Timing:
        """Explains the failure of a function that may have been meant to take the parameters.

        A misspelt parameter makes `lambda size: k[size // 32, 32]` get an array from `inputs`.
        """
        given = self.implementations[timing.name]
        # A kernel that ran, or a result that was compared, shows that the arguments suited it.
        ran = timing.error.startswith(("KernelError", "ResultError"))
        # So does an estimate that got as far as looking at the launches.
        ran = ran or "launches no kernel" in timing.error or "cannot launch" in timing.error
        if not timing.error or ran or isinstance(given, Launch):
            return timing
        needed = spaces.needed_by(given)
        unknown = [name for name in needed if name not in self.point]
        if not unknown or len(needed) > len(self.point):
            return timing
        advice = (
            f"`{unknown[0]}` is not a parameter in `over`, so it stood for an argument from "
            f"`inputs`. If it was meant to be one, name it from {', '.join(self.point)}."
        )
        # Only the first line of an error is listed with the result.
        first, newline, rest = timing.error.partition("\n")
        return replace(timing, error=f"{first} ({advice}){newline}{rest}")

    def failed(self, reason: str) -> list[Timing]:
        labels = spaces.labels_of(self.point)
        failures = [
            Timing(name, (), parameters=labels, error=reason) for name in self.implementations
        ]
        return [failure(each, gpu) for gpu in self.gpus for each in failures] or failures
