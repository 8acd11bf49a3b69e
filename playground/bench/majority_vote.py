"""With no reference, a tuning takes the result that most candidates give to be the right one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from playground.bench import outcomes
from playground.bench.outcomes import Outcome
from playground.bench.results import Timing


class Finding(NamedTuple):
    timing: Timing
    outcome: Outcome | None = None  # Only if there is no reference.


class MajorityVote:
    """Keeps one outcome of each kind, so that memory does not grow with the candidates."""

    def __init__(self, tolerance: float | None) -> None:
        self._kinds: list[Outcome] = []
        self._tolerance = tolerance

    def first_like(self, outcome: Outcome) -> Outcome:
        for kind in self._kinds:
            if not outcomes.disagreement(outcome, kind, self._tolerance):
                return kind
        # Of the inputs only the dtypes matter, which set the tolerance.
        inputs = {name: array.flat[:0] for name, array in outcome.untouched.items()}
        self._kinds.append(replace(outcome, untouched=inputs))
        return self._kinds[-1]

    def verdicts(self, findings: Sequence[Finding]) -> list[Timing]:
        """The timings, with the outvoted as failures. A tie leaves no way to tell, so all fail."""

        def votes(kind: Outcome) -> int:
            return sum(each.outcome is kind and not each.timing.error for each in findings)

        ranking = sorted(filter(votes, self._kinds), key=votes, reverse=True)
        if len(ranking) < 2:
            return [each.timing for each in findings]
        tied, errors = votes(ranking[0]) == votes(ranking[1]), {}
        for kind in ranking if tied else ranking[1:]:
            problem = outcomes.disagreement(kind, ranking[kind is ranking[0]], self._tolerance)
            whom = "others, and no result has the most votes" if tied else "most candidates"
            errors[id(kind)] = (
                f"ResultError: it disagrees with {whom}: {problem}\n"
                "Fix: pass reference= to say which result is right"
            )
        return [
            replace(timing, samples=(), error=errors[id(outcome)])
            if id(outcome) in errors and not timing.error
            else timing
            for timing, outcome in findings
        ]
