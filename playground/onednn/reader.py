"""Finds the records in a log as people save it, one line at a time."""

from __future__ import annotations

import io
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from playground.onednn.entry import Entry
from playground.onednn.fields import Damage
from playground.onednn.records import RecordReader

LONGEST_LINE = 2**16
_COMMAS_BEFORE_DESCRIPTORS = 9  # At most.

# Anything may come before it: indentation, a rank's prefix, a progress bar, another record.
_MARKER = re.compile(r'(onednn|dnnl|mkldnn|playground)_verbose(?=[,;\t]|"[,;]|\s*$)')
_NOISE = re.compile(r"\x1b\[[0-9;]*[mK]|\x00")  # A terminal's colours, and padding.
# What a paste, a quotation or a spreadsheet leaves after the last field.
_TRAILING = " \t\n`'\",|\xa0\u200b\ufeff"
_ENDS_IN_TIME = re.compile(r",[0-9][0-9.e+-]*[\s`\"]*$")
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
    records = RecordReader()
    was_timed = False  # Whether the last record had a time.
    unfinished = False  # Whether it was cut short, so that its other half may follow.
    lines = itertools.chain(_lines(file), [""])
    for number, (line, following) in enumerate(itertools.pairwise(lines), 1):
        if line is None:
            yield Skipped(number, f"it is longer than {LONGEST_LINE:,} characters")
            continue
        if entry := records.repeat(line, number):
            was_timed, unfinished = True, False
            yield entry
            continue
        before, *pieces = _MARKER.split(line)
        is_fragment = ":blocked:" in before
        if is_fragment and not unfinished:
            yield Skipped(number, "it is part of a record whose start is missing")
        unfinished = is_fragment and not _ENDS_IN_TIME.search(before)

        for marker, text in zip(pieces[::2], pieces[1::2], strict=True):
            try:
                # A notebook's JSON spells the end of the line out.
                entry = records.read(marker, text.rstrip(_TRAILING).removesuffix("\\n"), number)
                if entry and entry.time_ms is None:
                    if text is not pieces[-1]:
                        raise Damage("it is cut short by the next record")
                    _require_whole(text, following or "", records.expects_times, was_timed)
            except Damage as damage:
                unfinished = text.count(",") <= _COMMAS_BEFORE_DESCRIPTORS
                yield Skipped(number, str(damage))
                continue
            if entry:
                was_timed = entry.time_ms is not None
                if len(pieces) == 2 and not is_fragment:
                    records.remember(line, entry)
                yield entry


def _require_whole(text: str, following: str, expects_times: bool, was_timed: bool) -> None:
    """Raise Damage if a record with no time was cut short, judging by the lines around it."""
    if _REST_OF_A_PROBLEM.fullmatch(following):
        raise Damage("it is wrapped onto the next line")
    alone = was_timed and _MARKER.search(following) and _ENDS_IN_TIME.search(following)
    if expects_times and (alone or not text.endswith("\n")):
        raise Damage("it is cut short before its time")


def _lines(file: TextIO) -> Iterator[str | None]:
    """Each line. One that is too long is never held whole, and gives None if it had a marker."""
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) <= LONGEST_LINE or line.endswith("\n"):
            yield _NOISE.sub("", line) if "\x1b" in line or "\0" in line else line
            continue
        marked = "_verbose," in line
        while not line.endswith("\n") and (more := file.readline(LONGEST_LINE)):
            line = line[-len("_verbose") :] + more
            marked = marked or "_verbose," in line
        yield None if marked else ""
