"""Shortens the user's names for a plot, without losing the parts that tell them apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence


def label(name: object, longest: int = 40) -> str:
    """A name on one line. If it is too long, its middle is left out."""
    return labels([name], longest)[0]


def labels(names: Iterable[object], longest: int) -> list[str]:
    """Each name on one line. A long one keeps its ends, and where it first differs from another.

    Two that differ only in the middle become "matmul_wi…, BM=64, …stages=2" and the like. Names
    that are still alike are numbered.
    """
    texts = [" ".join(str(name).split()) for name in names]
    return numbered([_shortened(text, texts, longest) for text in texts])


def _shortened(text: str, others: Sequence[str], longest: int) -> str:
    if len(text) <= longest:
        return text
    differences = {_first_difference(text, other) for other in others}
    places = sorted({0, len(text), *differences})
    for reach in range(longest, 0, -1):
        if len(short := _around(text, places, reach)) <= longest:
            break
    return short


def _first_difference(a: str, b: str) -> int:
    shorter = min(len(a), len(b))
    return next((k for k in range(shorter) if a[k] != b[k]), shorter)


def _around(text: str, places: Sequence[int], reach: int) -> str:
    """The characters within `reach` of any of `places`, with an ellipsis for each gap."""
    short, end = "", 0
    for place in places:
        if place - reach > end + 1:
            short, end = short + "…", place - reach
        short, end = short + text[end : place + reach], place + reach
    return short


def numbered(names: Sequence[str]) -> list[str]:
    """The names, with a number after those that are alike."""
    counts = Counter(names)
    return [
        f"{name} #{names[: k + 1].count(name)}" if counts[name] > 1 else name
        for k, name in enumerate(names)
    ]
