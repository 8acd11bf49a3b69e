"""One timing with its statistics, and the work that it was for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import Enum
from typing import Any

import numpy as np

from playground.display.text import byte_rate, duration, figures, flop_rate
from playground.dtypes import DType

# A timing is noisy if its median's uncertainty, or the distance between its quartiles, is more than
# this share of the median.
_NOISY_MEDIAN, _NOISY_SPREAD = 0.1, 0.5
# Two ways to do one job may differ by this share in their counts, as when a block size changes.
_SAME_WORK = 0.1
# An estimate's `hardware` is its GPU's name and this, so it is never grouped with a measurement.
ESTIMATE_MARK = " (estimate)"


def plain(value: object) -> object:
    """A parameter's value as results hold it: a number, a string, None, or a tuple of those."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Enum) and isinstance(value, int | float | str):
        value = value.value
    if isinstance(value, tuple | list):
        return tuple(map(plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    return str(value if isinstance(value, DType) else getattr(value, "__name__", value))


def as_keywords(parameters: Mapping[str, object]) -> str:
    """The parameters as a call would pass them: "BM=64, BN=32"."""
    return ", ".join(f"{name}={value}" for name, value in parameters.items())


@dataclass(frozen=True)
class Work:
    """What one call does. A count is None where it is not known.

    `nbytes` is compulsory traffic: an element that is read many times counts once. Every load and
    store of global memory counts in `requested_bytes`. `arithmetic` is what does most of the flops,
    such as "f32" or "bf16 dot".
    """

    flops: float | None = None
    nbytes: float | None = None
    requested_bytes: float | None = None
    arithmetic: str = ""

    def difference_from(self, other: Work) -> str:
        """How the flops and bytes differ, as in "4x the flops". It is "" if they are alike."""
        differences = []
        pairs = {"flops": (self.flops, other.flops), "bytes": (self.nbytes, other.nbytes)}
        for name, (own, theirs) in pairs.items():
            if own is None or theirs is None or math.isclose(own, theirs, rel_tol=_SAME_WORK):
                continue
            if own and theirs:
                differences.append(f"{figures(own / theirs)}x the {name}")
            else:
                differences.append(f"more than the {name}" if own else f"none of the {name}")
        return " and ".join(differences)


@dataclass(frozen=True, repr=False)
class Timing:
    """The seconds that each run took. Half of the runs fall between `low` and `high`.

    A call that failed, or gave a wrong result, has an `error` and no samples. Its times are NaN.
    """

    name: str
    samples: tuple[float, ...]
    _: KW_ONLY
    parameters: Mapping[str, object] = field(default_factory=dict, hash=False)
    work: Work = Work()
    hardware: str = ""
    versions: str = ""
    error: str = ""
    notes: tuple[str, ...] = ()
    source: str = ""
    role: str = ""  # Its part in the result that holds it, such as "baseline" or "winner".
    estimated: bool = False  # If so, its one sample is from `pg.estimate`, and was not measured.
    bound: str = ""  # What limits an estimate.

    def __post_init__(self) -> None:
        # A file has a line for each note, so a note is never empty and never has two lines.
        lines = tuple(line for note in self.notes for line in note.splitlines() if line)
        object.__setattr__(self, "notes", lines)

    @property
    def gpu(self) -> str:
        """The GPU that an estimate is for, as `gpu=` names it. It is "" for a measurement."""
        return self.hardware.removesuffix(ESTIMATE_MARK) if self.estimated else ""

    def _fields(self) -> dict[str, Any]:
        """Those of a `Timing` by name, without any that a subclass adds."""
        return {each.name: getattr(self, each.name) for each in fields(Timing)}

    def _quantile(self, share: float) -> float:
        return float(np.quantile(self.samples, share)) if self.samples else math.nan

    @property
    def median(self) -> float:
        return self._quantile(0.5)

    @property
    def low(self) -> float:
        return self._quantile(0.25)

    @property
    def high(self) -> float:
        return self._quantile(0.75)

    @property
    def interval(self) -> tuple[float, float]:
        """Where the true median lies with 95% confidence, whatever the shape of the noise.

        The number of samples below it is binomial, with a standard deviation of sqrt(n) / 2.
        """
        reach = min(0.98 / math.sqrt(len(self.samples) or 1), 0.5)
        return self._quantile(0.5 - reach), self._quantile(0.5 + reach)

    @property
    def uncertainty(self) -> float:
        """Half of `interval`, as a share of the median."""
        low, high = self.interval
        return (high - low) / 2 / self.median

    @property
    def noisy(self) -> bool:
        wide = self.high - self.low > _NOISY_SPREAD * self.median
        return wide or self.uncertainty > _NOISY_MEDIAN

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.work.nbytes)

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.work.flops)

    def _rate(self, amount: float | None) -> float | None:
        return None if amount is None or not self.samples else amount / self.median

    def overlaps(self, other: Timing) -> bool:
        """Whether the noise hides which of the two is faster."""
        (a, b), (c, d) = self.interval, other.interval
        return a <= d and c <= b

    def rates(self) -> list[str]:
        """The bandwidth and the rate of arithmetic as text, where they are known."""
        known = ((byte_rate, self.bytes_per_second), (flop_rate, self.flops_per_second))
        return [text(rate) for text, rate in known if rate]

    def _summary(self) -> str:
        if not self.samples:
            return self.error.partition("\n")[0]
        if self.estimated:
            parts = [f"an estimated {duration(self.median)}", *self.rates()]
            return ", ".join([*parts, f"bound by {self.bound}"] if self.bound else parts)
        if len(self.samples) == 1:
            return ", ".join([duration(self.median), *self.rates()])
        spread = f"{duration(self.low)} to {duration(self.high)}, {len(self.samples)} runs"
        return ", ".join([f"{duration(self.median)} ({spread})", *self.rates()])

    def _label(self) -> str:
        label = f"{self.name} ({as_keywords(self.parameters)})" if self.parameters else self.name
        # Failures are listed together, whichever GPU each was for.
        return f"{label} on the {self.gpu}" if self.estimated and self.error else label

    def __repr__(self) -> str:
        return f"{self._label()}: {self._summary()}"
