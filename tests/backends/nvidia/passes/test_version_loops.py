"""Checks leave a loop, and its errors stay. tests/fuzz/test_loop_checks.py tries odder loops."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith, memref

import playground as pg
from playground.backends.nvidia.passes.strip_mine_loops import StripMineLoops
from playground.backends.nvidia.passes.version_loops import VersionLoops
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.passes.insert_checks import InsertChecks
from playground.passes.insert_polls import InsertPolls
from tests.kit import CUDA

BENCHMARKS = Path(__file__).parents[4] / "benchmarks"
THREADS = 8

LOOP = """
    gpu.func @k(%x: memref<?xf32, 1>, %n: i64, %v: f32) kernel {{
      %c0 = arith.constant 0 : i64
      %c1 = arith.constant 1 : i64
      %id = gpu.thread_id x
      %t = arith.index_cast %id : index to i64
      scf.for %k = %c0 to %n step %c1 : i64 {{
        %sum = arith.addi %t, %k : i64
        %i = arith.index_cast %sum : i64 to index
        memref.store %v, %x[%i] : memref<?xf32, 1>
        {}
      }}
      gpu.return
    }}
"""


def test_a_test_chooses_between_two_copies(check_pass):
    out = check_pass([InsertChecks(), VersionLoops()], LOOP.format("""
        // CHECK-NOT: gpu.block_dim
        // CHECK: arith.cmpi sge
        // CHECK: scf.if
        // CHECK-NEXT: scf.for
        // CHECK-NOT: scf.if
        // CHECK: memref.store
        // CHECK-NEXT: }
        // CHECK-NEXT: else
        // CHECK-NEXT: scf.for
        // CHECK: func.call @pg_fail
        // CHECK: pg.fallback
    """))  # fmt: skip
    assert out.note == "1 loops tested; 1 checks moved out of loops"


@pytest.mark.parametrize(
    "meeting", ["gpu.barrier", "%lanes = nvvm.read.ptx.sreg.lanemask.eq : i32"]
)
def test_threads_that_may_meet_share_one_test(check_pass, meeting):
    out = check_pass([InsertChecks(), VersionLoops()], LOOP.format(meeting + """
        // CHECK: %[[T:.*]] = arith.index_cast %thread_id_x
        // CHECK-NOT: %[[T]]{{,| }}
        // CHECK: gpu.block_dim x
        // CHECK-NOT: %[[T]]{{,| }}
        // CHECK: scf.if
    """))  # fmt: skip
    assert out.note.startswith("1 loops tested for a whole block")


def test_a_label_in_inline_ptx_is_not_copied(check_pass):
    out = check_pass([InsertChecks(), VersionLoops()], LOOP.format("""
        llvm.inline_asm has_side_effects "bra DONE; DONE:", "" : () -> ()
        // CHECK-NOT: pg.fallback
    """))  # fmt: skip
    assert out.note == "1 loops not copied, since their inline PTX declares a name; 1 left in loops"


def test_a_strip_counts_in_32_bits_and_has_no_poll(check_pass):
    out = check_pass([InsertPolls(), StripMineLoops()], LOOP.format("""
        // CHECK: func.call @pg_poll() :
        // CHECK: scf.while
        // CHECK: scf.for {{.*}} : i32
        // CHECK-NOT: pg_poll
        // CHECK: scf.condition
        // CHECK: func.call @pg_poll() {pg.at_once}
    """))  # fmt: skip
    assert out.note == "1 loops run in strips"


@pg.pattern("scf.for", "scf.while", after="version-loops")
def count_fallbacks(loop):
    """Each thread that comes to a checked copy adds 1 to the kernel's first array."""
    if attributes.FALLBACK.is_on(loop):
        kernel = loop
        while edit.name(kernel) != "gpu.func":
            kernel = edit.parent(kernel)
        counter, first = edit.body(kernel).arguments[0], constant(0, ir.IndexType.get())
        memref.atomic_rmw(arith.AtomicRMWKind.addi, edit.integer(1), counter, [first])
        return True


def shifted(visit, t, n):
    for k in range(n):
        visit(t + k)


def backwards(visit, t, n):
    for k in range(n - 1, -1, -2):
        visit(k * n + t)


def by_a_run_time_step(visit, t, n):
    for start in range(0, n, pg.block_dim()):
        visit(start + t)


def triangle(visit, t, n):
    for i in range(n):
        for j in range(i, n):
            visit(j - i + t)


def last_tile_cut_short(visit, t, n):
    for start in range(0, n, 4):
        for k in range(min(4, n - start)):
            visit(start + k)


def stencil(visit, t, n):
    for k in range(n):
        if 0 < t + k < n:
            visit(t + k - 1)


def asks_ahead(visit, t, n):
    for step in range(pg.cdiv(n, 4)):
        if 4 * (step + 1) < n:
            visit(4 * (step + 1) + t % 4)
        pg.barrier()


def on_a_path_not_taken(visit, t, n):
    for k in range(n):
        if n % 4 == 0 and n > 2:
            visit(k + 1000)
        visit(k + t)
        pg.barrier()


def moving_offset(visit, t, n):
    at = t
    for _ in range(n):
        visit(at)
        at += n


def divided(visit, t, n):
    for k in range(n * n):
        visit(k // n + k % n)


def in_32_bits(visit, t, n):
    for k in range(n):
        visit(pg.i32(k) * pg.i32(n) + pg.i32(t))


def with_a_shuffle(visit, t, n):
    for k in range(n):
        visit(t + k)
        if pg.shuffle_xor(t, 1) > 3:
            visit(k)


def counted_by_hand(visit, t, n):
    i = t
    while i < n:
        visit(i + 1)
        i += pg.block_dim()


def with_a_break(visit, t, n):
    for k in range(n):
        if visit(t + k) > 100:
            break


def run(kernel, size, n):
    fallbacks, x = np.zeros(1, np.int64), np.zeros(size, np.int64)
    try:
        kernel[1, THREADS](fallbacks, x, n)
    except pg.KernelError as error:
        return x.tolist(), str(error), fallbacks[0]
    return x.tolist(), "", fallbacks[0]


@pytest.mark.parametrize("target", ["ptx:sm_80", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "loop",
    [
        *(shifted, backwards, by_a_run_time_step, triangle, last_tile_cut_short, stencil),
        *(asks_ahead, on_a_path_not_taken, moving_offset, divided, in_32_bits, with_a_shuffle),
        *(counted_by_hand, with_a_break),
    ],
)
def test_the_checked_copy_runs_only_if_a_check_will_fail(loop, target):
    @pg.kernel
    def counts(fallbacks, x, n: int):
        loop(lambda index: pg.atomic_add(x, index, 1), pg.thread_id(), n)

    as_written, versioned = counts.on("sim"), counts.options(passes=[count_fallbacks]).on(target)
    needed = np.flatnonzero(run(as_written, 200, 11)[0])[-1] + 1
    assert run(versioned, needed, 11) == run(as_written, needed, 11)
    *outcome, fallbacks = run(versioned, needed - 1, 11)
    assert (*outcome, 0) == run(as_written, needed - 1, 11)
    assert "out of bounds" in outcome[1] and fallbacks > 0
    for n in (0, 1):
        assert run(versioned, 8, n)[:2] == run(as_written, 8, n)[:2]


@pytest.mark.parametrize("target", ["ptx:sm_80", CUDA])
def test_an_index_that_wraps_back_into_range_does_not_hide_the_ones_before_it(target):
    @pg.kernel(target=target)
    def strided(x, n: pg.i64, stride: pg.i64):
        for k in range(n):
            x[k * stride] = 1

    for n, stride in [(5, 2**62), (3, -(2**63)), (5, -(2**62)), (3, 2**32), (3, -1)]:
        with pytest.raises(pg.KernelError, match=f"index {stride} is out of bounds"):
            strided[1, 1](np.zeros(16), n, stride)


def wraps_up(visit, t, n):
    for k in range(n):
        visit(pg.i8(k + 120))


def wraps_down(visit, t, n):
    for k in range(n):
        visit(pg.i64(pg.i8(k - n - 120)) + 140)


def wraps_below_zero(visit, t, n):
    for k in range(n):
        visit(pg.i64(pg.u8(k - 2)) + 5)


def guard_holds_for_a_negative_limit(visit, t, n):
    for k in range(n):
        if pg.u64(k) < pg.u64(pg.i64(-n)):
            visit(k + 195)


def counter_wraps(visit, t, n):
    i, count = pg.i8(120), 0
    while i < pg.i8(n + 116) and count < 5:
        visit(i)
        i, count = i + pg.i8(3), count + 1


def condition_is_used_outside_its_guard(visit, t, n):
    for k in range(n):
        is_small = k < n - 8
        if k < 2:
            assert is_small
        visit(pg.where(is_small, 0, 200))


@pytest.mark.parametrize(
    "loop",
    [
        *(wraps_up, wraps_down, wraps_below_zero, guard_holds_for_a_negative_limit),
        *(counter_wraps, condition_is_used_outside_its_guard),
    ],
)
def test_a_loop_that_only_seems_safe_still_fails(loop):
    @pg.kernel
    def counts(fallbacks, x, n: int):
        loop(lambda index: pg.atomic_add(x, index, 1), pg.thread_id(), n)

    expected = run(counts.on("sim"), 200, 11)
    assert run(counts.on("ptx:sm_80"), 200, 11) == expected and "out of bounds" in expected[1]


def test_two_negative_bounds_do_not_make_a_product_large():
    @pg.kernel(target="ptx:sm_80")
    def products(x, sizes, low: int, high: int):
        for k in range(len(sizes)):
            size = pg.where(sizes[k] > 2, pg.i64(3), pg.i64(1))
            if low <= size <= high:
                x[size * size - 4] = 1

    with pytest.raises(pg.KernelError, match="index -3 is out of bounds"):
        products[1, 1](np.zeros(32), np.array([3, 1], np.uint8), -5, 5)


@pytest.mark.parametrize("target", ["ptx:sm_80", CUDA])
def test_strips_cover_a_range_once(target):
    @pg.kernel(target=target)
    def totals(out, bounds):
        t = pg.thread_id()
        start, stop, step = bounds[t, 0], bounds[t, 1], pg.i64(pg.u32(bounds[t, 2])) + 1
        by_one, by_three, by_step = pg.i64(0), pg.i64(0), pg.i64(0)
        for k in range(start, stop):
            by_one = 3 * by_one + k
        for k in range(start, stop, 3):
            by_three = 3 * by_three + k
        for k in range(start, stop, step):
            by_step = 3 * by_step + k
        out[t, 0], out[t, 1], out[t, 2] = by_one, by_three, by_step

    lengths = [-5, 0, 1, 255, 256, 257, 512, 513, 767, 768, 769]
    for dtype, starts in [
        (np.int32, [-300, 0, 2**31 - 770]),
        (np.int64, [-(2**63) + 5, 2**63 - 770]),
    ]:
        bounds = np.array([(a, a + n, 1) for a in starts for n in lengths], dtype)
        ours, expected = np.zeros((2, len(bounds), 3), np.int64)
        totals[1, len(bounds)](ours, bounds)
        totals.on("cpu")[1, len(bounds)](expected, bounds)
        np.testing.assert_array_equal(ours, expected)


def test_a_strip_keeps_the_proof_that_a_vector_is_aligned():
    @pg.kernel
    def copy(x, y):
        for k in range(4 * pg.thread_id(), len(x) - 3, 4 * pg.block_dim()):
            pg.store_vector(y, k, pg.load_vector(x, k, 4))
        for k in range(0, len(x) - 3, 4):
            pg.store_vector(y, k, pg.load_vector(x, k, 4))

    compiled = copy.compile(*np.zeros((2, 64), np.float32), target="sm_80")
    assert compiled.stage("strip-mine-loops").note == "2 loops run in strips"
    assert compiled.stage("widen-accesses").note == "8 proven aligned"


def test_a_chain_of_squares_is_not_followed_for_ever():
    @pg.kernel(target="ptx:sm_80")
    def escapes(x, n: int):
        for k in range(n):
            z = k
            for _ in pg.static_range(24):
                z = (z * z >> 12) + k
                if z < 100:
                    x[k] += 1

    x = np.zeros(4)
    escapes[1, 1](x, 4)
    assert x.tolist() == [24] * 4


def test_a_failure_elsewhere_ends_a_loop_that_has_no_checks_left():
    @pg.kernel(target="ptx:sm_80")
    def walk(x, reached, n):
        x[4] = 1
        for k in range(n):
            reached[0] = k

    reached = np.zeros(1, np.int64)
    with pytest.raises(pg.KernelError, match="index 4 is out of bounds"):
        walk[1, 1](np.zeros(4), reached, 4000)
    assert reached[0] == 255


def test_a_nest_grows_by_one_copy_for_each_level():
    @pg.kernel
    def chase(x):
        for a in range(x[0]):
            for b in range(x[a]):
                for c in range(x[b]):
                    for d in range(x[c]):
                        x[d] = 7

    stage = chase.compile(np.zeros(4, np.int64), target="sm_80").stage("version-loops")
    assert stage.note.startswith("4 loops tested") and stage.text.count("memref.store") == 5


def test_only_so_many_loops_are_copied(check_pass):
    head, rest = LOOP.format("").split("      scf.for")
    loop, end = rest.split("      gpu.return")
    source = head + 26 * ("scf.for" + loop) + "gpu.return" + end
    out = check_pass([InsertChecks(), VersionLoops()], source + "// CHECK-COUNT-24: pg.fallback\n")
    assert "24 loops tested" in out.note and "2 loops not copied" in out.note


def test_the_sim_target_runs_the_kernel_as_written():
    @pg.kernel
    def fill(x, n):
        for k in range(n):
            x[k] = 1

    names = {stage.name for stage in fill.compile(np.zeros(4), 4, target="sim").stages}
    assert "insert-polls" in names and not names & {"version-loops", "strip-mine-loops"}


@pytest.mark.parametrize(
    ("title", "chip"),
    [
        ("`naive`", "sm_80"),
        ("`whole_tiles`", "sm_90"),
        ("Lesson 7's `naive`", "sm_90"),
        ("Lesson 7's `shared`", "sm_80"),
        ("A filter of 64 taps", "sm_90"),
    ],
)
def test_checks_add_at_most_three_tenths_to_the_sass_that_runs(monkeypatch, title, chip):
    monkeypatch.syspath_prepend(BENCHMARKS)
    benchmark = runpy.run_path(BENCHMARKS / "checks.py")
    problems = benchmark["problems"](512)
    _, kernel, grid, block, shapes, fmas = next(each for each in problems if each[0] == title)
    checked, unchecked = (
        benchmark["per_fma"](kernel.options(checked=flag)[grid, block], shapes, fmas, chip)[0]
        for flag in (True, False)
    )
    assert 1 < checked <= 1.3 * unchecked
