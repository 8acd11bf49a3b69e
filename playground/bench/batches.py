"""A batch is some of a tuning's candidates, which are checked and then timed in turns."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from playground.bench import configurations, spaces, tasks
from playground.bench.candidates import Candidate
from playground.bench.configurations import LaunchTemplate
from playground.bench.majority_vote import Finding, MajorityVote
from playground.bench.results import Timing
from playground.bench.runner import Inspector, Runner, Settings
from playground.bench.spaces import Point

_ROUGH = "Some times are rough: they are of a few runs, not taken in turns with other candidates."


@dataclass(frozen=True)
class Batch:
    """Some points of the space, with all that is needed to measure them on any machine."""

    template: LaunchTemplate
    points: Sequence[Point]
    args: tuple[object, ...]
    kwargs: Point
    settings: Settings

    def subset(self, numbers: Sequence[int]) -> Batch:
        return replace(self, points=[self.points[k] for k in numbers])

    def candidates(self) -> list[Candidate]:
        return [self.template.candidate(point, self.args, self.kwargs) for point in self.points]

    def runner(self, candidates: Sequence[Candidate]) -> Runner:
        settings = self.settings
        if callable(settings.reference):  # It is not given the arguments that are being tuned.
            model = next((each for each in candidates if not each.error), candidates[0])
            untuned = replace(model, kwargs=self.kwargs)
            reference = untuned.with_same_arguments("the reference", settings.reference)
            reference.fix = "give it the kernel's parameters, without those that are in `space`"
            settings = replace(settings, reference=reference)
        return Runner(candidates, settings, lenient=True)

    def run(self, found: list[Finding], exclusive: tasks.Exclusive) -> None:
        """Measures the batch as one task, which finds all of its timings or none."""
        candidates, vote = self.candidates(), MajorityVote(self.settings.tolerance)
        configurations.compile_all(candidates)
        with self.runner(candidates) as runner:
            runner.check(_grouping_by(vote), zero_outputs=self.settings.reference is None)
            _time_in_turns(runner, found.extend, exclusive)

    def run_in_steps(
        self,
        vote: MajorityVote,
        report: Callable[[list[Finding]], None],
        describe: Callable[[str], None],
    ) -> None:
        """Measures the batch here, and reports all of its findings so far after each candidate.

        Each candidate is timed roughly as soon as it has passed its checks, so that there is
        something to show and to keep. Timing them all in turns then replaces those times.
        """
        candidates, at_once = self.candidates(), configurations.candidates_at_once()
        found: list[Finding] = []
        with self.runner(candidates) as runner:
            runner.prepare(zero_outputs=self.settings.reference is None)
            for number, each in enumerate(candidates):
                # Only as many as fill the cores, since nothing may compile while a kernel is timed.
                if number % at_once == 0:
                    configurations.compile_all(candidates[number : number + at_once])
                runner.check_one(each, _grouping_by(vote))
                timing = runner.time_roughly(each)
                if timing.samples:
                    timing = replace(timing, notes=(*timing.notes, _ROUGH))
                found.append(Finding(timing, each.result))
                report(found)

            def show(share: float) -> None:
                describe(f"timing them in turns, {share:.0%}")

            _time_in_turns(runner, report, contextlib.nullcontext, show)

    def failed(self, reason: str) -> list[Finding]:
        name, labels = self.template.kernel.__name__, map(spaces.labels_of, self.points)
        failure = Timing(name, (), error=reason, role="candidate")
        return [Finding(replace(failure, parameters=each)) for each in labels]


def _grouping_by(vote: MajorityVote) -> Inspector:
    return lambda _, outcome: vote.group_of(outcome)


def _time_in_turns(
    runner: Runner,
    report: Callable[[list[Finding]], None],
    exclusive: tasks.Exclusive,
    show: Callable[[float], None] | None = None,
) -> None:
    """Reports the findings even after Interrupt, if every candidate has had enough turns."""
    try:
        with exclusive():
            runner.sample(show)
    finally:
        timings, results = runner.timings(), [each.result for each in runner.candidates]
        if len(timings) == len(results):
            report(list(map(Finding, timings, results)))
