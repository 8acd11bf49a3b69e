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
    assert "pg_fail" not in unchecked.ptx and unchecked.stage("drop-checks")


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


def up_to_an_argument(x: Row, y: Row, d):
    for k in range(0, d, 4):
        if k < N:
            y[k] = 0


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
        (up_to_an_argument, 0),
        *((each, 1) for each in (one_too_far, may_be_negative, may_wrap, wraps_in_its_dtype)),
        *((each, 1) for each in (guard_has_ended, either_guard)),
    ],
)
def test_only_what_is_proven_is_left_out(function, checks):
    stage = pg.kernel(function).compile(X, X, 1, target="sm_80").stage("insert-checks")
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


def test_a_guard_on_one_cast_says_nothing_of_another():
    @pg.kernel
    def store(indices, x):
        a = indices[0]
        if pg.u8(a) < len(x):
            x[pg.u16(a)] = 7

    room = np.zeros(70_000, np.int32)
    with pytest.raises(pg.KernelError, match="index 65535 is out of bounds"):
        store.on("cpu")[1, 1](np.array([-1], np.int8), room[:256])
    assert not room.any()


def test_a_condition_that_shares_its_parts_is_not_walked_as_a_tree():
    @pg.kernel
    def shared_parts(x):
        t = pg.thread_id()
        for j in range(len(x)):
            test = t <= j + 100
            for k in pg.static_range(40):
                test = (test & (t != k + 100)) & (test & (t != k + 200))
            assert test
            if test:
                x[j] = 1

    shared_parts.on("cpu")[1, 16](x := np.zeros(2))
    assert x.all()


def test_contradictory_guards_compile():
    @pg.kernel
    def never(x, d):
        if d > 0 and d < 1:
            x[0] = pg.thread_id() // d

    never.on("cpu")[1, 1](X, 0)


def test_a_raw_division_that_rounds_up_is_checked():
    @pg.kernel
    def divide(x):
        x[0] = pg.dialects.arith.ceildivsi(x[1], x[2])
        x[3] = pg.dialects.arith.ceildivui(x[3], x[4])

    divide.on("cpu")[1, 1](x := np.array([0, -(2**63), -1, 7, 2]))
    assert (x[0], x[3]) == (-(2**63), 4)
    with pytest.raises(pg.KernelError, match="division by zero"):
        divide.on("cpu")[1, 1](np.array([0, 7, 0, 7, 0]))
