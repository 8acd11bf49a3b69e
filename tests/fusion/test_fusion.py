"""What the fusion pass decides, and the tiles that its kernels get."""

import re

import numpy as np
import pytest
from mlir import ir

import playground as pg
from tests.fusion.helpers import K, M, N, Swish, Traced, normal

X, W, B = normal(6, 6), normal(6, 6), normal(6)


def two_results(x, w, b):
    h = x @ w + b
    return pg.maximum(h, 0), pg.tanh(h).T, h


def norm_with_statistics(x, w, b):
    mean = x.mean(1, keepdims=True)
    return (x - mean) * b, mean


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, b: pg.tanh(x * w + b) - 2 * x,
        lambda x, w, b: Swish()(x.T @ w.T + pg.exp(b)) + x,
        lambda x, w, b: (x + 1).T * w,
        lambda x, w, b: x @ w.astype(pg.f32).T,
        lambda x, w, b: Swish()(pg.ops.softmax(x * w, axis=0) + b),
        lambda x, w, b: pg.ops.layer_norm(x + w, b, b).astype(pg.f16) * 2,
        lambda x, w, b: x - pg.log(pg.sum(pg.exp(x), 1))[:, None],
        lambda x, w, b: (pg.ops.sum(x, 1) + b, pg.max(x, 1)),
        lambda x, w, b: x[:, :3] * x[:, 3:],
        lambda x, w, b: (pg.ops.softmax(x), x + 1, x.max(1)),
        lambda x, w, b: (x.max(1), x.sum(1), x > 1),
        two_results,
        norm_with_statistics,
    ],
)
def test_these_are_one_kernel(function):
    traced = Traced(function, X, W.astype(np.float16), B)
    assert len(traced.kernels) == 1
    assert traced.program.reasons == []


def shared_operand(x, w, b):
    small = pg.exp(b)
    return x * small, small


def read_both_ways(x, w, b):
    y = pg.exp(x)
    return y + y.T


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w, b: pg.tanh(x @ w + b) @ w, "tanh .* with matmul .* reads each operand"),
        (lambda x, w, b: x @ w + w @ x, "matmul .* with add .* one matmul"),
        (lambda x, w, b: pg.ops.softmax(x @ w + b), "add .* in softmax .* needs whole rows"),
        (lambda x, w, b: pg.ops.softmax(x) - x.sum(0), "one set of axes"),
        (lambda x, w, b: x + x @ b, "it is broadcast"),
        (lambda x, w, b: (x + 1).reshape(-1) * 2, "add .* with reshape .* view of memory"),
        (lambda x, w, b: pg.ops.attention(x * 2, w, w), "multiply .* with pg.attention"),
        (lambda x, w, b: (x + 1, b + 1), "other axes, or read none of the same arrays"),
        (shared_operand, "exp .* with multiply .* smaller shape"),
        (read_both_ways, "exp .* with add .* different axes"),
    ],
)
def test_these_are_two_and_the_stage_says_why(function, reason):
    traced = Traced(function, X, W, B)
    stage = traced.stages["fuse"]
    assert len(traced.kernels) == 2
    assert "became 2 kernels" in stage.note
    assert re.search(reason, stage.note) and re.search(reason, stage.text)


def test_an_epilogue_stays_with_its_matmul():
    first, second = Traced(lambda x, w, b: pg.ops.softmax(pg.erf(x @ w + b)), X, W, B).kernels
    assert "vector.contract" in first and "math.erf" in first
    assert "math.erf" not in second


def test_small_work_is_repeated_and_dead_work_dropped():
    def layers(x, w, b):
        scale, _ = pg.exp(b), pg.sin(x @ x)
        return (x @ w * scale) @ w * scale

    kernels = Traced(layers, X, W, B).kernels
    assert ["math.exp" in each for each in kernels] == [True, True]
    assert not any("math.sin" in each for each in kernels)


def test_contiguous_operands_of_one_shape_become_vectors():
    (kernel,) = Traced(lambda x, y: x * y + 1, normal(2, 3, 4, 5), normal(2, 3, 4, 5)).kernels
    assert "memref<?xf32" in kernel and "memref<?x?" not in kernel


def test_a_batch_times_one_matrix_is_one_product():
    (kernel,) = Traced(lambda x, w, b: x @ w + b, normal(3, 4, 6), W, B).kernels
    assert "memref<?x?x?" not in kernel


def test_the_graph_stages_are_mlir_in_the_users_names():
    def layer(x: pg.GlobalTensor[pg.f32, M, K], w: pg.GlobalTensor[pg.f32, K, N], b, scale):
        hidden = x @ w + b
        return Swish()(hidden * scale, beta=1.5)

    stages = Traced(layer, X, W, B, 0.5).stages
    assert list(stages) == ["python", "graph", "expand-graph", "fuse"]
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        modules = {name: ir.Module.parse(stages[name].text) for name in list(stages)[1:]}
        ops = list(modules["graph"].body.operations[0].regions[0].blocks[0])
        facade = ops[-2]
        assert [op.operation.name for op in ops[:2]] == ["pg.matmul", "pg.add"]
        assert (facade.operation.name, facade.attributes["beta"].value) == ("my.swish", 1.5)
        assert str(facade.result.type) == 'tensor<?x?xf32, ["M", "N"]>'
    assert "%hidden" in stages["graph"].text
    assert "my.swish" not in stages["fuse"].text


def test_an_endless_function_is_refused():
    def long(x):
        while True:
            x = -x

    with pytest.raises(pg.CompileError, match="more than 10,000 ops"):
        Traced(long, B)


def test_a_matmul_with_a_64_bit_epilogue_fits_in_a_small_shared_memory():
    def function(x):
        return np.maximum(x.argmax(0, keepdims=True), x @ x)

    x = (np.arange(64, dtype=np.int16) % 5 - 2).reshape(8, 8)
    np.testing.assert_array_equal(pg.fuse(function).on("sim:sm_75")(x), function(x))


@pytest.mark.parametrize(
    "epilogue",
    [lambda h, scale: 0.5 * h, lambda h, scale: h + 1, lambda h, scale: h * (scale / 2)],
    ids=["a float", "an int", "an argument"],
)
def test_a_python_number_in_an_epilogue_does_not_shrink_the_tile(epilogue):
    """With the 64 by 64 tile of 64-bit values, a matmul is far slower on an H100."""
    x = np.zeros((8, 8), np.float16)
    fused = pg.fuse(lambda x, w, scale: epilogue(pg.dot(x, w), scale))
    compiled = fused.compile(x, x.copy(), 3.0, target="sm_90")
    assert "vector<128x256xf32>" in compiled.stage("tile-kernel").text
