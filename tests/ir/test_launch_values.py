"""The host must find the size of a shared buffer that the kernel finds."""

import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground.ir import edit, launch_values
from playground.ir.context import new_context


def filled(size, *arguments):
    """Fill a shared buffer of this size with ones, and add them up."""

    @pg.kernel
    def fill(out, numbers):
        buffer = pg.shared(size(*numbers), pg.u8)
        for k in range(len(buffer)):
            buffer[k] = 1
        out[0] = sum(buffer, pg.i64(0))

    fill.on("sim")[1, 1](out := np.zeros(1, np.int64), arguments)
    return out[0]


@pytest.mark.parametrize(
    ("size", "arguments", "expected"),
    [
        (lambda n: n + 200, [np.uint8(10)], 210),
        (lambda n: pg.u8(n), [np.int8(-1)], 255),
        (lambda a, b: a - b, [np.uint8(1), np.uint8(2)], 255),
        (lambda n: pg.u8(n), [300], 44),
        (lambda n, m: n // m, [9, 2], 4),
        (lambda n: (n * 0x7654321076543211 & 63) + 1, [2**40 + 1], 18),
    ],
)
def test_a_size_wraps_as_in_the_kernel(size, arguments, expected):
    assert filled(size, *arguments) == expected


def test_a_size_that_wraps_below_zero_is_refused():
    with pytest.raises(pg.LaunchError, match="negative size -56"):
        filled(lambda n: pg.i8(n), np.uint8(200))


def test_a_size_that_depends_on_an_overflow_is_refused():
    with pytest.raises(pg.LaunchError, match="shared memory"):
        filled(lambda n: min(n * n, 8), np.int64(2**32 - 1))


def test_a_size_that_divides_by_zero_is_an_error():
    with pytest.raises(pg.KernelError, match="division by zero"):
        filled(lambda n, m: n // m, 8, 0)


def test_a_formula_may_be_deeper_than_pythons_stack():
    ops = "\n".join(f"%v{k + 1} = arith.maxsi %v{k}, %v{k} : i64" for k in range(1500))
    text = f"gpu.module @m {{ gpu.func @k(%v0: i64) kernel {{ {ops}\n gpu.return }} }}"
    with new_context():
        module = ir.Module.parse(text)
        entry = edit.body(edit.kernel_of(module))
        *_, last, end = entry
        with edit.before(end):
            steps = launch_values.formula(launch_values.hoist(last.result, entry))
    assert launch_values.evaluate(steps, [5], (), ()) == 5
