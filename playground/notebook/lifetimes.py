"""Frees what a cell's last run left behind, so that memory does not grow with each edit."""

from __future__ import annotations

import linecache
import types
import weakref
from collections import deque
from collections.abc import Callable

from playground.frontend.source import nested_codes

# A front end that sends no cell ids gives no sign that an output is gone, so only the last few
# explorers of each kernel stay live there.
_KEPT_WITHOUT_ID = 8

# The functions that release explorers, by cell id or else by the kernel's name.
_by_cell: dict[str, list[Callable[[], None]]] = {}
_by_kernel: dict[str, deque[Callable[[], None]]] = {}
_running: str | None = None
# For each cell's name in `linecache`, the code objects that were compiled from its text.
_compiled_from: dict[str, list[weakref.ref[types.CodeType]]] = {}


def begin_cell(cell_id: str | None) -> None:
    """Release the explorers of this cell's last run, since running it clears its outputs."""
    global _running
    _running = cell_id
    for release in _by_cell.pop(cell_id or "", ()):
        release()


def running_cell() -> str | None:
    return _running


def hold(release: Callable[[], None], cell_id: str | None, kernel: str) -> None:
    """Call `release` once the output that shows `kernel` in that cell has been replaced."""
    if cell_id:
        _by_cell.setdefault(cell_id, []).append(release)
        return
    held = _by_kernel.setdefault(kernel, deque())
    held.append(release)
    if len(held) > _KEPT_WITHOUT_ID:
        held.popleft()()


def keep_source_for(code: types.CodeType) -> None:
    """Keep a cell's text in `linecache` for as long as any of this code exists."""
    _compiled_from.setdefault(code.co_filename, []).extend(map(weakref.ref, nested_codes(code)))


def forget_unused_sources() -> None:
    for filename, codes in list(_compiled_from.items()):
        codes[:] = [code for code in codes if code()]
        if not codes:
            del _compiled_from[filename]
            linecache.cache.pop(filename, None)
