"""Checks some candidates, and then times them, interleaved, until their medians are stable."""

from __future__ import annotations

import contextlib
import io
import math
import numbers
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from playground.backends.deferred import synchronize
from playground.bench import candidates, counting, outcomes
from playground.bench.candidates import Candidate
from playground.bench.outcomes import Outcome
from playground.bench.results import Timing, Work
from playground.bench.snapshots import SavedArray, Snapshot
from playground.errors import Error, LaunchError, ResultError
from playground.runtime.kernel import Kernel, Launch

Inspector = Callable[[Candidate, Outcome], None]

_FEWEST_RUNS, _USUAL_RUNS, _MOST_RUNS = 3, 15, 500
_STABLE = 0.01  # The uncertainty of a median that needs no more samples.


@dataclass(frozen=True)
class Settings:
    """How to check and measure: the keywords that bench, sweep and tune share (docs/bench.md)."""

    seconds: float
    reference: object = None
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
        if isinstance(reference, Candidate):  # A function that is already bound to its arguments.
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
    """Runs candidates that do one job: call `check`, then `sample`, and then read `timings`.

    Use it in a `with` statement, which restores the user's arrays at its end. If `lenient`, a
    candidate that fails keeps its error and drops out. Otherwise the error is raised.
    """

    def __init__(self, candidates: Sequence[Candidate], settings: Settings, lenient: bool) -> None:
        self.candidates, self._settings, self._lenient = candidates, settings, lenient
        self._snapshot = Snapshot()
        self._zeroed: dict[SavedArray, np.ndarray] = {}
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
    def _catching_failure(self, candidate: Candidate) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._lenient:
                raise
            candidate.error = candidates.reason_for(error)
            with contextlib.suppress(Error):
                synchronize()

    def check(self, inspect: Inspector | None = None, zero_outputs: bool = False) -> None:
        """Runs each candidate once, and compares its outcome with the reference's.

        A wrong result is a failure, except that a baseline only gets a note. If there is no
        reference, each outcome goes to `inspect`.

        An output that still holds the right answer from an earlier run would hide a kernel that
        does not write it. So outputs are zeroed if they match the reference, or if `zero_outputs`.
        """
        for each in self._running():
            with self._catching_failure(each):
                candidates.require_timeable(each.subject)
                each.prepare(self._snapshot)
        if zero_outputs:
            self._zero_outputs()
        expected = self._expected()
        for each in self._running():
            if each.checked:  # The same launch is also here unchecked, and has had this run.
                continue
            with self._catching_failure(each):
                outcome = self._run_first(each, count=True)
                if expected:
                    self._judge(each, outcome, expected)
                elif inspect:
                    inspect(each, outcome)

    def _zero_outputs(self) -> None:
        self._zeroed |= {each: np.zeros_like(each.original) for each in self._pure_outputs()}

    def _pure_outputs(self) -> set[SavedArray]:
        """The arrays that some launch writes and no launch reads."""
        launches = [each for each in self._running() if isinstance(each.subject, Launch)]
        read = {k for each in launches for k in each.saved if k not in each.pure_outputs}
        return {k for each in launches for k in each.pure_outputs} - read

    def _run_first(self, candidate: Candidate, count: bool) -> Outcome:
        before = {each: self._zeroed.get(each, each.original) for each in candidate.saved}
        for each, elements in self._zeroed.items():
            each.write(elements)
        # All do one job, so its work is counted only once, and not at all if the user gave it.
        flops, nbytes = self._settings.flops, self._settings.nbytes
        count = count and self._counted is None and None in (flops, nbytes)
        try:
            outcome = candidate.run_first(before, count)
        finally:
            for each in (*candidate.written, *self._zeroed):
                each.restore()
        if count and (work := counting.total(candidate.launches)) != Work():
            flops = work.flops if flops is None else flops
            nbytes = work.nbytes if nbytes is None else nbytes
            self._work, self._counted = replace(work, flops=flops, nbytes=nbytes), candidate
        return outcome

    def _expected(self) -> Outcome | None:
        if self._settings.reference is None or not (running := self._running()):
            return None
        expected, outputs = self._run_reference(running[0]), self._pure_outputs()
        unwritten = Outcome([], {each.name: each.original for each in outputs})
        if outputs and not outcomes.disagreement(unwritten, expected, self._settings.tolerance):
            self._zero_outputs()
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
            if self._zeroed:
                problem += "\nThe output held the answer already, so it was zeroed for this check."
            raise ResultError(
                f"{candidate.name} does not match the reference: {problem}",
                "mend it, or pass a larger tolerance= if the difference is only rounding",
            )

    def sample(self) -> None:
        """Times the candidates in rounds, so that a busy spell of the machine slows all alike."""
        # The checks passed only for the user's inputs: a kernel that is run on its own output may
        # index out of bounds. So the arrays that are both read and written are restored each time.
        dirty = {k for each in self._running() for k in each.written} - self._pure_outputs()
        budget, shuffle = self._settings.seconds, random.Random(0).shuffle

        def run_once(candidate: Candidate) -> float:
            began = candidates.clock()
            with self._catching_failure(candidate):
                for each in dirty:
                    each.restore()
                candidate.samples.append(candidate.time_once())
            return candidates.clock() - began

        with contextlib.redirect_stdout(_Discard()):  # The first runs have printed it all.
            for each in self._running():  # Compiles the unchecked build, and warms the caches.
                spent = 0.0
                for _ in range(_USUAL_RUNS):
                    spent += run_once(each)
                    each.samples.clear()
                    if each.error or spent >= budget / 10:
                        break
            while next_round := self._next_round():
                shuffle(next_round)  # A run affects the caches for the next one, so vary the order.
                for each in next_round:
                    each.spent += run_once(each)

    def _next_round(self) -> list[Candidate]:
        """The next round: all that have time left, unless every median is already stable."""
        budget = self._settings.seconds

        def has_too_few(each: Candidate) -> bool:
            runs = len(each.samples)
            return runs < _FEWEST_RUNS or (runs < _USUAL_RUNS and each.spent < 4 * budget)

        def is_settled(each: Candidate) -> bool:
            timing = Timing("", tuple(each.samples))
            return each.spent >= budget / 5 and timing.uncertainty <= _STABLE

        eligible = [
            each
            for each in self._running()
            if has_too_few(each) or (each.spent < budget and len(each.samples) < _MOST_RUNS)
        ]
        # The statistics take longer than a small call, and would push it out of the caches.
        if eligible and len(eligible[0].samples) % _USUAL_RUNS:
            return eligible
        is_done = all(not has_too_few(each) and is_settled(each) for each in eligible)
        return [] if is_done else eligible

    def timings(self) -> list[Timing]:
        """A timing for each candidate that failed or has enough samples, with the job's work."""
        shared = replace(self._work, requested_bytes=None)
        return [
            each.timing(self._work if each is self._counted else shared)
            for each in self.candidates
            if each.error or len(each.samples) >= _FEWEST_RUNS
        ]


def noting_differences(settings: Settings) -> Inspector:
    """Notes a candidate whose result differs from the first's. That may be on purpose."""
    first: list[tuple[str, Outcome]] = []

    def inspect(candidate: Candidate, outcome: Outcome) -> None:
        if not first:
            first.append((candidate.name, outcome))
        elif outcome.returned or outcome.written:
            name, own = first[0]
            if problem := outcomes.disagreement(own, outcome, settings.tolerance):
                candidate.notes.append(f"{name} disagrees with {candidate.name}: {problem}.")

    return inspect
