"""The cpu target."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from playground import limits
from playground.backends.abi import Deliver
from playground.backends.base import MemoryLimit, Target, Variant
from playground.backends.build import Build
from playground.backends.cpu import cores, gangs, loader
from playground.backends.cpu.codegen import CpuPipeline
from playground.backends.cpu.gangs import GangShape
from playground.backends.cpu.launch import CpuExecutable
from playground.backends.cpu.tile_sizes import CpuTileSizes
from playground.frontend.trace import Trace


class CpuTarget(Target):
    name = engine = "cpu"

    def pipeline(self, trace: Trace, variant: Variant) -> CpuPipeline:
        if trace.is_tile:
            gang = GangShape(gangs.vector_unit().lanes, "tile", variant.overlapping)
        else:
            gang = gangs.choose(trace.text, variant.block)
        return CpuPipeline(gang, variant.checked)

    def usual_pipelines(self) -> list[CpuPipeline]:
        tile = GangShape(gangs.vector_unit().lanes, "tile")
        return [CpuPipeline(gangs.choose("", None), True), CpuPipeline(tile, True)]

    def load(self, build: Build, trace: Trace, deliver: Deliver) -> CpuExecutable:
        return CpuExecutable(build, trace, deliver)

    def memory_limit(self, trace: Trace) -> MemoryLimit:
        if trace.is_tile:
            return MemoryLimit(limits.TILE_BUFFER_BYTES, "tiles")
        return MemoryLimit(limits.SHARED_BYTES)

    def tile_sizes(self) -> CpuTileSizes:
        return CpuTileSizes()

    def hardware_name(self) -> str:
        return processor_name()


@functools.cache
def processor_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    # A virtual machine may give every generation one name, so LLVM's name for it is added.
    family = loader.host_description().partition(" ")[0]
    model = re.sub(r"\((R|TM)\)| \d+-Core| Processor| CPU| @.*", "", named[1]) if named else "CPU"
    count = "1 core" if cores.COUNT == 1 else f"{cores.COUNT} cores"
    return f"{' '.join(model.split())} ({family}, {count})"
