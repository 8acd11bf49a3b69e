"""Runs a thread kernel's source in plain Python, and finds its races by comparing all accesses.

Each thread is a generator, which pauses at barriers, warp ops and atomics. Nothing here uses the
simulator, whose verdicts this checks.
"""

import ast
import itertools
import math
import operator
import types
from collections import defaultdict
from typing import NamedTuple

import numpy as np

COMBINE = {
    "add": operator.add,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "exchange": lambda old, new: new,
}
SOURCE_LANE = {
    "shuffle": lambda lane, n: n,
    "shuffle_xor": operator.xor,
    "shuffle_up": lambda lane, n: lane - n if lane - n >= 0 else lane,
    "shuffle_down": lambda lane, n: lane + n if lane + n < 32 else lane,
}


class Access(NamedTuple):
    block: int
    thread: int
    barriers_passed: int
    kind: str
    stored: int | None

    def races_with(self, other):
        if self.block == other.block:
            if self.thread == other.thread or self.barriers_passed != other.barriers_passed:
                return False
        # Two loads agree, and so do two atomics, or two stores of the same value.
        return (self.kind, self.stored) != (other.kind, other.stored)


class _Pausing(ast.NodeTransformer):
    """Turns `pg.barrier()` into `(yield ("barrier", line))`, and other such calls likewise."""

    def visit_Call(self, call):
        self.generic_visit(call)
        name = getattr(call.func, "attr", "")
        if not name.startswith(("barrier", "ballot", "shuffle", "atomic")):
            return call
        request = [ast.Constant(name), ast.Constant(call.lineno), *call.args]
        return ast.Yield(ast.Tuple(request, ast.Load()))


class Memory:
    """An array, or a row of one, that tells the machine of each access."""

    def __init__(self, machine, name, array, prefix=()):
        self.machine, self.name, self.array, self.prefix = machine, name, array, prefix

    def place(self, index):
        return self.prefix + (index if isinstance(index, tuple) else (index,))

    def __getitem__(self, index):
        place = self.place(index)
        if len(place) < self.array.ndim:
            return Memory(self.machine, self.name, self.array, place)
        self.machine.note((self.name, place), "load")
        return int(self.array[place])

    def __setitem__(self, index, value):
        self.machine.note((self.name, self.place(index)), "store", value)
        self.array[self.place(index)] = value

    def atomic(self, kind, index, *operands):
        place = self.place(index)
        self.machine.note((self.name, place), "atomic")
        old = int(self.array[place])
        if kind != "cas":
            self.array[place] = COMBINE[kind](old, *operands)
        elif old == operands[0]:
            self.array[place] = operands[1]
        return old


class Machine:
    """Runs the blocks one after another, on the arrays themselves."""

    def __init__(self, source, grid, block, arrays):
        self.grid, self.shape = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        self.accesses, self.shared = defaultdict(set), {}
        self.reads_an_absent_lane = False
        pg = types.SimpleNamespace(
            **dict.fromkeys(["i16", "i32", "i64", "f32", "f64"], int),
            thread_id=lambda axis: _coordinate(self.thread, self.shape, axis),
            block_id=lambda axis: _coordinate(self.block, self.grid, axis),
            block_dim=self.shape.__getitem__,
            grid_dim=self.grid.__getitem__,
            shared=self._shared,
        )
        # A last barrier makes a generator even of a kernel that has none.
        tree = ast.fix_missing_locations(_Pausing().visit(ast.parse(source + "    pg.barrier()")))
        namespace = {"pg": pg}
        exec(compile(tree, "<program>", "exec"), namespace)
        memories = {name: Memory(self, name, array) for name, array in arrays.items()}
        for self.block in range(math.prod(grid)):
            self._run_block([namespace["program"](**memories) for _ in range(math.prod(block))])

    def note(self, place, kind, stored=None):
        self.accesses[place].add(Access(self.block, self.thread, self.barriers, kind, stored))

    def has_a_race(self):
        pairs = (itertools.combinations(each, 2) for each in self.accesses.values())
        return any(a.races_with(b) for a, b in itertools.chain.from_iterable(pairs))

    def _shared(self, size, dtype):
        name = self.block, next(self.allocations[self.thread])
        return self.shared.setdefault(name, Memory(self, name, np.zeros(size, np.int64)))

    def _run_block(self, generators):
        self.barriers, self.allocations = 0, defaultdict(itertools.count)
        replies, waiting = dict.fromkeys(range(len(generators))), {}
        while replies:
            for self.thread, reply in replies.items():
                try:
                    waiting[self.thread] = generators[self.thread].send(reply)
                except StopIteration:
                    waiting.pop(self.thread, None)
            replies = self._atomics(waiting) or self._warp_ops(waiting) or self._barrier(waiting)

    def _atomics(self, waiting):
        replies = {}
        for self.thread, (name, _, *arguments) in waiting.items():
            if name.startswith("atomic"):
                memory, *rest = arguments
                replies[self.thread] = memory.atomic(name.removeprefix("atomic_"), *rest)
        return replies

    def _warp_ops(self, waiting):
        """Finish the warp op that comes first in the source, for the threads that wait at it."""
        lines = [line for name, line, *_ in waiting.values() if name != "barrier"]
        present = {
            t: request for t, request in waiting.items() if request[1] == min(lines, default=0)
        }
        replies = {}
        for thread, (name, _, _, *rest) in present.items():
            lane = thread % 32
            warp = {
                k: present[thread - lane + k][2] for k in range(32) if thread - lane + k in present
            }
            if name == "ballot":
                replies[thread] = sum(1 << k for k, vote in warp.items() if vote)
            else:
                source = SOURCE_LANE[name](lane, *rest)
                self.reads_an_absent_lane |= source not in warp
                replies[thread] = warp.get(source, 0)
        return replies

    def _barrier(self, waiting):
        self.barriers += 1
        return dict.fromkeys(waiting)


def _coordinate(number, shape, axis):
    return number // math.prod(shape[:axis]) % shape[axis]
