"""Launches on the sim target."""

from __future__ import annotations

import functools
import math
import operator
import os
from dataclasses import dataclass
from typing import Any

from playground.errors import KernelError, LaunchError
from playground.frontend.trace import Trace
from playground.targets import deferred
from playground.targets.abi import Deliver, Job
from playground.targets.build import Build
from playground.targets.sim.program import Program
from playground.targets.sim.simulation import Code, Simulation
from playground.targets.status import Report

_BUDGET_VARIABLE = "PLAYGROUND_MAX_STEPS"


def step_budget(given: Any = None) -> int | None:
    """The steps that one thread may take: as given, else from the environment, else any number."""
    name = "max_steps"
    if given is None:
        name, given = _BUDGET_VARIABLE, os.environ.get(_BUDGET_VARIABLE)
        if not given:
            return None
    try:
        budget = int(given) if name == _BUDGET_VARIABLE else operator.index(given)
    except (TypeError, ValueError):
        budget = 0
    if budget < 1:
        raise LaunchError(f"{name} is {given!r}", "give a whole number of steps, 1 or more")
    return budget


@dataclass(frozen=True)
class SimExecutable:
    code: Code
    deliver: Deliver

    def launch(self, job: Job) -> None:
        simulation, deliver = Simulation(self.code, job, step_budget()), self.deliver
        try:
            simulation.run(range(math.prod(job.grid)))
        except KernelError as error:
            deliver = functools.partial(self._deliver_and_raise, error)
        finally:
            simulation.memory.write_back()
        deferred.finish(deliver, simulation.report(), job)

    def _deliver_and_raise(self, error: KernelError, report: Report, job: Job) -> None:
        """What the kernel printed on its way to the error is still worth showing."""
        self.deliver(report, job)
        raise error


def load(build: Build, trace: Trace, deliver: Deliver) -> SimExecutable:
    return SimExecutable(Code(Program.from_bytes(build.code), trace), deliver)
