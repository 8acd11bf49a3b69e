"""The passes that only a kernel with pg.nv needs, and what it asks of the others."""

import pytest

from playground.backends.nvidia.passes.add_tensor_maps import AddTensorMaps
from playground.backends.nvidia.passes.pin_accumulators import PinAccumulators
from playground.passes.insert_polls import InsertPolls
from playground.passes.plan_shared_memory import PlanSharedMemory


def test_equal_tensor_maps_share_a_parameter(check_pass):
    cast = "builtin.unrealized_conversion_cast %x : memref<?x?xf16, 1> to !llvm.ptr"
    outcome = check_pass(
        AddTensorMaps(),
        f"""
        gpu.func @k(%n: i32, %x: memref<?x?xf16, 1>) kernel {{
          // CHECK: [[MAP:%[a-z_0-9]+]]: !llvm.ptr {{llvm.align = 64 : i64, llvm.byval
          // CHECK-NOT: unrealized_conversion_cast
          // CHECK: llvm.ptrtoint [[MAP]]
          // CHECK: llvm.ptrtoint [[MAP]]
          %a = {cast} {{pg.map_of = array<i64: 128, 8, 64>}}
          %b = {cast} {{pg.map_of = array<i64: 128, 8, 64>}}
          %0 = llvm.ptrtoint %a : !llvm.ptr to i64
          %1 = llvm.ptrtoint %b : !llvm.ptr to i64
          gpu.return
        }}
        """,
    )
    assert outcome.facts.target["tensor_maps"] == [[1, [64, 8], 128]]


def test_accumulators_are_pinned_before_the_loop_the_fence_and_each_read(check_pass):
    check_pass(
        PinAccumulators(),
        """
        gpu.func @k(%n: i32, %zero: f32) kernel {
          // CHECK: [[FIRST:%.*]] = llvm.inline_asm has_side_effects "", "=f,0"
          // CHECK-NEXT: scf.for {{.*}} = [[FIRST]])
          %last = scf.for %i = %n to %n step %n iter_args(%sum = %zero) -> f32 : i32 {
            // CHECK-NEXT: [[OLD:%.*]] = llvm.inline_asm has_side_effects "", "=f,0"
            // CHECK-NEXT: [[ONE:%.*]] = arith.constant 1.0
            // CHECK-NEXT: [[PINNED:%.*]] = llvm.inline_asm has_side_effects "", "=f,0" [[ONE]]
            // CHECK-NEXT: nvvm.wgmma.fence
            // CHECK-NEXT: "wgmma", "=f,=f,0,1" [[OLD]], [[PINNED]]
            nvvm.wgmma.fence.aligned
            %one = arith.constant 1.0 : f32
            %pair = llvm.inline_asm has_side_effects {pg.fenced = 2 : i32} "wgmma", "=f,=f,0,1"
                %sum, %one : (f32, f32) -> !llvm.struct<(f32, f32)>
            %new = llvm.extractvalue %pair[0] : !llvm.struct<(f32, f32)>
            scf.yield %new : f32
          }
          // CHECK: nvvm.wgmma.wait
          // CHECK-NEXT: [[DONE:%.*]] = llvm.inline_asm has_side_effects "", "=f,0"
          // CHECK-NEXT: arith.negf [[DONE]]
          nvvm.wgmma.wait.group.sync.aligned 0
          %result = arith.negf %last : f32
          gpu.return
        }
        """,
    )


def test_a_buffer_starts_on_the_multiple_that_it_asks_for(check_pass):
    outcome = check_pass(
        PlanSharedMemory(),
        """
        gpu.func @k(%i: index, %x: i8) kernel {
          // CHECK: memref.alloc({{.*}}) {alignment = 1024 : i64}
          %a = memref.alloc() : memref<3xi8, 3> loc("a")
          %b = memref.alloc() {alignment = 1024} : memref<40xi8, 3> loc("b")
          %c = memref.alloc() {alignment = 128} : memref<40xi8, 3> loc("c")
          memref.store %x, %a[%i] : memref<3xi8, 3>
          memref.store %x, %b[%i] : memref<40xi8, 3>
          memref.store %x, %c[%i] : memref<40xi8, 3>
          gpu.return
        }
        """,
    )
    assert {name: start for name, start, *_ in outcome.facts.buffers} == {"a": 48, "b": 0, "c": 128}


@pytest.mark.parametrize(
    "wait",
    [
        "nvvm.mbarrier.try_wait.parity %p, %n, %n : !llvm.ptr<3>, i32, i32",
        "nvvm.barrier id = %n number_of_threads = %n",
    ],
)
def test_no_thread_leaves_a_counted_loop_while_others_may_wait_for_it(check_pass, wait):
    check_pass(
        InsertPolls(),
        f"""
        gpu.func @k(%n: i32, %p: !llvm.ptr<3>, %more: i1) kernel {{
          // CHECK-NOT: @pg_poll
          // CHECK: scf.while
          // CHECK: @pg_poll
          scf.for %i = %n to %n step %n : i32 {{
            {wait}
          }}
          scf.while : () -> () {{ scf.condition(%more) }} do {{ scf.yield }}
          gpu.return
        }}
        """,
    )
