"""The passes from tiles to threads, in order."""

from __future__ import annotations

from playground.backends.nvidia.tiles.assign_layouts import AssignLayouts
from playground.backends.nvidia.tiles.cross_warps import CrossWarps
from playground.backends.nvidia.tiles.distribute import Distribute
from playground.backends.nvidia.tiles.expand_networks import ExpandNetworks
from playground.backends.nvidia.tiles.fold_sums import FoldSums
from playground.backends.nvidia.tiles.interleave_copies import InterleaveCopies
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.multicast import Multicast
from playground.backends.nvidia.tiles.overlap_dots import OverlapDots
from playground.backends.nvidia.tiles.pipeline_loads import PipelineLoads
from playground.backends.nvidia.tiles.place_barriers import PlaceBarriers
from playground.backends.nvidia.tiles.place_buffers import PlaceBuffers
from playground.backends.nvidia.tiles.run_once import RunOnce
from playground.backends.nvidia.tiles.specialize_warps import SpecializeWarps
from playground.backends.nvidia.tiles.stage_in_shared import StageInShared
from playground.backends.nvidia.tiles.store_with_tma import StoreWithTma
from playground.backends.nvidia.tiles.use_block_scales import UseBlockScales
from playground.backends.nvidia.tiles.use_tensor_memory import UseTensorMemory
from playground.backends.nvidia.tiles.widen_fp8_dots import WidenFp8Dots
from playground.ir.pass_manager import Pass


def tile_passes(machine: Machine) -> list[Pass]:
    passes: list[Pass] = [
        RunOnce(),
        ExpandNetworks(),
        FoldSums(folds_fp8=bool(machine.chip.tcgen05_types)),
    ]
    if machine.chip.has_block_scales:
        passes.append(UseBlockScales(machine))
    passes += [WidenFp8Dots(machine), AssignLayouts(machine), CrossWarps()]
    if machine.chip.has_tma:
        passes.append(StoreWithTma(machine))
    passes += [StageInShared(), PipelineLoads(machine)]
    if machine.chip.tcgen05_types:
        passes.append(UseTensorMemory())
    if machine.multicast and machine.chip.has_wgmma:
        passes.append(Multicast(machine))
    passes += [PlaceBuffers(), PlaceBarriers(machine), SpecializeWarps(machine)]
    if machine.chip.has_wgmma:
        passes.append(OverlapDots(machine))
    passes.append(Distribute(machine))
    if machine.chip.has_cp_async:
        passes.append(InterleaveCopies())
    return passes
