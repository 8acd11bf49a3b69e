"""Tries a raw op in a forked copy of the process, because MLIR aborts on some misuse.

The bindings infer result types and verify in C++, where an operand of the wrong kind can fail an
assertion. That would take the notebook with it.
"""

from __future__ import annotations

import contextlib
import faulthandler
import mmap
import os
import resource
import warnings
from collections.abc import Callable, Hashable

from playground.errors import CompileError

_SAFE: set[Hashable] = set()
_MOST_REMEMBERED = 4096


def survives(key: Hashable, attempt: Callable[[], object]) -> bool:
    """Whether `attempt` returns or raises, as opposed to killing the process."""
    if key in _SAFE:
        return True
    try:
        # The copy answers through shared memory. Its exit status is lost if SIGCHLD is ignored.
        with mmap.mmap(-1, 1) as survived:
            _run_in_fork(attempt, survived)
            if not survived[0]:
                return False
    except OSError as error:
        raise CompileError(
            f"a raw op is first tried in a copy of this process, which cannot be made: {error}",
            "free some memory, or end some processes",
        ) from None
    if len(_SAFE) >= _MOST_REMEMBERED:
        _SAFE.clear()
    _SAFE.add(key)
    return True


def _run_in_fork(attempt: Callable[[], object], survived: mmap.mmap) -> None:
    with warnings.catch_warnings():
        # The warning is about locks that other threads hold. The copy takes none.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.closerange(2, 3)  # Silences the assertion, even if no file can be opened.
            with contextlib.suppress(Exception):
                attempt()
            survived[0] = 1
        finally:
            os._exit(0)
    with contextlib.suppress(ChildProcessError):
        os.waitpid(child, 0)
