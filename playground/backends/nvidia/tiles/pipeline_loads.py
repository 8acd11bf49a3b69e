"""The pass that starts a loop's loads some iterations before their dots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.tiles import (
    async_ring,
    place_buffers,
    register_prefetch,
    tensors,
    tile_ir,
    tma_ring,
)
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.operand_loads import OperandLoad, Source, sources_in_loops
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass

# Room for mbarriers, and for aligning what follows them.
_SPARE_BYTES = 1024
# Two such blocks have room for their registers, however many each thread uses.
_SMALL_BLOCK_WARPS = 4
_Declined = list[tuple[Source, str]]  # Loads that get no ring, each with the reason.


@dataclass(frozen=True)
class PipelineLoads(Pass):
    """Turns the loads that feed a dot into a ring of buffers, filled several iterations ahead.

    Memory takes hundreds of cycles to answer, and the tensor cores work on one slot meanwhile.
    TMA fills the ring where it can, and otherwise cp.async does. A tile that neither can copy is
    loaded one iteration ahead, into registers.
    """

    name = "pipeline-loads"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        machine, notes = self.machine, []
        bodies: dict[ir.Block, list[Source]] = defaultdict(list)
        for source in sources_in_loops(edit.kernel_of(module), machine):
            if reason := source.obstacle(machine):
                notes.append(f"{source.name} is not loaded ahead, because {reason}")
            else:
                bodies[source.op.operation.block].append(source)
        # Decide this before any loop changes, since a load that has become a ring is hard to see.
        rings, left = [], {}
        for body, sources in bodies.items():
            reasons = [(source, source.copy_obstacle(machine)) for source in sources]
            loads = [source.through_buffer() for source, reason in reasons if not reason]
            rings += self._split_by_filler(loads, notes)
            left[body] = [(source, reason) for source, reason in reasons if reason]
        for loads, by_tma in rings:
            body = loads[0].write.operation.block
            left[body] += self._build_ring(loads, by_tma, facts, notes)
        for body, declined in left.items():
            self._prefetch(body.owner, declined, notes)
        return "; ".join(notes) or None

    def _split_by_filler(
        self, loads: list[OperandLoad], notes: list[str]
    ) -> list[tuple[list[OperandLoad], bool]]:
        """A loop's rings, and whether TMA fills each. It takes all the dots' own loads, or none."""
        direct, by_tma = [load for load in loads if load.is_direct], self.machine.chip.has_tma
        for load in direct if by_tma else ():
            is_gather = tile_ir.is_each(load.source.op)
            if reason := "it is gathered" if is_gather else tma_ring.obstacle(load, self.machine):
                notes.append(f"{load.name} does not use TMA, because {reason}")
                by_tma = False
        if direct and by_tma and self._fits_only_without_tma(direct):
            notes.append("TMA is not used, because only cp.async's ring fits in shared memory")
            by_tma = False
        rings = [(loads, False)]
        if by_tma:
            rings = [(direct, True), ([load for load in loads if not load.is_direct], False)]
        return [ring for ring in rings if ring[0]]

    def _fits_only_without_tma(self, loads: list[OperandLoad]) -> bool:
        """A producer runs ahead, so its ring is in use before the loop, and between its runs."""
        loop, room = edit.parent(loads[0].write), self.machine.chip.shared_bytes
        if self._stages_that_fit(loop, loads, True, room) >= 2:
            return False
        return self._stages_that_fit(loop, loads, False, room) >= 2

    def _build_ring(
        self, loads: list[OperandLoad], by_tma: bool, facts: Facts, notes: list[str]
    ) -> _Declined:
        """The result has the loads that are left out of it."""
        machine, loop = self.machine, edit.parent(loads[0].write)
        names = " and ".join(load.name for load in loads)
        stages = self._stages_that_fit(loop, loads, by_tma, machine.chip.shared_bytes)
        cut = f" ({machine.stages} do not fit)" if stages < machine.stages else ""
        if not by_tma and 2 <= (fewer := self._stages_for_two_blocks(loop, loads)) < stages:
            stages, cut = fewer, " (so that two blocks fit on an SM)"
        if stages < 2:
            # Try again without the tiles that would pass through shared memory twice.
            dropped = [load for load in loads if not load.is_direct] or loads
            for load in dropped:
                load.bypass_buffer()
            reason = f"two stages of {names} do not fit in shared memory"
            declined = [(load.source, reason) for load in dropped]
            if rest := [load for load in loads if load not in dropped]:
                declined += self._build_ring(rest, by_tma, facts, notes)
            return declined
        if by_tma:
            overlapped = tma_ring.build(loop, loads, stages, machine, facts)
            how = "TMA, with one wgmma left in flight" if overlapped else "TMA"
        else:
            how = "cp.async"
            async_ring.build(loop, loads, stages, machine)
        notes.append(f"a ring of {stages} stages{cut} for {names}, filled by {how}")
        return []

    def _prefetch(self, loop: ir.OpView, declined: _Declined, notes: list[str]) -> None:
        """Load the tiles that have no ring into registers, as far as there are enough of those."""
        spare, chosen = register_prefetch.spare_registers(loop), []
        for source, reason in declined:
            if (needed := register_prefetch.registers_for(source, self.machine)) <= spare:
                spare -= needed
                chosen.append(source)
                notes.append(f"{source.name} is loaded ahead into registers, because {reason}")
            else:
                reason += ", and there are no registers to spare"
                notes.append(f"{source.name} is not loaded ahead, because {reason}")
        if not chosen:
            return
        if (writes := register_prefetch.alternating_writes(loop)) and self._doubles(loop, writes):
            register_prefetch.alternate(loop, writes)
            names = " and ".join(source.name for source in chosen)
            notes.append(f"a ring of 2 stages for {names}, filled from registers")
        register_prefetch.build(loop, chosen, self.machine)

    def _doubles(self, loop: ir.OpView, writes: list[ir.OpView]) -> bool:
        """Whether to give these buffers a second slot. Small blocks cover each other's waits."""
        kernel = tile_ir.kernel_around(loop)
        live = place_buffers.Liveness(kernel).live_ranges()
        for buffer in map(tensors.memory_of, writes):
            live[buffer] = live[buffer]._replace(nbytes=2 * live[buffer].nbytes)
        room = self.machine.chip.shared_bytes - (_SPARE_BYTES if self.machine.chip.has_tma else 0)
        is_small = attributes.WARPS.of(kernel) <= _SMALL_BLOCK_WARPS
        return not is_small and place_buffers.allocate(live)[1] <= room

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
        slots = {load.buffer: live.pop(load.buffer).nbytes for load in loads}
        most = min(self.machine.stages, room // sum(slots.values()))
        if by_tma:
            first, room = 0, room - _SPARE_BYTES
        for stages in range(most, 1, -1):
            rings = {x: place_buffers.LiveRange(first, last, stages * n) for x, n in slots.items()}
            _, total = place_buffers.allocate(rings | live)
            if total <= room:
                return stages
        return 1
