"""A request for machine code, and the result. Both cross to the worker process as JSON."""

from __future__ import annotations

import base64
import importlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from mlir import ir

from playground.locations import Span, spans_of
from playground.mlir_context import new_context
from playground.passes import edit
from playground.passes.base import Facts, Refusal, Site, Stage, run_passes
from playground.passes.expand_facades import ExpandFacades, facades_in


@dataclass(frozen=True)
class Request:
    """All that affects the code. `variant` is a chip such as "sm_80", or a CPU gang shape."""

    text: str
    backend: str
    variant: str
    checked: bool


@dataclass(frozen=True)
class Build:
    """Every stage after tracing, and the code to load: an object file, PTX, or MLIR to simulate."""

    stages: tuple[Stage, ...]
    code: bytes
    facts: Facts

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"code": base64.b64encode(self.code).decode()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Build:
        facts = Facts(**data["facts"])
        facts.shared_spans = [Span(*span) for span in facts.shared_spans]
        facts.sites = [
            Site(**site | {"spans": [Span(*span) for span in site["spans"]]})
            for site in data["facts"]["sites"]
        ]
        stages = tuple(Stage(**stage) for stage in data["stages"])
        return cls(stages, base64.b64decode(data["code"]), facts)


def build(request: Request, starting: Callable[[str], None] = lambda name: None) -> Build:
    """Run a target's pipeline in this process. `starting` is told each step's name."""
    codegen = importlib.import_module(f"playground.targets.{request.backend}.codegen")
    with new_context():
        module = ir.Module.parse(request.text)
        facts = Facts(entry=edit.kernel_of(module).attributes["sym_name"].value)
        try:
            early = [ExpandFacades()] if facades_in(module) else []
            stages = run_passes(module, early, facts, starting)
            later, code = codegen.generate(module, request, facts, starting)
            stages += later
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            raise Refusal(
                f"the {request.backend} target cannot compile this: {first.message}",
                "check the raw ops from pg.dialects on this line",
                spans_of(first.location),
            ) from None
    return Build(tuple(stages), code, facts)
