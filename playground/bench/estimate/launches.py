"""Finds the launches that a subject makes, compiles each for the GPU, and hands it to the model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from playground.backends import cooperative, simulated
from playground.backends.abi import Job
from playground.backends.nvidia import assembler
from playground.backends.nvidia.chips import chip_named
from playground.backends.nvidia.occupancy import Occupancy, occupancy
from playground.backends.ptx.estimated import EstimatedTarget
from playground.bench.estimate import summary
from playground.bench.estimate.results import Estimate
from playground.bench.host_copies import on_host
from playground.errors import Error, KernelError, LaunchError
from playground.runtime import observers, selection
from playground.runtime.hardware import CLUSTERS_SINCE
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.observers import Call, Prepared
from playground.runtime.ptx_kernel import PtxKernel, PtxLaunch
from playground.sim.counters import Counters
from playground.sim.estimate import sass
from playground.sim.estimate.analysis import Analysis
from playground.sim.estimate.gpus import Gpu
from playground.sim.estimate.sample import Sample
from playground.sim.hardware import tensor_memory
from playground.sim.loader.code import PtxCode
from playground.sim.simulation import Simulation
from playground.status import Report

_MOST_LAUNCHES = 256
_assembled = functools.lru_cache(maxsize=16)(assembler.assemble_ptx)
_target_for = functools.cache(EstimatedTarget)  # Targets are compared by identity.


class _Recorder(observers.Observer):
    is_dry_run = True

    def __init__(self) -> None:
        self.calls: list[Call] = []

    def skipped(self, call: Call) -> None:
        if 0 not in call.launch.grid:
            self.calls.append(call)
        if len(self.calls) > _MOST_LAUNCHES:
            raise LaunchError(
                f"an estimate can be of {_MOST_LAUNCHES} launches, and this call makes more",
                "estimate one step of its loop, and multiply",
            )


def _calls_of(
    name: str, subject: object, args: Sequence[object], kwargs: Mapping[str, object], gpu: Gpu
) -> list[Call]:
    if isinstance(subject, Kernel | PtxKernel):
        example = subject.launch_example if isinstance(subject, Kernel) else "k[blocks, threads]"
        raise LaunchError(
            f"{name} is a kernel, so it needs a grid to be estimated",
            f'write pg.estimate({example}, ..., gpu="{gpu.name}")',
        )
    if not callable(subject):
        raise LaunchError(
            f"estimate takes a launch or a callable, not a value of type {type(subject).__name__}",
            "pass it uncalled, with its arguments after it: pg.estimate(k[blocks, threads], x, y)",
        )
    recorder = _Recorder()
    with (
        observers.observing(recorder),
        selection.assume(_target_for(gpu, selection.current().on_gpu)),
    ):
        subject(*args, **kwargs)
    if not recorder.calls:
        raise LaunchError(
            f"{name} launches no kernel, or only on an empty grid, so there is nothing to estimate",
            "pass a launch such as k[blocks, threads], or a function that calls one",
        )
    return recorder.calls


def estimate_of(
    name: str,
    subject: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    gpu: Gpu,
) -> tuple[Estimate, list[Prepared]]:
    """Also gives the launches of our own kernels that it is of, for a history."""
    parts, ours = parts_of(name, subject, args, kwargs, gpu)
    return summary.combined(name, parts, gpu), ours


def parts_of(
    name: str,
    subject: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    gpu: Gpu,
) -> tuple[list[summary.Part], list[Prepared]]:
    """What the model finds for each launch."""
    parts: list[summary.Part] = []
    ours = []
    for launch, given, named in _calls_of(name, subject, args, kwargs, gpu):
        try:
            if isinstance(launch, PtxLaunch):
                executable, job = launch.simulated(*on_host(given, named))
                part = _one_launch(launch.kernel.__name__, executable, job, gpu)
            else:
                on_chip = Launch(launch.kernel.on(f"ptx:{gpu.chip}"), launch.grid, launch.block)
                ours.append(prepared := on_chip.prepare(*on_host(given, named)))
                assert isinstance(prepared.executable, simulated.Executable)
                part = _one_launch(launch.kernel.__name__, prepared.executable, prepared.job, gpu)
        except Error as error:
            if parts and isinstance(error, KernelError):
                error.message += f". {summary.NOT_RUN}"
            if isinstance(launch, Launch):
                launch.kernel.definition.blame(error)
            raise
        parts.append(part)
    return parts, ours


def _one_launch(name: str, executable: simulated.Executable, job: Job, gpu: Gpu) -> summary.Part:
    code = executable.code
    assert isinstance(code, PtxCode)
    _require_chip(code, job, gpu)
    text = "\n".join(code.module.lines).encode(errors="replace")
    assembly = _assembled(text, code.entry.name, gpu.chip)
    needs = assembly.resources
    fit = _occupancy(name, job, needs.registers, needs.shared_bytes + job.shared_bytes, gpu)
    if executable.is_cooperative:
        cooperative.require_resident(job, fit.blocks * gpu.processors, f"the {gpu.name}")

    def prepare() -> Simulation:
        simulation = executable.prepare(job, None, Counters(code.program))  # So it copies arrays.
        executable.open_grid_barriers(simulation)
        return simulation

    lines = {each.attributes["ptx_line"] for each in code.program.instructions()}
    sample = Sample(prepare, sass.read(assembly.encoded_sass, code.entry.name, lines))
    if failure := executable.report(sample.walk.simulation).failure:
        executable.deliver(Report(failure), job)
    if columns := sum(sample.counts.products.columns.values()):
        fit = fit.at_most(max(tensor_memory.COLUMNS // columns, 1), "tensor memory")
    analysis = Analysis(sample, gpu, fit.blocks, needs.stack_bytes)
    return summary.part_of(name, sample, analysis, needs, fit, gpu)


def _require_chip(code: PtxCode, job: Job, gpu: Gpu) -> None:
    module, chip = code.module, chip_named(gpu.chip)
    is_specific = not module.target[-1].isdigit()
    if module.capability > chip.capability or (
        is_specific and module.capability != chip.capability
    ):
        raise LaunchError(
            f"the {gpu.name} cannot launch this PTX, which is for {module.target}",
            f"compile it for {chip.name}, or choose another gpu=",
        )
    if math.prod(job.cluster) > 1 and chip.capability < CLUSTERS_SINCE:
        raise LaunchError(
            f"the {gpu.name} cannot launch clusters: they came with sm_{CLUSTERS_SINCE}",
            'leave out the option `cluster`, or choose gpu="H100"',
        )


def _occupancy(name: str, job: Job, registers: int, shared_bytes: int, gpu: Gpu) -> Occupancy:
    chip, threads = chip_named(gpu.chip), math.prod(job.block)
    fit = occupancy(chip, threads, registers, shared_bytes)
    if fit.blocks:
        return fit
    if fit.limit == "registers":
        why = f"{threads:,} threads with {registers} registers each need more than an SM has"
    else:
        why = f"a block needs {shared_bytes:,} bytes of shared memory"
        why += f", and can have at most {chip.shared_bytes:,}"
    raise LaunchError(
        f"the {gpu.name} cannot launch {name}: {why}", "use smaller blocks, or another gpu="
    )
