"""The kernels that are compared. A case runs on the current target, and returns its outputs.

They are small enough to simulate in a second or two, and ragged so that edges are covered.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

import playground as pg

THREADS = 256


def sample(shape, dtype=pg.f32, seed=0):
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return rng.normal(size=shape).astype(dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    return rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)


def elementwise(function, count, dtype, **options):
    """A thread for each element. `function` takes two numbers, and returns `count` of them."""

    @pg.kernel(**options)
    def each_element(x, y, out):
        i = pg.global_id()
        if i < len(x):
            results = function(x[i], y[i])
            for k in pg.static_range(count):
                out[k, i] = results[k]

    x, y = sample((2, 1000), dtype)
    out = np.zeros((count, len(x)), dtype.numpy)
    each_element[pg.cdiv(len(x), THREADS), THREADS](x, y, out)
    return list(out)


def integer_arithmetic(x, y):
    divisor = y // 16 | 1
    return x + y, x - y, x * y, x // divisor, x % divisor, x << (y & 7), x >> (y & 7), min(x, y)


def float_arithmetic(x, y):
    return x - y, x * y, x / y, x * y + x, pg.sqrt(abs(x)), max(x, y), x // y, x % y


def maths(x, y):
    return pg.exp(x), pg.log(abs(x)), pg.rsqrt(abs(x)), pg.tanh(x), pg.erf(x), pg.sin(x), pg.cos(y)


def casts(x, y):
    return pg.f16(x), pg.bf16(x), pg.f32(x), pg.i8(x * 99), pg.u32(x * 3e9), pg.i64(y * 1e19)


def divergent_loops(x, y):
    n, steps = (x & 255) + 1, 0
    while n != 1:
        n = 3 * n + 1 if n & 1 else n // 2
        steps += 1
        if steps == y & 63:
            break
    return n, steps


def warp_exchanges():
    @pg.kernel
    def exchange(x, out):
        t = pg.thread_id()
        out[0, t], out[1, t] = pg.shuffle(x[t], 3 * t), pg.shuffle_xor(x[t], 5)
        out[2, t], out[3, t] = pg.shuffle_up(x[t], 2), pg.shuffle_down(x[t], 7)
        out[4, t] = pg.ballot(x[t] > 0)

    out = np.zeros((5, 64), np.int64)
    exchange[1, 64](sample(64, pg.i64), out)
    return list(out)


def atomics(dtype):
    @pg.kernel
    def combine(x, out):
        i = pg.global_id()
        pg.atomic_add(out, (0, i % 64), x[i])
        pg.atomic_min(out, (1, i % 64), x[i])
        pg.atomic_max(out, (2, i % 64), x[i])

    out = np.zeros((3, 64), dtype.numpy)
    combine[4, THREADS](sample(4 * THREADS, dtype), out)
    return list(out)


def block_sums():
    @pg.kernel
    def reduce(x, out):
        sums, t = pg.shared(THREADS), pg.thread_id()
        first, second, third, fourth = pg.load_vector(x, 4 * pg.global_id(), 4)
        sums[t] = first + second + third + fourth
        for step in range(8):
            pg.barrier()
            if t < 128 >> step:
                sums[t] += sums[t + (128 >> step)]
        if t == 0:
            out[pg.block_id()] = sums[0]

    out = np.zeros(8, np.float32)
    reduce[8, THREADS](sample(32 * THREADS), out)
    return [out]


def local_memory():
    @pg.kernel
    def histogram(x, out):
        counts, t = pg.registers(16, pg.i32), pg.thread_id()
        for k in range(16):
            counts[k] = 0
        for value in x[t]:
            counts[value & 15] += 1
        for k in range(16):
            out[t, k] = counts[k]

    out = np.zeros((64, 16), np.int32)
    histogram[1, 64](sample((64, 40), pg.u8), out)
    return [out]


def tile_reductions(dtype):
    @pg.tile_kernel
    def reduce(x, sums, places, running):
        tile = pg.load(x, (0, 0), (32, 64))
        pg.store(sums, (0,), pg.sum(tile, 0))
        pg.store(places, (0,), pg.argmax(tile, 1))
        pg.store(running, (0, 0), pg.cumsum(tile, 1).T)

    outputs = np.zeros(50, dtype.numpy), np.zeros(30, np.int64), np.zeros((50, 30), dtype.numpy)
    reduce[1](sample((30, 50), dtype), *outputs)
    return outputs


def tile_matmul(dtype, precision=None):
    @pg.tile_kernel
    def product(a, b, c):
        i, j = pg.block_id(0), pg.block_id(1)
        acc = pg.zeros((64, 64), pg.f32)
        for k in range(pg.cdiv(a.shape[1], 32)):
            acc = pg.dot(pg.load(a, (i, k), (64, 32)), pg.load(b, (k, j), (32, 64)), acc, precision)
        pg.store(c, (i, j), acc)

    c = np.zeros((100, 72), np.float32)
    product[2, 2](sample((100, 136), dtype), sample((136, 72), dtype, seed=1), c)
    return [c]


def matmul(dtype, m, n, k, transposed=False):
    b = sample((n, k), dtype, seed=1).T if transposed else sample((k, n), dtype, seed=1)
    return [pg.ops.matmul(sample((m, k), dtype), b)]


def attention(dtype, head_size, causal=False, scale=None):
    q, k, v = sample((3, 2, 150, head_size), dtype)
    return [pg.ops.attention(q, k, v, causal, scale=scale)]


def softmax(dtype):
    return [pg.ops.softmax(sample((5, 1000), dtype))]


def layer_norm(dtype):
    return [pg.ops.layer_norm(sample((5, 1000), dtype), *sample((2, 1000), dtype, seed=1))]


def sums():
    return [pg.ops.sum(sample((333, 204)), axis) for axis in (None, 0, 1)]


def transpose():
    return [pg.ops.transpose(sample((333, 204)))]


def fused_layer():
    @pg.fuse
    def layer(x, w, bias):
        h = pg.dot(x, w) + bias
        return (0.5 * h * (1 + pg.erf(h * 0.5**0.5))).astype(x.dtype)

    return [layer(*(sample(shape, pg.f16) for shape in [(130, 72), (72, 136), 136]))]


CASES: dict[str, Callable[[], object]] = {
    **{
        f"{dtype} arithmetic": partial(elementwise, integer_arithmetic, 8, dtype)
        for dtype in (pg.i8, pg.u16, pg.i32, pg.u32, pg.i64, pg.u64)
    },
    **{
        f"{dtype} arithmetic": partial(elementwise, float_arithmetic, 8, dtype)
        for dtype in (pg.f16, pg.bf16, pg.f32, pg.f64)
    },
    "f32 arithmetic, no fma": partial(elementwise, float_arithmetic, 8, pg.f32, fma=False),
    "f32 maths": partial(elementwise, maths, 7, pg.f32),
    "f32 maths, fast_math": partial(elementwise, maths, 7, pg.f32, fast_math=True),
    "f64 maths": partial(elementwise, maths, 7, pg.f64),
    "casts": partial(elementwise, casts, 6, pg.f64),
    "divergent loops": partial(elementwise, divergent_loops, 2, pg.i32),
    "shuffles and ballot": warp_exchanges,
    "i32 atomics": partial(atomics, pg.i32),
    "f32 atomics": partial(atomics, pg.f32),
    "shared-memory sums": block_sums,
    "local memory": local_memory,
    "i32 tile reductions": partial(tile_reductions, pg.i32),
    "f32 tile reductions": partial(tile_reductions, pg.f32),
    "f16 tile matmul": partial(tile_matmul, pg.f16),
    "tf32 tile matmul": partial(tile_matmul, pg.f32, "tf32"),
    "bf16 ops.matmul": partial(matmul, pg.bf16, 200, 264, 264),
    "f16 ops.matmul by b.T": partial(matmul, pg.f16, 100, 104, 328, transposed=True),
    "f16 ops.matmul, unaligned": partial(matmul, pg.f16, 130, 67, 131),
    "i8 ops.matmul": partial(matmul, pg.i8, 200, 208, 336, transposed=True),
    "f32 ops.matmul": partial(matmul, pg.f32, 140, 140, 76),
    "f64 ops.matmul": partial(matmul, pg.f64, 70, 100, 70),
    "bf16 ops.attention, causal": partial(attention, pg.bf16, 128, causal=True),
    "f16 ops.attention": partial(attention, pg.f16, 64),
    "f16 ops.attention, large logits": partial(attention, pg.f16, 64, scale=1e9),
    "f32 ops.attention": partial(attention, pg.f32, 20),
    "f32 ops.softmax": partial(softmax, pg.f32),
    "bf16 ops.softmax": partial(softmax, pg.bf16),
    "f32 ops.layer_norm": partial(layer_norm, pg.f32),
    "f32 ops.sum": sums,
    "f32 ops.transpose": transpose,
    "f16 fused matmul, bias and GELU": fused_layer,
}
