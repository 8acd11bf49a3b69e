"""Shows the performance lab's results in a notebook, while they come in and when they are whole."""

from __future__ import annotations

import base64
import time
from collections.abc import Callable
from html import escape
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle, display

from playground.display.progress import Plotted, Progress

# Drawing may take this share of the time, and the rest is for measuring.
_DRAWING_SHARE = 0.15
_LEAST_SECONDS_BETWEEN = 0.5
_NOTHING = {"text/plain": "", "text/html": ""}

Output = tuple[dict[str, Any], dict[str, Any]]


def _picture(result: Plotted) -> Output:
    """A plain PNG, so that it reads in a saved notebook and on GitHub."""
    if not (png := result._repr_png_()):
        return {"text/plain": repr(result), "text/html": ""}, {}
    data = {"text/plain": repr(result), "image/png": base64.b64encode(png[0]).decode()}
    return data, {"image/png": png[1]}


def _words(result: Plotted) -> Output:
    return _NOTHING | {"text/html": result._text_html()}, {}


def show(result: Plotted) -> None:
    for data, metadata in (_picture(result), _words(result)):
        if any(data.values()):
            display(data, metadata=metadata, raw=True)


def live(title: str, total: int) -> Progress | None:
    shell = get_ipython()
    return _Live(shell, title, total) if hasattr(shell, "kernel") else None


class _Live(Progress):
    """Two outputs: the plot so far, and under it a bar that gives way to the result's words."""

    def __init__(self, shell: Any, title: str, total: int) -> None:
        self._shell, self._title, self._total = shell, title, total
        self._plot, self._bar = DisplayHandle(), DisplayHandle()
        self._plot.display(_NOTHING, raw=True)
        self._bar.display(self._bar_at(0), raw=True)
        self._next_drawing = 0.0

    def _bar_at(self, done: int) -> dict[str, str]:
        text = f"{self._title}: {done} of {self._total}"
        bar = f'<progress value="{done}" max="{self._total}"></progress> {escape(text)}'
        return {"text/plain": text, "text/html": bar}

    def update(self, done: int, so_far: Callable[[], Plotted]) -> None:
        self._bar.update(self._bar_at(done), raw=True)
        if done < self._total and (began := time.monotonic()) >= self._next_drawing:
            _put(self._plot, _picture(so_far()))
            taken = time.monotonic() - began
            self._next_drawing = began + max(taken / _DRAWING_SHARE, _LEAST_SECONDS_BETWEEN)

    def finish(self, result: Plotted | None) -> None:
        if result is None:
            self._bar.update(_NOTHING, raw=True)
            return
        _put(self._plot, _picture(result))
        _put(self._bar, _words(result))

        def after_cell(ran: Any) -> None:
            self._shell.events.unregister("post_run_cell", after_cell)
            if getattr(ran, "result", None) is result:  # As the cell's value, it has shown again.
                for handle in (self._plot, self._bar):
                    handle.update(_NOTHING, raw=True)

        self._shell.events.register("post_run_cell", after_cell)


def _put(handle: DisplayHandle, output: Output) -> None:
    handle.update(output[0], metadata=output[1], raw=True)
