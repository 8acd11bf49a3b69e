"""The result of `k.compile(...)`: every stage, and the PTX, SASS and resources for a GPU."""

from __future__ import annotations

import importlib
from functools import cached_property
from typing import TYPE_CHECKING, Any

from playground.locations import Sources
from playground.passes.base import Stage
from playground.runtime import selection
from playground.runtime.selection import Target
from playground.runtime.specialization import Specialization
from playground.targets.abi import Dim3

if TYPE_CHECKING:
    from playground.targets.cuda.assembler import Assembly, Resources


class Compiled:
    """One kernel, compiled for one set of argument types and one target."""

    def __init__(
        self, specialization: Specialization, target: Target, block: Dim3 | None = None
    ) -> None:
        self._specialization = specialization
        self._target = target
        self._build = specialization.build(target, block)
        self.name = specialization.name
        self.target = target.chip_name() if target.backend == "cuda" else target.name

    @property
    def sources(self) -> Sources:
        """The text of the kernel and of its helpers, by the labels that locations use."""
        return self._specialization.trace.sources

    @cached_property
    def stages(self) -> list[Stage]:
        """The program after each step, from Python to machine code."""
        python = "\n\n".join("\n".join(text.lines) for text in self.sources.functions.values())
        traced = (
            "The Python is traced into MLIR: one thread's or block's program, with helpers "
            "inlined and everything known at compile time worked out."
        )
        special = self._specialization
        return [
            Stage("python", "python", python + "\n", 0.0, "The kernel and the helpers it calls."),
            Stage("trace", "mlir", special.trace.text, special.seconds, traced),
            *self._build.stages,
        ]

    def for_target(self, target: str) -> Compiled:
        """The same kernel and types, compiled for another target."""
        return Compiled(self._specialization, selection.parse(target))

    @cached_property
    def _for_gpu(self) -> Compiled:
        if self._target.backend == "cuda":
            return self
        return self.for_target(self._target.chip or "cuda")

    @property
    def ptx(self) -> str:
        """The PTX. If the target is not a GPU, it is that for this machine's GPU or for sm_80."""
        return self._for_gpu._build.code.decode()

    @cached_property
    def _assembly(self) -> Assembly:
        from playground.targets.cuda.assembler import assemble

        return assemble(self._for_gpu._build, self._for_gpu.target)

    @property
    def sass(self) -> str:
        """The chip's own instructions, from NVIDIA's assembler."""
        return self._assembly.sass

    @property
    def resources(self) -> Resources:
        """Registers, spills and shared memory, as NVIDIA's assembler reports them."""
        return self._assembly.resources

    def __repr__(self) -> str:
        return f"<{self.name} compiled for {self.target}: {len(self.stages)} stages>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        # Only a notebook calls this, so the widgets are not imported before then.
        return importlib.import_module("playground.notebook.explorer").mimebundle(self, **options)
