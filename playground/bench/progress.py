"""Shows how far a sweep or a tuning has come: in a notebook with its plot, or on a terminal."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from playground.bench.report import Table


class Progress:
    """This one shows nothing."""

    def update(self, done: int, so_far: Callable[[], Table]) -> None:
        pass

    def finish(self, result: Table | None) -> None:
        """`result` is None after an error."""


class _Terminal(Progress):
    def __init__(self, title: str, total: int) -> None:
        from tqdm import tqdm

        self._bar = tqdm(desc=title, total=total, leave=False)

    def update(self, done: int, so_far: Callable[[], Table]) -> None:
        self._bar.update(done - self._bar.n)

    def finish(self, result: Table | None) -> None:
        self._bar.close()


def start(title: str, total: int, wanted: bool) -> Progress:
    if wanted and "ipykernel" in sys.modules:
        live: Progress | None = importlib.import_module("playground.notebook.lab").live(
            title, total
        )
        if live:
            return live
    return _Terminal(title, total) if wanted and sys.stderr.isatty() else Progress()
