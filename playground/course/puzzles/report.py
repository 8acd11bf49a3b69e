"""The checker's verdict, as text and as HTML."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from playground.bench.profile.results import Profile
from playground.course.puzzles.case import Case
from playground.display import Png, colours
from playground.display.illustrated import Illustrated
from playground.display.templating import render
from playground.errors import Error

_CODE = re.compile(r"`([^`\n]+)`")


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Illustrated):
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
    _evidence: tuple[object, ...] = ()
    _footer: str = ""

    @property
    def passed(self) -> bool:
        return self.reason is None

    def __bool__(self) -> bool:
        return self.passed

    def _heading(self) -> tuple[str, str]:
        if self.passed:
            return "Solved", colours.GREEN
        if self.reason == "empty":
            return "Not started", colours.GREY
        return "Not yet", colours.RED

    def __repr__(self) -> str:
        lines = [f"{self._heading()[0]}: {self.puzzle}. {self.message}"]
        return "\n".join(filter(None, [*lines, *map(str, self._evidence), self._footer]))

    def _repr_html_(self) -> str:
        word, colour = self._heading()
        title = f"{word}: {self.puzzle}."
        return card(colour, self._evidence, title=title, message=self.message, footer=self._footer)

    def _pictures(self) -> list[Png]:
        parts = [each for each in self._evidence if isinstance(each, Illustrated)]
        return [picture for part in parts for picture in part._pictures()]


def card(colour: str, parts: Iterable[object], **texts: str) -> str:
    """HTML with a coloured edge. Each part is a paragraph, a picture or an error.

    `texts` may have a `title` and a `message` to go above the parts, and `code` and a `footer` to
    go below. In the paragraphs, the message and the footer, `backticks` mark code.
    """
    template = "course/puzzles/templates/card.html"
    return render(template, colour=colour, parts=parts, split_at_code=_CODE.split, **texts)
