"""The base classes of results. Every result can give its records, save itself, and show itself."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from playground.bench import csv_format, formats
from playground.bench.results import Timing
from playground.display import Png, progress
from playground.display.templating import render
from playground.errors import Error, LaunchError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

File = str | os.PathLike[str]
INTERRUPTED = "Interrupted: these are the results so far."
ESTIMATED = (
    "These times are estimates, and not measurements. No kernel ran, so no result was checked."
)
TOO_NOISY = "too noisy to conclude anything: stop other programs, or pass a larger seconds=."


class Listing(NamedTuple):
    """Lines of text under a heading. Those at the indices `new_lines` are tinted."""

    heading: str
    lines: list[str]
    new_lines: Collection[int] = ()


class Report:
    """A result that can be saved. `kind` names its class in a file."""

    kind: ClassVar[str]
    _flags: ClassVar[tuple[str, ...]] = ()  # The fields of this class that are `formats.FLAGS`.

    def _rows(self) -> Sequence[Timing]:
        """The timings that a file holds. `_from_rows` makes the result from them again."""
        raise NotImplementedError

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        raise NotImplementedError

    def _contents(self) -> formats.Contents:
        flags = frozenset(flag for flag in self._flags if getattr(self, flag))
        return formats.Contents(self.kind, self.records(), flags)

    @classmethod
    def _from_contents(cls, contents: formats.Contents) -> Self:
        result = cls._from_rows([formats.timing_of(each) for each in contents.records])
        flags = {flag: flag in contents.flags for flag in cls._flags}
        return replace(result, **flags)  # type: ignore[type-var]  # Every subclass is a dataclass.

    def plot(self) -> Figure:
        """A new matplotlib figure, to restyle or save."""
        raise NotImplementedError

    def records(self) -> list[formats.Record]:
        """One flat dict of plain values for each timing, as `pandas.DataFrame` takes them."""
        return [formats.record_of(row) for row in self._rows()]

    def to_json(self, path: File | None = None) -> str:
        """The whole result as JSON, which is also written to `path` if there is one."""
        return _write(formats.to_json(self._contents()), path, "utf-8")

    def to_csv(self, path: File | None = None) -> str:
        """The whole result as CSV, which is also written to `path` if there is one."""
        # Excel takes a file for UTF-8 only if it starts with a byte order mark.
        return _write(csv_format.write(self._contents()), path, "utf-8-sig")

    def _repr_png_(self) -> Png | None:
        from playground.display import plots

        return plots.png_of(self.plot()) if any(row.samples for row in self._rows()) else None


@dataclass(frozen=True, repr=False)
class Table(Report):
    """A result that is a list of timings. A notebook shows its plot, and then some text."""

    timings: tuple[Timing, ...]
    interrupted: bool = False

    _flags: ClassVar[tuple[str, ...]] = ("interrupted",)

    def _rows(self) -> Sequence[Timing]:
        return self.timings

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        return cls(tuple(rows))

    @property
    def failures(self) -> list[Timing]:
        return [each for each in self.timings if each.error]

    @property
    def estimated(self) -> bool:
        """Whether it holds estimates, as it does if it was made with `gpu=`."""
        return any(each.estimated for each in self.timings)

    def by_device(self) -> dict[str, list[Timing]]:
        """The timings that have samples, by device. Times compare only within a device."""
        groups: dict[str, list[Timing]] = {}
        for each in self.timings:
            if each.samples:
                groups.setdefault(each.hardware, []).append(each)
        return groups

    def _require_samples(self) -> None:
        if not self.by_device():
            raise LaunchError("there is no timing to plot", "see the result's `failures`")

    def _parameter_values(self) -> dict[str, list[object]]:
        """The values that each parameter takes, in the order in which they first appear."""
        return {
            name: list(dict.fromkeys(each.parameters.get(name) for each in self.timings))
            for name in self.timings[0].parameters
        }

    def remarks(self) -> list[str]:
        """What a reader should know before trusting the plot."""
        remarks = [INTERRUPTED] if self.interrupted else []
        if self.estimated:
            remarks.append(ESTIMATED)
        remarks += dict.fromkeys(note for each in self.timings for note in each.notes)
        if noisy := sum(each.noisy for each in self.timings):
            remarks.append(f"{noisy} of {len(self.timings)} timings are {TOO_NOISY}")
        return remarks

    def _folded(self) -> list[Listing]:
        return [Listing(each._label(), each.error.splitlines()) for each in self.failures]

    def text_html(self) -> str:
        """What a notebook shows under the plot."""
        return render("bench/templates/table.html", remarks=self.remarks(), listings=self._folded())

    def _listing(self) -> list[str]:
        lines = []
        for hardware, timings in self.by_device().items():
            lines += [f"On {hardware}:", *(f"  {each!r}" for each in timings)]
        return lines

    def __repr__(self) -> str:
        failures = ["Failed:", *(f"  {each!r}" for each in self.failures)] if self.failures else []
        return "\n".join([*self._listing(), *failures, *self.remarks()]) or "Nothing was timed."

    def _ipython_display_(self) -> None:
        progress.show_in_notebook(self)


def _write(text: str, path: File | None, encoding: str) -> str:
    if path is not None:
        try:
            Path(path).expanduser().write_text(text, encoding, newline="")
        except OSError as error:
            raise Error(f"{path} cannot be written: {error.strerror}", "name another") from None
    return text
