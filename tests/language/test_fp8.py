"""8-bit floats: the same bits on every target, against a reference that searches all 256 values."""

import math
import operator
import re

import numpy as np
import pytest

import playground as pg
from playground.runtime import selection
from playground.runtime.compiled import Compiled
from playground.runtime.specialization import Specialization
from tests.kit import CUDA, apply

FP8 = [pg.f8e4m3, pg.f8e5m2]
both = pytest.mark.parametrize("dtype", FP8, ids=str)


@pytest.fixture(params=["cpu", "sim", "ptx:sm_75", "ptx:sm_89", "ptx:sm_90", CUDA])
def target(request):
    with pg.use(request.param):
        yield request.param


def every_value(dtype):
    return np.arange(256, dtype=np.uint8).view(dtype.numpy)


def as_f64(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64)


def finite_magnitudes(dtype):
    values = as_f64(every_value(dtype)[:128])
    return values[np.isfinite(values)]


def nearest_bits(x, dtype):
    """The code of the nearest finite value. In a tie, it is the even one."""
    x, table = as_f64(x), finite_magnitudes(dtype)
    distances = np.abs(np.fmin(np.abs(x), table[-1])[..., None] - table)
    is_nearest = distances == distances.min(-1, keepdims=True)
    codes = np.argmax(is_nearest * (2 - np.arange(len(table)) % 2), -1)
    return np.where(np.isnan(x), 0x7F, codes | np.signbit(x) << 7).astype(np.uint8)


def hard_cases(dtype, source):
    """Each value, each tie, the numbers just beside those, and what lies out of range."""
    table = finite_magnitudes(dtype)
    beyond = [table[-1] * 1.04, table[-1] * 1.1, 1e30, 1e300, 1e-42, 1e-300, np.inf, np.nan]
    with np.errstate(all="ignore"):
        exact = np.concatenate([table, (table[1:] + table[:-1]) / 2, beyond]).astype(source.numpy)
        bits = exact.view(f"u{source.itemsize}")
        near = np.concatenate([bits, bits + 1, bits[1:] - 1]).view(source.numpy)
        return np.concatenate([near, -near])


@pg.kernel
def copy_by_threads(x, out):
    if pg.global_id() < len(x):
        out[pg.global_id()] = x[pg.global_id()]


@pg.tile_kernel
def copy_by_tiles(x, out):
    pg.store(out, pg.block_id(), pg.load(x, pg.block_id(), 512))


@pg.fuse
def fused_cast(x, dtype):
    return x.astype(dtype)


def cast_each_way(x, dtype):
    results = np.zeros((2, 2048), dtype.numpy)[:, : len(x)]
    copy_by_threads[8, 256](x, results[0])
    copy_by_tiles[4](x, results[1])
    return [*results, fused_cast(x, dtype)]


@both
@pytest.mark.parametrize("source", [pg.f32, pg.f64], ids=str)
def test_a_cast_rounds_once_to_nearest_even_and_saturates(target, dtype, source):
    x = hard_cases(dtype, source)
    for got in cast_each_way(x, dtype):
        np.testing.assert_array_equal(got.view(np.uint8), nearest_bits(x, dtype))


@both
def test_every_value_widens_exactly(target, dtype):
    x = every_value(dtype)
    expected = np.where(np.isnan(as_f64(x)), 0x7FFF_FFFF, x.astype(np.float32).view(np.uint32))
    for got in cast_each_way(x, pg.f32):
        np.testing.assert_array_equal(got.view(np.uint32), expected)


@both
def test_a_copy_keeps_every_bit(target, dtype):
    @pg.kernel
    def reverse(x, out):
        staged, t = pg.shared(256, dtype), pg.thread_id()
        staged[t] = pg.shuffle_xor(x[t], 1)
        pg.barrier()
        out[t] = staged[255 - t]

    x, out = every_value(dtype), pg.to_device(np.zeros(256, dtype.numpy))
    reverse[1, 256](pg.to_device(x), out)
    assert np.asarray(out).view(np.uint8).tolist() == [(255 - t) ^ 1 for t in range(256)]


@both
def test_casts_from_and_to_the_other_dtypes(target, dtype):
    other = FP8[dtype is pg.f8e4m3]

    @pg.kernel
    def casts(sources, narrow, x, wide):
        t = pg.thread_id()
        for k, source in enumerate(sources):
            narrow[k, t] = source[t]
        wide[0, t], wide[1, t], wide[2, t] = pg.f16(x[t]), pg.bf16(x[t]), pg.f64(x[t])
        wide[3, t], wide[4, t] = pg.i8(x[t]), pg.bool_(x[t])

    halves = [hard_cases(dtype, each)[::5][:256] for each in (pg.f16, pg.bf16)]
    sources = (*halves, every_value(other), np.arange(-128, 128) ** 3)
    x, narrow, wide = every_value(dtype), np.zeros((4, 256), dtype.numpy), np.zeros((5, 256))
    casts[1, 256](sources, narrow, x, wide)
    np.testing.assert_array_equal(narrow.view(np.uint8), [nearest_bits(s, dtype) for s in sources])
    exact = as_f64(x)
    whole = np.trunc(np.nan_to_num(exact).clip(-128, 127))
    np.testing.assert_array_equal(wide, [exact, exact, exact, whole, exact != 0])


@both
def test_a_constant_is_cast_as_a_run_time_number_is(dtype):
    x = hard_cases(dtype, pg.f64)
    x = x[~np.isnan(x)]
    got = np.array([dtype(each) for each in x.tolist()])
    np.testing.assert_array_equal(got.view(np.uint8), nearest_bits(x, dtype))


@both
def test_arithmetic_is_rounded_as_a_cast_is(target, dtype):
    operators = operator.add, operator.mul, operator.truediv

    @pg.tile_kernel
    def table(x, out):
        tile = pg.load(x, 0, 256)
        for k, function in enumerate(operators):
            pg.store(out[k], 0, function(tile, 3))

    x, out = every_value(dtype), np.zeros((3, 256), dtype.numpy)
    table[1](x, out)
    expected = [nearest_bits(function(as_f64(x), 3), dtype) for function in operators]
    np.testing.assert_array_equal(out.view(np.uint8), expected)


@both
def test_a_function_of_several_steps_rounds_only_its_result(dtype):
    functions = np.degrees, np.radians, lambda x: np.hypot(x, 3)

    @pg.tile_kernel
    def table(x, out):
        for k, function in enumerate(functions):
            pg.store(out[k], 0, function(pg.load(x, 0, 128)))

    x, out = every_value(dtype)[:120], np.zeros((3, 120), dtype.numpy)
    table.on("cpu")[1](x, out)
    expected = [nearest_bits(function(as_f64(x)), dtype) for function in functions]
    np.testing.assert_array_equal(out.view(np.uint8), expected)


@both
def test_a_comparison_does_not_saturate_its_number(target, dtype):
    x = every_value(dtype)

    def tests(v):
        big = (pg.thread_id() + 1) * 1e6
        return (v < 1e6) + 2 * (v < big) + 4 * math.isinf(v) + 8 * (v == 0.1)

    exact = as_f64(x)
    expected = 3 * (exact < 1e6) + 4 * np.isinf(exact) + 8 * (exact == float(dtype(0.1)))
    np.testing.assert_array_equal(apply(tests, x), expected)


@both
def test_arguments_and_constants_print(target, dtype, capsys):
    @pg.kernel
    def show(a: dtype, b, x):
        print(a, b, dtype(-1e9), dtype(math.nan), f"{x[0]:.2f}")

    show[1, 1](1e9, dtype(1.5), np.array([0.75], dtype.numpy))
    largest = dtype(dtype.largest)
    assert capsys.readouterr().out == f"{largest!s} 1.5 {-largest!s} nan 0.75\n"


def test_only_atomics_that_move_bits_are_defined(target):
    @pg.kernel
    def swap(x):
        x[2] = pg.atomic_exchange(x, 0, 5)
        x[3] = pg.atomic_cas(x, 1, 2, 7)

    @pg.kernel
    def add(x):
        pg.atomic_add(x, 0, 1)

    x = np.array([1, 2, 0, 0], pg.f8e4m3)
    swap[1, 1](x)
    assert x.tolist() == [5, 7, 1, 2]
    with pytest.raises(pg.CompileError, match="atomic_add is not defined on f8e4m3") as caught:
        add[1, 1](x)
    assert "pg.atomic_add(x, 0, 1)" in str(caught.value)


@pytest.mark.parametrize(("chip", "has_cvt"), [("sm_80", False), ("sm_89", True), ("sm_120", True)])
def test_a_chip_that_has_cvt_uses_it(chip, has_cvt):
    x, out = np.zeros(512, pg.f8e5m2), np.zeros(512, pg.f8e4m3)
    compiled = copy_by_tiles.compile(x, out, target=chip)
    ptx = compiled.stage("ptx").text
    assert ("cvt.rn.f16x2.e5m2x2" in ptx) == ("cvt.rn.satfinite.e4m3x2.f32" in ptx) == has_cvt
    assert compiled.resources.registers > 0


@pg.tile_kernel
def product(a, b, c, M: pg.Const, K: pg.Const, by_rows: pg.Const):
    acc = pg.zeros((M, 64))
    for k in range(pg.cdiv(a.shape[1], K)):
        right = pg.load(b, (k, 0), (K, 64)) if by_rows else pg.load(b, (0, k), (64, K)).T
        acc = pg.dot(pg.load(a, (0, k), (M, K)), right, acc)
    pg.store(c, (0, 0), acc)


def sample(shape, dtype, seed=0):
    """Their products and sums are exact in an f32, and on the tensor cores too."""
    return (np.random.default_rng(seed).integers(-4, 5, shape) / 2).astype(dtype.numpy)


@pytest.mark.parametrize(
    ("where", "types", "tile", "by_rows", "instruction"),
    [
        ("cpu", "44", (64, 64), True, None),
        ("cpu", "45", (64, 64), False, None),
        ("sim:sm_80", "55", (64, 64), False, None),
        ("sim:sm_89", "44", (64, 64), False, None),
        ("sim:sm_90", "55", (64, 64), False, None),
        ("ptx:sm_75", "44", (64, 32), True, "m16n8k8.row.col.f32.f16.f16"),
        ("ptx:sm_80", "55", (64, 32), False, "m16n8k16.row.col.f32.f16.f16"),
        ("ptx:sm_89", "44", (64, 64), False, "m16n8k32.row.col.f32.e4m3.e4m3"),
        ("ptx:sm_89", "55", (64, 32), True, "m16n8k32.row.col.f32.e5m2.e5m2"),
        ("ptx:sm_89", "45", (64, 32), False, "m16n8k16.row.col.f32.f16.f16"),
        ("ptx:sm_89", "44", (64, 16), False, "m16n8k16.row.col.f32.f16.f16"),
        ("ptx:sm_89", "44", (8, 32), False, "fma.rn.f32"),
        ("ptx:sm_90", "44", (64, 128), False, "m64n64k32.f32.e4m3.e4m3"),
        ("ptx:sm_90", "55", (64, 32), False, "m64n64k32.f32.e5m2.e5m2"),
        ("ptx:sm_90", "44", (64, 64), True, "m16n8k32.row.col.f32.e4m3.e4m3"),
        ("ptx:sm_120", "44", (64, 64), False, "m16n8k32.row.col.f32.e4m3.e4m3"),
    ],
)
def test_dot_sums_in_f32(where, types, tile, by_rows, instruction):
    left, right = ({"4": pg.f8e4m3, "5": pg.f8e5m2}[each] for each in types)
    a, b = sample((tile[0] - 3, 208), left), sample((208, 48), right, seed=1)
    c = np.zeros((len(a), 48), np.float32)
    args = a, b if by_rows else b.T.copy(), c, *tile, by_rows
    product.on(where)[1](*args)
    np.testing.assert_array_equal(c, as_f64(a) @ as_f64(b))
    if instruction:
        compiled = product.compile(*args, target=where)
        assert instruction in compiled.stage("ptx").text and compiled.resources.registers > 0


def one_large_product(rows, depth):
    """Operands whose first product is 2^16, and whose products from the 128th on are 1/4 or less.

    An f32 holds every partial sum. A sum of 14 bits that held the first would lose all the others.
    """
    a, b = (sample((n, depth), pg.f8e4m3, seed).astype(float) / 4 for seed, n in enumerate(rows))
    for each in (a, b):
        each[:, :128], each[:, 0] = 0, 256
    return a.astype(pg.f8e4m3), b.astype(pg.f8e4m3), a @ b.T


@pg.tile_kernel
def long_product(a, b, c, tile: pg.Const, form: pg.Const):
    (M, N, K), acc = tile, pg.zeros(tile[:2])
    for k in range(a.shape[1] // K):
        left, right = pg.load(a, (0, k), (M, K)), pg.load(b, (0, k), (N, K)).T
        if form == "computed":  # The left operand is then read from registers.
            left, right = -left, (-right.T).T
        acc = acc + pg.dot(left, right) if form == "added" else pg.dot(left, right, acc)
    pg.store(c, (0, 0), acc)


@pytest.mark.parametrize("where", ["sim:sm_90", "ptx:sm_90", CUDA])
@pytest.mark.parametrize(
    ("tile", "form"),
    [
        ((64, 64, 32), "plain"),
        ((128, 256, 128), "plain"),
        ((64, 64, 256), "added"),
        ((64, 64, 256), "computed"),
    ],
    ids=str,
)
def test_wgmma_adds_short_stretches_in_f32(where, tile, form):
    a, b, expected = one_large_product(tile[:2], 512)
    args = a, b, np.zeros(tile[:2], np.float32), tile, form
    compiled = long_product.compile(*args, target=where)
    ptx = compiled.stage("ptx").text if where != "sim:sm_90" else ""
    if where == "cuda" and "wgmma" not in ptx:
        pytest.skip("this GPU has no wgmma")
    long_product.on(where)[1](*args)
    np.testing.assert_array_equal(args[2], expected)
    if ptx:  # The simulator keeps every bit, so the length of each stretch is checked too.
        lengths = {part.count("wgmma.mma_async") for part in ptx.split("wgmma.commit_group")}
        assert max(lengths) == min(tile[2], 128) // 32
        assert not re.search(r"wgmma.wait_group\S*\s+1", ptx) and re.search(r"add(.rn)?.f32", ptx)
        assert compiled.resources.spill_stores == 0


def test_matmul_and_a_fused_product_keep_small_terms(target):
    a, b, expected = one_large_product((64, 64), 512)
    np.testing.assert_array_equal(pg.ops.matmul(a, b.T), expected)
    np.testing.assert_array_equal(pg.fuse(lambda a, b: pg.dot(a, b.T))(a, b), expected)


@pytest.mark.parametrize(
    ("where", "instruction"),
    [
        ("cpu", None),
        ("sim:sm_89", None),
        ("ptx:sm_89", "mma.sync"),
        ("ptx:sm_90", "wgmma.mma_async"),
    ],
)
def test_matmul_gives_f32_and_uses_the_tensor_cores(where, instruction, monkeypatch):
    loaded, load = [], Specialization.load

    def recording_load(self, *args):
        loaded.append(self)
        return load(self, *args)

    monkeypatch.setattr(Specialization, "load", recording_load)
    a, b = sample((70, 272), pg.f8e5m2), sample((272, 80), pg.f8e5m2, seed=1)
    with pg.use(where):
        results = [pg.ops.matmul(a, b), pg.fuse(lambda a, b: pg.ops.matmul(a, b))(a, b)]
        ptx = Compiled(loaded[-2], selection.current()).stage("ptx").text if instruction else ""
    for got in results:
        assert got.dtype == np.float32 and (got == as_f64(a) @ as_f64(b)).all()
    assert not instruction or re.search(rf"{instruction}\S*\.f32\.e5m2\.e5m2", ptx)


@both
def test_a_fused_function_quantizes_multiplies_and_reduces(target, dtype):
    @pg.fuse
    def rounded_product(n, w):
        return n.astype(dtype).astype(np.float32) @ w, w.max(axis=1)

    n, w = np.arange(-60, 60, dtype=np.int8).reshape(3, 40), sample((40, 5), dtype)
    got, largest = rounded_product(n, w)
    np.testing.assert_array_equal(got, as_f64(n.astype(dtype.numpy)) @ as_f64(w))
    assert largest.dtype == dtype and (largest == w.max(axis=1)).all()


def test_softmax_asks_for_a_wider_type():
    with pytest.raises(pg.LaunchError, match="`x` has dtype f8e4m3"):
        pg.ops.softmax(np.zeros(4, pg.f8e4m3))


def test_a_captured_table_takes_a_run_time_index(target):
    table = every_value(pg.f8e4m3)[:100]
    got = apply(lambda k: table[k], np.arange(100), out=pg.f64)
    np.testing.assert_array_equal(got, as_f64(table))


def test_bench_and_profile_count_one_byte_for_each_number():
    a, c = sample((64, 128), pg.f8e4m3), np.zeros((64, 64), np.float32)
    args = a, a.copy(), c, 64, 64, False
    work = pg.bench(product.on("cpu")[1], *args, seconds=0.001).work
    assert (work.flops, work.arithmetic) == (2 * 64 * 64 * 128, "f8e4m3 dot")
    assert work.nbytes == 2 * a.size + c.nbytes
    profile = pg.profile(product.on("sim:sm_89")[1], *args)
    assert (profile.flops, profile.global_load_sectors) == (work.flops, 2 * a.size // 32)
