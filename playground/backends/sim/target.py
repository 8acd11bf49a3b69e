"""The sim target."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir

from playground import limits
from playground.backends.abi import Deliver, Executable
from playground.backends.base import MemoryLimit, Variant
from playground.backends.build import Build
from playground.backends.nvidia.pipeline import GpuPipeline
from playground.backends.nvidia.target import NvidiaTarget
from playground.frontend.trace import Trace
from playground.ir import edit
from playground.ir.pass_manager import Facts, Stage, run_passes


@dataclass(frozen=True)
class SimPipeline(GpuPipeline):
    """It stops before any op is merged or removed, so the counts are of the kernel as written."""

    engine = title = target_name = "sim"

    def generate(
        self, module: ir.Module, facts: Facts, starting: Callable[[str], None]
    ) -> tuple[list[Stage], bytes]:
        from playground.backends.sim.flatten import flatten

        stages = run_passes(module, self.passes(), facts, starting)
        starting("flatten")
        return stages, flatten(edit.kernel_of(module), self.chip_name).to_bytes()


class SimTarget(NvidiaTarget):
    """The simulator is slow to import, so that waits until it is needed."""

    engine = "sim"
    is_simulated = True

    def pipeline(self, trace: Trace, variant: Variant) -> SimPipeline:
        """The simulator checks every access, even in a kernel that has `checked=False`."""
        return SimPipeline(self.chip_name, True, self.machine(trace, variant))

    def load(self, build: Build, trace: Trace, deliver: Deliver) -> Executable:
        from playground.backends.sim.launch import SimExecutable

        return SimExecutable(build, trace, deliver)

    def memory_limit(self, trace: Trace) -> MemoryLimit:
        return super().memory_limit(trace) if self.named_chip else MemoryLimit(limits.SHARED_BYTES)
