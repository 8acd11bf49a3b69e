"""Counts a launch's flops and bytes from its IR, by following only the integers that steer it.

Each op is visited with a *weight*: for each sampled thread, how many runs of the op it stands for.
A branch zeroes weights and a loop multiplies them, so a count takes milliseconds at any size.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from playground.backends.abi import Array, Job
from playground.bench.counting import values
from playground.bench.counting.program import ACCESSES, Op, Program, Region, Value
from playground.sim.floats import FLOPS

_MOST_THREADS = 1 << 16
_MOST_TURNS = 32
_MOST_STEPS = 100_000
# The length taken for a loop that depends on data. It makes each array's size the limit.
_VERY_MANY = 1e15


def spread(count: int, most: int) -> tuple[Any, Any]:
    """At most `most` of range(count), and how many each stands for. The ends are often special."""
    if count <= most:
        return np.arange(count), np.ones(count)
    edges = np.linspace(1, count - 1, most - 1).astype(np.int64)
    middle = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.r_[0, middle, count - 1], np.r_[1.0, np.diff(edges), 1.0]


class Walk:
    """`flops` is by dtype, and `loaded` and `stored` are bytes by slot.

    Where data decides a branch, both sides are counted and `guessed` is set. Where it decides a
    loop's length, `lost` is set too, and only the arrays that are touched can be told.
    """

    def __init__(self, program: Program, job: Job) -> None:
        self.flops: Counter[str] = Counter()
        self.loaded: Counter[int] = Counter()
        self.stored: Counter[int] = Counter()
        self.guessed = self.lost = False
        self._program, self._steps = program, 0
        self._known: dict[Value, Any] = {}
        for argument, given in zip(program.body.arguments, job.arguments, strict=False):
            if isinstance(given, Array):
                self._known[argument] = given.shape
            elif not argument.is_float:
                self._known[argument] = np.asarray(given).astype(np.int64)
        weight = self._sample_threads(job)
        with np.errstate(all="ignore"):
            self._visit(program.body, weight)

    def _sample_threads(self, job: Job) -> Any:
        """Each of the six ids varies along its own NumPy axis, so most values stay small."""
        blocks = max(_MOST_THREADS // math.prod(job.block), 64)
        self._ids: dict[tuple[str, str], Any] = {}
        weight: Any = 1.0
        for done, axis in enumerate(sorted(range(3), key=job.grid.__getitem__)):
            chosen, shares = spread(job.grid[axis], max(int(blocks ** (1 / (3 - done)) + 1e-9), 3))
            blocks //= len(chosen)
            letter, tail = "xyz"[axis], (1,) * axis
            weight = weight * shares.reshape(-1, *tail, 1, 1, 1)
            self._ids["gpu.block_id", letter] = chosen.reshape(-1, *tail, 1, 1, 1)
            self._ids["gpu.thread_id", letter] = np.arange(job.block[axis]).reshape(-1, *tail)
            self._ids["gpu.grid_dim", letter] = np.int64(job.grid[axis])
            self._ids["gpu.block_dim", letter] = np.int64(job.block[axis])
        self._threads = weight.size * math.prod(job.block)
        return weight

    def _total(self, weight: Any, amount: Any) -> Any:
        return float(np.mean(weight * amount)) * self._threads

    def _visit(self, region: Region, weight: Any, arguments: Iterable[Any] = ()) -> list[Any]:
        self._known.update(zip(region.arguments, arguments, strict=False))
        self._steps += len(region.ops)
        runs = self._total(weight, 1)
        for op in region.ops:
            operands = [self._known.get(each) for each in op.operands]
            if op.regions and op.name not in ACCESSES:
                results = self._enter(op, operands, weight)
            else:
                results = [self._evaluate(op, operands)] if op.results else []
                self._count(op, operands, results, weight, runs)
            self._known.update(zip(op.results, results, strict=False))
        return [self._known.get(each) for each in region.yielded]

    def _evaluate(self, op: Op, operands: list[Any]) -> Any:
        result = op.results[0]
        if op.name == "vector.transfer_read":
            return values.inside(result.shape, operands[0], operands[1:-1])
        if result.kind == "vector":
            return values.tile_extents(op, operands)
        if result.kind == "memref":
            return values.view_extents(op, operands)
        if result.is_float or result not in self._program.steering:
            return None
        if op.name == "memref.dim":
            return operands[0] and np.asarray(operands[0][operands[1]])
        if "dimension" in op.attributes:
            return self._ids.get((op.name, op.attributes["dimension"][-2]))
        return values.integer(op, operands)

    def _count(self, op: Op, operands: list[Any], results: Any, weight: Any, runs: Any) -> None:
        def total(value: Value, extents: Any, depth: Any = 1) -> Any:
            if value.kind != "vector":
                return runs
            return self._total(weight, math.prod(extents or value.shape, start=1.0) * depth)

        if op.name in ACCESSES:
            loads, stores, where = ACCESSES[op.name]
            data, extents = (op.results[0], results[0]) if loads else (op.operands[0], None)
            if op.name == "vector.transfer_write":
                extents = values.inside(data.shape, operands[1], operands[2:])
            slots = self._program.slots_behind(op.operands[where])
            for slot in slots:
                nbytes = total(data, extents) * data.itemsize / len(slots)
                self.loaded[slot] += loads * nbytes
                self.stored[slot] += stores * nbytes
            if op.name == "memref.atomic_rmw" and op.attributes["kind"] == 0:  # A float's add.
                self.flops[data.element] += runs
        elif op.name == "vector.contract":
            (a, b, _), (left, right, _) = op.operands, operands
            depth = np.minimum((left or a.shape)[1], (right or b.shape)[0])
            self.flops[f"{a.element} dot"] += total(op.results[0], results[0], 2 * depth)
        elif op.name in ("vector.multi_reduction", "vector.reduction", "vector.scan"):
            if op.operands[0].is_float and op.attributes["kind"].endswith(("<add>", "<mul>")):
                self.flops[op.operands[0].element] += total(op.operands[0], operands[0])
        elif op.name in FLOPS:
            self.flops[op.results[0].element] += FLOPS[op.name] * total(op.results[0], results[0])

    def _enter(self, op: Op, operands: list[Any], weight: Any) -> list[Any]:
        if op.name == "scf.if":
            return self._branch(op, operands[0], weight)
        if op.name == "scf.for":
            return self._for(op, operands, weight)
        if op.name == "scf.while":
            return self._while(op, operands, weight)
        if "pg.each" in op.attributes:
            return self._each_element(op, weight)
        return self._unknown_loop(op, weight)

    def _each_element(self, op: Op, weight: Any) -> list[Any]:
        extents = shape = tuple(op.attributes["pg.each"])
        for inner in op.regions[0].ops:
            for value in inner.operands:
                if value.shape == shape and value not in op.regions[0].yielded:
                    extents = tuple(map(np.minimum, extents, self._known.get(value) or shape))
        self._visit(op.regions[0], weight * math.prod(extents))
        return [extents]

    def _branch(self, op: Op, condition: Any, weight: Any) -> list[Any]:
        shares = (1, 1) if condition is None else (condition != 0, condition == 0)
        before = self._sums()
        a, b = (self._visit(r, weight * s) for r, s in zip(op.regions, shares, strict=True))
        self.guessed |= condition is None and self._sums() != before
        return [values.either(condition, *pair) for pair in zip(a, b, strict=True)]

    def _sums(self) -> list[Any]:
        return [each.total() for each in (self.flops, self.loaded, self.stored)]

    def _for(self, op: Op, operands: list[Any], weight: Any) -> list[Any]:
        start, stop, step, *carried = operands
        if start is None or stop is None or step is None or self._steps > _MOST_STEPS:
            return self._unknown_loop(op, weight)
        body, steering = op.regions[0], self._program.steering
        turns = np.maximum(-((start - stop) // step), 0) * (weight > 0)
        if not steering.intersection(body.arguments):  # Every turn does the same work.
            return self._visit(body, weight * turns, [None, *carried])
        longest = int(turns.max())
        in_order = bool(steering.intersection(body.arguments[1:]))
        if in_order and longest * len(body.ops) > _MOST_STEPS:
            return self._unknown_loop(op, weight)
        for turn, share in zip(*spread(longest, longest if in_order else _MOST_TURNS), strict=True):
            going = turn < turns
            going = True if going.all() else going
            after = self._visit(body, weight * share * going, [start + turn * step, *carried])
            carried = [values.either(going, *pair) for pair in zip(after, carried, strict=True)]
        return carried

    def _while(self, op: Op, carried: list[Any], weight: Any) -> list[Any]:
        before, after = op.regions
        going, passed, whole = np.True_, None, weight
        while self._steps <= _MOST_STEPS:
            condition, *now = self._visit(before, weight, carried)
            if condition is None:
                break
            pairs = zip(now, passed or now, strict=True)
            passed, going = (
                [values.either(going, *pair) for pair in pairs],
                going & (condition != 0),
            )
            weight = weight * going
            if not weight.any():
                return passed
            carried = self._visit(after, weight, passed)
        return self._unknown_loop(op, whole)

    def _unknown_loop(self, op: Op, weight: Any) -> list[Any]:
        before = self._sums()
        for region in op.regions:
            self._visit(region, weight * _VERY_MANY, [None] * len(region.arguments))
        if self._sums() != before:
            self.guessed = self.lost = True
        return [None] * len(op.results)
