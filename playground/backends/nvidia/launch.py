"""Runs a compiled kernel on the GPU."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from playground.backends import cooperative, deferred
from playground.backends.abi import Array, Deliver, Executable, Job, Packer, TensorMap
from playground.backends.build import Build
from playground.backends.nvidia.driver import DEFAULT_STREAM, launch_queue, memory, timing
from playground.backends.nvidia.driver.cuda_api import check, cu, in_context
from playground.backends.nvidia.driver.function import Function
from playground.backends.nvidia.driver.staging import Staged
from playground.frontend.trace import Trace
from playground.status import Report

_T = TypeVar("_T")


class Launcher(Executable):
    """Gets a job's arrays to the GPU, orders it with their other work, and brings its report back.

    `tensors` are the slots that have arrays. `deliver` is given if there is a status record.
    """

    def __init__(
        self,
        tensors: list[int],
        written: Collection[int],
        names: Sequence[str],
        deliver: Deliver | None = None,
    ) -> None:
        self._names = names
        self._tensors, self._written, self._deliver = tensors, written, deliver
        self._logs = self._reads_arguments = False
        self._queue = launch_queue.current()

    @abc.abstractmethod
    def _starter(self, job: Job, record: int, stream: int) -> Callable[[], None]:
        """A function that queues one run of a job whose arrays are all on the GPU."""

    def _prepare_stream(self, stream: int) -> None:
        """Allocate what a run on this stream needs. That waits for the queue, so it comes first."""

    @in_context
    def launch(self, job: Job) -> None:
        arrays = [job.arguments[slot] for slot in self._tensors]
        with deferred.lock:
            if arrays and not self._reads_arguments and all([each.on_gpu for each in arrays]):
                self._enqueue(job, arrays)
                return
            staged = self._stage(job)
            _, report = self._run(job, staged, lambda start: start())
            staged.copy_back()
            staged.free()
        if report and self._deliver:
            deferred.finish(self._deliver, report, job)

    @in_context
    def time(self, job: Job, count: int) -> list[float]:
        """Seconds for each of `count` runs. Host arrays are left as they were, and prints lost."""
        with deferred.lock:
            staged = self._stage(job)
            seconds, report = self._run(job, staged, lambda start: timing.time_runs(start, count))
            staged.free()
        # Threads stop early after a failure, so the times would be wrong.
        if report and report.failure and self._deliver:
            self._deliver(Report(report.failure), job)
        return seconds

    def _enqueue(self, job: Job, arrays: list[Array]) -> None:
        """Launch without waiting, on the stream of the first array."""
        stream = arrays[0].stream or DEFAULT_STREAM
        others, kept = set(), []
        for array in arrays:
            if array.stream is None:
                # An owner with a stream frees memory in that stream's order, so after our kernel.
                # This one named none, and might reuse the memory under it.
                kept.append(array)
            if (array.stream or DEFAULT_STREAM) != stream:
                others.add(array.stream or DEFAULT_STREAM)
        self._prepare_stream(stream)
        launches = self._queue
        record = launches.enqueue(self._deliver, Job(job.grid, job.block, 0, kept), self._logs)
        for other in others:
            check(cu.cuStreamWaitEvent(stream, launches.mark(other), 0))
        self._starter(job, record, stream)()
        if others or stream != DEFAULT_STREAM:
            finished = launches.mark(stream)
            for other in others:
                check(cu.cuStreamWaitEvent(other, finished, 0))

    def _stage(self, job: Job) -> Staged:
        self._queue.wait()
        on_host = []
        for slot in self._tensors:
            if job.arguments[slot].on_gpu:
                memory.wait_for_owner(job.arguments[slot])
            else:
                on_host.append(slot)
        return Staged(job.arguments, on_host, self._written, self._names)

    def _run(
        self, job: Job, staged: Staged, use: Callable[[Callable[[], None]], _T]
    ) -> tuple[_T, Report | None]:
        """Let `use` start the kernel as often as it likes, and wait."""
        reports: list[Report] = []

        def catch(report: Report, job: Job) -> None:
            if report.interrupt and self._deliver:  # The wait will not return.
                self._deliver(report, job)
            reports.append(report)

        self._prepare_stream(DEFAULT_STREAM)
        record = self._queue.enqueue(catch if self._deliver else None, job, self._logs)
        maps = (
            TensorMap.of(staged.arguments[each.slot], each.slot, each.box, each.swizzle_bytes)
            for each in job.tensor_maps
        )
        moved = job._replace(arguments=staged.arguments, tensor_maps=tuple(maps))
        result = use(self._starter(moved, record, DEFAULT_STREAM))
        self._queue.wait()
        return result, reports[0] if reports else None


class CudaExecutable(Launcher):
    def __init__(self, build: Build, trace: Trace, deliver: Deliver) -> None:
        has_status = build.facts.has_status
        tensors = [k for k, slot in enumerate(trace.slots) if slot.sizes is not None]
        names = [slot.name for slot in trace.slots]
        super().__init__(tensors, trace.written, names, deliver if has_status else None)
        self._logs = has_status and bool(trace.messages)
        # `to_file` of an argument reads it on delivery, which must come before the next launch.
        self._reads_arguments = any(message.kind == "view" for message in trace.messages)
        self._is_cooperative = build.facts.is_cooperative
        # Launches on one stream never overlap, so they can use the same words for a grid barrier.
        self._barrier_words: dict[int, memory.Memory] = {}
        self._packer = Packer(trace.slots, extra=self._is_cooperative + has_status)
        self._function = Function(build, self._packer.cells)

    def _starter(self, job: Job, record: int, stream: int) -> Callable[[], None]:
        status = [record] if self._deliver else []
        if not self._is_cooperative:
            cells = self._packer(job.arguments, *status)
            return functools.partial(self._function.start, job, cells, stream)
        words = self._barrier_words[stream].address
        cells = self._packer(job.arguments, words, *status)

        def start() -> None:
            check(cu.cuMemsetD8Async(words, 0, cooperative.BARRIER_BYTES, stream))
            self._function.start(job, cells, stream)

        return start

    def _prepare_stream(self, stream: int) -> None:
        if self._is_cooperative and stream not in self._barrier_words:
            self._barrier_words[stream] = memory.Memory(cooperative.BARRIER_BYTES)
