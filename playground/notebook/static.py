"""The explorer as HTML with no scripts and no style sheet, for GitHub and for exports."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from playground.notebook.pipelines import Pipeline, Step

# Characters of listings in one explorer, and in one stage of it. Notebooks go into git.
_TOTAL = 80_000
_EACH = 16_000


def _code(text: str) -> str:
    style = "overflow:auto;max-height:40em;margin:0 0 1em 1em;font:12px/1.5 monospace"
    return f'<pre style="{style}">{escape(text, quote=False)}</pre>'


def _listing(lines: list[str]) -> str:
    text = "\n".join(lines)
    if len(text) <= _EACH:
        return _code(text)
    kept = text[:_EACH].rpartition("\n")[0]
    rest = len(lines) - kept.count("\n") - 1
    return _code(f"{kept}\n... {rest:,} more lines")


def _listings(pipelines: Sequence[Pipeline], chosen: tuple[int, int]) -> dict[tuple[int, int], str]:
    """The stages that fit: the chosen one, the two ends of each pipeline, then the GPU's others."""
    tabs = [(tab, each.steps) for tab, each in enumerate(pipelines) if each.steps]
    ends = [(tab, index) for tab, steps in tabs for index in (0, 1, len(steps) - 1)]
    rest = [(tab, k) for tab, steps in tabs[::-1] for k, step in enumerate(steps) if step.listing]
    found, room = {}, _TOTAL
    for tab, index in dict.fromkeys([chosen, *ends, *rest]):
        listing = _listing(pipelines[tab].lines_at(index))
        if len(listing) <= room:
            found[tab, index] = listing
            room -= len(listing)
    return found


def _step(step: Step, listing: str | None, is_open: bool) -> str:
    facts = [f"{step.seconds * 1e3:.1f} ms" if step.seconds else "", step.note]
    facts.append("" if step.listing else "changed nothing")
    if listing is None:
        listing = "<p><i>Run the notebook to see this stage.</i></p>" if step.listing else ""
    return (
        f"<details{' open' * is_open}><summary><code>{escape(step.name)}</code> "
        f"<small>{escape(' · '.join(filter(None, facts)))}</small></summary>"
        f"<p>{escape(step.about)}</p>{listing}</details>"
    )


def render(name: str, pipelines: Sequence[Pipeline], chosen: tuple[int, int]) -> str:
    listings, parts = _listings(pipelines, chosen), []
    for tab, pipeline in enumerate(pipelines):
        parts.append(f"<p><b>{escape(name)}</b> for {escape(pipeline.title)}</p>")
        parts += [_code(pipeline.problem)] if pipeline.problem else []
        for index, step in enumerate(pipeline.steps):
            parts.append(_step(step, listings.get((tab, index)), (tab, index) == chosen))
    # The classes keep MathJax from reading a pair of dollar signs as a formula.
    return f'<div class="pg-static tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
