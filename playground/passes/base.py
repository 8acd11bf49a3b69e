"""What a pass is, and how a pipeline of them is run and recorded."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from mlir import ir
from mlir.passmanager import PassManager

from playground.language.launch_values import Formula
from playground.locations import Span, spans_of
from playground.mlir_context import print_module

Language = Literal["python", "mlir", "llvm", "ptx", "sass", "asm"]


@dataclass(frozen=True)
class Stage:
    """The program as one step of the compiler left it.

    `about` says what the step does and why, and `note` what it found in this kernel.
    """

    name: str
    language: Language
    text: str = field(repr=False)
    seconds: float
    about: str = field(default="", repr=False)
    note: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Site:
    """One check in the kernel. `{0}` and `{1}` in its message are values that the thread logs."""

    kind: str
    message: str
    fix: str
    spans: Sequence[Span]


@dataclass
class Facts:
    """What the passes learn that a launch needs to know."""

    entry: str = ""
    sites: list[Site] = field(default_factory=list)
    # The total bytes of shared memory, then each size that must not be negative.
    shared: list[Formula] = field(default_factory=list)
    shared_spans: Sequence[Span] = ()
    # Whether the kernel takes a pointer to a status record after its own arguments.
    has_status: bool = False
    target: dict[str, Any] = field(default_factory=dict)


class Refusal(Exception):
    """A pass cannot compile an op. The host turns this into a CompileError on that op's line."""

    def __init__(self, message: str, fix: str, spans: Sequence[Span] = ()) -> None:
        super().__init__(message)
        self.message, self.fix, self.spans = message, fix, spans

    @classmethod
    def at(cls, op: ir.OpView, message: str, fix: str) -> Refusal:
        return cls(message, fix, spans_of(op.location))


class Pass:
    """One named step. Its docstring's first paragraphs are shown to the user in the explorer."""

    name: ClassVar[str]

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        """Change the module in place. The result, if any, is a note on what was done."""
        raise NotImplementedError

    @property
    def about(self) -> str:
        return " ".join((inspect.getdoc(self) or "").split())


@dataclass(frozen=True)
class Upstream(Pass):
    """One or more of MLIR's own passes."""

    name: str  # type: ignore[misc]
    pipeline: str
    description: str

    def run(self, module: ir.Module, facts: Facts) -> None:
        PassManager.parse(f"builtin.module({self.pipeline})").run(module.operation)

    @property
    def about(self) -> str:
        return self.description


def run_passes(
    module: ir.Module, passes: Sequence[Pass], facts: Facts, starting: Callable[[str], None]
) -> list[Stage]:
    stages = []
    for step in passes:
        starting(step.name)
        began = time.perf_counter()
        with module.operation.location:
            note = step.run(module, facts)
        module.operation.verify()
        seconds = time.perf_counter() - began
        stages.append(
            Stage(step.name, "mlir", print_module(module), seconds, step.about, note or "")
        )
    return stages
