"""Shows results that have pictures in a notebook, and sweeps and tunings live while they run."""

from __future__ import annotations

import base64
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from IPython.core.getipython import get_ipython
from IPython.core.interactiveshell import ExecutionResult, InteractiveShell
from IPython.display import DisplayHandle, display

from playground.display import Bundle, Png
from playground.display.illustrated import Illustrated
from playground.display.progress import Plotted, Progress
from playground.display.templating import render

# Drawing may take this share of the time, and the rest is for measuring.
_DRAWING_SHARE = 0.15
_MIN_SECONDS_BETWEEN = 0.5
_NOTHING = {"text/plain": "", "text/html": ""}


@contextlib.contextmanager
def _interrupt_postponed() -> Iterator[None]:
    """Holds an Interrupt back until the end of the block.

    The first drawing imports matplotlib, which stays broken if its import is cut short.
    """
    handler = signal.getsignal(signal.SIGINT)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield  # Python cannot replace the handler here.
        return
    received: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if received:
        signal.raise_signal(signal.SIGINT)


def _picture(result: Plotted) -> Bundle:
    """A plain PNG, so that it reads in a saved notebook and on GitHub."""
    if not (png := result._repr_png_()):
        return {"text/plain": repr(result), "text/html": ""}, {}
    return _image(png, repr(result))


def _image(png: Png, text: str) -> Bundle:
    data = {"text/plain": text, "image/png": base64.b64encode(png[0]).decode()}
    return data, {"image/png": png[1]}


def _text(result: Plotted) -> Bundle:
    return _NOTHING | {"text/html": result.text_html()}, {}


def show(result: Plotted) -> None:
    for data, metadata in (_picture(result), _text(result)):
        if any(data.values()):
            display(data, metadata=metadata, raw=True)


def show_illustrated(result: Illustrated, pictures: list[Png]) -> None:
    display({"text/plain": repr(result), "text/html": result._repr_html_()}, raw=True)
    for picture in pictures:
        data, metadata = _image(picture, "<picture>")
        display(data, metadata=metadata, raw=True)


def live(title: str, total: int) -> Progress | None:
    """A live plot of a job with `total` steps, or None outside a Jupyter kernel."""
    shell = get_ipython()
    return _LivePlot(shell, title, total) if shell and hasattr(shell, "kernel") else None


class _LivePlot(Progress):
    """Two outputs: the plot so far, and a progress bar that the result's text replaces."""

    def __init__(self, shell: InteractiveShell, title: str, total: int) -> None:
        self._shell, self._title, self._total = shell, title, total
        self._plot, self._bar = DisplayHandle(), DisplayHandle()
        self._done = 0
        self._plot.display(_NOTHING, raw=True)
        self._bar.display(self._bar_with(""), raw=True)
        self._next_drawing = 0.0

    def _bar_with(self, activity: str) -> dict[str, str]:
        done, total = self._done, self._total
        text = f"{self._title}: {done} of {total}" + (f"; {activity}" if activity else "")
        bar = render("notebook/templates/progress.html", done=done, total=total, text=text)
        return {"text/plain": text, "text/html": bar}

    def describe(self, activity: str) -> None:
        self._bar.update(self._bar_with(activity), raw=True)

    def update(self, done: int, so_far: Callable[[], Plotted]) -> None:
        self._done = done
        self.describe("")
        if done < self._total and (began := time.monotonic()) >= self._next_drawing:
            with _interrupt_postponed():
                _update(self._plot, _picture(so_far()))
            taken = time.monotonic() - began
            self._next_drawing = began + max(taken / _DRAWING_SHARE, _MIN_SECONDS_BETWEEN)

    def finish(self, result: Plotted | None) -> None:
        if result is None:
            self._bar.update(_NOTHING, raw=True)
            return
        # The job has ended, so an Interrupt now would only lose its result.
        with contextlib.suppress(KeyboardInterrupt), _interrupt_postponed():
            _update(self._plot, _picture(result))
            _update(self._bar, _text(result))

        def after_cell(ran: ExecutionResult | None) -> None:
            self._shell.events.unregister("post_run_cell", after_cell)
            if ran and ran.result is result:  # As the cell's value, it was shown a second time.
                for handle in (self._plot, self._bar):
                    handle.update(_NOTHING, raw=True)

        self._shell.events.register("post_run_cell", after_cell)


def _update(handle: DisplayHandle, output: Bundle) -> None:
    handle.update(output[0], metadata=output[1], raw=True)
