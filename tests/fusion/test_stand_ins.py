"""Symbols, numbers and sizes answer Python and NumPy as the real things do."""

import collections.abc
import copy
import functools
import math
import numbers
import pickle

import numpy as np
import pytest

import playground as pg
from tests.fusion.helpers import K, M, N, Traced, assert_close, normal, quoted

WEIGHTS, DEFAULTS, last_type = normal(3), {"scale": 2}, None


def is_float(value):
    return type(value) is float


@functools.cache
def cached_half(n):
    return n / 2


def types(x, y, s):
    values = x, x.sum(), x[0, 0], x[0, 0, ...], s, x.shape[0]
    kinds = int, float, np.ndarray, np.generic, numbers.Number, numbers.Integral
    kinds += collections.abc.Iterable, collections.abc.Sized, collections.abc.Hashable
    names = "shape", "size", "value", "real", "__len__"
    return [
        [[isinstance(each, kind) for kind in kinds] for each in values],
        [[hasattr(each, name) for name in names] for each in values[4:]],
        [(np.isscalar(each), np.ndim(each), np.shape(each), np.size(each)) for each in values],
        [(type(each).__name__, is_float(each), np.iterable(each)) for each in values],
        [x is y, getattr(x, "value", 1), str(np.result_type(x, s)), x.nbytes],
        [hasattr(each, "__array__") for each in values],
    ]


def arithmetic(x, y, s):
    n = x.shape[0]
    return [
        [s**40 if type(s) is int else -s, n**-1, divmod(s, 2), divmod(7, n), pow(n, 2, 5)],
        [min(s, n), round(s), math.sqrt(s), np.sqrt(n), np.float32(2) * s, np.maximum(s, 3)],
        [s == "auto", s in (None, 3), x.shape == y.shape, n.bit_length(), s.real, (s * 1j).imag],
    ]


def conversions(x, y, s):
    n = x.shape[0]
    return [
        [str(s), repr(s), f"{s:.2f}", str(x.shape), {4: "four"}.get(n), cached_half(n)],
        [copy.deepcopy(s), pickle.loads(pickle.dumps(s)), np.asarray(s).dtype.name],
        [np.ones(n, x.dtype).tolist(), np.arange(n).tolist(), np.tril(np.eye(n) + 1).tolist()],
    ]


@pytest.mark.parametrize("questions", [types, arithmetic, conversions])
def test_questions_get_the_true_answer_at_every_call(questions):
    fused, x, y = pg.fuse(questions), normal(4, 3), normal(5, 3)
    for args in [(x, y, 2.5), (x, x, 1.5), (y, y, 3), (x, y, 7), (x, y, np.float32(2))]:
        assert repr(fused(*args)) == repr(questions(*args))


class Inspector:
    def kind(self, value):
        return type(value).__name__

    def same(self, a, b):
        return a is b


def test_type_and_is_are_true_wherever_they_are_asked():
    def questions(x, y, s, t, inspector, same):
        global last_type
        last_type = type(s)

        class Meta(type): ...

        classes = type(Inspector) is type, isinstance(int, type), Meta.__base__.__name__
        return [*map(inspector.kind, (x, s, inspector)), same(x, y), same(s, t), *classes]

    fused, x, y, inspector = pg.fuse(questions), normal(3), normal(4), Inspector()
    for args in [(x, y, 1.5, 2.5), (x, x, 1.5, 2), (x, y, *[2.5] * 2)]:
        got = fused(*args, inspector, inspector.same)
        assert last_type is float and "type" not in globals()
        assert got == questions(*args, inspector, inspector.same)


def test_an_argument_that_is_compared_with_a_global():
    def questions(x, fill, options):
        return x is WEIGHTS, fill is np.nan, options is DEFAULTS, x.dtype is pg.f32

    fused, x = pg.fuse(questions), normal(3)
    assert fused(x, float("nan"), {"scale": 2}) == (False, False, False, True)
    assert fused(x, np.nan, {"scale": 2}) == (False, True, False, True)
    for args, name in [((WEIGHTS, 1.0, {"scale": 2}), "x"), ((x, 1.0, DEFAULTS), "options")]:
        with pytest.raises(pg.LaunchError, match=f"also reaches `{name}`"):
            fused(*args)
    with pytest.raises(pg.LaunchError, match="also reaches `x`") as error:
        pg.fuse(lambda x: any(x is each for each in [WEIGHTS]))(WEIGHTS)
    assert quoted(error) == "x is each"


def test_an_is_that_cannot_meet_an_argument_refuses_nothing():
    def scaled(x, y, kind=Inspector):
        if kind is Inspector and type(x) is type(y) and x.dtype is y.dtype and y is not None:
            return x * WEIGHTS

    assert not Traced(scaled, WEIGHTS, WEIGHTS).program.minds_identity


def test_questions_about_types_leave_the_value_open():
    @pg.fuse
    def scaled(x, s):
        if isinstance(s, float) and np.isscalar(s) and np.ndim(s) == 0 and s != "auto":
            return x * np.sqrt(s) / np.sqrt(x.shape[-1])

    x = normal(3, 4)
    assert_close(scaled(x, 4.0), x)
    assert Traced(scaled, normal(2, 9), 5.0).program is Traced(scaled, x, 4.0).program


def test_an_exception_from_numbers_is_raised_by_just_the_calls_that_cause_it():
    @pg.fuse
    def caught(s):
        try:
            return 1 / s
        except ZeroDivisionError:
            return -1

    assert [caught(s) for s in (0.0, 2.0, 0.0)] == [-1, 0.5, -1]
    for function in (lambda x: (1 / x.shape[0], 1)[1], lambda x: x.shape[0] // x.shape[0]):
        fused = pg.fuse(function)
        assert fused(normal(2)) == 1
        with pytest.raises(pg.CompileError, match="ZeroDivisionError"):
            fused(normal(0))


def test_a_long_chain_of_numbers_is_computed_once_for_each_call():
    def chain(s):
        for _ in range(1500):
            s = (s * s + s + 1) % 1009
        return s

    fused = pg.fuse(chain)
    assert (fused(2), fused(3)) == (chain(2), chain(3))


def test_a_refusal_cannot_be_caught():
    def sorted_if_possible(x):
        try:
            return np.sort(x)
        except Exception:
            return x

    with pytest.raises(pg.CompileError, match=r"np\.sort cannot be used") as error:
        Traced(sorted_if_possible, normal(3))
    assert quoted(error) == "np.sort(x)"


def test_a_refusal_can_be_caught_by_its_name():
    def is_supported(x):
        try:
            return np.sort(x)
        except pg.CompileError:
            return False

    assert pg.fuse(is_supported)(normal(3)) is False


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: getattr(x, "strides", None), "has no `strides`"),
        (lambda x: np.asarray(x), "leave out np.asarray"),
        (lambda x: pickle.dumps(x), "needs the elements"),
        (lambda x: f"{x.sum():.2f}", "needs the elements"),
        (lambda x: 3 in x, "needs the elements"),
        (lambda x: setattr(x, "flat", 0), "`flat` cannot be assigned to"),
        (lambda x: x.dtype is np.dtype("f4"), "compare them with =="),
        (lambda x: WEIGHTS.dtype is not x.dtype, "compare them with =="),
        (lambda x, dtype=WEIGHTS.dtype: x.dtype is dtype, "compare them with =="),
    ],
)
def test_what_a_symbol_cannot_answer_is_an_error(function, message):
    with pytest.raises(pg.CompileError, match=message):
        Traced(function, normal(3))


def test_arrays_with_other_arithmetic_are_refused():
    with pytest.raises(pg.LaunchError, match="is a MaskedArray"):
        Traced(lambda x: x.sum(), np.ma.array([1.0, 2.0], mask=[0, 1]))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_subclass_is_accepted_where_it_acts_as_a_plain_array():
    matrix = np.matrix(normal(3, 3))
    assert Traced(lambda x: x + 1, np.ma.array([1.0, 2.0])).result.shape == (2,)
    assert Traced(lambda x: 2 * (x @ x.T) + WEIGHTS, matrix).result.shape == (3, 3)
    for function in (lambda x: x * x, lambda x: x**2, lambda x: x.sum(1), lambda x: x[0]):
        fused = pg.fuse(function)
        Traced(fused, normal(3, 3))
        with pytest.raises(pg.CompileError, match=r"uses an np\.matrix"):
            Traced(fused, matrix)


@pytest.mark.parametrize("shape", [(2**59,), (2**40, 2**40), (2**70,)])
def test_an_array_that_is_too_large(shape):
    for function in (lambda: pg.zeros(shape, pg.f32), lambda: pg.zeros(shape, pg.f32)[:1].max()):
        with pytest.raises(pg.LaunchError, match="not enough memory for an array of f32"):
            pg.fuse(function)()


def test_an_int_that_the_dtype_cannot_hold_is_compared_and_clipped_by_its_value():
    def limited(x, n):
        return x < n, np.clip(x, 0, n)

    fused, added, x = pg.fuse(limited), pg.fuse(lambda x, n: x + n), np.array([5, 200], np.uint8)
    for n in (100, 256, 70000, 10**30):
        np.testing.assert_array_equal(fused(x, n), limited(x, n))
    Traced(added, x, 1)
    for n in (256, -1, 2**70):
        with pytest.raises(pg.CompileError, match=f"{n} does not fit in"):
            added(x, n)


def test_numbers_past_the_range_of_i64():
    flipped, x = pg.fuse(lambda x, m: x ^ m), np.array([5], np.uint64)
    for m in (np.uint64(1), np.uint64(2**63 + 1), np.uint64(2**64 - 1), 2**63 + 1):
        assert flipped(x, m) == x ^ m


def test_a_number_that_is_returned_can_go_to_out():
    out = np.zeros(()), np.zeros((), np.int64)
    pg.fuse(lambda x, s: (s * 2, x.size))(normal(3), 0.1, out=out)
    assert out == (0.2, 3)


def test_a_dim_answers_with_its_value():
    @pg.fuse
    def questions(x: pg.GlobalTensor[pg.f32, M, N]):
        return [N, N == 3, N != M, N in (3, 4), bool(N - 3), np.sqrt(N), np.int64(2) * N]

    for m, n in [(3, 3), (2, 9), (4, 4)]:
        expected = [n, n == 3, n != m, n in (3, 4), bool(n - 3), np.sqrt(n), 2 * n]
        assert questions(normal(m, n)) == expected


def test_a_dim_matches_a_size_that_python_made_from_it():
    @pg.fuse(target="cpu")
    def ramp(x: pg.GlobalTensor[pg.f32, N]):
        return pg.zeros(tuple(np.array([N])), pg.f32) + x + np.arange(N)

    for n in (3, 4):
        assert ramp(np.ones(n, np.float32)).tolist() == list(range(1, n + 1))


def test_a_dim_is_an_int():
    @functools.cache
    def inverse(n):
        return 1 / int(n)

    def questions(n):
        kinds = isinstance(n, int), type(n) is int, np.isscalar(n)
        kinds += str(np.array([n, n + 1])), str(np.array([n, 2]).dtype), str(np.array([n, 0.5]))
        return [*kinds, str(n), f"{n:02d}", {3: "three"}.get(n), n * n + 1 in {10}, inverse(n)]

    @pg.fuse
    def fused(x: pg.GlobalTensor[pg.f32, N]):
        return questions(N)

    assert [fused(normal(n)) for n in (3, 4)] == [questions(3), questions(4)]
    assert str(N * N + 1) == "N * N + 1" and not isinstance(N, int)


def test_one_array_may_be_given_for_two_arguments_with_other_dims():
    def product(a: pg.GlobalTensor[pg.f32, M, K], b: pg.GlobalTensor[pg.f32, K, N]):
        return a @ b, a is b

    x = normal(3, 3)
    assert Traced(product, x, x).result[1] is True
