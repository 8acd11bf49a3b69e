"""A user's passes, on a graph and on a kernel with facade ops in it."""

from functools import partial

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith

import playground as pg
from tests.fusion.helpers import Swish, Traced, assert_close, normal, quoted, swish

X = normal(4, 6)


class Square(pg.FacadeOp):
    name = "opaque.square"


@pg.pattern("opaque.square")
def multiply(op):
    return arith.mulf(op.operands[0], op.operands[0])


@pg.kernel
def cube_kernel(x, out):
    i = pg.global_id()
    if i < len(x):
        out[i] = x[i] ** 3


class Cube(pg.FacadeOp):
    name = "opaque.cube"

    def launch(self, x, out):
        cube_kernel[pg.cdiv(len(x), 32), 32](x, out)


def replacing_it_with(name, **attributes):
    def replace(op):
        attrs = {key: ir.Attribute.parse(text) for key, text in attributes.items()}
        return ir.Operation.create(name, [op.result.type], list(op.operands), attrs)

    return pg.pattern("opaque.square")(replace)


def test_a_pass_replaces_a_facade_and_the_rest_still_fuses():
    @pg.fuse(passes=[multiply])
    def function(x, scale):
        return Swish()(Square()(x[1:].T * scale), beta=2).sum(1) / x.shape[0]

    assert_close(function(X, 0.5), swish((X[1:].T * 0.5) ** 2, 2).sum(1) / 4)
    compiled = function.compile(X, 0.5)
    assert len(compiled.kernels) == 1
    assert "opaque.square" in compiled.stage("graph").text
    assert "opaque.square" not in compiled.stage("multiply").text


def test_a_pass_replaces_a_facade_with_a_kernel_of_the_users():
    function = pg.fuse(lambda x: Square()(x) + 1, passes=[replacing_it_with("opaque.cube")])
    x = normal(50)
    assert_close(function(x), x**3 + 1)
    compiled = function.compile(x)
    assert compiled.kernels[0].name == "cube_kernel"
    assert "opaque.cube" in compiled.reasons[0]
    assert {"tile-kernel.2", "assembly.1"} < {stage.name for stage in compiled.stages}


def test_every_op_of_a_graph_survives_being_read_back():
    def function(x, w, scale):
        h = pg.dot(x.astype(pg.f32), w.T).reshape(-1)[::2] * np.float32(scale is None)
        rows = pg.ops.layer_norm(x + pg.arange(x.shape[1]) * scale, bias=w[0]) > -np.inf
        return pg.u64(h) & (2**64 - 1), pg.ops.softmax(pg.full((2, 1), 1.5) * rows.max(1)), x

    args = X.astype(np.float16), X, 2.0
    plain, passed = (Traced(pg.fuse(function, passes=each), *args) for each in ([], [multiply]))
    assert passed.kernels == plain.kernels


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (replacing_it_with("opaque.unknown"), "left the op opaque.unknown in the graph"),
        (replacing_it_with("my.swish", beta='"two"'), "must be of type float"),
        (replacing_it_with("pg.matmul"), "pg.matmul with the wrong operands"),
        (replacing_it_with("pg.rearrange", axes="[1, 0]"), "but its type says"),
        ("cse", "has no `expand`, and no pass replaced it"),
    ],
)
def test_what_a_pass_leaves_is_checked(step, message):
    with pytest.raises(pg.CompileError, match=message) as error:
        pg.fuse(lambda x: 1 + Square()(x)).compile(X, passes=[step])
    assert quoted(error) == "Square()(x)"


def test_a_later_pass_runs_on_each_kernel():
    @pg.pattern("arith.addf", after="tile-kernel")
    def subtract(op):
        return arith.subf(*op.operands)

    assert_close(pg.fuse(lambda x: x + 1, passes=[subtract])(X), X - 1)


def test_a_pattern_may_be_a_partial():
    def swap_for(build, op):
        return build(*op.operands)

    subtract = pg.pattern("arith.addf", after="tile-kernel")(partial(swap_for, arith.subf))
    assert subtract.name == "swap-for"
    assert_close(pg.fuse(lambda x: x + 1, passes=[subtract])(X), X - 1)


def test_a_pass_replaces_facades_in_a_kernel():
    @pg.pattern("my.swish")
    def scale(op):
        beta = arith.constant(op.result.type, op.attributes["beta"].value)
        return arith.mulf(op.operands[0], beta)

    @pg.kernel(passes=[multiply, scale])
    def kernel(x):
        x[pg.global_id()] = Swish()(Square()(x[pg.global_id()]), beta=3)

    x = normal(8)
    kernel[1, 8](x)
    assert_close(x, 3 * normal(8) ** 2)


class Quotient(pg.FacadeOp):
    name = "test.quotient"
    num_inputs = 2


@pg.pattern("test.quotient")
def to_divsi(op):
    return ir.Operation.create("arith.divsi", [op.result.type], list(op.operands))


def test_a_division_that_a_pass_puts_in_is_checked_but_not_on_padding():
    divide, x = pg.fuse(lambda a, b: Quotient()(a, b), passes=[to_divsi]), np.array([6, -7, 9])
    assert divide(x, np.array([2, 2, 4])).tolist() == [3, -3, 2]
    with pytest.raises(pg.KernelError, match="division by zero"):
        divide(x, np.array([2, 0, 4]))
