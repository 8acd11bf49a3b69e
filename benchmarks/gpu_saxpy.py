"""saxpy on a GPU.

Its bandwidth beside torch's add, and a launch's host time beside Triton's.
"""

import functools
import statistics
import time

import harness
import numpy as np

import playground as pg

torch, triton, tl = map(harness.optional, ("torch", "triton", "triton.language"))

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


if triton:

    @triton.jit
    def triton_saxpy(a, x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        inside = i < n
        tl.store(y + i, a * tl.load(x + i, inside) + tl.load(y + i, inside), inside)


def host_seconds(run, wait):
    """Each round includes its wait, so reading our status records back is counted."""
    rounds = []
    for _ in range(harness.size(11, smoke=2)):
        began = time.perf_counter()
        for _ in range(2000):
            run()
        wait()
        rounds.append((time.perf_counter() - began) / 2000)
    return statistics.median(rounds[1:])


def has_torch():
    return torch and torch.cuda.is_available()


def pair(n):
    """Two random arrays on the GPU, and the same two on the host."""
    hosted = np.random.default_rng(0).random((2, n), np.float32)
    return [torch.from_numpy(x).cuda() if has_torch() else pg.to_device(x) for x in hosted], hosted


def bandwidth():
    n = harness.size(2**27, smoke=2**12)
    for kernel, width in ((saxpy, 1), (saxpy_by_four, 4)):
        (x, y), hosted = pair(n)
        ours = functools.partial(kernel[n // (width * THREADS), THREADS], 2.0, x, y)
        ours()
        result = (y.cpu() if has_torch() else y).numpy()
        np.testing.assert_allclose(result, 2 * hosted[0] + hosted[1], rtol=1e-6)
        theirs = has_torch() and functools.partial(torch.add, y, x, alpha=2.0, out=y)
        yield harness.compare(
            f"`{kernel.__name__}` over 2^27 floats",
            ours,
            {"torch's add": theirs},
            bar=0.95,
            nbytes=12 * n,
            medians=harness.gpu_medians,
        )


def launch_time():
    (x, y), _ = pair(THREADS)
    theirs = None
    if triton and has_torch():
        theirs = host_seconds(
            lambda: triton_saxpy[(1,)](2.0, x, y, THREADS, THREADS), torch.cuda.synchronize
        )
    ours = host_seconds(lambda: saxpy[1, THREADS](2.0, x, y), pg.synchronize)
    yield harness.row("A repeated launch's host time", ours, {"Triton": theirs}, bar=1.0)


if __name__ == "__main__":
    harness.main(bandwidth, launch_time)
