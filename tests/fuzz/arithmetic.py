"""Draws small kernels, and evaluates them in plain Python by the rules of docs/language.md.

The same source text runs both ways. In Python its arrays hold `Number`s, which wrap, round and
promote; nothing here uses the compiler's own tables for that.
"""

import math
import operator
import types
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

NUMPY = {f"{k}{bits}": np.dtype(f"{k}{bits // 8}") for k in "iu" for bits in (8, 16, 32, 64)}
INTEGERS = list(NUMPY)
NUMPY |= {f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)}
NUMPY |= {"bf16": np.dtype(ml_dtypes.bfloat16)}
COLUMNS = 6


def promote(a, b):
    if a == b:
        return a
    if (a in INTEGERS) != (b in INTEGERS):
        return b if a in INTEGERS else a
    if "bf16" in (a, b):
        return "f64" if "f64" in (a, b) else "f32"
    result = np.promote_types(NUMPY[a], NUMPY[b])
    mixed = a in INTEGERS and result.kind == "f"
    return None if mixed else next(name for name in NUMPY if NUMPY[name] == result)


def convert(value, dtype):
    if dtype in INTEGERS:
        info = np.iinfo(NUMPY[dtype])
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))
        return (value - info.min) % 2**info.bits + info.min
    if isinstance(value, int):  # Integers reach a half by way of f32.
        exact = np.array(value, np.int64 if value < 0 else np.uint64)
        value = float(exact.astype(np.float64 if dtype == "f64" else np.float32))
    if dtype == "bf16" and math.isfinite(value) and abs(value) < 1e39:
        step = 2.0 ** (max(math.frexp(value)[1], -125) - 8)
        value = math.copysign(round(value / step) * step, value)
    with np.errstate(all="ignore"):
        return float(NUMPY[dtype].type(value))


@dataclass(frozen=True, eq=False)
class Number:
    value: float
    dtype: str

    def __bool__(self):
        return bool(self.value)

    def __index__(self):
        return self.value

    def __neg__(self):
        return cast(self.dtype, -self.value)

    def __abs__(self):
        return cast(self.dtype, abs(self.value))


def cast(dtype, value):
    return Number(convert(getattr(value, "value", value), dtype), dtype)


def _binary(function, compares=False):
    def apply(a, b):
        dtype = promote(a.dtype, getattr(b, "dtype", a.dtype))
        x, y = cast(dtype, a).value, cast(dtype, b).value
        if compares:
            return function(x, y)
        if dtype in INTEGERS:
            return cast(dtype, function(x, y))
        wide = np.float64 if dtype == "f64" else np.float32
        with np.errstate(all="ignore"):
            return cast(dtype, float(function(wide(x), wide(y))))

    return apply


for _name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, f"__{_name}__")))
for _name in "lt le gt ge eq ne".split():
    setattr(Number, f"__{_name}__", _binary(getattr(operator, _name), compares=True))


def _extreme(pick):
    return _binary(lambda a, b: a if a != a else b if b != b else pick(a, b, key=_signed_zero))


def _signed_zero(value):
    return value, math.copysign(1, value)


def python_namespace(thread):
    pg = types.SimpleNamespace(**{name: lambda v, name=name: cast(name, v) for name in NUMPY})
    pg.global_id = lambda: thread
    return {"pg": pg, "min": _extreme(min), "max": _extreme(max)}


class Writer:
    """Writes one function. Each variable keeps its dtype, so that Python needs no type joins."""

    def __init__(self, draw, dtypes, helpers):
        self.draw, self.dtypes, self.helpers = draw, dtypes, helpers
        self.counters, self.loops, self.lines = [], 0, []

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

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


@st.composite
def programs(draw):
    dtypes = draw(st.lists(st.sampled_from(list(NUMPY)), min_size=3, max_size=3))
    lines, helpers = [], []
    for number in range(draw(st.integers(0, 1))):
        writer = Writer(draw, dtypes, [])
        writer.block(2, 1, "return a, c", False)
        lines += [f"def helper{number}(i, row, a, b, c):", "    part = row[2:4]", *writer.lines]
        lines += ["    return -a, c", ""]
        helpers.append(f"helper{number}")
    writer = Writer(draw, dtypes, helpers)
    writer.block(3, 1, "return", False)
    lines += ["def program(x, y, z):", "    i = pg.global_id()", "    if i >= len(x):"]
    lines += ["        return", "    row, part = x[i], x[i, :2]"]
    lines += ["    a, b, c = x[i, 0], y[i, 0], z[i, 0]", *writer.lines]
    lines += ["    x[i, 0], y[i, 0], z[i, 0] = a, b, c", ""]
    block = draw(st.sampled_from([32, 13]))
    return Program("\n".join(lines), dtypes, draw(st.integers(0, 999)), block)
