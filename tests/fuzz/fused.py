"""Draws a function for `pg.fuse` and its arguments, and runs it in NumPy a line at a time.

A line is *exact* if IEEE 754 or integer arithmetic fixes every bit of its result. Later lines read
only exact ones, so a rounding error is never amplified. Any other line is returned at once, with a
bound on the error of that one operation.
"""

import operator
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

NAMES = {"np": np, "operator": operator, "bf16": ml_dtypes.bfloat16, "inf": np.inf, "nan": np.nan}
INTEGERS = [f"np.{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["np.bool_", *INTEGERS, *["np.float16", "bf16", "np.float32", "np.float64"] * 2]
SIZES = [0, 1, 1, 2, 2, 3, 3, 5, 5, 8, 8, 17, 40, 131]
INTS = [0, 1, -1, 2, 3, -7, 64, 127, -128, 255, 256, 2**15, 2**31 - 1, 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, 0.5, -2.5, 0.1, 1e-7, 65520.0, 1e9 + 1, 1e39, np.inf, -np.inf, np.nan]
OPERATORS = "+ - * / // % & | ^ << >> < <= > >= == !=".split()
EXACT = (
    "sqrt floor ceil trunc rint fabs square isnan isinf isfinite sign conjugate logical_not".split()
)
EXACT_PAIRS = "heaviside logical_and logical_or logical_xor gcd lcm".split()
INEXACT = "exp exp2 expm1 log log2 log10 log1p tanh sin cos arctan arcsinh cbrt deg2rad".split()
LINES = 6
ULPS = 8  # How far our maths functions and NumPy's may differ. Each is within 4 of the truth.


class UnsuitableError(Exception):
    """The line that was drawn has no one right answer, so another is drawn."""


@dataclass
class Line:
    text: str
    value: object = None
    bound: object = None  # None if it is exact.


def is_float(x):
    return np.asarray(x).dtype.kind not in "biu"


def wide(x):
    return np.asarray(x).astype(np.float64)


def ulp(x):
    """At least the gap between each element and the next float."""
    facts = ml_dtypes.finfo(x.dtype)
    return abs(wide(x)) * float(facts.eps) + float(facts.smallest_subnormal)


def sum_error(size, count, dtype):
    """The most that `count` terms, whose magnitudes add up to `size`, lose in any order of sum."""
    if np.any(size[np.isfinite(size)] > float(ml_dtypes.finfo(dtype).max) / 2):
        raise UnsuitableError  # Whether it overflows depends on the order.
    facts = np.finfo(np.promote_types(dtype, np.float32))
    return (count + 2) * (float(facts.eps) * size + float(facts.smallest_subnormal))


def sums_exactly(size, dtype, *terms):
    """Whether the terms are whole, and so small that no partial sum is rounded."""
    whole = all(np.all(wide(each) % 1 == 0) for each in terms)
    return whole and np.all(size <= 2 ** ml_dtypes.finfo(dtype).nmant)


class Program:
    """`source` defines `program`. `results` has a line for each value that it returns.

    If `refused`, NumPy raises at the last line, or it divides an integer by zero.
    """

    def __init__(self, seed):
        self.seed = seed
        self.variables = self.arguments()
        header = f"def program({', '.join(self.variables)}):"
        self.readable, self.unread, self.lines = ["x0", "x1", "x2"], set(), {}
        self.refused = False
        with np.errstate(all="ignore"):
            while len(self.lines) < LINES and not self.refused:
                self.add_line()
        returned = sorted(self.unread)
        self.results = [self.lines[name] for name in returned]
        body = [f"{name} = {line.text}" for name, line in self.lines.items()]
        self.source = "\n    ".join([header, *body, f"return [{', '.join(returned)}]\n"])

    def arguments(self):
        """A new copy of the arguments. After the program, they must equal its `variables`."""
        self.random = random.Random(self.seed)
        self.sizes = self.random.choices(SIZES, k=3)
        arrays = {f"x{k}": self.array() for k in range(3)}
        numbers = {"n": self.random.choice(INTS), "a": self.random.choice(FLOATS)}
        return arrays | numbers | {"s": self.elements(1, self.dtype())[0]}

    def dtype(self):
        return eval(self.random.choice(DTYPES), NAMES)

    def elements(self, count, dtype):
        """Small whole numbers, or a mixture of ordinary values and the dtype's extremes."""
        choose = self.random
        if choose.random() < 0.4 or dtype is np.bool_:
            pool = choose.choice([range(-3, 4), range(1, 6), range(-5, 0), range(2)])
            return np.array(choose.choices(pool, k=count), np.int64).astype(dtype)
        if is_float(dtype(0)):
            pool = [choose.gauss(0, 10) for _ in range(40)] + choose.choice([[], FLOATS])
            with np.errstate(all="ignore"):
                return np.array(choose.choices(pool, k=count)).astype(dtype)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, low + 1, high, high - 1, 1, 7, *(choose.randint(low, high) for _ in range(9))]
        return np.array(choose.choices(pool, k=count), dtype)

    def array(self):
        m, n, k = self.sizes
        shapes = [(m, n)] * 4 + [(n, k), (n, m), (n,), (n,), (m, 1), (1, n), (2, m, n), ()]
        shape = self.random.choice(shapes)
        x = self.elements(2 * int(np.prod(shape)), self.dtype())
        layout = self.random.choice(["rows", "rows", "columns", "backwards"])
        x = x[::-2] if layout == "backwards" else x[: x.size // 2]
        return x.reshape(shape, order="F" if layout == "columns" else "C")

    def add_line(self):
        kinds = [self.operator] * 6 + [self.reduction, self.matmul] * 3 + [self.view, self.cast] * 2
        kinds += [self.function, self.power, self.choice, self.clip, self.rounding, self.full]
        kinds += [self.in_place] * 2
        self.read, name = [], f"v{len(self.lines)}"
        try:
            line = self.random.choice(kinds)()
        except (UnsuitableError, TypeError, ValueError, IndexError, OverflowError):
            return
        if np.size(line.value) > 50_000 or np.ndim(line.value) > 4:
            return
        self.lines[name], self.variables[name] = line, line.value
        self.unread = self.unread - set(self.read) | {name}
        if line.bound is None:
            self.readable.append(name)

    def evaluate(self, text):
        return eval(text, NAMES, self.variables)

    def exact(self, text):
        return Line(text, self.evaluate(text))

    def without_negative_zero(self, text):
        """NumPy does not say which zero a maximum gives, and adding 0 makes it the positive one."""
        return self.exact(f"{text} + 0" if is_float(self.evaluate(text)) else text)

    def within_ulps(self, text):
        value = self.evaluate(text)
        return Line(text, value, ULPS * ulp(value) if is_float(value) else None)

    def refusal(self, text):
        if self.random.random() < 0.9:
            raise UnsuitableError
        self.refused = True
        return Line(text)

    def variable(self):
        recent = self.readable[-2:]
        self.read.append(self.random.choice(self.readable + recent * 2))
        return self.read[-1]

    def number(self):
        """A literal, a number argument, or a NumPy scalar."""
        literal = f"({self.random.choice(INTS + FLOATS)})"
        scalar = f"{self.random.choice(DTYPES)}({self.random.randint(0, 9)})"
        return self.random.choice([literal, literal, "n", "a", "s", scalar, "True"])

    def operand(self):
        return self.variable() if self.random.random() < 0.6 else self.number()

    def pair(self):
        return self.random.sample([self.variable(), self.operand()], 2)

    def operator(self):
        (a, b), op = self.pair(), self.random.choice(OPERATORS)
        text, right = f"{a} {op} {b}", self.evaluate(b)
        try:
            line = self.exact(text)
        except OverflowError:
            if op not in "+ - * // % & | ^".split():
                raise
            return self.refusal(text)
        if op in ("<<", ">>") and np.any(np.less(right, 0)):
            raise UnsuitableError
        if op in ("//", "%") and not is_float(line.value) and not np.all(right):
            if not np.size(line.value):
                raise UnsuitableError
            return self.refusal(text)
        return line

    def in_place(self):
        """It may change an argument, or a line that was drawn earlier, through a view."""
        x, y = self.variable(), self.operand()
        name = self.random.choice("iadd isub imul itruediv iand ixor".split())
        if any("reshape" in line.text for line in self.lines.values()):
            raise UnsuitableError  # Whether a reshape sees the change depends on the layout.
        if NAMES["bf16"] in (self.evaluate(x).dtype, np.asarray(self.evaluate(y)).dtype):
            raise UnsuitableError  # `ml_dtypes` has casting rules of its own.
        return self.exact(f"operator.{name}({x}, {y})")

    def function(self):
        choose, x = self.random.choice, self.variable()
        if self.random.random() < 0.2:
            return self.exact(f"np.{choose(EXACT_PAIRS)}({x}, {self.variable()})")
        if self.random.random() < 0.4:
            name = choose(INEXACT)
            if name.startswith("exp") and self.evaluate(x).dtype in (np.int8, np.uint8):
                value = self.evaluate(f"np.{name}({x}, dtype=np.float32)")  # NumPy's is in f16.
                return Line(f"np.{name}({x})", value, ULPS * ulp(value))
            return self.within_ulps(f"np.{name}({x})")
        return self.exact(choose([f"np.{choose(EXACT)}({x})", f"{choose(['-', '~', 'abs'])}({x})"]))

    def power(self):
        x = self.variable()
        y = self.random.choice([self.operand(), "2", "3", "-1", "0.5", "0"])
        if y != "0.5" and np.any(wide(self.evaluate(y)) == 0.5):
            raise UnsuitableError  # Whether NumPy takes it for a square root depends on its shape.
        line = self.within_ulps(f"{x} ** {y}" if y == "0.5" else f"np.power({x}, {y})")
        if not is_float(line.value) and np.any(wide(self.evaluate(y)) < 0):
            raise UnsuitableError  # NumPy refuses it, unless the array is empty.
        return line

    def choice(self):
        a, b = self.pair()
        if self.random.random() < 0.5:
            name = self.random.choice(["maximum", "minimum", "fmax", "fmin"])
            return self.without_negative_zero(f"np.{name}({a}, {b})")
        a = self.random.choice([a, self.number()])
        self.evaluate(f"np.add({a}, {b})")  # np.where alone wraps an int that does not fit.
        self.read = [name for name in self.read if name in (a, b)]
        return self.exact(self.keeping_bf16(f"np.where({self.variable()}, {a}, {b})", a, b))

    def keeping_bf16(self, text, *operands):
        """Some of NumPy's functions give f32 for bf16, where a fused function keeps bf16."""
        given = [self.evaluate(each) for each in operands if each != "None"]
        strong = [each for each in given if type(each) not in (int, float)]
        return f"{text}.astype(bf16)" if np.result_type(bool, *strong) == NAMES["bf16"] else text

    def clip(self):
        x, limits = self.variable(), [self.operand(), self.operand(), "None"]
        low, high = self.random.sample(limits, 2)
        self.read = [name for name in self.read if name in (x, low, high)]
        text = self.keeping_bf16(f"np.clip({x}, {low}, {high})", x, low, high)
        return self.without_negative_zero(text)

    def require_in_range(self, value, dtype):
        """A cast from a float to an integer is undefined outside the integer's range."""
        if is_float(value) and np.dtype(dtype).kind in "iu":
            limits = np.iinfo(dtype)
            if not np.all((wide(value) >= limits.min) & (wide(value) < limits.max)):
                raise UnsuitableError

    def rounding(self):
        x, decimals = self.variable(), self.random.randint(-2, 2)
        value = self.evaluate(x)
        self.require_in_range(wide(value).round(decimals), value.dtype)
        return self.exact(f"{x}.round({decimals})")

    def cast(self):
        x, dtype = self.variable(), self.random.choice([*DTYPES, "float", "int", "bool", "'f4'"])
        self.require_in_range(self.evaluate(x), self.evaluate(dtype))
        line = self.exact(f"{x}.astype({dtype})")
        if dtype == "bf16" and self.evaluate(x).dtype.itemsize >= 4:
            line.bound = ulp(line.value)  # `ml_dtypes` rounds twice, by way of f32.
        return line

    def full(self):
        x, fill = self.variable(), self.number()
        self.require_in_range(self.evaluate(fill), self.evaluate(x).dtype)
        return self.exact(f"np.full_like({x}, {fill})")

    def view(self):
        choose, x = self.random.choice, self.variable()
        if not self.evaluate(x).ndim:
            return self.exact(f"{x}[None]")
        ends = ["", "", "0", "1", "-1", "-3", "4", "200", "-200"]

        def index():
            piece = f"{choose(ends)}:{choose(ends)}:{choose(['', '', '-1', '2', '-3'])}"
            return choose([piece, piece, ":", "None", "...", "0", "-1"])

        forms = [
            ".T",
            ".swapaxes(0, -1)",
            ".reshape(-1)",
            ".flatten()",
            ".reshape(2, -1)",
            f".reshape({x}.shape[::-1])",
        ]
        return self.exact(x + choose([*forms, f"[{index()}]", *[f"[{index()}, {index()}]"] * 3]))

    def reduction(self):
        choose, x = self.random.choice, self.variable()
        name = choose("sum sum mean var std max min argmax any all".split())
        axis, keepdims = choose([None, 0, -1, -1, 1, (0, -1), ()]), choose([False, True])
        terms, options = self.evaluate(x), {"axis": axis, "keepdims": keepdims}
        if not terms.ndim and axis is not None:
            raise UnsuitableError
        text = f"{x}.{name}({axis}, keepdims={keepdims})"
        if name in ("max", "min", "argmax", "any", "all"):
            return self.without_negative_zero(text)
        count = np.ones(terms.shape).sum(**options)
        if name != "sum" and not (terms.size and np.all(count)):
            raise UnsuitableError  # NumPy warns.
        value = self.evaluate(text)
        size = np.asarray(abs(wide(terms)).sum(**options))
        if not is_float(value) or (name == "sum" and sums_exactly(size, value.dtype, terms)):
            return self.without_negative_zero(text)
        # NumPy may add halves as halves, so the reference is its answer in f64.
        truth = np.asarray(getattr(wide(terms), name)(**options))
        bound = sum_error(size, count, value.dtype) / (1 if name == "sum" else count)
        if name in ("var", "std"):  # An error in the mean adds its square to the variance.
            variance = wide(terms).var(**options)
            bound = bound**2 + sum_error(np.asarray(variance * count), count, value.dtype)
            bound = np.sqrt(variance + 2 * bound) - truth if name == "std" else bound
        rounded = truth.astype(value.dtype)
        return Line(text, rounded, bound + 2 * ulp(rounded))

    def matmul(self):
        a, b = self.variable(), self.variable() + self.random.choice(["", ".T"])
        text = self.keeping_bf16(f"({a} @ {b})", a, b)
        value, left, right = self.evaluate(text), wide(self.evaluate(a)), wide(self.evaluate(b))
        if value.dtype.kind in "iu" and value.itemsize < 4:  # NumPy's product would wrap.
            return Line(text, self.evaluate(f"np.matmul({a}, {b}, dtype=np.int32)"))
        size = np.asarray(abs(left) @ abs(right))
        if not is_float(value) or sums_exactly(size, value.dtype, left, right):
            return self.without_negative_zero(text)
        bound = sum_error(size, left.shape[-1], value.dtype)
        rounded = np.asarray(left @ right).astype(value.dtype)
        return Line(text, rounded, bound + 2 * ulp(rounded))
