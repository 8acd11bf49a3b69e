"""Each way to load ahead gives NumPy's answer, for loops shorter and longer than its ring."""

import numpy as np
import pytest

import playground as pg
from tests.kit import CUDA
from tests.language.test_tiles import whole

M, N, BK = 50, 56, 32
DEPTHS = 0, 16, 48, 176  # No iteration, one, fewer than the stages, and more.
WHERE = ["sim:sm_75", "ptx:sm_80", "sim:sm_90", CUDA]


def halves(*shape):
    return whole(*shape, dtype=np.float16)


def product(left, b, c):
    """`left(k)` is the left operand of step k."""
    acc = pg.zeros((64, 64))
    for k in range(pg.cdiv(len(b), BK)):
        acc = pg.dot(left(k), pg.load(b, (k, 0), (BK, 64)), acc)
    pg.store(c, (0, 0), acc)


def run(kernel, where, *args, depth, columns=N):
    """The launch's right operand and its result."""
    b, c = halves(depth, columns), np.full((M, columns), np.nan, np.float32)
    kernel.on(where)[1](*args, b, c)
    return b.astype(float), c


def note_for(kernel, where, *args, depth, columns=N):
    b, c = halves(depth, columns), np.empty((M, columns), np.float32)
    return kernel.compile(*args, b, c, target=where).stage("pipeline-loads").note


def has_copies(where):
    return not where.endswith("75")


@pg.tile_kernel
def plain(a, b, c):
    product(lambda k: pg.load(a, (0, k), (64, BK)), b, c)


@pytest.mark.parametrize("where", WHERE)
@pytest.mark.parametrize("warps", [4, 8])
def test_rows_that_are_not_aligned_pass_through_registers(where, warps):
    kernel = plain.options(num_warps=warps)
    for depth in (1, 33, 99):
        b, c = run(kernel, where, a := halves(M, depth), depth=depth, columns=45)
        np.testing.assert_array_equal(c, a @ b)
    note = note_for(kernel, where, a, depth=depth, columns=45)
    assert "a is loaded ahead into registers" in note and "b is loaded ahead" in note
    assert ("a ring of 2 stages for a and b, filled from registers" in note) == (warps == 8)


@pytest.mark.parametrize("where", WHERE)
def test_weights_that_are_scaled_before_their_dot(where):
    @pg.tile_kernel
    def kernel(codes, scales, b, c):
        def left(k):
            return (pg.load(codes, (0, k), (64, BK)) >> 1) * pg.load(scales, (0, k), (64, 1))

        product(lambda k: left(k).astype(pg.f16), b, c)

    for depth in DEPTHS:
        codes, scales = whole(M, depth, dtype=np.int8), halves(M, 7)
        b, c = run(kernel, where, codes, scales, depth=depth)
        np.testing.assert_array_equal(c, (codes >> 1) * scales.repeat(BK, 1)[:, :depth] @ b)
    note = note_for(kernel, where, codes, scales, depth=depth)
    assert "scales is loaded ahead into registers" in note
    assert ("stages for codes" in note) == has_copies(where)


@pg.tile_kernel
def gathered(a, rows, b, c):
    chosen = pg.load(rows, 0, 64, fill=-1)[:, None]

    def left(k):
        columns = k * BK + pg.arange(BK)
        return pg.gather(a, (chosen, columns), (chosen != -1) & (columns < a.shape[1]))

    product(left, b, c)


@pytest.mark.parametrize("where", WHERE)
def test_rows_that_are_gathered(where):
    rows = np.random.default_rng(0).integers(-1, 9, M)
    for depth in (35, *DEPTHS):
        b, c = run(gathered, where, a := halves(9, depth), rows, depth=depth)
        np.testing.assert_array_equal(c, np.where(rows[:, None] < 0, 0, a[rows]) @ b)
    note = note_for(gathered, where, a, rows, depth=depth)
    assert ("stages for a and b, filled by cp.async" in note) == has_copies(where)


@pytest.mark.parametrize("where", ["sim:sm_75", "ptx:sm_80"])
@pytest.mark.parametrize("row", [9, -2])
def test_a_gathered_row_that_is_not_there_is_an_error(where, row):
    with pytest.raises(pg.KernelError, match=f"index {row} is out of bounds for axis 0 of a"):
        run(gathered, where, halves(9, 48), np.array([1, row, 2]), depth=48)


@pytest.mark.parametrize("where", WHERE)
def test_each_step_gathers_the_rows_that_a_tile_names(where):
    @pg.tile_kernel
    def kernel(a, rows, b, c):
        acc = pg.zeros((64, 64))
        for k in range(pg.cdiv(len(rows), BK)):
            right = pg.gather(b, (pg.load(rows, k, BK)[:, None], pg.arange(64)))
            acc = pg.dot(pg.load(a, (0, k), (64, BK)), right, acc)
        pg.store(c, (0, 0), acc)

    for depth in DEPTHS[1:]:
        a, rows = halves(M, depth), np.arange(depth, dtype=np.int32) * 5 % 11
        b, c = run(kernel, where, a, rows, depth=11, columns=64)
        np.testing.assert_array_equal(c, a @ b[rows])
    note = note_for(kernel, where, a, rows, depth=11, columns=64)
    assert ("stages for b and a" in note) == has_copies(where)


@pytest.mark.parametrize(
    ("columns", "limit", "width"),
    [
        (lambda rows, steps: steps + 8, 16, 8),
        (lambda rows, steps: steps + 8, 19, 1),
        (lambda rows, steps: steps + 4, 32, 1),
        (lambda rows, steps: steps * 2, 32, 1),
        (lambda rows, steps: 15 - steps, 32, 1),
        (lambda rows, steps: steps + rows, 32, 1),
    ],
)
def test_only_whole_runs_are_gathered_as_vectors(columns, limit, width):
    @pg.tile_kernel(num_warps=1, target="sim:sm_80")
    def kernel(x, out):
        rows = 15 - pg.arange(16)[:, None]
        places = columns(rows, pg.arange(16))
        pg.store(out, (0, 0), pg.gather(x, (rows, places), places < limit))

    x, out = np.arange(1, 513, dtype=np.float16).reshape(16, 32), np.ones((16, 16), np.float16)
    kernel[1](x, out)
    rows = 15 - np.arange(16)[:, None]
    places = columns(rows, np.arange(16))
    np.testing.assert_array_equal(out, np.where(places < limit, x[rows, places], 0))
    assert pg.profile(kernel[1], x, out).global_load_requests == 8 // width


@pytest.mark.parametrize("where", WHERE)
def test_a_table_of_pages_is_not_read_past_the_last_iteration(where):
    @pg.tile_kernel
    def kernel(pages, table, b, c):
        def left(k):
            page = table[k] if k < len(table) else 0
            return pg.load(pages[page], (0, 0), (64, BK))

        product(left, b, c)

    pages, table = halves(4, M, BK), np.array([2, 0, 3, 1])
    for steps in (0, 1, 5):
        b, c = run(kernel, where, pages, table, depth=steps * BK)
        a = np.hstack(pages[[*table, 0]])[:, : steps * BK]
        np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("where", WHERE[1:])
def test_an_array_that_is_chosen_at_run_time(where):
    @pg.tile_kernel
    def kernel(arrays, which, b, c):
        a = arrays[which]
        product(lambda k: pg.load(a, (0, k), (64, BK)), b, c)

    arrays = [halves(M, 80), -halves(M, 80), halves(M, 80) + 1]
    for which, a in enumerate(arrays):
        b, c = run(kernel, where, arrays, which, depth=80)
        np.testing.assert_array_equal(c, a @ b)
    assert "for a and b, filled by cp.async" in note_for(kernel, where, arrays, 0, depth=80)
    arrays[1] = halves(M, 79)
    assert "a is loaded ahead into registers" in note_for(kernel, where, arrays, 0, depth=80)


def test_a_fill_of_minus_zero_is_not_left_to_the_hardware():
    @pg.tile_kernel
    def kernel(a, b, c):
        product(lambda k: pg.where(1 / pg.load(a, (0, k), (64, BK), -0.0) < 0, b[0, 0], 0), b, c)

    b, c = run(kernel, "sim:sm_80", np.ones((M, 8), np.float16), depth=BK)
    np.testing.assert_array_equal(c[0], b[0, 0] * b[8:].sum(0))


@pytest.mark.parametrize("where", ["ptx:sm_80", CUDA])
def test_round_sizes_get_code_that_tests_whole_tiles(where):
    @pg.tile_kernel(target=where)
    def kernel(a, b, c):
        acc = pg.zeros((64, 128))
        for k in range(-1, pg.cdiv(len(b), BK) + 1):  # The first and the last tiles are outside.
            left = pg.load(a[:, 1], (pg.block_id(), k), (64, BK))
            acc = pg.dot(left, pg.load(b, (k, 0), (BK, 128)), acc)
        pg.store(c, (pg.block_id(), 0), acc)

    # The view of `a` loses one of its round sizes.
    for depth, columns in (128, 128), (120, 72), (128, 128):
        a, b = halves(70, 128, depth), halves(depth, columns)
        c = np.ones((192, 128), np.float32)
        kernel[3](a, b, c)
        expected = np.pad(a[:, 1].astype(float) @ b, ((0, 122), (0, 128 - columns)))
        np.testing.assert_array_equal(c, expected)


def test_only_a_loop_of_copies_is_compiled_again_for_round_sizes():
    def differs(chip):
        arrays = ([halves(n, n)] * 2 + [np.empty((n, n), np.float32)] for n in (128, 120))
        first, second = (plain.compile(*each, target=chip).ptx for each in arrays)
        return first != second

    assert differs("sm_80") and not differs("sm_75")


@pytest.mark.parametrize("where", ["sim:sm_75", "sim:sm_80", "sim:sm_100"])
@pytest.mark.parametrize("depth", [75, 80])
def test_a_loop_that_is_entered_again_after_its_result_has_used_its_bytes(where, depth):
    @pg.tile_kernel(target=where, num_warps=8)
    def kernel(a, b, c):
        for i in range(pg.cdiv(len(a), 128)):
            acc = pg.zeros((128, 64))
            for k in range(i % 3, pg.cdiv(depth, BK)):
                left = -pg.load(a, (i, k), (128, BK))
                acc = pg.dot(left, pg.load(b, (0, k), (64, BK)).T, acc)
            pg.store(c, (0, i), acc.T)

    a, b, c = halves(400, depth), halves(N, depth), np.empty((N, 400), np.float32)
    kernel[1](a, b, c)
    is_summed = np.arange(depth) >= np.arange(400)[:, None] // 128 % 3 * BK
    np.testing.assert_array_equal(c, b.astype(float) @ -(a * is_summed).T)


def test_a_fused_product_of_round_sizes_gets_a_ring():
    compiled = pg.fuse(lambda a, b: a @ b + 1).compile(*halves(2, 128, 128), target="sim:sm_80")
    assert any("filled by cp.async" in stage.note for stage in compiled.stages)


def test_the_padding_between_small_rings_is_counted():
    @pg.tile_kernel(num_warps=8)
    def kernel(a, b, scales, zeros, c):
        acc = pg.zeros((256, 128))
        for k in range(pg.cdiv(len(b), 64)):
            scale, zero = (pg.load(each, (k, 0), (1, 128)) for each in (scales, zeros))
            right = (pg.load(b, (k, 0), (64, 128)) * scale + zero).astype(pg.f16)
            acc = pg.dot(pg.load(a, (0, k), (256, 64)), right, acc)
        pg.store(c, (0, 0), acc)

    # Three stages would fill shared memory to its last byte, if the rings had no gaps between them.
    x, y = halves(64, 64), np.empty((64, 64), np.float32)
    compiled = kernel.compile(x, x, y, y, y.copy(), target="sim:sm_80")
    assert "a ring of 2 stages (3 do not fit)" in compiled.stage("pipeline-loads").note


def test_a_step_that_overflows_when_doubled_loads_nothing_more():
    @pg.tile_kernel(num_stages=4)
    def kernel(pages, table, stop, b, c):
        acc = pg.zeros((64, 64))
        for k in range(0, stop, 3 * 2**61):
            left = pg.load(pages[table[k]], (0, 0), (64, BK))
            acc = pg.dot(left, pg.load(b, (k, 0), (BK, 64)), acc)
        pg.store(c, (0, 0), acc)

    pages = halves(2, M, BK)
    b, c = run(kernel, "sim:sm_80", pages, np.array([1, 0]), 2, depth=BK)
    np.testing.assert_array_equal(c, pages[1] @ b)


def test_a_gather_whose_rows_are_hashed_at_length():
    @pg.tile_kernel(num_warps=1, target="sim:sm_80")
    def kernel(x, out):
        rows = pg.arange(16)[:, None] + pg.zeros((16, 16), pg.i64)
        for _ in pg.static_range(41):  # Each step doubles the paths through the ops.
            rows ^= rows >> 2
        pg.store(out, (0, 0), pg.gather(x, (rows, pg.arange(16))))

    x, out, rows = halves(16, 16), np.empty((16, 16), np.float16), np.arange(16)
    kernel[1](x, out)
    np.testing.assert_array_equal(out, x[rows ^ rows >> 2])
    assert pg.profile(kernel[1], x, out).global_load_requests == 1
