"""Draws a roofline: sloping ceilings for bandwidth, flat ones for arithmetic, and the points."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from playground.perf.plots import style
from playground.perf.results import Timing, byte_rate, figures, flop_rate
from playground.perf.roofline import bytes_of, label_of

if TYPE_CHECKING:
    from playground.perf.roofline import Roofline

# Past this many points, those with one name share a line and an entry in the legend.
_MOST_NAMED = 8


@style.styled
def figure_of(result: Roofline) -> Figure:
    style.require_timings(result.timings)
    limits = result.ceilings.items()
    flats = {k: v.flops_per_second for k, v in limits if v.flops_per_second}
    slopes = {k: v.bytes_per_second for k, v in limits if v.bytes_per_second}
    top, steepest = max(flats.values()), max(slopes.values())
    series: dict[tuple[str, int], list[Timing]] = {}
    for number, point in enumerate(result.timings):
        key = (point.name, 0) if len(result.timings) > _MOST_NAMED else (label_of(point), number)
        if point.work.flops:  # A log scale has no place for a copy. Its sentence has its rate.
            series.setdefault(key, []).append(point)

    figure = style.new_figure(4)
    axes = figure.add_subplot(xscale="log", yscale="log")
    drawn, xs, ys = {}, [top / steepest / 4, top / min(slopes.values()) * 3], [top]
    for number, ((name, _), points) in enumerate(series.items()):
        x = [(each.work.flops or 0) / bytes_of(each) for each in points]
        y = [each.flops_per_second or 0 for each in points]
        color, marker = style.look(number)
        name += " " * (name in drawn) * number
        (drawn[name],) = axes.plot(x, y, color=color, marker=marker, lw=len(x) > 1, zorder=3)
        xs, ys = xs + x, ys + y
    left, right = min(xs) / 2.5, max(xs) * 2.5
    bottom = min(min(ys) / 2.5, left * steepest)
    axes.set(xlim=(left, right), ylim=(bottom, max(ys) * 2.5))
    for name, rate in flats.items():
        axes.plot([rate / steepest, right], [rate, rate], color=style.INK, lw=1.5)
        text = f"{name}: {flop_rate(rate)}"
        axes.annotate(text, (right, rate), (0, 4), textcoords="offset points", ha="right", size=9)
    for name, rate in slopes.items():
        axes.plot([left, top / rate], [left * rate, top], color=style.INK, lw=1.5)
        at = (max(left, bottom / rate) * top / rate) ** 0.5
        axes.text(
            at,
            at * rate * 1.15,
            f"{name}: {byte_rate(rate)}",
            rotation=np.degrees(np.arctan(rate)),
            transform_rotates_text=True,
            rotation_mode="anchor",
            ha="center",
            va="bottom",
            size=9,
        )
    style.tidy(axes)
    style.log_ticks(axes.xaxis, figures)
    style.log_ticks(axes.yaxis, lambda value: figures(value / 1e9))
    first = result.timings[0]
    axes.set(xlabel=f"flops per byte of {first.role} traffic", ylabel="GFLOP/s")
    axes.set_title(f"Roofline of the {first.hardware}")
    style.legend(axes, drawn)
    return figure
