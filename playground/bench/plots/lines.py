"""Draws a sweep: a line with its band for each implementation, and a panel for each device."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from playground.bench.report import Table
from playground.bench.results import Timing, as_keywords
from playground.display import plots
from playground.display.text import duration, figures
from playground.errors import LaunchError

# Above this many flops a byte, arithmetic is the more telling rate on most devices.
_INTENSE = 4
_MOST_TICKS = 12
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
    if not all(nbytes if y == "GB/s" else flops):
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
    return list(map(_short, values))


def _short(value: object) -> str:
    if isinstance(value, int) and value >= 10_000:
        return f"{value:,}"
    return f"{value:g}" if isinstance(value, float) else plots.label(value)


def _lay_out(axes: Axes, values: list[object]) -> dict[object, float]:
    """Sets up the x axis for these values, and returns the position of each."""
    places: dict[object, float] = {value: k for k, value in enumerate(values)}
    numbers = sorted(n for n in values if isinstance(n, int | float) and not isinstance(n, bool))
    if len(numbers) == len(values):
        places = {number: number for number in numbers}
        gaps = np.diff(numbers)
        if numbers[0] > 0 and len(gaps) > 1 and gaps.max() > 1.9 * gaps.min():
            axes.set_xscale("log")
            axes.xaxis.set_minor_locator(NullLocator())
    room = min(_MOST_TICKS, max(70 // (max(map(len, _labels(values))) + 2), 2))
    shown = list(places)[:: math.ceil(len(places) / room)]
    axes.set_xticks([places[value] for value in shown], _labels(shown))
    return places


@plots.styled
def figure_of(result: Table, y: str | None) -> Figure:
    devices, values = result.by_device(), result._parameter_values()
    timings = [each for group in devices.values() for each in group]
    quantity, amount_of = _quantity(timings, y)
    x = next((name for name in values if len(values[name]) > 1), next(iter(values)))

    def series_of(timing: Timing) -> str:
        others = {k: v for k, v in timing.parameters.items() if k != x and len(values[k]) > 1}
        return ", ".join(filter(None, [timing.name, as_keywords(others)]))

    names, drawn = list(dict.fromkeys(map(series_of, result.timings))), {}
    figure = plots.new_figure(1 + 2.6 * len(devices))
    panels = figure.subplots(len(devices), squeeze=False)[:, 0]
    for axes, (hardware, group) in zip(panels, devices.items(), strict=True):
        places = _lay_out(axes, values[x])
        for number, name in enumerate(names):
            line = [each for each in group if series_of(each) == name]
            if line := sorted(line, key=lambda each: places[each.parameters.get(x)]):
                xs = [places[each.parameters.get(x)] for each in line]
                ys = np.array([(each.median, each.low, each.high) for each in line]).T
                ys = np.array(list(map(amount_of, line))) / ys if amount_of else ys
                color, marker = plots.series_style(number)
                (drawn[name],) = axes.plot(xs, ys[0], color=color, marker=marker, markersize=4.5)
                axes.fill_between(xs, ys[1], ys[2], color=color, alpha=0.18, linewidth=0)
        plots.tidy(axes)
        axes.set(title=hardware, ylabel=quantity)
        if amount_of:
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_formatter(lambda value, _: figures(value))
        else:
            axes.set_yscale("log")
            plots.log_ticks(axes.yaxis, duration)
    panels[-1].set_xlabel(f"{plots.label(x)}  (medians; a band is the middle half of runs)")
    plots.legend(panels[0], drawn)
    return figure
