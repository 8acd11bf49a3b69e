"""Runs a compiled kernel on this machine's cores, without the GIL.

The launching thread starts alone, since waking others takes longer than a small launch does. If the
launch is still going after 50 microseconds, the native code calls back, and the others join in.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from playground import status
from playground.backends.cpu import records
from playground.errors import LaunchError
from playground.ir.allocator import align_up


class Work(NamedTuple):
    """What is the same for every launch of one kernel on one grid."""

    run: Callable[[bytes, bytes, int, int], None]  # `pg_run` of scheduler.mlir.
    plan: bytes
    core_bytes: int
    helpers: int  # How many more cores are worth waking.
    at_once: bool  # Whether to wake them without waiting for the call back.
    blocks: int
    most_resident: int  # How many of them can be waiting for others.


COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(COUNT - 1, 1), "playground-cpu")


os.register_at_fork(after_in_child=_pool.cache_clear)


class CoreRecord:
    """Scratch memory for running one block: its shared memory, and its gangs' frames."""

    def __init__(self, nbytes: int, heartbeat: int = 0) -> None:
        try:
            memory = np.zeros(nbytes + records.CORE_ALIGNMENT, np.uint8)
        except MemoryError:
            raise LaunchError(
                f"there is no memory left for the {nbytes:,} bytes that a block needs to run",
                "free some arrays, or use smaller blocks, tiles or pg.registers",
            ) from None
        self.address = align_up(memory.ctypes.data, records.CORE_ALIGNMENT)
        start = self.address - memory.ctypes.data
        self.words = memory[start : start + nbytes].data.cast("Q")
        self.words[records.CORE_HEARTBEAT] = heartbeat


class _Scratch:
    """A core record that is kept from one launch to the next, and grows as needed."""

    nbytes = 0

    def __init__(self, heartbeat: int = 0) -> None:
        self._heartbeat = heartbeat

    def address(self, nbytes: int) -> int:
        if nbytes > self.nbytes:
            self._record, self.nbytes = CoreRecord(nbytes, self._heartbeat), nbytes
        return self._record.address


class _HelperScratch(_Scratch, threading.local):
    """Each helping thread has its own."""


_helper_scratch = _HelperScratch()


class Team:
    """A status record, and the threads that work on one launch. It serves launch after launch."""

    def __init__(self) -> None:
        self.words = np.zeros(status.WORDS, np.uint64)
        self.view = self.words.data.cast("B").cast("Q")  # Quicker to index than NumPy.
        self.address: int = self.words.ctypes.data
        self._helpers: list[Future[None]] = []
        self._current: tuple[Work, bytes, Sequence[object]] | None = None
        self._interruption: BaseException | None = None
        beats = self._beats()
        next(beats)
        self._callback = ctypes.CFUNCTYPE(None)(beats.__next__)
        self._heartbeat = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        # It is not the launching thread's, because a signal handler may launch in mid-launch.
        self._scratch = _Scratch(self._heartbeat)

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
        if not threading.main_thread().is_alive():  # Python is exiting, and has closed the pool.
            return
        while self._current and len(self._helpers) < self._current[0].helpers:
            self._helpers.append(_pool().submit(self._help, *self._current))

    def _lead(self, work: Work, arguments: bytes, alive: Sequence[object]) -> None:
        work.run(work.plan, arguments, self._scratch.address(work.core_bytes), self.address)

    def _help(self, work: Work, arguments: bytes, alive: Sequence[object]) -> None:
        work.run(work.plan, arguments, _helper_scratch.address(work.core_bytes), self.address)

    def run(self, work: Work, arguments: bytes, alive: Sequence[object]) -> None:
        """`alive` is held for as long as any core runs: the code and the arrays.

        After an exception a core may still be finishing, so the team cannot be reused.
        """
        self.view[records.STATUS_NEXT_BLOCK] = 0
        self._current = work, arguments, alive
        try:
            if work.at_once:
                self._wake()
            self._lead(work, arguments, alive)
            if self._interruption:
                raise self._interruption
            if self._helpers:
                self._join()
        except BaseException:
            self.view[status.INTERRUPTED] = 1
            self._join()
            raise
        finally:
            self._current = None

    def _join(self) -> None:
        while self._helpers:
            if not self._helpers[-1].cancel():
                self._helpers[-1].result()
            self._helpers.pop()
