"""Estimates against published measurements.

Set PUBLISHED_KERNELS to a folder that holds clones of the repositories which
published_kernels.py names. Each ratio is the published time over the estimated one.
"""

import itertools
import os
import resource
import statistics
import subprocess
import sys
import time

import harness
import numpy as np
import published_kernels as published

import playground as pg
from playground.display.text import duration

FOLDER = os.environ.get("PUBLISHED_KERNELS")
harness.parser.add_argument("--rows", type=int, help="only estimate one matmul with this many rows")


def zeros(shape, dtype):
    return np.zeros(shape, dtype.numpy)


def beside(what, estimate, seconds, amount, unit, bar=None):
    """`amount` is the work in the unit's numerator, such as GFLOP."""
    ours = f"estimated {amount / estimate.seconds:,.0f} {unit}, bound by {estimate.bound}"
    peer = f"published: {amount / seconds:,.0f} {unit}"
    return harness.Row(what, ours, peer, seconds / estimate.seconds, bar)


def ladder(gpu, kernels):
    """`kernels` has the name, the published GFLOP/s, the launch and the arguments of each."""
    gflop, pairs = 2 * 4096**3 / 1e9, []
    for name, rate, launch, args in kernels:
        estimate = pg.estimate(launch, *args, gpu=gpu)
        pairs.append((gflop / rate, estimate.seconds))
        yield beside(f"{gpu}: {name}", estimate, gflop / rate, gflop, "GFLOP/s")
    median = statistics.median(abs(ours / theirs - 1) for theirs, ours in pairs)
    yield harness.Row(f"{gpu}: median error", f"{median:.0%}", bar="at most 25%")
    furthest = max(max(each) / min(each) for each in pairs)
    yield harness.Row(f"{gpu}: furthest off", f"{furthest:.2f}x", bar="under 2x")
    apart = [(a, b) for a, b in itertools.permutations(pairs, 2) if a[0] >= 1.4 * b[0]]
    in_order = f"{sum(a[1] > b[1] for a, b in apart)} of {len(apart)}"
    yield harness.Row(f"{gpu}: pairs 1.4x apart that are in order", in_order, bar="all")


def a6000():
    if not FOLDER:
        yield harness.Row("Not measured", "PUBLISHED_KERNELS is not set")
        return
    kernels = (
        (f"{k}, `{name.partition('<')[0]}`", rate, *published.sgemm(FOLDER, k, "86", zeros))
        for k, (rate, name, *_) in published.SGEMMS.items()
    )
    yield from ladder("A6000", kernels)


def rtx3090():
    if FOLDER:
        kernels = (
            (f"`gemm_{version}`", rate, *published.gemm(FOLDER, version, zeros))
            for version, (rate, *_) in published.GEMMS.items()
        )
        yield from ladder("RTX 3090", kernels)


def h100():
    if not FOLDER:
        return
    for n, rate in published.BEST_HOPPER_TFLOPS.items():
        launch, args = published.hopper_matmul(FOLDER, n, zeros, np.asarray)
        estimate, tflop = pg.estimate(launch, *args, gpu="H100"), 2 * n**3 / 1e12
        what = f"H100: bf16 matmul, {n}^3"
        yield beside(what, estimate, tflop / rate, tflop, "TFLOP/s", "within 25%")
    launch, args = published.hopper_sum(FOLDER, zeros)
    estimate, gb = pg.estimate(launch, *args, gpu="H100"), 2**32 / 1e9
    seconds = gb / published.SUM_GB_PER_SECOND
    yield beside("H100: sum of 2^30 ints", estimate, seconds, gb, "GB/s", "within 25%")


def one_matmul(rows):
    """Prints the seconds of a first estimate and of a second, and the process's peak KiB."""
    a, b = zeros((rows, 4096), pg.bf16), zeros((4096, 4096), pg.bf16)
    for _ in range(2):
        began = time.perf_counter()
        pg.estimate(pg.ops.matmul, a, b)
        print(time.perf_counter() - began)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def cost():
    """Each size has a new process and an empty cache, so the first estimate compiles the kernel."""
    for rows in (harness.size(4096, smoke=256), harness.size(40960, smoke=0)):
        if rows:
            cache = {"PLAYGROUND_CACHE_DIR": f"{os.environ['PLAYGROUND_CACHE_DIR']}/{rows}"}
            command = [sys.executable, __file__, "--rows", str(rows)]
            output = subprocess.check_output(command, env=os.environ | cache)
            first, again, kib = map(float, output.split())
            ours = f"{duration(first)} with compiling, {duration(again)} again"
            ours += f", {kib / 1024:.0f} MiB"
            what = f"Making an estimate of `pg.ops.matmul`, {rows} x 4096 x 4096"
            yield harness.Row(what, ours, bar="under 5 s and 1 GiB")


if __name__ == "__main__":
    if wanted := harness.parser.parse_args().rows:
        one_matmul(wanted)
    else:
        harness.main(a6000, h100, rtx3090, cost)
