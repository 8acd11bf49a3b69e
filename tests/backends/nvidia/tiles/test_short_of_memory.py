"""TMA and tcgen05 take more shared memory, which must not keep a kernel from compiling."""

import numpy as np

import playground as pg
from tests.backends.nvidia.tiles.test_tcgen05 import product_of, small


def row_of_tiles(a, b, i, width, depth):
    acc = pg.zeros((128, width), pg.f32)
    for k in range(pg.cdiv(a.shape[1], depth)):
        left, right = pg.load(a, (i, k), (128, depth)), pg.load(b, (k, 0), (depth, width))
        acc = pg.dot(left, right, acc)
    return acc


def note_of(kernel, stage):
    return kernel.last_compiled().stage(stage).note


def test_a_stored_result_leaves_room_for_the_next_dot():
    @pg.tile_kernel(target="sim:sm_120", num_warps=8)
    def two_products(a, b, top, bottom):
        pg.store(top, (0, 0), row_of_tiles(a, b, 0, 128, 128))
        pg.store(bottom, (0, 0), row_of_tiles(a, b, 1, 128, 128))

    a, b, c = small(200, 40), small(40, 24), np.zeros((200, 24), np.float32)
    two_products[1](a, b, c[:128], c[128:])
    assert "to save shared memory" in note_of(two_products, "assign-layouts")
    np.testing.assert_array_equal(c, product_of(a, b))


def test_large_operands_leave_no_room_to_rearrange_rows_from_tensor_memory():
    @pg.tile_kernel(target="sim:sm_100", num_warps=16)
    def shifted(a, b, shifts, c):
        left, right = pg.load(a, (0, 0), (128, 512)), pg.load(b, (0, 0), (512, 64))
        for i in range(c.shape[0]):
            pg.store(c[i], (0, 0), pg.dot(left, right, pg.load(shifts[i], (0, 0), (128, 64))))

    a, b, shifts = small(100, 40), small(40, 24), small(2, 100, 24, dtype=pg.f32)
    shifted[1](a, b, shifts, c := np.zeros_like(shifts))
    assert "to save shared memory" in note_of(shifted, "assign-layouts")
    np.testing.assert_array_equal(c, product_of(a, b) + shifts)


def test_a_ring_of_cp_async_shares_its_bytes_with_the_result():
    @pg.tile_kernel(target="sim:sm_120")
    def persistent(a, b, c):
        for i in range(pg.cdiv(a.shape[0], 128)):
            pg.store(c, (i, 0), row_of_tiles(a, b, i, 256, 64))

    a, b, c = small(136, 72), small(72, 24), np.zeros((136, 24), np.float16)
    persistent[1](a, b, c)
    assert "filled by cp.async" in note_of(persistent, "pipeline-loads")
    np.testing.assert_array_equal(c, product_of(a, b))
