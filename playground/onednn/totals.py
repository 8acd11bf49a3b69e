"""Adds up a log's time by any keys. It keeps a row for each group, and never the records."""

from __future__ import annotations

import csv
import io
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from playground.onednn import reader, tables
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.reader import Skipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIELDS = ("component", "operation", "event", "engine", "prim_kind", "impl", "prop_kind", "shapes")
KEYS: dict[str, Callable[[Entry], str]] = {
    **{name: attrgetter(name) for name in _FIELDS},
    "descriptors": lambda entry: " ".join(map(str, entry.descriptors)),
    "attributes": lambda entry: str(entry.attributes),
    "aux": attrgetter("aux_text"),
    "dtypes": lambda entry: ":".join(d.dtype for d in entry.descriptors if not d.is_absent),
    "alg": lambda entry: entry.aux.get("alg", ""),
    "post_ops": lambda entry: "+".join(map(str, entry.attributes.post_ops)),
}
# The names that oneDNN's own converter has for two of them.
KEYS |= {"mds": KEYS["descriptors"], "exts": KEYS["attributes"]}
DEFAULT_KEYS = ("prim_kind", "shapes")
EVENTS = ("exec", "create", "create_nested", "graph_exec", "graph_compile", "all")
_SKIPPED_KEPT = 20
_CSV_COLUMNS = ("ncalls", "time(ms)", "overall%", "agg_ncalls(avg)", "agg_time(ms)", "agg_overall%")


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
        return tables.as_text(self, _checked(top))

    def plot(self, top: int | None = 12) -> Figure:
        """A new matplotlib figure, with a bar for each of the `top` rows and one for the rest."""
        from playground.onednn import chart

        return chart.figure_of(self, _checked(top))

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
        return tables.as_html(self, 20)


def _checked(top: int | None) -> int | None:
    if top is not None and (not isinstance(top, int) or top < 1):
        raise LogError(f"`top` is {top!r}", "pass a number of rows, or None for all")
    return top


def _as_text(cell: str) -> str:
    """A spreadsheet would take a cell that starts with one of these for a formula."""
    return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@dataclass(slots=True)
class _Tally:
    slowest: Entry
    calls: int = 0
    untimed: int = 0
    time_ms: float = 0.0


def require_event(event: str | None) -> None:
    if event is not None and event not in EVENTS:
        raise LogError(f"{event!r} is not an event", f"use one of {', '.join(EVENTS)}")


def breakdown(
    source: str | os.PathLike[str] | Iterable[Entry | Skipped],
    *keys: str,
    event: str | None = None,
) -> Breakdown:
    """Where the time went, grouped by `keys`, or by prim_kind and shapes.

    `source` is a log, some entries, or the path of a file, which is read a line at a time. `event`
    is one of `EVENTS`. By default it is the first of those that the log has, or "all" if the keys
    tell events apart.
    """
    keys = keys or DEFAULT_KEYS
    for key in keys:
        if not isinstance(key, str) or key not in KEYS:
            raise LogError(f"{key!r} is not a key", f"pass one or more of {', '.join(KEYS)}")
    require_event(event)
    if event is None and {"operation", "event"} & set(keys):
        event = "all"
    if isinstance(source, str | os.PathLike):
        source = reader.stream(source)
    elif hasattr(source, "skipped"):
        source = (item for part in (source, source.skipped) for item in part)

    getters = [KEYS[key] for key in keys]
    by_event: dict[str, dict[tuple[str, ...], _Tally]] = {}
    counts: Counter[str] = Counter()
    skipped: list[Skipped] = []
    skipped_count = 0
    for item in source:
        if isinstance(item, Skipped):
            skipped_count += 1
            if len(skipped) < _SKIPPED_KEPT:
                skipped.append(item)
            continue
        if not isinstance(item, Entry):
            raise LogError(
                f"a breakdown is made of entries, not of a {type(item).__name__}",
                "pass a path, or what pg.verbose.parse(text) gives",
            )
        own = "all" if event == "all" else item.event
        counts[own] += 1
        if event is None or event == own:
            tallies = by_event.setdefault(own, {})
            group = tuple([get(item) for get in getters])
            tally = tallies.get(group) or tallies.setdefault(group, _Tally(item))
            tally.calls += 1
            if item.time_ms is None:
                tally.untimed += 1
                continue
            tally.time_ms += item.time_ms
            if item.time_ms > (tally.slowest.time_ms or 0):
                tally.slowest = item

    event = event or next((each for each in (*EVENTS, *counts) if each in counts), "exec")
    left_out = {name: count for name, count in counts.items() if name != event}
    rows = _rows(by_event.get(event, {}))
    return Breakdown(keys, event, tuple(rows), left_out, tuple(skipped), skipped_count)


def _rows(tallies: Mapping[tuple[str, ...], _Tally]) -> Sequence[Row]:
    total = sum(tally.time_ms for tally in tallies.values()) or 1.0
    rows = [
        Row(key, each.calls, each.time_ms, each.time_ms / total * 100, each.untimed, each.slowest)
        for key, each in tallies.items()
    ]
    return sorted(rows, key=lambda row: (-row.time_ms, -row.calls))
