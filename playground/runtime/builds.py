"""Gets a build: from memory, from disk, or from the worker."""

from __future__ import annotations

import functools
import linecache
from collections.abc import Sequence
from typing import Any

from playground.backends.build import NO_BACKEND, Build, Request
from playground.backends.plans import USUAL, Plan
from playground.errors import CompileError, Quote
from playground.frontend.trace import Trace
from playground.ir.pass_manager import Refusal, Stage
from playground.passes.replace_text import TYPED
from playground.runtime import disk_cache, events, packing, worker
from playground.runtime.recordings import Recording, first_stages
from playground.sources import FunctionText, Sources, Span


@functools.lru_cache(maxsize=32)
def _cached(request: Request) -> Build:
    # A user's pass may read files or libraries that no key covers, so it is trusted only so long.
    if any(each.kind == "pickled" for each in request.plan.added):
        return worker.build_in_worker(request)
    key = disk_cache.key_of(request)
    found = disk_cache.load(key)
    if found is None:
        events.missed()
        found = worker.build_in_worker(request)
        disk_cache.store(key, found)
    return found


def obtain(trace: Trace, backend: str, variant: str, checked: bool, plan: Plan = USUAL) -> Build:
    try:
        with events.building(trace, backend, variant, checked):
            return _cached(Request(trace.generic_text, backend, variant, checked, plan))
    except Refusal as refusal:
        sources, spans = trace.sources, list(refusal.spans)
        edits = [each.payload for each in plan.added if each.kind == "edit"]
        if edits and spans and spans[0].label == TYPED:
            sources = typed_sources("the edit", edits[-1])
        elif not spans and not refusal.frames:
            spans = trace.suspects(refusal.message)
        error = _error(refusal, sources.quote(spans))
        if refusal.stages:
            name = next(iter(trace.sources.functions))
            target = variant.partition(" ")[0] if backend == "cuda" else backend
            stages = [*first_stages(trace), *refusal.stages]
            error.attempt = Recording(name, target, trace.sources, stages, str(error))
        raise error from None


def typed_sources(name: str, text: str, filename: str = "") -> Sources:
    """For IR that was typed with no locations: the parser then points into the text itself."""
    lines = text.split("\n")
    blank = next((k for k, line in enumerate(lines) if line.strip()), 0)
    return Sources({TYPED: FunctionText(name, filename, blank + 1, tuple(lines[blank:]))})


def run_on_text(
    text: str, passes: Sequence[Any], sources: Sources, name: str, first: Sequence[Stage] = ()
) -> list[Stage]:
    """Run passes on any MLIR in the worker, in the order given, and return the stage of each.

    They are whatever `passes=[...]` takes, and their `after` is ignored. With none, the one stage
    is the IR as parsed. `sources` has the text that the IR's locations point into. If a pass fails,
    the error's `attempt` is called `name` and has the stages `first`, then those that were made.
    """
    added = tuple(each._replace(after="trace") for each in packing.pack_passes(passes))
    try:
        return list(_cached(Request(text, NO_BACKEND, "", False, Plan(added))).stages)
    except Refusal as refusal:
        error = _error(refusal, sources.quote(refusal.spans))
        if refusal.stages:
            error.attempt = Recording(name, "", sources, [*first, *refusal.stages], str(error))
        raise error from None


def _error(refusal: Refusal, quotes: Sequence[Quote]) -> CompileError:
    own = [_quote(function, span) for function, span in refusal.frames]
    own = [quote for quote in own if quote.text]
    message = refusal.message
    if own and quotes:
        message += f" (on an op from line {quotes[0].line} of {quotes[0].function})"
    return CompileError(message, refusal.fix, own or quotes)


def _quote(function: str, span: Span) -> Quote:
    """A line of a user's pass. The worker knows where it is, but only we have a cell's text."""
    text = linecache.getline(span.label, span.line).rstrip()
    start, end = (len(text.encode()[:n].decode(errors="ignore")) for n in (span.start, span.end))
    if end <= start:
        start, end = len(text) - len(text.lstrip()), len(text)
    return Quote(function, span.label, span.line, text, start, end)
