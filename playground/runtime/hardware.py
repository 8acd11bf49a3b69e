"""What a kernel that uses `pg.nv` needs of its target, and of the arrays that it gives to TMA."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from playground import limits
from playground.backends.abi import Dim3, Job, TensorMap
from playground.backends.alignment import Rows, rows_of
from playground.backends.base import Target
from playground.errors import CompileError, LaunchError
from playground.frontend.trace import Trace
from playground.runtime import geometry

CLUSTERS_SINCE = 90


def require_instructions(trace: Trace, target: Target) -> None:
    """Refuse a target that lacks one of the kernel's instructions, before LLVM aborts on it."""
    if not trace.hardware:
        return
    # The chip that has the newest of the instructions has all the others too.
    newest = max(trace.hardware, key=lambda use: (use.since, use.only))
    chip, needed = target.chip, f"sm_{newest.since}"
    if chip is None:
        problem = f"the {target.name} target cannot run {newest.name}, an instruction of GPUs"
    elif newest.only and chip.capability != newest.since:
        problem = f"{chip.name} cannot run {newest.name}: only {needed} has it"
    elif chip.capability < newest.since:
        problem = f"{chip.name} cannot run {newest.name}: it came with {needed}"
    else:
        return
    fix = f'use the simulator, with .on("sim:{needed}") or %%kernel --target sim:{needed}'
    raise CompileError(problem, fix, trace.sources.quote(newest.spans))


def in_clusters(job: Job, cluster: Dim3, target: Target) -> Job:
    if target.chip is None or target.chip.capability < CLUSTERS_SINCE:
        raise LaunchError(
            f"the {target.name} target has no clusters: they came with sm_{CLUSTERS_SINCE}",
            f'use the simulator, with .on("sim:sm_{CLUSTERS_SINCE}")',
        )
    if job.cluster not in ((1, 1, 1), cluster):
        message = f"the kernel was compiled for clusters of {job.cluster}, not {cluster}"
        raise LaunchError(message, "leave out the option `cluster`")
    geometry.require_whole_clusters(job.grid, cluster)
    return job._replace(cluster=cluster)


def require_mappable(trace: Trace, maps: Sequence[TensorMap], values: Sequence[Any]) -> None:
    """Refuse an array that the driver would not map, or past whose rows a TMA store would write."""
    for slot in {each.slot for each in maps}:
        array, name, unit = values[slot], trace.slots[slot].name, limits.VECTOR_BYTES
        rows = Rows(rows_of([array], copied=False)[0])
        if Rows.ALIGNED not in rows:
            rule = f"each of its rows must start on a multiple of {unit} bytes"
        elif Rows.MAPPABLE not in rows:
            rule = f"its strides must be positive, and its sizes from 1 to {limits.MAPPED_SIZE:,}"
        elif slot in trace.written and Rows.WHOLE not in rows:
            rule = f"TMA writes {unit} bytes at a time, so each row must have a multiple of {unit}"
        else:
            continue
        raise LaunchError(
            f"argument `{name}`, of shape {array.shape} and strides {array.strides}, cannot have "
            f"a tensor map: {rule}",
            f"pass a contiguous array that is not empty, with rows padded to a multiple of "
            f"{unit // array.type.dtype.itemsize} elements",
            argument=name,
        )
