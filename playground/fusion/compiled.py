"""The result of `layer.compile(...)`: the graph's stages, and then those of each kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from playground.fusion.options import KERNEL_STAGE
from playground.fusion.program import FusedProgram
from playground.ir.pass_manager import Stage
from playground.runtime import selection
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Launch, rehearsal
from playground.runtime.recordings import explorer_bundle
from playground.runtime.selection import Target
from playground.sources import Sources


class CompiledGraph:
    """A fused function, compiled for one kind of call and one target.

    kernels: what `k.compile(...)` gives, for each launch of a call in turn.
    reasons: for each place where it could not fuse, a sentence that says why.

    If there is one kernel, its `resources`, `threads` and `occupancy` are here too.
    """

    def __init__(self, name: str, rehearse: Callable[[], FusedProgram], target: Target) -> None:
        self.name, self._rehearse, self._target = name, rehearse, target
        self.target = target.chip_name() if target.backend == "cuda" else target.name
        self.kernels: list[Compiled] = []
        self._others: dict[str, CompiledGraph] = {}
        # The call is made as usual, but each launch is only compiled. So this also finds the
        # kernels of an op that launches its own.
        token = rehearsal.set(self._compile)
        try:
            with selection.assume(_runnable(target)):
                self._plan = rehearse()
        finally:
            rehearsal.reset(token)
        self.reasons = list(self._plan.reasons)

    def _compile(self, launch: Launch, args: Any, kwargs: Any) -> None:
        kernel = launch.kernel
        types, _ = kernel._bind(args, kwargs, "compile")
        part = _Part(kernel._specialize(types), self._target, launch.block, kernel)
        part.whole = self
        self.kernels.append(part)

    @cached_property
    def sources(self) -> Sources:
        """The function, its helpers and its kernels, by the labels that locations use."""
        merged = Sources()
        for sources in (self._plan.sources, *(kernel.sources for kernel in self.kernels)):
            for label, text in sources.functions.items():
                merged.functions.setdefault(label, text)
            merged.types |= sources.types
        return merged

    @cached_property
    def stages(self) -> list[Stage]:
        """From Python to machine code. If there are several kernels, each one's stages in turn."""
        stages = self._plan.stages()
        for number, kernel in enumerate(self.kernels, 1):
            _, traced, *rest = kernel.stages
            own = [replace(traced, name=KERNEL_STAGE), *rest]
            if self.kernels[1:]:  # The SASS is left to `.sass`, since it is made only on demand.
                own = [each for each in own if each.language != "sass"]
                own = [replace(each, name=f"{each.name}.{number}") for each in own]
            stages += own
        return stages

    stage: Any = Compiled.stage

    def for_target(self, target: str) -> CompiledGraph:
        """The same function and arguments, compiled for another target, with that one's tiles."""
        if target not in self._others:
            self._others[target] = CompiledGraph(self.name, self._rehearse, selection.parse(target))
        return self._others[target]

    @property
    def ptx(self) -> str:
        """That of each kernel in turn."""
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
        count = len(self.kernels)
        return f"<{self.name} compiled for {self.target}: {count} kernel{'s' * (count != 1)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return explorer_bundle(self)


class _Part(Compiled):
    """One kernel of a fused function. A CPU's tiles do not fit a GPU, so that gets its own."""

    whole: CompiledGraph

    def for_target(self, target: str) -> Compiled:
        others = self.whole.for_target(target).kernels
        if len(others) != len(self.whole.kernels):  # An op that launches its own has other ideas.
            return super().for_target(target)
        return others[self.whole.kernels.index(self)]


def _runnable(target: Target) -> Target:
    """Tiles are chosen for a chip that is not here as they are for its simulation."""
    if target.backend == "cuda" and (target.chip or selection.gpu_problem()):
        return selection.parse(f"sim:{target.chip_name()}")
    return target
