"""Runs a long loop in a few *windows* of iterations, each of which stands for many more.

A *counter* is a register that each iteration changes by the same amount, such as an index or a
pointer. Adding n times that amount to every counter skips n iterations. The other registers keep
their values, which suits a ring's slot as well as a sum that nothing here needs.

    iterations    ooo.........oooo..................oooo..................oooo.........o
                  ^ measures the steps              ^ a window            the last one ^

How many iterations are left is found from the comparisons that lead out of the loop: the difference
of their two sides, or *gap*, also changes by the same amount each time, until it passes zero. A
comparison that only chooses a path within the loop, as in `if i < m`, ends a run of windows too.
It does so for the loops around that one as well, which go by the gap in its last iteration.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from playground.sim.estimate import slicing
from playground.sim.lanes import Group
from playground.sim.program import Instruction, Program
from playground.sim.spins import SpinDetector
from playground.sim.values import Mask, Value

_LINEAR = "mov", "add", "sub", "cvt", "cvta", "mul", "mad", "shl", "neg", "or"
_GEOMETRY = re.compile(r"sreg\.n?(tid|ctaid)")  # These are the same in every iteration.
_WINDOWS = 3
# Enough iterations to cross a sector one byte at a time, so that a window sees its share of misses.
_LONGEST_WINDOW = 32
_HISTORY = 3  # Two equal steps take three iterations to see.


def _is_one_of(instruction: Instruction, opcodes: Collection[str]) -> bool:
    opcode, *modifiers = instruction.op.split(".")
    is_float = any(each.startswith(("f", "bf")) for each in modifiers)
    return opcode in opcodes and not is_float and "runs_if" not in instruction.attributes


def _reads_data(instruction: Instruction) -> bool:
    return "access" in instruction.attributes and "status" not in instruction.attributes


def gap_of(comparison: Instruction, group: Group) -> Value:
    """The left side of a `setp` less its right side."""
    registers = iter(group.operands(comparison))
    left, right = (next(registers) if x is None else x for x in comparison.attributes["sides"])
    if comparison.op.endswith(".u32"):
        left, right = left.astype(np.uint32), right.astype(np.uint32)
    return left.astype(np.int64) - right.astype(np.int64)


def _is_for_failure(program: Program, end: Instruction, sources: list[Instruction]) -> bool:
    """Whether an exit is taken only when a check has failed, in this thread or in another."""
    if any("status" in each.attributes for each in sources):
        return True
    number = max(end.attributes["targets"])
    while not any(map(slicing.is_failure, block := program.blocks[number])):
        if block[-1].op != "jump":
            return False
        number = block[-1].attributes["target"]
    return True


class Loop:
    """The blocks from `head` to `latch`, and what can be told of them before they run."""

    def __init__(self, program: Program, kept: Collection[Instruction], head: int, latch: int):
        self.head, self.latch = head, latch
        blocks = program.blocks[head : latch + 1]
        self._writers: defaultdict[int, list[Instruction]] = defaultdict(list)
        for instruction in (each for block in blocks for each in block if each in kept):
            if not _GEOMETRY.search(instruction.op):
                for number in instruction.results:
                    self._writers[number].append(instruction)
        self.counters = {each for each in self._writers if self._is_linear(each)}
        branches = {x[-1]: self._sources(x[-1].operands) for x in blocks if x[-1].op == "branch"}
        exits = {end: branches[end] for end in branches if max(end.attributes["targets"]) > latch}
        deciding = [each for sources in exits.values() for each in sources]
        self.comparisons = {
            each
            for sources in branches.values()
            for each in sources
            if _is_one_of(each, ["setp"]) and all(map(self._is_foreseeable, each.operands))
        }
        self.bounds = self.comparisons.intersection(deciding)
        # Its checks are taken to pass, so only its other exits have to be foreseen.
        self.exit_sources = {
            each
            for end, sources in exits.items()
            if not _is_for_failure(program, end, sources)
            for each in sources
        }
        self.is_counted = all(
            each in self.bounds
            or each.op.endswith(".pred")
            or all(map(self._is_foreseeable, each.results))
            for each in self.exit_sources
        )
        # The branches by which it leaves once memory holds what it is waiting for.
        self.waits = [end for end, sources in exits.items() if any(map(_reads_data, sources))]
        # Atomics that hand out its work, as in `while (i := atomic_add(next, 1)) < n`.
        self.tickets = [x for x in deciding if x.attributes.get("atomic") in ("add", "uinc_wrap")]

    def follow(self, comparisons: set[Instruction]) -> None:
        """Take on comparisons of an inner loop, and the sums that reach them through that loop."""
        self.comparisons |= comparisons
        sources = self._sources([number for each in comparisons for number in each.operands])
        numbers = {number for each in sources for number in each.results}
        self.counters.update(filter(self._is_sum, numbers))

    def _is_sum(self, number: int) -> bool:
        """Whether a register's old value reaches its new one only by integer sums and products."""
        others = [each for each in self._sources([number]) if not _is_one_of(each, _LINEAR)]
        behind = self._sources([operand for each in others for operand in each.operands])
        return all(number not in each.results for each in behind)

    def _sources(self, numbers: list[int]) -> list[Instruction]:
        """The instructions of this loop that these values depend on."""
        found: dict[Instruction, None] = {}
        numbers = list(numbers)
        while numbers:
            for each in self._writers.get(numbers.pop(), ()):
                if each not in found:
                    found[each] = None
                    numbers += each.operands
        return list(found)

    def _is_foreseeable(self, number: int) -> bool:
        """Whether a value is linear, or a choice between linear ones by a linear comparison."""
        writers = self._writers.get(number, [])
        if len(writers) != 1 or not _is_one_of(writers[0], ["selp"]):
            return self._is_linear(number)
        *values, predicate = writers[0].operands
        for each in self._writers.get(predicate, []):
            if not (_is_one_of(each, ["setp"]) and self._is_linear(*each.operands)):
                return False
        return self._is_linear(*values)

    def _is_linear(self, *numbers: int) -> bool:
        """Whether the loop computes each value in one way only, by integer sums and products."""
        wanted, seen = list(numbers), set(numbers)
        while wanted:
            writers = self._writers.get(wanted.pop(), [])
            if len(writers) > 1 or not all(_is_one_of(each, _LINEAR) for each in writers):
                return False
            new = {operand for each in writers for operand in each.operands} - seen
            seen |= new
            wanted += new
        return True


def loops_of(program: Program, kept: Collection[Instruction]) -> dict[int, Loop]:
    """By the number of their last block."""
    loops: dict[int, Loop] = {}
    for number, block in enumerate(program.blocks):
        if block[-1].op == "repeat":
            loop = Loop(program, kept, block[-1].attributes["target"], number)
            for inner in loops.values():
                if inner.head >= loop.head:
                    loop.follow(inner.comparisons - inner.bounds)
            loops[number] = loop
    return loops


@dataclass
class _Iteration:
    """How things stood at the end of one iteration."""

    mask: Mask
    values: dict[int, Value]
    gaps: dict[Instruction, Value]
    effort: int
    clock: float


@dataclass
class Run:
    """One run of a loop, from entering it to leaving it.

    `weight` is how many iterations the current one stands for. `gaps` has the difference between
    the sides of each of the loop's comparisons, as last seen.
    """

    loop: Loop
    weight: float = 1.0
    gaps: dict[Instruction, Value] = field(default_factory=dict)
    spin_detector: SpinDetector = field(default_factory=SpinDetector)
    is_waiting: bool = False  # For a block that the walk does not run.
    may_guess: bool = False  # Whether to skip even if a skipped iteration might have been the last.
    has_guessed: bool = False
    _past: deque[_Iteration] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    _steady_since: int = 0  # The walk's effort when a lane last left the loop.
    _strides: dict[int, Value] = field(default_factory=dict)
    # For each of the next iterations: how many to skip before it, and its weight.
    _plan: deque[tuple[int, float]] = field(default_factory=deque)

    def repeat(self, group: Group, effort: int, clock: float, allowance: int) -> tuple[int, float]:
        """Prepare the next iteration. Returns how many were skipped, and their share of `clock`.

        `effort` is what the walk has spent so far, and `allowance` what a loop may cost in all.
        """
        last = self._past[-1] if self._past else None
        if last is None or not np.array_equal(last.mask, group.mask):
            self._steady_since = effort
        self._past.append(_Iteration(group.mask, dict(group.values), self.gaps, effort, clock))
        self.gaps = {}
        if last and not self._plan and len(self._past) == _HISTORY:
            if effort - self._steady_since >= allowance // 8:
                self._make_plan(group, effort - last.effort, allowance)
        skipped, self.weight = self._plan.popleft() if self._plan else (0, 1.0)
        if not (last and skipped):
            return 0, 0.0
        for number, stride in self._strides.items():
            value = group.values[number]
            group.values[number] = (value + stride * np.int64(skipped)).astype(value.dtype)
        self._past.clear()
        return skipped, skipped * (clock - last.clock)

    def _make_plan(self, group: Group, cost: int, allowance: int) -> None:
        left = self._iterations_left(group)
        window = 1 << max(allowance // (_WINDOWS * cost), 1).bit_length() - 1
        window = min(window, _LONGEST_WINDOW)
        is_short = left * cost < allowance or left < 2 * _WINDOWS * (window + 1)
        is_guess = not self.loop.is_counted or any(
            self._gap_stride(each, group) is None
            for each in self.loop.bounds & self.loop.exit_sources
        )
        if is_short or (is_guess and not self.may_guess):
            self._steady_since += allowance // 8  # There is no need to ask at every iteration.
            return
        self.has_guessed |= is_guess
        self._strides = {}
        for number in self.loop.counters:
            values = [each.values.get(number) for each in self._past]
            if (stride := _stride(values, group)) is not None:
                self._strides[number] = stride
        # The first iteration after a skip finds the caches cold, so it stands only for itself.
        share = left // _WINDOWS
        gap = share - window - 1
        for skip in (gap // 2, *[gap] * (_WINDOWS - 1)):
            self._plan += [(skip, 1.0), *[(0, (share - 1) / window)] * window]
        self._plan.append((gap - gap // 2, 1.0))

    def _iterations_left(self, group: Group) -> int:
        """How many iterations to plan for, less two to be safe. 0 if the loop has no end in sight.

        They end when the first lane may leave, or when the last lane has changed its path.
        """
        ends, changes = [], []
        for comparison in self.loop.comparisons:
            if (stride := self._gap_stride(comparison, group)) is not None:
                gap, stride = group.pick(self._past[-1].gaps[comparison]), group.pick(stride)
                if (closing := (np.sign(gap) != np.sign(stride)) & (stride != 0)).any():
                    counts = -gap[closing] // stride[closing]
                    if comparison in self.loop.bounds:
                        ends.append(counts.min())
                    else:
                        changes.append(counts.max())
        return int(min(ends + changes)) - 2 if ends else 0

    def _gap_stride(self, comparison: Instruction, group: Group) -> Value:
        return _stride([each.gaps.get(comparison) for each in self._past], group)


def _stride(values: list[Value], group: Group) -> Value:
    """The step from each of these values to the next, if the group's lanes have a steady one."""
    if any(each is None or each.dtype == np.bool_ for each in values):
        return None
    first, second, third = values
    return third - second if np.all(group.pick(third - second == second - first)) else None
