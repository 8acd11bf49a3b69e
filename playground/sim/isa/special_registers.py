"""Special registers, such as `%tid.x`. One SM runs every block."""

from __future__ import annotations

from dataclasses import dataclass, field

from playground.limits import BLOCK_THREADS, WARP_SIZE
from playground.sim.hardware import clusters
from playground.sim.steps import SPECIAL_REGISTER, SPECIAL_REGISTERS

_CONSTANTS = {"smid": 0, "nsmid": 1, "nwarpid": 2 * BLOCK_THREADS // WARP_SIZE}
# Each one's type, and the first bit of the simulator's clock that it shows.
_CLOCKS = {
    **dict.fromkeys(("clock", "globaltimer_lo"), ("u32", 0)),
    **dict.fromkeys(("clock_hi", "globaltimer_hi"), ("u32", 32)),
    **dict.fromkeys(("clock64", "globaltimer"), ("u64", 0)),
}
# For a cooperative launch, the driver puts the address of the grid's barrier in these.
GRID_WORKSPACE_SHIFTS = {"envreg1": 32, "envreg2": 0}
RESERVED_SHARED = "reserved_smem_offset_1"


@dataclass
class Reading:
    """How to get a register's value: from one of the engine's ops, or else as a constant."""

    type: str
    op: str | None = None
    attributes: dict[str, object] = field(default_factory=dict)
    constant: int = 0


def since(name: str) -> int:
    """The first compute capability to have this register, or 0 if every one does."""
    if "cluster" in name:
        return 90
    return 80 if name == RESERVED_SHARED else 0


def find(name: str, set_by_driver: dict[str, int], static_shared_bytes: int) -> Reading | None:
    """`set_by_driver` has the registers whose values are addresses of this kernel's variables."""
    constants = _CONSTANTS | set_by_driver
    if name in constants:
        return Reading("u32", constant=constants[name])
    if name == "gridid":
        return Reading("u64", constant=1)
    if name == "is_explicit_cluster":
        return Reading("pred", name)
    if name in _CLOCKS:
        type_, shift = _CLOCKS[name]
        return Reading(type_, "clock", {"shift": shift, "type": type_})
    if name in ("total_smem_size", "dynamic_smem_size"):
        less = static_shared_bytes if name == "dynamic_smem_size" else 0
        return Reading("u32", "shared_bytes", {"less": less})
    known = name.replace("lanemask_", "lanemask.").replace("cluster_", "cluster.")
    if known in SPECIAL_REGISTERS or known in clusters.REGISTERS:
        return Reading("u32", SPECIAL_REGISTER + known)
    return None
