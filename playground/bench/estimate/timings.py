"""Estimates the candidates of a sweep or a tuning, as a `Runner` would time them."""

from __future__ import annotations

from dataclasses import replace

from playground.bench.candidates import Candidate, reason_for
from playground.bench.estimate.launches import estimate_of
from playground.bench.estimate.results import hardware_name
from playground.bench.results import Timing
from playground.bench.runner import Settings
from playground.runtime.observers import Observer
from playground.sim.estimate.gpus import Gpu


class DryRun(Observer):
    """Under this observer, launches do nothing."""

    is_dry_run = True


def estimated(candidate: Candidate, gpu: Gpu, settings: Settings) -> Timing:
    """The candidate's estimate, or a failure with the reason why it has none."""
    name, labels, reason = candidate.name, dict(candidate.parameters), candidate.error
    if not reason:
        try:
            found, _ = estimate_of(name, candidate.subject, candidate.args, candidate.kwargs, gpu)
        except Exception as error:
            reason = reason_for(error)
        else:
            work = settings.with_given_counts(found.work)
            return replace(found.timing(), parameters=labels, role=candidate.role, work=work)
    return failure(Timing(name, (), parameters=labels, error=reason, role=candidate.role), gpu)


def failure(timing: Timing, gpu: Gpu) -> Timing:
    """A failure, marked as that of an estimate for this GPU."""
    return replace(timing, hardware=hardware_name(gpu.name), estimated=True)
