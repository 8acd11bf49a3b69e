"""What `pg.bench` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def unit_for(seconds: float) -> tuple[float, str]:
    """The largest unit of which `seconds` is at least one, as its length and its name."""
    units = (1.0, "s"), (1e-3, "ms"), (1e-6, "µs")
    return next((unit for unit in units if seconds >= unit[0] * 0.9995), (1e-9, "ns"))


def duration(seconds: float) -> str:
    length, name = unit_for(seconds)
    return f"{seconds / length:.3g} {name}"


@dataclass(frozen=True, repr=False)
class Timing:
    """The seconds that each run took. Half of the runs fall between `low` and `high`."""

    name: str
    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def low(self) -> float:
        return float(np.quantile(self.samples, 0.25))

    @property
    def high(self) -> float:
        return float(np.quantile(self.samples, 0.75))

    def _summary(self) -> str:
        spread = f"{duration(self.low)} to {duration(self.high)}"
        return f"{duration(self.median)} ({spread}, {len(self.samples)} runs)"

    def __repr__(self) -> str:
        return f"{self.name}: {self._summary()}"


@dataclass(frozen=True, repr=False)
class Benchmark(Timing):
    """A timing, with those taken beside it. For a kernel it is that of the unchecked build."""

    device: str
    checked: Timing | None = None
    baselines: Mapping[str, Timing] = field(default_factory=dict)

    def comparisons(self) -> list[tuple[Timing, str]]:
        """The other timings, each with how it compares with this one."""
        rows = []
        if checked := self.checked:
            cost = f"checks cost {checked.median / self.median - 1:+.0%}"
            overlap = checked.low <= self.high and self.low <= checked.high
            rows.append((checked, "checks cost less than the noise" if overlap else cost))
        for baseline in self.baselines.values():
            rows.append((baseline, f"{baseline.median / self.median:,.2f}x the time"))
        return rows

    def plot(self) -> Figure:
        """A new matplotlib figure, to restyle or save."""
        from playground.perf import bars

        return bars.figure_of(self)

    def __repr__(self) -> str:
        others = [f"  {timing!r}, {verdict}" for timing, verdict in self.comparisons()]
        return "\n".join([f"{self.name} on {self.device}: {self._summary()}", *others])

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        from playground.perf import bars

        return bars.png_of(self.plot())
