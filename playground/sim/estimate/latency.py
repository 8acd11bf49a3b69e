"""How long each instruction holds up a warp that has its SM to itself.

It follows the assembler's own schedule (sass.py). So a load that is issued long before its use costs
nothing here, and one that is used at once costs its whole latency. A loop is followed until its
iterations settle, and the last of them stands for all.
"""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from playground.sim.estimate import units
from playground.sim.estimate.demands import Demand
from playground.sim.estimate.frequencies import Items, Schedule, blocks_in
from playground.sim.estimate.sass import Op

_TAKEN_BRANCH_CYCLES = 10
_OPERAND_READ_CYCLES = 10
_BARRIER_CYCLES = 8
_TMA_CYCLES = 200  # What a TMA copy takes beyond the latency of a load.
_MOST_PASSES = 8


@dataclass
class Delay:
    """The cycles from the issue of one instruction to the next. Of those, it `waits` for `cause`."""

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
    tma_waits: list[float] = field(default_factory=list)  # When it passed each.

    def copied(self) -> _Warp:
        return _Warp(**{name: copy.copy(value) for name, value in vars(self).items()})


class Chain:
    """`tma_waits` are the lines of PTX that wait for a ring of `tma_stages` loads by TMA."""

    def __init__(
        self,
        schedule: Schedule,
        demands: Mapping[Op, Demand],
        tma_waits: Collection[int],
        tma_stages: int,
    ) -> None:
        self.delays: dict[Op, Delay] = {}
        self._schedule, self._demands = schedule, demands
        self._tma_waits, self._tma_stages = tma_waits, tma_stages
        loads = [op for op in demands if op.opcode in ("UTMALDG", "UBLKCP")]
        self._tma_load = max(loads, key=lambda op: demands[op].latency, default=None)
        self._runs = schedule.runs.max(axis=1)  # By the warp that runs each block most.
        self._follow(schedule.items, _Warp(), 1.0)

    def _follow(self, items: Items, warp: _Warp, usual_runs: float) -> None:
        for item in items:
            if not isinstance(item, int):
                self._follow_loop(item.items, warp, usual_runs)
            elif runs := self._runs[item]:
                # A rare block neither waits in the others' stead, nor gives their loads time.
                self._follow_block(item, warp if 2 * runs >= usual_runs else warp.copied())

    def _follow_loop(self, items: Items, warp: _Warp, entries: float) -> None:
        runs = (
            max(self._runs[each] for each in items if isinstance(each, int))
            if any(isinstance(each, int) for each in items)
            else 0
        )
        if not self._runs[list(blocks_in(items))].any():
            return
        iterations = runs / max(entries, 1e-9)
        blocks = self._schedule.code.blocks
        has_ring = any(
            op.opcode in ("SYNCS", "LDGDEPBAR") for k in blocks_in(items) for op in blocks[k]
        )
        passes = max(round(min(iterations, _MOST_PASSES if has_ring else 2)), 1)
        totals: defaultdict[Op, list[Delay]] = defaultdict(list)
        for _ in range(passes):
            began = warp.time
            self._follow(items, warp, runs or entries)
            for op in (op for k in blocks_in(items) for op in blocks[k] if op in self.delays):
                totals[op].append(self.delays[op])
        for op, delays in totals.items():
            # With a ring of n stages, only one iteration in n may have to wait.
            settled = delays[len(delays) // 2 :]
            cycles, waits = (
                sum(getattr(x, name) for x in settled) / len(settled)
                for name in ("cycles", "waits")
            )
            self.delays[op] = Delay(cycles, waits, max(settled, key=lambda x: x.waits).cause)
        warp.time += max(iterations - passes, 0) * (warp.time - began)

    def _follow_block(self, number: int, warp: _Warp) -> None:
        block = self._schedule.code.blocks[number]
        for op in block:
            began = warp.time
            ready, cause = _latest(
                *(warp.scoreboards.pop(k, _NOW) for k in op.waits_for), self._awaited(op, warp)
            )
            warp.time = max(warp.time, ready)
            waits = warp.time - began
            self._issue(op, warp)
            warp.time += max(op.stall, 1) + _BARRIER_CYCLES * (op.opcode == "BAR")
            if op.opcode in ("BRA", "BRX", "CALL", "RET"):
                warp.time += _TAKEN_BRANCH_CYCLES * self._share_taken(number, op)
            self.delays[op] = Delay(warp.time - began, waits, cause)

    def _share_taken(self, number: int, op: Op) -> float:
        if op.opcode != "BRA" or not op.may_fall_through or number + 1 == len(self._runs):
            return 1
        return float(max(1 - self._runs[number + 1] / self._runs[number], 0))

    def _awaited(self, op: Op, warp: _Warp) -> Ready:
        """What an explicit wait is for. A DEPBAR leaves its last few groups unfinished."""
        if "DEPBAR" in (op.opcode, *op.modifiers):
            groups = warp.products if op.opcode == "WARPGROUP" else warp.copies
            keep = re.search(r"0x(\w+)", op.operands)
            return _latest(*groups[: -1 - (int(keep[1], 16) if keep else 0)][-_MOST_PASSES:])
        if op.opcode == "SYNCS" and op.line in self._tma_waits and self._tma_load:
            # This stage's load began when the warp had finished with it, and came to the next.
            passed = [*warp.tma_waits, warp.time]
            began = passed[-min(self._tma_stages, len(passed))]
            ready = began + self._demands[self._tma_load].latency + _TMA_CYCLES
            warp.tma_waits = [*passed[-self._tma_stages : -1], max(ready, warp.time)]
            return ready, self._tma_load
        return _NOW

    def _issue(self, op: Op, warp: _Warp) -> None:
        demand, start, served = self._demands[op], warp.time, warp.time
        for unit, cycles in demand.cycles.items():
            if unit in (units.L1, units.TENSOR, units.SPECIAL, units.F64):
                alone = cycles if unit == units.L1 else cycles * units.SCHEDULERS
                start = max(warp.time, warp.busy_until.get(unit, 0))
                warp.busy_until[unit] = start + alone
                served = max(served, start + alone)
        done: Ready = served + demand.latency, op
        if op.opcode == "LDGSTS":
            warp.copies[-1] = _latest(warp.copies[-1], done)
        elif op.opcode == "LDGDEPBAR":
            done = _latest(*warp.copies[-_MOST_PASSES:])
            warp.copies.append(_NOW)
        elif units.is_wgmma(op):
            warp.products[-1] = done
            if "gsb" in op.operands:  # It ends its group.
                warp.products.append(_NOW)
        for scoreboard, ready in (
            (op.read_scoreboard, (start + _OPERAND_READ_CYCLES, op)),
            (op.write_scoreboard, done),
        ):
            if scoreboard is not None:
                warp.scoreboards[scoreboard] = _latest(
                    warp.scoreboards.get(scoreboard, _NOW), ready
                )
