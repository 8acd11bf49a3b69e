"""Each op against float64 NumPy, on shapes, dtypes and layouts that Hypothesis draws."""

import tracemalloc

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import playground as pg
from playground import dtypes
from tests.kit import FLOATS

TOLERANCE = {pg.f16: 2e-3, pg.bf16: 2e-2, pg.f32: 2e-5, pg.f64: 1e-12, pg.i32: 0}
LAYOUTS = {
    "plain": lambda x: x,
    "transposed": np.asfortranarray,
    "every other": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
}
sizes = st.sampled_from([0, 1, 1, 3, 16, 33, 130, 300])
layouts = st.sampled_from(list(LAYOUTS))
floats = st.sampled_from(FLOATS)


def examples(count, **strategies):
    """Nearly every example compiles a kernel, so there are few, and they are not shrunk."""

    def decorate(test):
        return hypothesis.settings(
            max_examples=count, deadline=None, derandomize=True, phases=[hypothesis.Phase.generate]
        )(hypothesis.given(**strategies)(test))

    return decorate


def sample(shape, dtype=pg.f32, layout="plain", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape) if dtype.is_float else rng.integers(-128, 128, shape)
    return LAYOUTS[layout](values.astype(dtype.numpy))


def assert_close(got, expected, dtype, tolerance=None):
    assert (got.dtype, got.shape) == (dtype.numpy, expected.shape)
    tolerance, scale = tolerance or TOLERANCE[dtype], np.nan_to_num(abs(expected)).max(initial=1)
    np.testing.assert_allclose(got.astype(float), expected, tolerance, tolerance * scale)


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        e = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return e / e.sum(axis, keepdims=True)


@examples(
    25,
    shape=st.tuples(sizes, sizes, sizes),
    batches=st.sampled_from([((), ()), ((), ()), ((3,), ()), ((2, 1), (3,))]),
    dtype=st.sampled_from([*FLOATS, pg.i8]),
    pair=st.tuples(layouts, layouts),
)
def test_matmul(shape, batches, dtype, pair):
    m, n, k = shape
    a, b = (
        sample((*batches[0], m, k), dtype, pair[0]),
        sample((*batches[1], k, n), dtype, pair[1], 1),
    )
    expected = a.astype(float) @ b.astype(float)
    assert_close(pg.ops.matmul(a, b), expected, dtype if dtype.is_float else pg.i32)


def test_matmul_of_vectors_and_of_many_tiles():
    a, v, large = sample((5, 7)), sample(7), sample((1100, 600))
    for x, y in ((a, v), (v, a.T), (v, v), (large, large.T)):
        assert_close(pg.ops.matmul(x, y), x.astype(float) @ y.astype(float), pg.f32)


row_shapes = st.one_of(st.tuples(sizes, sizes), st.sampled_from([(2, 3, 5), (7,), (3, 40_001)]))


@examples(15, shape=row_shapes, dtype=floats, layout=layouts, axis=st.sampled_from([-1, 0]))
def test_softmax(shape, dtype, layout, axis):
    x = sample(shape, dtype, layout)
    x[x < -1] = -np.inf
    assert_close(pg.ops.softmax(x, axis), softmax(x.astype(float), axis), dtype)


@pytest.mark.parametrize("length", [5, 40_000])
def test_softmax_of_extreme_rows(length):
    x = np.full((4, length), -np.inf, np.float32)
    x[1, -1], x[2], x[3, :2] = 0, 1e30, (np.nan, 1)
    assert_close(pg.ops.softmax(x), softmax(x.astype(float)), pg.f32)


@examples(15, shape=row_shapes, dtype=floats, layout=layouts, affine=st.booleans())
@hypothesis.example(shape=(2, 40_001), dtype=pg.f32, layout="plain", affine=True)
def test_layer_norm(shape, dtype, layout, affine):
    x = sample(shape, dtype, layout)
    x += 8
    weight, bias = sample((2, shape[-1]), dtype) if affine else (None, None)
    centred = x.astype(float) - x.astype(float).sum(-1, keepdims=True) / max(shape[-1], 1)
    expected = centred / np.sqrt((centred**2).sum(-1, keepdims=True) / max(shape[-1], 1) + 1e-3)
    expected = expected * weight.astype(float) + bias.astype(float) if affine else expected
    assert_close(pg.ops.layer_norm(x, weight, bias, 1e-3), expected, dtype)


@examples(
    20,
    shape=st.tuples(sizes, st.sampled_from([1, 3]), sizes),
    axis=st.sampled_from([None, 0, 1, -1, (0, 2), (0, 1)]),
    dtype=st.sampled_from([*FLOATS, pg.i8]),
    layout=layouts,
    keepdims=st.booleans(),
)
@hypothesis.example(shape=(600_001, 1, 3), axis=0, dtype=pg.f32, layout="plain", keepdims=False)
@hypothesis.example(shape=(600_001, 1, 3), axis=None, dtype=pg.i8, layout="plain", keepdims=False)
def test_sum(shape, axis, dtype, layout, keepdims):
    x = sample(shape, dtype, layout)
    expected = x.astype(float).sum(axis, keepdims=keepdims)
    assert_close(
        pg.ops.sum(x, axis, keepdims=keepdims), expected, dtype if dtype.is_float else pg.i32
    )


@examples(12, shape=st.tuples(sizes, sizes), dtype=st.sampled_from(dtypes.ALL), layout=layouts)
@hypothesis.example(shape=(2, 3, 70, 65), dtype=pg.f32, layout="plain")
def test_transpose(shape, dtype, layout):
    x = sample(shape, dtype, layout)
    turned = pg.ops.transpose(x)
    assert turned.flags.c_contiguous and turned.tobytes() == x.swapaxes(-1, -2).tobytes()


@examples(
    12,
    lengths=st.tuples(sizes, sizes),
    heads=st.sampled_from([(1, 1), (64, 64), (20, 7)]),
    causal=st.booleans(),
    dtype=floats,
    layout=layouts,
)
@hypothesis.example(lengths=(600, 600), heads=(64, 64), causal=True, dtype=pg.f32, layout="plain")
def test_attention(lengths, heads, causal, dtype, layout):
    shapes = (
        (2, 2, lengths[0], heads[0]),
        (2, 1, lengths[1], heads[0]),
        (2, 1, lengths[1], heads[1]),
    )
    q, k, v = (sample(shape, dtype, layout, seed) for seed, shape in enumerate(shapes))
    scores = q.astype(float) @ k.astype(float).swapaxes(-1, -2) / heads[0] ** 0.5
    scores = np.where(np.tri(*lengths), scores, -np.inf) if causal else scores
    assert_close(pg.ops.attention(q, k, v, causal=causal), softmax(scores) @ v.astype(float), dtype)


def test_attention_never_holds_the_scores():
    q = sample((4096, 16))
    pg.ops.attention(q, q, q)
    tracemalloc.start()
    pg.ops.attention(q, q, q)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4096 * 4096 // 4


def test_out_may_be_strided_or_an_input():
    x = sample((40, 40))
    for op, arguments in ((pg.ops.matmul, 2), (pg.ops.softmax, 1), (pg.ops.transpose, 1)):
        expected, own, out = op(*[x] * arguments), x.copy(), np.zeros((40, 80), np.float32)[:, ::2]
        assert op(*[x] * arguments, out=out) is out and op(*[own] * arguments, out=own) is own
        np.testing.assert_array_equal([out, own], [expected] * 2)


def test_device_arrays_give_device_arrays():
    x = sample((3, 5))
    np.testing.assert_array_equal(pg.ops.transpose(pg.to_device(x)).numpy(), x.T)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: pg.ops.matmul(x, x), "shapes (3, 5) and (3, 5) cannot be multiplied"),
        (
            lambda x: pg.ops.matmul(x, x.T, out=x),
            "`out` has shape (3, 5), but the result has (3, 3)",
        ),
        (lambda x: pg.ops.matmul(np.ones((2, 1, 1)), np.ones((3, 1, 1))), "do not broadcast"),
        (lambda x: pg.ops.softmax(x, 2), "has no axis 2"),
        (lambda x: pg.ops.softmax(x.astype(int)), "`x` has dtype i64"),
        (lambda x: pg.ops.softmax(x, out=np.broadcast_to(x, (3, 5))), "read-only"),
        (lambda x: pg.ops.layer_norm(x, x[0, :4]), "`weight` has shape (4,), but `x` has (3, 5)"),
        (lambda x: pg.ops.sum([1, 2]), "`x` is a list"),
        (lambda x: pg.ops.transpose(x[0]), "at least 2 dimensions"),
        (lambda x: pg.ops.attention(x, x, x.T), "do not fit together"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(pg.LaunchError) as caught:
        call(sample((3, 5)))
    assert words in str(caught.value) and "Fix: " in str(caught.value)


@pytest.mark.parametrize("where", ["cpu", "sim"])
@pytest.mark.parametrize("length", [1000, 17_001])
def test_layer_norm_with_a_huge_mean_or_no_variance(where, length):
    x = sample((6, length))
    x[0] += 1e6
    x[1:5] = np.array([1001.1, 1234567.9, 1e20, 3e38])[:, None]
    x[5, 0] = 1e4
    centred = x - x.mean(1, float, keepdims=True)
    centred[1:5] = 0
    with pg.use(where):
        got = pg.ops.layer_norm(x)
    np.testing.assert_allclose(got, centred / np.sqrt(centred.var(1)[:, None] + 1e-5), 1e-4, 1e-4)


def test_a_wider_out_is_the_type_that_a_sum_is_done_in():
    with pg.use("cpu"):
        assert pg.ops.sum(np.full(70_000, 65535, np.uint16), out=np.zeros((), int)) == 4_587_450_000
        assert pg.ops.sum(np.full(3, 2**30, np.int32), out=np.zeros(())) == 3 * 2**30


def test_a_scale_and_an_eps_must_be_numbers():
    x = sample((2, 2))
    with pytest.raises(pg.LaunchError, match="attention: `scale` is a str"):
        pg.ops.attention(x, x, x, scale="1")
    with pytest.raises(pg.LaunchError, match="layer_norm: `eps` is a ndarray"):
        pg.ops.layer_norm(x, eps=x)


@pytest.mark.parametrize("length", [4096, 100_000])
def test_an_outlier_at_the_end_of_a_row_costs_layer_norm_no_precision(length):
    x = sample((2, length))
    x[0, 0] = x[1, -1] = 1e4
    centred = x - x.mean(1, float, keepdims=True)
    with pg.use("cpu"):
        got = pg.ops.layer_norm(x)
    np.testing.assert_allclose(got, centred / centred.std(1, keepdims=True), 1e-4, 1e-6)
