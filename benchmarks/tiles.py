"""Tile kernels on the CPU beside OpenBLAS, torch and Numba, with preallocated outputs.

Run it with OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE unset. Every library uses all the cores.
"""

import os
import sys
import tempfile
import time

import numba
import numpy as np
import torch
from cpu import medians

import playground as pg


@pg.tile_kernel
def six_lines(a, b, c, BM: pg.Const[int] = 128, BN: pg.Const[int] = 128, BK: pg.Const[int] = 64):
    i, j = pg.block_id(0), pg.block_id(1)
    acc = pg.zeros((BM, BN), pg.f32)
    for k in range(pg.cdiv(a.shape[1], BK)):
        acc = pg.dot(pg.load(a, (i, k), (BM, BK)), pg.load(b, (k, j), (BK, BN)), acc)
    pg.store(c, (i, j), acc.astype(c.dtype))


@numba.njit(parallel=True, fastmath=True)
def numba_softmax(x, out):
    for i in numba.prange(len(x)):
        top, total = x[i].max(), np.float32(0)
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] *= 1 / total


@numba.njit(parallel=True, fastmath=True)
def numba_layer_norm(x, weight, bias, out):
    n = x.shape[1]
    for i in numba.prange(len(x)):
        total = squares = np.float32(0)
        for j in range(n):
            total += x[i, j]
        mean = total / np.float32(n)
        for j in range(n):
            squares += (x[i, j] - mean) ** 2
        scale = np.float32(1 / np.sqrt(squares / n + 1e-5))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale * weight[j] + bias[j]


def compare(title, ours, peers, flops=0):
    # OpenBLAS's idle threads spin for about 0.1 s, and would take cores from whoever is next.
    mine, *theirs = medians(ours, *peers.values(), rounds=15, pause=0.2)
    rate = f" ({flops / mine / 1e9:.0f} GFLOP/s)" if flops else ""
    others = "; ".join(f"{name} {t * 1e3:.1f} ms" for name, t in zip(peers, theirs, strict=True))
    print(f"{title}: {mine * 1e3:.1f} ms{rate}; {others}; {min(theirs) / mine:.2f}x", flush=True)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def matmuls(m, n, k):
    a, b, (c, d) = normal(m, k), normal(k, n), np.zeros((2, m, n), np.float32)
    launch, blas = (
        six_lines[pg.cdiv(m, 128), pg.cdiv(n, 128)],
        {"OpenBLAS": lambda: np.matmul(a, b, out=d)},
    )
    for title, ours in (
        ("pg.ops.matmul", lambda: pg.ops.matmul(a, b, out=c)),
        ("six lines", lambda: launch(a, b, c)),
    ):
        compare(f"{title} {m}x{n}x{k}", ours, blas, 2 * m * n * k)
        np.testing.assert_allclose(c, d, atol=1e-3)


def matmul():
    for shape in ((1024, 1024, 1024), (2048, 2048, 2048), (1100, 1531, 1277)):
        matmuls(*shape)


def rows():
    x, (weight, bias), (y, z) = normal(4096, 4096), normal(2, 4096), normal(2, 4096, 4096)
    tx, tw, tb, tz = map(torch.from_numpy, (x, weight, bias, z))
    peers = {"torch": lambda: torch.softmax(tx, 1, out=tz), "Numba": lambda: numba_softmax(x, z)}
    compare("softmax 4096x4096", lambda: pg.ops.softmax(x, out=y), peers)
    np.testing.assert_allclose(y, z, rtol=1e-4)
    peers = {
        "torch, which allocates": lambda: torch.layer_norm(tx, [4096], tw, tb),
        "Numba": lambda: numba_layer_norm(x, weight, bias, z),
    }
    compare("layer_norm 4096x4096", lambda: pg.ops.layer_norm(x, weight, bias, out=y), peers)
    np.testing.assert_allclose(y, z, atol=1e-4)


def attention():
    q, k, v, out = normal(4, 1, 8, 2048, 64)
    tensors, theirs = (
        list(map(torch.from_numpy, (q, k, v))),
        torch.nn.functional.scaled_dot_product_attention,
    )
    for causal in (False, True):
        compare(
            f"attention 8x2048x64{', causal' * causal}",
            lambda causal=causal: pg.ops.attention(q, k, v, causal, out=out),
            {"torch, which allocates": lambda causal=causal: theirs(*tensors, is_causal=causal)},
        )
        np.testing.assert_allclose(out, theirs(*tensors, is_causal=causal), atol=1e-4)


def compiling():
    a = normal(8, 8)
    six_lines.compile(a, a, a, 32, 32, 32)  # Starts the worker.
    for side in (64, 256, 1024):
        began = time.perf_counter()
        six_lines.compile(a, a, a, side, side, side)
        print(f"compiling six lines with tiles of {side}^3: {time.perf_counter() - began:.2f} s")
    began, a = time.perf_counter(), normal(256, 256)
    pg.ops.matmul(a, a)
    print(f"the first pg.ops.matmul: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, pg.use("cpu"):
        os.environ["PLAYGROUND_CACHE_DIR"] = folder
        for part in (compiling, matmul, rows, attention):
            if part.__name__ in (sys.argv[1:] or [part.__name__]):
                part()
