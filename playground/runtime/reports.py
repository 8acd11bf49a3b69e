"""Turns what a launch logged into printed text, files and a KernelError."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from playground import interrupts, limits, status
from playground.backends.abi import Job
from playground.errors import KernelError, LaunchError
from playground.frontend.trace import Trace
from playground.ir.pass_manager import Site
from playground.language.messages import Field, Message
from playground.runtime import arrays, bounds_advice
from playground.status import Failure, Report, Words


class _Entry(NamedTuple):
    who: int
    message: Message
    values: Words


_captured: ContextVar[dict[Path, np.ndarray] | None] = ContextVar("captured", default=None)


@contextlib.contextmanager
def capture_files() -> Iterator[dict[Path, np.ndarray]]:
    """Collect the elements that `to_file` would write, and leave the files as they are."""
    files: dict[Path, np.ndarray] = {}
    token = _captured.set(files)
    try:
        yield files
    finally:
        _captured.reset(token)


def deliver(trace: Trace, sites: Sequence[Site], report: Report, job: Job) -> None:
    if report.interrupt:
        spans = [] if report.stopped_in is None else sites[report.stopped_in].spans
        return interrupts.explain(report.interrupt, trace.sources.quote(spans))
    lines, explanation, others = [], None, 0
    files: dict[str | Field, _Entry] = {}
    for entry in _entries(report, trace.messages):
        kind, parts = entry.message.kind, entry.message.parts
        if kind in ("print", "elements"):
            lines.append(_text(entry))
            continue
        others += 1
        if kind == "assert":
            if explanation is None and report.failure and entry.who == report.failure.who:
                explanation = _text(entry)
        elif files.setdefault(parts[0], entry).who == entry.who:
            files[parts[0]] = entry
    dropped = report.messages_begun - len(lines) - others
    if dropped > 0 and any(message.kind in ("print", "elements") for message in trace.messages):
        lines.append(f"... {dropped:,} more lines were dropped; a launch shows {len(lines):,}\n")
    sys.stdout.write("".join(lines))
    if report.failure:
        raise _error(trace, sites[report.failure.site], report.failure, explanation, job)
    for name, entry in files.items():
        _write(Path(str(name)), entry, job)
    if len(report.log) == status.LOG_RECORDS:
        for message in trace.messages:
            if message.kind in ("snapshot", "view") and message.parts[0] not in files:
                raise LaunchError(
                    f"{message.parts[0]} was not written, because the launch's log is full",
                    "print less, or copy the data into an output array",
                )


def _entries(report: Report, messages: Sequence[Message]) -> Iterator[_Entry]:
    """Whole messages by block, then by thread, then in the order that the thread made them."""
    keys, bits = report.log.T
    order = np.argsort(keys >> np.uint64(status.TAG_BITS), kind="stable")
    (who, tags), bits = np.divmod(keys[order], np.uint64(1 << status.TAG_BITS)), bits[order]
    starts = np.flatnonzero(tags)
    # The log may have filled up in the middle of a message.
    starts = starts[np.diff(starts, append=len(tags)) - 1 == bits[starts]]
    shown = np.array([False, *(m.kind in ("print", "elements") for m in messages)])[tags[starts]]
    for start in starts[~shown | (np.cumsum(shown) <= limits.PRINTED_LINES)].tolist():
        values = bits[start + 1 : start + 1 + int(bits[start])]
        yield _Entry(int(who[start]), messages[int(tags[start]) - 1], values)


def _text(entry: _Entry) -> str:
    parts, values = entry.message.parts, iter(entry.values.tolist())
    if entry.message.kind == "elements":
        name, field = parts
        assert isinstance(field, Field)
        return f"{name}: [{', '.join(map(field.render, values))}]\n"
    return "".join(p if isinstance(p, str) else p.render(next(values)) for p in parts)


def _write(path: Path, entry: _Entry, job: Job) -> None:
    field = entry.message.parts[1]
    assert isinstance(field, Field)
    raw = np.dtype(f"u{field.dtype.itemsize}")
    data: Any = entry.values.astype(raw)
    if entry.message.kind == "view":
        slot, *geometry = entry.values.view(np.int64).tolist()
        data = np.ascontiguousarray(arrays.to_numpy(job.arguments[slot])).reshape(-1).view("u1")
        if geometry:
            offset, rank = geometry[0], len(geometry) // 2
            strides = [stride * raw.itemsize for stride in geometry[1 + rank :]]
            shape = geometry[1 : 1 + rank]
            data = np.ndarray(shape, raw, data, offset, strides) if all(shape) else data[:0]
    if (captured := _captured.get()) is not None:
        captured[path] = np.frombuffer(data.tobytes(), field.dtype.numpy)
        return
    try:
        path.write_bytes(data.tobytes())
    except OSError as error:
        raise LaunchError(
            f"to_file cannot write {path}: {error.strerror}", "name a file in a folder that exists"
        ) from None


def _error(trace: Trace, site: Site, failure: Failure, detail: str | None, job: Job) -> KernelError:
    thread, block = status.coordinates(failure.who, job.block, job.grid)
    message = site.message.format(failure.a, failure.b)
    if detail and site.kind == "assert":
        message += f": {detail}"
    where = f"block {status.position_text(block, job.grid)}"
    if not trace.is_tile:
        where = f"thread {status.position_text(thread, job.block)} of {where}"
    fix, quotes = site.fix, trace.sources.quote(site.spans)
    if trace.is_tile and site.kind == "bounds":
        fix += "; for a tile of indices, pass such a test as mask="
    elif site.kind == "bounds" and site.message.startswith("index "):
        fix = bounds_advice.fix_for(site, failure.a, quotes)
    if trace.is_tile and site.kind == "division":
        fix = "replace the zeros first, as in `a // pg.where(d == 0, 1, d)`"
    return KernelError(
        f"{message} (in {where})", fix, quotes, kind=site.kind, thread=thread, block=block
    )
