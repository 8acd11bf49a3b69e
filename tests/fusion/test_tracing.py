"""When a function is traced again, and how its mistakes are reported. Little here is compiled."""

import math
import types
from typing import TypeVar

import numpy as np
import pytest

import playground as pg
from tests.fusion.helpers import K, M, N, Traced, assert_close, normal, quoted

X = normal(4, 6)
SCALE = 2.0
SETTINGS = types.SimpleNamespace(shift=1.0, unused=0)


def shifted(x):
    return x + SETTINGS.shift


def test_a_changed_global_attribute_or_cell_traces_again(monkeypatch):
    factors = [3.0]

    @pg.fuse
    def scaled(x):
        return shifted(x) * SCALE * factors[0]

    first = Traced(scaled, X).program
    monkeypatch.setattr(SETTINGS, "unused", 1)
    assert Traced(scaled, normal(9, 1)).program is first
    for change, constant in [
        (lambda: monkeypatch.setitem(globals(), "SCALE", 5.0), "5.0"),
        (lambda: monkeypatch.setattr(SETTINGS, "shift", 6.0), "6.0"),
        (lambda: factors.insert(0, 7.0), "7.0"),
        (lambda: monkeypatch.setitem(globals(), "shifted", lambda x: x - 8.0), "8.0"),
    ]:
        change()
        assert f"dense<{constant}" in Traced(scaled, X).kernels[0]


def test_a_method_reads_its_own_arrays_as_they_are_now():
    class Model:
        weight = normal(6)

        @pg.fuse
        def forward(self, x):
            return x * (self.weight * 2)

    model = Model()
    for _ in range(2):
        assert_close(model.forward(X), X * model.weight * 2)
        model.weight += 1


def test_ops_on_captured_arrays_run_even_when_only_compiling():
    weight = normal(6, 4)
    shift = pg.fuse(lambda x: x + pg.ops.transpose(weight))
    shift.compile(X)
    assert_close(shift(X), X + weight.T)


def test_python_may_branch_on_numbers_and_sizes():
    @pg.fuse
    def choose(x, terms, axis):
        for _ in range(terms):
            x = pg.sin(x)
        return x.sum(axis) / math.sqrt(x.shape[1]) if x.shape[0] > 2 else x / x.size

    first = Traced(choose, X, 2, 0)
    assert first.kernels[0].count("math.sin") == 2 and first.result.shape == (6,)
    assert Traced(choose, normal(9, 6), 2, 0).program is first.program
    assert Traced(choose, X, 3, 1).result.shape == (4,)
    assert Traced(choose, normal(9, 7), 2, 0).program is not first.program
    assert Traced(choose, normal(2, 6), 2, 0).result.shape == (2, 6)


def test_a_dim_is_a_number_in_the_body():
    @pg.fuse
    def scaled(x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, 2 * N]):
        return (x + y[N:]) * N**-0.5 + pg.sqrt(N) * (1 / N)

    for n in (4, 9):
        x, y = normal(n), normal(2 * n)
        assert_close(scaled(x, y), (x + y[n:] + 1) / math.sqrt(n))
    assert sum(map(len, scaled._programs.values())) == 1
    with pytest.raises(pg.LaunchError, match=r"size 9 on axis 0, but .* 2 \* N, which is 18"):
        scaled(x, x)


def test_an_axis_of_one_is_stretched_only_if_it_has_no_name():
    def named(x: pg.GlobalTensor[pg.f32, M, N], y: pg.GlobalTensor[pg.f32, M, N]):
        return x + y

    add = pg.fuse(lambda x, y: x + y)
    for first, second in [((1, 1), (1, 1)), ((4, 1), (1, 6)), ((4, 6), (4, 6)), ((1, 6), (4, 6))]:
        shape = Traced(add, normal(*first), normal(*second)).result.shape
        assert shape == np.broadcast_shapes(first, second)
    assert Traced(lambda x, y: x.reshape(-1) + y, X[:1, :1], X).result.shape == X.shape
    with pytest.raises(pg.LaunchError, match="size 1 on axis 0, but `x` has made M 4") as error:
        Traced(named, X, X[:1])
    assert quoted(error).startswith("y: ")


def test_shapes_that_cannot_fit_are_reported_without_arguments():
    @pg.fuse
    def product(x: pg.GlobalTensor[pg.f32, M, K], w: pg.GlobalTensor[pg.f32, N, K]):
        return pg.tanh(x @ w)

    with pytest.raises(pg.CompileError, match=r"\(M, K\) and \(N, K\) .*: K is not N") as error:
        product.compile()
    assert quoted(error) == "x @ w"


def test_a_later_call_with_wrong_sizes_is_blamed_on_the_line_and_writes_nothing():
    @pg.fuse
    def biased(x, b):
        return pg.exp(x) + b

    Traced(biased, X, normal(6))
    out = np.zeros_like(X)
    with pytest.raises(pg.LaunchError, match=r"x.shape\[1\] = 6 is not b.shape\[0\] = 5") as error:
        biased(X, normal(5), out=out)
    assert quoted(error) == "pg.exp(x) + b" and not out.any()


def assign(x):
    x.sum()[...] = 1


@pytest.mark.parametrize(
    ("function", "message", "marked"),
    [
        (lambda x: x if x > 0 else -x, "needs the elements", None),
        (lambda x: math.isqrt(x), "needs the elements", "math.isqrt(x)"),
        (lambda x: 1 + (x & 1), "`&` needs integers", "x & 1"),
        (lambda x: x.astype(pg.u8) + 300, "300 does not fit in u8", None),
        (lambda x: x + "1", "needs arrays and numbers, but got '1'", 'x + "1"'),
        (lambda x: x.sum(2), "has no axis 2", "x.sum(2)"),
        (lambda x: x[:0].max(0), "that axis is empty", "x[:0].max(0)"),
        (lambda x: x.reshape(5, -1), "it has 24 elements, not 20", None),
        (lambda x: x[7], "index 7 is out of bounds", "x[7]"),
        (lambda x: x[x > 0], "takes ints, slices", None),
        (lambda x: x.squeeze(), "has no `squeeze`", "x.squeeze"),
        (lambda x: np.sort(x), "np.sort cannot be used", "np.sort(x)"),
        (lambda x: pg.cumsum(x), "cannot be used in a fused function", None),
        (lambda x: pg.ops.softmax(x, out=x), "takes no `out`", None),
        (lambda x: pg.ops.softmax(x > 0), "array of bool_", None),
        (lambda x: pg.ops.layer_norm(x, x[:, 0]), "`weight` has shape", None),
        (lambda x: pg.ops.attention(x, x.T, x), "do not fit", None),
        (lambda x: x * K, "K has no value", "x * K"),
        (lambda x: x + undefined, "NameError: name 'undefined'", "undefined"),  # noqa: F821
        (lambda x: None, "returns no array", None),
        (assign, "a scalar cannot be changed", "x.sum()[...]"),
    ],
)
def test_mistakes(function, message, marked):
    with pytest.raises(pg.CompileError) as error:
        Traced(function, X)
    assert message in error.value.message
    assert error.value.quotes[0].filename == __file__
    assert marked in (None, quoted(error))


def test_a_symbol_cannot_outlive_its_trace():
    kept = []
    Traced(lambda x: kept.append(x) or x, X)
    with pytest.raises(pg.CompileError, match="used outside it"):
        kept[0] + 1


T = TypeVar("T")


@pg.fuse
def pair(x: pg.GlobalTensor[T, N], y: pg.GlobalTensor[T, N]):
    return x + y, x - y


V = normal(6)


@pytest.mark.parametrize(
    ("args", "out", "message"),
    [
        ((V,), None, "takes 2 argument"),
        ((V, X), None, "`y` of pair has rank 2"),
        ((V, V.astype("f8")), None, "makes T f64, but `x` made it f32"),
        ((V, V.astype(complex)), None, "has dtype complex128"),
        ((V, [1.0]), None, "is a list"),
        ((V, V), V, "`out` of pair must hold 2"),
        ((V, V), (V, X), r"has shape \(4, 6\), but the result has \(6,\)"),
        ((V, V), (V, np.broadcast_to(V, 6)), "is read-only"),
    ],
)
def test_bad_arguments(args, out, message):
    with pytest.raises(pg.LaunchError, match=message):
        pair(*args, out=out)


def test_arguments_that_python_cannot_convert():
    def scaled(x, s: float):
        return x * s

    endless = []
    endless.append(endless)
    with pytest.raises(pg.LaunchError, match=r"`x` .* contains itself"):
        Traced(scaled, endless, 1.0)
    with pytest.raises(pg.LaunchError, match=r"`s` .* too large for any float"):
        Traced(scaled, V, 10**400)


@pytest.mark.parametrize("options", [{"tiles": 1}, {"fit_tiles": 1}, {"num_warps": 3}])
def test_bad_options(options):
    with pytest.raises(pg.CompileError, match=next(iter(options))):
        pair.options(**options)
