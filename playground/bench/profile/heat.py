"""Shows a profile as the kernel's source, with a heat bar and findings for each line."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING

from playground.bench.profile.counts import Counts
from playground.bench.profile.findings import plural
from playground.ptx.syntax import LISTING_NAME

if TYPE_CHECKING:
    from playground.bench.profile.results import Line, Profile

# Mid tones and the page's own text colour, so that one picture suits light and dark themes.
NEEDED, WASTED = "#3b82f6", "#e5484d"
_COLUMNS = ("sectors", "wavefronts", "flops", "lanes")
_HINTS = (
    "32-byte pieces of global memory",
    "passes through shared memory's banks",
    "floating-point operations",
    "active lanes in a warp, on average",
)
_BAR_CHARACTERS = 12
_MOST_LINES = 300


def _traffic(counts: Counts) -> tuple[int, int]:
    """Sectors and wavefronts: those that the line needs, and those that it wastes."""
    wasted = counts.sectors - counts.fewest_sectors + counts.bank_conflicts
    return counts.sectors + counts.shared_wavefronts - wasted, wasted


def _cells(line: Line) -> list[str]:
    counts = [f"{n:,}" if n else "" for n in (line.sectors, line.shared_wavefronts, line.flops)]
    return [*counts, f"{line.active_lanes:.3g}" if line.warp_instructions else ""]


def _functions(profile: Profile) -> Iterator[tuple[str, list[tuple[Line, str]]]]:
    """Each function that did something, with its lines and their text, less common indentation.

    Of PTX, and of a long text such as a C++ header, it gives only the lines that ran.
    """
    for name, lines in (("", profile.lines), *profile.helpers.items()):
        busy = [line for line in lines.values() if line.warp_instructions]
        label = name or next(iter(profile._sources.functions))
        is_whole = label != LISTING_NAME and len(lines) <= _MOST_LINES
        if busy or not name:
            shown = list(lines.values()) if is_whole else busy
            texts = textwrap.dedent("\n".join(line.text for line in shown)).split("\n")
            yield name, list(zip(shown, texts, strict=False))


def _longest_bar(profile: Profile) -> int:
    every = (line for _, lines in _functions(profile) for line, _ in lines)
    return max([1, *(sum(_traffic(line)) for line in every)])


def _title(profile: Profile) -> str:
    if profile.sampled:
        return (
            f"estimated from a sample of {profile.blocks_simulated:,} of its "
            f"{profile.blocks:,} blocks"
        )
    return plural(profile.blocks, "block")


def _summary(profile: Profile) -> list[tuple[str, str]]:
    def sectors(kind: str) -> str:
        count = getattr(profile, f"global_{kind}_sectors")
        fewest = getattr(profile, f"fewest_{kind}_sectors")
        enough = f" ({fewest:,} would do)" if fewest < count else ""
        return plural(count, "sector") + enough if count else ""

    shared = plural(profile.shared_wavefronts, "wavefront")
    shared += f" ({plural(profile.bank_conflicts, 'bank conflict')})"
    flops = f"{profile.flops:,}"
    if profile.global_bytes:
        flops += f" ({profile.flops / profile.global_bytes:.3g} per global byte)"
    rows = {
        "global loads": sectors("load"),
        "global stores": sectors("store"),
        "shared memory": shared if profile.shared_wavefronts else "",
        "atomics": f"{profile.atomics:,}" if profile.atomics else "",
        "barriers": f"{profile.barriers:,}" if profile.barriers else "",
        "flops": flops if profile.flops else "",
    }
    return [(label, text) for label, text in rows.items() if text]


def as_text(profile: Profile) -> str:
    out = [f"Profile of {profile.name}: {_title(profile)}"]
    out += [f"  {label}: {text}" for label, text in _summary(profile)]
    widths = [max(map(len, pair)) for pair in zip(_COLUMNS, _total_cells(profile), strict=True)]

    def row(cells: list[str] | tuple[str, ...], bar: str, number: object, text: str) -> str:
        numbers = " ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))
        return f"{numbers} {bar:<{_BAR_CHARACTERS}} {number:>4} {text}".rstrip()

    out.append(row(_COLUMNS, "# is waste", "line", ""))
    scale = _BAR_CHARACTERS / _longest_bar(profile)
    for name, lines in _functions(profile):
        out += [f"in {name}:"] * bool(name)
        for line, text in lines:
            needed, wasted = _traffic(line)
            bar = ("=" * round(needed * scale)).ljust(round((needed + wasted) * scale), "#")
            out.append(row(_cells(line), bar, line.number, text))
            out += [f"  ^ {finding}" for finding in line.findings]
    return "\n".join(out)


def _total_cells(profile: Profile) -> list[str]:
    return [f"{n:,}" for n in (profile.sectors, profile.shared_wavefronts, profile.flops, 32)]


def _swatch(colour: str, label: str) -> str:
    box = f"display:inline-block;width:9px;height:9px;background:{colour}"
    return f'<span style="{box}"></span> {label}'


def as_html(profile: Profile) -> str:
    # A grid of divs, because notebooks stripe, pad and right-align every table.
    number_style, longest = "text-align:right;padding-left:14px", _longest_bar(profile)
    cells = [
        f'<div style="{number_style};opacity:.7" title="{hint}">{column}</div>'
        for column, hint in zip(_COLUMNS, _HINTS, strict=True)
    ]
    cells.append(
        '<div style="grid-column:5/8;padding-left:12px">'
        f"{_swatch(NEEDED, 'needed')} {_swatch(WASTED, 'wasted')}</div>"
    )
    for name, lines in _functions(profile):
        if name:
            cells.append(f'<div style="grid-column:7;margin-top:8px"><b>{escape(name)}</b></div>')
        for line, text in lines:
            cells += [f'<div style="{number_style}">{cell}</div>' for cell in _cells(line)]
            bars = "".join(
                f'<div style="width:{100 * count / longest:.1f}%;min-width:1px;height:11px;'
                f'background:{colour}"></div>'
                for count, colour in zip(_traffic(line), (NEEDED, WASTED), strict=True)
                if count
            )
            cells += [
                f'<div style="display:flex;padding:4px 0 0 12px">{bars}</div>',
                f'<div style="text-align:right;padding:0 10px;opacity:.6">{line.number}</div>',
                f'<div style="font-family:monospace;white-space:pre-wrap">{escape(text)}</div>',
            ]
            indent = len(text) - len(text.lstrip())
            cells += [
                f'<div style="grid-column:7;font-family:monospace;padding-left:{indent}ch">'
                f'<div style="font-family:system-ui,sans-serif;border-left:3px solid {WASTED};'
                f'background:{WASTED}1f;padding:1px 8px;margin:1px 0 4px">{escape(finding)}</div>'
                "</div>"
                for finding in line.findings
            ]
    summary = "".join(
        f'<div><div style="opacity:.7">{label}</div>{text}</div>'
        for label, text in _summary(profile)
    )
    return (
        '<div style="font:13px/1.5 system-ui,sans-serif;font-variant-numeric:tabular-nums;'
        f'max-width:1100px"><b>{escape(profile.name)}</b>: {_title(profile)}'
        f'<div style="display:flex;flex-wrap:wrap;gap:2px 28px;margin:6px 0 10px">{summary}</div>'
        '<div style="display:grid;grid-template-columns:repeat(4,auto) 130px auto 1fr">'
        f"{''.join(cells)}</div></div>"
    )
