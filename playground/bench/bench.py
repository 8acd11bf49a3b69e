"""`pg.bench`: times a launch or any callable, beside baselines."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from playground.bench import history
from playground.bench.benchmark import Benchmark
from playground.bench.candidates import Contender, name_of, parameters_of, require_timeable
from playground.bench.report import TOO_NOISY
from playground.bench.results import Timing
from playground.bench.runner import Race, Rules, noting_differences
from playground.errors import Error, LaunchError
from playground.runtime.kernel import Launch

SECONDS = 0.25


def bench(
    subject: Callable[..., Any],
    /,
    *args: Any,
    baselines: Mapping[str, Callable[..., Any]] | None = None,
    **kwargs: Any,
) -> Benchmark:
    """Time `subject(*args, **kwargs)`, where `subject` is `k[grid, block]` or any callable.

    A kernel first runs once with its checks, so a mistake raises its error and is not timed. Each
    of `baselines`, such as {"NumPy": function}, is called with the same arguments and timed in
    turn with the subject. Arrays are left as they were.

    These keywords are bench's own, unless the subject takes them:

    reference: a function of the same arguments, or an array. A result unlike it is an error.
    tolerance: the relative error allowed. The default depends on the dtypes.
    flops, nbytes: the work of one call, in place of what is counted.
    seconds: the most time to spend on each contender's samples. The default is 0.25.
    """
    taken = parameters_of(subject)
    named = [each.name for each in fields(Rules) if each.name in kwargs and each.name not in taken]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    settings = {} if takes_all else {name: kwargs.pop(name) for name in named}
    own = Contender(name_of(subject), subject, args, kwargs)
    if takes_all and named:
        own.notes.append(
            f"{own.name} takes any keyword, so it was given {', '.join(named)}. To keep that for "
            "bench, time a lambda that calls it."
        )
    try:
        return compare(own, baselines_for(own, baselines), Rules(**{"seconds": SECONDS} | settings))
    except Error as error:
        error.drop_frames()
        raise
    except TypeError as error:
        for note in own.notes:
            error.add_note(note)
        raise


def baselines_for(subject: Contender, baselines: Any) -> list[Contender]:
    if not isinstance(baselines, Mapping | None):
        raise LaunchError(
            f"`baselines` is a {type(baselines).__name__}, and bench needs a name for each",
            'pass a dict, such as baselines={"NumPy": function}',
        )
    return [subject.peer(str(name), each, "baseline") for name, each in (baselines or {}).items()]


def compare(subject: Contender, baselines: Sequence[Contender], rules: Rules) -> Benchmark:
    for each in (subject, *baselines):
        require_timeable(each.subject)
    entrants = [subject, *baselines]
    if isinstance(subject.subject, Launch):
        entrants.insert(1, replace(subject, name="with checks", role="checked", checked=True))
    with Race(entrants, rules, lenient=False) as race:
        race.check(noting_differences(rules) if baselines else None)
        try:
            race.sample()
        except KeyboardInterrupt as interrupt:
            if len(timings := race.timings()) == len(entrants):
                interrupt.add_note(f"The timings so far:\n{_result(subject, timings)!r}")
            raise
    return _result(subject, race.timings())


def _result(subject: Contender, timings: Sequence[Timing]) -> Benchmark:
    notes = [note for each in timings for note in each.notes]
    if noisy := [each.name for each in timings if each.noisy and each.role != "checked"]:
        notes.append(f"The times of {', '.join(noisy)} are {TOO_NOISY}")
    history.record(subject, timings[0])
    return Benchmark._of([replace(timings[0], notes=tuple(notes)), *timings[1:]])
