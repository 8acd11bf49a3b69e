"""Gets a build: from memory, from disk, or from the worker."""

from __future__ import annotations

import functools

from playground.errors import CompileError
from playground.frontend.trace import Trace
from playground.locations import Span
from playground.passes.base import Refusal
from playground.runtime import disk_cache, events, worker
from playground.targets.build import Build, Request


@functools.lru_cache(maxsize=32)
def _cached(request: Request) -> Build:
    key = disk_cache.key_of(request)
    found = disk_cache.load(key)
    if found is None:
        events.missed()
        found = worker.build_in_worker(request)
        disk_cache.store(key, found)
    return found


def obtain(trace: Trace, backend: str, variant: str, checked: bool) -> Build:
    try:
        with events.building(trace, backend, variant, checked):
            return _cached(Request(trace.generic_text, backend, variant, checked))
    except Refusal as refusal:
        spans: list[Span] = list(refusal.spans) or trace.suspects(refusal.message)
        raise CompileError(refusal.message, refusal.fix, trace.sources.quote(spans)) from None
