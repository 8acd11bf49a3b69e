"""Draws a lane map: a box for each lane of a warp, with a wire down to its bank or its sector.

Lengths are in pixels. y grows downwards, and is 0 where the wires end.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.patches import Rectangle

from playground.bench.profile.lane_places import Sector, Word
from playground.display import Png, colours, plots
from playground.limits import WARP_SIZE
from playground.sim import costs

_COLUMN, _BOX, _WIRE, _ROW, _GAP, _SECTOR = 25, 20, 56, 15, 4, 26
_LEFT_MARGIN, _CHARACTER, _PIXELS_PER_INCH = 92, 6.5, 90


class _Canvas:
    """The lanes, under the elements that they want, and `height` pixels of room below the wires."""

    def __init__(self, elements: Mapping[int, str], height: float, footnote: str) -> None:
        lanes_top = -_WIRE - _BOX
        top = lanes_top - 12 - _CHARACTER * max(map(len, elements.values()))
        bottom, right = height + 28, WARP_SIZE * _COLUMN + 4
        self.figure = plots.Plot(
            ((_LEFT_MARGIN + right) / _PIXELS_PER_INCH, (bottom - top) / _PIXELS_PER_INCH),
            facecolor="white",
        )
        self._axes = self.figure.add_axes((0, 0, 1, 1), xlim=(-_LEFT_MARGIN, right))
        self._axes.set_ylim(bottom, top)
        self._axes.set_axis_off()
        self.label("element", lanes_top - 12)
        self.label("lane", lanes_top + _BOX / 2)
        self.text(footnote, 0, height + 14, ha="left", color=plots.FAINT)
        for lane in range(WARP_SIZE):
            if lane in elements:
                self.box(str(lane), lane * _COLUMN, lanes_top)
                middle = (lane + 0.5) * _COLUMN
                self.text(elements[lane], middle, lanes_top - 4, rotation=90, va="bottom")
            else:
                self.text(str(lane), (lane + 0.5) * _COLUMN, -_WIRE - _BOX / 2, color=plots.MUTED)

    def text(self, text: str, x: float, y: float, **style: Any) -> None:
        self._axes.text(x, y, text, ha="center", va="center", size=8.5).set(**style)

    def label(self, text: str, y: float) -> None:
        self.text(text, -8, y, ha="right", color=plots.FAINT)

    def rectangle(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        style.setdefault("linewidth", 0)
        self._axes.add_patch(Rectangle((x, y), width, height, **style))

    def box(
        self, text: str, x: float, y: float, colour: str = colours.GREY, height: float = _BOX
    ) -> None:
        self.rectangle(x + 1, y + 1, _COLUMN - 2, height - 2, color=colour, alpha=0.3)
        self.text(text, x + _COLUMN / 2, y + height / 2 + 1)

    def wire(self, lane: int, x: float, colour: str) -> None:
        self._axes.plot([(lane + 0.5) * _COLUMN, x], [-_WIRE, 0], color=colour, linewidth=0.7)


@plots.styled()
def of_banks(elements: Mapping[int, str], banks: Mapping[int, int], words: Sequence[Word]) -> Png:
    """A request to shared memory. Each bank is a column, with the words that it serves under it."""
    top, wavefronts = _BOX + 4, 1 + max(word.wavefront for word in words)
    footnote = (
        "A bank serves one 4-byte word in each wavefront. A box names the lane that it serves"
    )
    if any(word.is_broadcast for word in words):
        footnote += "; + marks a word that several lanes share"
    canvas = _Canvas(elements, top + wavefronts * _ROW, footnote + ".")
    canvas.label("bank", _BOX / 2)
    for bank in range(costs.BANKS):
        canvas.box(str(bank), bank * _COLUMN, 0)
    for row in range(wavefronts):
        canvas.label(f"wavefront {row + 1}", top + (row + 0.5) * _ROW)
    for word in words:
        x, colour = word.bank * _COLUMN, colours.RED if word.delayed else colours.BLUE
        for lane in word.lanes:
            if banks[lane] == word.bank:
                canvas.wire(lane, x + _COLUMN / 2, colour)
        text = f"{word.lanes[0]}{'+' if word.is_broadcast else ''}"
        canvas.box(text, x, top + word.wavefront * _ROW, colour, _ROW)
    return plots.png_of(canvas.figure)


@plots.styled()
def of_sectors(
    elements: Mapping[int, str],
    addresses: Mapping[int, int],
    sectors: Sequence[Sector],
    nbytes: int,
) -> Png:
    """A request to global memory: the sectors that it touches, in order. Gaps are not to scale."""
    footnote = "Each 32-byte sector moves whole: blue bytes are wanted, and red ones are not."
    canvas = _Canvas(elements, _SECTOR + 8 + _CHARACTER * len(str(sectors[-1].start)), footnote)
    canvas.label("sector", _SECTOR / 2)
    canvas.label("at byte", _SECTOR + 12)
    width = min(8 * _COLUMN, (WARP_SIZE * _COLUMN - _GAP * sectors[-1].gaps) / len(sectors))
    scale = (width - 2) / costs.SECTOR_BYTES
    for number, sector in enumerate(sectors):
        left = number * width + _GAP * sector.gaps + 1
        canvas.rectangle(left, 0, width - 2, _SECTOR, color=colours.RED, alpha=0.3)
        canvas.text(str(sector.start), left + 6, _SECTOR + 4, rotation=90, va="top")
        for lane in sector.lanes:
            x, size = left + (addresses[lane] - sector.start) * scale, nbytes * scale
            canvas.wire(lane, x + size / 2, colours.BLUE)
            canvas.rectangle(x, 0, size, _SECTOR, fc=colours.BLUE, ec="white", linewidth=0.3)
        canvas.rectangle(left, 0, width - 2, _SECTOR, fill=False, ec=plots.INK, linewidth=0.7)
    return plots.png_of(canvas.figure)
