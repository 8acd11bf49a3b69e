"""Finds the launches that a subject makes, compiles each for the GPU, and hands it to the model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from playground.backends import simulated
from playground.backends.abi import Array, Job
from playground.backends.nvidia import assembler
from playground.backends.nvidia.chips import chip_named
from playground.backends.nvidia.occupancy import Occupancy, occupancy
from playground.backends.ptx.estimated import EstimatedTarget
from playground.bench.estimate import summary
from playground.bench.estimate.results import Estimate
from playground.bench.host_copies import on_host
from playground.errors import Error, LaunchError
from playground.runtime import observers, selection
from playground.runtime.hardware import CLUSTERS_SINCE
from playground.runtime.kernel import Kernel, Launch
from playground.runtime.observers import Call, Prepared
from playground.runtime.ptx_kernel import PtxKernel, PtxLaunch
from playground.sim.counters import Counters
from playground.sim.estimate import sass
from playground.sim.estimate.analysis import Sample, analyse
from playground.sim.estimate.gpus import Gpu
from playground.sim.loader.code import PtxCode

_MOST_LAUNCHES = 256
_assembled = functools.lru_cache(maxsize=16)(assembler.assemble_ptx)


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


_Target = functools.cache(EstimatedTarget)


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
    with observers.observing(recorder), selection.assume(_Target(gpu, selection.current().on_gpu)):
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
    parts, ours, written = [], [], list[Array]()
    for call in _calls_of(name, subject, args, kwargs, gpu):
        launch, prepared = call.launch, None
        try:
            if isinstance(launch, PtxLaunch):
                executable, job = launch.simulated(*on_host(call.args, call.kwargs))
            else:
                kernel = launch.kernel.on(f"ptx:{gpu.chip}")
                prepared = Launch(kernel, launch.grid, launch.block).prepare(
                    *on_host(call.args, call.kwargs)
                )
                ours.append(prepared)
                executable, job = prepared.executable, prepared.job
            parts.append(_one_launch(launch.kernel.__name__, executable, job, gpu, written))
        except Error as error:
            if isinstance(launch, Launch):
                launch.kernel.definition.blame(error)
            raise
    return summary.combined(name, parts, gpu), ours


def _one_launch(
    name: str, executable: simulated.Executable, job: Job, gpu: Gpu, written: list[Array]
) -> summary.Part:
    code = executable.code
    assert isinstance(code, PtxCode)
    _require_chip(code, job, gpu)
    text = "\n".join(code.module.lines).encode(errors="replace")
    assembly = _assembled(text, code.entry.name, gpu.chip)
    shared_bytes = assembly.resources.shared_bytes + job.shared_bytes
    fit = _occupancy(name, job, assembly.resources.registers, shared_bytes, gpu)
    machine_code = sass.read(assembly.encoded_sass, code.entry.name)
    sample = Sample(lambda: executable.prepare(job, None, Counters(code.program)), machine_code)
    if (report := executable.report(sample.walk.simulation)).failure:
        executable.deliver(report.__class__(report.failure), job)
    return summary.part_of(
        name, sample, analyse(sample, gpu, fit.blocks), assembly.resources, fit, gpu
    )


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
        why = f"a block needs {shared_bytes:,} bytes of shared memory, and can have {chip.shared_bytes:,}"
    raise LaunchError(
        f"the {gpu.name} cannot launch {name}: {why}", "use smaller blocks, or another gpu="
    )
