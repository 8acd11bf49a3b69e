"""Draws a roofline: sloping ceilings for bandwidth, flat ones for arithmetic, and the points.

No point can cover the label of a ceiling. A slope's is in a strip at the left that is kept free of
points, and a flat one's is in the margin at the right.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from playground.bench.plots import captions
from playground.bench.results import Timing
from playground.display import plots
from playground.display.text import byte_rate, figures, flop_rate

# Past this many points, those with one name share a line and an entry in the legend.
_MOST_NAMED = 16
# The width of the strip, as a share of the rest of the plot's.
_STRIP = 0.36
# The height of a flat ceiling's label, as a share of the plot's.
_LABEL_HEIGHT = 0.11


def _place_of(point: Timing) -> tuple[float, float]:
    """Its flops per byte, and its GFLOP/s."""
    nbytes = point.work.requested_bytes if point.role == "requested" else point.work.nbytes
    assert nbytes and point.work.flops and point.flops_per_second
    return point.work.flops / nbytes, point.flops_per_second / 1e9


@plots.styled()
def figure_of(
    timings: Sequence[Timing],
    labels: Sequence[str],
    ceilings: Mapping[str, Timing],
    remarks: Mapping[str, Sequence[str]],
) -> Figure:
    """`remarks` has the sentences for the caption: how each starts, and the names that it lists."""
    limits = ceilings.items()
    flats = {k: v.flops_per_second / 1e9 for k, v in limits if v.flops_per_second}
    slopes = {k: v.bytes_per_second / 1e9 for k, v in limits if v.bytes_per_second}
    top, steepest = max(flats.values()), max(slopes.values())
    series: dict[str, list[tuple[float, float]]] = {}
    flopless = []  # A log scale has no place for a kernel with no flops, such as a copy.
    for name, point in zip(labels, timings, strict=True):
        if point.work.flops:
            key = point.name if len(timings) > _MOST_NAMED else name
            series.setdefault(key, []).append(_place_of(point))
        else:
            flopless.append(name)
    names = list(series)

    figure = plots.new_figure(4.2)
    axes = figure.add_subplot(xscale="log", yscale="log")
    # The axes must reach every point, and the corners where the ceilings meet.
    xs, ys = [min(flats.values()) / steepest, top / min(slopes.values())], [top]
    drawn = {}
    for number, name in enumerate(names[: plots.MOST_SERIES]):
        x, y = zip(*series[name], strict=True)
        drawn[name] = plots.series(axes, x, y, number, joined=len(x) > 1)
        xs, ys = [*xs, *x], [*ys, *y]
    right = max(xs) * max(2.5, (max(xs) / min(xs)) ** 0.04)
    left = min(xs) / (right / min(xs)) ** _STRIP
    bottom = min(*ys, left * min(slopes.values()))
    margin = max(2, (max(ys) / bottom) ** 0.08)
    axes.set(xlim=(left, right), ylim=(bottom / margin, max(ys) * margin))
    _draw_flats(axes, flats, steepest)
    _draw_slopes(axes, slopes, top)

    plots.tidy(axes)
    plots.log_ticks(axes.xaxis, _tick, most=6)
    scale, unit = (1000, "TFLOP/s") if top >= 2000 else (1, "GFLOP/s")
    plots.log_ticks(axes.yaxis, lambda value: _tick(value / scale))
    first = timings[0]
    if first.estimated:
        unit = f"estimated {unit}"
    axes.set(xlabel=f"flops per byte of {first.role} traffic", ylabel=unit)
    plots.title(axes, f"Roofline of the {first.hardware}")
    plots.legend(axes, drawn, beside=1.1)
    too_many = f"Not drawn, because a plot holds {plots.MOST_SERIES} kernels"
    lists = {
        "Not drawn, because it does no flops": flopless,
        too_many: names[plots.MOST_SERIES :],
        **remarks,
    }
    sentences = [text for each in lists.items() for text in captions.naming(*each)]
    plots.caption(figure, [*sentences, *captions.notes_on([*ceilings.values(), *timings])])
    return figure


def _tick(value: float) -> str:
    return figures(value) if 1e-4 <= value < 1e6 else f"{value:.0e}"


def _draw_flats(axes: Axes, flats: Mapping[str, float], steepest: float) -> None:
    right, (bottom, top) = axes.get_xlim()[1], axes.get_ylim()
    height = math.inf
    for name, rate in sorted(flats.items(), key=lambda each: -each[1]):
        axes.plot([rate / steepest, right], [rate, rate], color=plots.INK, lw=1.5)
        # Beside its line, or else just under the label above.
        height = min(math.log(rate / bottom, top / bottom), height - _LABEL_HEIGHT)
        text = f"{name}:\n{flop_rate(rate * 1e9)}"
        axes.text(1.015, height, text, transform=axes.transAxes, va="center", size=9)


def _draw_slopes(axes: Axes, slopes: Mapping[str, float], top: float) -> None:
    left, right = axes.get_xlim()
    start = left * (right / left) ** 0.025
    for number, (name, rate) in enumerate(sorted(slopes.items(), key=lambda each: -each[1])):
        axes.plot([left, top / rate], [left * rate, top], color=plots.INK, lw=1.5)
        # The upper line's label is above it, and the lower one's below, so they never meet.
        side, offset = ("bottom", 3) if number == 0 else ("top", -4)
        text, place = f"{name}: {byte_rate(rate * 1e9)}", (start, start * rate)
        written = axes.text(*place, text, va=side, size=9)
        written.set(rotation=math.degrees(math.atan(rate)), rotation_mode="anchor")
        written.set(transform_rotates_text=True, transform=plots.raised(axes, offset))
