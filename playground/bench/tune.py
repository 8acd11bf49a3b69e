"""`pg.tune`: searches a kernel's compile-time arguments, block shapes and options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace

from playground.bench import configurations, result_cache, spaces, tasks
from playground.bench.candidates import Candidate, require_real_target
from playground.bench.configurations import LaunchTemplate
from playground.bench.majority_vote import Finding, MajorityVote
from playground.bench.outcomes import Outcome
from playground.bench.results import Timing
from playground.bench.runner import Runner, Settings
from playground.bench.spaces import Point
from playground.bench.tuning import Tuning
from playground.display import progress as progress_bars
from playground.errors import Error, LaunchError
from playground.runtime.kernel import Kernel

# An executor's batches are small, so that there is work for every worker.
_BATCH_SIZE, _REMOTE_BATCH_SIZE = 8, 2
_FINALISTS = 4


def tune(
    kernel: Kernel,
    /,
    *args: object,
    space: Mapping[str, Iterable[object]] | list[Point],
    grid: object = None,
    block: object = None,
    reference: object = None,
    tolerance: float | None = None,
    flops: float | None = None,
    nbytes: float | None = None,
    seconds: float = 0.05,
    remember: bool = True,
    executor: Executor | None = None,
    progress: bool = True,
    **kwargs: object,
) -> Tuning:
    """Find the fastest right combination of the values in `space`, for these arguments.

    A name in `space` is a parameter of the kernel, an option such as "num_warps", "block", "grid",
    or anything that the functions for `grid` and `block` take. Those get the parameters and the
    kernel's arguments by name, as in `grid=lambda c, BM: pg.cdiv(len(c), BM)`.

    A candidate that fails, or whose result is unlike the reference's, never wins. With no
    reference, the result that most candidates give is taken as right. A search that was made before
    for this code, device and shapes is recalled, unless `remember` is False. Interrupt returns the
    results so far. The other arguments are those of `pg.bench` and `pg.sweep`.
    """
    try:
        if not isinstance(kernel, Kernel):
            raise LaunchError(
                f"tune takes a kernel, not a value of type {type(kernel).__name__}",
                "pass it with no grid: pg.tune(k, x, y, space={...}, grid=...)",
            )
        points, template = spaces.points_of(space, "space"), LaunchTemplate(kernel, grid, block)
        template.validate(points[0], args, kwargs)
        tasks.require_executor(executor)
        if executor is None:
            require_real_target(kernel)
        settings = Settings(seconds, reference, tolerance, flops, nbytes)
        whole = _Batch(template, points, args, kwargs, settings)
        # Where an executor will run is not known in advance, so nothing can be recalled for it.
        if remember and executor is None and (known := _recall(whole)):
            return known
        title = f"tune {kernel.__name__}"
        result = _search(whole, executor, progress_bars.start(title, len(points), progress))
        _remember(whole, result)
        return result
    except Error as error:
        error.drop_frames()
        raise


@dataclass(frozen=True)
class _Batch:
    """Some points of the space, whose candidates are compiled and timed together."""

    template: LaunchTemplate
    points: Sequence[Point]
    args: tuple[object, ...]
    kwargs: Point
    settings: Settings

    def subset(self, numbers: Sequence[int]) -> _Batch:
        return replace(self, points=[self.points[k] for k in numbers])

    def candidates(self) -> list[Candidate]:
        return [self.template.candidate(point, self.args, self.kwargs) for point in self.points]

    def runner(self, candidates: Sequence[Candidate]) -> Runner:
        settings = self.settings
        if callable(settings.reference):  # It is not given the arguments that are being tuned.
            reference = Candidate("the reference", settings.reference, self.args, self.kwargs)
            settings = replace(settings, reference=reference)
        return Runner(candidates, settings, lenient=True)

    def run(self, found: list[Finding], exclusive: tasks.Exclusive) -> None:
        candidates, vote = self.candidates(), MajorityVote(self.settings.tolerance)
        results: dict[Candidate, Outcome] = {}
        configurations.compile_all(candidates)
        with self.runner(candidates) as runner:
            runner.check(
                lambda each, outcome: results.update({each: vote.group_of(outcome)}),
                zero_outputs=self.settings.reference is None,
            )
            try:
                with exclusive():
                    runner.sample()
            finally:
                if len(timings := runner.timings()) == len(candidates):
                    found += map(Finding, timings, map(results.get, candidates))

    def failed(self, reason: str) -> list[Finding]:
        name, labels = self.template.kernel.__name__, map(spaces.labels_of, self.points)
        failure = Timing(name, (), error=reason, role="candidate")
        return [Finding(replace(failure, parameters=each)) for each in labels]


def _search(whole: _Batch, executor: Executor | None, bar: progress_bars.Progress) -> Tuning:
    size = _BATCH_SIZE if executor is None else _REMOTE_BATCH_SIZE
    vote = MajorityVote(whole.settings.tolerance)
    numbers = range(len(whole.points))
    groups = [numbers[start : start + size] for start in numbers[::size]]
    found: dict[int, Finding] = {}

    def so_far(finalists: Sequence[int] = (), interrupted: bool = False) -> Tuning:
        order = sorted(found)
        timings = dict(zip(order, vote.verdicts([found[k] for k in order]), strict=True))
        timings |= {k: replace(timings[k], role="finalist") for k in finalists}
        winners: dict[str, int] = {}
        for k in _ranked({k: timings[k] for k in finalists or order}):
            winners.setdefault(timings[k].hardware, k)
        timings |= {k: replace(timings[k], role="winner") for k in winners.values()}
        points = [whole.points[k] for k in order]
        return Tuning(tuple(timings.values()), interrupted, False, whole.template, points)

    def deliver(group: Sequence[int], findings: list[Finding]) -> None:
        for k, (timing, outcome) in zip(group, findings, strict=False):
            found[k] = Finding(timing, outcome and vote.group_of(outcome))
        bar.update(len(found), so_far)

    batches = list(map(whole.subset, groups))
    result = None
    try:
        ended = tasks.run_all(batches, executor, lambda k, f: deliver(groups[k], f))
        finalists: list[int] = []
        if ended and executor is None and len(batches) > 1:
            # The machine may have slowed between batches, so the fastest are timed together.
            finalists = _ranked(dict(enumerate(so_far().timings)))[:_FINALISTS]
            final = whole.subset(finalists)
            ended = tasks.run_all([final], None, lambda _, f: deliver(finalists, f))
        result = so_far(finalists, interrupted=not ended)
    finally:
        bar.finish(result)
    return result


def _ranked(timings: Mapping[int, Timing]) -> list[int]:
    """The indices of the timings that have samples, fastest first."""
    return sorted((k for k in timings if timings[k].samples), key=lambda k: timings[k].median)


def _remember(whole: _Batch, result: Tuning) -> None:
    """Stores a search, if it ran to its end and on one device."""
    devices = {each.hardware for each in result.timings}  # A lost batch has the device "".
    if len(devices) == 1 and result.winners and not result.interrupted:
        result_cache.store("tuning", _key(whole, devices.pop()), result.timings)


def _key(whole: _Batch, device: str) -> list[object]:
    given = whole.settings
    how = given.reference is None, given.tolerance, given.flops, given.nbytes, given.seconds
    return [device, configurations.identity_of(whole.candidates()), *how]


def _recall(whole: _Batch) -> Tuning | None:
    """The stored result of this same search, if there is one and its winner is still right."""
    device = whole.template.kernel.current_target().hardware_name()
    timings = result_cache.load("tuning", _key(whole, device))
    known = Tuning(tuple(timings), False, True, whole.template, whole.points)
    if len(timings) != len(whole.points) or not known.winners:
        return None
    # The data and the reference may be new, so the winner has to pass its checks again.
    winner = whole.template.candidate(known.best, whole.args, whole.kwargs)
    with whole.runner([winner]) as runner:
        runner.check()
    return None if winner.error else known
