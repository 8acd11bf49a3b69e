"""Adds up a log's time by any keys. It keeps a row for each group, and never the records."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter

from playground.onednn.breakdown import Breakdown, Row
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.reader import Skipped, stream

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
# oneDNN's own converter has other names for two of the keys.
KEYS |= {"mds": KEYS["descriptors"], "exts": KEYS["attributes"]}
DEFAULT_KEYS = ("prim_kind", "shapes")
EVENTS = ("exec", "create", "create_nested", "graph_exec", "graph_compile", "all")
_SKIPPED_KEPT = 20


@dataclass(slots=True)
class _Tally:
    """The running sums of one group, which become its `Row`."""

    slowest: Entry
    calls: int = 0
    untimed: int = 0
    time_ms: float = 0.0


def breakdown(
    source: str | os.PathLike[str] | Iterable[Entry | Skipped], *keys: str, event: str | None = None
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
    if event is not None and event not in EVENTS:
        raise LogError(f"{event!r} is not an event", f"use one of {', '.join(EVENTS)}")
    if event is None and {"operation", "event"} & set(keys):
        event = "all"
    if isinstance(source, str | os.PathLike):
        source = stream(source)
    elif hasattr(source, "skipped"):  # A log keeps its damaged records apart from its entries.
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
        kind = "all" if event == "all" else item.event
        counts[kind] += 1
        if event is None or event == kind:
            tallies = by_event.setdefault(kind, {})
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


def _rows(tallies: Mapping[tuple[str, ...], _Tally]) -> list[Row]:
    total = sum(tally.time_ms for tally in tallies.values()) or 1.0
    rows = [
        Row(key, each.calls, each.time_ms, each.time_ms / total * 100, each.untimed, each.slowest)
        for key, each in tallies.items()
    ]
    return sorted(rows, key=lambda row: (-row.time_ms, -row.calls))
