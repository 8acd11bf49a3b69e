"""What `pg.bench` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import TYPE_CHECKING, Self

from playground.bench import formats
from playground.bench.report import Report
from playground.bench.results import Timing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Benchmark(Timing, Report):
    """The subject's timing, and those to compare with it. A kernel is timed without its checks."""

    device: str
    checked: Timing | None = None
    baselines: Mapping[str, Timing] = field(default_factory=dict)

    kind = "benchmark"

    def _rows(self) -> Sequence[Timing]:
        return [Timing(**self._fields()), *(timing for timing, _ in self.comparisons())]

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing], keys: Sequence[object] = ()) -> Self:
        """`keys` has each row's key in `baselines`, or None. A key is by default the row's name."""
        subject, checked, baselines = None, None, {}
        for row, key in zip_longest(rows, keys):
            if row.estimated:
                raise ValueError("a benchmark holds measurements, and one row is an estimate")
            if not row.samples:
                raise ValueError("a benchmark needs samples")
            if row.role == "checked":
                checked = row
            elif subject is None and key is None and row.role != "baseline":
                subject = row
            else:
                baselines[row.name if key is None else str(key)] = row
        if subject is None:
            raise ValueError("a benchmark needs the row of its subject")
        device = subject.hardware if ", cuda " in subject.versions else "the CPU"
        return cls(**subject._fields(), device=device, checked=checked, baselines=baselines)

    def _contents(self) -> formats.Contents:
        contents = super()._contents()
        first_baseline = len(contents.records) - len(self.baselines)
        for record, key in zip(contents.records[first_baseline:], self.baselines, strict=True):
            record[formats.BASELINE_KEY] = key
        return contents

    @classmethod
    def _from_contents(cls, contents: formats.Contents) -> Self:
        keys = [record.get(formats.BASELINE_KEY) for record in contents.records]
        return cls._from_rows([formats.timing_of(record) for record in contents.records], keys)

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
            if difference := baseline.work.difference_from(self.work):
                verdict += f", for {difference}"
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
