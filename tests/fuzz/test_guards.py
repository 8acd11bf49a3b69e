"""A check may be left out only if it cannot fail, whatever casts its guard and its index hold.

Each program has many guarded loads and divisions, whose operands resemble their guards and so tempt
the range analysis. The array lies in the middle of a larger one that holds no zero. A failed check
gives 0, so a check that was wrongly left out shows in the results.
"""

import random

import numpy as np
import pytest

import playground as pg
from tests.fuzz import kit
from tests.fuzz.numbers_in_python import NUMPY, Number, cast, python_namespace

THREADS = 256
ACCESSES = 24
MARGIN = 70_000  # Any index of 16 bits lands in it.
TYPES = ["i8", "u8", "i16", "u16", "i32", "u32", "i64"]  # Any two have a common type.
CORES = ["a", "a", "a", "b", "t", "(a + b)", "(a - t)", "min(a, b)", "abs(a)", "(-a)"]
CASTS = [f"pg.{dtype}({{}})" for dtype in TYPES]


def draw_step(rng):
    """A template that wraps an expression, most often in a cast."""
    if rng.random() < 0.7:
        return rng.choice([*CASTS, *CASTS[:4], "pg.i64(pg.u64({}))"])
    return f"({{}} {rng.choice('+ - * & % // >> <<'.split())} {rng.choice([1, 2, 7])})"


def apply(steps, text):
    for step in steps:
        text = step.format(text)
    return text


def access(rng, column):
    """A guard on one expression, and a use of another that differs from it in at most one step."""
    core = rng.choice([*CASTS[:3], CASTS[0], "{}"]).format(rng.choice(CORES))
    steps = [draw_step(rng) for _ in range(rng.choice([1, 1, 2, 3]))]
    guarded = apply(steps, core)
    if rng.random() < 0.8:
        steps[rng.randrange(len(steps))] = draw_step(rng)
    operand = apply(steps, core)
    if rng.random() < 0.2:
        guard = rng.choice([f"{guarded} != 0", f"{guarded} > 0", guarded])
        return f"if {guard}:", f"    out[t, {column}] = divide(pg.i64(1000), {operand})"
    limit = rng.choice([*["len(x)"] * 4, "len(x) - 1", rng.choice(CASTS).format("len(x)")])
    guards = [
        f"{guarded} < {limit}",
        f"0 <= {guarded} < {limit}",
        f"0 < {guarded} <= {limit}",
        f"not ({guarded} < 0 or {guarded} >= {limit})",
        f"({operand} >= 0) & ({guarded} < {limit})",
        f"0 <= {guarded} <= b and b < {limit}",
        f"{guarded} == {draw_step(rng).format('t')} and t < {limit}",
    ]
    index = operand + rng.choice([*[""] * 6, " + 1", " - 1"])
    return f"if {rng.choice(guards)}:", f"    out[t, {column}] = load(x, {index})"


def draw_source(rng):
    lines = ["def program(first, second, x, out):", "t = pg.global_id()"]
    lines += ["a, b = first[t], second[t]"]
    for column in range(ACCESSES):
        lines += access(rng, column)
    return "\n    ".join([*lines, ""])


def draw_column(rng):
    """A dtype, and values of it that lie near where some narrower type wraps."""
    dtype = rng.choice(TYPES)
    edges = [0, 2**7, 2**8, 2**15, 2**16, 2**31, 2**32, 2**63]
    near = [rng.choice([1, -1]) * rng.choice(edges) + rng.randint(-2, 2) for _ in range(THREADS)]
    return [cast(dtype, value) for value in near]


def load(x, index):
    return x[index]


def divide(a, b):
    return a // b


def evaluate(source, columns, x):
    """The results, and the kind and thread of the failure that must be reported, if any."""
    out, failures = np.full((THREADS, ACCESSES), -1), []

    def checked_load(x, index):
        return x[index.value] if 0 <= index.value < len(x) else "bounds"

    def checked_divide(a, b):
        return (a // b).value if b else "division"

    class Results:
        def __setitem__(self, place, value):
            thread, column = place[0].value, place[1]
            if isinstance(value, str):
                failures.append((column, thread, value))
                value = 0
            out[thread, column] = value

    namespace = python_namespace(None)
    namespace |= {"load": checked_load, "divide": checked_divide}
    namespace["len"] = lambda array: Number(len(array), "i64")
    exec(source, namespace)
    for thread in range(THREADS):
        namespace["pg"].global_id = lambda thread=thread: Number(thread, "i64")
        namespace["program"](*columns, x, Results())
    if not failures:
        return out, None
    _, thread, kind = min(failures)
    return out, (kind, thread)


@pytest.mark.parametrize("seed", kit.seeds(10))
def test_every_check_that_can_fail_is_kept(tmp_path, seed):
    rng = random.Random(seed)
    source, columns = draw_source(rng), [draw_column(rng), draw_column(rng)]
    size = rng.choice([1, 100, 128, 255, 256, 257, 40_000, 65_536])
    print(source, [column[0].dtype for column in columns], size)
    x = np.arange(1, size + 2 * MARGIN)[MARGIN:][:size]
    expected, expected_failure = evaluate(source, columns, x)
    arrays = [np.array([n.value for n in column], NUMPY[column[0].dtype]) for column in columns]
    kernel = pg.kernel(kit.define(source, tmp_path, pg=pg, load=load, divide=divide))
    for target in reversed(kit.targets(seed)):  # A wild load would end the process on cpu.
        out, failure = np.full_like(expected, -1), None
        try:
            kernel.on(target)[1, THREADS](*arrays, x, out)
        except pg.KernelError as error:
            failure = error.kind, error.thread[0]
        np.testing.assert_array_equal(out, expected, target)
        assert failure == expected_failure, target
