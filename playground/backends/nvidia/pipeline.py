"""The passes that make one GPU thread's program, which the simulator can run as it is."""

from __future__ import annotations

from playground.backends.nvidia.passes.track_warp_masks import TrackWarpMasks
from playground.backends.nvidia.passes.widen_accesses import WidenAccesses
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.pipeline import tile_passes
from playground.ir.pass_manager import Pass
from playground.passes.pipelines import thread_passes


def gpu_thread_passes(checked: bool, machine: Machine | None = None) -> list[Pass]:
    """The same, as a GPU will run it. This is where the simulator takes over."""
    if machine:  # A tile kernel's accesses come out wide, and its warps never split at a shuffle.
        return [*tile_passes(machine), *thread_passes(checked)]
    return [*thread_passes(checked), WidenAccesses(), TrackWarpMasks()]
