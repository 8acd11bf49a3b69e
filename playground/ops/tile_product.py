"""The loop along K that gives one tile of a matrix product."""

from __future__ import annotations

from playground.dtypes import DType
from playground.language.arithmetic import cdiv, minimum
from playground.language.dots import dot
from playground.language.global_tensor import GlobalTensor
from playground.language.tile_maths import zeros
from playground.language.tile_memory import load
from playground.language.tiles import Shape, Tile
from playground.ops.host import Const
from playground.ops.tile_order import Index, Place

Stack = GlobalTensor  # A stack of matrices: its first axis is the batch.


def _tile(matrix: GlobalTensor, i: Index, j: Index, shape: Shape, transposed: bool) -> Tile:
    """Tile (i, j). If the matrix is stored transposed, its tile is read along rows and turned."""
    return load(matrix, (j, i), shape[::-1]).T if transposed else load(matrix, (i, j), shape)


def product_tile(
    a: Stack,
    b: Stack,
    place: Place,
    tiles: Const,
    transposed: Const,
    total: DType,
    steps: tuple[Index, Index] | None = None,
) -> Tile:
    """One tile of the result. A stack of one matrix serves the whole batch.

    `steps` is the range of tiles along K to sum over, if not all of them.
    """
    (n, i, j), (BM, BN, BK) = place, tiles
    a, b = a[minimum(n, a.shape[0] - 1)], b[minimum(n, b.shape[0] - 1)]
    first, last = steps or (0, cdiv(a.shape[0 if transposed[0] else 1], BK))
    acc = zeros((BM, BN), total)
    for k in range(first, last):
        left = _tile(a, i, k, (BM, BK), transposed[0])
        right = _tile(b, k, j, (BK, BN), transposed[1])
        # FP8 tensor cores keep fewer bits of a sum than an f32 has, so theirs are kept short.
        acc = acc + dot(left, right) if left.dtype.is_fp8 else dot(left, right, acc)
    return acc
