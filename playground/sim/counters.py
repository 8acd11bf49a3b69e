"""Counts what each instruction does, for `pg.profile`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import costs, floats, memory
from playground.sim.lanes import Group
from playground.sim.program import Instruction, Program
from playground.sim.values import Ints, Mask, parse_type

Tally = defaultdict[str, float]
# Not counted: bookkeeping, and one half of each op that is two instructions here.
UNCOUNTED = {"copy", "jump", "enter", "arith.constant", "gpu.return", "asm.identity"}
UNCOUNTED |= {"cp.async.fetch", "nvvm.barrier"}


class _Batch(Protocol):
    """What the counters need to know of batch.py's `Batch`."""

    size: int
    width: int
    blocks: Ints

    def named(self, window: memory.Window, offset: int) -> memory.Window: ...


@dataclass(frozen=True)
class Request:
    """One warp's part in one access. Offsets count from an aligned address."""

    block: int
    warp: int
    offsets: Ints  # costs.IDLE in the lanes that take no part.
    window: memory.Window
    cost: int  # Sectors or wavefronts.
    fewest: int


def warps_in(mask: Mask) -> Mask:
    """Which warps have a lane in the mask."""
    return np.packbits(mask).view(np.uint32).astype(np.bool_)


def kind_of(access: Instruction) -> str:
    return "atomic" if "atomic" in access.attributes else str(access.attributes["access"])


def may_pair(access: Instruction) -> bool:
    """Whether lanes with one address can share room in a wavefront. Those of ldmatrix cannot."""
    return access.op == "llvm.load" and kind_of(access) == "load"


class Counters:
    """A profile may run only a sample of the blocks. Each then stands for `weight` blocks."""

    def __init__(self, program: Program) -> None:
        self.weight = 1.0
        self.work = 0  # Instructions times lanes, busy or idle: what the simulation has cost.
        self.worst: dict[Instruction, Request] = {}
        # Each warp's first request, in the first block that made one.
        self.first: dict[Instruction, dict[int, Request]] = defaultdict(dict)
        self._program = program
        self._tallies: dict[Instruction, Tally] = defaultdict(lambda: defaultdict(float))
        self._visits = np.zeros((len(program.blocks), 2))

    def add(self, instruction: Instruction, **counts: float | np.integer) -> None:
        tally = self._tallies[instruction]
        for name, count in counts.items():
            tally[name] += self.weight * float(count)

    def visit(self, block: int, group: Group) -> None:
        warps = np.count_nonzero(warps_in(group.mask))
        self._visits[block] += self.weight * warps, self.weight * group.count
        self.work += len(self._program.blocks[block]) * len(group.mask)

    def branch(self, branch: Instruction, group: Group, a: Group | None, b: Group | None) -> None:
        if not branch.attributes["is_implicit"]:  # As are the compiler's checks, and PTX's guards.
            split = np.count_nonzero(warps_in(a.mask) & warps_in(b.mask)) if a and b else 0
            warps = np.count_nonzero(warps_in(group.mask))
            self.add(branch, branches=warps, divergent_branches=split)

    def stream(self, instruction: Instruction, kind: str, nbytes: int, times: int = 1) -> None:
        """Count whole tiles that TMA or wgmma moves through shared memory with no bank conflict."""
        counts = {f"shared_{kind}_requests": times, f"shared_{kind}_bytes": times * nbytes}
        wavefronts = -(-nbytes // (costs.BANKS * costs.BANK_BYTES))
        self.add(instruction, shared_wavefronts=times * wavefronts, **counts)

    def access(
        self,
        batch: _Batch,
        access: Instruction,
        window: memory.Window,
        lanes: Ints,
        addresses: Ints,
        total_bytes: int | None = None,
    ) -> None:
        """`total_bytes` is given if some lanes want less than the instruction's size."""
        space, kind, nbytes = window.storage.space, kind_of(access), access.attributes["nbytes"]
        if space in ("registers", "constant"):
            return
        grid = np.full(batch.size, costs.IDLE)
        grid[lanes] = memory.offset_of(addresses) if space == "shared" else addresses
        warps = np.flatnonzero(warps_in(grid != costs.IDLE))
        rows = grid.reshape(-1, WARP_SIZE)[warps]
        if space == "shared":
            cost, fewest = costs.wavefronts(rows, nbytes, may_pair(access))
            counts = {"shared_wavefronts": cost.sum(), "bank_conflicts": (cost - fewest).sum()}
        else:
            cost, fewest = costs.sectors(rows, nbytes)
            counts = {f"global_{kind}_sectors": cost.sum()}
            counts[f"fewest_{kind}_sectors"] = fewest.sum()
        counts[f"{space}_{kind}_requests"] = len(warps)
        counts[f"{space}_{kind}_bytes"] = total_bytes or len(lanes) * nbytes
        if kind == "atomic":
            counts["atomics"] = len(lanes)
            counts["atomic_collisions"] = len(lanes) - costs.distinct_addresses(rows).sum()
        self.add(access, **counts)

        def request(row: int) -> Request:
            slot, warp = divmod(int(warps[row]), batch.width // WARP_SIZE)
            base = 0
            if space == "global":
                base = memory.origin(int(addresses[0]) >> memory.WINDOW_BITS)
            offsets = np.where(rows[row] == costs.IDLE, costs.IDLE, rows[row] - base)
            block = int(batch.blocks[slot])
            named = batch.named(window, int(offsets.max()))
            return Request(block, warp, offsets, named, int(cost[row]), int(fewest[row]))

        row, worst = int((cost - fewest).argmax()), self.worst.get(access)
        if worst is None or cost[row] - fewest[row] > worst.cost - worst.fewest:
            self.worst[access] = request(row)
        seen, per_block = self.first[access], batch.width // WARP_SIZE
        if len(seen) < per_block:
            for warp, row in zip(*np.unique(warps % per_block, return_index=True), strict=True):
                if warp not in seen:
                    seen[int(warp)] = request(row)

    def totals(self) -> dict[Instruction, Tally]:
        """The counts of each instruction that ran."""
        found: dict[Instruction, Tally] = {}
        for block, (warps, lanes) in zip(self._program.blocks, self._visits.tolist(), strict=True):
            for each in block if warps else ():
                tally = found[each] = self._tallies[each].copy()
                tally["flops"] += lanes * flops_of(each)
                if each.op not in UNCOUNTED and "uncounted" not in each.attributes:
                    tally["warp_instructions"], tally["thread_instructions"] = warps, lanes
        return found


def flops_of(instruction: Instruction) -> float:
    """For one thread."""
    op, attributes = instruction.op, instruction.attributes
    if "flops" in attributes:  # One thread's share of a matrix product.
        return float(attributes["flops"])
    if attributes.get("atomic") in ("fadd", "fsub"):
        return parse_type(attributes["type"])[0] or 1
    is_sum_or_product = op == "vector.reduction" and attributes["kind"] in ("add", "mul")
    if is_sum_or_product and "f" in instruction.types[0]:
        return int(attributes["length"] + len(instruction.operands) - 2)
    if op in floats.FLOPS:
        return floats.FLOPS[op] * (parse_type(instruction.types[0])[0] or 1)
    return 0
