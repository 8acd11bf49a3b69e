"""Shows a breakdown as a table, in text or in HTML."""

from __future__ import annotations

from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playground.onednn.totals import Breakdown, Row

_NUMBERS = ("calls", "total ms", "mean ms", "share")
_SKIPPED_SHOWN = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def milliseconds(time: float) -> str:
    return f"{time:,.0f}" if time >= 1000 else f"{time:.4g}"


def top_rows(result: Breakdown, top: int | None) -> list[Row]:
    """The first `top` rows, and one that sums the rest."""
    if top is None or len(result.rows) <= top + 1:
        return list(result.rows)
    rest = result.rows[top:]
    total = replace(
        rest[0],
        key=(f"({len(rest):,} more)", *[""] * (len(result.keys) - 1)),
        calls=sum(row.calls for row in rest),
        time_ms=sum(row.time_ms for row in rest),
        percent=sum(row.percent for row in rest),
        untimed=sum(row.untimed for row in rest),
    )
    return [*result.rows[:top], total]


def title(result: Breakdown) -> str:
    return f"{result.event}: {milliseconds(result.time_ms)} ms in {counted(result.calls, 'call')}"


def remarks(result: Breakdown) -> list[str]:
    """What the rows leave out, but for damaged records."""
    lines = []
    if untimed := sum(row.untimed for row in result.rows):
        lines.append(f"No time was logged for {counted(untimed, 'call')}.")
    if result.left_out:
        others = ", ".join(f"{count:,} {event}" for event, count in result.left_out.items())
        lines.append(f"Other events, not counted: {others}.")
    return lines


def damage(result: Breakdown) -> list[str]:
    if not result.skipped_count:
        return []
    first = [f"  {each}" for each in result.skipped[:_SKIPPED_SHOWN]]
    more = result.skipped_count - len(first)
    head = f"Skipped {counted(result.skipped_count, 'damaged record')}:"
    return [head, *first, *[f"  and {more:,} more"] * bool(more)]


def _numbers(row: Row) -> list[str]:
    if row.mean_ms is None:
        return [f"{row.calls:,}", "-", "-", "-"]
    times = map(milliseconds, (row.time_ms, row.mean_ms))
    return [f"{row.calls:,}", *times, f"{row.percent:.1f}%"]


def as_text(result: Breakdown, top: int | None) -> str:
    # The numbers come first, because a key can be wider than the terminal.
    cells = [[*_NUMBERS, *result.keys], *([*_numbers(r), *r.key] for r in top_rows(result, top))]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if k < len(_NUMBERS) else cell.ljust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]
    return "\n".join([title(result), *lines, *remarks(result), *damage(result)])


def as_html(result: Breakdown, top: int | None) -> str:
    def line(tag: str, keys: tuple[str, ...], numbers: list[str], bar: str) -> str:
        left = "".join(f'<{tag} style="text-align:left">{escape(key)}</{tag}>' for key in keys)
        right = "".join(f'<{tag} style="text-align:right">{cell}</{tag}>' for cell in numbers)
        return f"<tr>{left}{right}<{tag}>{bar}</{tag}></tr>"

    rows = top_rows(result, top)
    widest = max((row.percent for row in rows), default=0) or 1
    bar = '<div style="width:{:.0f}px;height:11px;background:#2563d6"></div>'
    body = [line("td", r.key, _numbers(r), bar.format(120 * r.percent / widest)) for r in rows]
    notes = escape("\n".join([*remarks(result), *damage(result)]))
    # The classes keep MathJax from reading a pair of dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font-variant-numeric:tabular-nums">'
        f"<b>{escape(title(result))}</b>"
        f'<table style="margin-left:0"><thead>{line("th", result.keys, list(_NUMBERS), "")}</thead>'
        f"<tbody>{''.join(body)}</tbody></table>"
        f'<div style="white-space:pre-wrap;opacity:.75">{notes}</div></div>'
    )
