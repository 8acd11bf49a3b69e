"""Launches a compiled kernel on the CPU, on the user's own arrays."""

from __future__ import annotations

import ctypes
import math
import struct

import numpy as np

from playground.frontend.trace import Trace
from playground.targets import deferred, status
from playground.targets.abi import Array, Deliver, Dim3, Job, Packer
from playground.targets.build import Build
from playground.targets.cpu import cores, records
from playground.targets.cpu.gangs import GangShape
from playground.targets.cpu.loader import LoadedCode

_RUN = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
# Each core comes back for blocks about this many times, which evens out unequal ones.
_CHUNKS_PER_CORE = 16
_spare_teams: list[cores.Team] = []


class CpuExecutable:
    def __init__(self, build: Build, trace: Trace, deliver: Deliver) -> None:
        self._code = LoadedCode(build.code)
        self._run = _RUN(self._code.address("pg_run"))
        self._facts = build.facts.target
        self._gang = GangShape.parse(self._facts["gang"])
        self._pack = Packer(trace.slots, extra=1)
        self._tensors = [k for k, slot in enumerate(trace.slots) if slot.sizes is not None]
        self._written = trace.written
        self._logs = bool(trace.messages)
        # With no polls in its loops, one block could keep the other cores asleep for a long time.
        self._cannot_call_back = self._facts["open_loops"] and not self._facts["polls"]
        self._deliver = deliver
        self._plan: tuple[tuple[Dim3, Dim3, int] | None, bytes, int, int] = None, b"", 0, 0

    def _make_plan(self, grid: Dim3, block: Dim3, shared_bytes: int) -> tuple[bytes, int, int]:
        """The plan, the size of a core record, and how many more cores are worth waking."""
        lanes, facts = self._gang.lanes, self._facts
        width, height, depth = (math.prod(block), 1, 1) if self._gang.order == "linear" else block
        gangs, blocks = -(-width // lanes) * height * depth, math.prod(grid)
        frames = records.CORE_SHARED + records.aligned(shared_bytes)
        frame = facts["frame_bytes"] + facts["register_bytes"]
        stride = frame if facts["barriers"] else 0  # With no barriers, gangs take turns with one.
        chunk = max(1, blocks // (cores.COUNT * _CHUNKS_PER_CORE))
        plan = records.Plan(
            grid,
            block,
            gangs,
            lanes,
            width,
            height,
            frames,
            stride,
            facts["frame_bytes"],
            blocks,
            chunk,
            4 * (records.TILE_FUEL if self._gang.order == "tile" else gangs),
        ).words()
        # One core alone fills the log in a fixed order, so the same lines are kept every time.
        helpers = 0 if self._logs else min(cores.COUNT, blocks) - 1
        return struct.pack(f"{len(plan)}Q", *plan), frames + frame + stride * gangs, helpers

    def launch(self, job: Job) -> None:
        for slot in self._tensors:
            if not job.arguments[slot].owner.flags.aligned:
                return self._launch_on_copy(job, slot)
        shape, plan, nbytes, helpers = self._plan
        if shape != job[:3]:
            plan, nbytes, helpers = self._make_plan(*job[:3])
            self._plan = job[:3], plan, nbytes, helpers
        try:
            team = _spare_teams.pop()
        except IndexError:
            team = cores.Team()
        log = None
        if self._logs:
            log = np.empty(2 * status.LOG_RECORDS, np.uint64)
            team.view[status.LOG_ADDRESS] = log.ctypes.data
            team.view[status.LOG_CAPACITY] = status.LOG_RECORDS
        arguments = self._pack(job.arguments, team.address)

        def run(core: int, record: int, alive: object = (job, log)) -> None:
            self._run(plan, arguments, core, record)

        team.run(run, nbytes, helpers, self._cannot_call_back)
        report = None
        if log is not None or team.view[status.FAILURE]:
            report = status.read_report(team.words, log)
            team.words[:] = 0
        _spare_teams.append(team)
        if report:
            deferred.finish(self._deliver, report, job)

    def _launch_on_copy(self, job: Job, slot: int) -> None:
        """A field of a packed record has elements at odd addresses, which no stride can reach."""
        array: Array = job.arguments[slot]
        copy = array.owner.copy()
        arguments = list(job.arguments)
        arguments[slot] = array._replace(address=copy.ctypes.data, strides=copy.strides, owner=copy)
        try:
            self.launch(job._replace(arguments=arguments))
        finally:
            if slot in self._written:
                array.owner[...] = copy


def load(build: Build, trace: Trace, deliver: Deliver) -> CpuExecutable:
    return CpuExecutable(build, trace, deliver)
