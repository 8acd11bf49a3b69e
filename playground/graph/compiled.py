"""The result of `layer.compile(...)`: the graph's stages, and then those of each kernel."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from playground.graph.plan import Plan
from playground.locations import Sources
from playground.passes.base import Stage
from playground.runtime import selection
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Launch, rehearsal
from playground.runtime.selection import Target


class CompiledGraph:
    """A fused function, compiled for one kind of call and one target.

    kernels: what `k.compile(...)` gives, for each launch of a call in turn.
    reasons: for each place where it could not fuse, a sentence that says why.
    """

    def __init__(self, name: str, rehearse: Callable[[], Plan], target: Target) -> None:
        self.name, self._rehearse, self._target = name, rehearse, target
        self.target = target.chip_name() if target.backend == "cuda" else target.name
        self.kernels: list[Compiled] = []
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
        self.kernels.append(Compiled(kernel._specialize(types), self._target, launch.block))

    @cached_property
    def sources(self) -> Sources:
        """The function, its helpers and its kernels, by the labels that locations use."""
        functions = dict(self._plan.sources.functions)
        for kernel in self.kernels:
            functions |= {
                k: text for k, text in kernel.sources.functions.items() if k not in functions
            }
        return Sources(functions)

    @cached_property
    def stages(self) -> list[Stage]:
        """From Python to machine code. If there are several kernels, each one's stages in turn."""
        python = "\n\n".join("\n".join(t.lines) for t in self._plan.sources.functions.values())
        stages = [Stage("python", "python", python + "\n", 0.0, "The function and its helpers.")]
        stages += self._plan.stages()
        for number, kernel in enumerate(self.kernels, 1):
            prefix = f"kernel {number}: " if self.kernels[1:] else ""
            stages += [replace(stage, name=prefix + stage.name) for stage in kernel.stages[1:]]
        return stages

    def for_target(self, target: str) -> CompiledGraph:
        """The same function and arguments, compiled for another target, with that one's tiles."""
        return CompiledGraph(self.name, self._rehearse, selection.parse(target))

    def __repr__(self) -> str:
        count = len(self.kernels)
        return f"<{self.name} compiled for {self.target}: {count} kernel{'s' * (count != 1)}>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return importlib.import_module("playground.notebook.explorer").mimebundle(self, **options)


def _runnable(target: Target) -> Target:
    """Tiles are chosen for a chip that is not here as they are for its simulation."""
    if target.backend == "cuda" and (target.chip or selection.gpu_problem()):
        return selection.parse(f"sim:{target.chip_name()}")
    return target
