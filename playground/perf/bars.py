"""Draws a benchmark as bars. Figures are made without pyplot, so they leave no global state."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from playground.perf.results import duration, unit_for

if TYPE_CHECKING:
    from playground.perf.results import Benchmark

_SUBJECT, _CHECKED, _BASELINE = "#2563d6", "#9dbcf3", "#aab1bd"
_INK, _FAINT, _GRID = "#1f2530", "#687182", "#e6e8ec"
_LONGEST_LABEL = 40
# Names are the user's, and a pair of dollar signs in one is not a formula.
_PLAIN_TEXT: Any = {"text.parse_math": False, "text.usetex": False}


def _label(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


@matplotlib.rc_context(_PLAIN_TEXT)
def figure_of(result: Benchmark) -> Figure:
    rows = [(result, ""), *result.comparisons()]
    longest = max(timing.high for timing, _ in rows)
    unit, unit_name = unit_for(longest)

    layout = ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12)
    figure = Figure((7.6, 1.15 + 0.42 * len(rows)), facecolor="white", layout=layout)
    axes = figure.add_subplot(facecolor="white")
    for y, (timing, verdict) in enumerate(rows):
        color = (
            _SUBJECT if timing is result else _CHECKED if timing is result.checked else _BASELINE
        )
        axes.barh(y, timing.median / unit, 0.62, color=color)
        axes.hlines(y, timing.low / unit, timing.high / unit, color=_INK, linewidth=1.2)
        time = axes.annotate(
            duration(timing.median),
            (timing.high / unit, y),
            (7, 0),
            textcoords="offset points",
            va="center_baseline",
            color=_INK,
            weight="bold",
        )
        axes.annotate(
            verdict,
            (1, 0),
            (8, 0),
            xycoords=time,
            textcoords="offset points",
            va="bottom",
            color=_FAINT,
        )
    axes.set_yticks(range(len(rows)), [_label(timing.name) for timing, _ in rows], color=_INK)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlim(0, 1.9 * longest / unit)
    axes.set_xlabel(f"{unit_name} per call: the median, and the middle half of runs", color=_FAINT)
    axes.set_title(f"{_label(result.name)} on {result.device}", loc="left", color=_INK, size=11)
    axes.tick_params(length=0)
    axes.tick_params("x", labelcolor=_FAINT)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color=_GRID)
    axes.set_axisbelow(True)
    return figure


def png_of(figure: Figure) -> tuple[bytes, dict[str, Any]]:
    """The image, and the size to show it at: half its pixels, so that it is sharp on any screen."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=180, facecolor="white")
    return buffer.getvalue(), {"width": round(figure.get_figwidth() * 90)}
