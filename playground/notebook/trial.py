"""The explorer's Run button: one launch of a changed kernel, compared with the unchanged one.

Both run in a process of their own. Code that was typed by hand has no checks, so it may crash, and
its loops look at no stop flag, so the only way to stop it is to end its process.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import json
import signal
import subprocess
import sys
import tempfile
import weakref
from collections import OrderedDict
from typing import IO, NamedTuple

import numpy as np

from playground.bench import pickling
from playground.errors import Error
from playground.language import kinds
from playground.notebook.launches import SavedLaunch, last_launch
from playground.runtime import bisect, reports, selection, worker
from playground.runtime.compiled import Compiled
from playground.runtime.kernel import Kernel, Launch

# Jupyter's Interrupt goes to the whole process group, and with the default action ends this one.
_PROGRAM = (
    "import json, signal, sys; signal.signal(signal.SIGINT, signal.SIG_DFL); "
    "sys.path[:] = json.loads(sys.argv[1]); from playground.notebook.trial import main; main()"
)


class Report(NamedTuple):
    """A sentence, whether it is good news, and blocks of text under their headings."""

    verdict: str
    agrees: bool = False
    details: tuple[tuple[str, str], ...] = ()


def runnable_kernel(compiled: Compiled) -> Kernel:
    """A kernel for this very code. The `ptx` simulator stands in for a GPU that is not here."""
    kernel: Kernel = compiled.kernel
    target, gpu = kernel.current_target(), selection.parse("cuda")
    if target.on_gpu and (gpu.problem() or gpu.title != target.title):
        kernel = kernel.on(f"ptx:{target.title}")
    return kernel.blank_copy()


class Trial:
    """Starts the process. It ends at `stop`, or when this object is dropped."""

    def __init__(self, original: Compiled, changed: Compiled) -> None:
        launch, kernel = last_launch(original), runnable_kernel(changed)
        copied = "as they were before it" if launch.images is not None else "as they are now"
        self._setting = (
            f"The last launch of {original.name} was repeated on {kernel.current_target().name}, "
            f"with copies of its arrays {copied}."
        )
        self._output = tempfile.TemporaryFile()
        with tempfile.TemporaryFile() as request:
            request.write(pickling.pack((runnable_kernel(original), kernel, launch.with_images())))
            request.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, json.dumps(list(map(str, sys.path)))],
                stdin=request,
                stdout=self._output,
                stderr=subprocess.STDOUT,
            )
        self.stop = weakref.finalize(self, _end, self._process, self._output)

    def wait(self, seconds: float) -> dict[str, object] | None:
        """The report as JSON, or None if the kernels are still running after so long."""
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        self._output.seek(0)
        output = self._output.read().decode(errors="replace")
        if status == 0:
            report = Report(*json.loads(output.splitlines()[-1]))
        elif status == -signal.SIGINT:
            report = Report("Interrupted.")
        elif status < 0:
            report = Report(
                f"The launch crashed ({signal.strsignal(-status)}), which did the notebook no "
                "harm. An access that you add or change after `insert-checks` is not checked."
            )
        else:
            report = Report("The launch could not be repeated.", False, (("Error", output),))
        return report._asdict() | {"setting": self._setting}


def _end(process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
    process.kill()
    process.wait()
    output.close()


class _Run(NamedTuple):
    outcome: bisect.Outcome
    printed: str


def _arrays_in(name: str, value: object) -> dict[str, np.ndarray]:
    if isinstance(value, np.ndarray):
        return {name: value}
    found: dict[str, np.ndarray] = {}
    if isinstance(value, tuple | list) or kinds.is_struct(value):
        for suffix, member in kinds.members_by_suffix(value).items():
            found |= _arrays_in(name + suffix, member)
    return found


def _named_arrays(arguments: dict[str, object]) -> dict[str, np.ndarray]:
    return {k: x for name, value in arguments.items() for k, x in _arrays_in(name, value).items()}


def _run(kernel: Kernel, saved: SavedLaunch) -> _Run:
    arguments = saved.fresh_arguments()
    bound = inspect.BoundArguments(kernel.definition.signature, OrderedDict(arguments))
    with (
        contextlib.redirect_stdout(io.StringIO()) as printed,
        reports.capture_files() as files,
        worker.muted(),
    ):
        try:
            Launch(kernel, saved.grid, saved.block)(*bound.args, **bound.kwargs)
        except Error as error:
            return _Run(error, printed.getvalue())
    written = {f'the file "{path}"': elements for path, elements in files.items()}
    return _Run(_named_arrays(arguments) | written, printed.getvalue())


def _shapes(arrays: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}


def _changed(inputs: dict[str, np.ndarray], outputs: dict[str, np.ndarray]) -> list[str]:
    """The names of the arrays that a launch changed, and of the files that it wrote."""
    return [
        name
        for name, array in outputs.items()
        if name not in inputs or array.tobytes() != inputs[name].tobytes()
    ]


def _verdict(inputs: dict[str, np.ndarray], old: _Run, new: _Run) -> tuple[str, bool]:
    if isinstance(new.outcome, Error):
        if isinstance(old.outcome, Error):
            return "It fails, and so does the original kernel.", False
        return "It fails, and the original kernel does not.", False
    if isinstance(old.outcome, Error):
        return "It runs, but the original kernel fails, so there is nothing to compare.", False
    if _shapes(old.outcome) != _shapes(new.outcome):
        return "It writes other files than the original kernel, or files of another size.", False
    if difference := bisect.difference(old.outcome, new.outcome, rtol=1e-5, atol=0):
        return f"The results differ from the original kernel's: {difference}.", False
    if old.printed != new.printed:
        return "The arrays equal the original kernel's, but it prints something else.", False
    if difference := bisect.difference(old.outcome, new.outcome, rtol=0, atol=0):
        return f"The results are within 0.001% of the original kernel's: {difference}.", True
    if not old.printed and not _changed(inputs, old.outcome):
        return "Neither kernel changed any array, so try a launch with other contents.", False
    return "The results equal the original kernel's.", True


def _report(original: Kernel, changed: Kernel, saved: SavedLaunch) -> Report:
    inputs = _named_arrays(saved.fresh_arguments())
    old, new = _run(original, saved), _run(changed, saved)
    details = []
    for title, (outcome, printed) in (("This tab's kernel", new), ("The original kernel", old)):
        if isinstance(outcome, Error):
            ending = f"{type(outcome).__name__}: {outcome}"
        else:
            ending = "\n".join(
                f"{name} = {np.array2string(outcome[name], threshold=32, prefix=f'{name} = ')}"
                for name in _changed(inputs, outcome)
            )
        details.append((title, (printed + ending).rstrip() or "It changed no array."))
    return Report(*_verdict(inputs, old, new), tuple(details))


def main() -> None:
    """The process's life. The last line that it prints is the report."""
    report = _report(*pickling.unpack(sys.stdin.buffer.read()))
    print(f"\n{json.dumps(report)}")
