"""The look that every figure shares, and the small PNG that a notebook stores."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from PIL import Image

from playground.errors import LaunchError

INK, FAINT, GRID = "#1f2530", "#687182", "#e6e8ec"
COLORS = "#2563d6", "#e07b1a", "#1d9a6c", "#c8384f", "#8456c9", "#7a5a3a", "#1b9db8", "#687182"
MARKERS = "osD^vP*"  # One fewer than the colours, so that pairs are slow to repeat.
WIDTH = 7.6
_DPI, _SHOWN_DPI = 135, 90
_LONGEST_LABEL, _MOST_IN_LEGEND = 40, 16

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


def styled(draw: Callable[..., Figure]) -> Callable[..., Figure]:
    def call(*args: Any) -> Figure:
        with matplotlib.rc_context(_SETTINGS):
            return draw(*args)

    return call


def label(name: object) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


class Plot(Figure):
    """A notebook draws a plain figure only once pyplot has made one, and we never use pyplot."""

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        return png_of(self)


def new_figure(height: float, width: float = WIDTH) -> Figure:
    layout = ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12)
    return Plot((width, height), facecolor="white", layout=layout)


def require_timings(timings: Any) -> None:
    if not timings:
        raise LaunchError("there is no timing to plot", "see the result's `failures`")


def tidy(axes: Axes, grid: Any = "both") -> None:
    axes.tick_params(which="both", length=0, labelcolor=FAINT)
    axes.spines[:].set_visible(False)
    axes.set_axisbelow(True)
    if grid:
        axes.grid(axis=grid, color=GRID)


def log_ticks(axis: Axis, text: Callable[[float], str]) -> None:
    """Matplotlib's own labels for a log scale are formulas."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 700 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=12))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


def look(number: int) -> tuple[str, str]:
    """The colour and the marker of a series."""
    return COLORS[number % len(COLORS)], MARKERS[number % len(MARKERS)]


def legend(axes: Axes, lines: Mapping[str, Any]) -> None:
    if names := list(lines)[:_MOST_IN_LEGEND]:
        place: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": 9}
        made = axes.legend([lines[name] for name in names], ["."] * len(names), **place)
        for text, name in zip(made.get_texts(), names, strict=True):
            text.set_text(label(name))  # Given at once, one that starts with _ would be hidden.


def wrapped(notes: Sequence[str]) -> list[str]:
    return [line for note in notes for line in textwrap.wrap(note, 105, max_lines=3)]


def png_of(figure: Figure) -> tuple[bytes, dict[str, Any]]:
    """The image, and the width to show it at. A palette makes it a third of the size."""
    figure.set_dpi(_DPI)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The text beside it has the name.
        pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(64, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return buffer.getvalue(), {"width": round(figure.get_figwidth() * _SHOWN_DPI)}
