"""A profile's counts against a case's limits, and the part of the kernel that spent them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from playground.bench.profile.lane_map import LaneMap
from playground.bench.profile.results import Profile
from playground.course.puzzles import markup
from playground.sim.counters import kind_of

_BAR_PIXELS = 160


class Spend(NamedTuple):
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
class Bill:
    """What one launch used of each budget."""

    spends: tuple[Spend, ...]

    @classmethod
    def of(cls, profile: Profile, budget: Mapping[str, int]) -> Bill:
        return cls(tuple(Spend(name, getattr(profile, name), n) for name, n in budget.items()))

    @property
    def over(self) -> list[Spend]:
        return [each for each in self.spends if each.is_over]

    def __repr__(self) -> str:
        width = max(len(each.label) for each in self.spends)
        return "\n".join(
            f"  {each.label:<{width}} {each.used:>9,} of {each.limit:,} allowed"
            + "  OVER" * each.is_over
            for each in self.spends
        )

    def _repr_html_(self) -> str:
        return markup.table(map(_row, self.spends))


def _row(spend: Spend) -> str:
    scale = _BAR_PIXELS / max(spend.used, spend.limit, 1)
    pieces = (
        (min(spend.used, spend.limit), markup.RIGHT),
        (spend.used - spend.limit, markup.WRONG),
        (spend.limit - spend.used, f"{markup.QUIET}44"),
    )
    bar = "".join(
        f'<span style="display:inline-block;height:9px;width:{count * scale:.0f}px;'
        f'background:{colour}"></span>'
        for count, colour in pieces
        if count > 0
    )
    cells = spend.label, f"{spend.used:,} of {spend.limit:,} allowed", bar
    return "".join(
        f'<td style="text-align:left;padding:1px 16px 1px 0">{cell}</td>'
        for cell in (*cells, "<b>over</b>" * spend.is_over)
    )


def explain(profile: Profile, spend: Spend) -> list[str | LaneMap]:
    """The line that uses most of a budget, and its most wasteful request if it has one."""
    line = max(profile.lines.values(), key=lambda each: getattr(each, spend.name))
    sentence = (
        f"Too many {spend.label}. Line {line.number} accounts for "
        f"{getattr(line, spend.name):,}: `{line.text.strip()}`"
    )
    request = _wasteful_request(profile, spend.name, line.number)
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
