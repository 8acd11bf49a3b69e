"""Finds the records in a log as people save it, one line at a time."""

from __future__ import annotations

import functools
import io
import itertools
import json
import os
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from playground.onednn import fields, pasting
from playground.onednn.entry import Entry
from playground.onednn.fields import Damage
from playground.onednn.records import RecordReader
from playground.onednn.wrapping import ENDS_IN_TIME, Reading, Unwrapper, may_continue_time

LONGEST_LINE = 2**16
_COMMAS_BEFORE_DESCRIPTORS = 9  # At most.
_LINES_BETWEEN_RECORDS = 8  # At most, for them to count as neighbours.

_REST_OF_A_PROBLEM = re.compile(r"\s*(?:[\w:*]*,[0-9.e+-]+|[0-9]+\.[0-9e+-]+)\s*")


class Skipped(NamedTuple):
    """A damaged record. Lines count from 1."""

    line: int
    reason: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}"


def stream(path: str | os.PathLike[str]) -> Iterator[Entry | Skipped]:
    """Each record of a file, in order, without holding the file in memory."""
    with Path(path).expanduser().open("rb") as file:
        yield from scan_bytes(file)


def scan_bytes(file: io.BufferedReader) -> Iterator[Entry | Skipped]:
    # PowerShell's `>` writes UTF-16. Other programs' output may be in any encoding at all.
    return scan(io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace"))


def scan(file: TextIO) -> Iterator[Entry | Skipped]:
    """Each record of a text. Headers, diagnostics and other programs' output are passed over."""
    lines = _Lookahead(_lines(file))
    records, unwrapper = RecordReader(), Unwrapper(lines.ahead)
    was_timed = False  # Whether the last record had a time.
    unfinished = False  # Whether it was cut short, so that its other half may follow.
    for line in lines:
        number = lines.number
        if line is None:
            yield Skipped(number, f"it is longer than {LONGEST_LINE:,} characters")
            continue
        entry = records.repeat(line, number)
        if entry and not may_continue_time(lines.following, line):
            unwrapper.see(line)
            was_timed, unfinished = True, False
            yield entry
            continue
        before, *pieces = pasting.MARKER.split(line)
        is_fragment = ":blocked:" in before
        if is_fragment and not unfinished:
            yield Skipped(number, "it is part of a record whose start is missing")
        unfinished = is_fragment and not ENDS_IN_TIME.search(before)
        if not pieces and not pasting.splits_marker(line, lines.following):
            continue
        if fields.RELEASE.search(line):
            unwrapper.start_run()
        unwrapper.see(line)

        # Only the last record of a line can go on in the next.
        for marker, text in zip(pieces[:-2:2], pieces[1:-2:2], strict=True):
            reading = _read(records, number, f"{marker}_verbose{text}")
            if isinstance(reading, Entry) and reading.time_ms is None:
                reading = Damage("it is cut short by the next record")
            if reading is not None:
                yield reading if isinstance(reading, Entry) else Skipped(number, str(reading))

        joined, reading = unwrapper.join(line, functools.partial(_read, records, number))
        lines.skip(len(joined) - 1)
        if isinstance(reading, Entry) and reading.time_ms is None and not reading.extra:
            cut = _why_cut(joined[-1], lines, records.expects_times, was_timed)
            reading = Damage(cut) if cut else reading
        if isinstance(reading, Damage):
            unfinished = not pieces or pieces[-1].count(",") <= _COMMAS_BEFORE_DESCRIPTORS
            yield Skipped(number, str(reading))
        elif reading is not None:
            was_timed = reading.time_ms is not None
            if len(pieces) == 2 and len(joined) == 1 and not is_fragment:
                records.remember(line, reading)
            yield reading


def _read(records: RecordReader, number: int, line: str) -> Reading:
    """What follows the last marker of a line."""
    _, *pieces = pasting.MARKER.split(line)
    if not pieces:
        return Damage("it is cut short in its marker")
    if len(line) > LONGEST_LINE + 1:
        return Damage(f"it is longer than {LONGEST_LINE:,} characters")
    try:
        return records.read(pieces[-2], pasting.plain(pieces[-1]), number)
    except Damage as damage:
        return damage


def _why_cut(line: str, lines: _Lookahead, expects_times: bool, was_timed: bool) -> str | None:
    """The reason, if a record with no time was cut short, judging by the lines around it."""
    if _REST_OF_A_PROBLEM.fullmatch(lines.following):
        return "it may be wrapped: join the next line to it, or delete that line"
    nearby = itertools.islice(lines.ahead(), _LINES_BETWEEN_RECORDS)
    next_record = next(filter(pasting.MARKER.search, nearby), "")
    alone = was_timed and ENDS_IN_TIME.search(next_record)
    if expects_times and (alone or not line.endswith("\n")):
        return "it is cut short before its time"
    return None


class _Lookahead:
    """Iterates over lines, and holds those that were looked at before their turn."""

    def __init__(self, lines: Iterator[str | None]) -> None:
        self._lines = lines
        self._held: deque[str | None] = deque()
        self.number = 0  # That of the last line that was taken.

    def __iter__(self) -> Iterator[str | None]:
        while self._hold(1):
            self.number += 1
            yield self._held.popleft()

    @property
    def following(self) -> str:
        return (self._held[0] or "") if self._hold(1) else ""

    def ahead(self) -> Iterator[str]:
        """The lines to come, without taking them."""
        count = 0
        while self._hold(count + 1):
            yield self._held[count] or ""
            count += 1

    def skip(self, count: int) -> None:
        self.number += count
        for _ in range(count):
            self._held.popleft()

    def _hold(self, count: int) -> bool:
        """Read on until `count` lines are held. False if the text has too few."""
        if len(self._held) < count:
            self._held.extend(itertools.islice(self._lines, count - len(self._held)))
        return len(self._held) >= count


def _lines(file: TextIO) -> Iterator[str | None]:
    """Each line. One that is too long is never held whole, and gives None if it had a marker."""
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) <= LONGEST_LINE or line.endswith("\n"):
            yield pasting.visible(line)
            continue
        marked = "_verbose," in line
        while not line.endswith("\n") and (more := file.readline(LONGEST_LINE)):
            line = line[-len("_verbose") :] + more
            marked = marked or "_verbose," in line
        yield None if marked else ""
