"""The ceilings of a roofline of estimates, which follow from a GPU's published figures."""

from __future__ import annotations

from collections.abc import Iterable

from playground.bench.estimate.results import hardware_name
from playground.bench.results import Timing, Work
from playground.sim.costs import WAVEFRONT_BYTES
from playground.sim.estimate.gpus import LAUNCH_SECONDS, Gpu


def ceilings_of(gpu: Gpu, arithmetic: Iterable[str]) -> list[Timing]:
    """One for each kind of `arithmetic`, and those that every roofline has."""
    cycles = gpu.processors * gpu.boost_mhz * 1e6  # Those of all the SMs in one second.
    note = f"The ceilings follow from the {gpu.name}'s published figures, and were not measured."

    def ceiling(name: str, work: Work, seconds: float = 1.0) -> Timing:
        return Timing(
            name,
            (seconds,),
            work=work,
            hardware=hardware_name(gpu.name),
            notes=(note,),
            role="ceiling",
            estimated=True,
        )

    kinds = dict.fromkeys(each or "f32" for each in arithmetic)
    return [
        *(ceiling(kind, Work(flops=cycles * _flops_per_cycle(gpu, kind))) for kind in kinds),
        ceiling("memory", Work(nbytes=gpu.dram_gb_per_second * 1e9)),
        ceiling("cache", Work(nbytes=cycles * WAVEFRONT_BYTES)),
        ceiling("launch", Work(), LAUNCH_SECONDS),
    ]


def _flops_per_cycle(gpu: Gpu, kind: str) -> float:
    if kind.endswith(" dot"):
        return gpu.tensor_rate(kind.removesuffix(" dot"))
    return 2 * (gpu.f64_lanes if kind == "f64" else gpu.f32_lanes)
