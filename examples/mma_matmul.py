"""A matmul on tensor cores, written by hand with `pg.nv`: `cp.async`, `ldmatrix` and `mma.sync`.

A block of four warps makes a 64 by 64 tile of C, and each warp a quarter of that. While the warps
multiply one pair of tiles of A and B, `cp.async` brings the next pairs into a ring of buffers.

The rows in shared memory are padded by 16 bytes, so that the eight rows of an `ldmatrix` lie in
different banks. A copy moves 16 aligned bytes, so K and N must be multiples of 8.
"""

import contextlib

import numpy as np

import playground as pg
from playground import nv

M, N, K = pg.Dim("M"), pg.Dim("N"), pg.Dim("K")
TILE, DEPTH, STAGES, THREADS = 64, 32, 3, 128
ROWS, COLUMNS = (0, 16), (0, 8, 16, 24)  # Where each of a warp's 16 by 8 products starts.


def start_copy(tile, array, top, left):
    """The threads share out a tile in pieces of 8 elements. Outside the array it gets zeros."""
    rows, pieces = tile.shape[0], tile.shape[1] // 8 - 1  # The last piece of a row is padding.
    for first in pg.static_range(0, rows * pieces, THREADS):
        row, piece = divmod(first + pg.thread_id(), pieces)
        i, j = top + row, left + 8 * piece
        nbytes = 16 if i < array.shape[0] and j < array.shape[1] else 0
        nv.cp_async(nv.pointer(tile, row, 8 * piece), nv.pointer(array, i, j), src_size=nbytes)


@pg.kernel
def matmul(
    a: pg.GlobalTensor[pg.f16, M, K],
    b: pg.GlobalTensor[pg.f16, K, N],
    c: pg.GlobalTensor[pg.f32, M, N],
):
    a_ring = pg.shared((STAGES, TILE, DEPTH + 8), pg.f16)
    b_ring = pg.shared((STAGES, DEPTH, TILE + 8), pg.f16)
    top, left = TILE * pg.block_id(1), TILE * pg.block_id(0)
    warp, lane = divmod(pg.thread_id(), 32)
    down, across = 32 * (warp // 2), 32 * (warp % 2)  # This warp's corner in the tile.
    row, column = lane % 16, 8 * (lane // 16)  # What this lane points at, in a 16 by 16 square.
    sums = [[(0.0,) * 4 for _ in COLUMNS] for _ in ROWS]

    def fetch(step):
        if step * DEPTH < K:
            start_copy(a_ring[step % STAGES], a, top, step * DEPTH)
            start_copy(b_ring[step % STAGES], b, step * DEPTH, left)
        nv.cp_async_commit_group()  # An empty group counts too, and the wait relies on that.

    for step in range(STAGES - 1):
        fetch(step)
    for step in range(pg.cdiv(K, DEPTH)):
        nv.cp_async_wait_group(STAGES - 2)
        pg.barrier()  # This step's tiles have come, and no warp still reads the last step's.
        fetch(step + STAGES - 1)
        a_tile, b_tile = a_ring[step % STAGES], b_ring[step % STAGES]
        for k in 0, 16:
            xs = [nv.ldmatrix(nv.pointer(a_tile, down + i + row, k + column)) for i in ROWS]
            b_row = nv.pointer(b_tile, k + row, across)
            ys = [nv.ldmatrix(b_row + j, num=2, trans=True) for j in COLUMNS]
            for i, x in enumerate(xs):
                for j, y in enumerate(ys):
                    sums[i][j] = nv.mma(x, y, sums[i][j])

    for i, first_row in enumerate(ROWS):
        for j, first_column in enumerate(COLUMNS):
            m, n = top + down + first_row + lane // 4, left + across + first_column + 2 * (lane % 4)
            for half in 0, 1:
                if m + 8 * half < M and n < N:
                    pg.store_vector(c, (m + 8 * half, n), sums[i][j][2 * half : 2 * half + 2])


def choose_target():
    """The GPU, if there is one and it has these instructions, and otherwise the simulator."""
    if pg.current_target() == "cuda":
        with contextlib.suppress(pg.CompileError):
            matmul.compile()
            return "cuda"
    return "sim:sm_80"


def main():
    m, n, k = 100, 72, 136
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    c = np.empty((m, n), np.float32)

    matmul.on(choose_target())[(pg.cdiv(n, TILE), pg.cdiv(m, TILE)), THREADS](a, b, c)

    np.testing.assert_allclose(c, a.astype(np.float64) @ b, atol=1e-3)


if __name__ == "__main__":
    main()
