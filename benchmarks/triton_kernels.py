"""Matmuls and attention in Triton, with a few good configurations of each for each chip.

The sizes are multiples of the tiles, so nothing is masked. These are plain kernels, which were not
tuned on a GPU. None uses clusters, or stores its result in parts.
"""

import functools
import math
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))

from tests.ptx.triton.launcher import Descriptor, Launcher, tl, triton

# The ways to load. The last is descriptors with `warp_specialize=True`.
POINTERS, DESCRIPTORS, SPECIALIZED = "pointers", "descriptors", "specialised warps"
# The way, BM, BN, BK, the warps and the stages.
MATMULS = {
    80: [
        (POINTERS, 128, 256, 64, 8, 3),
        (POINTERS, 128, 128, 64, 4, 3),
        (POINTERS, 128, 128, 32, 4, 4),
    ],
    90: [
        (POINTERS, 128, 256, 64, 8, 4),
        (DESCRIPTORS, 128, 256, 64, 8, 3),
        (DESCRIPTORS, 128, 128, 64, 4, 4),
    ],
    100: [
        (POINTERS, 128, 256, 64, 8, 4),
        (DESCRIPTORS, 128, 256, 64, 4, 3),
        (SPECIALIZED, 128, 256, 64, 4, 3),
        (DESCRIPTORS, 256, 256, 32, 8, 3),
    ],
}
# The way, the queries of a block, the keys of a step, the warps and the stages.
ATTENTIONS = {
    80: [(POINTERS, 128, 64, 8, 3), (POINTERS, 128, 128, 8, 2), (POINTERS, 128, 32, 4, 3)],
    90: [(POINTERS, 128, 128, 8, 3), (DESCRIPTORS, 128, 128, 8, 3), (DESCRIPTORS, 128, 64, 8, 3)],
    100: [
        (POINTERS, 128, 128, 8, 2),
        (DESCRIPTORS, 128, 64, 4, 2),
        (SPECIALIZED, 128, 128, 4, 2),
        (SPECIALIZED, 128, 64, 4, 3),
    ],
}


@triton.jit
def corner(number, n, BM: tl.constexpr, BN: tl.constexpr):
    """Tiles are taken down the columns of eight rows at a time, so that they share L2."""
    in_group = 8 * (n // BN)
    return (number // in_group * 8 + number % 8) * BM, number % in_group // 8 * BN


@triton.jit
def matmul_by_pointers(a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i, j = corner(tl.program_id(0), n, BM, BN)
    rows, columns = i + tl.arange(0, BM)[:, None], j + tl.arange(0, BN)[None, :]
    a += rows * n + tl.arange(0, BK)[None, :]
    b += tl.arange(0, BK)[:, None] * n + columns
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(n // BK):
        acc = tl.dot(tl.load(a), tl.load(b), acc)
        a += BK
        b += BK * n
    tl.store(c + rows * n + columns, acc.to(tl.bfloat16))


@triton.jit
def matmul_by_descriptors(
    a, b, c, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPECIALIZE: tl.constexpr
):
    """One block stays on each SM."""
    tiles, blocks = (n // BM) * (n // BN), tl.num_programs(0)
    for number in tl.range(
        tl.program_id(0), tiles, blocks, flatten=SPECIALIZE, warp_specialize=SPECIALIZE
    ):
        i, j = corner(number, n, BM, BN)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(n // BK):
            acc = tl.dot(a.load([i, step * BK]), b.load([step * BK, j]), acc)
        c.store([i, j], acc.to(tl.bfloat16))


@triton.jit
def attend(queries, keys, values, top, total, acc, scale):
    scores = tl.dot(queries, keys.T)
    higher = tl.maximum(top, tl.max(scores, 1) * scale)
    weights, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(top - higher)
    acc = tl.dot(weights.to(tl.bfloat16), values, acc * shrink[:, None])
    return higher, total * shrink + tl.sum(weights, 1), acc


@triton.jit
def empty_sums(BM: tl.constexpr, D: tl.constexpr):
    top = tl.full((BM,), -float("inf"), tl.float32)
    return top, tl.zeros((BM,), tl.float32), tl.zeros((BM, D), tl.float32)


@triton.jit
def attention_by_pointers(
    q, k, v, out, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    first, columns = tl.program_id(1) * length, tl.arange(0, D)[None, :]
    mine = (first + tl.program_id(0) * BM + tl.arange(0, BM)[:, None]) * D + columns
    within = tl.arange(0, BN)[:, None] * D + columns
    queries, k, v = tl.load(q + mine), k + first * D, v + first * D
    top, total, acc = empty_sums(BM, D)
    for _ in range(length // BN):
        keys, values = tl.load(k + within), tl.load(v + within)
        top, total, acc = attend(queries, keys, values, top, total, acc, scale)
        k += BN * D
        v += BN * D
    tl.store(out + mine, (acc / total[:, None]).to(tl.bfloat16))


@triton.jit
def attention_by_descriptors(
    q,
    k,
    v,
    out,
    length,
    scale,
    BM: tl.constexpr,
    BN: tl.constexpr,
    D: tl.constexpr,
    SPECIALIZE: tl.constexpr,
):
    first = tl.program_id(1) * length
    mine = first + tl.program_id(0) * BM
    queries = q.load([mine, 0])
    top, total, acc = empty_sums(BM, D)
    for step in tl.range(length // BN, warp_specialize=SPECIALIZE):
        keys, values = k.load([first + step * BN, 0]), v.load([first + step * BN, 0])
        top, total, acc = attend(queries, keys, values, top, total, acc, scale)
    out.store([mine, 0], (acc / total[:, None]).to(tl.bfloat16))


def _name(way, tile, warps, stages):
    return f"{way}, {'x'.join(map(str, tile))}, {warps} warps, {stages} stages"


def matmuls(capability, processors, a, b, c):
    """A name and a launch for each configuration. The matrices are square."""
    n = len(a)
    for way, bm, bn, bk, warps, stages in MATMULS[capability]:
        kernel, blocks, arrays = matmul_by_pointers, n * n // (bm * bn), (a, b, c)
        options = {"BM": bm, "BN": bn, "BK": bk, "num_warps": warps, "num_stages": stages}
        if way != POINTERS:
            options["SPECIALIZE"] = way == SPECIALIZED
            kernel, blocks = matmul_by_descriptors, min(blocks, processors)
            arrays = map(Descriptor, arrays, [(bm, bk), (bk, bn), (bm, bn)])
        run = functools.partial(Launcher(capability, "ptx"), kernel, blocks, *arrays, n, **options)
        yield _name(way, (bm, bn, bk), warps, stages), run


def attentions(capability, q, k, v, out):
    """The same, for arrays of one shape: (heads, length, head size)."""
    heads, length, d = q.shape
    for way, bm, bn, warps, stages in ATTENTIONS[capability]:
        kernel, arrays = attention_by_pointers, [x.reshape(-1, d) for x in (q, k, v, out)]
        options = {"BM": bm, "BN": bn, "D": d, "num_warps": warps, "num_stages": stages}
        if way != POINTERS:
            options["SPECIALIZE"] = way == SPECIALIZED
            kernel = attention_by_descriptors
            arrays = map(Descriptor, arrays, [(bm, d), (bn, d), (bn, d), (bm, d)])
        args = kernel, (length // bm, heads), *arrays, length, math.log2(math.e) / d**0.5
        run = functools.partial(Launcher(capability, "ptx"), *args, **options)
        yield _name(way, (bm, bn), warps, stages), run
