"""A picture of one request: which sector or bank each lane of a warp goes to."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from playground.bench.profile import findings
from playground.bench.profile.lane_places import Sector, Word
from playground.display import Png
from playground.display.illustrated import Illustrated
from playground.display.templating import render
from playground.display.text import plural
from playground.errors import Quote
from playground.sim import costs
from playground.sim.counters import Request, kind_of, may_pair
from playground.sim.program import Instruction


@dataclass(frozen=True, repr=False)
class LaneMap(Illustrated):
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
        cost = plural(request.cost, "wavefront" if self._is_shared else "sector")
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
        template = "bench/profile/templates/lanes.html"
        return render(template, quote=self._quote, caption=self._caption())

    def _pictures(self) -> list[Png]:
        from playground.bench.profile import lane_picture  # It imports matplotlib, which is slow.

        addresses, nbytes = self.addresses, self._access.attributes["nbytes"]
        elements = {k: self._index(each) or f"byte {each}" for k, each in addresses.items()}
        if self._is_shared:
            return [lane_picture.of_banks(elements, self.banks, self._words())]
        return [lane_picture.of_sectors(elements, addresses, self._touched_sectors(), nbytes)]

    def _words(self) -> list[Word]:
        """Wide accesses are served in phases, of some lanes each. In a phase, each bank queues."""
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
                ahead = queues[bank]
                words.append(Word(bank, start + ahead, ahead > 0, lanes, len(lanes) > 1))
                queues[bank] += 1
            start += max(queues.values())
        return words

    def _touched_sectors(self) -> list[Sector]:
        sectors = self.sectors
        touched = sorted(set(sectors.values()))
        gaps = np.cumsum(np.diff(touched, prepend=touched[0]) > 1).tolist()
        return [
            Sector(each * costs.SECTOR_BYTES, count, [k for k in sectors if sectors[k] == each])
            for each, count in zip(touched, gaps, strict=True)
        ]
