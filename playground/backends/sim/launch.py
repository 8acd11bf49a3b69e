"""Launches on the sim target."""

from __future__ import annotations

import numpy as np

from playground.backends import cooperative, simulated
from playground.backends.abi import Deliver, Job, Packer
from playground.backends.build import Build
from playground.errors import LaunchError
from playground.frontend.trace import Trace
from playground.sim import memory
from playground.sim.counters import Counters
from playground.sim.loader import inline
from playground.sim.program import TENSOR_MAP, Geometry, Program
from playground.sim.simulation import Code, Simulation
from playground.sim.values import DTYPES, Value
from playground.status import Report


class SimExecutable(simulated.Executable):
    def __init__(self, build: Build, trace: Trace, deliver: Deliver) -> None:
        program = inline.expand(Program.from_bytes(build.code))
        self.code, self.deliver = Code(program, trace.sources, trace.is_tile), deliver
        self._trace, self._is_cooperative = trace, build.facts.is_cooperative
        self._packer = Packer(trace.slots, extra=int(self._is_cooperative))

    def prepare(
        self, job: Job, max_steps: int | None, counters: Counters | None = None
    ) -> Simulation:
        arguments = simulated.arrays_of(job, self._trace.slots, self._trace.written)
        if self._is_cooperative:
            arguments.append(memory.Argument("the grid's barrier", cooperative.new_words(), True))
        arrays = memory.GlobalMemory(
            arguments, self.code.first_argument_window, on_copies=counters is not None
        )
        job = simulated.relocate(job, arrays)
        types = dict(enumerate(self.code.program.parameters))
        maps = [number for number, type_ in types.items() if type_ == TENSOR_MAP]
        if len(job.tensor_maps) != len(maps):
            raise LaunchError(
                f"the kernel takes {len(maps)} tensor maps, and the launch gives "
                f"{len(job.tensor_maps)}",
                "pass one for each parameter that is marked llvm.byval",
            )
        parameters: dict[int, Value] = {}
        encoded = b""
        for number, map_ in zip(maps, simulated.encode_maps(job, arrays), strict=True):
            parameters[number] = np.int64(memory.origin(memory.PARAMETER_WINDOW) + len(encoded))
            encoded += map_
        arrays.add_constants(memory.PARAMETER_WINDOW, "the parameters", encoded)
        cells = self._packer(job.arguments, *arrays.addresses[-1:] if self._is_cooperative else ())
        for cell, number in enumerate(number for number in types if number not in maps):
            parameters[number] = np.frombuffer(cells, DTYPES[types[number]], 1, 8 * cell)[0]
        geometry = Geometry(job.grid, job.block, job.shared_bytes, job.cluster)
        simulation = Simulation(self.code, geometry, arrays, parameters, max_steps, counters)
        if self._is_cooperative:
            cooperative.require_resident(job, simulation.most_resident, "the simulator")
        return simulation

    def report(self, simulation: Simulation) -> Report:
        return simulation.report()
