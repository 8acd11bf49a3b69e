"""The target that is current while `pg.estimate` finds out which launches a callable makes."""

from __future__ import annotations

from playground.backends.nvidia.tile_sizes import GpuTileSizes
from playground.backends.ptx.target import PtxTarget
from playground.sim.estimate.gpus import Gpu


class EstimatedTarget(PtxTarget):
    """`pg.ops` and fused functions choose their tiles and grids as they would on this GPU.

    Nothing runs on it, so it takes arrays where they are: `on_gpu` says if they may be on one.
    """

    def __init__(self, gpu: Gpu, on_gpu: bool) -> None:
        super().__init__(gpu.chip)
        self._processors, self.on_gpu = gpu.processors, on_gpu

    def tile_sizes(self) -> GpuTileSizes:
        return GpuTileSizes(self.chip, self._processors)
