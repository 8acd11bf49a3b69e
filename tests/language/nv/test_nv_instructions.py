"""Each function of pg.nv does what docs/hardware.md says, as written and as shipped."""

import numpy as np
import pytest

import playground as pg
from playground import nv
from playground.bench import counting
from playground.runtime import selection
from tests.kit import ANY_GPU, EXAMPLES, example
from tests.language.nv.kit import (
    assert_assembles_quietly,
    run_both_ways,
    small_integers,
)


def fragment(matrix, rows, k):
    """This lane's part of an operand that is held with its rows along K."""
    g, t = divmod(pg.thread_id() % 32, 4)
    each = 4 // matrix.dtype.itemsize
    return [
        matrix[g + down, across + each * t + v]
        for across in pg.static_range(0, k, 4 * each)
        for down in pg.static_range(0, rows, 8)
        for v in pg.static_range(each)
    ]


def store_sums(sums, out):
    warp, lane = divmod(pg.thread_id(), 32)
    for number, total in enumerate(sums):
        row = 16 * warp + lane // 4 + 8 * (number // 2 % 2)
        out[row, 8 * (number // 4) + 2 * (lane % 4) + number % 2] = total


@pytest.mark.parametrize(
    ("a_dtype", "b_dtype", "k", "chip"),
    [
        (pg.f16, pg.f16, 8, "sm_75"),
        (pg.f16, pg.f16, 16, "sm_80"),
        (pg.bf16, pg.bf16, 8, "sm_80"),
        (pg.bf16, pg.bf16, 16, "sm_90"),
        (pg.f32, pg.f32, 4, "sm_80"),
        (pg.f32, pg.f32, 8, "sm_86"),
        (pg.i8, pg.i8, 16, "sm_80"),
        (pg.u8, pg.i8, 32, "sm_80"),
        (pg.f8e4m3, pg.f8e5m2, 32, "sm_89"),
    ],
    ids=str,
)
def test_mma_multiplies(a_dtype, b_dtype, k, chip):
    @pg.kernel
    def product(a, b, out):
        store_sums(nv.mma(fragment(a, 16, k), fragment(b, 8, k), (1, 1, 1, 1)), out)

    a, b = small_integers((16, k), a_dtype), small_integers((8, k), b_dtype, seed=1)
    out = np.zeros((16, 8))
    run_both_ways(product, chip, 32, a, b, out)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float).T + 1)


@pytest.mark.parametrize(
    ("dtype", "num", "trans"),
    [(pg.f16, 1, False), (pg.bf16, 4, True), (pg.u8, 2, False), (pg.f32, 4, False)],
    ids=str,
)
def test_ldmatrix_deals_out_rows_and_stmatrix_undoes_it(dtype, num, trans):
    width = 16 // dtype.itemsize

    @pg.kernel
    def there_and_back(x, out):
        before, after = pg.shared((32, width), dtype), pg.shared((32, width), dtype)
        lane = pg.thread_id()
        for j in range(width):
            before[lane, j], after[lane, j] = x[lane, j], 0
        pg.barrier()
        numbers = nv.ldmatrix(nv.pointer(before, lane), num, trans)
        nv.stmatrix(nv.pointer(after, lane), numbers, trans)
        for j, number in enumerate(numbers):
            out[0, lane, j] = number
        for j in range(width):
            out[1, lane, j] = after[lane, j]

    x = (np.arange(32 * width) % 251).reshape(32, width).astype(dtype.numpy)
    out = np.zeros((2, 32, width), dtype.numpy)
    run_both_ways(there_and_back, "sm_90", 32, x, out)
    matrices = x[: 8 * num].reshape(num, 8, width)
    by_lane = (matrices.swapaxes(1, 2) if trans else matrices).reshape(num, 32, -1).swapaxes(0, 1)
    np.testing.assert_array_equal(out[0, :, : num * width // 4], by_lane.reshape(32, -1))
    np.testing.assert_array_equal(out[1, : 8 * num], x[: 8 * num])


@pytest.mark.parametrize("size", [4, 8, 16])
def test_cp_async_fills_the_rest_with_zeros(size):
    count = size // 2

    @pg.kernel
    def padded(x, out):
        tile, t = pg.shared(32 * count, pg.i16), pg.thread_id()
        nbytes = 2 * max(0, min(x.shape[1] - count * t, count))
        nv.cp_async(nv.pointer(tile) + count * t, nv.pointer(x, 1, count * t), size, nbytes)
        nv.cp_async_commit_group()
        nv.cp_async_wait_group(0)
        for j in range(count * t, count * (t + 1)):
            out[j] = tile[j]

    x, out = np.arange(96, dtype=np.int16).reshape(2, 48)[:, :37], np.ones(32 * count, np.int16)
    run_both_ways(padded, "sm_80", 32, x, out)
    np.testing.assert_array_equal(out, np.pad(x[1], (0, len(out) - 37)))


def test_a_branch_can_choose_a_pointer_and_a_raw_op_can_take_one():
    @pg.kernel
    def choose(x, y, out):
        t, tile = pg.thread_id(), pg.shared(32)
        source = nv.pointer(x, t) if t % 2 else nv.pointer(y, -1) - t
        nv.cp_async(nv.pointer(tile, t), source, 4)
        nv.cp_async_commit_group()
        nv.cp_async_wait_group(0)
        out[t] = pg.dialects.llvm.load(pg.f32, nv.pointer(tile, t))

    x, y, out = np.arange(96, dtype=np.float32).reshape(3, 32)
    run_both_ways(choose, "sm_80", 32, x, y, out)
    np.testing.assert_array_equal(out, np.where(np.arange(32) % 2, x, y[::-1]))


def load_boxes(*copies):
    """Have thread 0 load each (tile, map, coordinates), and have every thread wait."""
    ready = nv.pointer(pg.shared(1, pg.u64))
    if pg.thread_id() == 0:
        nv.mbarrier_init(ready, 1)
        nv.mbarrier_arrive_expect_tx(ready, sum([map_.nbytes for _, map_, _ in copies]))
        for tile, map_, corner in copies:
            nv.tma_load(tile, map_, corner, ready)
    pg.barrier()
    nv.mbarrier_wait(ready, 0)


@pytest.mark.parametrize("swizzle", [None, 32, 64, 128])
def test_tma_loads_zeros_outside_and_swizzles_as_documented(swizzle):
    width = (swizzle or 48) // 4

    @pg.kernel
    def window(x, top, out):
        pg.shared(3)[pg.thread_id() % 3] = 0  # The tile must be aligned in spite of this.
        tile, row = pg.shared((16, width), pg.i32), pg.thread_id()
        load_boxes((nv.pointer(tile), nv.tensor_map(x, (1, 16, width), swizzle), (1, top, 4)))
        for j in range(width):
            flip = row * swizzle // 128 % (swizzle // 16) if swizzle else 0
            out[row, j] = tile[row, j ^ 4 * flip]

    x, out = np.arange(400, dtype=np.int32).reshape(2, 10, 20), np.ones((16, width), np.int32)
    run_both_ways(window, "sm_90", 16, x, -2, out)
    np.testing.assert_array_equal(out, np.pad(x[1], ((2, 4), (0, 16)))[:, 4 : 4 + width])


def test_tma_stores_only_what_is_inside():
    @pg.kernel
    def count(out):
        tile, t = pg.shared(32), pg.thread_id()
        tile[t] = t
        nv.fence_proxy_async()
        pg.barrier()
        if t == 0:
            nv.tma_store(nv.tensor_map(out, 32), 8, nv.pointer(tile))
            nv.cp_async_bulk_commit_group()
            nv.cp_async_bulk_wait_group(0, read=True)

    out = np.full(20, -1, np.float32)
    run_both_ways(count, "sm_90", 32, out)
    assert out.tolist() == [-1] * 8 + list(range(12))


@pytest.mark.parametrize(
    ("dtype", "swizzle", "n", "a_in_registers"),
    [
        (pg.f16, 32, 8, False),
        (pg.bf16, 128, 24, True),
        (pg.f32, 64, 16, False),
        (pg.f32, 32, 8, True),
        (pg.i8, 128, 32, False),
        (pg.u8, 64, 16, True),
        (pg.f8e4m3, 64, 8, True),
    ],
    ids=str,
)
def test_wgmma_multiplies_operands_whose_rows_run_along_k(dtype, swizzle, n, a_in_registers):
    k, step = swizzle // dtype.itemsize, 32 // dtype.itemsize

    @pg.kernel
    def product(a, b, out):
        a_tile, b_tile = pg.shared((64, k), dtype), pg.shared((n, k), dtype)
        load_boxes(
            (nv.pointer(a_tile), nv.tensor_map(a, (64, k), swizzle), (0, 0)),
            (nv.pointer(b_tile), nv.tensor_map(b, (n, k), swizzle), (0, 0)),
        )
        sums, own = [1] * (n // 2), a[16 * (pg.thread_id() // 32) :]
        parts = [fragment(own[:, j : j + step], 16, step) for j in pg.static_range(0, k, step)]
        nv.wgmma_fence()
        for j in pg.static_range(0, k, step) if a_in_registers else range(0, k, step):
            x = parts[j // step] if a_in_registers else descriptor(a_tile, j)
            sums = nv.wgmma(x, descriptor(b_tile, j), sums)
        nv.wgmma_commit_group()
        nv.wgmma_wait_group(0)
        store_sums(sums, out)

    def descriptor(tile, j):
        return nv.matrix_descriptor(nv.pointer(tile, 0, j), swizzle)

    a, b = small_integers((64, k), dtype), small_integers((n, k), dtype, seed=1)
    out = np.zeros((64, n))
    run_both_ways(product, "sm_90", 128, a, b, out)
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float).T + 1)


@pytest.mark.parametrize(("swizzle", "n"), [(32, 48), (64, 40), (128, 16)])
def test_wgmma_multiplies_transposed_operands_in_panels(swizzle, n):
    width = swizzle // 2

    def in_panels(array, size):
        tile, map_ = pg.shared((pg.cdiv(size, width), 32, width), pg.f16), map_of(array)
        panels = pg.static_range(len(tile))
        load_boxes(*[(nv.pointer(tile, j), map_, (0, width * j)) for j in panels])
        return nv.matrix_descriptor(nv.pointer(tile, 0, 16), swizzle, trans=True)

    def map_of(array):
        return nv.tensor_map(array, (32, width), swizzle)

    @pg.kernel
    def product(a, b, out):
        x, y = in_panels(a, 64), in_panels(b, n)
        nv.wgmma_fence()
        sums = nv.wgmma(x, y, (0.0,) * (n // 2))
        nv.wgmma_commit_group()
        nv.wgmma_wait_group(0)
        store_sums(sums, out)

    a, b = small_integers((32, 64), pg.f16), small_integers((32, n), pg.f16, seed=1)
    out = np.zeros((64, n))
    run_both_ways(product, "sm_90", 128, a, b, out)
    np.testing.assert_array_equal(out, a[16:].T @ b[16:])


MATMULS = {"mma_matmul": ("sm_80", np.float32), "wgmma_matmul": ("sm_90", np.float16)}


@pytest.fixture(scope="module", params=MATMULS)
def matmul(request):
    """An example's chip, its launch on a target, and its arrays."""
    names, (chip, dtype) = example(request.param), MATMULS[request.param]
    a, b = small_integers((70, 328), pg.f16), small_integers((328, 56), pg.f16, seed=1)

    def launch(target):
        return names["matmul"].on(target)[(1, pg.cdiv(70, names["TILE"])), names["THREADS"]]

    return chip, launch, (a, b, np.zeros((70, 56), dtype))


@pytest.mark.parametrize("target", ["ptx", pytest.param("cuda", marks=ANY_GPU)])
def test_the_examples_multiply_as_shipped(matmul, target):
    chip, launch, (a, b, c) = matmul
    if target == "cuda" and selection.parse("cuda").chip.name not in (chip, "sm_90"):
        pytest.skip("this GPU may lack the instructions")
    c[...] = 0
    launch(f"ptx:{chip}" if target == "ptx" else target)(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def test_the_examples_assemble_with_no_warning_and_no_spill(matmul):
    chip, launch, _ = matmul
    compiled = launch(chip).kernel.compile()
    assert_assembles_quietly(compiled)
    assert compiled.resources.spill_stores == 0


def test_the_profile_and_the_benchmark_count_the_examples(matmul):
    chip, launch, arrays = matmul
    profile = pg.profile(launch("cpu"), *arrays)  # It finds a chip that has the instructions.
    matrix_moves = [each for each in profile.lines.values() if "matrix(nv" in each.text]
    assert matrix_moves and not any(each.bank_conflicts for each in matrix_moves)
    assert profile.flops == {"sm_80": 2 * 128 * 64 * 352, "sm_90": 2 * 128 * 128 * 384}[chip]
    with counting.watching(count=True) as seen:
        launch(f"sim:{chip}").prepare(arrays, {})
    work = counting.total(seen)
    assert (work.flops, work.arithmetic) == (profile.flops, "f16 dot")
    assert work.nbytes == sum(each.nbytes for each in arrays)


def test_the_public_names_are_the_documented_functions():
    page = (EXAMPLES.parent / "docs" / "hardware.md").read_text()
    assert dir(nv) == sorted(nv.__all__)
    for name in nv.__all__:
        assert getattr(nv, name).__doc__ and f"`{name}(" in page, name


@pytest.mark.parametrize("target", ["sim:sm_90", "ptx:sm_90", pytest.param("cuda", marks=ANY_GPU)])
def test_a_tensor_map_goes_with_the_other_hidden_parameters(target):
    @pg.kernel(target=target)
    def after_all_blocks(x, out):
        tile = pg.shared(4)
        load_boxes((nv.pointer(tile), nv.tensor_map(x, 4), 4 * pg.block_id()))
        pg.grid_barrier()
        out[pg.global_id()] = tile[pg.thread_id()]

    if selection.parse(target).chip.capability < 90:
        pytest.skip("needs sm_90")
    x, out = np.arange(16, dtype=np.float32).reshape(2, 8)
    after_all_blocks[2, 4](x, out)
    np.testing.assert_array_equal(out, x)
