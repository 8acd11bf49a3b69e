"""What a fused function spells as in NumPy has NumPy's dtype and value."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from playground import dtypes
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.nodes import Value
from playground.fusion.graph.numbers import Number
from playground.fusion.graph.sizes import Sizes
from playground.fusion.tracing import functions
from playground.fusion.tracing.symbols import Symbol
from tests.fusion.helpers import Traced, normal

NUMPYS_OWN = [dtype for dtype in dtypes.ALL if dtype is not pg.bf16 and not dtype.is_fp8]


def assert_as_numpy(function, *args):
    with np.errstate(all="ignore"):
        expected = function(*args)
    for number, (got, wanted) in enumerate(zip(pg.fuse(function)(*args), expected, strict=True)):
        np.testing.assert_array_equal(got, wanted, f"result {number}", strict=True)


def traced_dtype(function, *operands):
    """The dtype of a function's result. Each operand is a Python number, or a matrix's dtype."""

    def run():
        args = (x if type(x) in (int, float) else Symbol(Value(x, (1, 1))) for x in operands)
        return function(*args).dtype

    return Builder(Sizes({}, set()), functions.call, Number.of_size).run([], run)


def test_functions_give_numpys_dtype_for_every_dtype():
    unary = [np.sum, np.mean, np.var, np.std, np.max, np.argmax, np.round, np.square]
    unary += [np.negative, np.abs, np.invert, np.sqrt, np.floor, np.rint, np.isnan]
    binary = [np.add, np.divide, np.power, lambda a, b: np.where(a, a, b)]
    cases = [
        *itertools.product(unary, NUMPYS_OWN),
        *itertools.product(binary, NUMPYS_OWN, [*NUMPYS_OWN, 1, 1.5]),
        *itertools.product([np.matmul], NUMPYS_OWN, NUMPYS_OWN),
    ]
    for function, *operands in cases:
        arrays = [x if type(x) in (int, float) else np.ones((1, 1), x.numpy) for x in operands]
        try:
            with np.errstate(all="ignore"):
                expected = function(*arrays).dtype
        except TypeError:
            continue
        if function is np.matmul and expected.kind in "iu" and expected.itemsize < 4:
            expected = np.int32
        assert traced_dtype(function, *operands).numpy == expected, (function, operands)


@pytest.mark.parametrize(
    ("function", "other", "expected"),
    [
        (np.multiply, 0.5, pg.bf16),
        (np.multiply, pg.u8, pg.bf16),
        (np.multiply, pg.f16, pg.f32),
        (np.multiply, pg.i32, pg.f64),
        (np.matmul, pg.bf16, pg.bf16),
        (lambda x, y: np.radians(x) + np.degrees(y), pg.bf16, pg.bf16),
        (lambda x, low: x.clip(low, 1), 0.5, pg.bf16),
        (lambda x, fill: np.where(x > 0, x, fill), np.nan, pg.bf16),
    ],
)
def test_bf16_is_promoted_as_f16_is(function, other, expected):
    assert traced_dtype(function, pg.bf16, other) is expected


def test_wide_integers_keep_their_digits():
    def function(x, u):
        rounded = x.round(2), x.round(-1), x == x * 1.0
        return *rounded, x / 3, x / 0, x * 0.5, x.astype(float), x < u, u <= x, x == u, x + u

    x = np.array([123456789, 2**40 + 1, -1, -(2**62), 2**62 + 1])
    assert_as_numpy(function, x, np.array([5, 2**40 + 1, 2**64 - 1, 0, 2**62], np.uint64))


def test_a_cast_of_a_number_is_no_error_in_a_kernel_with_checks():
    x = np.array([1, 7], np.uint64)
    assert_as_numpy(lambda x, large: [large // x], x, np.uint64(2**64 - 1))


def test_bools_add_as_or_and_subtract_as_numbers():
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]], bool)
    assert_as_numpy(lambda a, b: (a + b, a * b, abs(a), ~a, a + 1, a * 0.1, a << b, a @ b), a, b)
    assert pg.fuse(lambda a, b: a - b)(a, b).tolist() == [0, -1, 1, 0]


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
def test_reductions_of_integers_neither_wrap_nor_round():
    def function(x):
        spread = x.var(1), x.std(1, ddof=1), x.var(1, ddof=9)
        return x.sum(1), x.sum(1, np.int16), x.mean(1), *spread

    assert_as_numpy(function, np.array([[0, 50, 125, 1], [7, 1, 3, 5]], np.int32) + 2 * 10**9)


def test_a_long_f32_sum_is_as_accurate_as_numpys():
    x = np.broadcast_to(np.float32(0.1), 2**23)
    mean = pg.fuse(lambda x: x.mean())(x)
    assert mean.dtype == np.float32 and mean == pytest.approx(0.1, rel=1e-6)


def test_clip_ignores_a_limit_past_the_end_of_the_dtype(compiles):
    x = np.array([0, 9, 200], np.uint8)
    clip = pg.fuse(lambda x, low, high: (np.clip(x, low, high), x.clip(-1, max=2**70)))
    for low, high in [(0, 256), (-5, 100), (10, 2**40)]:
        assert [each.tolist() for each in clip(x, low, high)] == [
            [min(max(k, low), high) for k in x.tolist()],
            x.tolist(),
        ]
    assert len(compiles) == 1


def test_floats_at_the_edges():
    def function(x):
        return 1 / x**0.5, x.round(-1), x.round(1), np.full_like(x, 0.1, float), 1 / (x * -0.0)

    assert_as_numpy(function, np.array([-0.0, -np.inf, np.nan, 25, 35, 1234.5678], np.float32))


@pytest.mark.parametrize("where", ["cpu", "sim"])
def test_a_product_of_narrow_integers_is_exact(where):
    def function(x):
        wide = x.astype(np.uint32)
        return x @ x.T, wide @ wide.T

    x = np.arange(200, 212, dtype=np.uint8).reshape(3, 4)
    product, wide = pg.fuse(function).on(where)(x)
    exact = x.astype(np.int32) @ x.T
    np.testing.assert_array_equal(product, exact, strict=True)
    np.testing.assert_array_equal(wide, exact.astype(np.uint32), strict=True)


def test_exponentials_of_8_bit_integers_do_not_overflow_in_f16():
    def function(x):
        return np.exp(x), np.exp2(x), np.expm1(x), np.sinh(x), np.cosh(x)

    x = np.array([-30, 0, 12, 80], np.int8)
    np.testing.assert_allclose(pg.fuse(function)(x), function(x.astype(float)), rtol=1e-5)


def test_the_padding_of_a_product_with_a_vector_is_not_divided_by():
    x = np.arange(1, 13).reshape(3, 4)
    assert_as_numpy(lambda x, v: (1000 // (x @ v), 1000 % (v @ x.T)), x, x[0])


def test_argmax_finds_a_maximum_that_an_fma_would_have_changed():
    def function(x, b):
        scaled = x * 0.3
        return (scaled + b).argmax(1), scaled.max(1)

    assert_as_numpy(function, normal(200, 300), normal(300))


class Ratio(pg.FacadeOp):
    name = "test.ratio"
    num_inputs = 2

    def infer_meta(self, inputs, attrs):
        return [pg.f32]

    def expand(self, a, b):
        return a / b + a.astype(float)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_ordinary_floats_and_our_own_functions_use_no_f64(half):
    def function(x, i, scale):
        y = np.where(x > 0, x * scale, 0).clip(0, 6) / x.std(1, keepdims=True)
        ours = pg.sqrt(i), Ratio()(i, i), pg.dot(x, x, i)
        return y @ x, pg.ops.layer_norm(x, i[0], i[0]), pg.ops.softmax(x), *ours

    kernels = Traced(function, normal(4, 4, dtype=half), np.ones((4, 4), "i4"), 2).kernels
    assert not any("xf64" in text for text in kernels)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.max(0, True), "takes no `out`"),
        (lambda x: np.add(x, x, dtype=float), "cannot be used with keywords"),
        (lambda x: x.sum(initial=1), "unexpected keyword argument 'initial'"),
        (lambda x: x.mean(dtype=int), "needs a float dtype"),
        (lambda x: x.clip(0, min=1), "the same limit twice"),
        (lambda x: np.emath.sqrt(x), "cannot be used in a fused function"),
        (lambda x: np.full_like(x, 300), "300 does not fit in u8"),
        (lambda x: pg.full(x.shape, 300, pg.u8), "300 does not fit in u8"),
        (lambda x: np.where(x, 2**64, 1), "does not fit in i64"),
        (lambda x: x.clip(300, 400), "300 does not fit in u8"),
    ],
)
def test_what_cannot_be_done_as_numpy_does_is_refused(function, message):
    with pytest.raises(pg.CompileError, match=message):
        Traced(function, np.ones(3, np.uint8))
