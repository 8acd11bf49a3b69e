"""Matrix products."""

from __future__ import annotations

from typing import Any

from playground.frontend.declarations import Mismatch
from playground.language.arithmetic import cdiv
from playground.language.threads import block_id
from playground.language.tile_maths import dot, sum_type, zeros
from playground.language.tile_memory import load, store
from playground.ops import _host
from playground.ops._host import Const, NDArray
from playground.runtime.tile_kernel import tile_kernel
from playground.targets.cpu import cores


def _tile(matrix: Any, i: Any, j: Any, shape: Any, flipped: bool) -> Any:
    """A flipped matrix is stored transposed. Its tile is read along rows, then turned."""
    return load(matrix, (j, i), shape[::-1]).T if flipped else load(matrix, (i, j), shape)


@tile_kernel(checked=False)
def matmul_kernel(a: Any, b: Any, c: Any, tiles: Const, flipped: Const, total: Const) -> None:
    BM, BN, BK = tiles
    across, down = cdiv(c.shape[2], BN), cdiv(c.shape[1], BM)
    n, i, j = block_id() // (down * across), block_id() // across % down, block_id() % across
    acc = zeros((BM, BN), total)
    for k in range(cdiv(a.shape[1 if flipped[0] else 2], BK)):
        left, right = (
            _tile(a[n], i, k, (BM, BK), flipped[0]),
            _tile(b[n], k, j, (BK, BN), flipped[1]),
        )
        acc = dot(left, right, acc)
    store(c[n], (i, j), acc)


def _choose_tiles(count: int, m: int, n: int, k: int) -> tuple[int, int, int]:
    """Large tiles are copied less often, but there must be enough to keep every core busy."""
    for height, width in ((512, 512), (256, 256), (128, 128)):
        if count * cdiv(m, height) * cdiv(n, width) >= 2 * cores.COUNT:
            break
    return (
        _host.tile_size(m, height, 32),
        _host.tile_size(n, width, 32),
        _host.tile_size(k, 128, 32),
    )


@_host.op
def matmul(a: Any, b: Any, *, out: Any = None) -> NDArray:
    """`a @ b`, with NumPy's rules for vectors and batches. Integers narrower than i32 give i32."""
    a, b = _host.view("a", a, 1), _host.view("b", b, 1)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    (m, k), n = left.shape[-2:], right.shape[-1]
    if right.shape[-2] != k:
        raise Mismatch(
            f"shapes {a.shape} and {b.shape} cannot be multiplied",
            "give it shapes (..., M, K) and (..., K, N)",
        )
    batch, dtype = _host.batch_shape(left, right), _host.dtype_of(a, b)
    shape = batch + (m,) * (a.ndim > 1) + (n,) * (b.ndim > 1)
    result = _host.result_for(out, shape, dtype if dtype.is_float else sum_type(dtype))
    stacks = [_host.stack(left, batch), _host.stack(right, batch)]
    flipped = tuple(each.strides[1] == each.itemsize != each.strides[2] for each in stacks)
    stacks = [each.swapaxes(1, 2) if f else each for each, f in zip(stacks, flipped, strict=True)]
    count = len(stacks[0])
    tiles = _choose_tiles(count, m, n, k)
    with _host.shaped(result, (count, m, n), stacks) as c:
        blocks = count * cdiv(m, tiles[0]) * cdiv(n, tiles[1])
        matmul_kernel[blocks](*stacks, c, tiles, flipped, sum_type(dtype))
    return result
