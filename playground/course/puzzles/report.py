"""The checker's verdict, as text and as HTML."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import Any

from playground.bench.profile.results import Profile
from playground.course.puzzles import markup
from playground.course.puzzles.case import Case
from playground.errors import Error


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report:
    """True if the kernel passed. Print it, or display it for the pictures.

    reason: None, or the first fault. docs/puzzles.md lists them.
    seed: `check(kernel, seed=seed)` draws the same cases again.
    case: the case that failed, or the last that passed.
    error, profile: what the simulator raised or counted on that case.
    """

    puzzle: str
    reason: str | None
    message: str
    seed: int
    case: Case | None = None
    error: Error | None = None
    profile: Profile | None = None
    # Sentences, errors and pictures, in the order to show them.
    _evidence: tuple[Any, ...] = ()
    _footer: str = ""

    @property
    def passed(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.passed

    def _heading(self) -> tuple[str, str]:
        if self.passed:
            return "Solved", markup.SOLVED
        if self.reason == "empty":
            return "Not started", markup.QUIET
        return "Not yet", markup.WRONG

    def __repr__(self) -> str:
        lines = [f"{self._heading()[0]}: {self.puzzle}. {self.message}"]
        return "\n".join(filter(None, [*lines, *map(str, self._evidence), self._footer]))

    def _repr_html_(self) -> str:
        word, colour = self._heading()
        heading = f"<b>{word}: {escape(self.puzzle)}.</b> {markup.prose(self.message)}"
        parts = [markup.paragraph(heading), *map(_as_html, self._evidence)]
        parts += [markup.paragraph(markup.prose(x), faint=True) for x in self._footer.splitlines()]
        return markup.card(colour, parts)


def _as_html(evidence: Any) -> str:
    if isinstance(evidence, str):
        return markup.paragraph(markup.prose(evidence))
    if hasattr(evidence, "_repr_html_"):
        return f'<div style="margin:8px 0">{evidence._repr_html_()}</div>'
    return markup.listing(str(evidence))
