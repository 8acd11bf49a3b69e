"""Matrix products."""

from __future__ import annotations

from typing import Any

from playground.frontend.declarations import Mismatch
from playground.language.arithmetic import cdiv, minimum
from playground.dtypes import u32
from playground.language.threads import block_id, grid_dim
from playground.language.tile_maths import dot, sum_type, zeros
from playground.language.tile_memory import load, store
from playground.ops import _host, _tiling
from playground.ops._host import Const
from playground.runtime.tile_kernel import tile_kernel

# Blocks that run at the same time take their tiles from this many rows, and so share L2.
_GROUP_ROWS = 8


def _tile(matrix: Any, i: Any, j: Any, shape: Any, flipped: bool) -> Any:
    """A flipped matrix is stored transposed. Its tile is read along rows, then turned."""
    return load(matrix, (j, i), shape[::-1]).T if flipped else load(matrix, (i, j), shape)


def _multiply(a: Any, b: Any, c: Any, place: Any, tiles: Any, flipped: Any, total: Any) -> None:
    """One tile of the result. A stack of one matrix serves the whole batch."""
    (n, i, j), (BM, BN, BK) = place, tiles
    a, b = a[minimum(n, len(a) - 1)], b[minimum(n, len(b) - 1)]
    acc = zeros((BM, BN), total)
    for k in range(cdiv(a.shape[0 if flipped[0] else 1], BK)):
        left, right = _tile(a, i, k, (BM, BK), flipped[0]), _tile(b, k, j, (BK, BN), flipped[1])
        acc = dot(left, right, acc)
    store(c[n], (i, j), acc)


def by_rows(number: Any, down: Any, across: Any) -> tuple[Any, Any, Any]:
    """The matrix, row and column of the tile with this number."""
    return number // (down * across), number // across % down, number % across


def by_groups(number: Any, down: Any, across: Any) -> tuple[Any, Any, Any]:
    """The same, going down the columns of a few rows at a time. A GPU divides 32 bits quickest."""
    number, down, across = u32(number), u32(down), u32(across)
    n, number = divmod(number, down * across)
    group, number = divmod(number, _GROUP_ROWS * across)
    j, i = divmod(number, minimum(down - group * _GROUP_ROWS, _GROUP_ROWS))
    return n, group * _GROUP_ROWS + i, j


@tile_kernel(checked=False)
def matmul_kernel(
    a: Any, b: Any, c: Any, tiles: Const, flipped: Const, total: Const, order: Const
) -> None:
    place = order(block_id(), cdiv(c.shape[1], tiles[0]), cdiv(c.shape[2], tiles[1]))
    _multiply(a, b, c, place, tiles, flipped, total)


@tile_kernel(checked=False)
def persistent_matmul_kernel(
    a: Any, b: Any, c: Any, tiles: Const, flipped: Const, total: Const, order: Const
) -> None:
    """One block stays on each SM. Its producer loads the next tile while this one is stored."""
    down, across = cdiv(c.shape[1], tiles[0]), cdiv(c.shape[2], tiles[1])
    for number in range(block_id(), len(c) * down * across, grid_dim()):
        _multiply(a, b, c, order(number, down, across), tiles, flipped, total)


@_host.op
def matmul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a @ b`, with NumPy's rules for vectors and batches. Integers narrower than i32 give i32."""
    a, b = _host.view("a", a, 1), _host.view("b", b, 1)
    left = _host.reshape(a, (1, len(a))) if a.ndim == 1 else a
    right = _host.reshape(b, (len(b), 1)) if b.ndim == 1 else b
    (m, k), n = left.shape[-2:], right.shape[-1]
    if right.shape[-2] != k:
        raise Mismatch(
            f"shapes {a.shape} and {b.shape} cannot be multiplied",
            "give it shapes (..., M, K) and (..., K, N)",
        )
    batch, dtype = _host.batch_shape(left, right), _host.dtype_of(a, b)
    shape = batch + (m,) * (a.ndim > 1) + (n,) * (b.ndim > 1)
    out, result = _host.result_for(out, shape, dtype if dtype.is_float else sum_type(dtype), [a, b])
    stacks = [_host.stack(left, batch), _host.stack(right, batch)]
    count, gpu = len(stacks[0]), _tiling.chip()
    flipped = tuple(each.strides[1] == each.dtype.itemsize != each.strides[2] for each in stacks)
    stacks = [x.transpose((0, 2, 1)) if f else x for x, f in zip(stacks, flipped, strict=True)]
    stacks = list(map(_host.without_repeats, stacks))
    with _host.shaped(result, (count, m, n), stacks) as c:
        direct = a.dtype is b.dtype and _tiling.is_aligned(*stacks)
        tiles, options = _tiling.for_matmul((count, m, n, k), dtype, direct)
        kernel, blocks = matmul_kernel, count * cdiv(m, tiles[0]) * cdiv(n, tiles[1])
        if gpu and gpu.has_tma and direct and dtype.bits == 16 and tiles[0] == 128:
            kernel, blocks = persistent_matmul_kernel, min(blocks, _tiling.processors())
        order = by_groups if gpu else by_rows
        kernel.options(**options)[blocks](*stacks, c, tiles, flipped, sum_type(dtype), order)
    return out
