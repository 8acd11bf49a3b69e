"""What the passes learn about a kernel that its launch needs to know."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from playground.ir.launch_values import Formula
from playground.ir.locations import spans_of
from playground.sources import Span


@dataclass(frozen=True)
class Site:
    """One run-time check. `{0}` and `{1}` in its message are values that a failing thread logs."""

    kind: str
    message: str
    fix: str
    spans: Sequence[Span]
    # For a check of one index: which axis it is for, and how many axes the tensor has.
    axis: int | None = None
    rank: int = 0


@dataclass
class Facts:
    """Each pass may add to these. They are stored as JSON beside the compiled code."""

    entry: str = ""  # The name of the kernel's function.
    sites: list[Site] = field(default_factory=list)
    # The total bytes of shared memory, then each size that must not be negative.
    shared: list[Formula] = field(default_factory=list)
    shared_spans: Sequence[Span] = ()
    # For each shared buffer that has a fixed place: its name, offset, shape and element size.
    buffers: list[tuple[str, int, list[int], int]] = field(default_factory=list)
    # Whether the kernel takes a pointer to a status record after its own arguments.
    has_status: bool = False
    # Whether it has a grid barrier. A pointer to that one's words then follows its own arguments.
    is_cooperative: bool = False
    # What one backend's passes tell that backend's launcher.
    target: dict[str, Any] = field(default_factory=dict)

    @property
    def hidden_pointers(self) -> int:
        """How many of the kernel's last parameters are the grid's barrier and the status record."""
        return self.is_cooperative + self.has_status

    def require_ptx_version(self, version: int) -> None:
        """Note that an instruction needs this version of PTX, such as 81 for 8.1."""
        self.target["ptx_version"] = max(self.target.get("ptx_version", 0), version)

    def add_site(
        self,
        op: ir.OpView,
        kind: str,
        message: str,
        fix: str,
        *,
        axis: int | None = None,
        rank: int = 0,
    ) -> int:
        """Record a check that is blamed on `op`, and return the number that a failure logs."""
        self.sites.append(Site(kind, message, fix, spans_of(op.location), axis, rank))
        return len(self.sites) - 1
