"""Numbers with their units, and tables, as plain text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def plural(count: float, noun: str) -> str:
    """A count with its noun: "1 sector", "2.5 sectors", "1,024 sectors"."""
    number = f"{count:,.1f}".removesuffix(".0")
    return f"{number} {noun}" if number == "1" else f"{number} {noun}s"


def time_unit(seconds: float) -> tuple[float, str]:
    """The largest unit of which `seconds` is at least one, as its length and its name."""
    units = (1.0, "s"), (1e-3, "ms"), (1e-6, "µs")
    return next((unit for unit in units if seconds >= unit[0] * 0.9995), (1e-9, "ns"))


def duration(seconds: float) -> str:
    length, name = time_unit(seconds)
    return f"{seconds / length:.3g} {name}"


def figures(number: float) -> str:
    """Three significant figures, with no exponent."""
    if number >= 999.5:
        return f"{number:,.0f}"
    return np.format_float_positional(number, 3, unique=False, fractional=False, trim="-")


def flop_rate(per_second: float) -> str:
    scale, prefix = (1e12, "T") if per_second >= 0.9995e12 else (1e9, "G")
    return f"{figures(per_second / scale)} {prefix}FLOP/s"


def byte_rate(per_second: float) -> str:
    return f"{figures(per_second / 1e9)} GB/s"


def table(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """A line for each row. `align` has "<" for each column aligned left, and ">" for right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return ["  ".join(map(format, cells, formats)).rstrip() for cells in rows]
