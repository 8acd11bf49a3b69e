"""The sentences under a plot that name what it does not show."""

from __future__ import annotations

from collections.abc import Sequence

from playground.bench.report import INTERRUPTED, Table
from playground.bench.results import Timing
from playground.display.labels import labels
from playground.display.text import plural

_MOST_CHARACTERS, _MOST_NAMES, _MOST_NOTES = 500, 60, 4


def naming(lead: str, names: Sequence[str]) -> list[str]:
    """A sentence that lists the names after `lead`, or none if there are no names."""
    if not names:
        return []
    listed: list[str] = []
    for name in labels(names[:_MOST_NAMES], 90):
        if len("; ".join([*listed, name])) > _MOST_CHARACTERS:
            break
        listed.append(name)
    if more := len(names) - len(listed):
        listed.append(f"and {more:,} more")
    return [f"{lead}: {'; '.join(listed)}."]


def notes_on(timings: Sequence[Timing]) -> list[str]:
    """The first few notes, so that a figure that is saved on its own still has its warnings."""
    notes = list(dict.fromkeys(note for each in timings for note in each.notes))
    if (more := len(notes) - _MOST_NOTES) > 0:
        return [*notes[:_MOST_NOTES], f"The result's text has {plural(more, 'more note')}."]
    return notes


def is_wrong(failure: Timing) -> bool:
    """Whether it ran and gave a wrong result, as opposed to not running."""
    return failure.error.startswith("ResultError")


def missing_from(result: Table) -> list[str]:
    """Sentences on the timings that a result lacks."""
    wrong = [each._label() for each in result.failures if is_wrong(each)]
    failed = [each._label() for each in result.failures if not is_wrong(each)]
    verb = "estimated" if result.estimated else "timed"
    return [
        *([INTERRUPTED] if result.interrupted else []),
        *naming("Not timed, because the result was wrong", wrong),
        *naming(f"Not {verb}, because of an error", failed),
    ]
