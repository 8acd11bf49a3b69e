"""The explorer as HTML with no scripts and no style sheet, for GitHub and for exports."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape

from playground.ir.failures import MARK
from playground.notebook.pipelines import Pipeline

# Characters of the chosen stage, and of two more. Notebooks go into git, with many explorers each.
_CHOSEN = 3_000
_OTHERS = {"python": 1_000, "ptx": 1_500}
_NUMBERING = re.compile(r"(?<=[%_])\d+|^ +")


def excerpt(lines: Sequence[str], room: int, start: int = 0) -> str:
    """As many whole lines as fit, from `start` on if they do not all fit."""
    start = start if sum(map(len, lines)) > room else 0
    kept = [f"... {start:,} lines"] if start else []
    for number, line in enumerate(lines[start:], start):
        room -= min(len(line), 300) + 1
        if room < 0:
            return "\n".join([*kept, f"... {len(lines) - number:,} more lines"])
        kept.append(line if len(line) <= 300 else line[:297] + "...")
    return "\n".join(kept)


def _code(text: str) -> str:
    return f'<pre style="overflow:auto;font:12px/1.5 monospace">{escape(text, quote=False)}</pre>'


def _stage(pipeline: Pipeline, index: int, room: int, is_open: bool) -> str:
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
    return (
        f"<details{' open' * is_open}><summary><code>{escape(step.name)}</code> "
        f"<small>{escape(step.note[:300])}</small></summary><p>{escape(step.about[:500])}</p>"
        f"{_code(excerpt(lines, room, start))}</details>"
    )


def _route(name: str, pipeline: Pipeline) -> str:
    """The passes that changed something, each with the number of ops that it left."""
    steps = [step for step in pipeline.steps if step.listing and step.ops]
    route = " → ".join(f"{step.name} ({step.ops:,})" for step in steps)
    ending = _code(pipeline.problem[:1000]) if pipeline.problem else ""
    heading = f"<b>{escape(name)}</b>, {escape(pipeline.title)}"
    return f"<p>{heading}<br><small>{escape(route)}</small></p>{ending}"


def render(name: str, pipelines: Sequence[Pipeline], chosen: tuple[int, int], banner: str) -> str:
    parts = [f"<p>{escape(banner)}</p>"] if banner else []
    parts.append("<p><small>Run the cell to explore. Op counts are in brackets.</small></p>")
    for tab, pipeline in enumerate(pipelines):
        parts.append(_route(name, pipeline))
        for index, step in enumerate(pipeline.steps):
            if (tab, index) == chosen:
                parts.append(_stage(pipeline, index, _CHOSEN, is_open=True))
            elif step.name in _OTHERS and (step.name == "ptx" or tab == 0):
                parts.append(_stage(pipeline, index, _OTHERS[step.name], is_open=False))
    # The classes keep MathJax from reading a pair of dollar signs as a formula.
    return f'<div class="pg-static tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
