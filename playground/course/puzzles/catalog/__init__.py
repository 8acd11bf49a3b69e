"""The puzzles that ship. Importing a chapter defines its puzzles, so the order here is theirs."""

from __future__ import annotations

import importlib

_TITLES = {
    "threads": "Threads and grids",
    "sectors": "Global memory",
    "sharing": "Shared memory",
    "barriers": "Barriers",
    "reductions": "Reductions, shuffles and scans",
    "atomics": "Atomics",
    "products": "Matrix products",
    "tiles": "Tiles",
}
# By title. A chapter's docstring is its introduction in the notebook.
CHAPTERS = {title: importlib.import_module(f"{__name__}.{x}") for x, title in _TITLES.items()}
