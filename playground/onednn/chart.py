"""Draws a breakdown as bars."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from playground.display import plots
from playground.display.labels import labels
from playground.display.text import plural


class Bar(NamedTuple):
    key: tuple[str, ...]
    time_ms: float
    percent: float
    calls: int
    is_rest: bool  # Whether it sums the rows that have no bar of their own.


@plots.styled()
def figure_of(
    bars: Sequence[Bar], keys: Sequence[str], title: str, remarks: Sequence[str]
) -> Figure:
    figure = plots.new_figure(1.3 + 0.4 * len(bars), width=9)
    axes, times = figure.add_subplot(), [bar.time_ms for bar in bars]
    colors = [plots.MUTED if bar.is_rest else plots.COLORS[0] for bar in bars]
    plots.tidy(axes, grid=None)
    # Labels are long, because a convolution's shapes are.
    names = labels((" ".join(bar.key) for bar in bars), 110)
    drawn = plots.bars(axes, [textwrap.fill(name, 60) for name in names], times, colors)
    shares = [f"{bar.percent:.1f}%, {plural(bar.calls, 'call')}" for bar in bars]
    axes.bar_label(drawn, shares, padding=5, color=plots.FAINT, size=9)
    axes.tick_params("y", labelsize=8.5)
    axes.set_xlim(0, 1.45 * max(times, default=0) or 1)
    axes.set(xlabel=textwrap.fill(f"ms in all, by {', '.join(keys)}", 50), title=title)
    plots.caption(figure, remarks)
    return figure
