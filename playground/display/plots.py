"""The look that every figure shares, and the small PNG that a notebook stores.

Figures are made without pyplot, so they leave no global state. This module imports matplotlib, so
import it only when there is something to draw.
"""

from __future__ import annotations

import contextlib
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import ScaledTranslation, Transform, offset_copy
from numpy.typing import ArrayLike
from PIL import Image

from playground.display import Png
from playground.display.labels import labels

INK, FAINT, MUTED, _GRID = "#1f2530", "#687182", "#aab1bd", "#e6e8ec"
COLORS = "#2563d6", "#e07b1a", "#1d9a6c", "#c8384f", "#8456c9", "#7a5a3a", "#1b9db8", "#687182"
_MARKERS = "osD^vP*"  # One fewer than the colours, so that pairs are slow to repeat.
MOST_SERIES = len(COLORS) * len(_MARKERS)  # With more, two would look the same.
_WARNING = "#a8500a"
_DPI, _SHOWN_DPI = 135, 90
# In inches: the room that a line of small text takes.
_LINE_HEIGHT = 0.16
_CHARACTERS_PER_INCH = 13

# Names are the user's, and a pair of dollar signs in one is not a formula. A dark theme that the
# user has set for other plots must not make our labels white on white, nor a large font
# make them collide.
_SETTINGS: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "text.color": INK,
    "font.size": 10,
    "xtick.labelsize": 10,
    "ytick.labelsize": 10,
    "axes.labelsize": 10,
    "axes.grid": False,
    "axes.labelcolor": FAINT,
    "axes.facecolor": "white",
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "legend.frameon": False,
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Decorates a function that draws a figure."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The result's text has the name.
        yield


class Plot(Figure):
    """A notebook draws a plain figure only once pyplot has made one, and we never use pyplot."""

    def _repr_png_(self) -> Png:
        return png_of(self)


def new_figure(height: float, width: float = 7.6) -> Figure:
    layout = ConstrainedLayoutEngine(h_pad=0.12, w_pad=0.12)
    figure = Plot((width, height), facecolor="white", layout=layout)
    FigureCanvasAgg(figure)  # It measures text.
    return figure


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def _make_taller(figure: Figure, inches: float) -> None:
    figure.set_figheight(figure.get_figheight() + inches)


def _size_of(artist: Artist, figure: Figure) -> tuple[float, float]:
    """The width and the height, in inches."""
    box = artist.get_window_extent()
    return box.width / figure.dpi, box.height / figure.dpi


def _panel_width(axes: Axes) -> float:
    """About how many inches the layout will leave for a panel, beside its y axis and margins."""
    figure, y_axis = _figure_of(axes), axes.yaxis.get_tightbbox()
    return figure.get_figwidth() - (y_axis.width / figure.dpi if y_axis else 0) - 0.6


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
    """Horizontal bars, with the first at the top. The figure grows for names of over two lines."""
    axes.set_yticks(range(len(names)), names, color=INK)
    lines = max((name.count("\n") + 1 for name in names), default=1)
    _make_taller(_figure_of(axes), _LINE_HEIGHT * max(lines - 2, 0) * len(names))
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    return axes.barh(range(len(names)), lengths, 0.62, color=colors)


def log_ticks(axis: Axis, text: Callable[[float], str], most: int = 12) -> None:
    """Labels a log scale with `text`, because matplotlib's own labels are formulas.

    `most` is the most powers of ten to label.
    """
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 700 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps, numticks=most))
    axis.set_major_formatter(FuncFormatter(lambda value, _: text(value)))
    axis.set_minor_formatter(NullFormatter())


def series(axes: Axes, xs: ArrayLike, ys: ArrayLike, number: int, joined: bool = True) -> Line2D:
    """Draws series `number`. Its markers are see-through, so that one does not hide another."""
    color, marker = COLORS[number % len(COLORS)], _MARKERS[number % len(_MARKERS)]
    (line,) = axes.plot(xs, ys, color=color, marker=marker, linestyle="-" if joined else "")
    line.set(markerfacecolor=(color, 0.45), markeredgewidth=1.2, markersize=6, zorder=3)
    return line


def raised(axes: Axes, points: float) -> Transform:
    """The coordinates of the data, moved up by some typographic points."""
    return offset_copy(axes.transData, _figure_of(axes), y=points, units="points")


def x_ticks(
    axes: Axes, places: Sequence[float], texts: Sequence[str], turn: bool = False
) -> list[int]:
    """Labels as many of the ascending `places` as there is room for, and returns their indices.

    If `turn`, labels that do not all fit are turned upright. Set the limits and the y axis first.
    """
    figure = _figure_of(axes)
    widths = [_size_of(Text(text=each, figure=figure), figure)[0] for each in texts]
    to_share = axes.transData + axes.transAxes.inverted()
    panel_width = _panel_width(axes)
    inches = [to_share.transform((place, 1))[0] * panel_width for place in places]

    def fitting(widths: Sequence[float]) -> list[int]:
        kept = [0]
        for k in range(1, len(places)):
            if inches[k] - inches[kept[-1]] >= (widths[k] + widths[kept[-1]]) / 2 + 0.12:
                kept.append(k)
        return kept

    shown = fitting(widths)
    if turn and len(shown) < len(places):
        shown = fitting([0.06] * len(places))
        axes.tick_params("x", labelrotation=90)
        _make_taller(figure, max(widths) - _LINE_HEIGHT)
    axes.set_xticks([places[k] for k in shown], [texts[k] for k in shown])
    return shown


def legend(axes: Axes, lines: Mapping[str, Artist], beside: float = 0) -> None:
    """Names the lines under `axes`, in as many columns as fit. Label both axes first.

    `beside` is the inches that other text takes to the right of the panel.
    """
    if not lines:
        return
    figure = _figure_of(axes)
    room = _panel_width(axes) - beside
    x_axis = axes.xaxis.get_tightbbox()
    assert x_axis
    down = ScaledTranslation(0, (x_axis.y0 - axes.bbox.y0) / figure.dpi, figure.dpi_scale_trans)
    names = [textwrap.fill(name, round(11.5 * room)) for name in labels(lines, 120)]

    def in_columns(columns: int) -> Artist:
        # Matplotlib hides an entry whose name starts with _, so the names are put in afterwards.
        made = axes.legend(
            list(lines.values()),
            ["."] * len(names),
            loc="upper left",
            bbox_to_anchor=(0, 0),
            bbox_transform=axes.transAxes + down,
            ncols=columns,
            fontsize=9,
        )
        for text, name in zip(made.get_texts(), names, strict=True):
            text.set_text(name)
        return made

    column_width = _size_of(in_columns(1), figure)[0] + 0.15
    made = in_columns(max(math.floor(room / column_width), 1))
    _make_taller(figure, _size_of(made, figure)[1])


def title(axes: Axes, text: str) -> None:
    """A title that wraps at the panel's width. Label the y axis first."""
    lines = textwrap.wrap(text, round(11.5 * _panel_width(axes)), max_lines=3)
    axes.set_title("\n".join(lines))
    _make_taller(_figure_of(axes), 0.2 * (len(lines) - 1))


def caption(figure: Figure, sentences: Sequence[str]) -> None:
    """Says under the plot what it leaves out, and what a reader needs in order to trust it."""
    width = round(_CHARACTERS_PER_INCH * figure.get_figwidth())
    lines = [line for each in sentences for line in textwrap.wrap(each, width, max_lines=8)]
    if lines:
        figure.supxlabel("\n".join(lines), x=0.02, ha="left", size=9, color=_WARNING)
        _make_taller(figure, _LINE_HEIGHT * len(lines) + 0.15)


@styled()
def png_of(figure: Figure) -> Png:
    """The image, and the width to show it at. A palette makes it much smaller."""
    figure.set_dpi(_DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    buffer = io.BytesIO()
    image.quantize(128, Image.Quantize.MAXCOVERAGE).save(buffer, "png", optimize=True)
    return buffer.getvalue(), {"width": round(figure.get_figwidth() * _SHOWN_DPI)}
