"""Runs the passes and LLVM in another process, because LLVM aborts on input it cannot handle.

The two sides exchange one JSON object per line. The worker names each step before it starts, so
that the step can be blamed if it dies.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import asdict
from typing import IO, Any

from playground.locations import Span
from playground.passes.base import Refusal
from playground.targets.build import Build, Request, build

# LLVM never frees some of what it interns, so a worker retires after this many builds.
_BUILDS_PER_WORKER = 200
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from playground.runtime.worker import serve; serve()"
)


class Crash(Refusal):
    """The worker died during a build."""


class _Worker:
    def __init__(self) -> None:
        self.builds = 0
        self.owner = os.getpid()
        self.errors = tempfile.TemporaryFile("w+", errors="replace")
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            encoding="ascii",
            # Jupyter interrupts the whole process group, and Interrupt is the host's business.
            start_new_session=True,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self.process.poll() is None

    def ask(self, request: Request) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        self.builds += 1
        step = "start-up"
        with contextlib.suppress(BrokenPipeError):
            _send(self.process.stdin, asdict(request))
            for line in self.process.stdout:
                reply: dict[str, Any] = json.loads(line)
                if "starting" not in reply:
                    return reply
                step = reply["starting"]
        raise Crash(
            f"the compiler stopped in the step `{step}`: {self._last_words()}",
            "if the kernel has raw ops from pg.dialects, check that the target has them; if not, "
            "this is a bug in Kernel Playground",
        )

    def _last_words(self) -> str:
        status = self.process.wait()
        self.errors.seek(0)
        lines = self.errors.read().strip().splitlines() or [f"it exited with status {status}"]
        telling = (line for line in lines if "LLVM ERROR" in line or "Assertion" in line)
        return next(telling, lines[-1])[:300]

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            with contextlib.suppress(BrokenPipeError), self.process, self.errors:
                pass  # Leaving the block closes the pipes and waits.


_idle: list[_Worker] = []
_lock = threading.Lock()


def warm_up(count: int = 1) -> None:
    """Start workers now, so that they have loaded LLVM by the time a kernel is written."""
    with _lock:
        _idle.extend(_Worker() for _ in range(count - len(_idle)))


def build_in_worker(request: Request) -> Build:
    """Build in an idle worker, or in a new one. Several threads may call this at once."""
    with _lock:
        while _idle and not _idle[0].is_usable():
            _idle.pop(0).stop()
        worker = _idle.pop(0) if _idle else _Worker()
    try:
        reply = worker.ask(request)
    except BaseException:  # A crash, or an Interrupt that leaves it in the middle of a build.
        worker.stop()
        raise
    if worker.builds >= _BUILDS_PER_WORKER:
        worker.stop()
        worker = _Worker()
    with _lock:
        _idle.append(worker)
    if "refused" in reply:
        message, fix, spans = reply["refused"]
        raise Refusal(message, fix, [Span(*span) for span in spans])
    return Build.from_json(reply)


@atexit.register
def _stop_all() -> None:
    while _idle:
        _idle.pop().stop()


def _send(pipe: IO[str], message: Any) -> None:
    pipe.write(json.dumps(message) + "\n")
    pipe.flush()


def serve() -> None:
    """The worker's life: it ends when the host closes the pipe."""
    import playground.targets.cpu.codegen
    import playground.targets.cuda.codegen  # noqa: F401

    # Anything that LLVM prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    sys.setrecursionlimit(20_000)
    for line in sys.stdin:
        try:
            result = build(Request(**json.loads(line)), lambda s: _send(replies, {"starting": s}))
            _send(replies, result.to_json())
        except Refusal as refusal:
            _send(replies, {"refused": [refusal.message, refusal.fix, refusal.spans]})
