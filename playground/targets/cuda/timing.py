"""Times work on the GPU with events, which the GPU stamps itself."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from playground.errors import LaunchError
from playground.targets.cuda import device, driver, flight
from playground.targets.cuda.device import DEFAULT_STREAM
from playground.targets.cuda.driver import check, cu

# Small enough that the driver's queue never fills, which would block where Interrupt cannot reach.
_BATCH = 64
_LEAST_FLUSH_BYTES = 32 * 2**20


class _Stopwatch:
    """Events, and a buffer larger than L2. They last as long as the process."""

    def __init__(self) -> None:
        self.flush_bytes = max(2 * device.current().l2_bytes, _LEAST_FLUSH_BYTES)
        self.flush_address = int(check(cu.cuMemAlloc(self.flush_bytes)))
        self.laps = [
            (check(cu.cuEventCreate(0)), check(cu.cuEventCreate(0))) for _ in range(_BATCH)
        ]


@functools.cache
def _stopwatch() -> _Stopwatch:
    return _Stopwatch()


def time_runs(run: Callable[[], object], count: int) -> list[float]:
    """Seconds on the default stream for each of `count` calls of `run`.

    L2 is overwritten before each, so no run profits from the one before. That also keeps the GPU
    busy while the host makes the launch, so that the host's time is not counted as the kernel's.
    """
    launches = flight.current()
    driver.context().activate()
    watch = _stopwatch()
    seconds: list[float] = []
    while laps := watch.laps[: max(count - len(seconds), 0)]:
        for began, ended in laps:
            check(cu.cuMemsetD8Async(watch.flush_address, 0, watch.flush_bytes, DEFAULT_STREAM))
            check(cu.cuEventRecord(began, DEFAULT_STREAM))
            run()
            check(cu.cuEventRecord(ended, DEFAULT_STREAM))
        launches.wait_until(lambda: flight.is_done(cu.cuStreamQuery(DEFAULT_STREAM)))
        seconds += [_seconds_between(*lap) for lap in laps]
    return seconds


def _seconds_between(began: Any, ended: Any) -> float:
    try:
        return float(check(cu.cuEventElapsedTime(began, ended))) / 1000
    except RuntimeError as error:
        # cuda-python 13 asks for this function as of CUDA 12.8, and raises if the driver lacks it.
        raise LaunchError(
            f"the installed cuda-python cannot read timers from this driver "
            f"(CUDA {device.current().cuda_version}): {error}",
            "pip install 'cuda-python<13', or update the NVIDIA driver",
        ) from None
