"""`pg.estimate`: the time that a launch would take on a GPU. The model is in `sim/estimate/`."""

from __future__ import annotations

from collections.abc import Callable

from playground.bench import history
from playground.bench.candidates import Candidate, Subject, name_of, parameters_of
from playground.bench.estimate.launches import estimate_of
from playground.bench.estimate.results import Estimate
from playground.errors import Error, LaunchError
from playground.sim.estimate.gpus import Gpu, find_gpu


def estimate(
    subject: Callable[..., object], /, *args: object, gpu: str = "H100", **kwargs: object
) -> Estimate:
    """Estimate the time of `subject(*args, **kwargs)` on a GPU that need not be here.

    `subject` is `k[grid, block]`, or a callable that launches kernels, such as `pg.ops.matmul`.
    A callable is called, but no launch is run. The estimate is of each kernel as it is given, so it
    includes the checks unless the kernel has `checked=False`.

    gpu: "T4", "A100", "A6000", "RTX 3090", "RTX 4090", "H100", "H200", "B200" or "RTX 5090". If the
    subject has a parameter of this name too, pass that by position or with `functools.partial`.
    """
    try:
        name = name_of(subject)
        result, launches = estimate_of(name, subject, args, kwargs, _chosen(subject, gpu))
    except Error as error:
        error.drop_frames()
        raise
    history.record_estimate(Candidate(name, subject, args, kwargs), launches, result.timing())
    return result


def _chosen(subject: Subject, gpu: object) -> Gpu:
    if isinstance(gpu, str):
        return find_gpu(gpu)
    if "gpu" in parameters_of(subject):
        raise LaunchError(
            f"`gpu` is {gpu!r:.40}, but it names the GPU and is not passed to {name_of(subject)}",
            "pass its own `gpu` by position, or bind it with functools.partial",
        )
    if isinstance(gpu, list | tuple):
        raise LaunchError(
            "an estimate is for one GPU",
            "call pg.estimate for each, or compare them with pg.sweep(..., gpu=[...])",
        )
    return find_gpu(gpu)
