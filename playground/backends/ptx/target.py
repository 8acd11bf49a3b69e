"""The ptx target."""

from __future__ import annotations

from playground.backends.abi import Deliver, Executable
from playground.backends.build import Build
from playground.backends.nvidia.target import NvidiaTarget
from playground.frontend.trace import Trace


class PtxTarget(NvidiaTarget):
    engine = "ptx"
    is_simulated = emits_ptx = copies_host_arrays = True

    def load(self, build: Build, trace: Trace, deliver: Deliver) -> Executable:
        from playground.backends.ptx.launch import PtxExecutable  # It is slow to import.

        return PtxExecutable(build, trace, deliver)
