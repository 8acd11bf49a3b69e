"""Source positions, and the text that errors quote for them.

A position names a function's *label* where a file name would stand. The file name of a cell changes
from run to run, and would spoil the cache key; `Sources` maps labels back to the text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from playground.errors import Quote


class Span(NamedTuple):
    """Part of one line. Columns are byte offsets from 0, as in Python's `ast`."""

    label: str
    line: int
    start: int
    end: int


@dataclass(frozen=True)
class FunctionText:
    """The text of one traced function."""

    name: str
    filename: str
    first_line: int
    lines: tuple[str, ...]


@dataclass
class Sources:
    """The kernel and every helper inlined into it, by label, the kernel first."""

    functions: dict[str, FunctionText] = field(default_factory=dict)
    # The type that each variable was given, by the label, the line and its name.
    types: dict[tuple[str, int, str], str] = field(default_factory=dict)

    def label(self, text: FunctionText) -> str:
        """Record a function, and return its label: its name, numbered if another has that name."""
        label, repeats = text.name, 0
        while self.functions.setdefault(label, text) != text:
            repeats += 1
            label = f"{text.name}.{repeats}"
        return label

    def listing(self) -> str:
        """The text of every function, with a blank line between each two."""
        return "\n\n".join("\n".join(text.lines) for text in self.functions.values()) + "\n"

    def quote(self, spans: Sequence[Span]) -> list[Quote]:
        quotes = []
        for label, line, start, end in spans:
            function = self.functions.get(label)
            if function and 0 <= line - function.first_line < len(function.lines):
                text = function.lines[line - function.first_line]
                start, end = (len(text.encode()[:n].decode(errors="ignore")) for n in (start, end))
                quotes.append(Quote(function.name, function.filename, line, text, start, end))
        return quotes
