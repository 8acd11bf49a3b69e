"""The HTML that all of a puzzle's output shares. Every piece of text passes through `escape`.

It uses paragraphs, tables and words rather than colour alone, so it still reads where a viewer
strips styles.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape

from playground.display.colours import BLUE, RED

# Mid tones, which suit light and dark themes alike.
RIGHT, WRONG, MISSING, SOLVED, QUIET = BLUE, RED, "#e8a20a", "#2da44e", "#888888"


def prose(text: str) -> str:
    """Plain text, in which `backticks` mark code."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def paragraph(html: str, *, faint: bool = False) -> str:
    return f'<p style="margin:4px 0{";opacity:.75" * faint}">{html}</p>'


def listing(text: str) -> str:
    style = "margin:4px 0;white-space:pre-wrap;font-family:monospace"
    return f'<pre style="{style}">{escape(text)}</pre>'


def table(rows: Iterable[str]) -> str:
    """Each row is its cells' HTML. The background overrides a notebook's stripes."""
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return f'<table style="margin:4px 0;border-collapse:collapse;font-size:12px">{body}</table>'


def card(colour: str, parts: Iterable[str]) -> str:
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px/1.5 system-ui,sans-serif;'
        f'max-width:920px;padding:2px 12px;border-left:4px solid {colour}">{"".join(parts)}</div>'
    )
