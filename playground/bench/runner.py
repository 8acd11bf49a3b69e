"""Checks some candidates, and then times them in turns until their medians hold still."""

from __future__ import annotations

import contextlib
import io
import math
import numbers
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from playground.bench import candidates, counting, outcomes
from playground.bench.candidates import Candidate
from playground.bench.outcomes import Outcome
from playground.bench.results import Timing, Work
from playground.bench.snapshots import NDArray, SavedArray, Snapshot
from playground.errors import Error, LaunchError, ResultError
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.pending import synchronize

Inspector = Callable[[Candidate, Outcome], None]

FEWEST_RUNS, _USUAL_RUNS, _MOST_RUNS = 3, 15, 500
_STABLE = 0.01  # The uncertainty of a median that needs no more samples.


@dataclass(frozen=True)
class Settings:
    """What bench, sweep and tune are told about how to measure. docs/bench.md has each."""

    seconds: float
    reference: Any = None
    tolerance: float | None = None
    flops: float | None = None
    nbytes: float | None = None

    def __post_init__(self) -> None:
        for name in ("seconds", "tolerance", "flops", "nbytes"):
            value = getattr(self, name)
            if value is None and name != "seconds":
                continue
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise LaunchError(f"`{name}` is {value!r:.40}", "pass a number, 0 or more")
            object.__setattr__(self, name, np.asarray(value).item())
        reference = self.reference
        if isinstance(reference, Candidate):  # It has arguments of its own.
            return
        if isinstance(reference, Kernel):
            raise LaunchError("`reference` is a kernel", "give it a grid, as in k[blocks, threads]")
        if not (reference is None or callable(reference) or outcomes.results_in(reference)):
            raise LaunchError(
                f"`reference` is a {type(reference).__name__} that holds no array",
                "pass a function of the same arguments, or the array that is expected",
            )


class _Discard(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class Runner:
    """Use it in a `with` statement, at whose end the user's arrays are as they were.

    If `lenient`, a candidate that fails drops out with its reason. Otherwise the error is raised.
    """

    def __init__(self, candidates: Sequence[Candidate], settings: Settings, lenient: bool) -> None:
        self.candidates, self._settings, self._lenient = candidates, settings, lenient
        self._snapshot = Snapshot()
        self._cleared: dict[SavedArray, NDArray] = {}
        self._work = Work(settings.flops, settings.nbytes)
        self._counted: Candidate | None = None

    def __enter__(self) -> Runner:
        synchronize()  # An error from an earlier launch is not a candidate's.
        return self

    def __exit__(self, *_: object) -> None:
        self._snapshot.__exit__()

    def _running(self) -> list[Candidate]:
        return [each for each in self.candidates if not each.error]

    @contextlib.contextmanager
    def _blaming(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._lenient:
                raise
            candidate.error = candidates.reason_for(error)
            with contextlib.suppress(Error):
                synchronize()

    def check(self, inspect: Inspector | None = None, clear: bool = False) -> None:
        """Run each once. With a reference, a wrong result is a failure, or a baseline's note.
        With none, each outcome goes to `inspect`.

        An output that still holds the right answer from an earlier run would hide a kernel that
        does not write it. It is cleared for these runs if the reference shows that, or if `clear`.
        """
        for each in self._running():
            with self._blaming(each):
                candidates.require_timeable(each.subject)
                each.prepare(self._snapshot)
        if clear:
            self._clear_outputs()
        expected = self._expected()
        for each in self._running():
            if each.checked:  # Its unchecked twin has had this very run.
                continue
            with self._blaming(each):
                outcome = self._run_first(each, count=True)
                if expected:
                    self._judge(each, outcome, expected)
                elif inspect:
                    inspect(each, outcome)

    def _clear_outputs(self) -> None:
        for each in self._unread():
            self._cleared[each] = np.zeros_like(each.original)

    def _unread(self) -> set[SavedArray]:
        """The arrays that every launch that has them writes without reading."""
        launches = [each for each in self._running() if isinstance(each.subject, Launch)]
        read = {k for each in launches for k in each.saved if k not in each.pure_outputs}
        return {k for each in launches for k in each.pure_outputs} - read

    def _run_first(self, candidate: Candidate, count: bool) -> Outcome:
        before = {each: self._cleared.get(each, each.original) for each in candidate.saved}
        for each, elements in self._cleared.items():
            each.set(elements)
        count &= self._counted is None and None in (self._settings.flops, self._settings.nbytes)
        try:
            outcome = candidate.run_first(before, count)
        finally:
            for each in (*candidate.written, *self._cleared):
                each.set(each.original)
        if count and (work := counting.total(candidate.launches)) != Work():
            given = {name: getattr(self._settings, name) for name in ("flops", "nbytes")}
            self._work = replace(work, **{k: v for k, v in given.items() if v is not None})
            self._counted = candidate
        return outcome

    def _expected(self) -> Outcome | None:
        if self._settings.reference is None or not (running := self._running()):
            return None
        expected, outputs = self._run_reference(running[0]), self._unread()
        idle = Outcome([], {each.name: each.original for each in outputs})
        if outputs and not outcomes.disagreement(idle, expected, self._settings.tolerance):
            self._clear_outputs()
            expected = self._run_reference(running[0])
        return expected

    def _run_reference(self, first: Candidate) -> Outcome:
        reference = self._settings.reference
        if isinstance(reference, Candidate):
            expected = reference
        elif callable(reference):
            expected = first.with_same_arguments("the reference", reference)
        else:
            return Outcome(outcomes.results_in(reference))
        expected.prepare(self._snapshot)
        return self._run_first(expected, count=False)

    def _judge(self, candidate: Candidate, outcome: Outcome, expected: Outcome) -> None:
        problem = outcomes.disagreement(outcome, expected, self._settings.tolerance)
        if problem and candidate.role == "baseline":
            candidate.notes.append(f"{candidate.name} does not match the reference: {problem}.")
        elif problem:
            cleared = "\nThe output held the answer already, so it was zeroed for this check."
            raise ResultError(
                f"{candidate.name} does not match the reference: {problem}"
                + cleared * bool(self._cleared),
                "mend it, or pass a larger tolerance= if the difference is only rounding",
            )

    def sample(self) -> None:
        """Take turns, so that a busy spell or a change of clock speed falls on all alike."""
        # The checked run vouched for these very inputs, and for no others: a kernel that is run on
        # its own output may index out of bounds. So every run starts from the user's data.
        dirty = {k for each in self._running() for k in each.written} - self._unread()
        budget, shuffle = self._settings.seconds, random.Random(0).shuffle

        def turn(candidate: Candidate) -> float:
            began = candidates.clock()
            with self._blaming(candidate):
                for each in dirty:
                    each.set(each.original)
                candidate.samples.append(candidate.time_once())
            return candidates.clock() - began

        with contextlib.redirect_stdout(_Discard()):  # The first runs have printed it all.
            for each in self._running():  # Compiles the unchecked build, and warms the caches.
                spent = 0.0
                for _ in range(_USUAL_RUNS):
                    spent += turn(each)
                    each.samples.clear()
                    if each.error or spent >= budget / 10:
                        break
            while waiting := self._waiting():
                shuffle(waiting)  # Each run leaves its mark on the next, so vary who follows whom.
                for each in waiting:
                    each.spent += turn(each)

    def _waiting(self) -> list[Candidate]:
        """While any has too few samples or an uncertain median, all that have time left go on."""
        budget = self._settings.seconds

        def needs(each: Candidate) -> bool:
            runs = len(each.samples)
            return runs < FEWEST_RUNS or (runs < _USUAL_RUNS and each.spent < 4 * budget)

        def is_settled(each: Candidate) -> bool:
            timing = Timing("", tuple(each.samples))
            return each.spent >= budget / 5 and timing.uncertainty <= _STABLE

        able = [
            each
            for each in self._running()
            if needs(each) or (each.spent < budget and len(each.samples) < _MOST_RUNS)
        ]
        # The statistics take longer than a small call, and would push it out of the caches.
        if able and len(able[0].samples) % _USUAL_RUNS:
            return able
        return able if any(needs(each) or not is_settled(each) for each in able) else []

    def timings(self) -> list[Timing]:
        """Those that failed or have enough samples. All do one job, so all get its counts."""
        shared = replace(self._work, requested_bytes=None)
        return [
            each.timing(self._work if each is self._counted else shared)
            for each in self.candidates
            if each.error or len(each.samples) >= FEWEST_RUNS
        ]


def noting_differences(settings: Settings) -> Inspector:
    """With no reference, candidates may do different jobs on purpose, so this is no error."""
    first: list[tuple[str, Outcome]] = []

    def inspect(candidate: Candidate, outcome: Outcome) -> None:
        if not first:
            first.append((candidate.name, outcome))
        elif outcome.returned or outcome.written:
            name, own = first[0]
            if problem := outcomes.disagreement(own, outcome, settings.tolerance):
                candidate.notes.append(f"{name} disagrees with {candidate.name}: {problem}.")

    return inspect
