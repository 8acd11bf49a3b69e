"""A picture of one request: which sector or bank each lane of a warp goes to."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

import numpy as np

from playground.bench.profile import findings
from playground.bench.profile.heat import NEEDED, WASTED
from playground.errors import Quote
from playground.limits import WARP_SIZE
from playground.sim import costs
from playground.sim.counters import Request, kind_of, may_pair
from playground.sim.program import Instruction

# In pixels: the margin for the rows' labels, one lane or bank, and one wavefront.
_LEFT, _COLUMN, _ROW = 92, 25, 15
_LANE_HEIGHT, _WIRE_HEIGHT = 20, 56


class _Word(NamedTuple):
    """One 4-byte word of shared memory, as a bank serves it."""

    bank: int
    wavefront: int
    delayed: bool
    lanes: list[int]


@dataclass(frozen=True, repr=False)
class LaneMap:
    """`addresses`, `sectors` and `banks` have an entry for each active lane."""

    _access: Instruction
    _request: Request
    _quote: Quote | None

    @property
    def addresses(self) -> dict[int, int]:
        """In bytes, from the start of the block's shared memory or from an aligned allocation."""
        offsets = enumerate(self._request.offsets.tolist())
        return {lane: offset for lane, offset in offsets if offset != costs.IDLE}

    @property
    def sectors(self) -> dict[int, int]:
        return {lane: each // costs.SECTOR_BYTES for lane, each in self.addresses.items()}

    @property
    def banks(self) -> dict[int, int]:
        return {k: each // costs.BANK_BYTES % costs.BANKS for k, each in self.addresses.items()}

    @property
    def _is_shared(self) -> bool:
        return self._request.window.storage.space == "shared"

    def _index(self, address: int) -> str:
        window = self._request.window
        return str(window.index_of(address) or "") if window.shape else ""

    def _caption(self) -> str:
        access, request = self._access, self._request
        doing = f"{findings.VERBS[kind_of(access)]} {findings.tensor_of(access, request)}"
        cost = findings.plural(request.cost, "wavefront" if self._is_shared else "sector")
        verdict = ", the fewest possible"
        if request.cost > request.fewest:
            verdict = f" where {request.fewest} would do: {findings.cause(access, request)}"
        return f"Warp {request.warp} of block {request.block}, {doing}, takes {cost}{verdict}."

    def __repr__(self) -> str:
        unit, places = ("bank", self.banks) if self._is_shared else ("sector", self.sectors)
        rows = [f"lane {'element':>14} {'byte':>12} {unit:>10}"]
        rows += [
            f"{lane:>4} {self._index(address):>14} {address:>12} {places[lane]:>10}"
            for lane, address in self.addresses.items()
        ]
        return "\n".join([self._caption(), *(self._quote.marked() if self._quote else ()), *rows])

    def _repr_html_(self) -> str:
        code = ""
        if quote := self._quote:
            before, marked = quote.text[: quote.start].lstrip(), quote.text[quote.start : quote.end]
            code = (
                f'<div style="font-family:monospace;white-space:pre-wrap"><span style="opacity:.6">'
                f"{quote.line}</span> {escape(before)}"
                f'<span style="background:{NEEDED}44">{escape(marked)}</span>'
                f"{escape(quote.text[quote.end :].rstrip())}</div>"
            )
        return (
            f'<div style="font:13px/1.5 system-ui,sans-serif">{code}'
            f"<div>{escape(self._caption())}</div>{self._svg()}</div>"
        )

    def _svg(self) -> str:
        labels = {
            lane: self._index(each) or f"byte {each}" for lane, each in self.addresses.items()
        }
        top = 12 + 6 * max(map(len, labels.values()))
        shapes = [_label("element", top - 8), _label("lane", top + 14)]
        for lane in range(WARP_SIZE):
            x = _LEFT + lane * _COLUMN
            if lane in labels:
                turned = f'transform="translate({x + 16} {top - 5}) rotate(-90)"'
                shapes.append(f'<text {turned} text-anchor="start">{labels[lane]}</text>')
            tip = f"byte {self.addresses[lane]}" if lane in labels else "idle"
            box = _box(x, top, _COLUMN, _LANE_HEIGHT, "#888888", lane, f"lane {lane}: {tip}")
            shapes.append(box if lane in labels else f'<g opacity=".3">{box}</g>')
        draw = self._draw_banks if self._is_shared else self._draw_sectors
        height = draw(shapes, top + _LANE_HEIGHT)
        width = _LEFT + WARP_SIZE * _COLUMN + 4
        return (
            f'<svg viewBox="0 0 {width} {height}" style="width:100%;max-width:{width}px" '
            f'font-size="11" fill="currentColor" text-anchor="middle" role="img">'
            f"{''.join(shapes)}</svg>"
        )

    def _words(self) -> list[_Word]:
        nbytes, is_load = self._access.attributes["nbytes"], may_pair(self._access)
        size = int(costs.lanes_per_phase(self._request.offsets[np.newaxis], nbytes, is_load)[0])
        phases: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for lane, address in self.addresses.items():
            for byte in range(address, address + nbytes, costs.BANK_BYTES):
                phases[lane // size][byte // costs.BANK_BYTES].append(lane)
        words, start = [], 0
        for wanted in phases.values():
            queues: Counter[int] = Counter()
            for word, lanes in wanted.items():
                bank = word % costs.BANKS
                words.append(_Word(bank, start + queues[bank], queues[bank] > 0, lanes))
                queues[bank] += 1
            start += max(queues.values())
        return words

    def _draw_banks(self, shapes: list[str], y: int) -> int:
        """Each bank is a column, and the words that it must serve stack up under it."""
        words, top = self._words(), y + _WIRE_HEIGHT + _LANE_HEIGHT + 4
        for word in words:
            colour, x = WASTED if word.delayed else NEEDED, _LEFT + word.bank * _COLUMN
            own = [lane for lane in word.lanes if self.banks[lane] == word.bank]
            shapes += [_wire(lane, y, x + _COLUMN / 2, colour) for lane in own]
            text = f"{word.lanes[0]}{'+' * (len(word.lanes) > 1)}"
            tip = f"bank {word.bank} serves lane {', '.join(map(str, word.lanes))}"
            shapes.append(_box(x, top + word.wavefront * _ROW, _COLUMN, _ROW, colour, text, tip))
        shapes.append(_label("bank", y + _WIRE_HEIGHT + 14))
        shapes += [
            _box(_LEFT + bank * _COLUMN, y + _WIRE_HEIGHT, _COLUMN, _LANE_HEIGHT, "#888888", bank)
            for bank in range(costs.BANKS)
        ]
        count = self._request.cost
        shapes += [_label(f"wavefront {row + 1}", top + row * _ROW + 11) for row in range(count)]
        note = (
            "A bank serves one 4-byte word in each wavefront. A box names the lane that it serves"
        )
        broadcasts = any(len(word.lanes) > 1 for word in words)
        note += "; + marks a word that several lanes share." if broadcasts else "."
        return _footnote(shapes, top + count * _ROW, note)

    def _draw_sectors(self, shapes: list[str], y: int) -> int:
        """The touched sectors in address order. Gaps between them are not to scale."""
        nbytes, top = self._access.attributes["nbytes"], y + _WIRE_HEIGHT
        touched = sorted(set(self.sectors.values()))
        gaps = np.cumsum(np.diff(touched, prepend=touched[0]) > 1).tolist()
        width = min(8 * _COLUMN, (WARP_SIZE * _COLUMN - 4 * gaps[-1]) / len(touched))
        lefts = {each: _LEFT + k * width + 4 * gaps[k] for k, each in enumerate(touched)}
        labels = {each: str(each * costs.SECTOR_BYTES) for each in touched}
        for sector, x in lefts.items():
            shapes.append(_box(x, top, width, 26, WASTED, "", f"sector at byte {labels[sector]}"))
            turned = f'transform="translate({x + 10:.1f} {top + 31}) rotate(-90)"'
            shapes.append(f'<text {turned} text-anchor="end">{labels[sector]}</text>')
        scale = (width - 2) / costs.SECTOR_BYTES
        for lane, address in self.addresses.items():
            x = lefts[self.sectors[lane]] + 1 + address % costs.SECTOR_BYTES * scale
            shapes += [
                _wire(lane, y, x + nbytes * scale / 2, NEEDED),
                f'<rect x="{x:.1f}" y="{top + 1}" width="{nbytes * scale:.1f}" height="24" '
                f'fill="{NEEDED}" stroke="#ffffff66" stroke-width=".5"/>',
            ]
        shapes += [
            f'<rect x="{x + 1:.1f}" y="{top}" width="{width - 2:.1f}" height="26" fill="none" '
            'stroke="currentColor"/>'
            for x in lefts.values()
        ]
        shapes += [_label("sector", top + 17), _label("at byte", top + 44)]
        note = "Each 32-byte sector moves whole: blue bytes are wanted, and red ones are not."
        return _footnote(shapes, top + 34 + 7 * max(map(len, labels.values())), note)


def _label(text: str, y: float) -> str:
    return f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end" opacity=".7">{text}</text>'


def _footnote(shapes: list[str], y: int, text: str) -> int:
    shapes.append(f'<text x="{_LEFT}" y="{y + 16}" text-anchor="start" opacity=".7">{text}</text>')
    return y + 24


def _box(
    x: float, y: float, width: float, height: float, colour: str, text: object, tip: str = ""
) -> str:
    return (
        f'<g><title>{tip}</title><rect x="{x + 1:.1f}" y="{y + 1}" width="{width - 2:.1f}" '
        f'height="{height - 2}" rx="2" fill="{colour}" fill-opacity=".3"/>'
        f'<text x="{x + width / 2:.1f}" y="{y + height / 2 + 4}">{text}</text></g>'
    )


def _wire(lane: int, y: float, x: float, colour: str) -> str:
    start = _LEFT + (lane + 0.5) * _COLUMN
    return f'<path d="M{start} {y}L{x:.1f} {y + _WIRE_HEIGHT}" stroke="{colour}" opacity=".7"/>'
