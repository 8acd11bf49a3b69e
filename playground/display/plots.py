"""The look that every figure shares, and the small PNG that a notebook stores.

Figures are made without pyplot, so they leave no global state. This module imports matplotlib, so
import it only when there is something to draw.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from playground.display import Png

INK, FAINT, MUTED, _GRID = "#1f2530", "#687182", "#aab1bd", "#e6e8ec"
COLORS = "#2563d6", "#e07b1a", "#1d9a6c", "#c8384f", "#8456c9", "#7a5a3a", "#1b9db8", "#687182"
_MARKERS = "osD^vP*"  # One fewer than the colours, so that pairs are slow to repeat.
_DPI, _SHOWN_DPI = 135, 90
_MOST_IN_LEGEND = 16

# Names are the user's, and a pair of dollar signs in one is not a formula. A dark theme that the
# user has set for other plots must not make our labels white on white.
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "text.color": INK,
    "axes.labelcolor": FAINT,
    "axes.facecolor": "white",
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}

# Decorates a function that draws a figure.
styled = matplotlib.rc_context(_SETTINGS)


def label(name: object, longest: int = 40) -> str:
    """A user's name for something, on one line and cut to length."""
    text = " ".join(str(name).split())
    return text if len(text) <= longest else text[: longest - 1] + "…"


class Plot(Figure):
    """A notebook draws a plain figure only once pyplot has made one, and we never use pyplot."""

    def _repr_png_(self) -> Png:
        return png_of(self)


def new_figure(height: float, width: float = 7.6) -> Figure:
    layout = ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12)
    return Plot((width, height), facecolor="white", layout=layout)


def tidy(axes: Axes, grid: Literal["both", "x", "y"] | None = "both") -> None:
    """Removes the frame and the tick marks, and draws a light grid."""
    axes.tick_params(which="both", length=0, labelcolor=FAINT)
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    if grid:
        axes.grid(axis=grid, color=_GRID)


def bars(
    axes: Axes, names: Sequence[str], lengths: Sequence[float], colors: Sequence[str]
) -> BarContainer:
    """Horizontal bars, with the first at the top."""
    axes.set_yticks(range(len(names)), names, color=INK)
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return axes.barh(range(len(names)), lengths, 0.62, color=colors)


def log_ticks(axis: Axis, text: Callable[[float], str]) -> None:
    """Labels a log scale with `text`, because matplotlib's own labels are formulas."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 700 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


def series_style(number: int) -> tuple[str, str]:
    """The colour and the marker of a series."""
    return COLORS[number % len(COLORS)], _MARKERS[number % len(_MARKERS)]


def legend(axes: Axes, lines: Mapping[str, Artist]) -> None:
    if names := list(lines)[:_MOST_IN_LEGEND]:
        # Matplotlib hides an entry whose name starts with _, so the names are put in afterwards.
        handles, blanks = [lines[name] for name in names], ["."] * len(names)
        made = axes.legend(handles, blanks, loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
        for text, name in zip(made.get_texts(), names, strict=True):
            text.set_text(label(name))


def png_of(figure: Figure) -> Png:
    """The image, and the width to show it at. A palette makes it a third of the size."""
    figure.set_dpi(_DPI)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The text beside it has the name.
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(64, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return buffer.getvalue(), {"width": round(figure.get_figwidth() * _SHOWN_DPI)}
