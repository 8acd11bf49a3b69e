"""libdevice, the intrinsics, and the headers for small floats: one kernel for each expression."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ptx.nvrtc.programs import Program, launched

TYPES = {
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
N = 256
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Table:
    """Each row is the types of the result and the operands, an expression, and its reference."""

    def __init__(self, *rows):
        self.rows = rows

    def __call__(self, test):
        names = [f"{row[1]}:{row[2]}:{row[0]}".replace(" ", "") for row in self.rows]
        return pytest.mark.parametrize("row", self.rows, ids=names)(test)

    @functools.cached_property
    def source(self):
        lines = (f"EXPRESSION(row_{k}, {', '.join(row[:3])})\n" for k, row in enumerate(self.rows))
        return "".join(lines)

    def run(self, row, operands, *options, capability=80):
        options += ("--device-int128",)
        program = Program("expressions.cu", *options, capability=capability, more=self.source)
        kernel = getattr(program, f"row_{self.rows.index(row)}")
        return launched(kernel[1, N], N, *operands, dtype=TYPES[row[0]])


def call(reference, operands):
    """A reference takes as many of the three operands as it needs."""
    count = reference.nin if isinstance(reference, np.ufunc) else reference.__code__.co_argcount
    return reference(*operands[:count])


def floats(type_, wild):
    """Wild ones reach the slow paths: they are huge, tiny, infinite or not numbers."""
    random, info = np.random.default_rng(0), ml_dtypes.finfo(TYPES[type_])
    x = random.uniform(-1, 1, (3, N)) * random.choice([1, 4, 20], (3, N))
    if wild:
        x[:, :100] *= 2.0 ** random.integers(info.minexp - 4, info.maxexp - 5, (3, 100))
        special = [0, -0.0, 1, -1, 2.5, -3, np.inf, -np.inf, np.nan, float(info.smallest_subnormal)]
        x[0, -100:], x[1, -100:] = np.repeat(special, 10), np.tile(special, 10)
    return x.astype(TYPES[type_])


def from_math(function):
    def each(x):
        try:
            return function(x)
        except OverflowError:
            return math.inf

    return lambda a: np.vectorize(each)(a)


LIBDEVICE = {
    **{
        f"{name}(a)": getattr(np, name)
        for name in (
            *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh"),
            *("acosh", "atanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt"),
            *("cbrt", "floor", "ceil", "trunc", "rint"),
        )
    },
    **{f"{name}(a, b)": getattr(np, name) for name in ("pow", "atan2", "hypot", "fmod", "fmin")},
    "a / b": np.divide,
    "1 / a": np.reciprocal,
    "rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "exp10(a)": lambda a: 10**a,
    "erf(a)": from_math(math.erf),
    "erfc(a)": from_math(math.erfc),
    "tgamma(fabs(a))": lambda a: from_math(lambda x: math.gamma(x) if x else math.inf)(abs(a)),
    "round(a)": lambda a: np.trunc(a) + np.sign(a) * (abs(np.modf(a)[0]) >= 0.5),
    "ldexp(a, 9)": lambda a: a * 512,
    "logb(a)": lambda a: np.where(np.isfinite(a) & (a != 0), np.frexp(a)[1] - 1, np.log2(abs(a))),
    "fdim(a, b)": lambda a, b: np.where(a <= b, 0, a - b),
}
MATHS = Table(*((each, each, *row) for each in ("f32", "f64") for row in LIBDEVICE.items()))


@MATHS
def test_libdevice(row):
    operands, info = floats(row[1], wild=True), np.finfo(TYPES[row[0]])
    expected = call(row[3], operands.astype(float)).astype(info.dtype)
    assert_allclose(MATHS.run(row, operands), expected, 12 * info.eps, 4 * info.smallest_subnormal)


FAST = Table(*(row for row in MATHS.rows if row[0] == "f32" and row[2] != "pow(a, b)"))


@FAST
def test_fast_maths(row):
    operands = floats("f32", wild=False)
    got = FAST.run(row, operands, "--use_fast_math")
    assert_allclose(got, call(row[3], operands.astype(float)), rtol=4e-3, atol=1e-5)


def rounded(exact, mode):
    """To an f32, from an f64 that is exact, or else too close to matter."""
    near = exact.astype(np.float32)
    down = np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near)
    up = np.where(near < exact, np.nextafter(near, np.float32(np.inf)), near)
    return {"rn": near, "rd": down, "ru": up, "rz": np.where(exact < 0, up, down)}[mode]


def directed(mode, to_integer):
    operations = {
        "fadd_{}(a, b)": lambda a, b, c: a + b,
        "fmul_{}(a, b)": lambda a, b, c: a * b,
        "fdiv_{}(a, b)": lambda a, b, c: a / b,
        "fmaf_{}(a, b, c)": lambda a, b, c: a * b + c,
        "fsqrt_{}(a)": lambda a, b, c: np.sqrt(a),
        "double2float_{}(f64(a) * b)": lambda a, b, c: a * b,
        "ll2float_{}(f64(a) * 1099511627777)": lambda a, b, c: np.trunc(a * (2**40 + 1)),
    }
    for text, exact in operations.items():
        yield (
            "f32",
            "f32",
            f"__{text.format(mode)}",
            lambda a, b, c, *, f=exact: rounded(f(a, b, c), mode),
        )
    yield "i32", "f32", f"__float2int_{mode}(a)", to_integer
    yield "u64", "f64", f"__double2ull_{mode}(a)", lambda a: to_integer(a).clip(0)
    yield "i16", "f16", f"__half2short_{mode}(a)", to_integer


def halves(type_):
    rows = {
        "__hadd_rn(a, b)": np.add,
        "__hmul_rn(a, b)": np.multiply,
        "-__habs(a)": lambda a: -abs(a),
        "__hfma(a, b, c)": lambda a, b, c: a * b + c,
        "__hfma_relu(a, b, c)": lambda a, b, c: np.maximum(a * b + c, 0),
        "__hadd_sat(a, b)": lambda a, b: (a + b).clip(0, 1),
        "__hmax(a, b)": np.fmax,
        "hfloor(a)": np.floor,
        "a < b ? a : c": lambda a, b, c: np.where(a < b, a, c),
        "__hsub2(pair(a, b), pair(b, c)).y": lambda a, b, c: b - c,
        "__hfma2(pair(a, b), pair(b, c), pair(c, a)).y": lambda a, b, c: b * c + a,
        "__hmin2_nan(pair(a, b), pair(b, c)).x": np.minimum,
        "__hge2(pair(a, b), pair(b, c)).y": lambda a, b, c: b >= c,
        "__lowhigh2highlow(pair(a, b)).x": lambda a, b: b,
    }
    yield from ((type_, type_, *row) for row in rows.items())
    yield from ((type_, each, "a", np.positive) for each in ("f32", "f64"))
    yield "f32", type_, "a", np.positive
    yield type_, "f32", "i32(a * 64)", lambda a: np.trunc(a * 64)


def bytes_of_float(type_):
    most = float(ml_dtypes.finfo(TYPES[type_]).max)
    yield type_, "f32", "a * 4096", lambda a: (a * 4096).clip(-most, most)
    yield type_, "f16", "a", np.positive
    yield "f32", type_, "a", np.positive


MODES = {"rn": np.rint, "rz": np.trunc, "rd": np.floor, "ru": np.ceil}
EXACT = Table(
    *(row for each in MODES.items() for row in directed(*each)),
    *(row for each in ("f16", "bf16") for row in halves(each)),
    *(row for each in ("e4m3", "e5m2") for row in bytes_of_float(each)),
    ("f32", "f32", "__saturatef(a)", lambda a: a.clip(0, 1)),
    ("f64", "f64", "copysign(a, b)", np.copysign),
    ("f64", "f64", "nextafter(a, b)", np.nextafter),
    ("f64", "f64", "remainder(a, b)", lambda a, b: np.vectorize(math.remainder)(a, b)),
)


@pytest.mark.parametrize("capability", [80, 90])
@EXACT
def test_rounding_and_small_floats(row, capability):
    operands = floats(row[1], wild=False)
    expected = call(row[3], operands.astype(float)).astype(TYPES[row[0]])
    got = EXACT.run(row, operands, capability=capability)
    assert_array_equal(got.astype(float), expected.astype(float))


def signed(x, bits):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def parts(x, bits, is_signed):
    found = [x >> shift & 2**bits - 1 for shift in range(0, 32, bits)]
    return [signed(each, bits) for each in found] if is_signed else found


def simd(function, count, is_signed):
    bits = 32 // count

    def reference(a, b):
        results = map(function, parts(a, bits, is_signed), parts(b, bits, is_signed))
        return sum(x % 2**bits << k * bits for k, x in enumerate(results))

    return reference


def simd_rows(count):
    half = 2 ** (32 // count - 1)
    functions = {
        "add": lambda a, b: a + b,
        "addss": lambda a, b: min(max(a + b, -half), half - 1),
        "subus": lambda a, b: max(a - b, 0),
        "absdiffs": lambda a, b: abs(a - b),
        "avgu": lambda a, b: (a + b + 1) // 2,
        "cmplts": lambda a, b: -(a < b),
        "setgeu": lambda a, b: int(a >= b),
        "maxs": max,
        "minu": min,
    }
    for name, function in functions.items():
        is_signed = name.endswith("s") and name != "subus"
        yield "u32", "u32", f"__v{name}{count}(a, b)", simd(function, count, is_signed)


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def fold(x):
    return x ^ x >> 64


def of_any_width(bits):
    for type_ in (f"i{bits}", f"u{bits}"):
        yield type_, type_, "a / (b & ~1 | 2)", lambda a, b: quotient(a, b & ~1 | 2)
        yield type_, type_, "a % 7", lambda a: a - 7 * quotient(a, 7)
        yield type_, type_, "min(a, b) >> (c & 7)", lambda a, b, c: min(a, b) >> (c & 7)


INTEGERS = Table(
    *(row for bits in (8, 16, 32, 64) for row in of_any_width(bits)),
    *(row for count in (2, 4) for row in simd_rows(count)),
    ("i32", "u64", "__popcll(a)", lambda a: a.bit_count()),
    ("i32", "u32", "__clz(a)", lambda a: 32 - a.bit_length()),
    ("i32", "u64", "__ffsll(a)", lambda a: (a & -a).bit_length()),
    ("u64", "u64", "__brevll(a)", lambda a: int(f"{a:064b}"[::-1], 2)),
    ("u32", "u32", "__fns(a, 0, 2)", lambda a: (a & a - 1 & -(a & a - 1)).bit_length() - 1),
    ("i32", "i32", "__mulhi(a, b)", lambda a, b: a * b >> 32),
    ("i64", "i64", "__mul64hi(a, b)", lambda a, b: a * b >> 64),
    ("i32", "i32", "__mul24(a, b)", lambda a, b: signed(a, 24) * signed(b, 24)),
    ("i32", "i32", "__rhadd(a, b)", lambda a, b: a + b + 1 >> 1),
    ("u32", "u32", "__usad(a, b, c)", lambda a, b, c: abs(a - b) + c),
    ("u32", "u32", "__funnelshift_l(a, b, c)", lambda a, b, c: (b << 32 | a) << c % 32 >> 32),
    ("u32", "u32", "__funnelshift_rc(a, b, c)", lambda a, b, c: (b << 32 | a) >> min(c, 32)),
    ("u64", "u64", "a << 13 | a >> 51", lambda a: a << 13 | a >> 51),
    ("u32", "u32", "__byte_perm(a, b, 0x6521)", lambda a, b: a >> 8 & 0xFFFF | b >> 8 << 16),
    ("i32", "i32", "__dp4a(a, b, c)", lambda a, b, c: c + np.dot(parts(a, 8, 1), parts(b, 8, 1))),
    (
        "i32",
        "i32",
        "__viaddmax_s32_relu(a / 2, b / 2, c)",
        lambda a, b, c: max(quotient(a, 2) + quotient(b, 2), c, 0),
    ),
    ("u32", "u32", "__vimax3_u16x2(a, b, b)", simd(max, 2, False)),
    ("u32", "u32", "__vimin_s16x2_relu(a, b)", simd(lambda a, b: max(min(a, b), 0), 2, True)),
    ("u64", "u64", "fold(pair(a, b) + pair(c, a))", lambda a, b, c: fold(a + c + (a + b << 64))),
    ("u64", "u64", "fold(pair(a, b) * c - b)", lambda a, b, c: fold((b << 64 | a) * c - b)),
    ("u64", "u64", "fold(pair(a, b) / (c | 1))", lambda a, b, c: fold((b << 64 | a) // (c | 1))),
    ("u64", "u64", "fold(pair(a, b) >> c % 128)", lambda a, b, c: fold((b << 64 | a) >> c % 128)),
    (
        "i64",
        "i64",
        "i128(a) * b % (c | 1)",
        lambda a, b, c: a * b - quotient(a * b, c | 1) * (c | 1),
    ),
    ("u8", "u64", "pair(a, b) < pair(c, b)", lambda a, b, c: a < c),
)


@pytest.mark.parametrize("capability", [80, 90])
@INTEGERS
def test_integers(row, capability):
    random, dtype = np.random.default_rng(0), TYPES[row[1]]
    info = np.iinfo(dtype)
    operands = random.integers(info.min, info.max, (3, N), dtype)
    operands[:, :100] >>= random.integers(0, info.bits, (3, 100), dtype)
    operands[:, -36:] = random.choice(np.array([0, 1, info.min, info.max], dtype), (3, 36))
    expected = [int(call(row[3], each)) % 2**64 for each in operands.T.tolist()]
    got = INTEGERS.run(row, operands, capability=capability)
    assert_array_equal(got, np.array(expected, np.uint64).astype(got.dtype))
