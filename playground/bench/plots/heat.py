"""Draws a tuning as a heat map, with a panel for each device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from playground.bench.plots import style
from playground.bench.results import Timing, duration
from playground.errors import LaunchError

if TYPE_CHECKING:
    from playground.bench.tuning import Tuning

_SHADES = LinearSegmentedColormap.from_list("speed", ["#f4f7fd", "#c3d6f8", "#1d4fb0"], 16)
_WINNER, _FAILED = "#e07b1a", "#c8384f"
# More than this along an axis, and the cells are too small for their times.
_MOST_LABELLED = 10


@style.styled
def figure_of(result: Tuning, x: str | None, y: str | None) -> Figure:
    devices = result.by_device()
    style.require_timings(devices)
    values = {
        name: list(dict.fromkeys(each.parameters.get(name) for each in result.timings))
        for name in result.timings[0].parameters
    }
    if unknown := [name for name in (x, y) if name is not None and name not in values]:
        raise LaunchError(f"`{unknown[0]}` was not tuned", f"use one of {', '.join(values)}")
    spare = sorted((k for k in values if k not in (x, y)), key=lambda name: -len(values[name]))
    x = x or (spare.pop(0) if spare else y)
    y = y or (spare.pop(0) if spare and len(values[spare[0]]) > 1 else None)
    assert x
    columns, rows = values[x], values[y] if y else [None]
    hidden = [name for name in spare if len(values[name]) > 1]

    figure = style.new_figure(len(devices) * (1.25 + min(0.5 * len(rows), 4)))
    panels = figure.subplots(len(devices), squeeze=False)[:, 0]
    for axes, (hardware, group) in zip(panels, devices.items(), strict=True):
        cells: dict[tuple[int, int], list[Timing]] = {}
        for each in (*group, *(f for f in result.failures if f.hardware in (hardware, ""))):
            place = rows.index(each.parameters.get(y or "")), columns.index(each.parameters.get(x))
            cells.setdefault(place, []).append(each)
        _fill(axes, cells, len(rows), len(columns))
        style.tidy(axes, grid=None)
        axes.set_xticks(*_ticks(columns))
        axes.set_yticks(*(_ticks(rows) if y else ([], [])))
        best_over = f"; each cell is the best over {', '.join(hidden)}" * bool(hidden)
        axes.set_xlabel(f"{style.label(x)}  (darker is faster{best_over})")
        axes.set(ylabel=style.label(y or ""), title=f"{style.label(group[0].name)} on {hardware}")
    return figure


def _ticks(values: Sequence[Any]) -> tuple[range, list[str]]:
    shown = range(0, len(values), -(-len(values) // 16))
    return shown, [style.label(values[k]) for k in shown]


def _fill(axes: Axes, cells: dict[tuple[int, int], list[Timing]], rows: int, columns: int) -> None:
    def rank(timing: Timing) -> tuple[bool, float]:
        return timing.role != "winner", timing.median if timing.samples else np.inf

    shown = {place: min(timings, key=rank) for place, timings in cells.items()}
    fastest = min(each.median for each in shown.values() if each.samples)
    speeds = np.full((rows, columns), np.nan)
    for (row, column), timing in shown.items():
        speeds[row, column] = speed = fastest / timing.median
        look: dict[str, Any] = {"ha": "center", "va": "center", "size": 9}
        if not timing.samples:
            verdict = "wrong" if timing.error.startswith("ResultError") else "failed"
            axes.text(column, row, verdict if columns <= _MOST_LABELLED else "x", c=_FAILED, **look)
        elif max(rows, columns) <= _MOST_LABELLED:
            color = "white" if speed > 0.75 else style.INK
            axes.text(column, row, duration(timing.median), color=color, **look)
        if timing.role == "winner":
            corner = column - 0.5, row - 0.5
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, ec=_WINNER, lw=3, clip_on=False))
    edges = np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5
    axes.pcolormesh(*edges, speeds, cmap=_SHADES, vmin=0, vmax=1, ec="white", lw=1, zorder=0)
