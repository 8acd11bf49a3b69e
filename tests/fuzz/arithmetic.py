"""Draws thread kernels of arithmetic, branches, loops and views, and evaluates them in Python."""

import random
from dataclasses import dataclass

import numpy as np

from tests.fuzz.numbers_in_python import INTEGERS, NUMPY, Number, promote, python_namespace

COLUMNS = 6


class Writer:
    """Writes one function. Each variable keeps its dtype, so that Python needs no type joins."""

    def __init__(self, rng, dtypes, helpers):
        self.rng, self.dtypes, self.helpers = rng, dtypes, helpers
        self.counters, self.loops, self.lines = [], 0, []

    def pick(self, options):
        return self.rng.choice(list(options))

    def index(self, size):
        value = self.pick([*self.counters, "i", f"pg.u8({self.pick('abc')})"])
        return self.pick([f"pg.i64({value}) % {size}", str(self.pick(range(-size, size)))])

    def leaf(self):
        k = self.pick(range(3))
        views = [("row", 6), ("row[1:]", 5), ("row[::-2]", 3), ("row[1:5][::3]", 2), ("part", 2)]
        view, size = self.pick(views)
        options = [("abc"[k], self.dtypes[k]), (f"{view}[{self.index(size)}]", self.dtypes[0])]
        options += [(f"pg.i64({name})", "i64") for name in self.counters]
        options += [(f"pg.{self.dtypes[k]}({self.pick([0, 1, 3, 100, -1, 2.5])})", self.dtypes[k])]
        return self.pick(options)

    def expression(self, depth):
        kind = self.pick(["leaf", "binary", "binary", "literal", "other"]) if depth else "leaf"
        if kind == "leaf":
            return self.leaf()
        a, dtype = self.expression(depth - 1)
        b, other = self.expression(depth - 1) if kind != "literal" else (self.pick("12378"), dtype)
        if promote(dtype, other) is None:
            b, other = f"pg.{dtype}({b})", dtype
        joined = promote(dtype, other)
        if kind == "other":
            to = self.pick(NUMPY)
            chosen = f"(pg.{to}({a}) if {self.condition(depth - 1)} else pg.{to}({b}))"
            options = [
                (f"(-{a})", dtype),
                (f"abs({a})", dtype),
                (f"pg.{to}({a})", to),
                (chosen, to),
            ]
            options += [(f"{name}({a}, {b})", joined) for name in ("min", "max")]
            return self.pick(options)
        if joined not in INTEGERS:
            return f"({a} {self.pick(['+', '-', '*', '/', '%'])} {b})", joined
        symbol = self.pick(["+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>"])
        if kind != "literal":
            b = {
                "//": f"({b} | 1)",
                "%": f"({b} | 1)",
                "<<": f"({b} & 71)",
                ">>": f"({b} & 71)",
            }.get(symbol, b)
        return f"({a} {symbol} {b})", joined

    def condition(self, depth):
        kind = self.pick(["compare", "thread", "and", "or", "not"][: 5 if depth else 2])
        if kind == "thread":
            return self.pick([f"i < {self.pick(range(40))}", "i % 3 == 0", "30 >= 2 * i > 5"])
        if kind == "compare":
            a, dtype = self.expression(depth)
            return f"{a} {self.pick(['<', '<=', '==', '!=', '>'])} pg.{dtype}({self.leaf()[0]})"
        a = self.condition(depth - 1)
        return f"(not {a})" if kind == "not" else f"({a} {kind} {self.condition(depth - 1)})"

    def block(self, depth, indent, leave, in_loop):
        for _ in range(self.pick([1, 2, 3])):
            self.statement(depth, indent, leave, in_loop)

    def statement(self, depth, indent, leave, in_loop):
        def write(text):
            self.lines.append("    " * indent + text)

        kinds = ["assign", "assign", "store", "view", *["call"] * bool(self.helpers)]
        kind = self.pick(kinds + ["if", "if", "jump", "for", "while"] * bool(depth))
        k = self.pick(range(3))
        if kind == "assign":
            write(f"{'abc'[k]} = pg.{self.dtypes[k]}({self.expression(2)[0]})")
        elif kind == "store":
            view, size = self.pick([("row", 6), ("part", 2), ("row[::-1]", 6)])
            write(f"{view}[{self.index(size)}] = pg.{self.dtypes[0]}({self.expression(2)[0]})")
        elif kind == "view":
            write(f"part = row[{self.pick(['4:', ':2', '::3', '5:1:-2'])}]")
        elif kind == "call":
            write(f"a, c = {self.pick(self.helpers)}(i, row, a, b, c)")
        elif kind in ("if", "jump"):
            write(f"if {self.condition(1)}:")
            self.block(depth - 1, indent + 1, leave, in_loop)
            if kind == "jump":
                write("    " + self.pick([leave, *["break", "continue"] * 2 * in_loop]))
            if self.pick([False, True]):
                write("else:")
                self.block(depth - 1, indent + 1, leave, in_loop)
        else:
            self.loops += 1
            counter = f"k{self.loops}"
            count = self.pick(["3", "i % 4", f"pg.i64(pg.u8({self.leaf()[0]})) % 5"])
            if kind == "while":
                write(f"{counter} = pg.i64(0)")
                write(f"while {counter} < 4 and {self.condition(0)}:")
                write(f"    {counter} += 1")
            else:
                forms = [f"range({count})", f"range({count}, -2, -2)", "range(i, 40, 16)", "(1, 4)"]
                write(f"for {counter} in {self.pick(forms)}:")
            self.counters.append(counter)
            self.block(depth - 1, indent + 1, leave, True)
            self.counters.pop()


@dataclass(frozen=True)
class Program:
    source: str
    dtypes: list
    seed: int
    block: int

    def __repr__(self):
        return f"\n# {self.dtypes}, seed {self.seed}, blocks of {self.block}\n{self.source}"

    def inputs(self, rows):
        """Half small numbers, and half arbitrary bits."""
        rng, arrays = np.random.default_rng(self.seed), []
        for name in self.dtypes:
            dtype = NUMPY[name]
            small = rng.integers(-9, 10, (rows, COLUMNS)).astype(dtype)
            bits = rng.integers(0, 256, (rows, COLUMNS * dtype.itemsize), np.uint8).view(dtype)
            arrays.append(np.where(rng.random(small.shape) < 0.5, small, bits))
        return arrays

    def evaluate(self, arrays):
        def box(array, dtype):
            values = array.tolist() if dtype in INTEGERS else array.astype(float).tolist()
            return np.array([[Number(v, dtype) for v in row] for row in values], object)

        with np.errstate(all="ignore"):
            boxed = list(map(box, arrays, self.dtypes))
        for thread in range(len(arrays[0])):
            namespace = python_namespace(thread)
            exec(self.source, namespace)
            namespace["program"](*boxed)
        unbox = np.frompyfunc(lambda number: number.value, 1, 1)
        return [unbox(each).tolist() for each in boxed]


def draw(seed):
    rng = random.Random(seed)
    dtypes = rng.choices(list(NUMPY), k=3)
    lines, helpers = [], []
    for number in range(rng.randint(0, 1)):
        writer = Writer(rng, dtypes, [])
        writer.block(1, 1, "return a, c", False)
        lines += [f"def helper{number}(i, row, a, b, c):", "    part = row[2:4]", *writer.lines]
        lines += ["    return -a, c", ""]
        helpers.append(f"helper{number}")
    writer = Writer(rng, dtypes, helpers)
    writer.block(rng.choice([2, 2, 3]), 1, "return", False)
    lines += ["def program(x, y, z):", "    i = pg.global_id()", "    if i >= len(x):"]
    lines += ["        return", "    row, part = x[i], x[i, :2]"]
    lines += ["    a, b, c = x[i, 0], y[i, 0], z[i, 0]", *writer.lines]
    lines += ["    x[i, 0], y[i, 0], z[i, 0] = a, b, c", ""]
    return Program("\n".join(lines), dtypes, seed, rng.choice([32, 13]))
