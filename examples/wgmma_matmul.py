"""A matmul for Hopper (sm_90), written by hand with `pg.nv`: TMA, mbarriers and `wgmma`.

A block makes a 128 by 128 tile of C. One thread, the producer, has TMA fill a ring of buffers. Two
warpgroups, the consumers, each multiply 64 rows. Every slot of the ring has two mbarriers:

    the producer, each step:  wait for `empty`; tell `full` what bytes to expect; start the loads
    a consumer, each step:    wait for `full`; start the wgmma; free the previous step's slot

A swizzled row has 128 bytes, which is 64 elements, so the tiles of B and C are kept as two panels.
TMA clips every box to its array, so no edge needs a test. K and N must be multiples of 8.
"""

import contextlib

import numpy as np

import playground as pg
from playground import nv

M, N, K = pg.Dim("M"), pg.Dim("N"), pg.Dim("K")
TILE, DEPTH, STAGES = 128, 64, 4
THREADS = 2 * 128 + 32


@pg.kernel
def matmul(
    a: pg.GlobalTensor[pg.f16, M, K],
    b: pg.GlobalTensor[pg.f16, K, N],
    c: pg.GlobalTensor[pg.f16, M, N],
):
    a_map = nv.tensor_map(a, (TILE, DEPTH), swizzle=128)
    b_map = nv.tensor_map(b, (DEPTH, 64), swizzle=128)
    c_map = nv.tensor_map(c, (64, 64), swizzle=128)
    a_ring = pg.shared((STAGES, TILE, DEPTH), pg.f16)
    b_ring = pg.shared((STAGES, 2, DEPTH, 64), pg.f16)
    c_tile = pg.shared((2, TILE, 64), pg.f16)
    full, empty = pg.shared(STAGES, pg.u64), pg.shared(STAGES, pg.u64)
    top, left = TILE * pg.block_id(1), TILE * pg.block_id(0)
    group, thread = divmod(pg.thread_id(), 128)

    if pg.thread_id() == 0:
        for slot in range(STAGES):
            nv.mbarrier_init(nv.pointer(full, slot), 1)
            nv.mbarrier_init(nv.pointer(empty, slot), 2)
    pg.barrier()

    if group >= 2:
        if thread == 0:
            for step in range(pg.cdiv(K, DEPTH)):
                lap, slot = divmod(step, STAGES)
                nv.mbarrier_wait(nv.pointer(empty, slot), 1 - lap % 2)  # Lap 0 goes straight on.
                ready, k = nv.pointer(full, slot), DEPTH * step
                nv.mbarrier_arrive_expect_tx(ready, a_map.nbytes + 2 * b_map.nbytes)
                nv.tma_load(nv.pointer(a_ring, slot), a_map, (top, k), ready)
                for panel in 0, 1:
                    corner = k, left + 64 * panel
                    nv.tma_load(nv.pointer(b_ring, slot, panel), b_map, corner, ready)
        return

    sums = (0.0,) * (TILE // 2)
    for step in range(pg.cdiv(K, DEPTH)):
        lap, slot = divmod(step, STAGES)
        nv.mbarrier_wait(nv.pointer(full, slot), lap % 2)
        nv.wgmma_fence()
        for k in pg.static_range(0, DEPTH, 16):
            x = nv.matrix_descriptor(nv.pointer(a_ring, slot, 64 * group, k), 128)
            y = nv.matrix_descriptor(nv.pointer(b_ring, slot, 0, k), 128, trans=True)
            sums = nv.wgmma(x, y, sums)
        nv.wgmma_commit_group()
        nv.wgmma_wait_group(1)  # This step's products go on, and the previous step's have ended.
        if step > 0 and thread == 0:
            nv.mbarrier_arrive(nv.pointer(empty, (step - 1) % STAGES))
    nv.wgmma_wait_group(0)

    # Each warp has 16 rows. It stores 16 columns at a time, and swizzles its addresses itself.
    warp, lane = divmod(thread, 32)
    row = 64 * group + 16 * warp + lane % 16
    for j in pg.static_range(TILE // 16):
        piece = (2 * (j % 4) + lane // 16) ^ (row % 8)
        halves = [pg.f16(each) for each in sums[8 * j : 8 * j + 8]]
        nv.stmatrix(nv.pointer(c_tile, j // 4, row, 8 * piece), halves)
    nv.fence_proxy_async()
    nv.bar_sync(1 + group, 128)
    if thread == 0:
        for panel in 0, 1:
            corner = top + 64 * group, left + 64 * panel
            nv.tma_store(c_map, corner, nv.pointer(c_tile, panel, 64 * group))
        nv.cp_async_bulk_commit_group()
        nv.cp_async_bulk_wait_group(0)


def choose_target():
    """The GPU, if there is one and it has these instructions, and otherwise the simulator."""
    if pg.current_target() == "cuda":
        with contextlib.suppress(pg.CompileError):
            matmul.compile()
            return "cuda"
    return "sim:sm_90"


def main():
    m, n, k = 150, 136, 328
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(np.float16) for shape in ((m, k), (k, n)))
    c = np.empty((m, n), np.float16)

    matmul.on(choose_target())[(pg.cdiv(n, TILE), pg.cdiv(m, TILE)), THREADS](a, b, c)

    np.testing.assert_allclose(c, a.astype(np.float64) @ b, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    main()
