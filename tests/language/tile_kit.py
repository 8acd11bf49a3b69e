"""Runs one function of tiles in a kernel, and again on NumPy's arrays."""

import numpy as np
import pytest

import playground as pg

RNG = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RNG.integers(-99, 100, shape).astype(dtype)


def run(function, inputs, outputs, **options):
    """Store each result of `function(pg, *tiles)` in its output, which has its shape and dtype."""

    @pg.tile_kernel(**options)
    def apply(arrays, outs, shapes: pg.Const, out_shapes: pg.Const):
        tiles = [pg.load(x, (0,) * x.ndim, each) for x, each in zip(arrays, shapes, strict=True)]
        for out, shape, result in zip(outs, out_shapes, function(pg, *tiles), strict=True):
            assert result.dtype == out.dtype
            if shape:
                assert result.shape == shape
                pg.store(out, (0,) * out.ndim, result)
            else:
                out[()] = result

    shapes = [tuple(x.shape for x in arrays) for arrays in (inputs, outputs)]
    apply[1](tuple(inputs), tuple(outputs), *shapes)


def check(function, *inputs, expected=None, **options):
    """The kernel must give `expected`, which by default is `function(np, *inputs)`."""
    expected = function(np, *inputs) if expected is None else expected
    outputs = [np.zeros(np.shape(each), each.dtype) for each in expected]
    run(function, inputs, outputs, **options)
    for number, (got, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if got.dtype in (pg.bf16.numpy, pg.f8e5m2.numpy):  # NumPy's test does not know their NaNs.
            got, wanted = got.astype(np.float32), wanted.astype(np.float32)
        np.testing.assert_array_equal(got, wanted, f"result {number}")


def refusal(mistake):
    """The error for a function of a (4, 8) tile, which must point to that function's line."""

    @pg.tile_kernel
    def apply(x):
        mistake(pg.load(x, (0, 0), (4, 8)))

    with pytest.raises(pg.CompileError) as caught:
        apply.compile(whole(4, 8), target="cpu")
    assert mistake.__name__ in [quote.function for quote in caught.value.quotes]
    return f"{caught.value.message} {caught.value.fix}"  # Without the quoted line of the test.


def ptx_of(function, shape, **options):
    """The PTX of a kernel that stores `function` of one tile. It must assemble."""

    @pg.tile_kernel(**options)
    def apply(x, out):
        pg.store(out, (0, 0), function(pg.load(x, (0, 0), shape)))

    compiled = apply.compile(whole(*shape), whole(*shape), target="sm_80")
    assert compiled.resources.registers
    return compiled.stage("ptx").text
