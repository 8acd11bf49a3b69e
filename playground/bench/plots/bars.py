"""Draws a benchmark as bars."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from playground.bench.plots import style
from playground.bench.plots.style import FAINT, INK, label
from playground.bench.results import duration, unit_for

if TYPE_CHECKING:
    from playground.bench.benchmark import Benchmark

_SUBJECT, _CHECKED, _BASELINE, _WARNING = "#2563d6", "#9dbcf3", "#aab1bd", "#a8500a"


@style.styled
def figure_of(result: Benchmark) -> Figure:
    rows, notes = [(result, ""), *result.comparisons()], style.wrapped(result.notes)
    longest = max(timing.high for timing, _ in rows)
    unit, unit_name = unit_for(longest)

    figure = style.new_figure(1.15 + 0.5 * len(rows) + 0.2 * len(notes))
    axes = figure.add_subplot()
    for y, (timing, verdict) in enumerate(rows):
        color = (
            _SUBJECT if timing is result else _CHECKED if timing is result.checked else _BASELINE
        )
        axes.barh(y, timing.median / unit, 0.62, color=color)
        axes.hlines(y, timing.low / unit, timing.high / unit, color=INK, linewidth=1.2)
        end, rates = (timing.high / unit, y), ", ".join(timing.rates())
        time = axes.annotate(
            duration(timing.median),
            end,
            (7, 6 if rates else 0),
            textcoords="offset points",
            va="center_baseline",
            weight="bold",
        )
        beside = {"xycoords": time, "textcoords": "offset points", "color": FAINT, "size": 9}
        axes.annotate(verdict, (1, 0), (8, 0.3), va="bottom", **beside)  # type: ignore[arg-type]
        axes.annotate(rates, (0, 0), (0, -1), va="top", **beside)  # type: ignore[arg-type]
    names = [textwrap.fill(label(timing.name), 22) for timing, _ in rows]
    style.tidy(axes, "x")
    axes.set_yticks(range(len(rows)), names, color=INK)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(0, 2.2 * longest / unit)
    axes.set_xlabel(f"{unit_name} per call: the median, and the middle half of runs")
    title = f"{label(result.name)} on {result.hardware or result.device}"
    figure.suptitle(title, x=0.02, ha="left", size=11)
    if notes:
        figure.supxlabel("\n".join(notes), x=0.02, ha="left", size=9, color=_WARNING)
    return figure
