"""Draws a benchmark as bars."""

from __future__ import annotations

import functools
import textwrap
from collections.abc import Sequence

from matplotlib.figure import Figure

from playground.bench.results import Timing
from playground.display import plots
from playground.display.labels import label, labels
from playground.display.text import duration, time_unit

_CHECKED = "#9dbcf3"


@plots.styled()
def figure_of(subject: Timing, others: Sequence[tuple[Timing, str]]) -> Figure:
    """Each of `others` comes with the words that compare it with `subject`."""
    rows = [(subject, ""), *others]
    longest = max(timing.high for timing, _ in rows)
    unit, unit_name = time_unit(longest)

    figure = plots.new_figure(1.15 + 0.5 * len(rows), width=8.2)
    axes = figure.add_subplot()
    plots.tidy(axes, "x")
    names = [textwrap.fill(name, 24) for name in labels((each.name for each, _ in rows), 46)]
    colors = [_CHECKED if timing.role == "checked" else plots.MUTED for timing, _ in others]
    medians = [timing.median / unit for timing, _ in rows]
    plots.bars(axes, names, medians, [plots.COLORS[0], *colors])
    annotate = functools.partial(axes.annotate, textcoords="offset points")
    for y, (timing, verdict) in enumerate(rows):
        axes.hlines(y, timing.low / unit, timing.high / unit, color=plots.INK, linewidth=1.2)
        end, rates = (timing.high / unit, y), ", ".join(timing.rates())
        offset = 7, 6 if rates else 0
        time = annotate(duration(timing.median), end, offset, va="center_baseline", weight="bold")
        beside_time = functools.partial(annotate, xycoords=time, color=plots.FAINT, size=9)
        beside_time(verdict, (1, 0), (8, 0.3), va="bottom")
        beside_time(rates, (0, 0), (0, -1), va="top")
    axes.set_xlim(0, 2.2 * longest / unit)
    axes.set_xlabel(f"{unit_name} per call: the median, and the middle half of runs")
    plots.title(axes, f"{label(subject.name)} on {subject.hardware or 'the CPU'}")
    plots.caption(figure, subject.notes)
    return figure
