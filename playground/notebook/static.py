"""The explorer as HTML with no scripts and no style sheet, for GitHub and for exports."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from playground.display.templating import render
from playground.ir.failures import MARK
from playground.notebook.pipelines import Pipeline, Step

# How many characters are kept of the chosen stage, of the Python, of the PTX, and of any one line.
# They are few, because a notebook has many explorers and is often kept in git.
_CHOSEN, _PYTHON, _PTX, _LINE = 3_000, 1_000, 1_500, 300
_NUMBERING = re.compile(r"(?<=[%_])\d+|^ +")


def excerpt(lines: Sequence[str], room: int, start: int = 0) -> str:
    """As many whole lines as fit in `room` characters. If not all fit, they begin at `start`."""
    start = start if sum(map(len, lines)) > room else 0
    kept = [f"... {start:,} lines"] if start else []
    for number, line in enumerate(lines[start:], start):
        room -= min(len(line), _LINE) + 1
        if room < 0:
            return "\n".join([*kept, f"... {len(lines) - number:,} more lines"])
        kept.append(line if len(line) <= _LINE else line[: _LINE - 3] + "...")
    return "\n".join(kept)


def _excerpt_of(pipeline: Pipeline, index: int, room: int) -> str:
    """The part of a step that matters most: its failing op, its kernel, or its first change."""
    step, lines, start = pipeline.steps[index], list(pipeline.lines_at(index)), 0
    origins = step.listing.origins if step.listing else []
    if marked := [k for k, origin in enumerate(origins) if MARK in origin]:
        lines.insert(marked[0] + 1, f"^^^ {step.note}")
        start = max(0, marked[0] - 10)
    elif step.name == "ptx":
        start = next((k for k, line in enumerate(lines) if ".entry " in line), 0)
    elif index and pipeline.steps[index - 1].language == step.language:
        known = {_NUMBERING.sub("", line) for line in pipeline.lines_at(index - 1)}
        new = (k for k, line in enumerate(lines) if _NUMBERING.sub("", line) not in known)
        start = max(0, next(new, 0) - 5)
    return excerpt(lines, room, start)


def as_html(name: str, pipelines: Sequence[Pipeline], chosen: tuple[int, int], banner: str) -> str:
    """`chosen` has the indices of the pipeline and of the step that is shown at most length."""

    def excerpts(tab: int, pipeline: Pipeline) -> Iterator[tuple[Step, str, bool]]:
        for index, step in enumerate(pipeline.steps):
            if (tab, index) == chosen:
                yield step, _excerpt_of(pipeline, index, _CHOSEN), True
            elif step.name == "ptx":
                yield step, _excerpt_of(pipeline, index, _PTX), False
            elif step.name == "python" and tab == 0:
                yield step, _excerpt_of(pipeline, index, _PYTHON), False

    tabs = [(each, excerpts(tab, each)) for tab, each in enumerate(pipelines)]
    return render("notebook/templates/explorer.html", name=name, tabs=tabs, banner=banner)
