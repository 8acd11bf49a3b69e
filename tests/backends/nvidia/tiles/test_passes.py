"""What each pass from tiles to threads leaves, and what it says when it declines."""

import numpy as np
import pytest

import playground as pg
from playground.backends.nvidia.tiles import layouts, swizzles
from tests.kit import line_of
from tests.language.test_tiles import matmul, whole


def halves(m=130, n=136, k=200):
    return [whole(*shape, dtype=np.float16) for shape in ((m, k), (k, n), (m, n))]


def notes(kernel, arrays, target):
    return "; ".join(stage.note for stage in kernel.compile(*arrays, target=target).stages)


@pg.tile_kernel
def centre(x, total):
    t = pg.load(x, 0, 2048)
    total[0] = pg.sum(t)
    pg.store(x, 0, t - total[0])


VECTORS = whole(2048), whole(1)


def test_run_once(check):
    check(centre, VECTORS, "run-once", "CHECK: scf.execute_region\nCHECK-NEXT: memref.store")


def test_assign_layouts(check):
    layout = "registers(0:1 0:2 0:128 0:256) lanes(0:4 0:8 0:16 0:32 0:64) warps(0:512 0:1024)"
    check(centre, VECTORS, "assign-layouts", f"CHECK: vector.transfer_read {{{{.*}}}}{layout}")
    lanes = "lanes(1:2 1:4 0:1 0:2 0:4) warps(0:16 0:32)"
    check(matmul, halves(), "assign-layouts", f"CHECK: vector.contract {{{{.*}}}}{lanes}", "sm_90")


def test_cross_warps(check):
    patterns = """
        CHECK: vector.multi_reduction {{.*}} vector<4x512xf32> to vector<4xf32>
        CHECK: vector.shape_cast {{.*}}lanes(0:1 0:2 - - -) warps(- -)
        CHECK: vector.multi_reduction {{.*}} vector<4xf32> to f32
    """
    check(centre, VECTORS, "cross-warps", patterns)


def test_stage_in_shared_and_place_barriers(check):
    patterns = """
        CHECK: vector.transfer_write {{.*}}_shared
        CHECK: gpu.barrier
        CHECK-NEXT: vector.transfer_read {{.*}}_shared
        CHECK: memref.store
        CHECK: gpu.barrier
        CHECK-NEXT: memref.load
        CHECK-NOT: gpu.barrier
    """
    check(centre, VECTORS, "place-barriers", patterns)


def test_the_ring_for_cp_async(check):
    patterns = """
        CHECK: %a_ring = memref.alloc() {{.*}} memref<2x128x64xf16, 3>
        CHECK: nvvm.cp.async.commit.group
        CHECK: iter_args
        CHECK: nvvm.cp.async.commit.group
        CHECK: vector.contract
        CHECK-NEXT: nvvm.cp.async.wait.group 0
        CHECK-NEXT: gpu.barrier
    """
    check(matmul, halves(), "pipeline-loads", patterns)
    stage = check(matmul, halves(), "place-buffers", "CHECK: %acc_shared {{.*}}pg.address = 0")
    assert stage.note.startswith("65,536 bytes")


def test_the_producer_and_the_tma_store(check):
    patterns = """
        CHECK: nvvm.mbarrier.init
        CHECK: nvvm.setmaxregister {{ *}}decrease
        CHECK: nvvm.mbarrier.arrive.expect_tx
        CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global
        CHECK: nvvm.setmaxregister {{ *}}increase
        CHECK: nvvm.mbarrier.try_wait.parity
        CHECK: vector.contract {{.*}}pg.in_flight
        CHECK: nvvm.cp.async.bulk.tensor.global.shared.cta
    """
    check(matmul, halves(), "specialize-warps", patterns, "sm_90")
    ptx = matmul.compile(*halves(), target="sm_90").ptx
    assert ".target sm_90a" in ptx and ptx.count(".param .align 64 .b8") == 3
    # The reference kernel's descriptors for A and B, which equal Triton's.
    assert "4611686293305360384" in ptx and "4611686293338849280" in ptx


def test_a_chip_with_no_wgmma_uses_mma_sync():
    compiled = matmul.compile(*halves(), target="sm_86")
    assert all(word in compiled.ptx for word in ("mma.sync", "ldmatrix", "cp.async.cg"))
    assert compiled.resources.spill_stores == 0


def test_accesses_are_wide_and_free_of_conflicts():
    @pg.tile_kernel
    def turn(x, out):
        pg.store(out, (0, 0), pg.load(x, (0, 0), (64, 64)).T)

    x, out = whole(64, 64), whole(64, 64)
    counts = pg.profile(turn[1], x, out)
    assert counts.global_load_sectors == counts.global_store_sectors == x.nbytes // 32
    assert counts.global_load_requests == x.nbytes // (32 * 16) and counts.bank_conflicts == 0
    for chip in ("sm_80", "sm_90"):
        counts = pg.profile(matmul.on(f"sim:{chip}")[1], *halves(128, 128, 128))
        assert counts.bank_conflicts == 0 and counts.flops == 2 * 128**3


def test_the_tensor_core_swizzle_is_the_hardwares():
    swizzle = swizzles.for_tensor_cores((16, 64), 2)
    for element in range(16 * 64):
        plain = 2 * element
        assert swizzles.offset_of(element, swizzle) == plain ^ (plain >> 7 & 7) << 4
    layout = layouts.coalesced((16, 64), 4, 8)
    assert layouts.parse(layout.text((16, 64)), (16, 64)) == layout


def product(a, b, c, left, count=None, **options):
    acc = pg.zeros((64, 64))
    for k in range(count or pg.cdiv(a.shape[1], 32)):
        acc = pg.dot(left(a, k), pg.load(b, (k, 0), (32, 64)), acc, **options)
    pg.store(c, (0, 0), acc)


def plain(a, k):
    return pg.load(a, (0, k), (64, 32))


def by_number(a, b, c, count=3):
    product(a, b, c, plain, count + 0 * pg.i64(a[0, 0]))


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda a, b, c: product(a, b, c, plain), "f4", "fma, because tensor cores would round"),
        (lambda a, b, c: product(a, b, c, plain, precision="tf32"), "f4", "loaded as (N, K)"),
        (lambda a, b, c: product(a, b, c, lambda a, k: -plain(a, k)), "f2", "by cp.async"),
        (lambda a, b, c: product(a[:, 1:], b[1:], c, plain), "f2", "multiple of 16 bytes"),
        (lambda a, b, c: product(a[:60], b, c, plain), "f2", "this is a slice of one"),
        (by_number, "f2", "Interrupt must be able to stop"),
        (
            lambda a, b, c: product(a, b, c, lambda a, k: pg.load(a, (0, k), (64, 32), 1)),
            "f2",
            "can only fill with 0",
        ),
    ],
)
def test_a_slower_way_is_explained_and_right(function, dtype, words):
    @pg.tile_kernel
    def kernel(a, b, c):
        function(a, b, c)

    a, b, c, expected = (whole(*s, dtype=dtype) for s in ((60, 88), (88, 56), (60, 56), (60, 56)))
    assert words in notes(kernel, (a, b, c), "sim:sm_90")
    kernel.on("sim:sm_90")[1](a, b, c)
    kernel.on("cpu")[1](a, b, expected)
    np.testing.assert_array_equal(c, expected)


def test_tf32_rounds_only_on_request():
    @pg.tile_kernel
    def square(a, c, precision: pg.Const):
        t = pg.load(a, (0, 0), (64, 32))
        pg.store(c, (0, 0), pg.dot(t, t.T, precision=precision))

    a, c = np.eye(64, 32, dtype=np.float32) * (1 + 2**-12), whole(64, 64)
    for chip, precision, expected in (
        ("sm_80", "tf32", 1),
        ("sm_90", "tf32", 1),
        ("sm_90", None, a[0, 0] * a[0, 0]),
    ):
        square.on(f"sim:{chip}")[1](a, c, precision)
        assert c[0, 0] == expected


def test_one_load_may_feed_two_dots_under_a_branch_of_a_persistent_loop():
    @pg.tile_kernel
    def gated(x, w, v, out, skip):
        for i in range(pg.block_id(), pg.cdiv(len(x), 64), pg.grid_dim()):
            if i != skip[0]:
                gate, value = pg.zeros((64, 32)), pg.zeros((64, 32))
                for k in range(pg.cdiv(x.shape[1], 16)):
                    t = pg.load(x, (i, k), (64, 16))
                    gate = pg.dot(t, pg.load(w, (k, 0), (16, 32)), gate)
                    value = pg.dot(t, pg.load(v, (k, 0), (16, 32)), value)
                pg.store(out, (i, 0), pg.maximum(gate, 0) - value)

    (x, w, out), v = halves(300, 24, 72), whole(72, 24, dtype=np.float16)
    arrays, expected = (x, w, v, out, np.array([2])), out.copy()
    rows = np.arange(300) // 64 != 2
    expected[rows] = (np.maximum(x.astype(float) @ w, 0) - x.astype(float) @ v)[rows]
    assert "for x and w and v, filled by TMA" in notes(gated, arrays, "sim:sm_90")
    gated.on("sim:sm_90")[2](*arrays)
    np.testing.assert_array_equal(out, expected)


def test_a_view_that_slides_needs_a_barrier():
    @pg.tile_kernel
    def overlap_add(x):
        for t in range(3):
            window = x[t * 128 :]
            pg.store(window, 0, pg.load(window, 0, 256) + 1)

    x = np.zeros(512, np.float32)
    overlap_add.on("sim")[1](x)
    assert x[::128].tolist() == [1, 2, 2, 1]


def test_heads_between_rows_and_a_sum_written_with_plus():
    @pg.tile_kernel
    def kernel(a, b, c):
        acc = pg.zeros((64, 256))
        for k in range(pg.cdiv(len(b), 32)):
            left = pg.load(a, (0, 0, 1, k), (1, 64, 1, 32)).reshape(64, 32)
            acc += left @ pg.load(b, (k, 0), (32, 256))
        pg.store(c, (0, 1, 0), acc.reshape(64, 1, 256))

    a, b, c = (whole(*s, dtype=np.float16) for s in ((1, 60, 2, 72), (72, 248), (60, 2, 248)))
    kernel.on("sim:sm_90")[1](a, b, c)
    np.testing.assert_array_equal(c[:, 1], a[0, :, 1] @ b)
    assert "in flight" in (said := notes(kernel, (a, b, c), "sm_90")) and "TMA stores c" in said
    assert kernel.compile(a, b, c, target="sm_90").resources.spill_stores == 0


def test_mistakes_get_advice_about_tiles():
    @pg.tile_kernel(target="sim")
    def careless(x, count):
        pg.scatter(x, pg.arange(64) % count, pg.arange(64) + pg.block_id())

    for blocks, count, words in (
        (1, 7, "one scatter"),
        (2, 64, "its own tiles"),
        (1, 64, "mask="),
    ):
        with pytest.raises(pg.KernelError, match=words):
            careless[blocks](whole(50 if words == "mask=" else 64), count)


def test_a_dropped_wait_is_blamed_on_the_copy():
    @pg.pattern("nvvm.cp.async.wait.group", after="pipeline-loads")
    def impatient(op):
        return []

    with pytest.raises(pg.KernelError, match=r"no wait says that the earlier cp\.async"):
        matmul.options(passes=[impatient], target="sim")[1](*halves(64, 64, 256), 64, 64, 32)


def test_an_endless_loop_is_left_by_the_whole_block_together():
    @pg.tile_kernel
    def spin(x):
        while pg.sum(pg.load(x, 0, 2048)) == 0:
            pass

    compiled = spin.compile(VECTORS[0], target="sm_80")
    assert ".red.or" in compiled.ptx and compiled.resources.registers


def test_tiles_that_are_too_large_are_refused():
    with pytest.raises(pg.CompileError, match=r"512 elements in each .* limit is 256") as caught:
        matmul.options(num_warps=1).compile(*halves(), target="sm_80")
    assert caught.value.quotes[0].line in [line_of(matmul, each) for each in ("zeros", "pg.dot")]
    with pytest.raises(pg.CompileError, match=r"131,072 bytes of shared memory.* on sm_75"):
        matmul.compile(*halves(), 128, 128, 256, target="sm_75")


def test_a_load_does_not_run_ahead_of_a_wait_for_another_block():
    @pg.tile_kernel(target="sim:sm_80")
    def hand_over(a, b, c, ready):
        if pg.block_id() == 0:
            for k in range(3):
                pg.store(a, (0, k), pg.full((32, 32), k + 1, pg.f16))
                pg.atomic_add(ready, 0, 1)
        else:
            acc = pg.zeros((32, 32), pg.f32)
            for k in range(3):
                while pg.atomic_add(ready, 0, 0) <= k:
                    pass
                acc = pg.dot(pg.load(a, (0, k), (32, 32)), pg.load(b, (k, 0), (32, 32)), acc)
            pg.store(c, (0, 0), acc)

    a, b, c = np.zeros((32, 96), np.float16), np.ones((96, 32), np.float16), np.zeros((32, 32))
    hand_over[2](a, b, c, np.zeros(1, np.int32))
    assert (c == 32 * 6).all()
    assert "may wait for another block" in hand_over.last_compiled().stage("pipeline-loads").note


@pytest.mark.parametrize("where", ["cpu", "sim:sm_80"])
def test_raw_reductions_and_scans_across_warps_count_their_start_once(where):
    vector = pg.dialects.vector
    kinds = vector.CombiningKind

    @pg.tile_kernel(target=where, num_warps=4)
    def raw(x, totals, scans):
        t = pg.load(x, 0, 512)
        totals[0] = vector.multi_reduction(kinds.ADD, t, pg.i32(100), [0])
        totals[1] = vector.multi_reduction(kinds.XOR, t, x[1], [0])
        start = pg.full((1,), 100, pg.i32)
        for k, (kind, inclusive) in enumerate([(kinds.MAXSI, True), (kinds.ADD, False)]):
            scanned = vector.ScanOp(kind, t[None], start, 1, inclusive).results[0]
            pg.store(scans, (k, 0), scanned)

    x = np.random.default_rng(0).integers(-1000, 0, 512, np.int32)
    totals, scans = np.zeros(2, np.int32), np.zeros((2, 512), np.int32)
    raw[1](x, totals, scans)
    assert totals.tolist() == [x.sum() + 100, np.bitwise_xor.reduce(x) ^ x[1]]
    np.testing.assert_array_equal(scans, [np.maximum.accumulate(x), 100 + x.cumsum() - x])


def test_a_ring_starts_no_copy_for_an_index_past_the_greatest_i64():
    @pg.tile_kernel(target="sim:sm_80")
    def product(a, b, c, step: pg.i64):
        acc = pg.zeros((64, 64), pg.f32)
        for k in range(0, a.shape[1] // 32, max(step, 1)):
            acc = pg.dot(pg.load(a, (0, k), (64, 32)), pg.load(b, (k, 0), (32, 64)), acc)
        pg.store(c, (0, 0), acc.T)

    a, c = np.ones((128, 128), np.float16), np.zeros((64, 64), np.float32)
    product[1](a, a, c, 2**62)
    assert product.last_compiled().stage("pipeline-loads").grep("cmpi ult")
    assert (c == 32).all()


def test_a_loop_over_one_share_of_k_uses_tma():
    @pg.tile_kernel(target="sim:sm_90")
    def split(a, b, c):
        part, share = pg.block_id(), a.shape[1] // pg.grid_dim()
        acc = pg.zeros((64, 64), pg.f32)
        for k in range(part * share, (part + 1) * share, 32):
            acc = pg.dot(
                pg.load(a, (0, k // 32), (64, 32)), pg.load(b, (k // 32, 0), (32, 64)), acc
            )
        pg.store(c, (part, 0), acc)

    a, b = whole(64, 128, dtype="f2"), whole(128, 64, dtype="f2")
    c = np.zeros((128, 64), np.float32)
    split[2](a, b, c)
    assert "filled by TMA" in split.last_compiled().stage("pipeline-loads").note
    np.testing.assert_array_equal(c[:64] + c[64:], a.astype("f4") @ b.astype("f4"))
