"""The passes from tiles to threads, in order."""

from __future__ import annotations

from playground.passes.base import Pass
from playground.passes.tiles.assign_layouts import AssignLayouts
from playground.passes.tiles.cross_warps import CrossWarps
from playground.passes.tiles.distribute import Distribute
from playground.passes.tiles.fold_sums import FoldSums
from playground.passes.tiles.machine import Machine
from playground.passes.tiles.pipeline_loads import PipelineLoads
from playground.passes.tiles.place_barriers import PlaceBarriers
from playground.passes.tiles.place_buffers import PlaceBuffers
from playground.passes.tiles.run_once import RunOnce
from playground.passes.tiles.specialize_warps import SpecializeWarps
from playground.passes.tiles.stage_in_shared import StageInShared
from playground.passes.tiles.store_with_tma import StoreWithTma


def tile_passes(machine: Machine) -> list[Pass]:
    return [
        RunOnce(),
        FoldSums(),
        AssignLayouts(machine),
        CrossWarps(),
        *[StoreWithTma(machine)] * machine.has_wgmma,
        StageInShared(),
        PipelineLoads(machine),
        PlaceBuffers(),
        PlaceBarriers(machine),
        SpecializeWarps(machine),
        Distribute(machine),
    ]
