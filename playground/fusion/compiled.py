"""The result of `layer.compile(...)`: the graph's stages, and then those of each kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from playground.backends.base import Target
from playground.display import Bundle
from playground.display.text import plural
from playground.fusion.options import KERNEL_STAGE
from playground.fusion.program import FusedProgram
from playground.ir.pass_manager import Stage
from playground.runtime import observers, selection
from playground.runtime.compiled import Compiled
from playground.runtime.recordings import explorer_bundle
from playground.sources import Sources


class _DryRun(observers.Observer):
    """Compiles each launch in place of running it, and adds the result to `whole.kernels`."""

    is_dry_run = True

    def __init__(self, whole: CompiledGraph, target: Target) -> None:
        self._whole, self._target = whole, target

    def skipped(self, call: observers.Call) -> None:
        kernel = call.launch.kernel
        specialization = kernel.specialize(kernel.bind(call.args, call.kwargs))
        part = _CompiledKernel(specialization, self._target, call.launch.block, kernel)
        part.whole = self._whole
        self._whole.kernels.append(part)


class CompiledGraph:
    """A fused function, compiled for one kind of call and one target.

    kernels: what `k.compile(...)` gives, for each launch of a call in turn.
    reasons: for each place where it could not fuse, a sentence that says why.

    If there is one kernel, its `resources`, `threads` and `occupancy` are here too.
    """

    def __init__(self, name: str, dry_run: Callable[[], FusedProgram], target: Target) -> None:
        self.name, self.target, self._dry_run = name, target.title, dry_run
        self.kernels: list[Compiled] = []
        self._others: dict[str, CompiledGraph] = {}
        # The call is made as usual, but each launch is only compiled. So this also finds the
        # kernels of an op that launches its own.
        with observers.observing(_DryRun(self, target)), selection.assume(_runnable(target)):
            self._program = dry_run()
        self.reasons = list(self._program.reasons)

    @cached_property
    def sources(self) -> Sources:
        """The function, its helpers and its kernels, by the labels that locations use."""
        merged = Sources()
        for sources in (self._program.sources, *(kernel.sources for kernel in self.kernels)):
            for label, text in sources.functions.items():
                merged.functions.setdefault(label, text)
            merged.types |= sources.types
        return merged

    @cached_property
    def stages(self) -> list[Stage]:
        """From Python to machine code. If there are several kernels, each one's stages in turn."""
        stages = self._program.stages()
        for number, kernel in enumerate(self.kernels, 1):
            _, traced, *rest = kernel.stages
            own = [replace(traced, name=KERNEL_STAGE), *rest]
            if len(self.kernels) > 1:  # The SASS is left out, since `.sass` makes it on demand.
                own = [each for each in own if each.language != "sass"]
                own = [replace(each, name=f"{each.name}.{number}") for each in own]
            stages += own
        return stages

    stage: Any = Compiled.stage

    def for_target(self, target: str) -> CompiledGraph:
        """The same function and arguments, compiled for another target, with that one's tiles."""
        if target not in self._others:
            self._others[target] = CompiledGraph(self.name, self._dry_run, selection.parse(target))
        return self._others[target]

    @property
    def ptx(self) -> str:
        """The PTX of each kernel in turn."""
        return "\n".join(kernel.ptx for kernel in self.kernels)

    @property
    def sass(self) -> str:
        return "\n".join(kernel.sass for kernel in self.kernels)

    def __getattr__(self, name: str) -> Any:
        if name not in ("resources", "threads", "occupancy"):
            raise AttributeError(f"a compiled fused function has no `{name}`")
        if len(self.kernels) != 1:
            raise AttributeError(f"{self.name} has several kernels: use .kernels[0].{name}")
        return getattr(self.kernels[0], name)

    def __repr__(self) -> str:
        return f"<{self.name} compiled for {self.target}: {plural(len(self.kernels), 'kernel')}>"

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        return explorer_bundle(self)


class _CompiledKernel(Compiled):
    """One kernel of a fused function. For another target, it has that target's tiles."""

    whole: CompiledGraph

    def for_target(self, target: str) -> Compiled:
        own, others = self.whole.kernels, self.whole.for_target(target).kernels
        if len(others) != len(own):  # An op that launches its own may differ by target.
            return super().for_target(target)
        return others[own.index(self)]


def _runnable(target: Target) -> Target:
    """The target to choose tiles for. A GPU that may not be here is replaced by its simulator."""
    if target.on_gpu and (target.named_chip or target.problem()):
        return selection.parse(f"sim:{target.title}")
    return target
