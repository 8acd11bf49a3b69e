"""The targets, by name."""

from __future__ import annotations

import functools
from collections.abc import Callable

from playground.backends.base import Target
from playground.backends.cpu.target import CpuTarget
from playground.backends.nvidia.chips import find_chip
from playground.backends.nvidia.target import CudaTarget
from playground.backends.ptx.target import PtxTarget
from playground.backends.sim.target import SimTarget

# To add a target, add its class here.
TARGETS: dict[str, Callable[[], Target]] = {
    "cuda": CudaTarget,
    "cpu": CpuTarget,
    "sim": SimTarget,
    "ptx": PtxTarget,
}
# These can also be named with a chip, as in "sim:sm_90".
_WITH_A_CHIP: dict[str, Callable[[str], Target]] = {
    "cuda": CudaTarget,
    "sim": SimTarget,
    "ptx": PtxTarget,
}


@functools.cache
def find(name: str) -> Target | None:
    """The one target object of this name, if the name is one."""
    if name in TARGETS:
        return TARGETS[name]()
    if find_chip(name):
        return CudaTarget(name)
    kind, _, chip = name.partition(":")
    return _WITH_A_CHIP[kind](chip) if kind in _WITH_A_CHIP and find_chip(chip) else None
