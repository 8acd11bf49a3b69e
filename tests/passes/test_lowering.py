"""What each of the smaller passes leaves behind."""

import numpy as np

import playground as pg

X = np.zeros(64, np.float32)


def test_lower_ids_and_lower_tensors(check):
    @pg.kernel(checked=False)
    def rows(m):
        m[pg.block_id(1), 3] = 0
        pg.barrier()

    args = (X.reshape(8, 8)[::2],)
    check(rows, args, "lower-ids", "CHECK: nvvm.read.ptx.sreg.ctaid.y\nCHECK: nvvm.barrier0")
    check(rows, args, "lower-tensors", """
        CHECK: %m: !llvm.ptr<1>
        CHECK-SAME: %m_stride0: i64
        CHECK-NOT: memref
        CHECK: arith.muli %{{.*}}, %m_stride0
        CHECK: llvm.getelementptr %m
        CHECK: llvm.store
    """)  # fmt: skip


def test_expand_division_and_widen_halves(check):
    @pg.kernel(checked=False)
    def halves(x, n):
        x[n // 3] *= x[0]

    args = (X.astype(np.float16), 1)
    check(halves, args, "expand-division", "CHECK-NOT: floordivsi\nCHECK: arith.divsi")
    check(halves, args, "widen-halves", """
        CHECK-COUNT-2: arith.extf
        CHECK-NEXT: arith.mulf {{.*}} : f32
        CHECK-NEXT: arith.truncf
    """)  # fmt: skip


def test_widen_accesses(check):
    @pg.kernel
    def move(x, y, shift):
        i = 4 * pg.global_id()
        pg.store_vector(y, i + shift, pg.load_vector(x, i, 4))

    stage = check(move, (X, X, 0), "widen-accesses", """
        CHECK: llvm.load {{.*}}alignment = 16
        CHECK: llvm.ptrtoint
        CHECK: llvm.store {{.*}}alignment = 16
        CHECK-COUNT-4: llvm.store {{.*}}alignment = 4
    """)  # fmt: skip
    assert stage.note == "1 proven aligned; 1 tested at run time"
    wide = r"{{v4.[bf]32|v2.b64}}"
    check(move, (X, X, 0), "ptx", f"CHECK-DAG: ld.global.{wide}\nCHECK-DAG: st.global.{wide}")
    assert "ld.global.v" not in move.compile(X[1:], X, 0, target="sm_80").ptx
    check(move, (X, X, 0), "split-vectors", "CHECK-NOT: vector<", target="cpu")


def test_track_warp_masks(check):
    @pg.kernel(checked=False)
    def half_warp(x):
        if pg.thread_id() < 16:
            x[0] = pg.shuffle_xor(x[1], 1)

    check(half_warp, (X,), "track-warp-masks", """
        CHECK: [[MASK:%[a-z0-9_]+]] = nvvm.vote.sync ballot
        CHECK: scf.if
        CHECK: nvvm.shfl.sync bfly [[MASK]]
    """)  # fmt: skip


def test_fence_atomics(check):
    @pg.kernel
    def count(x, ticket: pg.Const[bool]):
        old = pg.atomic_add(x, 0, 1)
        if ticket:
            x[1] = old

    assert "fence" not in count.compile(X, False, target="sm_80").ptx
    check(
        count, (X, True), "ptx", "CHECK: fence.acq_rel.gpu\nCHECK: atom\nCHECK: fence.acq_rel.gpu"
    )


def test_a_compare_and_swap_is_fenced_too(check):
    @pg.kernel
    def first_wins(lock, x):
        if pg.atomic_cas(lock, 0, 0, 1) == 0:
            x[0] = 1

    check(first_wins, (np.zeros(1, np.int32), X), "ptx", """
        CHECK: fence.acq_rel.gpu
        CHECK: atom{{.*}}.cas
        CHECK: fence.acq_rel.gpu
    """)  # fmt: skip


def test_link_status(check):
    @pg.kernel
    def hello():
        print("hello")

    check(hello, (), "link-status", """
        CHECK: gpu.func @hello_kernel(%status: !llvm.ptr<1>
        CHECK: func.call @pg_emit({{.*}}, %status)
        CHECK: func.func private @pg_emit
        CHECK: nvvm.read.ptx.sreg.ctaid.x
        CHECK: llvm.atomicrmw add
    """)  # fmt: skip


def test_registers_stay_in_registers_only_under_constant_indices():
    @pg.kernel(checked=False)
    def spin(x, n, unrolled: pg.Const[bool]):
        own = pg.registers(64)
        for k in pg.static_range(64) if unrolled else range(n):
            own[k] = x[k]
        x[0] = own[3 if unrolled else n - 1]

    assert spin.compile(X, 64, True, target="sm_80").resources.stack_bytes == 0
    assert spin.compile(X, 64, False, target="sm_80").resources.stack_bytes == 256
