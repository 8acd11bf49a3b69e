"""The pass that starts a loop's loads some iterations before their dots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.tiles import async_ring, place_buffers, tile_ir, tma_ring
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.operand_loads import OperandLoad, operand_loads_in_loops
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass

# Room for mbarriers, and for aligning what follows them.
_SPARE_BYTES = 1024
# Two such blocks have room for their registers, however many each thread uses.
_SMALL_BLOCK_WARPS = 4


@dataclass(frozen=True)
class PipelineLoads(Pass):
    """Turns the loads that feed a dot into a ring of buffers, filled several iterations ahead.

    Memory takes hundreds of cycles to answer, and the tensor cores work on one slot meanwhile.
    sm_90 fills the ring with TMA, and other chips from sm_80 on with cp.async.
    """

    name = "pipeline-loads"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        machine, notes = self.machine, []
        bodies: dict[ir.Block, list[OperandLoad]] = defaultdict(list)
        for load in operand_loads_in_loops(edit.kernel_of(module)):
            if reason := load.obstacle(machine):
                notes.append(f"{load.name} is not loaded ahead, because {reason}")
            else:
                bodies[load.write.operation.block].append(load)
        # Decide this before any loop changes, since a load that has become a ring is hard to see.
        declined = set()
        for load in (load for loads in bodies.values() for load in loads if machine.chip.has_tma):
            if reason := tma_ring.obstacle(load, machine):
                notes.append(f"{load.name} does not use TMA, because {reason}")
                declined.add(load.write.operation.block)
        for body, loads in bodies.items():
            loop, names = body.owner, " and ".join(load.name for load in loads)
            by_tma = machine.chip.has_tma and body not in declined
            stages = self._stages_that_fit(loop, loads, by_tma, machine.chip.shared_bytes)
            cut = f" ({machine.stages} do not fit)" if stages < machine.stages else ""
            if not by_tma and 2 <= (fewer := self._stages_for_two_blocks(loop, loads)) < stages:
                stages, cut = fewer, " (so that two blocks fit on an SM)"
            if stages < 2:
                reason = f"two stages of {names} do not fit in shared memory"
                notes.append(f"{reason}, so there is no ring")
                continue
            if by_tma:
                overlapped = tma_ring.build(loop, loads, stages, machine, facts)
                how = "TMA, with one wgmma left in flight" if overlapped else "TMA"
            else:
                how = "cp.async"
                async_ring.build(loop, loads, stages, machine)
            notes.append(f"a ring of {stages} stages{cut} for {names}, filled by {how}")
        return "; ".join(notes) or None

    def _stages_for_two_blocks(self, loop: ir.OpView, loads: Sequence[OperandLoad]) -> int:
        """A small block needs a second one beside it, to multiply while it waits at a barrier."""
        chip, warps = self.machine.chip, attributes.WARPS.of(tile_ir.kernel_around(loop))
        if self.machine.stages_given or warps > _SMALL_BLOCK_WARPS:
            return self.machine.stages
        half = (chip.shared_bytes - chip.reserved_shared_bytes) // 2
        return self._stages_that_fit(loop, loads, False, half)

    def _stages_that_fit(
        self, loop: ir.OpView, loads: Sequence[OperandLoad], by_tma: bool, room: int
    ) -> int:
        kernel = tile_ir.kernel_around(loop)
        liveness = place_buffers.Liveness(kernel)
        live = liveness.live_ranges()
        first, last = liveness.span_of([loop, *tile_ir.ancestors(loop)][-1] if by_tma else loop)
        slot_bytes = sum(live.pop(load.buffer).nbytes for load in loads)
        most = min(self.machine.stages, room // slot_bytes)
        if by_tma:
            room -= _SPARE_BYTES
        for stages in range(most, 1, -1):
            # All the rings count as one buffer, in place of the first load's.
            ring = place_buffers.LiveRange(0 if by_tma else first, last, stages * slot_bytes)
            _, total = place_buffers.allocate({loads[0].buffer: ring} | live)
            if total <= room:
                return stages
        return 1
