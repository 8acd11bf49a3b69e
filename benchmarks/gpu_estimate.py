"""Estimates against this GPU.

None of these kernels was used in making the model, so they show how it does on new ones. Each ratio
is the measured time over the estimated one.
"""

import functools
import statistics

import harness
import numpy as np

import playground as pg
from playground.display.text import duration

kernel = functools.partial(pg.kernel, checked=False)
rng = np.random.default_rng(0)


@kernel
def axpy(x, y):
    i = pg.global_id()
    y[i] = 2 * x[i] + y[i]


@kernel
def one_field(records, out):
    out[pg.global_id()] = records[pg.global_id(), 0]


@kernel
def convolve(x, taps, out):
    i, total = pg.global_id(), pg.f32(0)
    for k in range(len(taps)):
        total += x[i + k] * taps[k]
    out[i] = total


@kernel
def blur(image, out):
    i, j = pg.global_id(1), pg.global_id(0)
    total = pg.f32(0)
    for down in pg.static_range(5):
        for across in pg.static_range(5):
            total += image[i + down, j + across]
    out[i, j] = total / 25


@kernel
def matvec(a, x, out):
    row, lane, total = pg.global_id() // 32, pg.thread_id() % 32, pg.f32(0)
    for j in range(lane, len(x), 32):
        total += a[row, j] * x[j]
    for distance in (16, 8, 4, 2, 1):
        total += pg.shuffle_down(total, distance)
    if lane == 0:
        out[row] = total


@kernel
def sparse_matvec(starts, columns, values, x, out):
    row, total = pg.global_id(), pg.f32(0)
    for k in range(starts[row], starts[row + 1]):
        total += values[k] * x[columns[k]]
    out[row] = total


@kernel
def search(keys, wanted, out):
    low, high, key = pg.i32(0), pg.i32(len(keys)), wanted[pg.global_id()]
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    out[pg.global_id()] = low


@kernel
def block_scan(x, out):
    sums, t = pg.shared(256, pg.f32), pg.thread_id()
    sums[t] = x[pg.global_id()]
    for step in pg.static_range(8):
        pg.barrier()
        before = sums[t - 2**step] if t >= 2**step else pg.f32(0)
        pg.barrier()
        sums[t] += before
    out[pg.global_id()] = sums[t]


@kernel
def segment_sums(x, segments, out):
    pg.atomic_add(out, segments[pg.global_id()], x[pg.global_id()])


@kernel
def darts(hits, throws: int):
    count = pg.i32(0)
    for k in range(throws):
        x, y = pg.rand(1, pg.global_id() * throws + k), pg.rand(2, pg.global_id() * throws + k)
        count += pg.i32(x * x + y * y < 1)
    hits[pg.global_id()] = count


@kernel
def logistic(x, steps: int):
    value = x[pg.global_id()]
    for _ in range(steps):
        value = 1 / (1 + pg.exp(-value))
    x[pg.global_id()] = value


def normal(*shape, dtype=np.float32):
    return pg.to_device(rng.standard_normal(shape, np.float32).astype(dtype))


def integers(count, high, ordered=False):
    values = rng.integers(0, high, count, np.int32)
    return pg.to_device(np.sort(values) if ordered else values)


def thread_kernels():
    n, side = harness.size(2**24, smoke=2**12), harness.size(4096, smoke=64)
    rows, few = n // 16, n // 256
    yield "axpy in f64", axpy[n // 256, 256], [normal(n, dtype=np.float64) for _ in "xy"]
    yield "axpy in f16", axpy[n // 256, 256], [normal(n, dtype=np.float16) for _ in "xy"]
    yield "One field of 6", one_field[n // 256, 256], [normal(n, 6), normal(n)]
    arrays = normal(n + 64), normal(64), normal(n)
    yield "A filter of 64 taps", convolve[n // 256, 256], arrays
    yield "The same with checks", convolve.options(checked=True)[n // 256, 256], arrays
    arrays = normal(side + 4, side + 4), normal(side, side)
    yield "A 5 x 5 blur", blur[(side // 16, side // 16), (16, 16)], arrays
    arrays = normal(side, side), normal(side), normal(side)
    yield "Matrix by vector, a warp for each row", matvec[side // 8, 256], arrays
    matrix = integers(rows + 1, n, ordered=True), integers(n, rows), normal(n)
    arrays = *matrix, normal(rows), normal(rows)
    yield "Sparse matrix by vector", sparse_matvec[rows // 256, 256], arrays
    arrays = integers(n, 2**30, ordered=True), integers(rows, 2**30), integers(rows, 1)
    yield "Binary search", search[rows // 256, 256], arrays
    yield "A scan of each block", block_scan[n // 256, 256], [normal(n), normal(n)]
    arrays = normal(n), integers(n, 4096), normal(4096)
    yield "Atomic sums into 4,096 floats", segment_sums[n // 256, 256], arrays
    yield "Random darts", darts[max(few // 256, 1), 256], [integers(max(few, 256), 1), few // 64]
    arrays = normal(rows, dtype=np.float64), 100
    yield "100 logistic steps in f64", logistic[rows // 256, 256], arrays


def ops():
    n = harness.size(2048, smoke=128)
    shapes = {
        "f16, thin": (np.float16, 64, 4 * n, 4 * n),
        "f16, ragged": (np.float16, n - 47, n - 47, n - 47),
        "f64": (np.float64, n, n, n),
    }
    for name, (dtype, m, k, columns) in shapes.items():
        a, b, c = (normal(*shape, dtype=dtype) for shape in ((m, k), (k, columns), (m, columns)))
        yield f"`pg.ops.matmul`, {name}", functools.partial(pg.ops.matmul, out=c), [a, b]
    a, b = (normal(n, n, dtype=np.int8) for _ in "ab")
    run = functools.partial(pg.ops.matmul, out=normal(n, n, dtype=np.int32))
    yield "`pg.ops.matmul`, i8", run, [a, b]
    *inputs, out = (normal(2, 8, n, 64, dtype=np.float16) for _ in "qkvo")
    yield (
        "`pg.ops.attention`, f16, heads of 64",
        functools.partial(pg.ops.attention, out=out),
        inputs,
    )
    x, out = normal(2, n * n // 4, 40), normal(2, n * n // 4, 40)
    yield "`pg.ops.softmax`, rows of 40", functools.partial(pg.ops.softmax, out=out), [x]


def estimates():
    if (gpu := harness.this_gpu()) is None:
        yield harness.Row("Not measured", "`pg.estimate` has no figures for this GPU")
        return
    errors = []
    for cases in (thread_kernels, ops):
        for what, subject, args in cases():
            estimate = pg.estimate(subject, *args, gpu=gpu)
            (seconds,) = harness.gpu_medians(functools.partial(subject, *args), rounds=2)
            errors.append(abs(estimate.seconds / seconds - 1))
            ours = f"estimated {duration(estimate.seconds)}, bound by {estimate.bound}"
            yield harness.Row(
                what, ours, f"measured: {duration(seconds)}", seconds / estimate.seconds
            )
    yield harness.Row("Median error", f"{statistics.median(errors):.0%}", bar="at most 25%")


if __name__ == "__main__":
    harness.main(estimates)
