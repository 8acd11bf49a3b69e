"""Draws a sweep: a line with its band for each implementation, and a panel for each device.

Estimates for several GPUs share a panel, so that the GPUs can be compared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from playground.bench.plots import captions
from playground.bench.report import Table
from playground.bench.results import ESTIMATE_MARK, Timing, as_keywords
from playground.display import plots
from playground.display.labels import label, labels
from playground.display.text import duration, figures
from playground.errors import LaunchError

# Above this many flops a byte, arithmetic is the more telling rate on most devices.
_INTENSE = 4
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def _quantity(
    timings: Sequence[Timing], y: str | None
) -> tuple[str, Callable[[Timing], float] | None]:
    """The y axis's label, and for a rate the amount that is divided by the time."""
    flops, nbytes = ([getattr(t.work, name) or 0 for t in timings] for name in ("flops", "nbytes"))
    if y is None:
        is_intense = all(flops) and (not all(nbytes) or sum(flops) > _INTENSE * sum(nbytes))
        y = "FLOP/s" if is_intense else "GB/s" if all(nbytes) else "time"
    if y not in ("time", "GB/s", "FLOP/s"):
        raise LaunchError(f"a sweep cannot plot {y!r}", 'pass "time", "GB/s" or "FLOP/s"')
    if y == "time":
        return "time per call", None
    if not any(nbytes if y == "GB/s" else flops):
        raise LaunchError(f"the work for {y} was not counted", "pass flops= and nbytes= to sweep")
    if y == "GB/s":
        return y, lambda timing: (timing.work.nbytes or 0) / 1e9
    is_large = max(timing.flops_per_second or 0 for timing in timings) >= 2e12
    scale, name = (1e12, "TFLOP/s") if is_large else (1e9, "GFLOP/s")
    return name, lambda timing: (timing.work.flops or 0) / scale


def _labels(values: Sequence[object]) -> list[str]:
    """Labels for the x axis. Large powers of two are written as powers."""
    powers = [n for n in values if type(n) is int and n > 0 and n.bit_count() == 1]
    if len(powers) == len(values) and max(powers) > 2**14:
        return ["2" + str(n.bit_length() - 1).translate(_SUPERSCRIPTS) for n in powers]
    return labels(map(_short, values), 24)


def _short(value: object) -> str:
    if isinstance(value, int) and value >= 10_000:
        return f"{value:,}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _places(values: Sequence[object]) -> tuple[dict[object, float], str]:
    """The position of each value on the x axis, from left to right, and the axis's scale."""
    numbers = sorted(filter(_is_number, values))
    if len(numbers) < len(values):
        return {value: k for k, value in enumerate(values)}, "linear"
    gaps = np.diff(np.array(numbers, float))
    is_uneven = len(gaps) > 1 and gaps.max() > 1.9 * gaps.min()
    if is_uneven and numbers[0] <= 0:  # A log scale has no place for it, so space them equally.
        return {number: k for k, number in enumerate(numbers)}, "linear"
    return {number: float(number) for number in numbers}, "log" if is_uneven else "linear"


def _draw_line(
    axes: Axes,
    points: Sequence[tuple[float, Timing]],
    amount_of: Callable[[Timing], float] | None,
    number: int,
) -> Line2D | None:
    """Draws one series, which has a gap at each point with no value."""
    xs = np.array([place for place, _ in points])
    ys = np.array([(each.median, each.low, each.high) for _, each in points]).T
    if amount_of:
        ys = np.array([amount_of(each) or math.nan for _, each in points]) / ys
    known = np.flatnonzero(np.isfinite(ys[0]))
    if not known.size:
        return None
    span = slice(known[0], known[-1] + 1)
    xs, (medians, lows, highs) = xs[span], ys[:, span]
    line = plots.series(axes, xs, medians, number)
    axes.fill_between(xs, lows, highs, color=line.get_color(), alpha=0.18, linewidth=0)
    return line


def _set_y_axis(axes: Axes, quantity: str, is_rate: bool) -> None:
    axes.set_ylabel(quantity)
    if is_rate:
        axes.set_ylim(0, 1.08 * axes.dataLim.y1 if axes.lines else 1)
        axes.yaxis.set_major_formatter(lambda value, _: figures(value))
        return
    axes.set_yscale("log")
    if axes.lines:  # The margin keeps a tiny difference from filling the whole height.
        low, high = axes.dataLim.intervaly
        margin = max((high / low) ** 0.05, 1.5)
        axes.set_ylim(low / margin, high * margin)
    plots.log_ticks(axes.yaxis, duration)


def _set_x_axis(axes: Axes, places: Mapping[object, float], scale: str) -> list[str]:
    """Returns the values that have no label, and that a reader cannot work out from the others."""
    axes.set_xscale(scale)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.update_datalim([(place, 1) for place in places.values()], updatey=False)
    axes.autoscale(axis="x")
    texts, is_text = _labels(list(places)), not all(map(_is_number, places))
    shown = plots.x_ticks(axes, list(places.values()), texts, turn=is_text)
    return [text for k, text in enumerate(texts) if is_text and k not in shown]


@plots.styled()
def figure_of(result: Table, y: str | None) -> Figure:
    devices, values = result.by_device(), result._parameter_values()
    timings = [each for group in devices.values() for each in group]
    quantity, amount_of = _quantity(timings, y)
    x = next((name for name in values if len(values[name]) > 1), next(iter(values)))
    places, scale = _places(values[x])
    gpus = list(dict.fromkeys(each.gpu for each in result.timings if each.estimated))
    series: dict[str, list[tuple[float, Timing]]] = {}
    for each in result.timings:
        others = {k: v for k, v in each.parameters.items() if k != x and len(values[k]) > 1}
        name = ", ".join(filter(None, [each.name, as_keywords(others)]))
        if each.estimated and len(gpus) > 1:
            name = f"{name} on the {each.gpu}" if name else each.gpu
        series.setdefault(name, []).append((places[each.parameters.get(x)], each))
    names = list(series)

    def title_of(timing: Timing) -> str:
        return ", ".join(gpus) + ESTIMATE_MARK if timing.estimated else timing.hardware

    firsts = {title_of(group[0]): group[0] for group in devices.values()}
    figure = plots.new_figure(1 + 2.6 * len(firsts))
    panels = figure.subplots(len(firsts), squeeze=False)[:, 0]
    drawn = {}
    for axes, (title, first) in zip(panels, firsts.items(), strict=True):
        for number, name in enumerate(names[: plots.MOST_SERIES]):
            own = [(k, t) for k, t in series[name] if title_of(t) == title or not t.samples]
            own.sort(key=lambda point: point[0])
            if own and (line := _draw_line(axes, own, amount_of, number)):
                drawn[name] = line
        plots.tidy(axes)
        y_label = f"estimated {quantity}" if first.estimated else quantity
        _set_y_axis(axes, y_label, is_rate=amount_of is not None)
        plots.title(axes, title)
        unlabelled = _set_x_axis(axes, places, scale)
    hint = "" if result.estimated else "  (medians; a band is the middle half of runs)"
    panels[-1].set_xlabel(label(x, 30) + hint)
    plots.legend(panels[-1], drawn)

    uncounted = [each._label() for each in timings if amount_of and not amount_of(each)]
    amount = "bytes" if quantity == "GB/s" else "flops"
    too_many = f"Not drawn, because a plot holds {plots.MOST_SERIES} lines"
    sentences = [
        *captions.missing_from(result),
        *captions.naming(f"Not drawn, because no {amount} were counted", uncounted),
        *captions.naming(too_many, names[plots.MOST_SERIES :]),
        *captions.naming("Drawn, with no room for a label", unlabelled),
        *captions.notes_on(result.timings),
    ]
    plots.caption(figure, sentences)
    return figure
