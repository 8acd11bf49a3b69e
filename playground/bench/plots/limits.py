"""Draws an estimate's limits as bars."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from playground.display import plots
from playground.display.text import duration, time_unit

if TYPE_CHECKING:
    from playground.bench.estimate.results import Estimate


@plots.styled()
def figure_of(estimate: Estimate) -> Figure:
    limits, (unit, unit_name) = estimate.limits, time_unit(estimate.seconds)
    figure = plots.new_figure(1.2 + 0.26 * len(limits))
    axes = figure.add_subplot()
    plots.tidy(axes, "x")
    colors = [plots.COLORS[0] if name == estimate.bound else plots.MUTED for name in limits]
    bars = plots.bars(axes, list(limits), [each / unit for each in limits.values()], colors)
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(bars, [duration(x) for x in limits.values()], padding=4, size=9, bbox=backing)
    axes.axvline(estimate.seconds / unit, color=plots.INK, linestyle="--", linewidth=1.2)
    end = estimate.seconds / unit, len(limits) - 1
    axes.annotate("the estimate", end, (5, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.22 * estimate.seconds / unit)
    axes.set_xlabel(f"estimated {unit_name}, if that were the only limit")
    plots.title(axes, estimate.headline())
    return figure
