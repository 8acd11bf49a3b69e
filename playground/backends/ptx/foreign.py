"""Launches of someone else's PTX, in the simulator."""

from __future__ import annotations

import sys

import numpy as np

from playground import limits
from playground.backends import simulated
from playground.backends.abi import Array, Job, foreign_values
from playground.ptx.syntax import Function, Module
from playground.sim.counters import Counters
from playground.sim.hardware.tensor_maps import MAP_BYTES
from playground.sim.loader.code import PtxCode
from playground.sim.memory import Argument
from playground.sim.program import Geometry
from playground.sim.simulation import Simulation
from playground.status import Report


class ForeignExecutable(simulated.Executable):
    code: PtxCode

    def __init__(self, module: Module, entry: Function) -> None:
        self.code = PtxCode(module, entry)
        self.is_cooperative = self.code.layout.is_cooperative
        self.deliver = lambda report, job: None

    def prepare(
        self, job: Job, max_steps: int | None, counters: Counters | None = None
    ) -> Simulation:
        arguments = [
            Argument(f"args[{number}]", each.owner, not each.readonly)
            for number, each in enumerate(job.arguments)
            if isinstance(each, Array)
        ]
        parameters = self.code.layout.parameters
        pointed_to = [each.slot for each in job.tensor_maps if parameters[each.slot].size == 8]
        for slot in pointed_to:
            arguments.append(Argument(f"args[{slot}]'s map", np.zeros(MAP_BYTES, np.uint8), True))
        arrays, first = self.code.memory_for(arguments, on_copies=counters is not None)
        job = simulated.relocate(job, arrays, first)
        values = foreign_values(job, simulated.encode_maps(job, arrays))
        for slot, address in zip(pointed_to[::-1], arrays.addresses[::-1], strict=False):
            arrays.bytes_from(address)[:MAP_BYTES] = np.frombuffer(values[slot], np.uint8)
            values[slot] = address.to_bytes(8, "little")
        geometry = Geometry(job.grid, job.block, job.shared_bytes, job.cluster)
        return self.code.simulation(geometry, arrays, values, max_steps, counters)

    def report(self, simulation: Simulation) -> Report:
        """It has no status record. What it printed is shown here, by block and then by thread."""
        if simulation.counters is None:
            lines = [text for _, text in sorted(simulation.printed, key=lambda each: each[0])]
            if dropped := simulation.prints_dropped:
                shown = limits.PRINTED_LINES
                lines.append(f"... {dropped:,} more lines were dropped; a launch shows {shown:,}\n")
            sys.stdout.write("".join(lines))
        return Report()
