"""What a pass is, and how a pipeline of passes is run and recorded."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import ClassVar

from mlir import ir
from mlir.passmanager import PassManager

from playground.ir import edit, failures, verifier
from playground.ir.context import print_module
from playground.ir.facts import Facts, Site
from playground.ir.failures import Refusal
from playground.ir.stages import Language, Stage, State, digest_of, source_of

# Some come from the modules above, so that a pass or a backend needs only this one import.
__all__ = [
    "Facts", "Journal", "Language", "Pass", "Refusal", "Site", "Stage", "Unchanged", "Upstream",
    "blamed_on", "current_journal", "digest_of", "run_passes", "source_of",
]  # fmt: skip

# If this environment variable is set, the `pg.*` attributes are verified after each of our passes.
VERIFY_ATTRIBUTES = "PLAYGROUND_VERIFY_ATTRIBUTES"


def _caller() -> str:
    frame = sys._getframe(2)  # Past the `__init__` that asks for this default.
    return source_of(frame.f_code, frame.f_lineno)


class Unchanged(str):
    """The note of a pass that left the module exactly as it was.

    The pass manager then neither verifies nor prints the module again. For a large kernel, those
    take longer than most passes' own work.
    """


class Pass:
    """One named step of a pipeline. A subclass's docstring is shown to users in the explorer."""

    name: ClassVar[str]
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
    """One or more of MLIR's own passes. `pipeline` lists them as `mlir-opt` would take them."""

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
    is_user_edited: bool = False  # Whether a pass that the user added has run.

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
        """Remove from `waiting`, and return, the passes that are to follow this stage."""
        found = [step for after, step in self.waiting if after == stage]
        self.waiting = [(after, step) for after, step in self.waiting if after != stage]
        return found

    def unused_name(self, name: str, reserved: Collection[str] = ()) -> str:
        """`name`, or "name-2" and so on if a stage already has it."""
        taken = {"python", "trace", *reserved, *(stage.name for stage in self.stages)}
        names = (name, *(f"{name}-{k}" for k in range(2, len(taken) + 2)))
        return next(each for each in names if each not in taken)


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)


def current_journal() -> Journal:
    return _journal.get() or Journal()


def run_passes(
    module: ir.Module, passes: Sequence[Pass], facts: Facts, starting: Callable[[str], None]
) -> list[Stage]:
    """Run a pipeline, with the passes that the user added and without those switched off.

    `starting` is told each stage's name before its pass runs. The result has a stage for each pass.
    """
    journal = current_journal()
    first, pending = len(journal.stages), [*journal.take_after("trace"), *passes]
    while pending:
        step = pending.pop(0)
        is_added = all(step is not each for each in passes)
        journal.is_user_edited |= is_added
        name = journal.unused_name(step.name, journal.reserved if is_added else ())
        starting(name)
        state: State = "optional" if step.optional else "required"
        if step.optional and step.name in journal.skip:
            state = "skipped"
            note: str = Unchanged()
            seconds = 0.0
        else:
            began = time.perf_counter()
            note = _run_and_verify(step, name, module, facts)
            seconds = time.perf_counter() - began
        # The caller may have changed the module since an earlier pipeline printed it.
        is_printed = isinstance(note, Unchanged) and len(journal.stages) > first
        text = journal.text if is_printed else print_module(module)
        stage = Stage(name, "mlir", text, seconds, step.about, str(note), step.source, state)
        journal.record(stage)
        pending[:0] = journal.take_after(name)
    return journal.stages[first:]


def _run_and_verify(step: Pass, name: str, module: ir.Module, facts: Facts) -> str:
    with blamed_on(name, step.about, step.source, module.operation), module.operation.location:
        note = step.run(module, facts)
        if isinstance(note, Unchanged):
            return note
        module.operation.verify()
        # MLIR's passes make no `pg.*` attributes, and users may make whichever they like.
        is_ours = not (isinstance(step, Upstream) or current_journal().is_user_edited)
        if is_ours and os.environ.get(VERIFY_ATTRIBUTES):
            verifier.verify(module)
    return note or ""


@contextlib.contextmanager
def blamed_on(name: str, about: str, source: str, module: edit.Op) -> Iterator[None]:
    """If the step fails, record the IR as it left it, with a mark on the op at fault."""
    try:
        yield
    except (Refusal, edit.MLIRError) as error:
        if isinstance(error, Refusal):
            message, op = error.message, error.op or failures.op_at(module, error.spans)
            error.op = None  # It must not outlive its context.
        else:
            message, spans = failures.diagnosis(error)
            op = failures.op_at(module, spans, message)
        text = failures.print_marked(module, op)
        current_journal().record(Stage(name, "mlir", text, 0.0, about, message, source, "failed"))
        raise
