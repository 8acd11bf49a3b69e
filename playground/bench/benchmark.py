"""What `pg.bench` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Self

from playground.bench.report import Report
from playground.bench.results import Timing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _fields_of(timing: Timing) -> dict[str, Any]:
    return {each.name: getattr(timing, each.name) for each in fields(Timing)}


@dataclass(frozen=True, repr=False)
class Benchmark(Timing, Report):
    """The subject's timing, and those to compare with it. A kernel is timed without its checks."""

    device: str
    checked: Timing | None = None
    baselines: Mapping[str, Timing] = field(default_factory=dict)

    kind = "benchmark"

    def _rows(self) -> Sequence[Timing]:
        return [Timing(**_fields_of(self)), *(timing for timing, _ in self.comparisons())]

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        if not rows or not all(row.samples for row in rows):
            raise ValueError("a benchmark needs samples")
        subject, *others = rows
        return cls(
            **_fields_of(subject),
            device=subject.hardware if ", cuda " in subject.versions else "the CPU",
            checked=next((each for each in others if each.role == "checked"), None),
            baselines={each.name: each for each in others if each.role != "checked"},
        )

    def comparisons(self) -> list[tuple[Timing, str]]:
        """The other timings, each with how it compares with this one."""
        rows = []
        if checked := self.checked:
            cost = f"checks cost {checked.median / self.median - 1:+.0%}"
            overlap = checked.low <= self.high and self.low <= checked.high
            rows.append((checked, "checks cost less than the noise" if overlap else cost))
        for baseline in self.baselines.values():
            ratio = baseline.median / self.median
            verdict = f"{ratio:,.2f}x the time" if ratio < 100 else f"{ratio:,.0f}x the time"
            if baseline.hardware != self.hardware:
                verdict += ", on another device"
            elif baseline.overlaps(self):
                verdict += ", within the noise"
            rows.append((baseline, verdict))
        return rows

    def plot(self) -> Figure:
        from playground.bench.plots import bars

        return bars.figure_of(self, self.comparisons())

    def __repr__(self) -> str:
        others = [f"  {timing!r}, {verdict}" for timing, verdict in self.comparisons()]
        return "\n".join([f"{self.name} on {self.device}: {self._summary()}", *others, *self.notes])
