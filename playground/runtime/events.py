"""Tells listeners of each compile and launch. `pg.verbose.record` is one.

With no listener, all that a launch pays is the test of an empty list. With one, a launch skips its
shortcut and waits for the GPU, so that each is seen and its time is its own.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from playground.backends import deferred
from playground.backends.abi import Executable, Job
from playground.frontend.trace import Trace


class Built(NamedTuple):
    """Code was made, or found in memory or on disk."""

    trace: Trace
    backend: str
    seconds: float
    variant: str
    checked: bool
    cached: bool


class Launched(NamedTuple):
    trace: Trace
    backend: str
    seconds: float
    job: Job


listeners: list[Callable[[Built | Launched], None]] = []
_this_thread = threading.local()


def _tell(event: Built | Launched) -> None:
    for listener in tuple(listeners):
        listener(event)


@contextmanager
def building(trace: Trace, backend: str, variant: str, checked: bool) -> Iterator[None]:
    """Surrounds the search for a build, which calls `missed` if it has to compile."""
    _this_thread.cached, began = True, time.perf_counter()
    yield
    seconds = time.perf_counter() - began
    _tell(Built(trace, backend, seconds, variant, checked, _this_thread.cached))


def missed() -> None:
    _this_thread.cached = False


class Watched(NamedTuple):
    """An executable whose launches are timed and told. One that raises is not told."""

    executable: Executable
    trace: Trace
    backend: str

    def launch(self, job: Job) -> None:
        self._wait()
        began = time.perf_counter()
        self.executable.launch(job)
        self._wait()
        _tell(Launched(self.trace, self.backend, time.perf_counter() - began, job))

    def _wait(self) -> None:
        # An error stays held, so that it is raised where it would be with nobody listening.
        if self.backend == "cuda" and (error := deferred.take_error()):
            deferred.hold(error)
