"""Shows a result that has a plot, and the progress of the long job that makes it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Protocol, TypeVar

from playground.display import Png
from playground.forward import Forward


class Plotted(Protocol):
    """A result that a notebook shows as two outputs: its plot, and then some text."""

    def _repr_png_(self) -> Png | None: ...
    def text_html(self) -> str: ...


_Result = TypeVar("_Result", bound=Plotted)


class Progress:
    """Is told how far a job has come. This base class shows nothing."""

    def update(self, done: int, so_far: Callable[[], Plotted]) -> None:
        """`done` steps have finished. `so_far` makes the partial result, if it is to be drawn."""

    def describe(self, activity: str) -> None:
        """Says what the job is doing, until the next `update`."""

    def finish(self, result: Plotted | None) -> None:
        """The job has ended. `result` is None after an error."""

    def follow(self, job: Callable[[], _Result]) -> _Result:
        """Runs the job and returns its result. It calls `finish` however the job ends."""
        result = None
        try:
            result = job()
        finally:
            self.finish(result)
        return result


class _TerminalProgress(Progress):
    def __init__(self, title: str, total: int) -> None:
        from tqdm import tqdm

        self._bar = tqdm(desc=title, total=total, leave=False)

    def update(self, done: int, so_far: Callable[[], Plotted]) -> None:
        self._bar.update(done - self._bar.n)
        self.describe("")

    def describe(self, activity: str) -> None:
        self._bar.set_postfix_str(activity)

    def finish(self, result: Plotted | None) -> None:
        self._bar.close()


# playground/__init__.py defines these two, since it is above `notebook/`.
show_in_notebook: Forward[[Plotted], None] = Forward()
# Takes a title and the number of steps. It returns None if no notebook is running.
notebook_progress: Forward[[str, int], Progress | None] = Forward()


def start(title: str, total: int, wanted: bool) -> Progress:
    """Shows a job of `total` steps: as a live plot in a notebook, or as a bar on a terminal."""
    if not wanted:
        return Progress()
    if "ipykernel" in sys.modules and (live := notebook_progress(title, total)):
        return live
    return _TerminalProgress(title, total) if sys.stderr.isatty() else Progress()
