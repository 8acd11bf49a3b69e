"""The simulator.

All checks are on. Numba's CUDA simulator takes minutes at the full size, so both are compared at
an eighth of it, where our fixed costs weigh more. `--peer-scale 1` compares at the full size.
"""

from __future__ import annotations

import os
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import harness
import numpy as np

import playground as pg

BLOCK, TILE = 256, 16


@pg.kernel(target="sim")
def add(a: Any, b: Any, out: Any) -> None:
    i = pg.global_id()
    if i < len(out):
        out[i] = a[i] + b[i]


@pg.kernel(target="sim")
def reduction(x: Any, out: Any) -> None:
    t = pg.thread_id()
    partial = pg.shared(BLOCK)
    partial[t] = x[pg.global_id()]
    pg.barrier()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        pg.barrier()
        half //= 2
    if t == 0:
        out[pg.block_id()] = partial[0]


@pg.kernel(target="sim")
def matmul(a: Any, b: Any, out: Any) -> None:
    tx, ty, column, row = pg.thread_id(0), pg.thread_id(1), pg.global_id(0), pg.global_id(1)
    a_tile, b_tile = pg.shared((TILE, TILE)), pg.shared((TILE, TILE))
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        a_tile[ty, tx] = a[row, start + tx]
        b_tile[ty, tx] = b[start + ty, column]
        pg.barrier()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        pg.barrier()
    out[row, column] = total


# Numba's simulator swaps a kernel's global `cuda` for its own, so this has to be a global.
cuda: Any = None


def numba_add(a: Any, b: Any, out: Any) -> None:
    i = cuda.grid(1)
    if i < len(out):
        out[i] = a[i] + b[i]


def numba_reduction(x: Any, out: Any) -> None:
    t = cuda.threadIdx.x
    partial = cuda.shared.array(BLOCK, np.float32)
    partial[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    half = BLOCK // 2
    while half > 0:
        if t < half:
            partial[t] += partial[t + half]
        cuda.syncthreads()
        half //= 2
    if t == 0:
        out[cuda.blockIdx.x] = partial[0]


def numba_matmul(a: Any, b: Any, out: Any) -> None:
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    column, row = cuda.grid(2)
    a_tile = cuda.shared.array((TILE, TILE), np.float32)
    b_tile = cuda.shared.array((TILE, TILE), np.float32)
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[ty, tx] = a[row, start + tx]
        b_tile[ty, tx] = b[start + ty, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[ty, k] * b_tile[k, tx]
        cuda.syncthreads()
    out[row, column] = total


class Problem(NamedTuple):
    configuration: tuple[Any, Any]
    inputs: tuple[np.ndarray[Any, Any], ...]
    expected: np.ndarray[Any, Any]


def random(*shape: int) -> np.ndarray[Any, Any]:
    return np.random.default_rng(shape).random(shape, np.float32)


def add_problem(scale: float) -> Problem:
    blocks = max(1, round(256 * scale))
    a, b = random(2, blocks * BLOCK)
    return Problem((blocks, BLOCK), (a, b), a + b)


def reduction_problem(scale: float) -> Problem:
    blocks = max(1, round(256 * scale))
    x = random(blocks, BLOCK)
    return Problem((blocks, BLOCK), (x.ravel(),), x.sum(axis=1))


def matmul_problem(scale: float) -> Problem:
    """Only the rows grow, so the accesses grow with the scale."""
    rows = max(1, round(8 * scale))
    a, b = random(rows * TILE, 128), random(128, 128)
    return Problem(((128 // TILE, rows), (TILE, TILE)), (a, b), a @ b)


CASES: dict[str, tuple[Any, Any, Callable[[float], Problem]]] = {
    "Shared-memory reduction of 65,536 floats": (reduction, numba_reduction, reduction_problem),
    "Add of 65,536 floats": (add, numba_add, add_problem),
    "16x16 tiled matmul at 128^3": (matmul, numba_matmul, matmul_problem),
}


def seconds(kernel: Any, problem: Problem) -> float:
    out = np.zeros_like(problem.expected)
    began = time.perf_counter()
    kernel[problem.configuration](*problem.inputs, out)
    taken = time.perf_counter() - began
    np.testing.assert_allclose(out, problem.expected, rtol=1e-4)
    return taken


def peak_megabytes(run: Callable[[], object]) -> float:
    """What a call allocates. NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def launch_megabytes(kernel: Any, problem: Problem) -> float:
    """What the launch allocates beyond its arguments."""
    out = np.zeros_like(problem.expected)
    return peak_megabytes(lambda: kernel[problem.configuration](*problem.inputs, out))


def median_seconds(kernel: Any, problem: Problem, launches: int) -> float:
    return statistics.median(seconds(kernel, problem) for _ in range(harness.size(launches, 1)))


def kernels() -> Iterator[harness.Row]:
    global cuda
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    cuda, options = harness.optional("numba.cuda"), harness.options
    scale = 0.004 if harness.SMOKE else options.scale
    for name, (kernel, numba_kernel, make) in CASES.items():
        name += f", times {scale:g}" * (scale != 1)
        small, large, shared = make(scale), make(10 * scale), make(options.peer_scale * scale)
        seconds(kernel, shared)  # Compiles.
        for what, problem, launches, bar in (
            (name, small, 5, "under 1 s"),
            ("The same at ten times the size", large, 3, None),
        ):
            taken = harness.duration(median_seconds(kernel, problem, launches))
            yield harness.Row(what, f"{taken}, {launch_megabytes(kernel, problem):.1f} MB", bar=bar)
        if not options.skip_numba:
            theirs = cuda and seconds(cuda.jit(numba_kernel), shared)
            what = f"The same at {options.peer_scale:g} times the size"
            ours, goal = median_seconds(kernel, shared, 5), "100 at the full size"
            bar = 100 if options.peer_scale == 1 else goal
            yield harness.row(what, ours, {"Numba": theirs}, bar=bar)


if __name__ == "__main__":
    flag = harness.parser.add_argument
    flag("--skip-numba", action="store_true", help="leave out Numba's slow half")
    flag("--scale", type=float, default=1, help="multiply every size by this")
    flag("--peer-scale", type=float, default=0.125, help="the share of it to compare at")
    harness.main(kernels)
