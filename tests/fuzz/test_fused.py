"""Drawn fused functions must give NumPy's dtypes, shapes and values on every target."""

import numpy as np
import pytest

import playground as pg
from tests.fuzz.fused import NAMES, Line, Program, is_float, wide
from tests.fuzz.kit import define, seeds, targets


def check(got, line):
    expected = line.value
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), line.text
    if not is_float(expected):
        np.testing.assert_array_equal(got, expected, line.text)
        return
    with np.errstate(all="ignore"):
        got, expected = wide(got), wide(expected)
        if line.bound is None:
            right = (got == expected) & (np.signbit(got) == np.signbit(expected))
        else:
            near = np.isfinite(expected) & (abs(got - expected) <= line.bound)
            right = (got == expected) | near
    wrong = ~(right | (np.isnan(got) & np.isnan(expected)))
    assert not wrong.any(), f"{line.text} gave {got[wrong][:5]}, not {expected[wrong][:5]}"


def run(program, function):
    arguments = program.arguments()
    if program.refused:
        with pytest.raises(pg.Error, match=r"does not fit|division by zero"):
            function(**arguments)
        return
    for got, line in zip(function(**arguments), program.results, strict=True):
        check(got, line)
    for name, value in arguments.items():
        check(np.asarray(value), Line(name, np.asarray(program.variables[name])))


@pytest.mark.parametrize("seed", seeds(8))
def test_targets_agree_with_numpy(tmp_path, seed):
    program = Program(seed)
    print(program.source, program.arguments())
    function = pg.fuse(define(program.source, tmp_path, **NAMES), fma=False)
    for target in targets(seed):
        run(program, function.on(target))
