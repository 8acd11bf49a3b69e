"""What `pg.estimate` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from playground.bench.report import Listing, Report
from playground.bench.results import Timing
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
        spills = f" and spills {self.spill_bytes:,} bytes" if self.spill_bytes else ""
        return (
            f"{self.kernel} has {self.registers} registers{spills}. An SM holds "
            f"{plural(self.blocks_per_sm, 'block')}, limited by {self.occupancy_limit}, which is "
            f"{self.occupancy:.0%} occupancy. Its grid of {plural(self.blocks, 'block')} is "
            f"{figures(self.waves)} waves."
        )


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

    @property
    def gpu(self) -> str:
        return self.hardware.removesuffix(MARK)

    def timing(self) -> Timing:
        """The same without its explanation, as a sweep or a history holds it."""
        return Timing(**{each.name: getattr(self, each.name) for each in fields(Timing)})

    def _rows(self) -> Sequence[Timing]:
        def row(role: str, name: str, seconds: float, bound: str = "", **more: object) -> Timing:
            marks: dict[str, Any] = {"hardware": self.hardware, "estimated": True, "bound": bound}
            return Timing(name, (seconds,), parameters=more, role=role, **marks)

        return [
            self.timing(),
            *(row("limit", name, seconds) for name, seconds in self.limits.items()),
            *(
                row("line", x.function, x.seconds, x.bound, line=x.line, text=x.text)
                for x in self.lines
            ),
            *(
                row("launch", *each[:3], order=k, **dict(list(each._asdict().items())[3:]))
                for k, each in enumerate(self.launches)
            ),
        ]

    @classmethod
    def _from_rows(cls, rows: Sequence[Timing]) -> Self:
        if not all(len(each.samples) == 1 for each in rows):
            raise ValueError("each row of an estimate needs one time")
        slowest_first = sorted(rows, key=lambda each: -each.median)
        by_role = {
            role: [x for x in slowest_first if x.role == role]
            for role in ("", "limit", "line", "launch")
        }
        if not (by_role[""] and by_role["limit"]):
            raise ValueError("an estimate needs the rows of its total and of its limits")
        lines = (
            LineCost(
                x.name,
                int(str(x.parameters["line"])),
                str(x.parameters["text"] or ""),
                x.median,
                x.bound,
            )
            for x in by_role["line"]
        )
        launches = (
            LaunchCost._make(
                [x.name, x.median, x.bound, *(x.parameters[k] for k in LaunchCost._fields[3:])]
            )
            for x in sorted(by_role["launch"], key=lambda each: int(str(each.parameters["order"])))
        )
        total = {each.name: getattr(by_role[""][0], each.name) for each in fields(Timing)}
        limits = {each.name: each.median for each in by_role["limit"]}
        return cls(
            **total | {"parameters": {}},
            limits=limits,
            lines=tuple(lines),
            launches=tuple(launches),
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
        launching = 0 if self.bound == "launch" else self.limits.get("launch", 0)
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

        return limits.figure_of(self)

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


MARK = " (estimate)"


def hardware_name(gpu: str) -> str:
    """No real device has such a name, so estimates and measurements are never grouped together."""
    return gpu + MARK
