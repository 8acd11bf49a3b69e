"""Tries a raw op in a forked copy of the process, because MLIR aborts on some misuse.

The bindings infer result types and verify in C++, where an operand of the wrong kind can fail an
assertion. That would take the notebook with it.
"""

from __future__ import annotations

import faulthandler
import os
import resource
import warnings
from collections.abc import Callable, Hashable

_SAFE: set[Hashable] = set()
_MOST_REMEMBERED = 4096


def survives(key: Hashable, attempt: Callable[[], object]) -> bool:
    """Whether `attempt` returns or raises, as opposed to killing the process."""
    if key in _SAFE:
        return True
    with warnings.catch_warnings():
        # The warning is about locks that other threads hold. The copy takes none.
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            attempt()
        finally:
            os._exit(0)
    if os.waitpid(child, 0)[1]:
        return False
    if len(_SAFE) >= _MOST_REMEMBERED:
        _SAFE.clear()
    _SAFE.add(key)
    return True
