"""The simulator beside Numba's CUDA simulator, and at ten times the size. All checks are on.

python benchmarks/simulator.py                # Numba's half takes minutes
python benchmarks/simulator.py --skip-numba
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import time
import tracemalloc
from collections.abc import Callable
from typing import Any, NamedTuple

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
    "reduction, 65,536 floats": (reduction, numba_reduction, reduction_problem),
    "add, 65,536 floats": (add, numba_add, add_problem),
    "tiled matmul, 128^3": (matmul, numba_matmul, matmul_problem),
}


def seconds(kernel: Any, problem: Problem) -> float:
    out = np.zeros_like(problem.expected)
    began = time.perf_counter()
    kernel[problem.configuration](*problem.inputs, out)
    taken = time.perf_counter() - began
    np.testing.assert_allclose(out, problem.expected, rtol=1e-4)
    return taken


def peak_megabytes(kernel: Any, problem: Problem) -> float:
    """What the launch allocates beyond its arguments. NumPy reports its arrays to tracemalloc."""
    out = np.zeros_like(problem.expected)
    tracemalloc.start()
    kernel[problem.configuration](*problem.inputs, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    global cuda
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--skip-numba", action="store_true", help="leave out Numba's slow half")
    parser.add_argument("--scale", type=float, default=1, help="multiply every size by this")
    options = parser.parse_args()
    if not options.skip_numba:
        os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
        cuda = importlib.import_module("numba.cuda")

    print("Seconds are the median of 5 launches; the first launch also compiles. Numba runs once.")
    if options.scale != 1:
        print(f"Every size is {options.scale:g} times what its name says.")
    print("| kernel | first launch | launch | Numba | ratio | 10x size | peak MB | at 10x |")
    print("|---|" + "---:|" * 7)
    for name, (kernel, numba_kernel, make) in CASES.items():
        problems = make(options.scale), make(10 * options.scale)
        first = seconds(kernel, problems[0])
        small, large = (statistics.median(seconds(kernel, p) for _ in range(5)) for p in problems)
        numba = ["-", "-"]
        if not options.skip_numba:
            theirs = seconds(cuda.jit(numba_kernel), problems[0])
            numba = [f"{theirs:.1f} s", f"{theirs / small:,.0f}x"]
        memory = [f"{peak_megabytes(kernel, each):.1f}" for each in problems]
        growth = f"{large:.3f} s ({large / small:.1f}x)"
        cells = [name, f"{first:.3f} s", f"{small:.3f} s", *numba, growth, *memory]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
