"""Special registers, such as `%tid.x`. A cluster is one block, and one SM runs every block."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from playground.limits import BLOCK_THREADS, WARP_SIZE
from playground.ptx.syntax import Register
from playground.sim.steps import SPECIAL_REGISTER, SPECIAL_REGISTERS

if TYPE_CHECKING:
    from playground.sim.isa.decoder import Decoder

_CONSTANTS = {
    **{"smid": 0, "nsmid": 1, "nwarpid": 2 * BLOCK_THREADS // WARP_SIZE},
    **{"cluster_ctarank": 0, "cluster_nctarank": 1},
    **{f"cluster_ctaid.{axis}": 0 for axis in "xyz"},
    **{f"cluster_nctaid.{axis}": 1 for axis in "xyz"},
}
# Each one's type, and the first bit of the simulator's clock that it shows.
_CLOCKS = {
    **dict.fromkeys(("clock", "globaltimer_lo"), ("u32", 0)),
    **dict.fromkeys(("clock_hi", "globaltimer_hi"), ("u32", 32)),
    **dict.fromkeys(("clock64", "globaltimer"), ("u64", 0)),
}
# For a cooperative launch, the driver puts the address of the grid's barrier in these.
GRID_WORKSPACE_SHIFTS = {"envreg1": 32, "envreg2": 0}
RESERVED_SHARED = "reserved_smem_offset_1"


def read(decoder: Decoder, name: str) -> Register:
    """A temporary register that has the value."""

    def constant(value: int, type_: str = "u32") -> Register:
        register = decoder.temporary(type_)
        decoder.compute(lambda: np.int64(value), [decoder.target(register, type_)], [])
        return register

    layout = decoder.context.layout
    if "cluster" in name:
        decoder.since(90)
    if name in _CONSTANTS:
        return constant(_CONSTANTS[name])
    if name == "gridid":
        return constant(1, "u64")
    if name == "is_explicit_cluster":
        return constant(0, "pred")
    if name in GRID_WORKSPACE_SHIFTS:
        return constant(layout.addresses[layout.grid_workspace] >> GRID_WORKSPACE_SHIFTS[name])
    if name == RESERVED_SHARED:
        decoder.since(80)
        return constant(layout.addresses[layout.reserved_shared])
    if name in _CLOCKS:
        type_, shift = _CLOCKS[name]
        register = decoder.temporary(type_)
        decoder.run("clock", [decoder.target(register, type_)], [], shift=shift, type=type_)
        return register
    register = decoder.temporary("u32")
    target = decoder.target(register, "u32")
    if name in ("total_smem_size", "dynamic_smem_size"):
        less = layout.static_shared_bytes if name == "dynamic_smem_size" else 0
        decoder.run("shared_bytes", [target], [], less=less)
        return register
    known = name.replace("lanemask_", "lanemask.").replace("clusterid", "ctaid")
    if known not in SPECIAL_REGISTERS:
        raise decoder.refuse(f"`%{name[:40]}` is not declared, and is no special register it has")
    decoder.run(SPECIAL_REGISTER + known, [target], [])
    return register
