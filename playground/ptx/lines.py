"""The line table: where each statement came from, as positions that errors can quote.

A statement with no `.loc` is its own source, and is quoted from the PTX.
"""

from __future__ import annotations

import linecache
import os

from playground.ptx.syntax import LISTING_NAME, Function, Module, Place, Statement
from playground.sources import FunctionText, Sources, Span

_MOST_SOURCE_BYTES = 16 * 2**20
_MOST_SOURCE_LINES = 1_000_000


class LineTable:
    """`traced` is given for our own compiler's PTX, whose "files" are the traced functions."""

    def __init__(self, module: Module, entry: Function, traced: Sources | None = None) -> None:
        self._module, self.is_ours = module, traced is not None
        self.sources = Sources(dict(traced.functions) if traced else _files(module, entry))
        self._known: dict[tuple[Place, ...], list[Span]] = {}

    def spans(self, statement: Statement) -> list[Span]:
        if statement.places not in self._known:
            found = [span for place in statement.places for span in self._spans(place)]
            self._known[statement.places] = found
        return self._known[statement.places] or [self._in_listing(statement.line)]

    def _spans(self, place: Place) -> list[Span]:
        name, calls = self._module.files.get(place.file, ""), list[str]()
        if self.is_ours:  # A helper is named for the calls that led to it: "helper@kernel:7".
            name, *calls = name.split("@")
        spans = [self._span(name, place.line, place.column)]
        for label, _, line in (call.rpartition(":") for call in calls):
            spans.append(self._span(label, int(line) if line.isdecimal() else 0, 0))
        return [span for span in spans if span]

    def _span(self, label: str, line: int, column: int) -> Span | None:
        """From the column to the end of the line, since a `.loc` gives no end."""
        function = self.sources.functions.get(label)
        if function is None or not 0 <= line - function.first_line < len(function.lines):
            return None
        text = function.lines[line - function.first_line].rstrip().encode(errors="replace")
        start = column - 1 if 0 < column <= len(text) else 0
        return Span(label, line, max(start, len(text) - len(text.lstrip())), len(text))

    def _in_listing(self, line: int) -> Span:
        if LISTING_NAME not in self.sources.functions:
            lines = (self._module.quote(k + 1).text for k in range(len(self._module.lines)))
            self.sources.functions[LISTING_NAME] = FunctionText(LISTING_NAME, "", 1, tuple(lines))
        quote = self._module.quote(line)
        return Span(LISTING_NAME, line, quote.start, quote.end)


def _files(module: Module, entry: Function) -> dict[str, FunctionText]:
    """The part of each source file that the code came from, with the kernel's own file first."""
    lines: dict[str, set[int]] = {}
    for function in (entry, *(each for each in module.functions.values() if not each.is_entry)):
        chains = (each.places for each in function.body or () if isinstance(each, Statement))
        for chain in dict.fromkeys(chains):
            for place in reversed(chain):
                if place.line and place.file in module.files:
                    lines.setdefault(module.files[place.file], set()).add(place.line)
    if sum(max(used) - min(used) for used in lines.values()) > _MOST_SOURCE_LINES:
        message = f"the `.loc`s of {entry.name} span more than {_MOST_SOURCE_LINES:,} source lines"
        raise module.error(entry.line, message, "compile it without line information")
    return {path: _text(path, entry.name, min(used), max(used)) for path, used in lines.items()}


def _text(path: str, kernel: str, first: int, last: int) -> FunctionText:
    """If the file is not here, as NVRTC's sources seldom are, its lines are blank."""
    on_disk = os.path.isfile(path) and os.path.getsize(path) <= _MOST_SOURCE_BYTES
    if on_disk:
        linecache.checkcache(path)
    lines = linecache.getlines(path) if on_disk or path in linecache.cache else []
    if len(lines) < last:
        return FunctionText(os.path.basename(path), "", first, ("",) * (last + 1 - first))
    return FunctionText(kernel, path, first, tuple(x.rstrip() for x in lines[first - 1 : last]))
