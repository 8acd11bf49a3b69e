"""What Python asks of a kernel's values gets Python's own answer, or an error with a fix."""

import copy
import math
import numbers
import operator
import types
from collections.abc import Iterable, Sized
from dataclasses import dataclass, field

import numpy as np
import pytest

import playground as pg
from tests.kit import apply, array, same_as_python

CLASSES = (int, float, bool, str, tuple, list, range, np.ndarray, np.generic, np.floating)
CLASSES += (np.integer, np.float32, np.dtype, numbers.Number, numbers.Integral, Iterable, Sized)
CLASSES += (int | float, (str, (np.bool_, types.FunctionType)))
ATTRIBUTES = ("shape", "dtype", "ndim", "__len__", "real", "is_integer", "ir", "state", "append")


def facts(value):
    answers = [isinstance(value, each) for each in CLASSES]
    answers += [type(value) is each for each in (int, float, list, np.float32, np.ndarray)]
    answers += [type(value) in (int, np.ndarray), type(value) == np.ndarray]  # noqa: E721
    answers += [value.__class__ is int, isinstance(value, int) and value == "auto"]
    answers += [hasattr(value, each) for each in ATTRIBUTES]
    return [*answers, callable(value), getattr(value, "label", None) is None]


def all_facts(x, n, a, i):
    values = [x, x[1:], x[0], x[0] * a, x[0] > 0, -x[0], n, n * 2, a, n > 0, i + 1, len(x)]
    values += [x.shape, x.shape[0] * 0.5, int(x[0]), float(x[0]), np.uint8(n), -1, [n], f"{n}"]
    values += [math.sqrt(x[0]), np.sqrt(x[0]), round(a), not x[0], max(len(x), 1), bool(n)]
    return [facts(value) for value in (*values, range(n), lambda: 0)]


def test_questions_about_types_get_the_real_values_answers():
    @pg.kernel
    def ask(out, x, n, a):
        for i in range(1):
            for k, row in enumerate(all_facts(x, n, a, i)):
                out[k] = sum(answer << bit for bit, answer in enumerate(row))

    x = array([1, 2], pg.f32)
    expected = all_facts(x, 3, 0.5, 0)
    out = array([0] * len(expected))
    ask[1, 1](out, x, 3, 0.5)
    assert [[bool(n >> k & 1) for k in range(len(expected[0]))] for n in out] == expected


def test_numpy_and_the_language_both_recognise_a_value():
    @pg.tile_kernel
    def ask(x, n):
        tile, v = pg.load(x, (0, 0), (2, 4)), x[0, 0]
        assert isinstance(tile, pg.Tile) and isinstance(tile, np.ndarray) and type(tile) is pg.Tile
        assert isinstance(x, pg.GlobalTensor | None) and not isinstance(x, pg.Tile)
        assert hasattr(x, "get_value") and getattr(n, "dtype", None) is None
        assert np.isscalar(v) and np.isscalar(n) and not np.isscalar(tile)
        assert (np.ndim(x), np.ndim(v), np.shape(tile), np.shape(n)) == (2, 0, (2, 4), ())
        assert np.size(tile) == 8 and np.size(x) == 6 and np.size(v) == 1
        assert np.result_type(x, n) == np.float64 and np.result_type(v, tile) is x.dtype
        assert x.dtype is np.dtype("f8") and x.dtype.type is np.float64
        assert x.dtype.name in NAMES and str(x.dtype) == "float64" and x.dtype.kind == "f"
        assert BITS[x.dtype.name] == BITS.get(str(x.dtype)) == BITS.get(f"{x.dtype}", 0) == 64
        assert BITS[x.dtype.kind] == 1 and BITS.get(pg.i8.name) is None
        assert np.finfo(x.dtype).bits == 64 and np.issubdtype(x.dtype, np.floating)
        assert isinstance(x.dtype, np.dtype) and tile.astype(float).dtype == float

    ask[1](np.ones((2, 3)), 1)


NAMES = {"float32", "float64"}
BITS = {"float64": 64, "float": 1}


def chosen_tensor(x, y):
    return (x if x[0] > 0 else y) is x


def chosen_list(x, y):
    a, b = [x[0]], [y[0]]
    return (a if x[0] > 0 else b) is a


def extended_global(x, y):
    sizes = SIZES
    sizes += [1]
    return len(SIZES)


SIZES = [1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x, y: isinstance(x[0] if x[1] else len(x), int),
            "has the type int or int64 in Python",
        ),
        (lambda x, y: isinstance(x[0], pg.i64), "i64 is a dtype, not a class"),
        (lambda x, y: operator.eq(x, y), "cannot be compared as a whole"),
        (lambda x, y: [x, y].count(y), "cannot be compared as a whole"),
        (lambda x, y: operator.truth(x), "a condition needs one number"),
        (lambda x, y: 1 if range(x[0]) else 0, "cannot be tested as a whole"),
        (lambda x, y: range(x[0]) == range(1), "cannot be tested as a whole"),
        (lambda x, y: operator.is_(x[0] > 0, True), "cannot compare run-time numbers"),
        (lambda x, y: f"{x[0]}" == "1", "can only be joined to others and printed"),
        (lambda x, y: str(x[0]) in ("1", "2"), "can only be joined to others and printed"),
        (lambda x, y: repr(x[0]) == "1", "can only be joined to others and printed"),
        (lambda x, y: format(str(x[0]), ">5"), "can only be joined to others and printed"),
        (lambda x, y: print(f"{(x[0], 1):>5}"), "cannot apply to a tuple of 2"),
        (lambda x, y: print(repr(x)), "cannot be printed whole"),
        (lambda x, y: copy.copy(x)[0], "cannot be copied"),
        (lambda x, y: np.array_equal(x, y), "cannot take run-time values"),
        (chosen_tensor, "that a run-time branch or loop chose"),
        (extended_global, "only a list made in the kernel can change"),
        (chosen_list, "that a run-time branch or loop chose"),
    ],
)
def test_a_question_with_no_answer_is_refused(function, message):
    @pg.kernel
    def ask(x, y):
        x[0] = function(x, y)

    with pytest.raises(pg.CompileError, match=message) as caught:
        ask[1, 1](array([1, 1]), array([1, 1]))
    assert caught.value.fix and caught.value.quotes


@pytest.mark.parametrize("make", [pg.kernel, pg.tile_kernel])
def test_is_knows_an_array_that_is_passed_twice(make):
    def answers(x, pair):
        return (x is pair[1]) + 2 * (x is pair[2] if x is pair[1] else x[:] is x)

    @make(target="cpu")
    def ask(out, label, x, pair):
        out[0] = answers(x, pair)

    out, x, y = array([0]), np.ones(2), np.ones(2)
    for pair in [(1, y, x), (1, y, x), (1, x, y), (1, x, x), (1, x[:], x), (1, y, y)]:
        ask[(1, 1) if make is pg.kernel else 1](out, "label", x, pair)
        assert out[0] == answers(x, pair)


def test_a_kernel_may_insist_on_one_array():
    @pg.kernel(target="cpu")
    def in_place(x, y):
        assert x is y
        x[0] = y[0] + 1

    in_place[1, 1](x := array([0]), x)
    assert x[0] == 1
    assert "arith.addi" in in_place.last_compiled().stage("trace").text
    in_place.compile(x, x)
    assert "arith.addi" in in_place.last_compiled().stage("trace").text
    with pytest.raises(pg.CompileError, match="assertion failed: x is y"):
        in_place[1, 1](x, x.copy())


def test_a_kernel_that_does_not_ask_has_one_trace():
    kernel, x = pg.kernel(lambda x, y: None), array([0])
    first, second = (kernel.specialize(kernel.bind((x, y), {})) for y in (x, x.copy()))
    assert first is second


@dataclass(frozen=True)
class Point:
    x: int
    note: int = field(default=0, compare=False, repr=False)

    def __radd__(self, other):
        return self.x


@dataclass(frozen=True)
class Residue:
    n: int

    def __eq__(self, other):
        return self.n % 3 == other.n % 3 if isinstance(other, Residue) else NotImplemented

    def __add__(self, other):
        return NotImplemented


def test_text_shows_the_numbers_inside_a_value(capsys):
    def show(n):
        print(Point(n), dict(a=n), [f"{n}"], repr(n), format(n, "03"), ascii((n,)), slice(n))
        return 0

    apply(show, array([7]))
    in_kernel = capsys.readouterr().out
    show(7)
    assert in_kernel == capsys.readouterr().out


def test_a_struct_compares_as_its_class_says():
    def compare(n):
        return (
            (Point(1, n) == Point(1, 5))
            + 2 * (Residue(n) == Residue(1))
            + 4 * (Residue(n) != Residue(2))
        )

    same_as_python(compare, range(6))
    same_as_python(lambda n: (Residue(n) == 1) + 2 * (Residue(1) + Point(n)), range(3))


def test_an_item_that_is_a_list_is_extended_in_place():
    def extend(n):
        row = [n]
        rows = [row]
        rows[0] += [1]
        row += (2, 3)
        return len(rows[0]) + 10 * len(row)

    same_as_python(extend, [1])


N = pg.Dim("N")
SHAPE = (N, N + 1)


def test_a_dim_has_its_value_wherever_it_is_kept():
    @pg.kernel
    def ask(x: pg.GlobalTensor[pg.i64, N]):
        x[0], x[1], x[2], x[3] = SHAPE[0] == 4, SHAPE == (4, 5), 5 in SHAPE, SHAPE[1] + 4

    ask[1, 1](x := array([0] * 4))
    assert x.tolist() == [1, 1, 1, 9]


def test_narrow_numbers_do_not_wrap_inside_a_builtin():
    values = array([-128, -100, -1, 0, 98, 101, 127], pg.i8)

    def tests(v):
        return (v in range(-100, 120, 3)) + 2 * (v in range(300, -300, -7))

    assert apply(tests, values).tolist() == [tests(int(v)) for v in values]
    close = apply(
        lambda a, b: math.isclose(a, b, abs_tol=2), array([1, 0], pg.u8), array([2, 255], pg.u8)
    )
    assert close.tolist() == [1, 0]


def test_a_test_that_is_decided_early_is_still_a_bool():
    assert apply(lambda v: ~(v < 300) + 2 * ~(v > math.inf), array([1], pg.u8))[0] == 2
    assert apply(lambda v: -(v < 300), array([1], pg.u8))[0] == -1


def test_a_python_float_is_finite_beyond_f32():
    @pg.kernel
    def ask(out, a):
        out[0], out[1], out[2] = math.isfinite(a), math.isinf(a), math.isclose(a, 2 * a)

    ask[1, 1](out := array([0] * 3), 1e300)
    assert out.tolist() == [1, 0, 0]
