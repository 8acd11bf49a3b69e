"""Compares a profile's counts with a case's budgets, and finds the line that exceeds one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from playground.bench.profile.lane_map import LaneMap
from playground.bench.profile.results import Profile, wasteful_request
from playground.display.templating import render

_REPEATS = (
    "Every access counts, even to an element that this thread or another has already used. Look "
    "for a value that one thread loads twice, and for work that several threads repeat."
)
_REPEATED_STORES = (
    "Every store counts, even of a value that is there already. Each thread runs the whole kernel, "
    "loops and all, so give it elements of its own, and keep a partial result in a variable."
)


class Usage(NamedTuple):
    """How much of one budget a launch used. `name` is that of a count of `pg.profile`."""

    name: str
    used: int
    limit: int

    @property
    def label(self) -> str:
        return self.name.replace("_", " ")

    @property
    def is_over(self) -> bool:
        return self.used > self.limit


@dataclass(frozen=True, repr=False)
class UsageTable:
    """Shows what one launch used of each budget."""

    usages: list[Usage]

    def __repr__(self) -> str:
        width = max(len(each.label) for each in self.usages)
        return "\n".join(
            f"  {each.label:<{width}} {each.used:>9,} of {each.limit:,} allowed"
            + ("  OVER" if each.is_over else "")
            for each in self.usages
        )

    def _repr_html_(self) -> str:
        return render("course/puzzles/templates/budgets.html", usages=self.usages)


def explain(profile: Profile, usage: Usage) -> list[str | LaneMap]:
    """The line that uses most of a budget, and its most wasteful request if it has one."""
    line = max(profile.lines.values(), key=lambda each: getattr(each, usage.name))
    sentence = (
        f"Too many {usage.label}. Line {line.number} accounts for "
        f"{getattr(line, usage.name):,}: `{line.text.strip()}`"
    )
    request = wasteful_request(profile, usage.name, line.number)
    if request:
        return [sentence, request]
    if usage.limit and usage.name.endswith(("load_bytes", "load_requests", "sectors")):
        return [sentence, _REPEATS]
    if usage.limit and usage.name == "global_store_bytes":
        return [sentence, _REPEATED_STORES]
    return [sentence]
