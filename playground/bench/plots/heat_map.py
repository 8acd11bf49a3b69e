"""Draws a tuning as a heat map, with a panel for each device."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from playground.bench.plots import captions
from playground.bench.report import Table
from playground.bench.results import Timing, as_keywords
from playground.display import plots
from playground.display.labels import label, labels
from playground.display.text import duration
from playground.errors import LaunchError

Cells = dict[tuple[int, int], Timing]  # By row and column.

_SHADES = LinearSegmentedColormap.from_list("speed", ["#f4f7fd", "#b4cbf6", "#123a8c"], 20)
# The winner's shade is 1, and no other cell's is more than this.
_DARKEST_LOSER = 0.84
_OUTLINE, _FAILED = "#e07b1a", "#c8384f"
# With more columns or rows than this, the cells are too small for their times.
_MOST_COLUMNS, _MOST_ROWS = 9, 24


@plots.styled()
def figure_of(result: Table, x: str | None, y: str | None) -> Figure:
    devices, values = result.by_device(), result._parameter_values()
    x, y = _axes_for(values, x, y)
    columns, rows = values[x], values.get(y or "", [None])
    hidden = [name for name in values if name not in (x, y) and len(values[name]) > 1]
    has_room = len(columns) <= _MOST_COLUMNS and len(rows) <= _MOST_ROWS

    figure = plots.new_figure(len(devices) * (1.25 + min(0.3 * len(rows) + 0.5, 7)))
    panels = figure.subplots(len(devices), squeeze=False)[:, 0]
    sentences = []
    for axes, (hardware, group) in zip(panels, devices.items(), strict=True):
        cells: Cells = {}
        failures = [each for each in result.failures if each.hardware in (hardware, "")]
        for each in sorted([*group, *failures], key=_rank):
            place = rows.index(each.parameters.get(y or "")), columns.index(each.parameters.get(x))
            cells.setdefault(place, each)
        best = min(group, key=_rank)
        _fill(axes, cells, best, (len(rows), len(columns)), has_room)
        plots.tidy(axes, grid=None)
        labelled = range(0, len(rows) if y else 0, math.ceil(len(rows) / 40))
        axes.set_yticks(labelled, labels((rows[k] for k in labelled), 24))
        hint = "estimated times; darker is faster" if best.estimated else "darker is faster"
        axes.set(xlabel=f"{label(x)}  ({hint})", ylabel=label(y or "", 20))
        plots.x_ticks(axes, range(len(columns)), labels(columns, 24), turn=True)
        plots.title(axes, f"{label(best.name)} on {hardware}")
        plots.legend(axes, _draw_outlines(axes, cells))
        sentences += _explanation(cells, best, has_room)
        if not hidden and len(cells) < len(group) + len(failures):
            sentences.append("Candidates with the same values share a cell, which shows the best.")
        if len(cells) < len(rows) * len(columns):
            sentences.append("A blank cell has no timing.")
    if hidden:
        sentences.append(f"Each cell shows its best candidate over {', '.join(hidden)}.")
    sentences += [*captions.missing_from(result), *captions.notes_on(result.timings)]
    plots.caption(figure, list(dict.fromkeys(sentences)))
    return figure


def _axes_for(
    values: dict[str, list[object]], x: str | None, y: str | None
) -> tuple[str, str | None]:
    """An axis that was not chosen gets the parameter with the most values."""
    if unknown := [name for name in (x, y) if name is not None and name not in values]:
        raise LaunchError(f"`{unknown[0]}` was not tuned", f"use one of {', '.join(values)}")
    if x is not None and x == y:
        raise LaunchError(f"`x` and `y` are both `{x}`", "pass two different parameters, or one")
    spare = sorted((k for k in values if k not in (x, y)), key=lambda name: -len(values[name]))
    if x is None and y is not None and not spare:
        return y, None
    if x is None:
        x = spare.pop(0)
    if y is None and spare and len(values[spare[0]]) > 1:
        y = spare[0]
    return x, y


def _rank(timing: Timing) -> tuple[bool, bool, bool, float]:
    """Best first. The finalists beat the others in their batches, whatever they took later."""
    median = timing.median if timing.samples else math.inf
    return not timing.samples, timing.role != "winner", timing.role != "finalist", median


def _looks_faster(timing: Timing, best: Timing) -> bool:
    """Whether it lost, although the time from its batch is below the winner's in the final."""
    return timing.median < best.median


def _fill(axes: Axes, cells: Cells, best: Timing, shape: tuple[int, int], has_room: bool) -> None:
    shades = np.full(shape, np.nan)
    for (row, column), timing in cells.items():
        if timing.samples:
            speed = min(best.median / timing.median, 1)
            shades[row, column] = shade = 1 if timing.role == "winner" else _DARKEST_LOSER * speed
            text = duration(timing.median) if has_room else ""
            if _looks_faster(timing, best):
                text += "*"
            color = "white" if shade > 0.72 else plots.INK
        elif has_room:
            text, color = "wrong" if captions.is_wrong(timing) else "failed", _FAILED
        else:
            text, color = "x", _FAILED
        if text:
            axes.text(column, row, text, color=color, ha="center", va="center", size=9)
    edges = np.arange(shape[1] + 1) - 0.5, np.arange(shape[0] + 1) - 0.5
    gap = 1 if max(shape) <= 64 else 0  # White lines would hide very small cells.
    axes.pcolormesh(*edges, shades, cmap=_SHADES, vmin=0, vmax=1, ec="white", lw=gap, zorder=0)


def _draw_outlines(axes: Axes, cells: Cells) -> dict[str, Rectangle]:
    """Outlines the winner and the other finalists, and returns the entries for the legend."""
    entries = {}
    for (row, column), timing in cells.items():
        if timing.role == "winner":
            meaning, width, style = f"the winner: {as_keywords(timing.parameters)}", 3.0, "solid"
        elif timing.role == "finalist":
            meaning, width, style = "lost in the final round", 1.5, "dashed"
        else:
            continue
        outline = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, clip_on=False)
        outline.set(edgecolor=_OUTLINE, linewidth=width, linestyle=style)
        axes.add_patch(outline)
        entries[meaning] = outline
    return entries


def _explanation(cells: Cells, best: Timing, has_room: bool) -> list[str]:
    """What a reader cannot see from one panel itself."""
    sentences = [] if best.role == "winner" else ["No candidate won."]
    shown = cells.values()
    if not has_room:
        slowest = max(each.median for each in shown if each.samples)
        took = "is estimated at" if best.estimated else "took"
        sentences.append(
            f"The darkest cell {took} {duration(best.median)}, and the palest {duration(slowest)}."
        )
        if not all(each.samples for each in shown):
            sentences.append("An x marks a failure.")
    if any(_looks_faster(each, best) for each in shown):
        sentences.append("* Not in the final round: when it was timed, the finalists were faster.")
    return sentences
