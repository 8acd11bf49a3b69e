from __future__ import annotations

import math

import numpy as np
import pytest
from mlir import ir

import playground as pg
from playground.fusion.tracing import attributes
from tests.fusion.helpers import N, Swish, Traced, assert_close, normal, quoted, swish

X = normal(4, 6)


class Everything(pg.FacadeOp):
    name = "test.everything"

    def attributes_schema(
        self,
        count: int,
        flag: bool = False,
        label: str = "",
        to: pg.DType = pg.f32,
        bounds: list[float] = (),
        kinds: "list[pg.DType]" = (),  # noqa: UP037
    ): ...

    def expand(self, x, **attrs):
        return x


def test_attributes_become_mlir_attributes():
    given = {
        "count": -(2**63),
        "flag": True,
        "label": 'a "quoted" \\ é\n',
        "to": pg.u8,
        "bounds": [-math.inf, math.nan, 0.1, 2.0],
        "kinds": [pg.bf16, pg.bool_],
    }
    text = Traced(lambda x: Everything()(x, **given), X).stages["graph"].text
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(text)
        op = module.body.operations[0].regions[0].blocks[0].operations[0]
        assert isinstance(op.attributes["to"], ir.TypeAttr)
        assert repr({name: attributes.from_mlir(op.attributes[name]) for name in given}) == repr(
            given
        )


@pytest.mark.parametrize(
    ("inputs", "attrs", "message"),
    [
        (2, {"count": 1}, r"test.everything takes 1 input\(s\), but got 2"),
        (1, {}, "needs the attribute `count`"),
        (1, {"count": 1, "cuont": 1}, "has no attribute `cuont`"),
        (1, {"count": 1.0}, "`count` of test.everything must be of type int, but is 1.0"),
        (1, {"count": True}, "must be of type int"),
        (1, {"count": 2**63}, "within the range of i64"),
        (1, {"count": 1, "flag": 1}, "must be of type bool"),
        (1, {"count": 1, "to": "f32"}, "must be of type dtype"),
        (1, {"count": 1, "bounds": [1, "2"]}, r"must be of type list\[float\]"),
        (1, {"count": 1, "bounds": 1.0}, r"must be of type list\[float\]"),
    ],
)
def test_calls_are_checked(inputs, attrs, message):
    with pytest.raises(pg.CompileError, match=message) as error:
        Traced(lambda x: 1 + Everything()(*[x] * inputs, **attrs), X)
    assert quoted(error).startswith("Everything()(")


def unannotated(self, size): ...
def of_dicts(self, table: dict[str, int]): ...
def misspelt(self, size: itn): ...  # noqa: F821
def bad_default(self, size: int = "1"): ...


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"name": "two words"}, "cannot be the name"),
        ({"name": "math.swish"}, "belongs to the dialect `math`"),
        ({"name": "pg.add"}, "belongs to the dialect `pg`"),
        ({"num_inputs": "2"}, "num_inputs of test.bad is '2'"),
        ({"attributes_schema": unannotated}, "`size` of test.bad has no annotation"),
        ({"attributes_schema": of_dicts}, r"is annotated dict\[str, int\]"),
        ({"attributes_schema": misspelt}, "name 'itn' is not defined"),
        ({"attributes_schema": bad_default}, "must be of type int"),
        ({"infer_meta": "math.nothing"}, "'math.nothing', cannot be found"),
        ({"infer_symbolic": "math.pi"}, "is not a function"),
    ],
)
def test_a_class_is_checked_when_it_is_defined(members, message):
    with pytest.raises(pg.CompileError, match=message):
        type("Bad", (pg.FacadeOp,), {"name": "test.bad", "__module__": __name__} | members)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "test.wrong has no `expand`, and no pass replaced it"),
        ({"num_outputs": lambda self, inputs: 2, "infer_meta": lambda *_: [pg.f32]}, "says 2"),
        ({"infer_meta": lambda *_: pg.f32}, "infer_meta of test.wrong gave f32"),
        ({"infer_symbolic": lambda *_: [("N",)]}, r"gave \('N',\) as a shape"),
        ({"infer_symbolic": lambda _, i, a: [(i[0].shape[0] - 9,)]}, r"x.shape\[0\] - 9 = -5"),
        ({"infer_symbolic": lambda _, i, a: [(int("x"),)]}, "does not take f32"),
        ({"expand": lambda self, x: (x, x)}, r"gave 2 result\(s\), but the op has 1"),
        ({"expand": lambda self, x: x.T}, "but infer_symbolic says"),
        ({"expand": lambda self: 1}, "cannot take its inputs"),
        ({"expand": lambda self, x: self(x)}, "never stops expanding"),
    ],
)
def test_what_a_class_computes_is_checked(members, message):
    op = type("Wrong", (pg.FacadeOp,), {"name": "test.wrong", "__module__": __name__} | members)()
    with pytest.raises(pg.CompileError, match=message) as error:
        Traced(lambda x: op(x), X)
    assert error.value.quotes[-1].text.strip() == "Traced(lambda x: op(x), X)"


def halves_meta(inputs, attrs):
    return [each.dtype for each in inputs for _ in range(2)]


def halves_shapes(inputs, attrs):
    return [(*each.shape[:-1], each.shape[-1] // 2) for each in inputs for _ in range(2)]


class Halves(pg.FacadeOp):
    name = "test.halves"
    num_inputs = -1
    infer_meta = f"{__name__}.halves_meta"
    infer_symbolic = f"{__name__}.halves_shapes"

    def num_outputs(self, inputs):
        return -1

    def expand(self, *inputs):
        return [x[..., k : x.shape[-1] // 2 * 2 : 2] for x in inputs for k in range(2)]


class Fill(pg.FacadeOp):
    name = "test.fill"
    num_inputs = 0

    def attributes_schema(self, shape: list[int], value: float, to: pg.DType = pg.f32): ...

    def infer_meta(self, inputs, attrs):
        return [attrs["to"]]

    def infer_symbolic(self, inputs, attrs):
        return [attrs["shape"]]

    def expand(self, *, shape, value, to):
        return value


def test_any_number_of_inputs_and_outputs():
    @pg.fuse
    def mixed(x, y):
        a, b, c, d = Halves()(x, y)
        return a * b + c - d + Fill()(shape=[2, 1], value=2.5, to=pg.i32)

    for x in (normal(6), normal(11)):
        even, odd = x[: len(x) // 2 * 2].reshape(-1, 2).T
        assert_close(mixed(x, -x), even * odd - even + odd + np.full((2, 1), 2))


def test_inferred_shapes_are_reported_in_the_users_dims():
    def uneven(x: pg.GlobalTensor[pg.f32, N]):
        return Halves()(x)[0] + x

    with pytest.raises(pg.CompileError, match=r"\(N // 2,\) and \(N,\): N // 2 = 3 is not N = 6"):
        Traced(uneven, normal(6))


class Softplus(pg.FacadeOp):
    name = "test.softplus"

    def expand(self, x):
        assert x != 0, "the padding is never seen"
        if x > 1:
            return x
        return pg.dialects.math.log1p(math.exp(x))


def test_an_expansion_for_numbers_alone_is_traced_by_element(target):
    assert_close(Softplus()(X), np.where(X > 1, X, np.log1p(np.exp(X))))


@pg.kernel
def by_thread(x):
    i = pg.global_id()
    x[i] = Swish()(x[i], beta=2) + Softplus()(x[i]) + Fill()(shape=[], value=1.0)


@pg.tile_kernel
def by_tile(x):
    pg.store(x, 0, Swish()(pg.load(x, 0, 32), beta=2) + Fill()(shape=[32], value=1.0))


def test_facades_in_kernels(target):
    x, y, z = normal(20), normal(20), normal(20)
    by_thread[1, 20](y)
    by_tile[1](z)
    assert_close(z, swish(x, 2) + 1)
    assert_close(y, z + np.where(x > 1, x, np.log1p(np.exp(x))))


def test_a_facade_in_a_kernel_is_one_op_until_it_is_expanded():
    trace, expanded = by_tile.compile(normal(20)).stages[1:3]
    assert '"my.swish"' in trace.text and "beta = 2.0" in trace.text
    assert expanded.name == "expand-facades" and '"my.swish"' not in expanded.text


class Square(pg.FacadeOp):
    name = "test.square"

    def attributes_schema(self, times: int = 1): ...


@pg.kernel
def squares(x):
    x[pg.global_id()] = Square()(x[pg.global_id()])


def test_a_kernel_cannot_keep_a_facade_with_no_expand():
    with pytest.raises(pg.CompileError, match=r"test.square has no `expand`") as error:
        squares[1, 4](normal(4))
    assert quoted(error) == "Square()(x[pg.global_id()])"
