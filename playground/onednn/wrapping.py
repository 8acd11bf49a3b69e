"""Decides which lines belong to a record that was wrapped.

Usually the record itself says so: it cannot be read without them, and can be with them. Numbers
are the hard case, because these two lines are either one time or a time and another program's 59:

    onednn_verbose,...,16x256x512x512,127.1
    59

A terminal wraps every line at the same width, so the other lines of the log settle that. A line is
"full" if it reaches that width.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from playground.onednn import fields, pasting, problems
from playground.onednn.entry import Entry
from playground.onednn.fields import Damage

# What a line holds: a record, a damaged one, or None for a header or a diagnostic.
Reading = Entry | Damage | None

MOST_LINES = 256  # For one record.
ENDS_IN_TIME = re.compile(r",[0-9][0-9.e+-]*[\s`\"*]*$")
_LINES_CONSULTED = 64  # How far ahead the width of the terminal is looked for.
_DIGITS_OF_A_TIME = 6  # oneDNN prints it with %g.
_ONLY_NUMBERS = re.compile(r"[0-9][0-9.,]*")
_DOUBT = "its time may be wrapped: join the next line to it, or delete that line"


class Unwrapper:
    """Joins the wrapped records of one log. `ahead()` gives the lines that are not yet read."""

    def __init__(self, ahead: Callable[[], Iterator[str]]) -> None:
        self._ahead = ahead
        self._wrap_widths: set[int] = set()  # Those at which this run's records were wrapped.
        self._longest = 0  # The width of the longest line with a marker in this run.

    def start_run(self) -> None:
        """Forget the widths, since logs that were joined may come from different terminals."""
        self._wrap_widths, self._longest = set(), 0

    def see(self, line: str) -> None:
        """Take note of a line that has a marker."""
        self._longest = max(self._longest, _width(line))

    def join(self, first: str, read: Callable[[str], Reading]) -> tuple[list[str], Reading]:
        """The lines of the record that starts in `first`, and what `read` makes of them."""
        lines, reading = [first], read(first)
        best = lines, reading
        for line in itertools.islice(_until_next_record(self._ahead()), MOST_LINES - 1):
            if not _can_break_before(line, lines):
                break
            if _has_time(reading):
                goes_on = self._time_goes_on(lines, line)
                if goes_on is None:
                    return lines, Damage(_DOUBT)
                if not goes_on:
                    break
            longer = read(pasting.unwrapped([*lines, line]))
            if not _has_time(reading) and not self._goes_on(lines, line, reading, longer):
                break
            lines, reading = [*lines, line], longer
            if not isinstance(reading, Damage) and not _has_foreign_text(reading):
                best = lines, reading
        lines, reading = best
        if isinstance(reading, Entry) and len(lines) > 1:
            self._wrap_widths.add(max(map(_width, lines[:-1])))
        return lines, reading

    def _goes_on(self, lines: Sequence[str], line: str, reading: Reading, longer: Reading) -> bool:
        """Whether `line` continues lines that have no time. With it, they read as `longer`."""
        if reading is None:
            return _width(line) <= _width(lines[0]) + 1
        piece = _piece(line, lines[0])
        if isinstance(reading, Entry) and not _has_time(longer):  # It may have no time at all.
            full = self._is_full(lines)
            return not piece[:1].isdigit() if full is None else full
        if len(lines) == 1 and _ONLY_NUMBERS.fullmatch(pasting.plain(piece)):
            return self._is_full(lines) is not False
        return True

    def _time_goes_on(self, lines: Sequence[str], line: str) -> bool | None:
        """Whether `line` has the rest of the time that `lines` end in. None if nothing tells."""
        if not may_continue_time(line, lines[0]):
            return False
        start, piece = _last_field(pasting.unwrapped(lines)), _piece(line, lines[0])
        time = pasting.plain(start + piece.partition(",")[0])
        if time == start or not _is_printed_time(time):
            return False
        # No line of other output is like ".159" or "59**", and no whole time is like "0.0".
        if piece[0] in ".e" or piece[-1] in "*`" or not _is_printed_time(start):
            return True
        return self._is_full(lines)

    def _is_full(self, lines: Sequence[str]) -> bool | None:
        """Whether the last of `lines` reaches the terminal's edge. None if nothing tells."""
        width = _width(lines[-1])
        if len(lines) > 1:
            # A line is one short if a space was dropped from its end or its start.
            widest = max(map(_width, lines[:-1]))
            if width in (widest, widest + 1):
                return True
            if width < widest:
                lost_space = pasting.starts_word(pasting.unwrapped(lines[:-1]).rstrip(), lines[-1])
                return None if width == widest - 1 and lost_space else False
        if width in self._wrap_widths:
            return True
        ahead = list(self._records_ahead())
        as_wide = [(line, following) for line, following in ahead if _width(line) == width]
        if any(_is_cut_before_time(*pair) for pair in as_wide):
            return True
        if self._longest > width or any(_width(line) > width for line, _ in ahead):
            return False
        return True if any(_is_cut_in_time(*pair) for pair in as_wide) else None

    def _records_ahead(self) -> Iterator[tuple[str, str]]:
        """The next lines of this run that have a marker, each with the line after it."""
        lines = itertools.chain(itertools.islice(self._ahead(), _LINES_CONSULTED), [""])
        for line, following in itertools.pairwise(lines):
            if fields.RELEASE.search(line):
                return
            if pasting.MARKER.search(line):
                yield line, following


def may_continue_time(line: str, first: str) -> bool:
    """Whether `line` starts as the rest of a time would, for the record that starts in `first`."""
    return "_verbose," not in line and _piece(line, first).startswith(tuple("0123456789.e+-"))


def _width(line: str) -> int:
    return len(line.rstrip())


def _piece(line: str, first: str) -> str:
    return pasting.without_margin(line, first).strip()


def _last_field(text: str) -> str:
    return pasting.plain(text).rpartition(",")[2].strip()


def _has_time(reading: Reading) -> bool:
    return isinstance(reading, Entry) and reading.time_ms is not None


def _is_printed_time(text: str) -> bool:
    return bool(fields.is_real(text)) and f"{float(text):g}" == text


def _is_cut_before_time(line: str, following: str) -> bool:
    """Whether a record stops before its time, and the following line has more fields."""
    is_rest = "," in following and not pasting.MARKER.search(following)
    return is_rest and not ENDS_IN_TIME.search(line)


def _is_cut_in_time(line: str, following: str) -> bool:
    """Whether the following line has exactly the digits that a record's time lacks."""
    rest = _piece(following, line)
    time = _last_field(line) + rest
    digits = time.partition("e")[0].replace(".", "").lstrip("0")
    return bool(rest) and _is_printed_time(time) and len(digits) == _DIGITS_OF_A_TIME


def _until_next_record(lines: Iterable[str]) -> Iterator[str]:
    for line, following in itertools.pairwise(itertools.chain(lines, [""])):
        if not line.strip("> \t\n") or line.lstrip("> \t").startswith(("```", "~~~")):
            return
        if pasting.MARKER.search(line) or pasting.splits_marker(line, following):
            return
        yield line


def _can_break_before(line: str, lines: Sequence[str]) -> bool:
    """A terminal breaks a line at its edge. People and editors break it between words or fields."""
    if _width(lines[-1]) >= max(map(_width, lines)) - 1 or lines[-1].rstrip().endswith((",", "-")):
        return True
    piece = _piece(line, lines[0])
    return piece.startswith(",") or pasting.starts_word(pasting.unwrapped(lines).rstrip(), piece)


def _has_foreign_text(entry: Entry | None) -> bool:
    """Whether joining let another program's words into a field that takes almost anything."""
    if entry is None:
        return False
    words = *entry.extra, *entry.attributes.unknown
    return (
        " " in entry.prim_kind + entry.impl
        or any(":" not in word and not fields.is_real(word) for word in words)
        or not problems.has_known_notation(entry.shapes)
    )
