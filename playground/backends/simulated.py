"""What the sim and ptx targets share: handing a job to the simulator, and its report back."""

from __future__ import annotations

import abc
import functools
import operator
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import SupportsIndex

from playground.backends import abi, deferred
from playground.backends.abi import Array, Deliver, Job, TensorMap
from playground.errors import KernelError, LaunchError
from playground.frontend.arguments import Slot
from playground.sim import memory
from playground.sim.counters import Counters
from playground.sim.hardware.tensor_maps import Map, Tensor, element_of
from playground.sim.simulation import Code, Simulation
from playground.status import Report

_BUDGET_VARIABLE = "PLAYGROUND_MAX_STEPS"


def step_budget(given: SupportsIndex | None = None) -> int | None:
    """The steps that one thread may take: as given, else from the environment, else any number."""
    text = os.environ.get(_BUDGET_VARIABLE, "")
    if given is None and not text:
        return None
    try:
        budget = int(text) if given is None else operator.index(given)
    except (TypeError, ValueError):
        budget = 0
    if budget < 1:
        message = f"{_BUDGET_VARIABLE} is {text!r}" if given is None else f"max_steps is {given!r}"
        raise LaunchError(message, "give a whole number of steps, 1 or more")
    return budget


class Executable(abi.Executable):
    code: Code
    deliver: Deliver
    is_cooperative = False  # Whether all its blocks must be resident at once.

    @abc.abstractmethod
    def prepare(
        self, job: Job, max_steps: int | None, counters: Counters | None = None
    ) -> Simulation:
        """A simulation that is ready to run. One with `counters` works on copies of the arrays."""

    @abc.abstractmethod
    def report(self, simulation: Simulation) -> Report:
        """What the kernel's own checks and prints have left so far."""

    def open_grid_barriers(self, simulation: Simulation) -> None:
        """Make it seem that every block has come to each `pg.grid_barrier`, so that none waits."""

    def launch(self, job: Job) -> None:
        self.simulate(job)

    def simulate(self, job: Job) -> Simulation:
        """Launch the job, and return the finished simulation, which knows what was accessed."""
        simulation, deliver = self.prepare(job, step_budget()), self.deliver
        try:
            simulation.run(range(simulation.geometry.cluster_count))
        except KernelError as error:
            deliver = functools.partial(self._deliver_and_raise, error)
        finally:
            simulation.memory.write_back()
        deferred.finish(deliver, self.report(simulation), job)
        return simulation

    def _deliver_and_raise(self, error: KernelError, report: Report, job: Job) -> None:
        """What the kernel printed on its way to the error is still worth showing."""
        self.deliver(replace(report, failure=None), job)
        raise error


def arrays_of(job: Job, slots: Sequence[Slot], written: Collection[int]) -> list[memory.Argument]:
    return [
        memory.Argument(slots[k].name, each.owner, k in written)
        for k, each in enumerate(job.arguments)
        if isinstance(each, Array)
    ]


def relocate(job: Job, arrays: memory.GlobalMemory, first: int = 0) -> Job:
    """The job with its arrays at the simulator's addresses. They are `arrays` from `first` on."""
    places = zip(arrays.addresses[first:], arrays.strides[first:], strict=True)
    arguments = list(job.arguments)
    for k, each in enumerate(arguments):
        if isinstance(each, Array):
            address, strides = next(places)
            arguments[k] = each._replace(address=address, strides=strides)
    return job._replace(arguments=arguments)


def map_of(array: Array, wanted: TensorMap) -> Map:
    _, sizes, strides, box, swizzle = wanted
    dtype = array.type.dtype.numpy
    return Map(array.address, dtype.itemsize, sizes, strides, box, swizzle, element_of(dtype))


def encode_maps(job: Job, arrays: memory.GlobalMemory) -> list[bytes]:
    """The tensor maps of a job that has been relocated."""
    encoded = []
    for number, wanted in enumerate(job.tensor_maps):
        array = job.arguments[wanted.slot]
        map_ = map_of(array, wanted)
        try:
            Tensor.of(map_, arrays.windows)
        except ValueError as rule:
            name = arrays.windows[array.address >> memory.WINDOW_BITS].name
            raise LaunchError(
                f"tensor map {number}, of {name}, is not valid: {rule}; {map_}",
                "copy such an array with cp.async or plain loads, or choose another box",
            ) from None
        encoded.append(map_.to_bytes())
    return encoded
