"""From thread-level IR to the simulator's program."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from playground.passes import edit, pipelines
from playground.passes.base import Facts, Stage, run_passes
from playground.targets import variants
from playground.targets.build import Request
from playground.targets.sim.flatten import flatten


def generate(
    module: ir.Module, request: Request, facts: Facts, starting: Callable[[str], None]
) -> tuple[list[Stage], bytes]:
    # Nothing has been merged or removed yet, so the counts are those of the kernel as written.
    chip, machine = variants.parse_gpu(request.variant)
    steps = pipelines.gpu_thread_passes(request.checked, machine)
    stages = run_passes(module, steps, facts, starting)
    starting("flatten")
    return stages, flatten(edit.kernel_of(module), chip).to_bytes()
