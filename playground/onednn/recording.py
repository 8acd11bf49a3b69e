"""Logs our own compiles and launches, as entries like oneDNN's."""

from __future__ import annotations

import re
import string
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from playground.backends import strides
from playground.backends.abi import Array
from playground.frontend.arguments import Slot
from playground.frontend.trace import Trace
from playground.onednn import problems
from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.entry import Entry
from playground.onednn.log import Log
from playground.runtime import observers

Tensors = Sequence[tuple[MemoryDescriptor, problems.Dims | None]]


class _Recorder(observers.Observer):
    times_launches = True

    def __init__(self, keep: Callable[[Entry], None]) -> None:
        self._keep = keep

    def built(self, event: observers.Built) -> None:
        trace, pipeline = event.trace, event.pipeline
        slots = [slot for slot in trace.slots if slot.sizes is not None]
        operation = "create:cache_hit" if event.cached else "create:cache_miss"
        tensors = [(_declared(slot), slot.sizes) for slot in slots]
        aux = {"variant": _word(pipeline.summary), "checked": str(int(pipeline.checked))}
        self._keep(_entry(operation, pipeline.engine, trace, tensors, aux, event.seconds))

    def finished(self, launch: observers.Prepared, seconds: float) -> None:
        trace, job = launch.trace, launch.job
        pairs = zip(trace.slots, job.arguments, strict=True)
        tensors = [(_passed(slot, x), x.shape) for slot, x in pairs if slot.sizes is not None]
        aux = {"grid": problems.spelled((job.grid,))}
        if not trace.is_tile:
            aux["block"] = problems.spelled((job.block,))
        self._keep(_entry("exec", launch.target.engine, trace, tensors, aux, seconds))


@contextmanager
def record() -> Iterator[Log]:
    """`with record() as log:` gives a log that gains an entry at each compile and launch."""
    log = Log()
    recorder = _Recorder(lambda entry: log.entries.append(entry))
    observers.of_process.append(recorder)
    try:
        yield log
    finally:
        observers.of_process.remove(recorder)


def print_from_now_on() -> None:
    """What PLAYGROUND_VERBOSE=1 does. Each line is one write, so that threads do not mix theirs."""
    observers.of_process.append(_Recorder(lambda entry: print(f"{entry}\n", end="", flush=True)))


def _entry(
    operation: str, engine: str, trace: Trace, tensors: Tensors, aux: dict[str, str], seconds: float
) -> Entry:
    return Entry(
        operation,
        engine,
        _word(trace.name),
        "tile" if trace.is_tile else "thread",
        descriptors=tuple(descriptor for descriptor, _ in tensors),
        aux=aux,
        shapes=problems.spelled(tuple(shape or (1,) for _, shape in tensors)),
        time_ms=float(f"{seconds * 1e3:.6g}"),
        timestamp_ms=round((time.time() - seconds) * 1e3, 3),
        component="kernel",
    )


def _word(name: str) -> str:
    """A member of an argument, such as `pair[0]`, has characters that would end its field."""
    return re.sub(r"\W+", "_", name).rstrip("_") or "_"


def _dtype(slot: Slot) -> str:
    return "boolean" if slot.dtype.category == "bool" else re.sub("^i", "s", slot.dtype.name)


def _declared(slot: Slot) -> MemoryDescriptor:
    """Code serves many arrays, and `*` is oneDNN's tag for strides that are given at run time."""
    tag = string.ascii_lowercase[: len(slot.sizes or (1,))] if slot.layout == "contiguous" else "*"
    return MemoryDescriptor(_word(slot.name), _dtype(slot), tag=tag)


def _passed(slot: Slot, array: Array) -> MemoryDescriptor:
    if array.type.layout == "contiguous":
        return _declared(slot)
    steps = tuple(stride // slot.dtype.itemsize for stride in array.strides)
    order = sorted(range(len(steps)), key=lambda axis: -abs(steps[axis]))
    tag = "".join(string.ascii_lowercase[axis] for axis in order)
    runs_forward = strides.span(array).start == array.address
    if strides.is_dense(array) and runs_forward:  # Then the tag says it all.
        steps = ()
    return MemoryDescriptor(_word(slot.name), _dtype(slot), tag=tag, strides=steps)
