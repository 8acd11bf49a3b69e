"""What the explorer shows, as plain data: a kernel's source and its pipeline for each target."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from playground.errors import CompileError, Error
from playground.notebook.listing import Listing, listing_of
from playground.passes.base import Language
from playground.runtime import selection
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Kernel
from playground.runtime.specialization import Specialization


class Step(NamedTuple):
    """One stage. A step that changed nothing has no listing of its own."""

    name: str
    language: Language
    seconds: float
    about: str
    note: str
    listing: Listing | None


class Pipeline(NamedTuple):
    """The steps for one target, or the `problem` that kept the kernel from compiling for it."""

    title: str
    steps: list[Step]
    problem: str = ""

    def lines_at(self, index: int) -> list[str]:
        return next(step.listing.lines for step in self.steps[index::-1] if step.listing)


def _pipeline_of(compiled: Compiled) -> Pipeline:
    steps, text, lines = [], None, None
    for stage in compiled.stages:
        listing = None if stage.text == text else listing_of(stage)
        if listing and listing.lines == lines:  # Only the locations differ.
            listing = None
        text, lines = stage.text, listing.lines if listing else lines
        steps.append(
            Step(stage.name, stage.language, stage.seconds, stage.about, stage.note, listing)
        )
    on_gpu = compiled._target.backend == "cuda"
    return Pipeline(f"cuda {compiled.target}" if on_gpu else compiled.target, steps)


def _gpu_beside(target: selection.Target, traced: Specialization) -> selection.Target | None:
    """The GPU whose pipeline is shown too, so that a machine without one still reaches PTX."""
    if target.backend == "cuda" or traced.trace.is_tile:
        return None
    return selection.parse(target.chip or "cuda")


def pipelines_of(compiled: Compiled) -> list[Pipeline]:
    pipelines = [_pipeline_of(compiled)]
    if gpu := _gpu_beside(compiled._target, compiled._specialization):
        try:
            pipelines.append(_pipeline_of(compiled.for_target(gpu.name)))
        except CompileError as error:  # The kernel is still good for the target that was asked for.
            pipelines.append(Pipeline(f"cuda {gpu.chip_name()}", [], str(error)))
    return pipelines


_background = ThreadPoolExecutor(1, thread_name_prefix="playground-explorer")


def compile_declared(kernel: Kernel) -> Compiled:
    """Compile for the annotated types, while a second worker puts the GPU's build in the cache."""
    types = kernel._declared_types()
    assert types is not None
    try:
        specialization = kernel._specialize(types)
    except Error as error:
        kernel._blame(error)
        raise
    gpu = _gpu_beside(kernel._current_target(), specialization)
    ahead = gpu and _background.submit(specialization.build, gpu)
    compiled = kernel.compile()
    if ahead:
        ahead.exception()  # Waits. An error is met again, and shown, by `pipelines_of`.
    return compiled


def find_step(pipelines: Sequence[Pipeline], wanted: str | None) -> tuple[int, int]:
    """The pipeline and the step of that name, else the traced IR."""
    for tab, pipeline in enumerate(pipelines):
        for index, step in enumerate(pipeline.steps):
            if step.name == wanted:
                return tab, index
    return 0, 1
