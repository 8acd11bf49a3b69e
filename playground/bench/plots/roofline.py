"""Draws a roofline: sloping ceilings for bandwidth, flat ones for arithmetic, and the points."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from playground.bench.results import Timing
from playground.display import plots
from playground.display.text import byte_rate, figures, flop_rate

# Past this many points, those with one name share a line and an entry in the legend.
_MOST_NAMED = 8


def _bytes_of(point: Timing) -> float:
    return (point.work.requested_bytes if point.role == "requested" else point.work.nbytes) or 1


@plots.styled
def figure_of(
    timings: Sequence[Timing], labels: Sequence[str], ceilings: Mapping[str, Timing]
) -> Figure:
    limits = ceilings.items()
    flats = {k: v.flops_per_second / 1e9 for k, v in limits if v.flops_per_second}
    slopes = {k: v.bytes_per_second / 1e9 for k, v in limits if v.bytes_per_second}
    top, steepest = max(flats.values()), max(slopes.values())
    series: dict[str, list[Timing]] = {}
    for label, point in zip(labels, timings, strict=True):
        key = point.name if len(timings) > _MOST_NAMED else label
        if point.work.flops:  # A log scale has no place for a kernel with no flops, such as a copy.
            series.setdefault(key, []).append(point)

    figure = plots.new_figure(4)
    axes = figure.add_subplot(xscale="log", yscale="log")
    # The axes must reach every point, and the corners where the ceilings meet.
    drawn, xs, ys = {}, [top / steepest / 3, top / min(slopes.values()) * 3], [top]
    for number, (name, points) in enumerate(series.items()):
        x = [(each.work.flops or 0) / _bytes_of(each) for each in points]
        y = [(each.flops_per_second or 0) / 1e9 for each in points]
        color, marker = plots.series_style(number)
        width = 1 if len(points) > 1 else 0
        (drawn[name],) = axes.plot(x, y, color=color, marker=marker, lw=width, zorder=3)
        xs, ys = xs + x, ys + y
    left, right = min(xs) / 2.5, max(xs) * 2.5
    bottom = min(min(ys) / 2.5, top / 20)
    axes.set(xlim=(left, right), ylim=(bottom, max(ys) * 2.5))
    for name, rate in flats.items():
        axes.plot([rate / steepest, right], [rate, rate], color=plots.INK, lw=1.5)
        text = f"{name}: {flop_rate(rate * 1e9)}"
        axes.annotate(text, (right, rate), (0, 4), textcoords="offset points", ha="right", size=9)
    for name, rate in slopes.items():
        axes.plot([left, top / rate], [left * rate, top], color=plots.INK, lw=1.5)
        at = (max(left, bottom / rate) * min(flats.values()) / rate) ** 0.5
        text, angle = f"{name}: {byte_rate(rate * 1e9)}", np.degrees(np.arctan(rate))
        written = axes.text(at, at * rate * 1.15, text, ha="center", va="bottom", size=9)
        written.set(rotation=angle, rotation_mode="anchor", transform_rotates_text=True)
    plots.tidy(axes)
    plots.log_ticks(axes.xaxis, figures)
    scale, unit = (1000, "TFLOP/s") if top >= 2000 else (1, "GFLOP/s")
    plots.log_ticks(axes.yaxis, lambda value: figures(value / scale))
    first = timings[0]
    axes.set(xlabel=f"flops per byte of {first.role} traffic", ylabel=unit)
    axes.set_title(f"Roofline of the {first.hardware}")
    plots.legend(axes, drawn)
    return figure
