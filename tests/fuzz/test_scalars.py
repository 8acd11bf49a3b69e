"""A number argument at the end of a type gives the right answer or an error, and never wraps."""

import random

import numpy as np
import pytest

import playground as pg
from tests.fuzz import kit
from tests.fuzz.numbers_in_python import INTEGERS, NUMPY, Number, cast, promote, python_namespace

ENDS = sorted(
    {int(end) for t in INTEGERS for end in (np.iinfo(NUMPY[t]).min, np.iinfo(NUMPY[t]).max)}
)
VALUES = [end + step for end in ENDS for step in (-1, 0, 1)]
COMPARISONS = [*[f"v {symbol} n" for symbol in "< <= == != > >=".split()], "n < v", "n >= v"]
EXPRESSIONS = [
    *[f"v {symbol} n" for symbol in "+ - * & | ^ < <= == != > >=".split()],
    *[f"n {symbol} v" for symbol in "- < >=".split()],
    "v // n if n != 0 else v",
    "v % n if n != 0 else v",
    "min(v, n)",
    "max(n, v)",
    "min(max(v, n), n)",
    "n if v > 1 else v",
]
LAUNCHES = 12


def fits(value, dtype):
    return cast(dtype, value).value == value


def evaluate(expression, elements, n):
    """The expression's value for each element, as the bits of an i64."""
    results = [eval(expression, python_namespace(0) | {"v": v, "n": n}) for v in elements]
    return [cast("i64", result).value for result in results]


def exactly(expression, elements, n):
    return [eval(expression, {"v": v.value, "n": n}) for v in elements]


@pytest.mark.parametrize("seed", kit.seeds(16))
def test_an_integer_argument_never_wraps(tmp_path, seed):
    rng = random.Random(seed)
    expression, dtype = rng.choice(EXPRESSIONS), rng.choice(INTEGERS)
    other = rng.choice([each for each in INTEGERS if promote(each, dtype)])
    form = rng.choice(["weak", "weak", "annotated", "NumPy scalar"])
    annotation = f": pg.{other}" if form == "annotated" else ""
    source = (
        f"def program(x, out, n{annotation}):\n"
        f"    v = x[pg.global_id()]\n"
        f"    out[pg.global_id()] = {expression}\n"
    )
    print(source, dtype, form, other)
    kernel = pg.kernel(kit.define(source, tmp_path, pg=pg))
    elements = [Number(value, dtype) for value in [*VALUES, 100] if fits(value, dtype)]
    x = np.array([each.value for each in elements], NUMPY[dtype])
    n_dtype = dtype if form == "weak" else other
    choices = [value for value in VALUES if form != "NumPy scalar" or fits(value, other)]
    for n in rng.choices(choices, k=LAUNCHES):
        must_run = may_run = fits(n, n_dtype)
        if must_run:
            expected = evaluate(expression, elements, Number(n, n_dtype))
        else:
            exact = exactly(expression, elements, n)
            expected = [cast("i64", value).value for value in exact]
            if form == "weak" and (fits(n, "i64") or fits(n, "u64")):
                # The bits of an i64 would not show that a result of 64 bits had wrapped.
                may_run = all(fits(value, dtype) for value in exact)
                must_run = may_run and expression in [*COMPARISONS, "v & n", "min(v, n)"]
        argument = NUMPY[other].type(n) if form == "NumPy scalar" else n
        for target in kit.targets(seed):
            out = np.zeros(len(x), np.int64)
            try:
                kernel.on(target)[1, len(x)](x, out, argument)
            except (pg.LaunchError, pg.KernelError) as error:
                assert not must_run and "does not fit" in str(error), f"{target}, n = {n}"
            else:
                assert may_run and out.tolist() == expected, f"{target}, n = {n}"
