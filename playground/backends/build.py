"""A request for machine code, and the result. Both cross to the worker process as JSON."""

from __future__ import annotations

import base64
import importlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from mlir import ir

from playground.backends import catalogue, plans
from playground.backends.plans import Plan
from playground.ir import edit, failures
from playground.ir.context import new_context, print_module
from playground.ir.pass_manager import Facts, Journal, Refusal, Site, Stage, run_passes
from playground.passes import replace_text
from playground.passes.expand_facades import MARK, ExpandFacades
from playground.sources import Span

# The backend of a request that only runs its plan's passes, on any IR.
NO_BACKEND = ""


@dataclass(frozen=True)
class Request:
    """All that affects the code. `variant` is a chip such as "sm_80", or a CPU gang shape."""

    text: str
    backend: str
    variant: str
    checked: bool
    plan: Plan = plans.USUAL

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Request:
        return replace(cls(**data), plan=Plan.from_json(data["plan"]))


@dataclass(frozen=True)
class Build:
    """Every stage after tracing, and the code to load: an object file, PTX, or MLIR to simulate."""

    stages: tuple[Stage, ...]
    code: bytes
    facts: Facts

    def to_json(self) -> dict[str, Any]:
        stages = [stage_to_json(stage, self.stages[:k]) for k, stage in enumerate(self.stages)]
        code = base64.b64encode(self.code).decode()
        return {"stages": stages, "code": code, "facts": asdict(self.facts)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Build:
        facts = Facts(**data["facts"])
        facts.shared_spans = [Span(*span) for span in facts.shared_spans]
        facts.sites = [
            Site(**site | {"spans": [Span(*span) for span in site["spans"]]})
            for site in data["facts"]["sites"]
        ]
        stages: list[Stage] = []
        for stage in data["stages"]:
            stages.append(stage_from_json(stage, stages))
        return cls(tuple(stages), base64.b64decode(data["code"]), facts)


def stage_to_json(stage: Stage, earlier: Sequence[Stage]) -> dict[str, Any]:
    """Many passes change nothing, and their text is left out."""
    return asdict(stage) | ({"text": None} if earlier and earlier[-1].text == stage.text else {})


def stage_from_json(data: dict[str, Any], earlier: Sequence[Stage]) -> Stage:
    stage = Stage(**data)
    return replace(stage, text=earlier[-1].text) if data["text"] is None else stage


def build(
    request: Request,
    starting: Callable[[str], None] = lambda name: None,
    finished: Callable[[Stage], None] = lambda stage: None,
) -> Build:
    """Run a target's pipeline in this process.

    `starting` is told each step's name, and `finished` is given each MLIR and LLVM stage.
    """
    journal = Journal(request.text, skip=request.plan.skip, listener=finished)
    try:
        with new_context(), journal.active():
            starting("parse")
            module = _parse(request.text)
            journal.waiting = plans.unpack(request.plan)
            try:
                return _generate(module, request, journal, starting)
            except ir.MLIRError as error:
                raise _refusal(error, request, journal) from None
    except Refusal as refusal:
        refusal.stages = journal.stages
        raise


def _parse(text: str) -> ir.Module:
    try:
        return ir.Module.parse(text)
    except ir.MLIRError as error:
        message, spans = failures.diagnosis(error)
        raise Refusal(f"this is not valid MLIR: {message}", "correct the IR", spans) from None


def _generate(
    module: ir.Module, request: Request, journal: Journal, starting: Callable[[str], None]
) -> Build:
    if request.backend == NO_BACKEND:
        facts, code = Facts(), b""
        replace_text.keep_names(module, request.text)
        stages = run_passes(module, [], facts, starting)
        stages = stages or [Stage("parse", "mlir", print_module(module), 0.0)]
    else:
        package = "nvidia" if request.backend == "cuda" else request.backend
        codegen = importlib.import_module(f"playground.backends.{package}.codegen")
        facts = Facts(entry=edit.kernel_of(module).attributes["sym_name"].value)
        journal.reserved = catalogue.ours() if request.plan.added else ()
        stages = run_passes(module, [ExpandFacades()] * (MARK in request.text), facts, starting)
        later, code = codegen.generate(module, request, facts, starting)
        stages += later
    for stage in plans.finish(journal, stages[-1:]):
        stages, code = [*stages, stage], stage.text.encode()
    return Build(tuple(stages), code, facts)


def _refusal(error: ir.MLIRError, request: Request, journal: Journal) -> Refusal:
    message, spans = failures.diagnosis(error)
    if request.backend != NO_BACKEND and not request.plan.added:
        return Refusal(
            f"the {request.backend} target cannot compile this: {message}",
            "check the raw ops from pg.dialects on this line",
            spans,
        )
    failed = [f"the pass `{each.name}`" for each in journal.stages if each.state == "failed"]
    return Refusal(
        f"{failed[0] if failed else 'code generation'} failed: {message}",
        "look at the IR that it was given, and at what the passes before it made",
        spans,
    )
