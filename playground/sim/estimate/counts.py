"""Counts what each line of PTX does in the grid's average block."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from playground.limits import WARP_SIZE
from playground.sim import counters
from playground.sim.costs import WAVEFRONT_BYTES
from playground.sim.estimate.addresses import Box, Touch
from playground.sim.estimate.products import LineProducts, Products, rated_type
from playground.sim.estimate.requests import ARRAY_SHIFT, Floats, Form, Kind, Pattern, Patterns
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.simulation import Simulation


def kind_of(instruction: Instruction) -> Kind:
    """A volatile access is an atomic to the race detector, and a plain one to the hardware."""
    if (
        instruction.op in ("llvm.atomicrmw", "llvm.cmpxchg")
        or "reduction" in instruction.attributes
    ):
        return "atomic"
    return "load" if instruction.attributes["access"] == "load" else "store"


class AsAssembled(NamedTuple):
    """What the assembler has made of an access: it may have merged neighbours, or lanes."""

    shared_bytes: int = 0
    is_aggregated: bool = False
    bypasses_l1: bool = False


class Event(NamedTuple):
    """One access to global memory. Its keys are the sectors of `pattern`, plus `first_sector`."""

    line: int
    kind: Kind
    array: int
    array_bytes: int
    pattern: Pattern
    first_sector: int
    weight: float
    time: float
    bypasses_l1: bool


@dataclass
class LineCounts:
    """What one line of PTX does in the average block. `runs` has a count for each of its warps."""

    runs: Floats
    wavefronts: float = 0
    collisions: float = 0
    conflicts: float = 0
    tensor_flops: float = 0  # Of one run by one warp.
    products: LineProducts | None = None  # Those of a `tcgen05.mma`.
    is_wmma_access: bool = False  # Each is several instructions of SASS.
    barriers: set[int] = field(default_factory=set)  # The offsets of the mbarriers that it awaits.
    slots: set[int] = field(default_factory=set)  # Those of the mbarriers that its TMA loads use.


class Counts:
    """Listens to a walk. `events` has the accesses to global memory, for `caches.py`."""

    allowance = 8000

    def __init__(
        self, simulation: Simulation, weights: Floats, assembled: Mapping[int, AsAssembled]
    ) -> None:
        self.weights, self.clock = weights, 0.0
        self.events: list[Event] = []
        self.filled_barriers: set[int] = set()  # The offsets of the mbarriers that TMA loads use.
        self.products = Products(weights, simulation.width)
        self._program, self._width = simulation.code.program, simulation.width
        self._assembled, self._patterns = assembled, Patterns(weights, self._width)
        warps = self._width // WARP_SIZE
        self._lines: dict[int, LineCounts] = defaultdict(lambda: LineCounts(np.zeros(warps)))
        self._visits: dict[int, Floats] = defaultdict(lambda: np.zeros(len(weights) * warps))
        self._threads: defaultdict[int, float] = defaultdict(float)  # In the average block.

    def has_enough(self, group: Group, steps: int) -> bool:
        return False

    def visit(self, block: int, group: Group, weight: float) -> None:
        if group.is_whole:
            self._visits[block] += weight
            self._threads[block] += weight * self._width
        else:
            self._visits[block] += weight * counters.warps_in(group.mask)
            self._threads[block] += (
                weight * self.weights @ group.mask.reshape(-1, self._width).sum(1)
            )

    def wait(self, instruction: Instruction, barrier: int) -> None:
        self._lines[instruction.attributes["ptx_line"]].barriers.add(barrier)

    def product(self, instruction: Instruction, group: Group, weight: float) -> None:
        self.products.see(instruction, group, weight)

    def access(self, instruction: Instruction, touch: Touch, weight: float) -> None:
        line, kind = instruction.attributes["ptx_line"], kind_of(instruction)
        made = self._assembled.get(line, AsAssembled())
        if touch.storage.space == "shared":
            nbytes = max(touch.nbytes, made.shared_bytes)
            may_pair = instruction.op == "llvm.load"
            form = Form(kind, nbytes, True, may_pair, is_aggregated=made.is_aggregated)
            pattern = self._patterns.find(form, touch.lanes, touch.offsets)[0]
        elif touch.storage.space == "global":
            form = Form(kind, touch.nbytes, False, is_aggregated=made.is_aggregated)
            pattern = self._record(line, form, touch, weight, made.bypasses_l1)
            if instruction.op == "cp.async.fetch":  # Its write to shared memory is what costs.
                return
        else:
            return
        self._lines[line].wavefronts += weight * pattern.wavefronts
        self._lines[line].collisions += weight * pattern.collisions
        self._lines[line].conflicts += weight * pattern.conflicts

    def box(self, instruction: Instruction, box: Box, weight: float) -> None:
        line, share = (
            instruction.attributes["ptx_line"],
            self.weights[box.inside.lanes[0] // self._width],
        )
        self._lines[line].wavefronts += (
            weight * share * box.copies * box.inside.nbytes / WAVEFRONT_BYTES
        )
        if box.barrier is not None:
            self.filled_barriers.add(box.barrier)
            self._lines[line].slots.add(box.barrier)
        if len(box.outside.offsets):
            form = Form(kind_of(instruction), box.outside.nbytes, False, is_tma=True)
            self._record(line, form, box.outside, weight, bypasses_l1=True)

    def _record(
        self, line: int, form: Form, touch: Touch, weight: float, bypasses_l1: bool
    ) -> Pattern:
        pattern, first = self._patterns.find(form, touch.lanes, touch.offsets)
        self.clock += len(pattern.sectors)
        bypasses_l1 = bypasses_l1 or form.kind != "load"
        array = touch.array, touch.storage.end - touch.storage.start
        first += touch.array << ARRAY_SHIFT
        self.events.append(
            Event(line, form.kind, *array, pattern, first, weight, self.clock, bypasses_l1)
        )
        return pattern

    def lines(self) -> dict[int, LineCounts]:
        """By line number. A statement counts as run when a warp reaches it, whatever its guard."""
        for number, visits in self._visits.items():
            by_warp = self.weights @ visits.reshape(len(self.weights), -1)
            for line in _lines_begun_in(self._program.blocks, number):
                self._lines[line].runs += by_warp
            for each in self._program.blocks[number]:
                counts = self._lines[each.attributes["ptx_line"]]
                if "team" in each.attributes:
                    counts.tensor_flops = WARP_SIZE * each.attributes.get("flops", 0)
                counts.is_wmma_access |= each.op in ("nvvm.wmma.load", "nvvm.wmma.store")
        for line, products in self.products.lines.items():
            self._lines[line].products = products
        return dict(self._lines)

    def flops(self) -> dict[str, float]:
        """Those of the average block, by a kind such as "f32" or "bf16 dot"."""
        found: defaultdict[str, float] = defaultdict(float)
        for number, threads in self._threads.items():
            for each in self._program.blocks[number]:
                if flops := counters.flops_of(each):
                    found[_arithmetic_of(each)] += threads * flops
        for type_, flops in self.products.flops.items():
            found[_dot_of(type_)] += flops
        return found

    def instructions_by_block(self) -> Floats:
        """How many instructions of PTX the warps of each sampled block have run."""
        total = sum(len(self._program.blocks[k]) * visits for k, visits in self._visits.items())
        by_block: Floats = np.reshape(total, (len(self.weights), -1)).sum(axis=1)
        return by_block

    def heaviest(self) -> float:
        """The work of the busiest sampled block, over that of the average block."""
        work = self.instructions_by_block()
        return float(work.max() / (self.weights @ work))


def _arithmetic_of(instruction: Instruction) -> str:
    attributes = instruction.attributes
    if "team" not in attributes:
        return "f64" if "f64" in instruction.op else "f32"
    if "scales" in attributes:
        return f"scaled {_dot_of(rated_type(attributes['elements'][1], attributes['shape'][2]))}"
    types = (
        attributes["statements"][0]["types"]
        if "statements" in attributes
        else attributes["elements"]
    )
    return _dot_of(types[1])


def _dot_of(type_: str) -> str:
    names = {"s8": "i8", "u8": "i8", "e4m3": "f8e4m3", "e5m2": "f8e5m2", "e2m1": "f4e2m1"}
    return f"{names.get(type_, type_)} dot"


def _lines_begun_in(blocks: list[list[Instruction]], number: int) -> set[int]:
    """A guarded statement begins with the loader's branch around it, in the block before."""
    lines = {
        each.attributes["ptx_line"]
        for each in blocks[number]
        if each.op.startswith(("branch", "call")) or "uncounted" not in each.attributes
    }
    before = blocks[number - 1][-1]
    if before.op == "branch" and before.attributes["is_implicit"]:
        lines.discard(before.attributes["ptx_line"])
    return lines
