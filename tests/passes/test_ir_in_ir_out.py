"""Each shared pass by itself, on a few lines of IR."""

import pytest
from mlir.dialects import arith

import playground as pg
from playground.backends.pass_plan import _Guarded
from playground.ir import pass_manager
from playground.ir.pass_manager import Facts, Refusal, digest_of
from playground.passes.by_name import Registered
from playground.passes.expand_division import ExpandDivision
from playground.passes.expand_facades import ExpandFacades
from playground.passes.expand_rounding import ExpandRounding
from playground.passes.insert_checks import DropChecks, InsertChecks
from playground.passes.insert_polls import InsertPolls
from playground.passes.link_status import LinkStatus
from playground.passes.lower_ids import LowerIds
from playground.passes.lower_tensors import LowerTensors
from playground.passes.plan_shared_memory import PlanSharedMemory
from playground.passes.replace_text import ReplaceText
from playground.passes.shared_addresses import ResolveSharedOffsets
from playground.passes.split_vectors import SplitVectors
from playground.passes.user import Hosted
from playground.passes.widen_halves import WidenHalves
from tests.filecheck import run_on


def test_insert_checks_guards_only_what_is_not_proven(check_pass):
    out = check_pass(InsertChecks(), """
        gpu.func @k(%x: memref<8xf32>, %i: index) kernel {
          // CHECK-NOT: scf.if
          // CHECK: memref.load
          %c7 = arith.constant 7 : index
          %v = memref.load %x[%c7] : memref<8xf32>
          // CHECK: %[[OK:.*]] = arith.cmpi ult
          // CHECK-NEXT: scf.if %[[OK]]
          // CHECK-NEXT: memref.store
          // CHECK-NEXT: else
          // CHECK: func.call @pg_fail
          // CHECK-NEXT: } {pg.check}
          memref.store %v, %x[%i] {pg.tensor = "x"} : memref<8xf32>
          // CHECK-NEXT: memref.store {{.*}}pg.safe
          memref.store %v, %x[%i] {pg.safe} : memref<8xf32>
          gpu.return
        }
    """)  # fmt: skip
    assert out.note == "1 checks inserted; 1 proven and left out"
    assert [site.message for site in out.facts.sites] == [
        "index {0} is out of bounds for x, whose extent is {1}"
    ]


REQUIREMENT = """
    gpu.func @k(%ok: i1, %n: i64) kernel {
      func.call @pg_require(%ok, %n, %n) {pg.kind = "assert", pg.message = "m", pg.fix = "f"}
          : (i1, i64, i64) -> ()
      gpu.return
    }
    func.func private @pg_require(i1, i64, i64)
"""


def test_insert_checks_turns_a_requirement_into_a_branch(check_pass):
    out = check_pass(InsertChecks(), REQUIREMENT + """
        // CHECK: scf.if %arg0
        // CHECK: func.call @pg_fail(%{{.*}}, %arg1, %arg1)
        // CHECK-NOT: pg_require
    """)  # fmt: skip
    assert [(s.kind, s.message, s.fix) for s in out.facts.sites] == [("assert", "m", "f")]


def test_drop_checks(check_pass):
    check_pass(DropChecks(), REQUIREMENT + """
        // CHECK: gpu.func
        // CHECK-NEXT: gpu.return
        // CHECK-NOT: pg_require
    """)  # fmt: skip


def test_insert_polls_counts_the_iterations_of_a_whole_nest(check_pass):
    check_pass(InsertPolls(), """
        gpu.func @k(%n: index) kernel {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c17 = arith.constant 17 : index
          // CHECK: scf.for
          // CHECK-NEXT: func.call @pg_poll
          // CHECK-NEXT: scf.for
          // CHECK-NEXT: }
          scf.for %i = %c0 to %c17 step %c1 {
            scf.for %j = %c0 to %c17 step %c1 {}
          }
          // CHECK: scf.for {{.*}} to %arg0
          // CHECK-NEXT: func.call @pg_poll
          scf.for %i = %c0 to %n step %c1 {}
          // CHECK: scf.for {{.*}} to %arg0
          // CHECK-NEXT: } {pg.safe}
          scf.for %i = %c0 to %n step %c1 {} {pg.safe}
          gpu.return
        }
    """)  # fmt: skip


def test_plan_shared_memory_reuses_bytes_only_across_a_barrier(check_pass):
    check_pass(PlanSharedMemory(), """
        gpu.func @k(%i: index, %x: f32) kernel {
          // The pool's size comes first, and then the offset of each buffer.
          // CHECK: arith.constant 48
          // CHECK-NEXT: arith.constant 0
          // CHECK-NEXT: arith.constant 32
          // CHECK-NEXT: arith.constant 0
          // CHECK: %shared_memory = memref.alloc
          // CHECK: memref.view %shared_memory{{.*}} to memref<8xf32, 3>
          // CHECK: memref.view %shared_memory{{.*}} to memref<4xf32, 3>
          // CHECK: memref.view %shared_memory{{.*}} to memref<2xf32, 3>
          %after = memref.alloc() : memref<2xf32, 3>
          %second = memref.alloc() : memref<4xf32, 3>
          %first = memref.alloc() : memref<8xf32, 3>
          memref.store %x, %first[%i] : memref<8xf32, 3>
          memref.store %x, %second[%i] : memref<4xf32, 3>
          gpu.barrier
          memref.store %x, %after[%i] : memref<2xf32, 3>
          gpu.return
        }
    """)  # fmt: skip


def test_resolve_shared_offsets_adds_the_pool_to_an_offset_but_not_to_an_address(check_pass):
    check_pass(ResolveSharedOffsets(), """
        gpu.func @k(%p: !llvm.ptr<3>) kernel {
          // CHECK: %[[OFFSET:.*]] = llvm.ptrtoint
          // CHECK-NEXT: gpu.dynamic_shared_memory
          // CHECK: llvm.getelementptr %{{.*}}[%[[OFFSET]]]
          %offset = llvm.ptrtoint %p {pg.for = "offset"} : !llvm.ptr<3> to i64
          %from_offset = llvm.inttoptr %offset : i64 to !llvm.ptr<3>
          // CHECK-NEXT: llvm.ptrtoint
          // CHECK-NEXT: llvm.inttoptr
          %address = llvm.ptrtoint %p : !llvm.ptr<3> to i64
          %from_address = llvm.inttoptr %address : i64 to !llvm.ptr<3>
          gpu.return
        }
    """, Facts(shared=[[["constant", 16]]]))  # fmt: skip


def test_lower_ids(check_pass):
    check_pass(LowerIds(), """
        gpu.func @k() kernel {
          // CHECK: %[[WORD:.*]] = nvvm.read.ptx.sreg.ctaid.y : i32
          // CHECK-NEXT: %[[WIDE:.*]] = arith.extui %[[WORD]]
          // CHECK-NEXT: arith.index_cast %[[WIDE]] : i64 to index
          %block = gpu.block_id y
          // CHECK-NEXT: nvvm.read.ptx.sreg.laneid
          %lane = gpu.lane_id
          // CHECK: nvvm.barrier0
          // CHECK-NEXT: gpu.return
          gpu.barrier
          gpu.return
        }
    """)  # fmt: skip


def test_lower_tensors_passes_a_pointer_and_the_unknown_sizes(check_pass):
    check_pass(LowerTensors(), """
        // CHECK: gpu.func @k(%arg0: !llvm.ptr<1> {llvm.align = 16 : i64}, %arg1: i64,
        // CHECK-SAME: %arg2: !llvm.ptr<1>, %arg3: i64)
        gpu.func @k(%m: memref<?x8xf32, 1>, %y: memref<f32, 1> {pg.unaligned}, %n: i64) kernel {
          %i = arith.index_cast %n : i64 to index
          // CHECK: %[[ROW:.*]] = arith.muli %arg3, %c8
          // CHECK-NEXT: %[[AT:.*]] = arith.addi %[[ROW]], %arg3
          // CHECK-NEXT: %[[P:.*]] = llvm.getelementptr %arg0[%[[AT]]]
          // CHECK-NEXT: %[[V:.*]] = llvm.load %[[P]] {alignment = 4 : i64, pg.tensor = "m"}
          %v = memref.load %m[%i, %i] {pg.tensor = "m"} : memref<?x8xf32, 1>
          // CHECK-NEXT: llvm.atomicrmw fadd %arg2, %[[V]] syncscope("device") monotonic
          %old = memref.atomic_rmw addf %v, %y[] : (f32, memref<f32, 1>) -> f32
          // CHECK-NEXT: llvm.store %[[V]], %arg2 {alignment = 4 : i64, pg.tensor
          memref.store %v, %y[] : memref<f32, 1>
          gpu.return
        }
    """)  # fmt: skip


def test_expand_division_guards_only_a_divisor_that_may_trap(check_pass):
    check_pass(ExpandDivision(), """
        gpu.func @k(%a: i32, %b: i32) kernel {
          // CHECK-NOT: arith.select
          // CHECK: %[[Q:.*]] = arith.divsi %arg0, %c3
          // CHECK: %[[LESS:.*]] = arith.subi %[[Q]], %c1
          // CHECK-NEXT: arith.select %{{.*}}, %[[LESS]], %[[Q]]
          %c3 = arith.constant 3 : i32
          %q = arith.floordivsi %a, %c3 : i32
          // CHECK: %[[SAFE:.*]] = arith.maxui %arg1, %c1
          // CHECK-NEXT: arith.remui %arg0, %[[SAFE]]
          %r = arith.remui %a, %b : i32
          gpu.return
        }
    """)  # fmt: skip


def test_widen_halves_rounds_after_each_op(check_pass):
    check_pass(WidenHalves(), """
        gpu.func @k(%h: f16, %v: vector<2xbf16>, %n: i32, %d: f64) kernel {
          // CHECK: %[[SUM:.*]] = arith.addf {{.*}} fastmath<contract> : f32
          // CHECK-NEXT: %[[HALF:.*]] = arith.truncf %[[SUM]] : f32 to f16
          // CHECK-NEXT: arith.extf %[[HALF]]
          // CHECK-NEXT: math.exp {{.*}} : f32
          %sum = arith.addf %h, %h fastmath<contract> : f16
          %e = math.exp %sum : f16
          // CHECK: arith.cmpf olt, {{.*}} : vector<2xf32>
          // CHECK-NEXT: arith.sitofp %arg2 : i32 to f32
          %less = arith.cmpf olt, %v, %v : vector<2xbf16>
          %float = arith.sitofp %n : i32 to f16
          // CHECK: arith.truncf %arg3 : f64 to f32
          // CHECK: arith.ori
          // CHECK: arith.truncf {{.*}} : f32 to f16
          %narrow = arith.truncf %d : f64 to f16
          gpu.return
        }
    """)  # fmt: skip


def test_expand_rounding_corrects_the_nearest_float(check_pass):
    check_pass(ExpandRounding(), """
        gpu.func @k(%v: vector<2xf64>) kernel {
          // CHECK: arith.truncf %arg0 : vector<2xf64> to vector<2xf32>
          // CHECK: arith.subi {{.*}} : vector<2xi32>
          // CHECK-NOT: upward
          %up = arith.truncf %v upward : vector<2xf64> to vector<2xf32>
          gpu.return
        }
    """)  # fmt: skip


def test_split_vectors_splits_an_access_and_the_check_around_it(check_pass):
    check_pass(SplitVectors(), """
        gpu.func @k(%p: !llvm.ptr, %ok: i1) kernel {
          // CHECK: %[[V:.*]]:2 = scf.if %arg1 -> (f32, f32)
          // CHECK-COUNT-2: llvm.load {{.*}} -> f32
          // CHECK: } {pg.check}
          %v = scf.if %ok -> vector<2xf32> {
            %loaded = llvm.load %p {pg.tensor = "x"} : !llvm.ptr -> vector<2xf32>
            scf.yield %loaded : vector<2xf32>
          } else {
            %zeros = arith.constant dense<0.0> : vector<2xf32>
            scf.yield %zeros : vector<2xf32>
          } {pg.check}
          // CHECK-NOT: vector
          // CHECK: llvm.store %[[V]]#0
          // CHECK: llvm.store %[[V]]#1
          llvm.store %v, %p {pg.tensor = "x"} : vector<2xf32>, !llvm.ptr
          // CHECK-NEXT: llvm.load %arg0 : !llvm.ptr -> vector<2xf32>
          %raw = llvm.load %p : !llvm.ptr -> vector<2xf32>
          gpu.return
        }
    """)  # fmt: skip


def test_link_status_passes_the_record_to_each_hook(check_pass):
    out = check_pass(LinkStatus(has_who=True), """
        // CHECK: gpu.func @k(%arg0: i32, %arg1: i64, %status: !llvm.ptr<1>)
        // CHECK-NEXT: %who = func.call @pg_who()
        // CHECK-NEXT: func.call @pg_emit(%arg0, %arg1, %who, %status)
        // CHECK-NOT: @pg_fail
        // CHECK: func.func private @pg_emit({{.*}}!llvm.ptr<1>)
        // CHECK: llvm.atomicrmw add
        gpu.func @k(%tag: i32, %bits: i64) kernel {
          func.call @pg_emit(%tag, %bits) : (i32, i64) -> ()
          gpu.return
        }
        func.func private @pg_emit(i32, i64)
    """)  # fmt: skip
    assert out.facts.has_status


def test_expand_facades(check_pass):
    out = check_pass(ExpandFacades(), """
        gpu.func @k(%x: f32) kernel {
          // CHECK-NOT: my.square
          // CHECK: %[[SQUARE:.*]] = arith.mulf %arg0, %arg0
          // CHECK-NEXT: arith.negf %[[SQUARE]]
          %y = "my.square"(%x) ({
          ^bb0(%a: f32):
            %b = arith.mulf %a, %a : f32
            "pg.yield"(%b) : (f32) -> ()
          }) {pg.facade} : (f32) -> f32
          %z = arith.negf %y : f32
          gpu.return
        }
    """)  # fmt: skip
    assert out.note == "expanded my.square"


ADDS = """
    gpu.func @k(%x: f32) kernel {
      %y = arith.addf %x, %x : f32 loc("y"("cell":3:1))
      gpu.return
    }
"""


def test_an_edit_replaces_the_text_and_keeps_the_names(check_pass):
    edited = f"gpu.module @kernels {{{ADDS}}}".replace("addf", "subf")
    edited = edited.replace('loc("y"("cell":3:1))', "")
    check_pass(ReplaceText(edited, digest_of("")), ADDS + "// CHECK: %y = arith.subf\n")
    with pytest.raises(Refusal, match="the edit was made to other IR"):
        run_on(ReplaceText(edited, digest_of("other")), ADDS)


def test_one_of_mlirs_passes_by_name(check_pass):
    check_pass(Registered("canonicalize"), ADDS + "// CHECK: gpu.func\n// CHECK-NEXT: gpu.return\n")


def test_an_added_pass_may_change_the_body_but_not_the_arguments(check_pass):
    check_pass(_Guarded(Registered("cse")), ADDS + "// CHECK-NOT: arith.addf\n")
    doubles = f"gpu.module @kernels {{{ADDS}}}".replace("f32", "f64")
    with pytest.raises(Refusal, match="changed the kernel's name or arguments"):
        run_on(_Guarded(ReplaceText(doubles, digest_of(""))), ADDS)


def test_a_users_pattern(check_pass):
    negate = pg.pattern("arith.addf")(lambda op: arith.negf(op.lhs))
    out = check_pass(Hosted(negate), ADDS + "// CHECK: %y = arith.negf %arg0\n")
    assert out.note == "rewrote 1 of 1 matching ops"


def test_a_pass_with_nothing_to_do_costs_no_printing(monkeypatch):
    printed, print_module = [], pass_manager.print_module
    monkeypatch.setattr(
        pass_manager, "print_module", lambda module: printed.append(1) or print_module(module)
    )
    idle = [InsertChecks(), DropChecks(), InsertPolls(), LowerIds(), ExpandDivision()]
    run_on([*idle, WidenHalves(), LinkStatus()], ADDS)
    assert len(printed) == 1
