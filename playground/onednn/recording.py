"""Logs our own compiles and launches, as entries like oneDNN's."""

from __future__ import annotations

import re
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager

from playground.backends.abi import Array
from playground.frontend.arguments import Slot
from playground.onednn import problems
from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.entry import Entry
from playground.onednn.log import Log
from playground.runtime import events
from playground.runtime.events import Built, Launched


@contextmanager
def record() -> Iterator[Log]:
    """`with record() as log:` gives a log that gains an entry at each compile and launch."""
    log = Log()

    def listener(event: Built | Launched) -> None:
        log.entries.append(_entry_of(event))

    events.listeners.append(listener)
    try:
        yield log
    finally:
        events.listeners.remove(listener)


def print_from_now_on() -> None:
    """What PLAYGROUND_VERBOSE=1 does. Each line is one write, so that threads do not mix theirs."""
    events.listeners.append(lambda event: print(f"{_entry_of(event)}\n", end="", flush=True))


def _entry_of(event: Built | Launched) -> Entry:
    trace = event.trace
    tensors = {k: slot for k, slot in enumerate(trace.slots) if slot.sizes is not None}
    if isinstance(event, Built):
        operation = "create:cache_hit" if event.cached else "create:cache_miss"
        descriptors = [_declared(slot) for slot in tensors.values()]
        dims = tuple(slot.sizes or (1,) for slot in tensors.values())
        aux = {"variant": _word(event.variant), "checked": str(int(event.checked))}
    else:
        operation, job = "exec", event.job
        descriptors = [_passed(slot, job.arguments[k]) for k, slot in tensors.items()]
        dims = tuple(job.arguments[k].shape or (1,) for k in tensors)
        aux = {"grid": problems.spelled((job.grid,))}
        if not trace.is_tile:
            aux["block"] = problems.spelled((job.block,))
    return Entry(
        operation,
        "gpu" if event.backend == "cuda" else event.backend,
        _word(trace.name),
        "tile" if trace.is_tile else "thread",
        descriptors=tuple(descriptors),
        aux=aux,
        shapes=problems.spelled(dims),
        time_ms=float(f"{event.seconds * 1e3:.6g}"),
        timestamp_ms=round((time.time() - event.seconds) * 1e3, 3),
        component="kernel",
    )


def _word(name: str) -> str:
    """A member of an argument, such as `pair[0]`, has characters that would end its field."""
    return re.sub(r"\W+", "_", name).rstrip("_") or "_"


def _dtype(slot: Slot) -> str:
    return "boolean" if slot.dtype.kind == "bool" else re.sub("^i", "s", slot.dtype.name)


def _declared(slot: Slot) -> MemoryDescriptor:
    """Code serves many arrays, and `*` is oneDNN's tag for strides that are given at run time."""
    tag = string.ascii_lowercase[: len(slot.sizes or (1,))] if slot.layout == "contiguous" else "*"
    return MemoryDescriptor(_word(slot.name), _dtype(slot), tag=tag)


def _passed(slot: Slot, array: Array) -> MemoryDescriptor:
    if array.type.layout == "contiguous":
        return _declared(slot)
    steps = tuple(stride // slot.dtype.itemsize for stride in array.strides)
    order = sorted(range(len(steps)), key=lambda axis: -abs(steps[axis]))
    is_dense, span = True, 1
    for axis in reversed(order):
        is_dense &= steps[axis] == span or array.shape[axis] == 1
        span *= array.shape[axis]
    tag = "".join(string.ascii_lowercase[axis] for axis in order)
    return MemoryDescriptor(
        _word(slot.name), _dtype(slot), tag=tag, strides=() if is_dense else steps
    )
