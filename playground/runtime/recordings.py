"""What the explorer can show: anything with a name, a target, sources and stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from playground.display import Bundle
from playground.forward import Forward
from playground.frontend import trace as tracing
from playground.ir.pass_manager import Stage, source_of
from playground.sources import Sources


class Explorable(Protocol):
    """The explorer also uses these of `Compiled`'s members, on whatever has them.

    `for_target` gives more tabs; `plan` with `skipping` and `edit` lets passes be switched off and
    stages be edited; `resources` and `threads` go beside the SASS; `problem` marks a failure.
    """

    @property
    def name(self) -> str: ...
    @property
    def target(self) -> str: ...
    @property
    def sources(self) -> Sources: ...
    @property
    def stages(self) -> Sequence[Stage]: ...


explorer_hook: Forward[[Explorable, str | None, str], Bundle] = Forward()


def explorer_bundle(shown: Explorable, show: str | None = None, banner: str = "") -> Bundle:
    """The explorer, for `_repr_mimebundle_`. It opens at the stage `show`, under `banner`."""
    return explorer_hook(shown, show, banner)


@dataclass(frozen=True, repr=False)
class Recording:
    """Stages with no kernel to launch: those of `%%mlir`, or those up to a `problem`."""

    name: str
    target: str
    sources: Sources
    stages: Sequence[Stage]
    problem: str = ""

    def __repr__(self) -> str:
        ending = ", then a failure" if self.problem else ""
        return f"<{self.name}: {len(self.stages)} stages{ending}>"

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        return explorer_bundle(self)


def first_stages(trace: tracing.Trace, seconds: float = 0.0) -> list[Stage]:
    written = "The kernel and the helpers it calls."
    traced = (
        "The Python is traced into MLIR, as one thread's or block's program. Helpers are inlined, "
        "and everything known at compile time is worked out."
    )
    source = source_of(tracing.trace_kernel.__code__)
    return [
        Stage("python", "python", trace.sources.listing(), 0.0, written),
        Stage("trace", "mlir", trace.text, seconds, traced, source=source),
    ]
