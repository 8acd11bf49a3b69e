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
from playground.bench.results import Timing, Work, as_keywords
from playground.bench.snapshots import SavedArray, Snapshot
from playground.errors import Error, LaunchError, ResultError
from playground.runtime.kernel import Kernel, Launch

# Is shown each candidate's outcome. It returns one and the same object for outcomes that agree.
Inspector = Callable[[Candidate, Outcome], Outcome]

_FEWEST_RUNS, _USUAL_RUNS, _MOST_RUNS = 3, 15, 500
_STABLE = 0.01  # The uncertainty of a median that needs no more samples.
_ROUGH_SECONDS = 0.05  # A rough timing starts no further run after this long.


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
            number = int(value) if isinstance(value, numbers.Integral) else float(value)
            object.__setattr__(self, name, number)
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

    def with_given_counts(self, work: Work) -> Work:
        """`work`, with the counts that the user gave in place of its own."""
        if self.flops is not None:
            work = replace(work, flops=self.flops)
        if self.nbytes is not None:
            work = replace(work, nbytes=self.nbytes)
        return work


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
        self._expected: Outcome | None = None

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
        """Does `prepare`, and then `check_one` for each candidate."""
        self.prepare(zero_outputs)
        for each in self.candidates:
            self.check_one(each, inspect)

    def prepare(self, zero_outputs: bool) -> None:
        """Saves the arrays, and runs the reference. No candidate is compiled.

        An output that still holds the right answer from an earlier run would hide a kernel that
        does not write it. So outputs are zeroed if they match the reference, or if `zero_outputs`.
        """
        for each in self._running():
            with self._catching_failure(each):
                candidates.require_timeable(each.subject)
                each.prepare(self._snapshot)
        if zero_outputs:
            self._zero_outputs()
        self._expected = self._reference_outcome()

    def check_one(self, candidate: Candidate, inspect: Inspector | None) -> None:
        """Runs a candidate once, counts its work, and compares its outcome with the reference's.

        A wrong result is a failure, except that a baseline only gets a note. If there is no
        reference, the outcome goes to `inspect`.
        """
        # If it is `checked`, the same launch is also here unchecked, and has had this run.
        if candidate.error or candidate.checked:
            return
        with self._catching_failure(candidate):
            count = None in (self._settings.flops, self._settings.nbytes)
            outcome = self._run_first(candidate, count)
            if self._expected:
                self._judge(candidate, outcome, self._expected)
            elif inspect:
                candidate.result = inspect(candidate, outcome)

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
        try:
            return candidate.run_first(before, count)
        finally:
            for each in (*candidate.written, *self._zeroed):
                each.restore()

    def _reference_outcome(self) -> Outcome | None:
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
            candidate.result = outcome
        elif problem:
            if self._zeroed:
                problem += "\nThe output held the answer already, so it was zeroed for this check."
            raise ResultError(
                f"{candidate.name} does not match the reference: {problem}",
                "mend it, or pass a larger tolerance= if the difference is only rounding",
            )

    def _inputs_written_by(self, writers: Sequence[Candidate]) -> set[SavedArray]:
        """The arrays to restore before each run: those that are both read and written.

        The checks passed only for the user's inputs, and a kernel that is run on its own output may
        index out of bounds.
        """
        return {k for each in writers for k in each.written} - self._pure_outputs()

    def _run_once(self, candidate: Candidate, dirty: set[SavedArray]) -> float:
        """Adds a sample to a candidate. It returns how long that took, with the restoring."""
        began = candidates.clock()
        with self._catching_failure(candidate):
            for each in dirty:
                each.restore()
            candidate.samples.append(candidate.time_once())
        return candidates.clock() - began

    def time_roughly(self, candidate: Candidate) -> Timing:
        """A few runs of one candidate on its own, which count for nothing in `sample`."""
        dirty, spent = self._inputs_written_by([candidate]), 0.0
        try:
            with contextlib.redirect_stdout(_Discard()):
                if not candidate.error:
                    self._run_once(candidate, dirty)  # This loads the unchecked build.
                    candidate.samples.clear()
                for _ in range(_FEWEST_RUNS):
                    if not candidate.error and spent < _ROUGH_SECONDS:
                        spent += self._run_once(candidate, dirty)
            return candidate.timing(self.work_of(candidate))
        finally:
            candidate.samples.clear()
            for each in candidate.written:
                each.restore()

    def sample(self, show: Callable[[float], None] | None = None) -> None:
        """Times the candidates in rounds, so that a busy spell of the machine slows all alike.

        Between rounds, `show` is told of each further tenth of the budget that has been spent.
        """
        dirty = self._inputs_written_by(self._running())
        budget, shuffle = self._settings.seconds, random.Random(0).shuffle
        tenths_shown = -1
        with contextlib.redirect_stdout(_Discard()):  # The first runs have printed it all.
            for each in self._running():  # Compiles the unchecked build, and warms the caches.
                spent = 0.0
                for _ in range(_USUAL_RUNS):
                    spent += self._run_once(each, dirty)
                    each.samples.clear()
                    if each.error or spent >= budget / 10:
                        break
            while next_round := self._next_round():
                if show and budget:
                    tenths = min(int(10 * min(each.spent for each in next_round) / budget), 9)
                    if tenths > tenths_shown:
                        show((tenths_shown := tenths) / 10)
                shuffle(next_round)  # A run affects the caches for the next one, so vary the order.
                for each in next_round:
                    each.spent += self._run_once(each, dirty)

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

    def work_of(self, candidate: Candidate) -> Work:
        """The counts that the user gave, and for the rest the candidate's own.

        One that cannot be counted, such as a NumPy function, borrows from the first that gave the
        same result. Requested bytes are never borrowed, since they depend on how the job is done.
        """
        if candidate.checked:
            candidate = next(each for each in self.candidates if each.subject is candidate.subject)
        work = counting.total(candidate.launches)
        for other in self._running():
            if work == Work() and other.result is candidate.result:
                work = replace(counting.total(other.launches), requested_bytes=None)
        return self._settings.with_given_counts(work)

    def timings(self) -> list[Timing]:
        """A timing for each candidate that failed or has enough samples."""
        return [
            each.timing(self.work_of(each))
            for each in self.candidates
            if each.error or len(each.samples) >= _FEWEST_RUNS
        ]


def noting_differences(settings: Settings) -> Inspector:
    """Notes a candidate whose result differs from the first's. That may be on purpose."""
    distinct: list[tuple[str, Outcome]] = []  # Each result, with the first that gave it.

    def differs(a: Outcome, b: Outcome) -> str | None:
        return outcomes.disagreement(a, b, settings.tolerance)

    def inspect(candidate: Candidate, outcome: Outcome) -> Outcome:
        if distinct:
            name, first = distinct[0]
            has_result = outcome.returned or outcome.written
            if not (problem := has_result and differs(first, outcome)):
                return first
            point = f" at {as_keywords(candidate.parameters)}" if candidate.parameters else ""
            candidate.notes.append(f"{name} disagrees with {candidate.name}{point}: {problem}.")
        for _, earlier in distinct:
            # Either of the two may also write scratch arrays, which the other does not.
            if not (differs(earlier, outcome) and differs(outcome, earlier)):
                return earlier
        distinct.append((candidate.name, outcome))
        return outcome

    return inspect
