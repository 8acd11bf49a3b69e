"""What `pg.estimate` returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self, get_type_hints

from playground.bench.report import Listing, Report
from playground.bench.results import ESTIMATE_MARK, Timing, plain
from playground.display import progress
from playground.display.templating import render
from playground.display.text import duration, figures, plural, table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINES_SHOWN = 5
# Past this many times its largest limit, a launch has lost enough overlap to be worth a remark.
_POOR_OVERLAP = 1.2


class LineCost(NamedTuple):
    """One line of source. `bound` is the limit that most of its `seconds` are for."""

    function: str
    line: int
    text: str
    seconds: float
    bound: str


class LaunchCost(NamedTuple):
    """One launch. Instructions are those of SASS, counted once for each warp that runs them."""

    kernel: str
    seconds: float
    bound: str
    blocks: int
    registers: int
    spill_bytes: int
    blocks_per_sm: int
    occupancy: float
    occupancy_limit: str
    waves: float
    mhz: float
    instructions: float
    l2_bytes: float
    dram_bytes: float

    def describe(self) -> str:
        waves = figures(self.waves)
        spills = f" and spills {self.spill_bytes:,} bytes" if self.spill_bytes else ""
        return (
            f"{self.kernel} has {self.registers} registers{spills}. An SM holds "
            f"{plural(self.blocks_per_sm, 'block')}, limited by {self.occupancy_limit}, which is "
            f"{self.occupancy:.0%} occupancy. Its grid of {plural(self.blocks, 'block')} is "
            f"{waves} {'wave' if waves == '1' else 'waves'}."
        )


_LAUNCH_DETAILS = [
    name for name in LaunchCost._fields if name not in ("kernel", "seconds", "bound")
]


@dataclass(frozen=True, repr=False)
class Estimate(Timing, Report):
    """An estimate, and no measurement.

    limits: for each thing that can limit a kernel, the seconds if only it did, the largest first.
    lines: the lines of source that cost anything, the dearest first.
    launches: the figures of each launch in turn.
    """

    _: KW_ONLY
    limits: Mapping[str, float]
    lines: tuple[LineCost, ...]
    launches: tuple[LaunchCost, ...]

    kind = "estimate"

    @property
    def seconds(self) -> float:
        return self.samples[0]

    def timing(self) -> Timing:
        """The same without its explanation, as a sweep or a history holds it."""
        return Timing(**self._fields())

    def _rows(self) -> Sequence[Timing]:
        """The total, and then a row for each limit, line and launch. Their roles say which."""

        def row(role: str, name: str, seconds: float, bound: str = "", **more: object) -> Timing:
            parameters = {key: plain(value) for key, value in more.items()}
            common = Timing(name, (seconds,), hardware=self.hardware, estimated=True)
            return replace(common, role=role, bound=bound, parameters=parameters)

        rows = [self.timing(), *(row("limit", *each) for each in self.limits.items())]
        for x in self.lines:
            rows.append(row("line", x.function, x.seconds, x.bound, line=x.line, text=x.text))
        for order, each in enumerate(self.launches):
            details = {name: getattr(each, name) for name in _LAUNCH_DETAILS}
            rows.append(
                row("launch", each.kernel, each.seconds, each.bound, order=order, **details)
            )
        return rows

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        if not all(each.estimated and len(each.samples) == 1 for each in rows):
            raise ValueError("each row of an estimate needs one estimated time")
        # A spreadsheet may have sorted the rows by another column.
        by_role: defaultdict[str, list[Timing]] = defaultdict(list)
        for each in sorted(rows, key=lambda each: -each.median):
            by_role[each.role].append(each)
        if not by_role[""] or len(by_role["limit"]) < 2:
            raise ValueError("an estimate needs the rows of its total and of its limits")
        in_order = sorted(by_role["launch"], key=lambda each: _number(each, "order"))
        return cls(
            **by_role[""][0]._fields(),
            limits={each.name: each.median for each in by_role["limit"]},
            lines=tuple(
                LineCost(x.name, _number(x, "line"), str(x.parameters["text"]), x.median, x.bound)
                for x in by_role["line"]
            ),
            launches=tuple(
                LaunchCost._make([x.name, x.median, x.bound, *_details_of(x)]) for x in in_order
            ),
        )

    def headline(self) -> str:
        return ", ".join(
            [f"{self.name} on the {self.gpu}: an estimated {duration(self.seconds)}", *self.rates()]
        )

    def remarks(self) -> list[str]:
        """What bounds it, how far away the next limit is, and what a reader should know."""
        (_, first), (runner_up, second), *_ = self.limits.items()
        remarks = [
            f"It is bound by {self.bound}, which alone would take {duration(first)}. The next "
            f"limit is {runner_up}, at {second / first:.0%} of that."
        ]
        launching = self.limits.get("launch", 0)
        if self.bound != "launch" and self.seconds - launching > _POOR_OVERLAP * first:
            remarks.append(
                f"It takes {figures((self.seconds - launching) / first)} times that, because its "
                "waits and its work do not fully overlap."
            )
        by_kernel = {each.kernel: each.describe() for each in self.launches}
        return [*remarks, *by_kernel.values(), *self.notes]

    def _dearest_lines(self) -> list[str]:
        rows = [
            (f"{x.seconds / self.seconds:.0%}", x.bound, f"{x.function}, line {x.line}", x.text)
            for x in self.lines[:_LINES_SHOWN]
            if x.seconds >= 0.01 * self.seconds
        ]
        return table(rows, "><<<")

    def plot(self) -> Figure:
        """A bar for each limit, and a line at the estimate."""
        from playground.bench.plots import limits

        return limits.figure_of(self.headline(), self.seconds, self.limits)

    def text_html(self) -> str:
        lines = self._dearest_lines()
        listings = [Listing("The lines that cost the most", lines)] if lines else []
        return render("bench/templates/table.html", remarks=self.remarks(), listings=listings)

    def _ipython_display_(self) -> None:
        progress.show_in_notebook(self)

    def __repr__(self) -> str:
        lines = [f"  {each}" for each in self._dearest_lines()]
        heading = ["The lines that cost the most:"] if lines else []
        return "\n".join([self.headline(), *self.remarks(), *heading, *lines])


def _number(row: Timing, name: str) -> int:
    """pandas saves a column of integers as floats, if other rows leave it empty."""
    return int(float(str(row.parameters[name])))


def _details_of(row: Timing) -> list[object]:
    kinds = get_type_hints(LaunchCost)
    return [kinds[name](row.parameters[name]) for name in _LAUNCH_DETAILS]


def hardware_name(gpu: str) -> str:
    """No real device has such a name, so estimates and measurements are never grouped together."""
    return gpu + ESTIMATE_MARK
