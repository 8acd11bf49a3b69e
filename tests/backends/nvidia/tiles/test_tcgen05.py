"""On sm_100, dots use `tcgen05`, and their accumulators are in tensor memory."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.tiles import tcgen05
from playground.backends.nvidia.tiles.dots import Dot
from tests.backends.nvidia.tiles.test_passes import halves, notes
from tests.language.test_tiles import matmul

SIM, PTX = "sim:sm_100", "ptx:sm_100"


def small(*shape, dtype=pg.f16):
    """Whole numbers that every dtype holds exactly, as it does their products' sums."""
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype.numpy)


def product_of(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def note_of(kernel):
    return kernel.last_compiled().stage("use-tensor-memory").note


@pg.tile_kernel
def product(a, b, c, tile: pg.Const, turned: pg.Const, start: pg.Const):
    (BM, BN, BK), i, j = tile, pg.block_id(0), pg.block_id(1)
    acc, precision = pg.full((BM, BN), start, c.dtype), "tf32" if a.dtype is pg.f32 else None
    for k in range(pg.cdiv(a.shape[0 if turned[0] else 1], BK)):
        x = pg.load(a, (k, i), (BK, BM)).T if turned[0] else pg.load(a, (i, k), (BM, BK))
        y = pg.load(b, (j, k), (BN, BK)).T if turned[1] else pg.load(b, (k, j), (BK, BN))
        acc = pg.dot(x, y, acc, precision=precision)
    pg.store(c, (i, j), acc)


@pytest.mark.parametrize(
    ("where", "dtype", "tile", "turned", "start", "depth", "words"),
    [
        (PTX, pg.bf16, (128, 64, 64), (True, True), 0, 272, "whole loop"),
        (PTX, pg.f16, (256, 16, 16), (False, False), 1, 8, "whole loop"),
        (PTX, pg.f8e4m3, (128, 32, 64), (False, False), 0, 80, "whole loop"),
        (SIM, pg.i8, (128, 32, 128), (True, False), 0, 144, "whole loop"),
        (SIM, pg.f32, (128, 32, 32), (False, True), 0, 36, "whole loop"),
        (SIM, pg.f16, (128, 16, 16), (False, False), 0, 35, "keeps its accumulator"),
    ],
)
def test_each_type_at_ragged_sizes(where, dtype, tile, turned, start, depth, words):
    a, b = small(144, depth, dtype=dtype), small(depth, 48, dtype=dtype)
    c, kernel = np.zeros((144, 48), np.int32 if dtype is pg.i8 else np.float32), product.on(where)
    stored = [x.T.copy() if flip else x for x, flip in zip((a, b), turned, strict=True)]
    kernel[pg.cdiv(144, tile[0]), pg.cdiv(48, tile[1])](*stored, c, tile, turned, start)
    assert words in note_of(kernel)
    np.testing.assert_array_equal(c, product_of(a, b) + start)


def step(a, b, k, acc=None):
    return pg.dot(pg.load(a, (0, k), (128, 32)), pg.load(b, (k, 0), (32, 32)), acc)


@pytest.mark.parametrize("where", [SIM, PTX])
def test_two_accumulators_take_turns_even_where_a_loop_is_empty(where):
    @pg.tile_kernel(target=where)
    def prefixes(a, b, c):
        for i in range(c.shape[0]):
            acc = pg.zeros((128, 32), pg.f32)
            for k in range(i & 3):
                acc = step(a, b, k, acc)
            pg.store(c[i], (0, 0), acc)

    a, b, c = small(100, 96), small(96, 24), np.ones((7, 100, 24), np.float32)
    prefixes[1](a, b, c)
    assert "two accumulators" in note_of(prefixes)
    depths = [32 * (i & 3) for i in range(7)]
    np.testing.assert_array_equal(c, [product_of(a[:, :k], b[:k]) for k in depths])


@pytest.mark.parametrize(
    ("where", "options"), [(PTX, {}), (SIM, {"num_warps": 8}), (SIM, {"num_stages": 1})]
)
def test_a_result_feeds_the_next_dot_whose_accumulator_is_rescaled(where, options):
    @pg.tile_kernel(target=where, **options)
    def chain(q, k, v, out):
        for i in range(out.shape[0]):
            queries, acc = pg.load(q[i], (0, 0), (128, 32)), pg.full((128, 32), 1, pg.f32)
            for j in range(i & 3):
                scores = pg.dot(queries, pg.load(k, (j, 0), (32, 32)).T)
                acc = pg.dot(scores.astype(pg.f16), pg.load(v, (j, 0), (32, 32)), acc * 2)
            pg.store(out[i], (0, 0), acc)

    q, k, v, out = small(6, 99, 32), small(90, 32), small(90, 24), np.zeros((6, 99, 24), np.float32)
    chain[1](q, k, v, out)
    if "num_stages" not in options:
        assert "starts one iteration early" in note_of(chain) and "runs on" in note_of(chain)
    if where == PTX:
        assert ".f32x2" in chain.last_compiled().ptx
    for i, found in enumerate(out):
        expected = np.ones_like(found)
        for keys in (slice(32 * j, 32 * j + 32) for j in range(i & 3)):
            expected = 2 * expected + product_of(product_of(q[i], k[keys].T), v[keys])
        np.testing.assert_array_equal(found, expected)


def test_a_ring_with_two_readers_and_a_sum_that_is_read_in_the_loop():
    @pg.tile_kernel(target=SIM)
    def gated(a, b, other, out):
        x, y, history = (pg.zeros((128, 32), pg.f32) for _ in range(3))
        for k in range(pg.cdiv(a.shape[1], 32)):
            left = pg.load(a, (0, k), (128, 32))
            x = pg.dot(left, pg.load(b, (k, 0), (32, 32)), x)
            y, history = pg.dot(left, pg.load(other, (k, 0), (32, 32)), y), history + y
        pg.store(out, (0, 0), x - y + history)

    a, b, other = small(128, 160), small(160, 32), small(160, 32)[::-1].copy()
    gated[1](a, b, other, out := np.zeros((128, 32), np.float32))
    history = sum(product_of(a[:, :k], other[:k]) for k in range(0, 160, 32))
    np.testing.assert_array_equal(out, product_of(a, b) - product_of(a, other) + history)


def test_every_way_out_frees_tensor_memory():
    @pg.tile_kernel(target=PTX)
    def leave(a, b, c, steps):
        if pg.block_id() == 0:
            return
        acc = step(a, b, 0)
        for k in range(1, steps[0]):  # Interrupt may end this loop.
            if pg.block_id() == 1:
                return
            acc = step(a, b, k, acc)
        pg.store(c, (0, 0), acc)

    a, b, c = small(128, 64), small(64, 32), np.zeros((128, 32), np.float32)
    leave[3](a, b, c, np.array([2]))
    np.testing.assert_array_equal(c, product_of(a, b))
    assert leave.last_compiled().ptx.count("tcgen05.dealloc") == 4


@pytest.mark.parametrize(("height", "loads"), [(128, 1), (256, 4)])
def test_a_result_is_stored_in_parts_and_a_large_one_is_loaded_so(height, loads):
    a, b, c = small(264, 40), small(40, 136), np.zeros((264, 136), np.float16)
    kernel = matmul.on(PTX).options(num_warps=8)
    kernel[pg.cdiv(264, height), 1](a, b, c, height, 256, 32)
    np.testing.assert_array_equal(c, product_of(a, b))
    compiled = kernel.last_compiled()
    assert "in 4 parts" in compiled.stage("store-with-tma").note
    assert compiled.ptx.count("tcgen05.wait::ld") == loads


def test_a_sum_of_8_bit_floats_stays_in_tensor_memory():
    a, b = small(100, 144, dtype=pg.f8e5m2), small(144, 48, dtype=pg.f8e5m2)

    @pg.tile_kernel(target=SIM)
    def summed(a, b, c):
        acc = pg.zeros((128, 64), pg.f32)
        for k in range(pg.cdiv(a.shape[1], 64)):
            acc += pg.dot(pg.load(a, (0, k), (128, 64)), pg.load(b, (k, 0), (64, 64)))
        pg.store(c, (0, 0), acc)

    summed[1](a, b, c := np.zeros((100, 48), np.float32))
    assert "whole loop" in note_of(summed)
    np.testing.assert_array_equal(c, product_of(a, b))


def test_attention():
    q, k, v = (small(1, length, 64) / 2 for length in (130, 260, 260))
    v[0, 129, 1] = np.nan  # The second block starts again, with dots that have no producer.
    with pg.use(PTX):
        found = pg.ops.attention(q, k, v, causal=True)
    with pg.use("cpu"):
        np.testing.assert_allclose(found, pg.ops.attention(q, k, v, causal=True), atol=2e-3)


def test_the_descriptors_are_tritons_and_nothing_spills():
    compiled = matmul.compile(*halves(), 128, 256, 64, target="sm_100")
    assert ".target sm_100a" in compiled.ptx
    assert str(0x4000_4040_0000_0000) in compiled.ptx and str(0x4000_4040_0200_0000) in compiled.ptx
    assert "UTCHMMA" in compiled.sass and compiled.resources.spill_stores == 0


@pytest.mark.parametrize(
    ("element", "width", "along_k", "word"),
    [
        ("bf16", 128, (False, False), 0x8218490),
        ("f16", 32, (True, False), 0x8090010),
        ("f8E4M3FN", 256, (True, False), 0x8410010),
        ("f8E5M2", 64, (False, True), 0x8108490),
        ("f32", 64, (True, True), 0x8100910),
    ],
)
def test_the_instruction_descriptor_is_tritons(element, width, along_k, word):
    dot = Dot(128, width, 64, element, 2, "f32", True, (False, False))
    assert tcgen05.instruction_descriptor(dot, width, along_k) == word


@pytest.mark.parametrize(
    ("chip", "dtype", "tile", "reason"),
    [
        ("sm_100", pg.f16, (64, 16, 16), "our tcgen05 needs M of 128"),
        ("sm_100", pg.f32, (128, 16, 8), "our tcgen05 reads tf32 only along K"),
        ("sm_103", pg.i8, (128, 32, 32), "sm_103 has no tcgen05 for s8"),
    ],
)
def test_the_note_says_why_a_dot_falls_back(chip, dtype, tile, reason):
    a, c = small(64, 64, dtype=dtype), np.zeros((64, 64), np.int32 if dtype is pg.i8 else "f")
    said = notes(product, [a, a, c, tile, (False, False), 0], chip)
    assert f"uses mma.sync, because {reason}" in said
