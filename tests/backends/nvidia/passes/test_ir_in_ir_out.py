"""Each pass that lowers one thread's program for NVIDIA, by itself, on a few lines of IR."""

import pytest

from playground.backends.nvidia.chips import CHIPS
from playground.backends.nvidia.passes.apply_cache_hints import ApplyCacheHints
from playground.backends.nvidia.passes.choose_maths import ChooseMaths
from playground.backends.nvidia.passes.declare_kernel import DeclareKernel
from playground.backends.nvidia.passes.lower_polls import LowerPolls
from playground.backends.nvidia.passes.place_registers import PlaceRegisters
from playground.backends.nvidia.passes.split_registers import SplitRegisters
from playground.backends.nvidia.passes.widen_accesses import WidenAccesses
from playground.ir.pass_manager import Facts
from playground.passes.fence_atomics import FenceAtomics
from playground.passes.track_warp_masks import TrackWarpMasks


def test_widen_accesses_proves_alignment_or_tests_it_or_splits(check_pass):
    out = check_pass(WidenAccesses(), """
        gpu.func @k(%x: !llvm.ptr<1> {llvm.align = 16}, %y: !llvm.ptr<1>, %i: i64) kernel {
          %c2 = arith.constant 2 : i64
          %even = arith.muli %i, %c2 : i64
          %p = llvm.getelementptr %x[%even] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
          %q = llvm.getelementptr %x[%i] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, f32
          // CHECK-NOT: scf.if
          // CHECK: llvm.load {{.*}}alignment = 8{{.*}} -> vector<2xf32>
          %a = llvm.load %p {pg.tensor = "x"} : !llvm.ptr<1> -> vector<2xf32>
          // CHECK: scf.if
          // CHECK-NEXT: llvm.load {{.*}}alignment = 8{{.*}} -> vector<2xf32>
          // CHECK: else
          // CHECK-COUNT-2: llvm.load {{.*}}alignment = 4{{.*}} -> f32
          %b = llvm.load %q {pg.tensor = "x"} : !llvm.ptr<1> -> vector<2xf32>
          // CHECK-NOT: scf.if
          // CHECK-COUNT-2: llvm.store {{.*}} : f32
          llvm.store %b, %y {pg.tensor = "y"} : vector<2xf32>, !llvm.ptr<1>
          gpu.return
        }
    """)  # fmt: skip
    assert out.note == "1 proven aligned; 1 tested at run time; 1 split: the array is unaligned"


def test_track_warp_masks_takes_a_ballot_before_a_branch(check_pass):
    check_pass(TrackWarpMasks(), """
        gpu.func @k(%test: i1) kernel {
          %all = arith.constant -1 : i32
          // CHECK: nvvm.bar.warp.sync %c-1
          nvvm.bar.warp.sync %all : i32
          // CHECK: %[[MASK:.*]] = nvvm.vote.sync{{ +}}ballot %{{.*}}, %arg0
          // CHECK-NEXT: scf.if %arg0
          // CHECK-NEXT: nvvm.bar.warp.sync %[[MASK]]
          scf.if %test {
            nvvm.bar.warp.sync %all : i32
          }
          gpu.return
        }
    """)  # fmt: skip


def test_track_warp_masks_narrows_a_loops_mask_in_each_iteration(check_pass):
    check_pass(TrackWarpMasks(), """
        gpu.func @k(%from: i64, %to: i64, %step: i64) kernel {
          %all = arith.constant -1 : i32
          // CHECK: %[[ENTERING:.*]] = nvvm.vote.sync{{ +}}ballot
          // CHECK-NEXT: llvm.store %[[ENTERING]], %[[VARIABLE:[^ ]*]]
          // CHECK-NEXT: scf.for
          // CHECK-NEXT: %[[MASK:.*]] = llvm.load %[[VARIABLE]]
          // CHECK-NEXT: nvvm.bar.warp.sync %[[MASK]]
          // CHECK: %[[STAYING:.*]] = nvvm.vote.sync{{ +}}ballot %[[MASK]]
          // CHECK-NEXT: llvm.store %[[STAYING]], %[[VARIABLE]]
          scf.for %i = %from to %to step %step : i64 {
            nvvm.bar.warp.sync %all : i32
          }
          gpu.return
        }
    """)  # fmt: skip


def test_fence_atomics_fences_after_only_an_atomic_whose_result_is_used(check_pass):
    check_pass(FenceAtomics(), """
        gpu.func @k(%p: !llvm.ptr<1>, %n: i32) kernel {
          // CHECK: llvm.fence syncscope("device") acq_rel
          // CHECK-NEXT: llvm.atomicrmw xchg
          // CHECK-NEXT: llvm.fence
          %old = llvm.atomicrmw xchg %p, %n syncscope("device") monotonic : !llvm.ptr<1>, i32
          // CHECK-NEXT: llvm.fence
          // CHECK-NEXT: llvm.atomicrmw add
          // CHECK-NEXT: gpu.return
          %unused = llvm.atomicrmw add %p, %old monotonic : !llvm.ptr<1>, i32
          gpu.return
        }
    """)  # fmt: skip


def test_fence_atomics_leaves_a_plain_sum_alone(check_pass):
    check_pass(FenceAtomics(), """
        gpu.func @k(%p: !llvm.ptr<1>, %n: i32, %inside: i1) kernel {
          // CHECK-NOT: llvm.fence
          %unused = scf.if %inside -> i32 {
            %old = llvm.atomicrmw add %p, %n monotonic : !llvm.ptr<1>, i32
            scf.yield %old : i32
          } else {
            scf.yield %n : i32
          } {pg.check}
          gpu.return
        }
    """)  # fmt: skip


POLL = """
    gpu.func @k(%status: !llvm.ptr<1>) kernel {
      func.call @pg_poll() : () -> ()
      gpu.return
    }
    func.func private @pg_poll()
    func.func private @pg_should_stop(!llvm.ptr<1>) -> i1
    func.func private @pg_stop_in(i64, !llvm.ptr<1>)
"""


def test_lower_polls_reads_the_flag_once_in_256_iterations(check_pass):
    check_pass(LowerPolls(), POLL + """
        // CHECK: %[[COUNT:.*]] = arith.addi
        // CHECK-NEXT: llvm.store %[[COUNT]], %polls
        // CHECK: arith.andi %[[COUNT]], %c255
        // CHECK: scf.if
        // CHECK-NEXT: %[[STOP:.*]] = func.call @pg_should_stop(%arg0)
        // CHECK-NEXT: scf.if %[[STOP]]
        // CHECK: func.call @pg_stop_in(%c1
        // CHECK-NEXT: nvvm.exit
    """)  # fmt: skip


def test_lower_polls_lets_a_tile_kernels_threads_vote(check_pass):
    check_pass(LowerPolls(together=True), POLL + """
        // CHECK: func.call @pg_should_stop
        // CHECK: nvvm.barrier {{.*}}<or>
        // CHECK: nvvm.exit
    """)  # fmt: skip


def test_place_registers_takes_pointers_out_of_the_local_address_space(check_pass):
    check_pass(PlaceRegisters(), """
        gpu.func @k(%n: i64, %x: f32) kernel {
          // CHECK: llvm.alloca {{.*}} -> !llvm.ptr{{$}}
          %array = llvm.alloca %n x f32 : (i64) -> !llvm.ptr<5>
          // CHECK-NOT: ptr<5>
          %second = llvm.getelementptr %array[1] : (!llvm.ptr<5>) -> !llvm.ptr<5>, f32
          llvm.store %x, %second : f32, !llvm.ptr<5>
          gpu.return
        }
    """)  # fmt: skip


HINTS = """
    gpu.func @k(%p: !llvm.ptr<1>) kernel {
      %four = llvm.load %p {pg.cache = "evict_first"} : !llvm.ptr<1> -> vector<4xf32>
      %byte = llvm.load %p : !llvm.ptr<1> -> i8
      llvm.store %byte, %p {pg.cache = "evict_last"} : i8, !llvm.ptr<1>
      gpu.return
    }
"""


@pytest.mark.parametrize(("chip", "patterns"), [
    ("sm_75", """
        // CHECK: "ld.global.L1::evict_first.v2.b64 {$0, $1}, [$2];", "=l,=l,l,~{memory}"
        // CHECK: llvm.load
        // CHECK: "st.global.L1::evict_last.b8 [$1], $0;", "h,l,~{memory}"
    """),
    ("sm_80", """
        // CHECK: createpolicy.fractional.L2::evict_first
        // CHECK-NEXT: "ld.global.L2::cache_hint.v2.b64 {$0, $1}, [$2], $3;"
        // CHECK: createpolicy.fractional.L2::evict_last
        // CHECK: "st.global.L2::cache_hint.b8 [$1], $0, $2;"
    """),
], ids=["L1", "L2"])  # fmt: skip
def test_apply_cache_hints(check_pass, chip, patterns):
    out = check_pass(ApplyCacheHints(CHIPS[chip]), HINTS + patterns)
    assert out.facts.target["ptx_version"] == 74


def test_split_registers_leaves_vectors_only_at_loads_and_stores(check_pass):
    check_pass(SplitRegisters(), """
        gpu.func @k(%p: !llvm.ptr<1>, %x: f32) kernel {
          // CHECK: %[[V:.*]]:2 = vector.to_elements
          %v = llvm.load %p : !llvm.ptr<1> -> vector<2xf32>
          %swapped = vector.shuffle %v, %v [1, 0] : vector<2xf32>, vector<2xf32>
          %xs = vector.broadcast %x : f32 to vector<2xf32>
          // CHECK-NEXT: %[[A:.*]] = arith.subf %[[V]]#1, %arg1 : f32
          // CHECK-NEXT: %[[B:.*]] = arith.subf %[[V]]#0, %arg1 : f32
          %less = arith.subf %swapped, %xs : vector<2xf32>
          // CHECK-NEXT: vector.from_elements %[[A]], %[[B]]
          // CHECK-NEXT: llvm.store
          llvm.store %less, %p : vector<2xf32>, !llvm.ptr<1>
          gpu.return
        }
    """)  # fmt: skip


def test_split_registers_carries_halves_round_a_loop_in_pairs(check_pass):
    check_pass(SplitRegisters(), """
        gpu.func @k(%n: index) kernel {
          %floats = arith.constant dense<0.0> : vector<2xf32>
          %halves = arith.constant dense<0.0> : vector<4xf16>
          // CHECK: scf.for {{.*}} -> (f32, f32, vector<2xf16>, vector<2xf16>)
          scf.for %i = %n to %n step %n iter_args(%f = %floats, %h = %halves)
              -> (vector<2xf32>, vector<4xf16>) {
            scf.yield %f, %h : vector<2xf32>, vector<4xf16>
          }
          gpu.return
        }
    """)  # fmt: skip


def test_choose_maths_is_exact_unless_an_op_may_be_approximate(check_pass):
    check_pass(ChooseMaths(), """
        gpu.func @k(%x: f32, %d: f64, %n: i64) kernel {
          // CHECK: "llvm.nvvm.sqrt.rn.f"(%arg0)
          // CHECK-NEXT: math.sqrt %arg0 fastmath<afn>
          %exact = math.sqrt %x : f32
          %quick = math.sqrt %x fastmath<afn> : f32
          // CHECK-NEXT: %[[ROOT:.*]] = llvm.call_intrinsic "llvm.nvvm.sqrt.rn.d"
          // CHECK: arith.divf %{{.*}}, %[[ROOT]]
          %inverse = math.rsqrt %d : f64
          // CHECK-NEXT: math.exp2 %arg0 : f32
          // CHECK-NEXT: "llvm.nvvm.ex2.approx.ftz"
          %power = math.exp2 %x : f32
          %quick_power = math.exp2 %x fastmath<afn> : f32
          // CHECK-NEXT: llvm.intr.abs
          %size = math.absi %n : i64
          gpu.return
        }
    """)  # fmt: skip


def test_declare_kernel_marks_the_tensor_maps_and_the_register_budget(check_pass):
    facts = Facts(entry="k", has_status=True, target={"tensor_maps": [[0, [64, 64], 128]]})
    check_pass(DeclareKernel(), """
        // CHECK: llvm.func @k(%arg0: !llvm.ptr<1> {llvm.align = 16 : i64},
        // CHECK-SAME: %arg1: !llvm.ptr {{.*}}llvm.byval{{.*}}nvvm.grid_constant},
        // CHECK-SAME: %arg2: !llvm.ptr<1>)
        // CHECK-SAME: nvvm.maxnreg = 96 : i32, nvvm.minctasm = 2 : i32
        llvm.func @k(%x: !llvm.ptr<1> {llvm.align = 16}, %map: !llvm.ptr, %status: !llvm.ptr<1>)
            attributes {nvvm.kernel, pg.blocks_per_sm = 2 : i32, pg.max_registers = 96 : i32} {
          llvm.return
        }
    """, facts)  # fmt: skip


def test_declare_kernel_states_the_cluster_that_a_pass_has_chosen(check_pass):
    check_pass(DeclareKernel(), """
        // CHECK: nvvm.cluster_dim = array<i32: 2, 1, 1>
        llvm.func @k() attributes {nvvm.kernel} {
          llvm.return
        }
    """, Facts(entry="k", target={"cluster": (2, 1, 1)}))  # fmt: skip


def test_a_vector_that_may_be_misaligned_takes_no_cache_hint(check_pass):
    check_pass(ApplyCacheHints(CHIPS["sm_80"]), """
        gpu.func @k(%p: !llvm.ptr<1>) kernel {
          // CHECK: llvm.load
          %v = llvm.load %p {alignment = 4, pg.cache = "evict_last"} : !llvm.ptr<1> -> vector<4xf32>
          gpu.return
        }
    """)  # fmt: skip


def test_widen_accesses_leaves_three_elements_alone(check_pass):
    check_pass(WidenAccesses(), """
        gpu.func @k(%p: !llvm.ptr<1> {llvm.align = 16}) kernel {
          // CHECK: llvm.load {{.*}}alignment = 4
          %v = llvm.load %p {alignment = 4} : !llvm.ptr<1> -> vector<3xf32>
          gpu.return
        }
    """)  # fmt: skip
