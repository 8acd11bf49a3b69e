"""The GPUs that an estimate can be for. docs/estimate.md gives the source of each figure."""

from __future__ import annotations

import re
from dataclasses import dataclass

from playground.errors import LaunchError

# The share of DRAM's peak bandwidth that a long copy reaches.
DRAM_EFFICIENCY = 0.9
# What two CUDA events measure around an empty kernel.
LAUNCH_SECONDS = 4e-6


@dataclass(frozen=True)
class Gpu:
    """Lanes and flops are for one multiprocessor (SM) in one cycle. Latencies are in cycles."""

    name: str
    chip: str
    processors: int
    base_mhz: int
    boost_mhz: int
    dram_gb_per_second: int
    l2_gb_per_second: int
    l2_mib: int
    l1_kib: int  # Shared memory comes out of this.
    l2_latency: int
    dram_latency: int
    tensor_flops: int  # Of f16, added to f32.
    f32_lanes: int = 128
    f64_lanes: int = 2
    # A data-centre chip loads twice as many lanes at once, and its L2 has two halves that each keep
    # their own copy of a line. Its power limit is set for its tensor cores, and f32 never meets it.
    is_data_centre: bool = False
    # GeForce cards add products to f32 at half the rate of f16 and of integers.
    is_geforce: bool = False
    # The share of `tensor_flops` that `mma.sync` gets, where the peak needs a newer instruction.
    mma_share: float = 1.0

    @property
    def load_store_lanes(self) -> int:
        return 32 if self.is_data_centre else 16

    @property
    def usable_l2_bytes(self) -> int:
        return self.l2_mib * 2**20 // (2 if self.is_data_centre else 1)

    @property
    def dram_bytes_per_second(self) -> float:
        return DRAM_EFFICIENCY * self.dram_gb_per_second * 1e9

    def tensor_rate(self, element: str, adds_to_f32: bool = True) -> float:
        """The peak flops of an SM's tensor cores in a cycle, for a type such as "bf16" or "i8".

        A GeForce card adds floats to f32 at half the rate, unless they are, say, "scaled f8e4m3".
        """
        if element == "f64":
            return 2 * self.f64_lanes * (2 if self.is_data_centre else 1)
        type_ = element.removeprefix("scaled ")
        widths = {"tf32": 32, "b1": 1, "i4": 4, "f4e2m1": 4, "i8": 8}
        bits = widths.get(type_, 8 if "f8" in type_ else 16)
        is_halved = adds_to_f32 and "f" in type_ and type_ == element
        return self.tensor_flops * 16 / bits * (2 if self.is_geforce and not is_halved else 1)


# fmt: off
GPUS = {gpu.name: gpu for gpu in (
    #                        SMs  MHz         GB/s: DRAM, L2  L2  L1   latency   tensor
    Gpu("T4",       "sm_75",  40,  585, 1590,  320,  1270,   4,  96, 188, 430, 1024, f32_lanes=64),
    Gpu("A100",     "sm_80", 108, 1275, 1410, 2039,  5400,  40, 192, 206, 550, 2048,
        f32_lanes=64, f64_lanes=32, is_data_centre=True),
    Gpu("A6000",    "sm_86",  84, 1410, 1800,  768,  2400,   6, 128, 250, 550, 1024),
    Gpu("RTX 3090", "sm_86",  82, 1395, 1695,  936,  2400,   6, 128, 250, 550,  512,
        is_geforce=True),
    Gpu("RTX 4090", "sm_89", 128, 2235, 2520, 1008,  5200,  72, 128, 274, 620,  512,
        is_geforce=True),
    Gpu("H100",     "sm_90", 132, 1590, 1980, 3352,  9700,  50, 256, 280, 680, 4096,
        f64_lanes=64, is_data_centre=True, mma_share=0.63),
    Gpu("H200",     "sm_90", 132, 1590, 1980, 4800,  9700,  50, 256, 280, 680, 4096,
        f64_lanes=64, is_data_centre=True, mma_share=0.63),
    Gpu("B200",    "sm_100", 148, 1590, 1965, 7672, 16800, 126, 256, 280, 680, 8192,
        f64_lanes=64, is_data_centre=True, mma_share=0.25),
    Gpu("RTX 5090", "sm_120", 170, 2010, 2407, 1792, 8700,  96, 128, 340, 620,  512,
        is_geforce=True),
)}
# fmt: on


def _key(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|rtx|[\s_-]", "", name.lower())


def find_gpu(name: object) -> Gpu:
    """The GPU of a name, whatever its case and spacing: "rtx4090" and "RTX A6000" will do."""
    for gpu in GPUS.values():
        if isinstance(name, str) and _key(name) == _key(gpu.name):
            return gpu
    raise LaunchError(
        f"there are no figures for a GPU called {name!r}",
        f"set gpu= to one of {', '.join(map(repr, GPUS))}",
    )
