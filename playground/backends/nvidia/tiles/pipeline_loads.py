"""The pass that starts a loop's loads some turns before their dots."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from playground.backends.nvidia.tiles import async_ring, place_buffers, tile_ir, tma_ring
from playground.backends.nvidia.tiles.feeds import Feed, feeds_in_loops
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass

# Room for mbarriers, and for aligning what follows them.
_SPARE_BYTES = 1024


@dataclass(frozen=True)
class PipelineLoads(Pass):
    """Turns the loads that feed a dot into a ring of buffers, filled several turns ahead.

    Memory takes hundreds of cycles to answer, and the tensor cores work on one slot meanwhile.
    sm_90 fills the ring with TMA, and other chips from sm_80 on with cp.async.
    """

    name = "pipeline-loads"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str | None:
        machine, notes = self.machine, []
        bodies: dict[ir.Block, list[Feed]] = defaultdict(list)
        for feed in feeds_in_loops(edit.kernel_of(module)):
            if reason := self._obstacle() or feed.obstacle(machine):
                notes.append(f"{feed.title} is not loaded ahead, because {reason}")
            else:
                bodies[feed.write.operation.block].append(feed)
        # Judged before any loop changes, since a ring hides its loads from the others.
        declined = set()
        for feed in (feed for feeds in bodies.values() for feed in feeds if machine.chip.has_tma):
            if reason := tma_ring.obstacle(feed, machine):
                notes.append(f"{feed.title} does not use TMA, because {reason}")
                declined.add(feed.write.operation.block)
        for body, feeds in bodies.items():
            loop, titles = body.owner, " and ".join(feed.title for feed in feeds)
            by_tma = machine.chip.has_tma and body not in declined
            stages = self._stages_that_fit(loop, feeds, by_tma)
            if stages < 2:
                notes.append(
                    f"two stages of {titles} do not fit in shared memory, so there is no ring"
                )
                continue
            if by_tma:
                how = "TMA" + tma_ring.build(loop, feeds, stages, machine, facts)
            else:
                how = "cp.async"
                async_ring.build(loop, feeds, stages, machine)
            cut = f" ({machine.stages} do not fit)" * (stages < machine.stages)
            notes.append(f"a ring of {stages} stages{cut} for {titles}, filled by {how}")
        return "; ".join(notes) or None

    def _obstacle(self) -> str | None:
        if not self.machine.chip.has_cp_async:
            return "asynchronous copies begin with sm_80"
        return "num_stages is 1" if self.machine.stages == 1 else None

    def _stages_that_fit(self, loop: ir.OpView, feeds: Sequence[Feed], by_tma: bool) -> int:
        kernel = tile_ir.kernel_around(loop)
        timeline = place_buffers.Timeline(kernel)
        lives = timeline.lives()
        first, last = timeline.span_of([loop, *tile_ir.ancestors(loop)][-1] if by_tma else loop)
        slot_bytes = sum(lives.pop(feed.buffer).nbytes for feed in feeds)
        most = min(self.machine.stages, self.machine.chip.shared_bytes // slot_bytes)
        for stages in range(most, 1, -1):
            ring = place_buffers.Life(0 if by_tma else first, last, stages * slot_bytes)
            _, total = place_buffers.first_fit([ring, *lives.values()])
            if total + _SPARE_BYTES * by_tma <= self.machine.chip.shared_bytes:
                return stages
        return 1
