"""From thread-level IR to the simulator's program."""

from __future__ import annotations

from collections.abc import Callable

from mlir import ir

from playground.backends import variants
from playground.backends.build import Request
from playground.backends.nvidia.pipeline import gpu_thread_passes
from playground.backends.sim.flatten import flatten
from playground.ir import edit
from playground.ir.pass_manager import Facts, Stage, run_passes


def generate(
    module: ir.Module, request: Request, facts: Facts, starting: Callable[[str], None]
) -> tuple[list[Stage], bytes]:
    # Nothing has been merged or removed yet, so the counts are those of the kernel as written.
    chip, machine = variants.parse_gpu(request.variant)
    steps = gpu_thread_passes(request.checked, machine)
    stages = run_passes(module, steps, facts, starting)
    starting("flatten")
    return stages, flatten(edit.kernel_of(module), chip).to_bytes()
