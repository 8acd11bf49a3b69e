"""Runs the pieces of a sweep or a tuning, here or on an executor, and gathers what they find."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import platform
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Protocol, TypeVar

from playground.bench.candidates import reason_for
from playground.errors import LaunchError
from playground.runtime import disk_cache, selection

_Found = TypeVar("_Found")
# Makes a context in which no other worker on this machine runs.
Exclusive = Callable[[], contextlib.AbstractContextManager[object]]

# Tracing, `pg.use` and the redirection of prints affect a whole process, so threads run one task
# at a time.
_one_at_a_time = threading.Lock()


class Task(Protocol[_Found]):
    def run(self, found: list[_Found], exclusive: Exclusive) -> None:
        """Adds to `found`, even if interrupted. It takes samples only in `with exclusive()`."""

    def failed(self, reason: str) -> list[_Found]:
        """The findings to report if the task could not be run."""


def require_executor(executor: object) -> None:
    if not isinstance(executor, futures.Executor | None):
        raise LaunchError(
            f"`executor` is a {type(executor).__name__}, not a concurrent.futures.Executor",
            "pass client.get_executor()"
            if hasattr(executor, "get_executor")
            else "pass one, such as a ProcessPoolExecutor",
        )


def run_all(
    tasks: Sequence[Task[_Found]],
    executor: futures.Executor | None,
    deliver: Callable[[int, list[_Found]], None],
) -> bool:
    """Passes each task's index and findings to `deliver`. It returns False if interrupted."""
    try:
        if executor is not None:
            _run_on(executor, tasks, deliver)
            return True
        for number, task in enumerate(tasks):
            found: list[_Found] = []
            try:
                task.run(found, contextlib.nullcontext)
            finally:
                deliver(number, found)
    except KeyboardInterrupt:
        return False
    return True


def _run_on(
    executor: futures.Executor,
    tasks: Sequence[Task[_Found]],
    deliver: Callable[[int, list[_Found]], None],
) -> None:
    from playground.bench import pickling

    # A target that the user chose holds there too. Otherwise each worker uses the best it has.
    chosen = selection.chosen_name() or None
    pending: dict[futures.Future[list[_Found]], int] = {}

    def collect(timeout: float) -> None:
        for future in futures.wait(pending, timeout, futures.FIRST_COMPLETED).done:
            number = pending.pop(future)
            try:
                found = future.result()
            except Exception as error:
                found = tasks[number].failed(reason_for(error))
            deliver(number, found)

    try:
        for number, task in enumerate(tasks):
            packed = pickling.pack(task)
            try:
                # The unique argument keeps Dask from answering with the times of an earlier call.
                pending[executor.submit(_run_in_worker, packed, chosen, uuid.uuid4().hex)] = number
            except futures.BrokenExecutor as error:
                deliver(number, task.failed(reason_for(error)))
        while pending:
            collect(timeout=1)
    except KeyboardInterrupt:
        collect(timeout=0)
        raise
    finally:
        for future in pending:
            future.cancel()


def _run_in_worker(packed: bytes, target: str | None, _unique: str) -> list[_Found]:
    from playground.bench import pickling

    found: list[_Found] = []
    with _one_at_a_time, _sharing_the_machine() as exclusive, selection.use(target):
        pickling.unpack(packed).run(found, exclusive)
    return found


@contextlib.contextmanager
def _sharing_the_machine() -> Iterator[Exclusive]:
    """Workers on one machine compile side by side, but one takes samples only while the rest wait.

    Workers that were given different GPUs do not wait for each other. A lock ends with its process.
    """
    place = f"{platform.node()} {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    name = f"timing-{hashlib.sha256(place.encode()).hexdigest()[:16]}.lock"
    try:
        disk_cache.directory().mkdir(parents=True, exist_ok=True, mode=0o700)
        file = (disk_cache.directory() / name).open("a")
    except OSError as error:
        raise LaunchError(
            f"workers take turns through a lock file, which cannot be made: {error}",
            "set PLAYGROUND_CACHE_DIR to a folder that can be written",
        ) from None
    with file:

        @contextlib.contextmanager
        def exclusive() -> Iterator[None]:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

        fcntl.flock(file, fcntl.LOCK_SH)
        try:
            yield exclusive
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
