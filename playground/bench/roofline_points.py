"""Finds the points of a roofline in the results that it is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from playground.bench.benchmark import Benchmark
from playground.bench.estimate.results import Estimate
from playground.bench.report import INTERRUPTED, Table
from playground.bench.results import Timing, Work
from playground.bench.tuning import Tuning
from playground.errors import LaunchError


def gather(results: Sequence[object], traffic: str, gpu: str) -> tuple[list[Timing], list[Timing]]:
    """The timings that can be placed, and the others, each of which has the reason as its note.

    A point's role is `traffic`, which says which of its bytes count. If there is a `gpu`, only
    the estimates for it are taken.
    """
    timings = list(_timings_in(results))
    if not timings:
        raise LaunchError("roofline has no timing to place", "pass what pg.bench returns")
    if len({each.estimated for each in timings}) > 1:
        raise LaunchError(
            "a roofline cannot hold both estimates and measurements", "make one for each"
        )
    if gpu and not (timings := [each for each in timings if each.gpu == gpu]):
        raise LaunchError(
            f"none of these times is an estimate for the {gpu}",
            f'leave out gpu=, or pass a launch: pg.roofline(k[blocks, threads], x, y, gpu="{gpu}")',
        )
    # A baseline may be NumPy beside a kernel on a GPU, so it does not decide the device.
    timed = [each for each in timings if each.samples]
    subjects = [each for each in timed if each.role != "baseline"] or timed
    counted = [each for each in subjects if not _obstacle(each, traffic)] or subjects
    devices = sorted({each.hardware for each in counted})
    if len(devices) > 1:
        raise LaunchError(
            f"a roofline is for one device, and these times are from {' and '.join(devices)}",
            f'choose one, as in gpu="{counted[0].gpu}"'
            if counted[0].estimated
            else "make one for each, from a result's by_device()",
        )
    points, left_out = [], []
    for each in timings:
        if each.samples and each.hardware not in devices:
            obstacle: str | None = "it was timed on another device"
        else:
            obstacle = _obstacle(each, traffic)
        if obstacle:
            left_out.append(replace(each, role="left out", notes=(obstacle,), source=""))
        else:
            points.append(replace(each, role=traffic, source=""))
    if not points:
        first = next((each for each in left_out if each.samples), left_out[0])
        raise LaunchError(
            f"{first._label()} cannot be placed on a roofline, because {first.notes[0]}",
            _advice(first, traffic),
        )
    return points, left_out


def _obstacle(timing: Timing, traffic: str) -> str | None:
    """Why a timing has no place on a roofline, if it has none."""
    work = timing.work
    if not timing.samples:
        return "it has no right result"
    if work.flops is None or work.nbytes is None:
        return "it has no count of flops and bytes"
    nbytes = work.nbytes if traffic == "compulsory" else work.requested_bytes
    if nbytes is None:
        return "its loads and stores were not counted"
    return None if nbytes else "it moves no bytes"


def _advice(timing: Timing, traffic: str) -> str:
    if not timing.samples:
        return "see the result's `failures`"
    if traffic == "requested":
        return 'time a kernel of ours without flops= and nbytes=, or pass traffic="compulsory"'
    return "time it with flops= and nbytes=, or as a baseline of a kernel that does its job"


def _timings_in(result: object) -> Iterator[Timing]:
    """The timings of a result, or of a dict or a list of results."""
    if isinstance(result, Mapping):
        for label, each in result.items():
            yield from _labelled(list(_timings_in(each)), str(label))
    elif isinstance(result, list | tuple):
        for each in result:
            yield from _timings_in(each)
    elif isinstance(result, Benchmark):
        yield from (each for each in result._rows() if each.role != "checked")
    elif isinstance(result, Table):
        for each in _winners_of(result) if isinstance(result, Tuning) else result.timings:
            version = {k: v for k, v in each.parameters.items() if k == "version" and each.source}
            notes = (INTERRUPTED, *each.notes) if result.interrupted else each.notes
            yield replace(each, parameters=version or each.parameters, notes=notes)
    elif isinstance(result, Estimate):
        yield result.timing()
    elif isinstance(result, Timing):
        yield result
    else:
        raise LaunchError(
            f"roofline takes what has been timed, not a value of type {type(result).__name__}",
            "time it first: pg.roofline(pg.bench(k[blocks, threads], x, y))",
        )


def _winners_of(tuning: Tuning) -> list[Timing]:
    """If no candidate won, a failure stands for the tuning."""
    if tuning.winners:
        return list(tuning.winners.values())
    return [
        replace(each, samples=(), parameters={}, work=Work(), error="no candidate won")
        for each in tuning.timings[:1]
    ]


def _labelled(timings: Sequence[Timing], label: str) -> Iterator[Timing]:
    """The label replaces the name. Among several kernels, each keeps its name after the label."""
    subjects = [each for each in timings if each.role != "baseline"] or timings
    has_several = len({each.name for each in subjects}) > 1
    for each in timings:
        if each not in subjects:
            yield each
        else:
            yield replace(each, name=f"{label}: {each.name}" if has_several else label)
