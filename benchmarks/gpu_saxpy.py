"""saxpy on a GPU: its bandwidth beside torch's add, and a launch's host time beside Triton's.

Run `python benchmarks/gpu_saxpy.py`. It needs a GPU and a CUDA build of torch, which brings Triton.
"""

import statistics
import sys
import time

import playground as pg
from playground.targets.cuda import device

if problem := device.problem():
    sys.exit(f"This benchmark needs a GPU, but {problem}.")
try:
    import torch
    import triton
    import triton.language as tl
except ImportError as error:
    sys.exit(f"This benchmark compares with {error.name}, which is not installed.")

SIZE = 2**27
THREADS = 256
N = pg.Dim("N")


@pg.kernel(target="cuda")
def saxpy(a: pg.f32, x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, N]):
    i = pg.global_id()
    if i < N:
        y[i] = a * x[i] + y[i]


@pg.kernel(target="cuda")
def saxpy_by_four(a: pg.f32, x: pg.GlobalTensor[pg.f32, N], y: pg.GlobalTensor[pg.f32, N]):
    i = 4 * pg.global_id()
    if i + 4 <= N:
        xs, ys = pg.load_vector(x, i, 4), pg.load_vector(y, i, 4)
        pg.store_vector(y, i, [a * xs[k] + ys[k] for k in pg.static_range(4)])


@triton.jit
def triton_saxpy(a, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(y + i, a * tl.load(x + i, inside) + tl.load(y + i, inside), inside)


def gpu_seconds(run):
    run()
    return statistics.median(device.time_callable(run, 100))


def host_seconds(run, wait):
    """Each round includes its wait, so reading our status records back is counted."""
    rounds = []
    for _ in range(11):
        began = time.perf_counter()
        for _ in range(2000):
            run()
        wait()
        rounds.append((time.perf_counter() - began) / 2000)
    return statistics.median(rounds[1:])


def bandwidth():
    x, y = torch.rand(2, SIZE, device="cuda")
    theirs = gpu_seconds(lambda: torch.add(y, x, alpha=2.0, out=y))
    print(f"torch.add over {SIZE:,} floats: {12 * SIZE / theirs / 1e9:.0f} GB/s")
    for kernel, width in ((saxpy, 1), (saxpy_by_four, 4)):
        launch, expected = kernel[SIZE // (width * THREADS), THREADS], y + 2 * x
        launch(2.0, x, y)
        torch.testing.assert_close(y, expected)
        ours = gpu_seconds(lambda launch=launch: launch(2.0, x, y))
        print(f"{kernel.__name__}: {theirs / ours:.2f}x its bandwidth (goal: at least 0.95x)")


def launch_time():
    x, y = torch.rand(2, THREADS, device="cuda")
    theirs = host_seconds(
        lambda: triton_saxpy[(1,)](2.0, x, y, THREADS, THREADS), torch.cuda.synchronize
    )
    ours = host_seconds(lambda: saxpy[1, THREADS](2.0, x, y), pg.synchronize)
    print(f"Triton's cached launch: {theirs * 1e6:.1f} us")
    print(f"ours: {ours / theirs:.2f}x its time (goal: at most 1.00x)")


print(device.current().name)
bandwidth()
launch_time()
