"""Finds the records in a log as people save it, one line at a time."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from playground.verbose.entry import Entry
from playground.verbose.fields import Damage
from playground.verbose.records import RecordReader

LONGEST_LINE = 2**16

# Anything may come before it: indentation, a rank's prefix, a progress bar, another record.
_MARKER = re.compile(r'(onednn|dnnl|mkldnn|playground)_verbose(?=[,;\t]|"[,;]|\s*$)')
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# What a paste, a quotation or a spreadsheet leaves after the last field.
_TRAILING = " \t\n`'\",|\xa0\u200b\ufeff"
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
    """Headers, diagnostics and other programs' output give nothing."""
    records = RecordReader()
    # A record with no time may be the first half of a wrapped one. The next line tells.
    untimed: Entry | None = None
    in_damage = False
    for number, line in enumerate(_lines(file), 1):
        if line is None:
            pieces = [""]
        else:
            pieces = _MARKER.split(_COLOUR.sub("", line) if "\x1b" in line else line)
        if untimed:
            wrapped = len(pieces) == 1 and _REST_OF_A_PROBLEM.fullmatch(pieces[0])
            yield Skipped(number - 1, "it is wrapped onto the next line") if wrapped else untimed
            untimed = None
        if line is None:
            yield Skipped(number, f"it is longer than {LONGEST_LINE:,} characters")
        elif ":blocked:" not in pieces[0]:
            in_damage = False
        elif not in_damage:
            in_damage = True
            yield Skipped(number, "it is part of a record whose start is missing")

        for k in range(1, len(pieces), 2):
            text = pieces[k + 1]
            try:
                # A notebook's JSON spells the end of the line out.
                entry = records.read(pieces[k], text.rstrip(_TRAILING).removesuffix("\\n"), number)
                in_damage = False
                if entry and entry.time_ms is None and not text.endswith("\n"):
                    if records.expects_times or k + 2 < len(pieces):
                        raise Damage("it is cut short before its time")
            except Damage as damage:
                in_damage = True
                yield Skipped(number, str(damage))
                continue
            if entry and entry.time_ms is None:
                untimed = entry
            elif entry:
                yield entry
    if untimed:
        yield untimed


def _lines(file: TextIO) -> Iterator[str | None]:
    """A line that is too long is never held whole. It gives None if it may have had a record."""
    while line := file.readline(LONGEST_LINE + 1):
        if len(line) <= LONGEST_LINE or line.endswith("\n"):
            yield line
            continue
        marked = "_verbose," in line
        while not line.endswith("\n") and (more := file.readline(LONGEST_LINE)):
            line = line[-len("_verbose") :] + more
            marked = marked or "_verbose," in line
        yield None if marked else ""
