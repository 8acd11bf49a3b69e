"""Draws kernels whose threads work together, through barriers, shuffles, shared memory and atomics.

A kernel is right, unless one mistake is planted in it. Every value flows into `a` or `b`, which the
thread stores at its end, so no optimiser can remove a mistake.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

PRIME = 1009  # Values stay below it, so they fit every dtype that shared memory is given.
BLOCKS = [(32,), (64,), (96,), (20,), (40,), (1,), (8, 4), (5, 7), (16, 2, 2), (3, 5, 6), (288,)]
GRIDS = [(1,), (2,), (7,), (3, 2), (2, 3, 2), (40,), (300,)]
MOST_THREADS = 1500
ATOMICS = ["add", "min", "max", "and", "or", "xor"]
MISTAKES = ["no barrier", "no atomic", "flag", "absent lane"]
# How to take a lock, and how to give it back.
LOCKS = [
    (["while pg.atomic_cas(L, 0, 0, 1) != 0:", "    pass"], "pg.atomic_exchange(L, 0, 0)"),
    (["while pg.atomic_exchange(L, 0, 1) != 0:", "    pass"], "pg.atomic_exchange(L, 0, 0)"),
    (["while pg.atomic_or(L, 0, 1) != 0:", "    pass"], "pg.atomic_and(L, 0, 0)"),
    (
        ["turn = pg.atomic_add(L, 0, 1)", "while pg.atomic_add(L, 1, 0) != turn:", "    pass"],
        "pg.atomic_add(L, 1, 1)",
    ),
]


@dataclass(frozen=True)
class Program:
    source: str
    grid: tuple
    block: tuple
    mistake: str | None
    seed: int

    def inputs(self):
        blocks, threads = math.prod(self.grid), math.prod(self.block)
        return {
            "x": np.random.default_rng(self.seed).integers(0, PRIME, (blocks, threads, 2)),
            "scratch": np.zeros((blocks, threads), np.int64),
            "totals": np.full((len(ATOMICS) + 1, 4), 500, np.int32),
            "locks": np.zeros((len(LOCKS), 3), np.int32),
            "flag": np.zeros(blocks, np.int32),
        }


class Writer:
    """Writes the statements that all of a block's running threads reach."""

    def __init__(self, rng, threads, mistake):
        self.rng, self.running, self.mistake = rng, threads, mistake
        self.lines, self.depth = [], 1

    def write(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    def mix(self, value):
        name = self.rng.choice("ab")
        return f"{name} = ({name} * 3 + pg.i64({value})) % {PRIME}"

    def some_threads(self):
        k = self.rng.randrange(self.running)
        return self.rng.choice([f"t <= {k}", f"t == {k}", "t % 3 == 1", "a < b", "b % 4 == 0"])

    def neighbour(self):
        n = self.running
        return self.rng.choice([f"{n - 1} - t", f"(t + 1) % {n}", "t // 2", f"a % {n}", "0"])

    def arithmetic(self):
        if self.rng.random() < 0.5:
            self.write(f"if {self.some_threads()}:", f"    {self.mix('t + block')}")
        else:
            self.write("for k in range(a % 3):", f"    {self.mix('k')}")

    def exchange(self):
        memory = self.rng.choice(["s", "s", "r", "scratch[block]"])
        self.write(f"{memory}[t] = {self.rng.choice('ab')}", "pg.barrier()")
        self.write(self.mix(f"{memory}[{self.neighbour()}]"), "pg.barrier()")

    def tree(self):
        n = self.running
        self.write("s[t] = a", "pg.barrier()", f"for level in range({(n - 1).bit_length()}):")
        self.write(f"    if t % (2 << level) == 0 and t + (1 << level) < {n}:")
        self.write(f"        s[t] = (pg.i64(s[t]) + pg.i64(s[t + (1 << level)])) % {PRIME}")
        self.write("    pg.barrier()", self.mix("s[0]"), "pg.barrier()")

    def histogram(self):
        self.write("bins[t] = 0", "pg.barrier()")
        self.write(f"pg.atomic_add(bins, {self.neighbour()}, pg.i32(b))", "pg.barrier()")
        self.write(self.mix("bins[t]"), "pg.barrier()")

    def shuffle(self):
        function = self.rng.choice(["shuffle", "shuffle_up", "shuffle_down", "shuffle_xor"])
        dtype = self.rng.choice(["i16", "i32", "i64", "f32", "f64"])
        lane = self.rng.choice(["1", "5", "16", "b % 32"])
        value = self.rng.choice(
            [f"pg.{function}(pg.{dtype}(a), {lane})"] * 3 + ["pg.ballot(a < b)"]
        )
        whole_warps = f"t < {self.running // 32 * 32}"
        condition = self.rng.choice([whole_warps, f"{whole_warps} and t // 32 % 2 == block % 2"])
        self.write(f"if {condition}:", f"    {self.mix(value)}")

    def atomic(self):
        row = self.rng.randrange(len(ATOMICS))
        self.write(f"if {self.some_threads()}:")
        self.write(f"    pg.atomic_{ATOMICS[row]}(totals, ({row}, b % 4), pg.i32(a))")

    def retry(self):
        """An addition made of compare and swap."""
        self.write("if t % 16 == 1 and block < 3:", "    seen = pg.i32(0)")
        self.write(
            f"    while (old := pg.atomic_cas(totals[{len(ATOMICS)}], 0, seen, seen + 7)) != seen:"
        )
        self.write("        seen = old")

    def lock(self):
        row = self.rng.randrange(len(LOCKS))
        acquire, release = LOCKS[row]
        body = [f"L = locks[{row}]", *acquire, "L[2] = L[2] + pg.i32(a)", release]
        self.write(f"if block < 3 and {self.rng.choice(['t < 5', 't % 15 == 0'])}:")
        self.write(*["    " + line for line in body])

    def same_bits(self):
        self.write(f"if {self.some_threads()}:", "    flag[block] = 1", "pg.barrier()")
        self.write(self.mix("flag[block]"), "pg.barrier()")

    def nest(self):
        headers = ["for _ in range(2):", "for _ in range(block % 3):", "if block % 2 == 0:"]
        self.write(self.rng.choice(headers))
        self.depth += 1
        self.statements(2)
        self.depth -= 1

    def leave(self):
        """The last threads of the block return, and the others go on without them."""
        self.running = self.rng.randint(1, self.running)
        self.write(
            f"if t >= {self.running}:", "    x[block, t, 0], x[block, t, 1] = a, b", "    return"
        )

    def statements(self, count):
        kinds = [self.arithmetic, self.exchange, self.exchange, self.tree, self.histogram]
        kinds += [self.shuffle, self.shuffle, self.atomic, self.same_bits]
        if self.mistake is None:
            # These order memory in ways that the model's search for races does not follow.
            kinds += [self.retry, self.lock]
        if self.depth == 1:
            kinds += [self.nest, self.nest, self.leave]
        for _ in range(count):
            self.rng.choice(kinds)()

    def plant(self):
        """Write the mistake. By luck it may be harmless, which the model will tell."""
        rng = self.rng
        if self.mistake == "no barrier":
            start = len(self.lines)
            rng.choice([self.exchange, self.tree, self.histogram, self.same_bits])()
            self.exchange()
            barriers = [k for k in range(start, len(self.lines)) if "barrier" in self.lines[k]]
            del self.lines[rng.choice(barriers)]
        elif self.mistake == "no atomic":
            self.write(f"if {self.some_threads()}:", f"    totals[{len(ATOMICS)}, 1] += pg.i32(a)")
            self.write(
                f"if {self.some_threads()}:", f"    pg.atomic_add(totals, ({len(ATOMICS)}, 1), 1)"
            )
        elif self.mistake == "flag":
            accesses = [*["flag[block] = 1"] * 3, "flag[block] = 2", self.mix("flag[block]")]
            pair = rng.choices(range(self.running), k=2)
            for _ in range(rng.randint(2, 5)):
                self.write(f"if t == {rng.choice(pair)}:", f"    {rng.choice(accesses)}")
                if rng.random() < 0.2:
                    self.write("pg.barrier()")
        elif self.mistake == "absent lane":
            self.write(f"if {rng.choice(['True', 't % 4 != 3'])}:")
            self.write(f"    {self.mix(f'pg.shuffle_xor(a, {rng.choice([1, 2, 16])})')}")


def draw(seed):
    rng = random.Random(seed)
    block = rng.choice(BLOCKS)
    threads = math.prod(block)
    grid = rng.choice([each for each in GRIDS if math.prod(each) * threads <= MOST_THREADS])
    writer = Writer(rng, threads, rng.choice([*MISTAKES, *[None] * len(MISTAKES)]))
    for name, position, size in (
        ("t", "thread_id", "block_dim"),
        ("block", "block_id", "grid_dim"),
    ):
        rows = f"pg.{position}(1) + pg.{size}(1) * pg.{position}(2)"
        writer.write(f"{name} = pg.{position}(0) + pg.{size}(0) * ({rows})")
    for name in ("s", "r"):
        dtype = rng.choice(["i16", "i32", "i64", "f32"])
        writer.write(f"{name} = pg.shared({threads}, pg.{dtype})")
    writer.write(f"bins = pg.shared({threads}, pg.i32)", "a, b = x[block, t, 0], x[block, t, 1]")
    if writer.mistake == "no barrier":  # So that the mistake is a race, and not a read of nothing.
        writer.write("s[t], r[t], bins[t] = -1, -1, -1", "pg.barrier()")
    writer.statements(rng.randint(1, 3))
    writer.plant()
    writer.statements(rng.randint(1, 3))
    writer.write("x[block, t, 0], x[block, t, 1] = a, b")
    source = "\n".join(["def program(x, scratch, totals, locks, flag):", *writer.lines, ""])
    return Program(source, grid, block, writer.mistake, seed)
