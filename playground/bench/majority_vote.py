"""With no reference, a tuning takes the result that most candidates give to be the right one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from playground.bench import outcomes
from playground.bench.outcomes import Outcome
from playground.bench.results import Timing, Work


class Finding(NamedTuple):
    """What was learned of one candidate. It has an `outcome` only if there is no reference."""

    timing: Timing
    outcome: Outcome | None = None


class MajorityVote:
    """Groups outcomes that agree. It keeps only the first of each group, to save memory."""

    def __init__(self, tolerance: float | None) -> None:
        self._groups: list[Outcome] = []
        self._tolerance = tolerance

    def group_of(self, outcome: Outcome) -> Outcome:
        """The outcome that stands for this one's group."""
        if any(outcome is group for group in self._groups):
            return outcome
        for group in self._groups:
            if not outcomes.disagreement(outcome, group, self._tolerance):
                return group
        # Keep only the dtypes of the inputs, since those set the tolerance.
        inputs = {name: array.flat[:0] for name, array in outcome.untouched.items()}
        self._groups.append(replace(outcome, untouched=inputs))
        return self._groups[-1]

    def verdicts(self, findings: Sequence[Finding]) -> list[Timing]:
        """The timings, with those outside the largest group as failures. After a tie, all fail."""

        def votes(group: Outcome) -> int:
            return sum(each.outcome is group and not each.timing.error for each in findings)

        ranking = sorted(filter(votes, self._groups), key=votes, reverse=True)
        if len(ranking) < 2:
            return [each.timing for each in findings]
        tied, errors = votes(ranking[0]) == votes(ranking[1]), {}
        for group in ranking if tied else ranking[1:]:
            rival = ranking[1] if group is ranking[0] else ranking[0]
            problem = outcomes.disagreement(group, rival, self._tolerance)
            whom = "others, and no result has the most votes" if tied else "most candidates"
            errors[id(group)] = (
                f"ResultError: it disagrees with {whom}: {problem}\n"
                "Fix: pass reference= to say which result is right"
            )
        return [
            replace(timing, samples=(), work=Work(), notes=(), error=errors[id(outcome)])
            if id(outcome) in errors and not timing.error
            else timing
            for timing, outcome in findings
        ]
