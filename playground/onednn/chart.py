"""Draws a breakdown as bars. Figures are made without pyplot, so they leave no global state."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.figure import Figure

from playground.onednn import tables

if TYPE_CHECKING:
    from playground.onednn.totals import Breakdown

_BAR, _REST, _INK, _FAINT = "#2563d6", "#aab1bd", "#1f2530", "#687182"
_MOST_BARS = 100
# Labels are the log's text, and a pair of dollar signs in one is not a formula.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def _label(key: tuple[str, ...]) -> str:
    """Two lines hold a convolution's problem, whose end tells it from the next."""
    text = " ".join(filter(None, key))
    text = text if len(text) <= 110 else text[:109] + "…"
    return "\n".join(textwrap.wrap(text, 64)[:3])


@matplotlib.rc_context(_PLAIN_TEXT)
def figure_of(result: Breakdown, top: int | None) -> Figure:
    rows = tables.top_rows(result, min(top or _MOST_BARS, _MOST_BARS))
    figure = Figure((9, 1.3 + 0.4 * len(rows)), facecolor="white", layout="constrained")
    axes = figure.add_subplot(facecolor="white", frame_on=False)
    colors = [_BAR if row is own else _REST for row, own in zip(rows, result.rows, strict=False)]
    bars = axes.barh(range(len(rows)), [row.time_ms for row in rows], 0.62, color=colors)
    shares = [f"{row.percent:.1f}%, {tables.counted(row.calls, 'call')}" for row in rows]
    axes.bar_label(bars, shares, padding=5, color=_FAINT, size=9)
    axes.set_yticks(range(len(rows)), [_label(row.key) for row in rows], color=_INK, size=8.5)
    axes.set_ylim(max(len(rows), 1) - 0.5, -0.5)
    axes.set_xlim(0, 1.45 * max((row.time_ms for row in rows), default=0) or 1)
    axes.set_xlabel(f"ms in all, by {', '.join(result.keys)}", color=_FAINT)
    damaged = [line.removesuffix(":") for line in tables.damage(result)[:1]]
    axes.set_title(". ".join([tables.title(result), *damaged]), loc="left", color=_INK, size=11)
    axes.tick_params(length=0)
    axes.tick_params("x", labelcolor=_FAINT)
    return figure
