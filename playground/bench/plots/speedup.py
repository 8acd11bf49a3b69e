"""Draws a history: each version's speed over the first's."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from playground.bench.results import Timing
from playground.display import plots
from playground.display.text import duration, figures

_MOST_LABELLED = 10


@plots.styled
def figure_of(timings: Sequence[Timing]) -> Figure:
    numbers = np.arange(1, len(timings) + 1)
    gain, most, least = timings[0].median / np.array([(t.median, t.low, t.high) for t in timings]).T

    figure = plots.new_figure(3.3)
    axes = figure.add_subplot()
    axes.plot(numbers, gain, color=plots.COLORS[0], marker="o")
    axes.fill_between(numbers, least, most, color=plots.COLORS[0], alpha=0.18, linewidth=0)
    few = len(timings) <= _MOST_LABELLED
    for k in range(len(timings)) if few else {0, int(gain.argmax()), len(timings) - 1}:
        place, text = (k + 1, most[k]), duration(timings[k].median)
        axes.annotate(text, place, (0, 8), textcoords="offset points", ha="center", size=9)
    names = list(dict.fromkeys(each.name for each in timings))
    if few and len(names) > 1:
        width = 80 // len(timings)
        axes.set_xticks(numbers, [f"{k}\n{t.name[:width]}" for k, t in enumerate(timings, 1)])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    plots.tidy(axes, "y")
    axes.yaxis.set_major_formatter(lambda value, _: f"{figures(value)}x")
    axes.set(xlim=(0.5, len(timings) + 0.5), ylim=(0, 1.2 * most.max()))
    axes.set(xlabel="version", ylabel="speed, over the first version's")
    axes.set_title(f"{plots.label(', '.join(names))} on {timings[-1].hardware}")
    return figure
