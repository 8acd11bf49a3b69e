"""Draws a tuning as a heat map, with a panel for each device."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from playground.bench.report import Table
from playground.bench.results import Timing
from playground.display import plots
from playground.display.text import duration
from playground.errors import LaunchError

_SHADES = LinearSegmentedColormap.from_list("speed", ["#f4f7fd", "#c3d6f8", "#1d4fb0"], 16)
_WINNER, _FAILED = "#e07b1a", "#c8384f"
# More than this along an axis, and the cells are too small for their times.
_MOST_LABELLED = 10


@plots.styled
def figure_of(result: Table, x: str | None, y: str | None) -> Figure:
    devices, values = result.by_device(), result._parameter_values()
    if unknown := [name for name in (x, y) if name is not None and name not in values]:
        raise LaunchError(f"`{unknown[0]}` was not tuned", f"use one of {', '.join(values)}")
    # An axis that was not chosen gets the parameter with the most values.
    spare = sorted((k for k in values if k not in (x, y)), key=lambda name: -len(values[name]))
    x = x or (spare.pop(0) if spare else y)
    y = y or (spare.pop(0) if spare and len(values[spare[0]]) > 1 else None)
    assert x
    columns, rows = values[x], values.get(y or "", [None])
    hidden = [name for name in spare if len(values[name]) > 1]

    figure = plots.new_figure(len(devices) * (1.25 + min(0.5 * len(rows), 4)))
    panels = figure.subplots(len(devices), squeeze=False)[:, 0]
    for axes, (hardware, group) in zip(panels, devices.items(), strict=True):
        cells: dict[tuple[int, int], list[Timing]] = {}
        for each in (*group, *(f for f in result.failures if f.hardware in (hardware, ""))):
            place = rows.index(each.parameters.get(y or "")), columns.index(each.parameters.get(x))
            cells.setdefault(place, []).append(each)
        _fill(axes, cells, len(rows), len(columns))
        plots.tidy(axes, grid=None)
        axes.set_xticks(*_ticks(columns))
        axes.set_yticks(*(_ticks(rows) if y else ([], [])))
        best_over = f"; each cell is the best over {', '.join(hidden)}" if hidden else ""
        axes.set_xlabel(f"{plots.label(x)}  (darker is faster{best_over})")
        axes.set(ylabel=plots.label(y or ""), title=f"{plots.label(group[0].name)} on {hardware}")
    return figure


def _ticks(values: Sequence[object]) -> tuple[range, list[str]]:
    shown = range(0, len(values), math.ceil(len(values) / 16))
    return shown, [plots.label(values[k]) for k in shown]


def _fill(axes: Axes, cells: dict[tuple[int, int], list[Timing]], rows: int, columns: int) -> None:
    def rank(timing: Timing) -> tuple[bool, float]:
        return timing.role != "winner", timing.median if timing.samples else np.inf

    shown = {place: min(timings, key=rank) for place, timings in cells.items()}
    fastest = min(each.median for each in shown.values() if each.samples)
    speeds = np.full((rows, columns), np.nan)
    for (row, column), timing in shown.items():
        speeds[row, column] = speed = fastest / timing.median
        write = functools.partial(axes.text, column, row, ha="center", va="center", size=9)
        if not timing.samples:
            verdict = "wrong" if timing.error.startswith("ResultError") else "failed"
            write(verdict if columns <= _MOST_LABELLED else "x", color=_FAILED)
        elif max(rows, columns) <= _MOST_LABELLED:
            write(duration(timing.median), color="white" if speed > 0.75 else plots.INK)
        if timing.role == "winner":
            corner = column - 0.5, row - 0.5
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, ec=_WINNER, lw=3, clip_on=False))
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    axes.pcolormesh(*edges, speeds, cmap=_SHADES, vmin=0, vmax=1, ec="white", lw=1, zorder=0)
