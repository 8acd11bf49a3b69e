"""Launches on the ptx target.

The kernel gets what the cuda target would give it: the same cells, and a status record.
"""

from __future__ import annotations

import numpy as np

from playground import status
from playground.backends import cooperative, simulated
from playground.backends.abi import Deliver, Job, Packer, in_parameter_order
from playground.backends.build import Build
from playground.frontend.trace import Trace
from playground.ptx import reader
from playground.sim.counters import Counters
from playground.sim.loader.code import PtxCode
from playground.sim.memory import Argument, Buffer
from playground.sim.program import Geometry
from playground.sim.simulation import Simulation
from playground.status import Report

_MANY_ARRIVALS = 2**61


class PtxExecutable(simulated.Executable):
    code: PtxCode

    def __init__(self, build: Build, trace: Trace, deliver: Deliver) -> None:
        module, self._has_status = reader.read(build.code.decode()), build.facts.has_status
        entry = module.entry(build.facts.entry)
        self.code = PtxCode(module, entry, trace.sources, trace.is_tile, self._has_status)
        self.code.buffers = [Buffer(*each) for each in build.facts.buffers]
        self.deliver, self._trace = deliver, trace
        self.is_cooperative = build.facts.is_cooperative
        self._packer = Packer(trace.slots, extra=self.is_cooperative + self._has_status)

    def prepare(
        self, job: Job, max_steps: int | None, counters: Counters | None = None
    ) -> Simulation:
        words = np.zeros(status.WORDS, np.uint64)
        log = np.zeros((status.LOG_RECORDS if self._trace.messages else 1, 2), np.uint64)
        arguments = simulated.arrays_of(job, self._trace.slots, self._trace.written)
        if self.is_cooperative:
            arguments.append(Argument("the grid's barrier", cooperative.new_words(), True))
        # Threads share these two in ways of their own, so they are not watched for races.
        arguments += [Argument("the status record", words, False), Argument("the log", log, False)]
        arrays, first = self.code.memory_for(arguments, on_copies=counters is not None)
        words[status.LOG_ADDRESS], words[status.LOG_CAPACITY] = arrays.addresses[-1], len(log)
        job = simulated.relocate(job, arrays, first)
        hidden = [arrays.addresses[-3]] if self.is_cooperative else []
        if self._has_status:
            hidden.append(arrays.addresses[-2])
        packed = self._packer(job.arguments, *hidden)
        cells = [packed[start : start + 8] for start in range(0, len(packed), 8)]
        values = in_parameter_order(cells, simulated.encode_maps(job, arrays), len(hidden))
        geometry = Geometry(job.grid, job.block, job.shared_bytes, job.cluster)
        simulation = self.code.simulation(geometry, arrays, values, max_steps, counters)
        if self.is_cooperative:
            cooperative.require_resident(job, simulation.most_resident, "the simulator")
        return simulation

    def open_grid_barriers(self, simulation: Simulation) -> None:
        if self.is_cooperative:
            arrays = simulation.memory
            arrays.bytes_from(arrays.addresses[-3]).view(np.int64)[:] = _MANY_ARRIVALS

    def report(self, simulation: Simulation) -> Report:
        arrays = simulation.memory
        words, log = (arrays.bytes_from(each).view(np.uint64) for each in arrays.addresses[-2:])
        return status.read_report(words, log)
