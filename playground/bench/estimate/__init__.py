"""`pg.estimate`: the time that a launch would take on a GPU. The model is in `sim/estimate/`."""

from __future__ import annotations

from collections.abc import Callable

from playground.bench.candidates import name_of
from playground.bench.estimate.launches import estimate_of
from playground.bench.estimate.results import Estimate
from playground.errors import Error
from playground.sim.estimate.gpus import find_gpu


def estimate(
    subject: Callable[..., object], /, *args: object, gpu: str = "H100", **kwargs: object
) -> Estimate:
    """Estimate the time of `subject(*args, **kwargs)` on a GPU that need not be here.

    `subject` is `k[grid, block]`, or a callable that launches kernels, such as `pg.ops.matmul`.
    Nothing is launched, and the arrays are left as they were. The estimate is of each kernel as it
    is given, so it includes the checks unless the kernel has `checked=False`.

    gpu: "T4", "A100", "A6000", "RTX 3090", "RTX 4090", "H100", "H200", "B200" or "RTX 5090".
    """
    try:
        return estimate_of(name_of(subject), subject, args, kwargs, find_gpu(gpu))[0]
    except Error as error:
        error.drop_frames()
        raise
