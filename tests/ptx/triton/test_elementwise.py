"""Vector addition, casts, dropout and libdevice."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

from tests.ptx.triton.launcher import assert_close, integers, normal, tl, triton

libdevice = pytest.importorskip("triton.language.extra.libdevice")


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(out + i, tl.load(x + i, inside) + tl.load(y + i, inside), inside)


@pytest.mark.parametrize(
    ("dtype", "n"),
    [(np.float32, 2000), (np.float32, 1501), (np.float16, 2000), (bfloat16, 2000), (np.int8, 2000)],
)
def test_vector_add(launch, dtype, n):
    x, y = ((20 * normal(n, seed=seed)).astype(dtype) for seed in (1, 2))
    out = np.zeros_like(x)
    launch(add, 2, x, y, out, n, BLOCK=1024)
    np.testing.assert_array_equal(out, x + y)


@triton.jit
def centre_in_place(x, N: tl.constexpr):
    at = x + tl.program_id(0) * N + tl.arange(0, N)
    for _ in range(2):
        values = tl.load(at)
        tl.store(at, 2 * values - tl.sum(values) / N)


@pytest.mark.parametrize("n", [1, 16])
def test_a_tile_smaller_than_the_block_is_updated_in_place(launch, n):
    """Several threads load each element and one stores it, with no barrier between them."""
    x = normal(3, n)
    expected = 4 * x - 3 * x.mean(axis=1, keepdims=True)
    launch(centre_in_place, 3, x, N=n)
    assert_close(x, expected, 1e-5)


@triton.jit
def cast_there_and_back(x, narrow, back, N: tl.constexpr):
    i = tl.arange(0, N)
    value = tl.load(x + i).to(narrow.dtype.element_ty)
    tl.store(narrow + i, value)
    tl.store(back + i, value.to(x.dtype.element_ty))


def toward_zero(x, dtype):
    nearest = x.astype(dtype)
    return np.where(abs(nearest) > abs(x), np.nextafter(nearest, dtype(0)), nearest)


def check_cast(launch, wide, narrow):
    x = (30 * normal(512)).astype(wide)
    got, back = np.zeros(512, narrow), np.zeros_like(x)
    ptx = launch(cast_there_and_back, 1, x, got, back, N=512)
    if "cvt.rz.f16.f32" in ptx:
        # For sm_89, Triton 3.6 rounds twice: toward zero to an f16, and then to the 8-bit float.
        # So -29.01 becomes the tie -29 and then -28, where the nearest f8e4m3 is -30.
        x = toward_zero(x, np.float16)
    assert_close(got, x.astype(narrow), 0)
    assert_close(back, got, 0)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [(np.float32, bfloat16), (np.float64, np.float16), (np.float16, np.int8), (bfloat16, np.int64)],
)
def test_casts(launch, wide, narrow):
    check_cast(launch, wide, narrow)


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [(np.float32, float8_e4m3fn), (np.float16, float8_e5m2), (bfloat16, float8_e4m3fn)],
)
def test_casts_to_8_bit_floats(with_fp8, wide, narrow):
    check_cast(with_fp8, wide, narrow)


@triton.jit
def integer_operations(x, y, out, N: tl.constexpr):
    i = tl.arange(0, N)
    a, b = tl.load(x + i), tl.load(y + i)
    tl.store(out + i, a // b)
    tl.store(out + N + i, a % b)
    tl.store(out + 2 * N + i, a // 7 + a % 10)
    tl.store(out + 3 * N + i, (a >> (b & 3)) ^ (a << 2))
    tl.store(out + 4 * N + i, tl.where(a > b, tl.abs(a) * b, tl.minimum(a, 5)))


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_integer_operations(launch, dtype):
    largest = np.iinfo(dtype).max
    a, b = integers(-largest, largest, 256, dtype=dtype), integers(1, 1000, 256, dtype=dtype)
    out = np.zeros((5, 256), dtype)
    launch(integer_operations, 1, a, b, out, N=256)
    expected = [
        (a - np.fmod(a, b)) // b,
        np.fmod(a, b),
        (a - np.fmod(a, 7)) // 7 + np.fmod(a, 10),
        (a >> (b & 3)) ^ (a << 2),
        np.where(a > b, abs(a) * b, np.minimum(a, 5)),
    ]
    np.testing.assert_array_equal(out, expected)


def philox(seed, counters):
    """The first word of Philox 4x32-10, as Salmon and others define it."""
    word = 2**32
    a, b, c, d = counters.astype(np.uint64), 0, np.zeros(len(counters), np.uint64), 0
    low_key, high_key = seed % word, seed // word
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q // word ^ b ^ low_key, q % word, p // word ^ d ^ high_key, p % word
        low_key, high_key = (low_key + 0x9E3779B9) % word, (high_key + 0xBB67AE85) % word
    return a.astype(np.uint32)


@triton.jit
def dropout(x, out, bits, uniform, n, rate, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    chance = tl.rand(seed, i)
    tl.store(out + i, tl.where(chance > rate, tl.load(x + i, inside) / (1 - rate), 0), inside)
    tl.store(bits + i, tl.randint(seed, i), inside)
    tl.store(uniform + i, chance, inside)


def test_dropout_with_philox(launch):
    n, seed = 1000, 0x1234_5678_9ABC
    x, (out, uniform), bits = normal(n), np.zeros((2, n), np.float32), np.zeros(n, np.uint32)
    launch(dropout, 2, x, out, bits, uniform, n, 0.25, np.int64(seed), BLOCK=512)
    expected = philox(seed, np.arange(n))
    np.testing.assert_array_equal(bits, expected)
    assert_close(uniform, abs(expected.view(np.int32) / 2**31), 1e-6)
    assert_close(out, np.where(uniform > 0.25, x / 0.75, 0), 1e-6)


@triton.jit
def maths(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    v = tl.load(x + i)
    tl.store(out + i, libdevice.asin(v))
    tl.store(out + N + i, libdevice.tanh(3 * v))
    tl.store(out + 2 * N + i, libdevice.pow(v + 2, 3 * v))
    tl.store(out + 3 * N + i, libdevice.log1p(v))
    tl.store(out + 4 * N + i, libdevice.atan2(v, 0.5 - v))
    tl.store(out + 5 * N + i, libdevice.cbrt(v))
    tl.store(out + 6 * N + i, libdevice.lgamma(4 * v + 5))
    tl.store(out + 7 * N + i, tl.erf(2 * v))
    tl.store(out + 8 * N + i, tl.sin(v * 2**40))  # Large enough for the slow path.
    tl.store(out + 9 * N + i, tl.sqrt(v + 1) + tl.rsqrt(v + 2) + tl.floor(8 * v))
    tl.store(out + 10 * N + i, tl.sigmoid(v) + tl.log2(v + 2))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-14)])
def test_libdevice(launch, dtype, tolerance):
    x, out = np.linspace(-0.99, 0.99, 128, dtype=dtype), np.zeros((11, 128), dtype)
    launch(maths, 1, x, out, N=128)
    v = x.astype(np.float64)
    expected = [
        np.arcsin(v),
        np.tanh(3 * v),
        (v + 2) ** (3 * v),
        np.log1p(v),
        np.arctan2(v, 0.5 - v),
        np.cbrt(v),
        [math.lgamma(each) for each in 4 * v + 5],
        [math.erf(each) for each in 2 * v],
        np.sin(v * 2**40),
        np.sqrt(v + 1) + 1 / np.sqrt(v + 2) + np.floor(8 * v),
        1 / (1 + np.exp(-v)) + np.log2(v + 2),
    ]
    assert_close(out, expected, tolerance)


@triton.jit(noinline=True)
def collatz_steps(n):
    steps = 0
    while n != 1:
        n = tl.where(n % 2 == 0, n // 2, 3 * n + 1)
        steps += 1
    return steps, steps.to(tl.float32) / 2


@triton.jit
def call_twice(out):
    program = tl.program_id(0)
    steps, _ = collatz_steps(program + 1)
    _, half = collatz_steps(program + 27)
    tl.store(out + program, steps + half)


def test_a_call_that_is_not_inlined(launch):
    out = np.zeros(4, np.float32)
    assert "call.uni" in launch(call_twice, 4, out)
    assert out.tolist() == [0 + 111 / 2, 1 + 18 / 2, 7 + 18 / 2, 2 + 18 / 2]
