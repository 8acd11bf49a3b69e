"""The keyword `gpu=`, with which a sweep, a tuning or a roofline estimates in place of timing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from playground.bench.candidates import Subject, parameters_of
from playground.errors import LaunchError
from playground.sim.estimate.gpus import Gpu, find_gpu


def gpus_named(gpu: object) -> list[Gpu]:
    """The GPUs of one name or of a list of names. None names none, which means to measure."""
    if gpu is None:
        return []
    names = gpu if isinstance(gpu, list | tuple) and gpu else [gpu]
    return list(dict.fromkeys(map(find_gpu, names)))


def is_for_subject(subject: Subject, args: Sequence[object], gpu: object) -> bool:
    """Whether `gpu=` is an argument of the subject, as it is if `args` leave such a parameter open.

    A subject that takes any keyword gets it too, unless it is a name or a list.
    """
    parameters = parameters_of(subject)
    if "gpu" in parameters:
        by_position = [each.name for each in parameters.values() if each.kind < each.VAR_POSITIONAL]
        return "gpu" not in by_position[: len(args)]
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return takes_all and not isinstance(gpu, str | list | tuple | None)


def refuse_options(options: Mapping[str, object]) -> None:
    """Raises for a setting that needs the kernel to run."""
    for name in ("reference", "tolerance", "baselines"):
        if options.get(name) is not None:
            raise LaunchError(
                f"`{name}` needs the kernel to run, and with gpu= it is only estimated",
                f"leave out {name}=, or leave out gpu= to run and time the kernel on this machine",
            )
