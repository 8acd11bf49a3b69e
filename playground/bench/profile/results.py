"""The result of `pg.profile`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from playground.bench.profile import findings
from playground.bench.profile.counts import Counts, Line, add_up
from playground.bench.profile.lane_map import LaneMap
from playground.bench.profile.listing import Listing
from playground.display.text import plural
from playground.errors import LaunchError
from playground.ptx.syntax import LISTING_NAME
from playground.sim.counters import Counters, Request, kind_of
from playground.sim.program import Instruction
from playground.sim.simulation import Code
from playground.sources import Sources

# Of a function longer than this, such as a C++ header, only the lines that ran are shown.
_MOST_LINES = 300


@dataclass(frozen=True, kw_only=True, repr=False)
class Profile(Counts):
    """The counts of one launch. `lines` has them by line number, and `helpers` by function too."""

    name: str
    lines: dict[int, Line]
    helpers: dict[str, dict[int, Line]]
    blocks: int
    blocks_simulated: int
    _sources: Sources = field(compare=False)
    # For each access: its most wasteful request, and each warp's first.
    _worst: dict[Instruction, Request] = field(compare=False)
    _first: dict[Instruction, dict[int, Request]] = field(compare=False)

    @classmethod
    def of(cls, name: str, code: Code, counters: Counters, blocks: int, simulated: int) -> Profile:
        tallies, sources = counters.totals(), code.sources
        kernel = next(iter(sources.functions))
        by_line: dict[tuple[str, int], list[Instruction]] = defaultdict(list)
        for each in tallies:
            # The outermost call in each function gets the counts, so recursion adds them once.
            lines = {kernel: sources.functions[kernel].first_line}
            lines |= {span.label: span.line for span in each.spans}
            for place in lines.items():
                by_line[place].append(each)

        def line(label: str, number: int, text: str) -> Line:
            here = by_line[label, number]
            own = {k: tallies[k] for k in here if k.spans and k.spans[0][:2] == (label, number)}
            found = findings.of_line(own, counters.worst, code.is_tile)
            counts = add_up(tallies[each] for each in here)
            return Line(number=number, text=text.rstrip(), findings=found, **counts)

        functions = {
            label: {n: line(label, n, text) for n, text in enumerate(each.lines, each.first_line)}
            for label, each in sources.functions.items()
        }
        return cls(
            name=name,
            lines=functions.pop(kernel),
            helpers=functions,
            blocks=blocks,
            blocks_simulated=simulated,
            _sources=sources,
            _worst=counters.worst,
            _first=counters.first,
            **add_up(tallies.values()),
        )

    @property
    def sampled(self) -> bool:
        return self.blocks_simulated < self.blocks

    @property
    def findings(self) -> list[str]:
        """What is slow, in words, each with its line."""
        return [
            f"{function}, line {line.number}: {finding}"
            for function, lines in ((self.name, self.lines), *self.helpers.items())
            for line in lines.values()
            for finding in line.findings
        ]

    def lanes(
        self,
        tensor: str | None = None,
        kind: str | None = None,
        *,
        line: int | None = None,
        warp: int | None = None,
    ) -> LaneMap:
        """A picture of where each lane of one warp goes in one access.

        Of the accesses that match the tensor's name, the kind ("load", "store" or "atomic") and the
        line, it takes the most wasteful. It shows the worst request, or the first one by `warp`.
        """
        matches = [
            each
            for each, request in self._worst.items()
            if tensor in (None, each.attributes["tensor"], request.window.name)
            and kind in (None, kind_of(each))
            and line in (None, *(span.line for span in each.spans))
        ]
        if not matches:
            known = dict.fromkeys(
                f'("{findings.tensor_of(each, request)}", "{kind_of(each)}", '
                f"line={each.spans[-1].line})"
                for each, request in self._worst.items()
                if each.spans
            )
            raise LaunchError(
                f"{self.name} made no such access to global or shared memory",
                f"choose one of {', '.join(list(known)[:8])}" if known else None,
            )
        access = max(matches, key=lambda each: self._worst[each].cost - self._worst[each].fewest)
        requests = self._first[access]
        if warp is not None and warp not in requests:
            raise LaunchError(
                f"warp {warp!r} never made this access",
                f"choose one of {', '.join(map(str, sorted(requests)))}",
            )
        return self._lane_map(access, self._worst[access] if warp is None else requests[warp])

    def _lane_map(self, access: Instruction, request: Request) -> LaneMap:
        return LaneMap(access, request, next(iter(self._sources.quote(access.spans)), None))

    def _listing(self) -> Listing:
        """The kernel, and each helper that did something. PTX shows only the lines that ran."""
        functions = {}
        for name, lines in (("", self.lines), *self.helpers.items()):
            ran = [line for line in lines.values() if line.warp_instructions]
            if name == LISTING_NAME:  # Most code with no source line only moves registers.
                ran = [line for line in ran if line.sectors or line.shared_wavefronts or line.flops]
            is_ptx = (name or next(iter(self._sources.functions))) == LISTING_NAME
            if ran or not name:
                functions[name] = ran if is_ptx or len(lines) > _MOST_LINES else [*lines.values()]
        blocks = plural(self.blocks, "block")
        if self.sampled:
            blocks = f"estimated from a sample of {self.blocks_simulated:,} of its {blocks}"
        return Listing(self.name, blocks, self, functions)

    def __repr__(self) -> str:
        return self._listing().as_text()

    def _repr_html_(self) -> str:
        return self._listing().as_html()


def wasteful_request(profile: Profile, count: str, line: int) -> LaneMap | None:
    """The request on `line` that shows why the count named `count` is high, if one does.

    A count can also be high because there are many requests, none of which is wasteful.
    """
    if count in ("bank_conflicts", "shared_wavefronts"):
        space, factor, slack = "shared", 1.0, 0
    elif count.endswith("sectors"):
        space, factor, slack = "global", 1.5, 1  # Forgives a run that starts inside a sector.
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
        and request.cost > max(factor * request.fewest, request.fewest + slack)
    }
    if not waste:
        return None
    access = max(waste, key=waste.__getitem__)
    return profile._lane_map(access, profile._worst[access])
