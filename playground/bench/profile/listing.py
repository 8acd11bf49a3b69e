"""Shows a profile as the kernel's source, with counts, a bar and findings beside each line."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from playground.bench.profile.counts import Counts, Line
from playground.display.templating import render
from playground.display.text import plural

_COLUMNS = {
    "sectors": "32-byte pieces of global memory",
    "wavefronts": "passes through shared memory's banks",
    "flops": "floating-point operations",
    "lanes": "active lanes in a warp, on average",
}
_BAR_CHARACTERS = 12


class _Row(NamedTuple):
    """A line as it is shown. Its bar is its sectors and wavefronts: `needed`, then `wasted`."""

    line: Line
    text: str
    cells: list[str]
    needed: int
    wasted: int


class Listing:
    """`functions` has the lines to show of each function. The kernel's own are under ""."""

    def __init__(
        self, name: str, blocks: str, totals: Counts, functions: Mapping[str, Sequence[Line]]
    ) -> None:
        self.name, self.blocks, self.totals = name, blocks, totals
        self.functions = {function: _rows(lines) for function, lines in functions.items()}
        bars = (row.needed + row.wasted for rows in self.functions.values() for row in rows)
        self.longest_bar = max([1, *bars])

    def summary(self) -> dict[str, str]:
        """The kernel's totals in words, leaving out those that are zero."""
        totals, summary = self.totals, {}
        for label, count, fewest in (
            ("global loads", totals.global_load_sectors, totals.fewest_load_sectors),
            ("global stores", totals.global_store_sectors, totals.fewest_store_sectors),
        ):
            if count:
                enough = f" ({fewest:,} would do)" if fewest < count else ""
                summary[label] = plural(count, "sector") + enough
        if wavefronts := totals.shared_wavefronts:
            conflicts = plural(totals.bank_conflicts, "bank conflict")
            summary["shared memory"] = f"{plural(wavefronts, 'wavefront')} ({conflicts})"
        others = {"atomics": totals.atomics, "barriers": totals.barriers, "flops": totals.flops}
        summary |= {label: f"{count:,}" for label, count in others.items() if count}
        if totals.flops and totals.global_bytes:
            summary["flops"] += f" ({totals.flops / totals.global_bytes:.3g} per global byte)"
        return summary

    def as_html(self) -> str:
        return render("bench/profile/templates/listing.html", listing=self, columns=_COLUMNS)

    def as_text(self) -> str:
        widest = [*_counts(self.totals), ""]
        widths = [max(map(len, pair)) for pair in zip(_COLUMNS, widest, strict=True)]

        def aligned(cells: Sequence[str], bar: str, number: int | str, text: str) -> str:
            counts = " ".join(map(str.rjust, cells, widths))
            return f"{counts} {bar:<{_BAR_CHARACTERS}} {number:>4} {text}".rstrip()

        out = [f"Profile of {self.name}: {self.blocks}"]
        out += [f"  {label}: {text}" for label, text in self.summary().items()]
        out.append(aligned(list(_COLUMNS), "# is waste", "line", ""))
        scale = _BAR_CHARACTERS / self.longest_bar
        for function, rows in self.functions.items():
            if function:
                out.append(f"in {function}:")
            for line, text, cells, needed, wasted in rows:
                bar = ("=" * round(needed * scale)).ljust(round((needed + wasted) * scale), "#")
                out.append(aligned(cells, bar, line.number, text))
                out += [f"  ^ {finding}" for finding in line.findings]
        return "\n".join(out)


def _counts(counts: Counts) -> list[str]:
    return [f"{n:,}" if n else "" for n in (counts.sectors, counts.shared_wavefronts, counts.flops)]


def _rows(lines: Sequence[Line]) -> list[_Row]:
    texts, rows = textwrap.dedent("\n".join(line.text for line in lines)).split("\n"), []
    for line, text in zip(lines, texts, strict=False):
        lanes = f"{line.active_lanes:.3g}" if line.warp_instructions else ""
        wasted = line.sectors - line.fewest_sectors + line.bank_conflicts
        needed = line.sectors + line.shared_wavefronts - wasted
        rows.append(_Row(line, text, [*_counts(line), lanes], needed, wasted))
    return rows
