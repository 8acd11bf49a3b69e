"""A log held in memory."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import SupportsIndex

from playground.display.text import plural
from playground.onednn import reproducers, totals
from playground.onednn.breakdown import Breakdown
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.fields import quoted
from playground.onednn.reader import Skipped, scan, stream
from playground.onednn.replays.replay import Replay, replay


@dataclass(repr=False)
class Log:
    """Its records in order, and those that were too damaged to read.

    `str(log)` is its entries in today's format. A notebook shows its breakdown.
    """

    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def breakdown(self, *keys: str, event: str | None = None) -> Breakdown:
        """Where the time went. See `pg.verbose.breakdown`."""
        return totals.breakdown(self, *keys, event=event)

    def benchdnn(self, driver: str | None = None, *, unique: bool = False) -> list[str]:
        """benchdnn's arguments for each entry, or for those of one driver, such as "conv"."""
        return list(reproducers.lines_for(self.entries, driver, unique))

    def replay(self, entry: Entry | SupportsIndex, *, seed: int = 0) -> Replay:
        """`pg.verbose.replay` of an entry or its index, with the times of all that equal it."""
        if isinstance(entry, SupportsIndex):
            entry = self.entries[entry]
        return replay(entry, among=self.entries, seed=seed)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Entry:
        return self.entries[index]

    def __str__(self) -> str:
        return "".join(f"{entry}\n" for entry in self.entries)

    def __repr__(self) -> str:
        return f"<log of {plural(len(self), 'record')}, {len(self.skipped):,} skipped>"

    def _repr_html_(self) -> str:
        return self.breakdown()._repr_html_()


def _collect(items: Iterable[Entry | Skipped]) -> Log:
    log = Log()
    for item in items:
        if isinstance(item, Skipped):
            log.skipped.append(item)
        else:
            log.entries.append(item)
    return log


def read(path: str | os.PathLike[str]) -> Log:
    """The log in a file."""
    if isinstance(path, str) and "_verbose," in path and not os.path.exists(path):
        raise LogError("read takes a file's path, not a log's text", "use pg.verbose.parse(text)")
    return _collect(stream(path))


def _names_a_file(text: str) -> bool:
    is_one_line = "\n" not in text
    has_suffix = text.lower().endswith((".log", ".txt", ".out"))
    return is_one_line and (has_suffix or os.path.isfile(os.path.expanduser(text)))


def parse(text: str) -> Log:
    """The log in some text."""
    if not isinstance(text, str):
        raise LogError(
            f"parse takes a log's text, not a {type(text).__name__}",
            "pass a str, or give a file's path to pg.verbose.read",
        )
    if "_verbose," not in text and _names_a_file(text):
        raise LogError(
            f"parse takes a log's text, and {quoted(text)} is the name of a file",
            "give a file's path to pg.verbose.read",
        )
    return _collect(scan(io.StringIO(text, newline=None)))
