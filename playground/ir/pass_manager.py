"""What a pass is, and how a pipeline of them is run and recorded."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any, ClassVar, Literal

from mlir import ir
from mlir.passmanager import PassManager

from playground.ir import failures
from playground.ir.context import print_module
from playground.ir.launch_values import Formula
from playground.ir.locations import spans_of
from playground.sources import Span

Language = Literal["python", "mlir", "llvm", "ptx", "sass", "asm"]

# An MLIR location, LLVM's debug information, and the address of a SASS instruction.
_CLUTTER = re.compile(r" loc\(#loc\d*\)$|, !dbg !\d+|^\s*/\*[0-9a-f]+\*/")


@dataclass(frozen=True)
class Stage:
    """The program as one step of the compiler left it.

    `about` says what the step does and why, and `note` what it found in this kernel. `source` is
    where the step is written, as "file:line". `state` is "required" or "optional" for a step that
    ran, "skipped" for one that was switched off, and "failed" for one that stopped the compile.
    """

    name: str
    language: Language
    text: str = field(repr=False)
    seconds: float
    about: str = field(default="", repr=False)
    note: str = field(default="", repr=False)
    source: str = field(default="", repr=False)
    state: Literal["required", "optional", "skipped", "failed"] = field(
        default="required", repr=False
    )

    def __str__(self) -> str:
        return self.text

    def grep(self, pattern: str) -> list[str]:
        """The lines in which a regular expression is found, less their locations and padding."""
        lines = (" ".join(_CLUTTER.sub("", line).split()) for line in self.text.splitlines())
        return [line for line in lines if line[:4] != "#loc" and re.search(pattern, line)]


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
    # The name, offset, shape and bytes an element of each shared buffer that has a fixed place.
    buffers: list[tuple[str, int, list[int], int]] = field(default_factory=list)
    # Whether the kernel takes a pointer to a status record after its own arguments.
    has_status: bool = False
    target: dict[str, Any] = field(default_factory=dict)


class Refusal(Exception):
    """A pass cannot compile an op. The host turns this into a CompileError on that op's line."""

    def __init__(self, message: str, fix: str, spans: Sequence[Span] = ()) -> None:
        super().__init__(message)
        self.message, self.fix, self.spans = message, fix, spans
        self.op: ir.OpView | None = None
        # If a user's pass is at fault: each of its functions, with a file name as the span's label.
        self.frames: Sequence[tuple[str, Span]] = ()
        self.stages: Sequence[Stage] = ()  # Up to and including the one that failed.

    @classmethod
    def at(cls, op: ir.OpView, message: str, fix: str) -> Refusal:
        refusal = cls(message, fix, spans_of(op.location))
        refusal.op = op
        return refusal


def source_of(code: CodeType, line: int | None = None) -> str:
    """A `Stage.source`. Our own files are named from the package down, as in the repository."""
    path, top = Path(code.co_filename), Path(__file__).parents[1]
    name = path.relative_to(top.parent).as_posix() if path.is_relative_to(top) else code.co_filename
    return f"{name}:{line or code.co_firstlineno}"


def _caller() -> str:
    frame = sys._getframe(2)  # Past the `__init__` that asks for this default.
    return source_of(frame.f_code, frame.f_lineno)


class Unchanged(str):
    """The note of a pass that left the module exactly as it was.

    The pass manager then neither verifies nor prints the module again. For a large kernel, those
    take longer than most passes' own work.
    """


class Pass:
    """One named step. Its docstring's first paragraphs are shown to the user in the explorer."""

    name: ClassVar[str]
    # The pass has nothing to do unless the IR's text has one of these in it.
    looks_for: ClassVar[tuple[str, ...]] = ("",)
    # Whether the kernel still compiles, and means the same, without this pass.
    optional: ClassVar[bool] = False

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        """Change the module in place. The result, if any, is a note on what was done.

        Return `Unchanged()`, or `Unchanged(note)`, if there was nothing to do.
        """
        raise NotImplementedError

    @property
    def about(self) -> str:
        return " ".join((inspect.getdoc(self) or "").split())

    @property
    def source(self) -> str:
        return source_of(type(self).run.__code__)


@dataclass(frozen=True)
class Upstream(Pass):
    """One or more of MLIR's own passes."""

    name: str  # type: ignore[misc]
    pipeline: str
    description: str
    optional: bool = False  # type: ignore[misc]
    listed_at: str = field(default_factory=_caller, compare=False)

    def run(self, module: ir.Module, facts: Facts) -> None:
        PassManager.parse(f"builtin.module({self.pipeline})").run(module.operation)

    @property
    def about(self) -> str:
        return self.description

    @property
    def source(self) -> str:
        return self.listed_at


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass
class Journal:
    """One compile in progress: the stages so far, and what the user changed in the pipeline.

    `waiting` has the passes that the user added, each with the name of the stage that it follows.
    `listener` is told of each stage as it is made, in case the process does not live to the end.
    """

    text: str = ""  # What the next pass will be given.
    waiting: list[tuple[str, Pass]] = field(default_factory=list)
    skip: Collection[str] = ()
    reserved: Collection[str] = ()  # Names that an added pass must leave to the pipeline's own.
    listener: Callable[[Stage], None] = lambda stage: None
    stages: list[Stage] = field(default_factory=list)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _journal.set(self)
        try:
            yield
        finally:
            _journal.reset(token)

    def record(self, stage: Stage) -> Stage:
        self.stages.append(stage)
        self.text = stage.text
        self.listener(stage)
        return stage

    def take_after(self, stage: str) -> list[Pass]:
        found = [step for after, step in self.waiting if after == stage]
        self.waiting = [(after, step) for after, step in self.waiting if after != stage]
        return found

    def unused_name(self, name: str, reserved: Collection[str] = ()) -> str:
        taken = {"python", "trace", *reserved, *(stage.name for stage in self.stages)}
        names = (name, *(f"{name}-{k}" for k in range(2, len(taken) + 2)))
        return next(each for each in names if each not in taken)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal:
    return _journal.get() or Journal()


def run_passes(
    module: ir.Module, passes: Sequence[Pass], facts: Facts, starting: Callable[[str], None]
) -> list[Stage]:
    """Run a pipeline, with the passes that the user added and without those switched off."""
    journal = current_journal()
    first, pending = len(journal.stages), [*journal.take_after("trace"), *passes]
    while pending:
        step = pending.pop(0)
        is_added = all(step is not each for each in passes)
        name = journal.unused_name(step.name, journal.reserved if is_added else ())
        about = step.about
        starting(name)
        skipped = step.optional and step.name in journal.skip
        began, note = time.perf_counter(), None
        # Walking and printing a large kernel take longer than most passes' own work.
        is_printed = len(journal.stages) > first
        idle = is_printed and not any(word in journal.text for word in step.looks_for)
        if not (skipped or idle):
            with blamed_on(name, about, step.source, module), module.operation.location:
                note = step.run(module, facts)
                idle = is_printed and isinstance(note, Unchanged)
                if not idle:
                    module.operation.verify()
        seconds = 0.0 if skipped else time.perf_counter() - began
        state: Any = "skipped" if skipped else "optional" if step.optional else "required"
        text = journal.text if idle else print_module(module)
        note = "".join(note or "")
        journal.record(Stage(name, "mlir", text, seconds, about, note, step.source, state))
        pending[:0] = journal.take_after(name)
    return journal.stages[first:]


@contextlib.contextmanager
def blamed_on(name: str, about: str, source: str, module: Any) -> Iterator[None]:
    """If the step fails, record the IR as it left it, with a mark on the op at fault."""
    try:
        yield
    except (Refusal, ir.MLIRError) as error:
        if isinstance(error, Refusal):
            message, op = error.message, error.op or failures.op_at(module, error.spans)
            error.op = None  # It must not outlive its context.
        else:
            message, spans = failures.diagnosis(error)
            op = failures.op_at(module, spans, message)
        text = failures.print_marked(module, op)
        current_journal().record(Stage(name, "mlir", text, 0.0, about, message, source, "failed"))
        raise
