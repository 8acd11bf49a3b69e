"""How long each instruction holds up a warp that has its SM to itself.

It follows the assembler's own schedule (sass.py). So a load that is issued long before its use
costs nothing here, and one that is used at once costs its whole latency. A loop is followed until
its iterations settle, and the later ones stand for all.
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import fmean

from playground.sim.estimate import units
from playground.sim.estimate.demands import Demand
from playground.sim.estimate.frequencies import Items, Schedule, blocks_in
from playground.sim.estimate.products import Commit
from playground.sim.estimate.sass import Op

_TAKEN_BRANCH_CYCLES = 10
_OPERAND_READ_CYCLES = 10
_BARRIER_LATENCY = 6
_TMA_CYCLES = 200  # What a TMA copy takes beyond the latency of a load.
_COMMIT_CYCLES = 100  # From the end of a tcgen05.mma to its mbarrier's. It is not measured.
_RING_PASSES = 12  # Enough iterations for the deepest ring to settle.


@dataclass
class Delay:
    """The cycles from one instruction's issue to the next's. Of those, it `waits` for `cause`."""

    cycles: float
    waits: float = 0
    cause: Op | None = None


Ready = tuple[float, Op | None]  # A time, and the instruction that takes until then.
_NOW: Ready = 0.0, None


def _latest(*times: Ready) -> Ready:
    return max(times, key=lambda each: each[0], default=_NOW)


@dataclass
class _Warp:
    time: float = 0
    scoreboards: dict[int, Ready] = field(default_factory=dict)
    busy_until: dict[str, float] = field(default_factory=dict)
    # When each group of cp.async, and each of wgmma, ends. The last of each is still open.
    copies: list[Ready] = field(default_factory=lambda: [_NOW])
    products: list[Ready] = field(default_factory=lambda: [_NOW])
    tma_arrivals: list[float] = field(default_factory=list)  # When it came to its last few waits.
    # When its latest tcgen05.mma ends, and what the last few commits of each line have covered.
    pipeline: Ready = _NOW
    commits: dict[int, list[Ready]] = field(default_factory=dict)

    def hold(self, scoreboard: int | None, until: Ready) -> None:
        if scoreboard is not None:
            self.scoreboards[scoreboard] = _latest(self.scoreboards.get(scoreboard, _NOW), until)

    def copied(self) -> _Warp:
        return _Warp(**{name: copy.copy(value) for name, value in vars(self).items()})


class Chain:
    """`tma_waits` are the lines of PTX that wait for a ring of `tma_stages` loads by TMA.

    `commit_waits` are those that wait for a `tcgen05.commit`.
    """

    def __init__(
        self,
        schedule: Schedule,
        demands: Mapping[Op, Demand],
        latencies: Mapping[Op, float],
        tma_waits: Collection[int],
        tma_stages: int,
        commit_waits: Mapping[int, Commit],
    ) -> None:
        self.delays: dict[Op, Delay] = {}
        self._schedule, self._demands, self._latencies = schedule, demands, latencies
        self._tma_waits, self._tma_stages = tma_waits, tma_stages
        self._commit_waits = commit_waits
        loads = [op for op in demands if op.opcode in units.TMA_LOADS]
        self._tma_load = max(loads, key=latencies.__getitem__, default=None)
        self._runs: list[float] = schedule.runs.max(axis=1).tolist()  # By the busiest warp.
        self._follow(schedule.items, _Warp(), 1.0)

    def _follow(self, items: Items, warp: _Warp, usual_runs: float) -> None:
        for item in items:
            if not isinstance(item, int):
                self._follow_loop(item.items, warp, usual_runs)
            elif runs := self._runs[item]:
                # A rare block neither waits in the others' stead, nor gives their loads time.
                self._follow_block(item, warp if 2 * runs >= usual_runs else warp.copied())

    def _follow_loop(self, items: Items, warp: _Warp, entries: float) -> None:
        blocks = self._schedule.code.blocks
        ops = [op for each in blocks_in(items) if self._runs[each] for op in blocks[each]]
        runs = max((self._runs[each] for each in items if isinstance(each, int)), default=0)
        iterations = max(runs / entries, 1)
        own = (op for each in items if isinstance(each, int) for op in blocks[each])
        has_ring = any(op.opcode in ("SYNCS", "LDGDEPBAR") for op in own)
        passes = round(min(iterations, _RING_PASSES if has_ring else 2))
        seen = []
        for _ in range(passes):
            began = warp.time
            self._follow(items, warp, runs or entries)
            seen.append([self.delays[op] for op in ops])
        # With a ring of n stages, perhaps only one iteration in n has to wait.
        for op, delays in zip(ops, zip(*seen[passes // 2 :], strict=True), strict=True):
            cycles, waits = fmean(x.cycles for x in delays), fmean(x.waits for x in delays)
            self.delays[op] = Delay(cycles, waits, max(delays, key=lambda x: x.waits).cause)
        warp.time += max(iterations - passes, 0) * (warp.time - began)

    def _follow_block(self, number: int, warp: _Warp) -> None:
        for op in self._schedule.code.blocks[number]:
            began = warp.time
            awaited = [warp.scoreboards.pop(each, _NOW) for each in op.waits_for]
            ready, cause = _latest(*awaited, self._explicit_wait(op, warp))
            warp.time = max(warp.time, ready)
            waits = warp.time - began
            self._issue(op, warp)
            warp.time += max(op.stall, 1)
            if op.is_block_barrier:
                warp.time += _BARRIER_LATENCY + units.BARRIER_CYCLES * self._schedule.warps
            elif op.opcode in ("BRA", "BRX", "CALL", "RET"):
                warp.time += _TAKEN_BRANCH_CYCLES * self._share_taken(number, op)
            self.delays[op] = Delay(warp.time - began, waits, cause)

    def _share_taken(self, number: int, op: Op) -> float:
        if op.opcode != "BRA" or not op.may_fall_through or number + 1 == len(self._runs):
            return 1
        return max(1 - self._runs[number + 1] / self._runs[number], 0)

    def _explicit_wait(self, op: Op, warp: _Warp) -> Ready:
        if "DEPBAR" in (op.opcode, *op.modifiers):
            groups = warp.products if op.opcode == "WARPGROUP" else warp.copies
            return _latest(*groups[: -1 - op.groups_left][-_RING_PASSES:])
        if op.opcode == "SYNCS" and op.line in self._tma_waits and self._tma_load:
            # This stage's load began when the warp had finished with it, and came to the next.
            arrivals = [*warp.tma_arrivals, max(warp.time, warp.pipeline[0])][-self._tma_stages :]
            warp.tma_arrivals = arrivals
            return arrivals[0] + self._latencies[self._tma_load] + _TMA_CYCLES, self._tma_load
        if op.opcode == "SYNCS" and (commit := self._commit_waits.get(op.line)):
            if len(ends := warp.commits.get(commit.line, [])) > commit.age:
                end, product = ends[-1 - commit.age]
                return end + _COMMIT_CYCLES, product
        return _NOW

    def _issue(self, op: Op, warp: _Warp) -> None:
        """A unit that the assembler does not schedule for may still be busy with earlier work."""
        start = served = warp.time
        needs = self._demands[op].needs
        if units.is_tcgen05_mma(op):  # It has the whole SM's tensor cores, and its warp goes on.
            warp.pipeline = max(start, warp.pipeline[0]) + max(needs.values()), op
            needs = {}
        elif op.opcode == "UTCBAR":
            warp.commits[op.line] = [*warp.commits.get(op.line, []), warp.pipeline][-_RING_PASSES:]
        for unit, cycles in needs.items():
            if unit in (units.L1, units.TENSOR, units.SPECIAL, units.F64):
                start = max(warp.time, warp.busy_until.get(unit, 0))
                # One warp has only its own scheduler's share of a pipe.
                warp.busy_until[unit] = start + cycles * (
                    1 if unit == units.L1 else units.SCHEDULERS
                )
                served = max(served, warp.busy_until[unit])
        done: Ready = served + self._latencies[op], op
        if op.opcode == "LDGSTS":
            warp.copies[-1] = _latest(warp.copies[-1], done)
        elif op.opcode == "LDGDEPBAR":
            done = _latest(*warp.copies[-_RING_PASSES:])
            warp.copies.append(_NOW)
        elif units.is_wgmma(op):
            warp.products[-1] = done
            if "gsb" in op.operands:  # It ends its group.
                warp.products.append(_NOW)
        warp.hold(op.read_scoreboard, (start + _OPERAND_READ_CYCLES, op))
        warp.hold(op.write_scoreboard, done)
