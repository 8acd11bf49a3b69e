"""No mistake in a kernel takes the process with it."""

import _thread
import threading

import numpy as np
import pytest

import playground as pg
from playground.runtime import worker
from tests.kit import apply, array, line_of


def still_works():
    return apply(lambda v: v * 2, array([21]))[0] == 42


def test_an_llvm_abort_is_a_compile_error_on_the_line():
    @pg.kernel
    def too_new(x):
        x[0] = pg.dialects.math.ctpop(x[0])
        pg.dialects.nvvm.wgmma_fence_aligned()

    with pytest.raises(pg.CompileError, match=r"(?s)ptx.*Cannot select") as caught:
        too_new.compile(array([1]), target="sm_75")
    assert caught.value.quotes[0].line == line_of(too_new, "wgmma")
    assert "wgmma.fence" in too_new.compile(array([1]), target="sm_90a").ptx
    assert still_works()


def test_a_worker_that_was_killed_is_replaced():
    worker.warm_up(1)
    for each in worker._idle:
        each.process.kill()
        each.process.wait()
    assert apply(lambda v: v * 321, array([2]))[0] == 642


@pg.kernel
def spin(x, counted: pg.Const[bool]):
    if counted:
        for k in range(x[0] << 60):
            x[1 + pg.global_id()] = k
    else:
        while x[0]:
            x[1 + pg.global_id()] += 1
            pg.barrier()


@pytest.mark.parametrize("counted", [False, True])
def test_interrupt_stops_an_endless_kernel(target, counted):
    x = np.zeros(1 + 8 * 64, np.int64)
    spin[8, 64](x, counted)
    x[0] = 1
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        spin[8, 64](x, counted)
    assert still_works()


def test_interrupt_stops_an_enormous_grid():
    @pg.kernel(target="cpu")
    def idle(x):
        x[0] = 1

    idle[1, 1024](array([0]))
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        idle[(2**31 - 1, 65535), 1024](array([0]))


def test_a_failed_check_cuts_a_long_loop_short(target):
    @pg.kernel
    def walk(x, reached, n):
        for k in range(n):
            reached[0] = k
            x[k] = 1

    reached = array([0])
    with pytest.raises(pg.KernelError, match="index 4 is out of bounds"):
        walk[1, 1](np.zeros(4), reached, 4000)
    assert 4 <= reached[0] < 2000


def test_a_failed_check_ends_a_loop_that_it_made_endless(target):
    @pg.kernel
    def search(x):
        k = 0
        while x[k] != 7:
            k += 1

    with pytest.raises(pg.KernelError, match="index 4 is out of bounds"):
        search[2, 32](np.zeros(4))


def test_unchecked_division_by_zero_does_not_trap():
    assert len(apply(lambda a, b: a // b + a % b, array([1]), array([0]), checked=False)) == 1
