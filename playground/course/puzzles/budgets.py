"""Compares a profile's counts with a case's budgets, and finds the line that exceeds one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from playground.bench.profile.lane_map import LaneMap
from playground.bench.profile.results import Profile
from playground.display.templating import render
from playground.sim.counters import kind_of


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
    request = _wasteful_request(profile, usage.name, line.number)
    return [sentence, request] if request else [sentence]


def _wasteful_request(profile: Profile, count: str, line: int) -> LaneMap | None:
    """The request on `line` that shows why `count` is high, if its lanes are the cause.

    A kernel can also overspend with tidy requests, by making too many. No one of them shows that.
    """
    if count in ("bank_conflicts", "shared_wavefronts"):
        space, enough = "shared", 1.0
    elif count.endswith("sectors"):
        space, enough = "global", 1.5  # A run that merely starts inside a sector stays below this.
    else:
        return None
    kinds = {"load", "store", "atomic"}
    kinds = kinds.intersection(count.split("_")) or kinds
    waste = {
        access: request.cost - request.fewest
        for access, request in profile._worst.items()
        if request.window.storage.space == space
        and kind_of(access) in kinds
        and line in (span.line for span in access.spans)
        and request.cost > max(enough * request.fewest, request.fewest + (space == "global"))
    }
    if not waste:
        return None
    access = max(waste, key=waste.__getitem__)
    quote = next(iter(profile._sources.quote(access.spans)), None)
    return LaneMap(access, profile._worst[access], quote)
