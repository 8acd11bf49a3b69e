"""Runs commands and tests in child processes, so that a hang or a crash loses only itself.

A deadline is a time by `time.monotonic`.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_PYTEST = [
    *(sys.executable, "-m", "pytest", "-p", "gpu_report.progress", "-p", "no:cacheprovider"),
    *("--quiet", "--tb=short", "--color=no"),
]
# The tests run side by side, so each keeps its libraries to one thread.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Result:
    """`outcome` is passed, skipped, failed, hung, crashed, not collected or not run."""

    outcome: str
    detail: str = ""


class Child:
    """A command, with the checkout on Python's path. `stop` also ends the processes it started."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        search = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        python = {"PYTHONPATH": search, "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        self._output = tempfile.TemporaryFile()
        self.process = subprocess.Popen(
            command,
            env={**os.environ, **python, **variables},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def stop(self) -> str:
        """Return all that it printed."""
        with contextlib.suppress(ProcessLookupError, PermissionError):  # It has already gone.
            os.killpg(self.process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # It is stuck inside the driver.
            self.process.wait(2)
        with self._output as file:
            file.seek(0)
            return file.read().decode(errors="replace")


def run_command(
    command: Sequence[str], deadline: float, variables: Mapping[str, str] | None = None
) -> Result:
    """The result's detail is all that the command printed."""
    child = Child(command, variables or {})
    try:
        outcome = "failed" if child.process.wait(deadline - time.monotonic()) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "hung"
    finally:
        output = child.stop()
    return Result(outcome, output)


def run_tests(
    arguments: Sequence[str], deadline: float, workers: int, patience: float
) -> dict[str, Result]:
    """The result of each test that pytest finds with these arguments.

    The tests are dealt out among `workers` processes. One that takes more than `patience` seconds
    counts as hung, and a new process takes over the tests that were to follow it.
    """
    with tempfile.TemporaryDirectory() as folder:
        events = Path(folder, "collected")
        events.touch()
        command = [*_PYTEST, "--collect-only", *arguments]
        collecting = run_command(command, deadline, {"GPU_REPORT_EVENTS": str(events)})
        results = _read_events(events)
        if not results:
            return {"pytest": Result("failed", collecting.detail)}
        tests = [test for test, result in results.items() if result.outcome == "not run"]
        batches = [_Batch(tests[k::workers], folder) for k in range(min(workers, len(tests)))]
        try:
            while batches and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                for batch in [each for each in batches if each.is_over(patience)]:
                    batches.remove(batch)
                    results |= batch.finish(f"It was stopped after {patience:g} s.")
                    if left := [test for test in batch.tests if results[test].outcome == "not run"]:
                        batches.append(_Batch(left, folder))
        finally:
            for batch in batches:
                results |= batch.finish("It was still running when this step's time ran out.")
    return results


class _Batch:
    """One pytest process, and the tests that it was given."""

    def __init__(self, tests: list[str], folder: str) -> None:
        self.tests = tests
        self._events = Path(tempfile.mkdtemp(dir=folder), "events")
        self._events.touch()
        command = [*_PYTEST, f"--basetemp={self._events.with_name('tmp')}", *tests]
        self._child = Child(command, {"GPU_REPORT_EVENTS": str(self._events), **_ONE_THREAD})

    def is_over(self, patience: float) -> bool:
        silent_seconds = time.time() - self._events.stat().st_mtime
        return self._child.process.poll() is not None or silent_seconds > patience

    def finish(self, why_stopped: str) -> dict[str, Result]:
        """Stop the process. At least one test gets an outcome, so that restarts come to an end."""
        status = self._child.process.poll()
        output = self._child.stop()
        if status is None:
            ending = Result("hung", why_stopped)
        else:
            ending = Result("crashed", f"{output}\nThe process ended with status {status}.")
        results = _read_events(self._events)
        if all(result.outcome == "not run" for result in results.values()):
            return {self.tests[0]: ending}
        return {test: ending if r.outcome == "running" else r for test, r in results.items()}


def _read_events(path: Path) -> dict[str, Result]:
    """The last that `progress.py` wrote about each test."""
    *lines, _unfinished = path.read_text("utf-8").split("\n")
    events = map(json.loads, lines)
    return {each["test"]: Result(each["outcome"], each.get("detail", "")) for each in events}
