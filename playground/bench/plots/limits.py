"""Draws an estimate's limits as bars."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.figure import Figure

from playground.display import plots
from playground.display.text import duration, time_unit


@plots.styled()
def figure_of(title: str, seconds: float, limits: Mapping[str, float]) -> Figure:
    """`limits` has the largest first."""
    unit, unit_name = time_unit(seconds)
    figure = plots.new_figure(1.2 + 0.26 * len(limits))
    axes = figure.add_subplot()
    plots.tidy(axes, "x")
    colors = [plots.COLORS[0], *[plots.MUTED] * (len(limits) - 1)]
    names = [f"{name}: {duration(each)}" for name, each in limits.items()]
    plots.bars(axes, names, [each / unit for each in limits.values()], colors)
    axes.axvline(seconds / unit, color=plots.INK, linestyle="--", linewidth=1.2)
    end = seconds / unit, len(limits) - 1
    axes.annotate("the estimate", end, (5, 0), textcoords="offset points", va="center")
    axes.set_xlim(0, 1.2 * seconds / unit)
    axes.set_xlabel(f"estimated {unit_name}, if that were the only limit")
    plots.title(axes, title)
    return figure
