"""Runs the passes and LLVM in another process, because LLVM aborts on input it cannot handle.

The two sides exchange one JSON value per line, and a request is a pickle inside one. The worker
names each step before it starts, and sends each stage when it is made. So if it dies, the step can
be blamed and its input shown.
"""

from __future__ import annotations

import atexit
import base64
import contextlib
import faulthandler
import gc
import io
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import IO, Any

from playground.backends.build import Build, stage_from_json, stage_to_json
from playground.backends.compiler import Request, build
from playground.ir.pass_manager import Refusal, Stage
from playground.passes import user
from playground.sources import Span

# LLVM never frees some of what it interns, so a worker retires after this many builds.
_BUILDS_PER_WORKER = 200
_PROGRAM = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from playground.runtime.worker import serve; serve()"
)
_MOST_PRINTED = 100_000  # Characters from the user's passes in one build.
_prints_shown = ContextVar("prints_shown", default=True)


@contextlib.contextmanager
def muted() -> Iterator[None]:
    """Drop what the user's passes print, in a build that the user did not ask for by name."""
    token = _prints_shown.set(False)
    try:
        yield
    finally:
        _prints_shown.reset(token)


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

    def ask(self, request: Request, made: list[Stage]) -> dict[str, Any]:
        """The last reply. The stages that come ahead of it are put in `made`."""
        assert self.process.stdin and self.process.stdout
        self.builds += 1
        step = "start-up"
        with contextlib.suppress(BrokenPipeError):
            _send(self.process.stdin, base64.b64encode(pickle.dumps(request)).decode())
            for line in self.process.stdout:
                reply: dict[str, Any] = json.loads(line)
                if "starting" in reply:
                    step = reply["starting"]
                elif "stage" in reply:
                    made.append(stage_from_json(reply["stage"], made))
                elif "printed" not in reply:
                    return reply
                elif _prints_shown.get():
                    sys.stdout.write(reply["printed"])
        raise self._crash(request, step, made)

    def _crash(self, request: Request, step: str, made: list[Stage]) -> Refusal:
        """The error for a worker that died during a build."""
        status = self.process.wait()
        self.errors.seek(0)
        said, _, stack = self.errors.read().partition("Fatal Python error")
        lines = said.strip().splitlines() or [f"it exited with status {status}"]
        telling = (line for line in lines if "LLVM ERROR" in line or "Assertion" in line)
        words = re.sub(r"^.*?(?=Assertion)", "", next(telling, lines[-1]))[:300]
        fix = (
            "if the kernel has raw ops from pg.dialects, check that the target has them; if not, "
            "this is a bug in Kernel Playground"
        )
        if request.plan.added:
            fix = (
                "MLIR stops on IR that a pass does not expect, and on an op that is erased while "
                "in use or used once erased: check the passes that you added"
            )
        crash = Refusal(f"the compiler stopped in the step `{step}`: {words}", fix)
        stack = stack.partition("Current thread")[2].partition("\n\n")[0]
        crash.frames = [
            (function, Span(file, int(line), 0, 0))
            for file, line, function in re.findall(r'File "(.*)", line (\d+) in (.*)', stack)
            if user.is_users_file(file) and file != "<string>"
        ]
        given = made[-1] if made else Stage("", "mlir", request.text, 0.0)
        about = "This step stopped the compiler. Here is what it was given."
        failed = Stage(step, given.language, given.text, 0.0, about, crash.message, state="failed")
        crash.stages = [*made, failed]
        return crash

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
    made: list[Stage] = []
    try:
        reply = worker.ask(request, made)
    except BaseException:  # A crash, or an Interrupt that leaves it in the middle of a build.
        worker.stop()
        raise
    if worker.builds >= _BUILDS_PER_WORKER:
        worker.stop()
        worker = _Worker()
    with _lock:
        _idle.append(worker)
    if "refused" in reply:
        message, fix, spans, frames = reply["refused"]
        refusal = Refusal(message, fix, [Span(*span) for span in spans])
        refusal.frames = [(function, Span(*span)) for function, span in frames]
        refusal.stages = made
        raise refusal
    stages = (made[each] if isinstance(each, int) else Stage(**each) for each in reply["stages"])
    return replace(Build.from_json(reply | {"stages": []}), stages=tuple(stages))


@atexit.register
def _stop_all() -> None:
    while _idle:
        _idle.pop().stop()


def _send(pipe: IO[str], message: object) -> None:
    pipe.write(json.dumps(message) + "\n")
    pipe.flush()


class _Printer(io.TextIOBase):
    """The standard output of a user's pass. It reaches the host at once, in case the pass hangs."""

    def __init__(self, replies: IO[str]) -> None:
        self.replies, self.room = replies, _MOST_PRINTED

    def write(self, text: str) -> int:
        if self.room > 0:
            ending = "\n... the rest is not shown\n" if len(text) >= self.room else ""
            _send(self.replies, {"printed": text[: self.room] + ending})
        self.room -= len(text)
        return len(text)


def _exit_with(host: int) -> None:
    """A pass that loops for ever would not notice that the pipe has closed."""
    while os.getppid() == host:
        time.sleep(2)
    os._exit(1)


def _answer(request: Request, replies: IO[str]) -> dict[str, Any]:
    sent: dict[int, int] = {}
    made: list[Stage] = []

    def finished(stage: Stage) -> None:
        sent[id(stage)] = len(sent)
        _send(replies, {"stage": stage_to_json(stage, made)})
        made.append(stage)

    try:
        result = build(request, lambda name: _send(replies, {"starting": name}), finished)
    except Refusal as refusal:
        return {"refused": [refusal.message, refusal.fix, refusal.spans, refusal.frames]}
    stages = [sent[id(each)] if id(each) in sent else asdict(each) for each in result.stages]
    return replace(result, stages=()).to_json() | {"stages": stages}


def serve() -> None:
    """The worker's life: it ends when the host closes the pipe."""
    # Anything that LLVM prints must not land among the replies, nor `input()` eat a request.
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    requests, sys.stdin = sys.stdin, io.StringIO()
    sys.setrecursionlimit(20_000)
    gc.freeze()  # The bindings are a great many objects, and none is garbage.
    faulthandler.enable()  # It names the line of a user's pass that made LLVM abort.
    threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()
    for line in requests:
        sys.stdout = _Printer(replies)
        _send(replies, _answer(pickle.loads(base64.b64decode(json.loads(line))), replies))
