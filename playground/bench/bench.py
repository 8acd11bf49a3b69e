"""`pg.bench`: times a launch or any callable, beside baselines."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from playground import interrupts
from playground.bench import history
from playground.bench.benchmark import Benchmark
from playground.bench.candidates import Candidate, name_of, parameters_of, require_timeable
from playground.bench.report import TOO_NOISY
from playground.bench.results import Timing
from playground.bench.runner import Runner, Settings, noting_differences
from playground.errors import Error, LaunchError
from playground.runtime.kernel import Launch

SECONDS = 0.25
SETTING_NAMES = [each.name for each in fields(Settings)]


def bench(
    subject: Callable[..., object],
    /,
    *args: object,
    baselines: Mapping[str, Callable[..., object]] | None = None,
    **kwargs: Any,
) -> Benchmark:
    """Time `subject(*args, **kwargs)`, where `subject` is `k[grid, block]` or any callable.

    A kernel first runs once with its checks, so a mistake raises its error and is not timed. Each
    of `baselines`, such as {"NumPy": function}, is called with the same arguments and timed
    alternately with the subject. Arrays are left as they were.

    These keywords are bench's own, unless the subject takes them:

    reference: a function of the same arguments, or an array. A result unlike it is an error.
    tolerance: the relative error allowed. The default depends on the dtypes.
    flops, nbytes: the work of one call, in place of what is counted.
    seconds: the most time to spend on each candidate's samples. The default is 0.25.
    """
    taken = parameters_of(subject)
    named = [name for name in SETTING_NAMES if name in kwargs and name not in taken]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    keywords = {} if takes_all else {name: kwargs.pop(name) for name in named}
    own = Candidate(name_of(subject), subject, args, kwargs)
    if takes_all and named:
        own.notes.append(
            f"{own.name} takes any keyword, so it was given {', '.join(named)}. To keep that for "
            "bench, time a lambda that calls it."
        )
    try:
        return compare(own, baselines_for(own, baselines), keywords)
    except Error as error:
        error.drop_frames()
        raise
    except TypeError as error:
        for note in own.notes:
            error.add_note(note)
        raise


def baselines_for(subject: Candidate, baselines: object) -> list[Candidate]:
    if not isinstance(baselines, Mapping | None):
        raise LaunchError(
            f"`baselines` is a {type(baselines).__name__}, and bench needs a name for each",
            'pass a dict, such as baselines={"NumPy": function}',
        )
    return [
        subject.with_same_arguments(str(name), each, "baseline")
        for name, each in (baselines or {}).items()
    ]


def compare(subject: Candidate, baselines: list[Candidate], keywords: dict[str, Any]) -> Benchmark:
    """Checks and times them. A launch is timed twice: without its checks, and with them."""
    settings = Settings(**{"seconds": SECONDS} | keywords)
    for each in (subject, *baselines):
        require_timeable(each.subject)
    candidates = [subject, *baselines]
    if isinstance(subject.subject, Launch):
        candidates.insert(1, replace(subject, name="with checks", role="checked", checked=True))
    with Runner(candidates, settings, lenient=False) as runner:
        runner.check(noting_differences(settings) if baselines else None)
        try:
            runner.sample()
        except KeyboardInterrupt as interrupt:
            if len(timings := runner.timings()) == len(candidates):
                interrupts.note(interrupt, f"The timings so far:\n{_result(subject, timings)!r}")
            raise
    return _result(subject, runner.timings())


def _result(subject: Candidate, timings: Sequence[Timing]) -> Benchmark:
    notes = [note for each in timings for note in each.notes]
    if noisy := [each.name for each in timings if each.noisy and each.role != "checked"]:
        notes.append(f"The times of {', '.join(noisy)} are {TOO_NOISY}")
    history.record(subject, timings[0])
    return Benchmark._from_rows([replace(timings[0], notes=tuple(notes)), *timings[1:]])
