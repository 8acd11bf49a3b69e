"""Every way out of a tile kernel waits for its copies, and leaves no producer waiting."""

import numpy as np
import pytest

import playground as pg

A, B = np.ones((64, 256), np.float16), np.ones((256, 64), np.float16)


def step(a, b, k, acc):
    return pg.dot(pg.load(a, (0, k), (64, 32)), pg.load(b, (k, 0), (32, 64)), acc)


def product(a, b):
    acc = pg.zeros((64, 64), pg.f32)
    for k in range(pg.cdiv(a.shape[1], 32)):
        acc = step(a, b, k, acc)
    return acc


@pytest.mark.parametrize("where", ["sim:sm_90", "ptx:sm_90"])
def test_a_return_waits_for_the_tma_store(where):
    @pg.tile_kernel(target=where)
    def leave(a, b, c, ended):
        block = pg.block_id()
        for i in range(2):
            if block == 0 and i == 1:  # It comes before the store, but follows one.
                return
            pg.store(c[block], (i, 0), step(a, b, 0, None))
            if block == 1:
                return
        if block == 2:
            return
        ended[block] = 1

    c, ended = np.zeros((4, 128, 64), np.float32), np.zeros(4)
    leave[4](A, B, c, ended)
    assert "TMA stores" in leave.last_compiled().stage("store-with-tma").note
    assert c[:, ::64, 0].tolist() == [[32, 0], [32, 0], [32, 32], [32, 32]]
    assert ended.tolist() == [0, 0, 0, 1]


def test_a_raw_exit_leaves_no_producer_waiting():
    @pg.tile_kernel(target="sim:sm_90")
    def leave(a, b, c):
        if pg.block_id() == 0:
            pg.dialects.nvvm.exit()
        pg.store(c, (pg.block_id(), 0), product(a, b))

    c = np.zeros((128, 64), np.float32)
    leave[2](A, B, c)
    assert c[::64, 0].tolist() == [0, 256]


def test_the_stop_flag_waits_for_both_kinds_of_copy(check):
    @pg.tile_kernel
    def long(a, b, c, n):
        acc = pg.zeros((64, 64), pg.f32)
        for k in range(n):
            acc = step(a, b, k, acc)
        pg.store(c, (0, 0), acc)

    patterns = """
        CHECK: pg_should_stop
        CHECK: nvvm.cp.async.wait.group 0
        CHECK-NEXT: nvvm.cp.async.bulk.wait_group 0
        CHECK-NEXT: nvvm.exit
    """
    check(long, (A, B, np.zeros((64, 64), np.float32), 8), "lower-polls", patterns, "sm_90")
