"""`pg.dot_scaled` on the chips whose tensor cores apply the scales."""

import numpy as np
import pytest

import playground as pg
from tests.language.test_dots import FP4, multiply, packed, scaled

E4M3, E5M2 = pg.f8e4m3, pg.f8e5m2


@pg.tile_kernel
def matmul(a, a_scale, b, b_scale, c, M: pg.Const, N: pg.Const, K: pg.Const):
    """`b` is (N, K). `K` is the numbers in one step, and FP4 has two in each byte."""
    i, j = pg.block_id(0), pg.block_id(1)
    a_depth, b_depth = (K // 2 if x.dtype is pg.u8 else K for x in (a, b))
    acc = pg.zeros((M, N))
    for k in range(pg.cdiv(a.shape[1], a_depth)):
        left, right = pg.load(a, (i, k), (M, a_depth)), pg.load(b, (j, k), (N, b_depth))
        left_scale = pg.load(a_scale, (i, k), (M, K // 32))
        acc += pg.dot_scaled(left, left_scale, right.T, pg.load(b_scale, (j, k), (N, K // 32)))
    pg.store(c, (i, j), acc)


def operands(m, n, k, left, right):
    rng = np.random.default_rng(0)
    a, b = rng.normal(0, 3, (m, k)).astype(left), rng.normal(0, 3, (n, k)).astype(right)
    a_scale, b_scale = (rng.integers(124, 129, (len(x), k // 32), np.uint8) for x in (a, b))
    return a, a_scale, b, b_scale


def check(target, shape, tile, left, right, **options):
    """Returns each stage's note."""
    a, a_scale, b, b_scale = operands(*shape, left, right)
    c, kernel = np.ones(shape[:2], np.float32), matmul.on(target).options(**options)
    arguments = packed(a), a_scale, packed(b), b_scale, c, *tile
    kernel[pg.cdiv(shape[0], tile[0]), pg.cdiv(shape[1], tile[1])](*arguments)
    np.testing.assert_allclose(c, scaled(a, a_scale) @ scaled(b, b_scale).T, 1e-5, 1e-2)
    return {stage.name: stage.note for stage in kernel.compile(*arguments).stages}


@pytest.mark.parametrize(
    ("target", "shape", "tile", "left", "right"),
    [
        ("ptx:sm_120", (70, 45, 512), (64, 32, 128), E4M3, E5M2),
        ("ptx:sm_120", (40, 20, 352), (32, 16, 256), FP4, FP4),
        ("sim:sm_120", (20, 12, 96), (16, 8, 32), E5M2, E4M3),
        ("sim:sm_120", (33, 70, 160), (32, 64, 64), FP4, FP4),
        ("ptx:sm_100", (130, 200, 672), (128, 256, 128), E4M3, E5M2),
        ("ptx:sm_100", (100, 70, 608), (128, 64, 256), FP4, FP4),
        ("sim:sm_100", (200, 40, 64), (256, 32, 64), E5M2, E4M3),
    ],
    ids=str,
)
def test_the_tensor_cores_apply_the_scales(target, shape, tile, left, right):
    notes = check(target, shape, tile, left, right)
    assert "is scaled by the tensor cores" in notes["use-block-scales"]
    assert "a ring of" in notes["pipeline-loads"]


@pytest.mark.parametrize(
    ("target", "tile", "left", "right", "reason"),
    [
        ("sim:sm_120", (16, 8, 64), E4M3, FP4, "both operands must be 8-bit floats, or both FP4"),
        ("sim:sm_120", (16, 8, 32), FP4, FP4, "tensor cores need"),
        ("sim:sm_100", (16, 8, 32), E4M3, E4M3, "our tcgen05 needs M of 128"),
    ],
    ids=str,
)
def test_other_dots_are_scaled_in_software(target, tile, left, right, reason):
    notes = check(target, (20, 12, 96), tile, left, right)
    assert f"in software, because {reason}" in notes["use-block-scales"]


def test_the_scales_of_a_must_not_reach_those_of_b():
    """The first tile's scales just fit. The second is left to software, and is too large."""
    notes = check("sim:sm_100", (100, 20, 992), (128, 32, 1024), FP4, FP4, num_stages=1)
    assert "is scaled by the tensor cores" in notes["use-block-scales"]
    with pytest.raises(pg.CompileError, match="use smaller tiles"):
        check("sim:sm_100", (100, 20, 96), (512, 32, 512), FP4, FP4, num_stages=1)


def test_a_b_that_is_stored_along_n_and_the_extreme_scales():
    a, a_scale, b, b_scale = operands(16, 8, 64, FP4, FP4)
    a_scale[:4], b_scale[0], b_scale[1, 1] = 0, 240, 255
    a_scale[4:] -= 20
    with pg.use("ptx:sm_120"):
        got = multiply(a, a_scale, b, b_scale, np.zeros((16, 8), np.float32))
    np.testing.assert_allclose(got, scaled(a, a_scale) @ scaled(b, b_scale).T, 1e-6, 1e-40)


def test_scales_that_are_missing_or_computed():
    @pg.tile_kernel(target="sim:sm_120")
    def product(c):
        a, b = pg.full((16, 64), 1.5, E4M3), pg.full((64, 8), 2, E5M2)
        b_scale = pg.u8(120 + pg.arange(16).reshape(8, 2))
        pg.store(c, (0, 0), pg.dot_scaled(a, None, b, b_scale, 1))

    product[1](c := np.zeros((16, 8), np.float32))
    expected = 1 + 3 * 32 * (2.0 ** np.arange(-7, 9)).reshape(8, 2).sum(axis=1)
    np.testing.assert_array_equal(c, np.tile(expected, (16, 1)))


def test_tcgen05_with_no_ring_and_with_an_empty_loop():
    notes = check("sim:sm_100", (50, 40, 96), (128, 32, 32), E4M3, E4M3, num_stages=1, num_warps=8)
    assert notes["use-tensor-memory"].endswith("keeps its accumulator there")
    check("sim:sm_100", (50, 40, 0), (128, 32, 128), E4M3, E4M3)


def test_one_tcgen05_dot_whose_b_is_stored_along_n():
    a, a_scale, b, b_scale = operands(128, 32, 64, E4M3, E5M2)
    with pg.use("ptx:sm_100"):
        got = multiply(a, a_scale, b, b_scale, np.ones((128, 32), np.float32))
    np.testing.assert_allclose(got, scaled(a, a_scale) @ scaled(b, b_scale).T + 1, atol=1e-2)


@pytest.mark.parametrize("target", ["sim:sm_100", "sim:sm_120"])
def test_a_block_that_takes_several_tiles(target):
    @pg.tile_kernel(target=target)
    def persistent(a, a_scale, b, b_scale, c):
        for j in range(pg.cdiv(c.shape[1], 32)):
            acc = pg.load(c, (0, j), (128, 32))
            for k in range(pg.cdiv(a.shape[1], 32)):
                left, right = pg.load(a, (0, k), (128, 32)), pg.load(b, (j, k), (32, 32))
                scales = pg.load(a_scale, (0, k), (128, 1)), pg.load(b_scale, (j, k), (32, 1))
                acc = pg.dot_scaled(left, scales[0], right.T, scales[1], acc)
            pg.store(c, (0, j), acc)

    a, a_scale, b, b_scale = given = operands(100, 90, 96, E4M3, E4M3)
    persistent[1](*given, c := np.ones((100, 90), np.float32))
    np.testing.assert_allclose(c, scaled(a, a_scale) @ scaled(b, b_scale).T + 1, atol=1e-2)


@pytest.mark.parametrize(("target", "m"), [("sim:sm_100", 128), ("sim:sm_120", 16)])
def test_scales_that_the_loop_carries(target, m):
    @pg.tile_kernel(target=target)
    def product(a, a_scale, b, c):
        acc, scale = pg.zeros((m, 32)), pg.load(a_scale, (0, 0), (m, 1))
        for k in range(a.shape[1] // 32):
            left, right = pg.load(a, (0, k), (m, 32)), pg.load(b, (0, k), (32, 32))
            acc += pg.dot_scaled(left, scale, right.T, None)
            scale = pg.load(a_scale, (0, k + 1), (m, 1))
        pg.store(c, (0, 0), acc)

    a, a_scale, b, _ = operands(13, 20, 96, E4M3, E4M3)
    product[1](a, a_scale, b, c := np.ones((13, 20), np.float32))
    np.testing.assert_allclose(c, scaled(a, a_scale) @ b.astype(float).T, atol=1e-2)
