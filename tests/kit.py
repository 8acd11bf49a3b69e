"""What the tests of the language share."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import playground as pg
from playground import dtypes

EXAMPLES = Path(__file__).parents[1] / "examples"
CHIPS = ("sm_75", "sm_80", "sm_90")
PTX_TARGETS = [f"ptx:{chip}" for chip in CHIPS]
ANY_GPU = pytest.mark.gpu(or_simulated=True)
CUDA = pytest.param("cuda", marks=ANY_GPU)
# The 8-bit floats saturate, and hold few numbers. tests/language/test_fp8.py covers them.
ALL = tuple(dtype for dtype in dtypes.ALL if not dtype.is_fp8)
INTEGERS = [dtype for dtype in ALL if dtype.is_integer]
FLOATS = [dtype for dtype in ALL if dtype.is_float]


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def array(values, dtype=pg.i64):
    return np.array(values, dtype.numpy)


def apply(function, *columns, out=pg.i64, block=32, **options):
    """`function` of each row of the columns, with one thread for each row."""

    @pg.kernel(**options)
    def each_row(result, inputs):
        i = pg.global_id()
        if i < len(result):
            result[i] = function(*[column[i] for column in inputs])

    result = np.zeros(len(columns[0]), out.numpy)
    each_row[pg.cdiv(len(result), block), block](result, tuple(map(np.asarray, columns)))
    return result


def same_as_python(function, values, out=pg.i64):
    """The threads of one warp take different paths, and each must agree with plain Python."""
    values = list(values)
    got, expected = apply(function, array(values), out=out).tolist(), list(map(function, values))
    assert got == expected, f"the kernel gave {got}, and Python {expected}"


def type_of(function, *operands):
    """The dtype of `function` applied to run-time values of these dtypes."""
    found = []

    def note(value):
        found.append(pg.typeof(value).resolved)

    note.__module__ = "playground"  # Runs while tracing, as our own functions do.

    @pg.kernel
    def probe(inputs):
        note(function(*[column[0] for column in inputs]))

    probe.compile(tuple(array([1], dtype) for dtype in operands), target="sm_80")
    return dtypes.BY_NAME[found[-1]]


def line_of(function, text):
    """The number of the line of `function` that has this text in it."""
    lines, first = inspect.getsourcelines(inspect.unwrap(function))
    return first + next(k for k, line in enumerate(lines) if text in line)
