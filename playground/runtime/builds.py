"""Gets a build: from memory, from disk, or from the worker."""

from __future__ import annotations

import functools
import linecache
import threading
import time
from collections.abc import Sequence

from playground.backends.base import Pipeline
from playground.backends.build import Build
from playground.backends.compiler import Request
from playground.backends.pass_plan import PassPlan
from playground.errors import CompileError, Quote
from playground.frontend.trace import Trace
from playground.ir.pass_manager import Refusal, Stage
from playground.passes.replace_text import TYPED
from playground.runtime import disk_cache, observers, pass_options, worker
from playground.runtime.recordings import Recording, first_stages
from playground.sources import FunctionText, Sources, Span

# Whether the last call of `_cached` had to compile.
_this_thread = threading.local()


@functools.lru_cache(maxsize=32)
def _cached(request: Request) -> Build:
    # A user's pass may read files or libraries that no key covers, so it is not kept on disk.
    if any(each.kind == "pickled" for each in request.plan.added):
        return _compile(request)
    try:
        key = disk_cache.key_of(request)
    except OSError:  # The key covers the compiler's own files, which cannot be read at present.
        return _compile(request)
    build = disk_cache.load(key)
    if build is None:
        build = _compile(request)
        disk_cache.store(key, build)
    return build


def _compile(request: Request) -> Build:
    _this_thread.compiled = True
    return worker.build_in_worker(request)


def obtain(trace: Trace, pipeline: Pipeline, plan: PassPlan) -> Build:
    _this_thread.compiled, began = False, time.perf_counter()
    try:
        build = _cached(Request(trace.generic_text, pipeline, plan))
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
            stages = [*first_stages(trace), *refusal.stages]
            error.attempt = Recording(name, pipeline.target_name, trace.sources, stages, str(error))
        raise error from None
    event = observers.Built(trace, pipeline, time.perf_counter() - began, not _this_thread.compiled)
    for observer in observers.active():
        observer.built(event)
    return build


def typed_sources(name: str, text: str, filename: str = "") -> Sources:
    """For IR that was typed with no locations: the parser then points into the text itself."""
    lines = text.split("\n")
    blank = next((k for k, line in enumerate(lines) if line.strip()), 0)
    return Sources({TYPED: FunctionText(name, filename, blank + 1, tuple(lines[blank:]))})


def run_on_text(
    text: str, passes: Sequence[object], sources: Sources, name: str, first: Sequence[Stage] = ()
) -> list[Stage]:
    """Run passes on any MLIR in the worker, in the order given, and return the stage of each.

    They are whatever `passes=[...]` takes, and their `after` is ignored. With none, the one stage
    is the IR as parsed. `sources` has the text that the IR's locations point into. If a pass fails,
    the error's `attempt` is called `name` and has the stages `first`, then those that were made.
    """
    added = tuple(each._replace(after="trace") for each in pass_options.pack_passes(passes))
    try:
        return list(_cached(Request(text, None, PassPlan(added))).stages)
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
