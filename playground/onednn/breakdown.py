"""Where a log's time went: a row for each group of calls, shown as a table, a chart or CSV."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from playground.display.templating import render
from playground.display.text import plural, table
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.reader import Skipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ("calls", "total ms", "mean ms", "share")
_CSV_COLUMNS = ("ncalls", "time(ms)", "overall%", "agg_ncalls(avg)", "agg_time(ms)", "agg_overall%")
_SKIPPED_SHOWN, _MOST_BARS = 5, 100


@dataclass(frozen=True)
class Row:
    """One group. `untimed` of its calls have no time, and `slowest` took the longest."""

    key: tuple[str, ...]
    calls: int
    time_ms: float
    percent: float
    untimed: int
    slowest: Entry

    @property
    def mean_ms(self) -> float | None:
        return self.time_ms / (self.calls - self.untimed) if self.calls > self.untimed else None


@dataclass(frozen=True, repr=False)
class Breakdown:
    """The rows of one event, slowest first. It shows as a table.

    `left_out` counts the records of other events. `skipped` has the first few of the
    `skipped_count` damaged ones.
    """

    keys: tuple[str, ...]
    event: str
    rows: tuple[Row, ...]
    left_out: Mapping[str, int]
    skipped: tuple[Skipped, ...]
    skipped_count: int

    @property
    def calls(self) -> int:
        return sum(row.calls for row in self.rows)

    @property
    def time_ms(self) -> float:
        return sum(row.time_ms for row in self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def table(self, top: int | None = 20) -> str:
        """The `top` rows as text, and the sum of the rest. None gives every row."""
        # The numbers come first, because a key can be wider than the terminal.
        cells = [[*_numbers(row), *row.key] for row in self._top_rows(_checked(top))]
        lines = table([[*_COLUMNS, *self.keys], *cells], ">>>>" + "<" * len(self.keys))
        return "\n".join([self._title(), *lines, *remarks(self), *damage(self)])

    def plot(self, top: int | None = 12) -> Figure:
        """A new matplotlib figure, with a bar for each of the `top` rows and one for the rest."""
        from playground.onednn import chart

        rows = self._top_rows(min(_checked(top) or _MOST_BARS, _MOST_BARS))
        bars = [
            chart.Bar(row.key, row.time_ms, row.percent, row.calls, is_rest=row is not own)
            for row, own in zip(rows, self.rows, strict=False)
        ]
        damaged = [line.removesuffix(":") + "." for line in damage(self)[:1]]
        return chart.figure_of(bars, self.keys, self._title(), [*remarks(self), *damaged])

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """Every row, in the columns of oneDNN's converter. It also goes to `path`, if given."""
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*self.keys, *_CSV_COLUMNS])
        calls, time, percent = 0, 0.0, 0.0
        for count, row in enumerate(self.rows, 1):
            calls, time, percent = calls + row.calls, time + row.time_ms, percent + row.percent
            own = [row.calls, f"{row.time_ms:.9g}", f"{row.percent:.2f}"]
            running = [f"{calls / count:.2f}", f"{time:.9g}", f"{percent:.2f}"]
            writer.writerow([*map(_as_text, row.key), *own, *running])
        if path is not None:
            Path(path).expanduser().write_text(text.getvalue(), "utf-8")
        return text.getvalue()

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        rows = self._top_rows(20)
        return render(
            "onednn/templates/breakdown.html",
            title=self._title(),
            header=[*self.keys, *_COLUMNS],
            cells=[[*row.key, *_numbers(row)] for row in rows],
            align="<" * len(self.keys) + ">>>>",
            shares=[row.percent for row in rows],
            notes=[*remarks(self), *damage(self)],
        )

    def _title(self) -> str:
        return f"{self.event}: {_milliseconds(self.time_ms)} ms in {plural(self.calls, 'call')}"

    def _top_rows(self, top: int | None) -> list[Row]:
        """The first `top` rows, and one that sums the rest."""
        if top is None or len(self.rows) <= top + 1:
            return list(self.rows)
        rest = self.rows[top:]
        total = replace(
            rest[0],
            key=(f"({len(rest):,} more)", *[""] * (len(self.keys) - 1)),
            calls=sum(row.calls for row in rest),
            time_ms=sum(row.time_ms for row in rest),
            percent=sum(row.percent for row in rest),
            untimed=sum(row.untimed for row in rest),
        )
        return [*self.rows[:top], total]


def _checked(top: int | None) -> int | None:
    if top is not None and (not isinstance(top, int) or top < 1):
        raise LogError(f"`top` is {top!r}", "pass a number of rows, or None for all")
    return top


def _as_text(cell: str) -> str:
    """A spreadsheet would take a cell that starts with one of these for a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _milliseconds(time: float) -> str:
    return f"{time:,.0f}" if time >= 1000 else f"{time:.4g}"


def _numbers(row: Row) -> list[str]:
    """The cells under `_COLUMNS`."""
    if row.mean_ms is None:
        return [f"{row.calls:,}", "-", "-", "-"]
    times = map(_milliseconds, (row.time_ms, row.mean_ms))
    return [f"{row.calls:,}", *times, f"{row.percent:.1f}%"]


def remarks(result: Breakdown) -> list[str]:
    """Sentences on the calls that had no time, and on the events that were not counted."""
    lines = []
    if untimed := sum(row.untimed for row in result.rows):
        lines.append(f"No time was logged for {plural(untimed, 'call')}.")
    if result.left_out:
        others = ", ".join(f"{count:,} {event}" for event, count in result.left_out.items())
        lines.append(f"Other events, not counted: {others}.")
    return lines


def damage(result: Breakdown) -> list[str]:
    """Lines that count the damaged records, and list the first few."""
    if not result.skipped_count:
        return []
    lines = [f"  {each}" for each in result.skipped[:_SKIPPED_SHOWN]]
    if more := result.skipped_count - len(lines):
        lines.append(f"  and {more:,} more")
    return [f"Skipped {plural(result.skipped_count, 'damaged record')}:", *lines]
