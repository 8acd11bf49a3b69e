"""Counts a launch's flops and bytes from its IR, by computing only the integers that control it.

Each op is visited with a *weight*: for each sampled thread, how many runs of the op it stands for.
A branch zeroes weights and a loop multiplies them, so a count takes milliseconds at any size.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from mlir.dialects import arith

from playground.backends.abi import Array, Job
from playground.bench.counting import values
from playground.bench.counting.program import ACCESSES, Op, Program, Region, Value
from playground.bench.counting.values import Known, PerThread
from playground.ir import attributes
from playground.sim.floats import FLOPS

_MOST_THREADS = 1 << 16
_MOST_ITERATIONS = 32
_MOST_STEPS = 100_000  # The ops visited, after which any further loop is treated as unknown.
# The length assumed for a loop that depends on data. It is so long that the bytes counted for each
# array are then limited only by that array's size.
_VERY_MANY = 1e15


def sample(count: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` numbers from range(count), and how many numbers each one stands for.

    The first and the last are always among them, since those often do less work.
    """
    if count <= most:
        return np.arange(count), np.ones(count)
    edges = np.linspace(1, count - 1, most - 1).astype(np.int64)
    middle = np.random.default_rng(0).integers(edges[:-1], edges[1:])
    return np.r_[0, middle, count - 1], np.r_[1.0, np.diff(edges), 1.0]


def _volume(extents: values.Extents) -> np.ndarray:
    return np.asarray(math.prod(extents, start=1.0))


class Walk:
    """The count of one launch: `flops` by dtype, and bytes `loaded` and `stored` by argument.

    If data decides a branch, both sides are counted and `is_estimate` is set. If data decides a
    loop's length, `is_unbounded` is set too, and the counts show only which arrays are accessed.
    """

    def __init__(self, program: Program, job: Job) -> None:
        self.flops: defaultdict[str, float] = defaultdict(float)
        self.loaded: defaultdict[int, float] = defaultdict(float)
        self.stored: defaultdict[int, float] = defaultdict(float)
        self.is_estimate = self.is_unbounded = False
        self._program, self._steps = program, 0
        self._known: dict[Value, Known] = {}
        for argument, given in zip(program.body.arguments, job.arguments, strict=False):
            if isinstance(given, Array):
                self._known[argument] = given.shape
            elif not argument.is_float:
                self._known[argument] = np.asarray(given).astype(np.int64)
        weight = self._sample_threads(job)
        with np.errstate(all="ignore"):
            self._visit(program.body, weight)

    def _sample_threads(self, job: Job) -> np.ndarray:
        """Choose the threads to follow, and return the weight of each.

        Each of the six ids varies along its own NumPy axis, so most arrays stay small.
        """
        blocks = max(_MOST_THREADS // math.prod(job.block), 64)
        self._ids: dict[tuple[str, str], PerThread] = {}
        weight = np.ones(())
        for done, axis in enumerate(sorted(range(3), key=job.grid.__getitem__)):
            chosen, shares = sample(job.grid[axis], max(int(blocks ** (1 / (3 - done)) + 1e-9), 3))
            blocks //= len(chosen)
            letter, tail = "xyz"[axis], (1,) * axis
            weight = weight * shares.reshape(-1, *tail, 1, 1, 1)
            self._ids["gpu.block_id", letter] = chosen.reshape(-1, *tail, 1, 1, 1)
            self._ids["gpu.thread_id", letter] = np.arange(job.block[axis]).reshape(-1, *tail)
            self._ids["gpu.grid_dim", letter] = job.grid[axis]
            self._ids["gpu.block_dim", letter] = job.block[axis]
        self._threads = weight.size * math.prod(job.block)
        return weight

    def _total(self, weight: np.ndarray, amount: float | np.ndarray) -> float:
        return float(np.mean(weight * amount)) * self._threads

    def _visit(
        self, region: Region, weight: np.ndarray, arguments: Iterable[Known] = ()
    ) -> Sequence[Known]:
        self._known.update(zip(region.arguments, arguments, strict=False))
        self._steps += len(region.ops)
        runs = self._total(weight, 1)
        for op in region.ops:
            operands = [self._known.get(each) for each in op.operands]
            if op.regions and op.name not in ACCESSES:
                results = self._enter(op, operands, weight)
            elif op.name in values.EXTENDED_PRODUCTS:
                results = values.extended_product(op, operands)
            else:
                results = [self._evaluate(op, operands)] if op.results else []
                self._count(op, operands, results, weight, runs)
            self._known.update(zip(op.results, results, strict=False))
        return [self._known.get(each) for each in region.yielded]

    def _evaluate(self, op: Op, operands: Sequence[Known]) -> Known:
        result = op.results[0]
        if op.name == "vector.transfer_read":
            return values.inside(result.shape, operands[0], operands[1:-1])
        if result.kind == "vector":
            return values.tile_extents(op, operands)
        if result.kind == "memref":
            return values.view_extents(op, operands)
        if result.is_float or result not in self._program.control_values:
            return None
        if op.name == "memref.dim":
            sizes, axis = operands[0], values.as_integer(operands[1])
            return sizes[int(axis)] if isinstance(sizes, tuple) and axis is not None else None
        if "dimension" in op.attributes:
            return self._ids.get((op.name, str(op.attributes["dimension"])[-2]))
        return values.integer(op, operands)

    def _count(
        self,
        op: Op,
        operands: Sequence[Known],
        results: Sequence[Known],
        weight: np.ndarray,
        runs: float,
    ) -> None:
        def total(value: Value, known: Known, per_element: PerThread = 1) -> float:
            if value.kind != "vector":
                return runs
            return self._total(weight, _volume(values.extents_of(value, known)) * per_element)

        if op.name in ACCESSES:
            loads, stores, where = ACCESSES[op.name]
            data, extents = (op.results[0], results[0]) if loads else (op.operands[0], None)
            if op.name == "vector.transfer_write":
                extents = values.inside(data.shape, operands[1], operands[2:])
            slots = self._program.slots_of(op.operands[where])
            for slot in slots:
                nbytes = total(data, extents) * data.itemsize / len(slots)
                if loads:
                    self.loaded[slot] += nbytes
                if stores:
                    self.stored[slot] += nbytes
            if op.name == "memref.atomic_rmw" and op.attributes["kind"] == arith.AtomicRMWKind.addf:
                self.flops[data.element] += runs
        elif op.name == "vector.contract":
            (a, b, _), (left, right, _) = op.operands, operands
            depth = np.minimum(values.extents_of(a, left)[1], values.extents_of(b, right)[0])
            self.flops[f"{a.element} dot"] += total(op.results[0], results[0], 2 * depth)
        elif op.name in ("vector.multi_reduction", "vector.reduction", "vector.scan"):
            if op.operands[0].is_float and str(op.attributes["kind"]).endswith(("<add>", "<mul>")):
                self.flops[op.operands[0].element] += total(op.operands[0], operands[0])
        elif op.name in FLOPS:
            self.flops[op.results[0].element] += FLOPS[op.name] * total(op.results[0], results[0])

    def _enter(self, op: Op, operands: Sequence[Known], weight: np.ndarray) -> Sequence[Known]:
        if op.name == "scf.if":
            return self._branch(op, values.as_integer(operands[0]), weight)
        if op.name == "scf.for":
            return self._for(op, operands, weight)
        if op.name == "scf.while":
            return self._while(op, operands, weight)
        if attributes.EACH.name in op.attributes:
            return self._each_element(op, weight)
        return self._unknown_loop(op, weight)

    def _each_element(self, op: Op, weight: np.ndarray) -> Sequence[Known]:
        """The region runs once for each element that is data in all the tiles that it reads."""
        shape = op.integers(attributes.EACH.name)
        extents: values.Extents = shape
        for inner in op.regions[0].ops:
            for value in inner.operands:
                if value.shape == shape and value not in op.regions[0].yielded:
                    own = values.extents_of(value, self._known.get(value))
                    extents = tuple(map(np.minimum, extents, own))
        self._visit(op.regions[0], weight * _volume(extents))
        return [extents] * len(op.results)

    def _branch(self, op: Op, condition: np.ndarray | None, weight: np.ndarray) -> Sequence[Known]:
        shares = (1, 1) if condition is None else (condition != 0, condition == 0)
        before = self._sums()
        a, b = (self._visit(r, weight * s) for r, s in zip(op.regions, shares, strict=True))
        self.is_estimate |= condition is None and self._sums() != before
        return [values.either(condition, *pair) for pair in zip(a, b, strict=True)]

    def _sums(self) -> list[float]:
        return [sum(each.values()) for each in (self.flops, self.loaded, self.stored)]

    def _for(self, op: Op, operands: Sequence[Known], weight: np.ndarray) -> Sequence[Known]:
        start, stop, step = map(values.as_integer, operands[:3])
        carried = operands[3:]
        if start is None or stop is None or step is None or self._steps > _MOST_STEPS:
            return self._unknown_loop(op, weight)
        body, control_values = op.regions[0], self._program.control_values
        trips = np.maximum(-((start - stop) // step), 0) * (weight > 0)
        if not control_values.intersection(body.arguments):  # Every iteration does the same work.
            return self._visit(body, weight * trips, [None, *carried])
        longest = int(trips.max())
        # A carried value that decides something must be followed through every iteration.
        in_order = bool(control_values.intersection(body.arguments[1:]))
        if in_order and longest * len(body.ops) > _MOST_STEPS:
            return self._unknown_loop(op, weight)
        chosen, shares = sample(longest, longest if in_order else _MOST_ITERATIONS)
        for iteration, share in zip(chosen, shares, strict=True):
            active = iteration < trips
            if active.all():
                active = np.asarray(True)  # This keeps the arrays made from it small.
            after = self._visit(body, weight * share * active, [start + iteration * step, *carried])
            carried = [values.either(active, *pair) for pair in zip(after, carried, strict=True)]
        return carried

    def _while(self, op: Op, carried: Sequence[Known], weight: np.ndarray) -> Sequence[Known]:
        before, after = op.regions
        active, whole = np.asarray(True), weight
        passed: Sequence[Known] = ()
        while self._steps <= _MOST_STEPS:
            known, *now = self._visit(before, weight, carried)
            if (condition := values.as_integer(known)) is None:
                break
            passed = [values.either(active, *pair) for pair in zip(now, passed or now, strict=True)]
            active = active & (condition != 0)
            weight = weight * active
            if not weight.any():
                return passed
            carried = self._visit(after, weight, passed)
        return self._unknown_loop(op, whole)

    def _unknown_loop(self, op: Op, weight: np.ndarray) -> Sequence[Known]:
        before = self._sums()
        for region in op.regions:
            self._visit(region, weight * _VERY_MANY, [None] * len(region.arguments))
        if self._sums() != before:
            self.is_estimate = self.is_unbounded = True
        return [None] * len(op.results)
