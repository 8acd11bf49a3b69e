"""What a user changed in a pipeline, in a form that can be hashed and sent to the worker."""

from __future__ import annotations

import base64
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from mlir import ir

from playground.backends import catalogue
from playground.ir import edit
from playground.ir.pass_manager import Facts, Journal, Pass, Refusal, Stage
from playground.passes import user
from playground.passes.replace_text import ReplaceText


class Added(NamedTuple):
    """One pass, and the stage that it follows.

    The payload is a `pg.Pass` pickled by this user's own process, a pass's name, or an edited text.
    """

    kind: Literal["pickled", "named", "edit"]
    name: str
    after: str
    payload: str
    original: str = ""  # For an edit, the digest of what was edited.


@dataclass(frozen=True)
class PassPlan:
    """The passes that a user added to the usual pipeline, and the names of those left out."""

    added: tuple[Added, ...] = ()
    skip: tuple[str, ...] = ()


def unpack(plan: PassPlan) -> list[tuple[str, Pass]]:
    # An edit stands for the stage itself, so it goes before the passes that follow that stage.
    ordered = sorted(plan.added, key=lambda each: each.kind != "edit")
    return [(each.after, _Guarded(_pass_of(each))) for each in ordered]


def _pass_of(added: Added) -> Pass:
    if added.kind == "edit":
        return ReplaceText(added.payload, added.original)
    if added.kind == "named":
        return catalogue.find(added.payload)
    try:
        return user.Hosted(pickle.loads(base64.b64decode(added.payload)))
    except Exception as error:
        raise Refusal(
            f"the pass `{added.name}` cannot be loaded in the compiler's process: {error!r}",
            "keep to globals that can be pickled, and import the rest inside the pass",
        ) from None


@dataclass(frozen=True)
class _Guarded(Pass):
    """An added pass, kept from changing what the rest of the pipeline and the launch count on."""

    inner: Pass

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.inner.name

    @property
    def about(self) -> str:
        return self.inner.about

    @property
    def source(self) -> str:
        return self.inner.source

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        before = _signatures(module, facts.entry)
        try:
            note = self.inner.run(module, facts)
        except (Refusal, edit.MLIRError):
            raise
        except Exception as error:  # One of ours, given IR that no pipeline would give it.
            why = repr(error) if edit.find(module.operation, {"gpu.func"}) else "it has no gpu.func"
            raise Refusal(
                f"the pass `{self.name}` cannot work on this IR: {why}",
                "our passes take a gpu.func in a gpu.module, as the stage before them leaves it",
            ) from None
        if _signatures(module, facts.entry) != before:
            raise Refusal(
                f"`{self.name}` changed the kernel's name or arguments, which the launch relies on",
                f"keep @{facts.entry} and its arguments as they are",
            )
        return note


def _signatures(module: ir.Module, entry: str) -> list[str]:
    """`entry` is empty when the IR is not that of a kernel to launch, and then anything goes."""
    functions = edit.find(module.operation, {"gpu.func", "func.func", "llvm.func"}) if entry else []
    return [
        str(op.attributes["function_type"])
        for op in functions
        if edit.str_attr(op, "sym_name") == entry
    ]


def finish(journal: Journal, last: Sequence[Stage]) -> list[Stage]:
    """Edited PTX, which needs no further step. Any other pass that is still waiting is an error."""
    edited: list[Stage] = []
    text = "".join(stage.text for stage in last if stage.language == "ptx")
    follows = "ptx"
    for after, step in journal.waiting:
        inner = getattr(step, "inner", None)
        if text and after == follows and isinstance(inner, ReplaceText):
            inner.require_original(text)
            text, follows = inner.text, journal.unused_name(inner.name)
            about = "Your edited PTX, in place of LLVM's. The assembler and the driver get this."
            edited.append(journal.record(Stage(follows, "ptx", text, 0.0, about)))
            continue
        if after == "ptx" and isinstance(inner, ReplaceText):
            raise Refusal(
                "this kernel's PTX was edited, and this target has no PTX",
                'run it on "cuda", or on the simulator for its chip, as in k.on("ptx:sm_80")',
            )
        names = ["trace", *(stage.name for stage in journal.stages if stage.language == "mlir")]
        raise Refusal(
            f"the pass `{step.name}` is to follow `{after}`, which is not an MLIR stage of this "
            f"pipeline{catalogue.suggestion(after, names)}",
            f"set `after` to one of {', '.join(names)}",
        )
    return edited
