"""Draws a history: each version's speed over the first's."""

from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from playground.bench.plots import captions
from playground.bench.report import Table
from playground.display import plots
from playground.display.labels import label
from playground.display.text import duration, figures

_MOST_LABELLED = 10
# Past this ratio of the fastest to the slowest, a linear scale would flatten the slow versions.
_WIDEST_LINEAR = 30


@plots.styled()
def figure_of(result: Table) -> Figure:
    timings = result.timings
    numbers = np.arange(1, len(timings) + 1)
    gain, most, least = timings[0].median / np.array([(t.median, t.low, t.high) for t in timings]).T
    names = list(dict.fromkeys(each.name for each in timings))

    figure = plots.new_figure(3.3)
    axes = figure.add_subplot()
    color = plots.COLORS[0] if len(names) == 1 else plots.MUTED
    axes.plot(numbers, gain, color=color, marker=".")
    axes.fill_between(numbers, least, most, color=color, alpha=0.18, linewidth=0)
    drawn = {}
    for number, name in enumerate(names[: plots.MOST_SERIES]):
        own = [each.name == name for each in timings]
        drawn[name] = plots.series(axes, numbers[own], gain[own], number, joined=False)
    for k in range(len(timings)) if len(timings) <= _MOST_LABELLED else [np.nanargmax(gain)]:
        place, text = (k + 1, most[k]), duration(timings[k].median)
        written = axes.annotate(
            text, place, (0, 8), textcoords="offset points", ha="center", size=9
        )
        written.set_bbox({"facecolor": "white", "linewidth": 0, "pad": 1, "alpha": 0.85})

    plots.tidy(axes, "y")
    top, bottom = np.nanmax(most), np.nanmin(least)
    if top > _WIDEST_LINEAR * bottom:
        axes.set(yscale="log", ylim=(bottom / 2, top * (top / bottom) ** 0.2))
        plots.log_ticks(axes.yaxis, _times)
    else:
        axes.set_ylim(0, 1.2 * top)
        axes.yaxis.set_major_formatter(lambda value, _: _times(value))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    speed = "estimated speed" if result.estimated else "speed"
    axes.set(xlim=(0.5, len(timings) + 0.5), xlabel="version", ylabel=f"{speed}, over version 1's")
    what = label(names[0]) if len(names) == 1 else f"{len(names)} kernels"
    plots.title(axes, f"{what} on {timings[-1].hardware}")
    if len(names) > 1:
        plots.legend(axes, drawn)
    unnamed = captions.naming("Grey dots, for want of markers", names[plots.MOST_SERIES :])
    plots.caption(figure, [*captions.missing_from(result), *unnamed, *timings[-1].notes])
    return figure


def _times(gain: float) -> str:
    return f"{figures(gain)}x"
