"""Source positions, in the form that MLIR carries and in the form that errors quote.

An MLIR location names a function's *label* where a file name would stand. The file name of a cell
changes from run to run, and would spoil the cache key; `Sources` maps labels back to the text.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from playground.errors import Quote


class Span(NamedTuple):
    """Part of one line. Columns are byte offsets from 0, as in Python's `ast`."""

    label: str
    line: int
    start: int
    end: int


def location_of(span: Span, caller: ir.Location | None = None) -> ir.Location:
    here = ir.Location.file(span.label, span.line, span.start + 1, span.line, span.end + 1)
    return here if caller is None else ir.Location.callsite(here, [caller])


def spans_of(location: ir.Location) -> list[Span]:
    """Where an op was written, then each call that it was inlined through."""
    if location.is_a_name():
        return spans_of(location.child_loc)
    if location.is_a_callsite():
        return spans_of(location.callee) + spans_of(location.caller)
    if location.is_a_fused():
        return next(filter(None, map(spans_of, location.locations)), [])
    if location.is_a_file():
        start, end = location.start_col - 1, location.end_col - 1
        return [Span(location.filename, location.start_line, start, end)]
    return []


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
        label, repeats = text.name, 0
        while self.functions.setdefault(label, text) != text:
            repeats += 1
            label = f"{text.name}.{repeats}"
        return label

    def quote(self, spans: Sequence[Span]) -> list[Quote]:
        quotes = []
        for label, line, start, end in spans:
            function = self.functions.get(label)
            if function and 0 <= line - function.first_line < len(function.lines):
                text = function.lines[line - function.first_line]
                start, end = (len(text.encode()[:n].decode(errors="ignore")) for n in (start, end))
                quotes.append(Quote(function.name, function.filename, line, text, start, end))
        return quotes


def name_of(value: ir.Value) -> str | None:
    """The Python variable that a value was assigned to."""
    location = value.location
    return str(location.name_str) if location.is_a_name() else None


def tensor_name(access: ir.OpView, memref: ir.Value) -> str:
    """What the user calls the tensor that `access` touches."""
    if "pg.tensor" in access.attributes:
        return str(access.attributes["pg.tensor"].value)
    return name_of(memref) or "the tensor"
