import numpy as np
import pytest

import playground as pg

N = pg.Dim("N")
Row = pg.GlobalTensor[pg.f32, N]
X = np.zeros(8, np.float32)


def test_an_unproven_access_goes_under_a_test(check):
    @pg.kernel
    def copy(x, y):
        i = pg.global_id()
        if i < len(x):
            y[i] = x[i]

    stage = check(copy, (X, X), "insert-checks", """
        CHECK: memref.load %x
        CHECK: arith.cmpi ult, %i
        CHECK-NEXT: scf.if
        CHECK-NEXT: memref.store
        CHECK-NEXT: else
        CHECK: func.call @pg_fail
    """)  # fmt: skip
    assert stage.note == "1 checks inserted; 1 proven and left out"
    unchecked = copy.options(checked=False).compile(X, X, target="sm_80")
    assert "pg_fail" not in unchecked.ptx and unchecked.stages[2].name == "drop-checks"


def shared_dim(x: Row, y: Row, d):
    if pg.global_id() < N:
        y[pg.global_id()] = x[pg.global_id()]


def early_return(x: Row, y: Row, d):
    i = pg.global_id()
    if not i < N or d == 0:
        return
    y[i] = i // d


def stencil(x: Row, y: Row, d):
    i = pg.global_id()
    if 0 < i < N - 1:
        y[i] = x[i - 1] + x[i + 1]


def counted(x: Row, y: Row, d):
    for k in range(pg.global_id(), N, pg.block_dim()):
        y[k] = k % 7


def masked(x: Row, y: Row, d):
    tile = pg.shared((4, 8))
    for k in range(4):
        tile[k, pg.thread_id() % 8] = tile[k][d & 7]


def one_too_far(x: Row, y: Row, d):
    i = pg.global_id()
    if i < N:
        y[i + 1] = 0


def may_be_negative(x: Row, y: Row, d):
    if d < N:
        y[d] = 0


def may_wrap(x: Row, y: Row, d):
    if d >= 0 and d + 1 < N:
        y[d] = 0


def wraps_in_its_dtype(x: Row, y: Row, d):
    pg.shared(300)[pg.i8(pg.thread_id() & 255)] = 0


def guard_has_ended(x: Row, y: Row, d):
    i = pg.global_id()
    if i < N:
        y[i] = 1
    y[i] = 0


def either_guard(x: Row, y: Row, d):
    i = pg.global_id()
    if i < N or d:
        y[i] = 0


@pytest.mark.parametrize(
    ("function", "checks"),
    [
        *((each, 0) for each in (shared_dim, early_return, stencil, counted, masked)),
        *((each, 1) for each in (one_too_far, may_be_negative, may_wrap, wraps_in_its_dtype)),
        *((each, 1) for each in (guard_has_ended, either_guard)),
    ],
)
def test_only_what_is_proven_is_left_out(function, checks):
    stage = pg.kernel(function).compile(X, X, 1, target="sm_80").stages[2]
    assert stage.text.count("call @pg_fail") == checks


def test_only_loops_that_may_run_long_poll(check):
    @pg.kernel
    def loops(x):
        for _ in range(16):
            x[0] += 1
        for _ in range(len(x)):
            x[0] += 1

    check(loops, (X,), "insert-polls", """
        CHECK: scf.for
        CHECK-NOT: pg_poll
        CHECK: scf.for
        CHECK-NEXT: func.call @pg_poll
    """)  # fmt: skip
    check(loops, (X,), "lower-polls", "CHECK: call @pg_should_stop\nCHECK: nvvm.exit")
