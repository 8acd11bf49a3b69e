"""Runs a compiled kernel on this machine's cores, without the GIL.

The launching thread starts alone, since waking others takes longer than a small launch does. If the
launch is still going after 50 microseconds, the native code calls back, and the others join in.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from playground.targets import status
from playground.targets.cpu import records

# Calls `pg_run` with the addresses of a core record and of the status record.
Run = Callable[[int, int], None]

COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(COUNT - 1, 1), "playground-cpu")


os.register_at_fork(after_in_child=_pool.cache_clear)


class _CoreRecord(threading.local):
    """Each OS thread's scratch memory: the shared memory and the frames of the block it runs."""

    nbytes = 0

    def address(self, nbytes: int, heartbeat: int = 0) -> int:
        if nbytes > self.nbytes:
            self._memory = np.zeros(nbytes + records.CORE_ALIGNMENT, np.uint8)
            self._start = records.aligned(self._memory.ctypes.data, records.CORE_ALIGNMENT)
            self._heartbeat, self.nbytes = ctypes.c_uint64.from_address(self._start), nbytes
        self._heartbeat.value = heartbeat
        return self._start


_core = _CoreRecord()


class Team:
    """A status record, and the threads that work on one launch. It serves launch after launch."""

    def __init__(self) -> None:
        self.words = np.zeros(status.WORDS, np.uint64)
        self.view = self.words.data.cast("B").cast("Q")  # Quicker to index than NumPy.
        self.address: int = self.words.ctypes.data
        self._helpers: list[Future[None]] = []
        self._help: Callable[[], None] | None = None
        self._wanted = 0
        self._interruption: BaseException | None = None
        beats = self._beats()
        next(beats)
        self._callback = ctypes.CFUNCTYPE(None)(beats.__next__)
        self._heartbeat = ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _beats(self) -> Generator[None, None, None]:
        """The callback resumes this generator.

        Python runs signal handlers as soon as it runs any code. In a plain function that could be
        before its `try`, and ctypes would swallow the KeyboardInterrupt.
        """
        while True:
            try:
                while True:
                    yield
                    self._wake()
            except GeneratorExit:
                raise
            except BaseException as error:
                self._interruption, self.view[status.INTERRUPTED] = error, 1

    def _wake(self) -> None:
        while self._help and len(self._helpers) < self._wanted:
            self._helpers.append(_pool().submit(self._help))

    def run(self, run: Run, nbytes: int, helpers: int, at_once: bool) -> None:
        """After an exception a thread may still be finishing, so the team cannot be reused."""
        self.view[records.STATUS_NEXT_BLOCK] = 0
        self._wanted = helpers
        self._help = lambda: run(_core.address(nbytes), self.address)
        try:
            if at_once:
                self._wake()
            run(_core.address(nbytes, self._heartbeat), self.address)
            if self._interruption:
                raise self._interruption
            self._join()
        except BaseException:
            self.view[status.INTERRUPTED] = 1
            self._join()
            raise
        finally:
            self._help = None

    def _join(self) -> None:
        while self._helpers:
            if not self._helpers[-1].cancel():
                self._helpers[-1].result()
            self._helpers.pop()
