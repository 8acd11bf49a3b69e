"""Each pass from tiles to threads, on a few lines of IR.

A pass that needs layouts or buffers gets them from the passes before it.
"""

import dataclasses

from playground.backends.alignment import Rows
from playground.backends.nvidia.chips import CHIPS
from playground.backends.nvidia.tiles.assign_layouts import AssignLayouts
from playground.backends.nvidia.tiles.cross_warps import CrossWarps
from playground.backends.nvidia.tiles.distribute import Distribute
from playground.backends.nvidia.tiles.fold_sums import FoldSums
from playground.backends.nvidia.tiles.interleave_copies import InterleaveCopies
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.multicast import Multicast
from playground.backends.nvidia.tiles.overlap_dots import OverlapDots
from playground.backends.nvidia.tiles.pipeline import tile_passes
from playground.backends.nvidia.tiles.pipeline_loads import PipelineLoads
from playground.backends.nvidia.tiles.place_barriers import PlaceBarriers
from playground.backends.nvidia.tiles.place_buffers import PlaceBuffers
from playground.backends.nvidia.tiles.run_once import RunOnce
from playground.backends.nvidia.tiles.specialize_warps import SpecializeWarps
from playground.backends.nvidia.tiles.stage_in_shared import StageInShared
from playground.backends.nvidia.tiles.store_with_tma import StoreWithTma
from playground.backends.nvidia.tiles.use_tensor_memory import UseTensorMemory


def four_warps_of(chip):
    rows = (Rows.BEST,) * 3
    return Machine(CHIPS[chip], warps=4, stages=3, rows=rows, overlapping=False, checked=False)


VOLTA, TURING, AMPERE, HOPPER = map(four_warps_of, ("sm_70", "sm_75", "sm_80", "sm_90"))


def up_to(last, machine):
    """The pipeline, as far as this pass."""
    passes = tile_passes(machine)
    return passes[: passes.index(last) + 1]


CONTRACT = """vector.contract {
    indexing_maps = [
      affine_map<(m, n, k) -> (m, k)>,
      affine_map<(m, n, k) -> (k, n)>,
      affine_map<(m, n, k) -> (m, n)>
    ],
    iterator_types = ["parallel", "parallel", "reduction"]
}"""
# c = a @ b, for one tile of c.
MATMUL = """
    gpu.func @k(
        %a: memref<?x?xf16, 1> loc("a"("cell":1:1)),
        %b: memref<?x?xf16, 1> loc("b"("cell":1:1)),
        %c: memref<?x?xf32, 1> loc("c"("cell":1:1)),
        %depth: i64) kernel {
      %0 = arith.constant 0 : index
      %from = arith.constant 0 : i64
      %step = arith.constant 32 : i64
      %fill = arith.constant 0.0 : f16
      %zeros = arith.constant dense<0.0> : vector<64x64xf32>
      %sum = scf.for %i = %from to %depth step %step iter_args(%acc = %zeros)
          -> vector<64x64xf32> : i64 {
        %k = arith.index_cast %i : i64 to index
        %x = vector.transfer_read %a[%0, %k], %fill : memref<?x?xf16, 1>, vector<64x32xf16>
        %y = vector.transfer_read %b[%k, %0], %fill : memref<?x?xf16, 1>, vector<32x64xf16>
        %new = CONTRACT %x, %y, %acc : vector<64x32xf16>, vector<32x64xf16> into vector<64x64xf32>
        scf.yield %new : vector<64x64xf32>
      }
      vector.transfer_write %sum, %c[%0, %0] : vector<64x64xf32>, memref<?x?xf32, 1>
      gpu.return
    }
""".replace("CONTRACT", CONTRACT)
# y = x.T
TRANSPOSE = """
    gpu.func @k(%x: memref<?x?xf32, 1>, %y: memref<?x?xf32, 1>, %fill: f32) kernel {
      %0 = arith.constant 0 : index
      %tile = vector.transfer_read %x[%0, %0], %fill : memref<?x?xf32, 1>, vector<32x32xf32>
      %turned = vector.transpose %tile, [1, 0] : vector<32x32xf32> to vector<32x32xf32>
      vector.transfer_write %turned, %y[%0, %0] : vector<32x32xf32>, memref<?x?xf32, 1>
      gpu.return
    }
"""
# The sum of a tile that has four elements in each of 128 threads.
SUM = """
    gpu.func @k(%x: memref<?xf32, 1>) kernel {
      %0 = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %tile = vector.transfer_read %x[%0], %zero : memref<?xf32, 1>, vector<512xf32>
      %sum = vector.multi_reduction <add>, %tile, %zero [0] : vector<512xf32> to f32
      gpu.return
    }
"""


def test_run_once_makes_an_atomic_an_op_on_a_tile_of_one_element(check_pass):
    check_pass(RunOnce(), """
        gpu.func @k(%count: memref<i32, 1>, %n: i32) kernel {
          // CHECK: %[[TILE:.*]] = scf.execute_region -> vector<1xi32>
          // CHECK-NEXT: memref.atomic_rmw
          // CHECK: pg.each = array<i64: 1>
          // CHECK-NEXT: %[[OLD:.*]] = vector.extract %[[TILE]][0]
          %old = memref.atomic_rmw addi %n, %count[] : (i32, memref<i32, 1>) -> i32
          // CHECK-NEXT: arith.muli %[[OLD]], %arg1
          %product = arith.muli %old, %n : i32
          gpu.return
        }
    """)  # fmt: skip


def test_fold_sums_folds_only_an_addition_that_may_be_contracted(check_pass):
    check_pass(FoldSums(), """
        gpu.func @k(%x: vector<8x8xf32>, %acc: vector<8x8xf32>) kernel {
          %zeros = arith.constant dense<0.0> : vector<8x8xf32>
          // CHECK: vector.contract {{.*}} %arg0, %arg0, %arg1
          %p = CONTRACT %x, %x, %zeros : vector<8x8xf32>, vector<8x8xf32> into vector<8x8xf32>
          %folded = arith.addf %acc, %p fastmath<contract> : vector<8x8xf32>
          // CHECK-NEXT: vector.contract {{.*}} %arg0, %arg0, %cst
          // CHECK-NEXT: arith.addf
          %q = CONTRACT %x, %x, %zeros : vector<8x8xf32>, vector<8x8xf32> into vector<8x8xf32>
          %kept = arith.addf %acc, %q : vector<8x8xf32>
          gpu.return
        }
    """.replace("CONTRACT", CONTRACT))  # fmt: skip


def test_assign_layouts_coalesces_both_sides_of_a_transpose(check_pass):
    out = check_pass(AssignLayouts(AMPERE), TRANSPOSE + """
        // CHECK: vector.transfer_read {{.*}}registers(1:1 1:2 0:4) lanes(1:4 1:8 1:16 0:1 0:2)
        // CHECK-NEXT: vector.transpose {{.*}}lanes(0:4 0:8 0:16 1:1 1:2)
        // CHECK-NEXT: vector.shape_cast {{.*}}lanes(1:4 1:8 1:16 0:1 0:2)
        // CHECK-NEXT: vector.transfer_write
    """)  # fmt: skip
    assert out.note == "warps: 4; layout conversions: 1"


def test_assign_layouts_gives_an_accumulator_the_tensor_cores_layout(check_pass):
    check_pass(AssignLayouts(AMPERE), MATMUL + """
        // CHECK: arith.constant {pg.layout = "[[LAYOUT:.*lanes.1:2 1:4 0:1 0:2 0:4.*]]"} dense
        // CHECK: vector.contract {{.*}}pg.layout = "[[LAYOUT]]", pg.method = "mma.sync"
    """)  # fmt: skip


def test_cross_warps_reduces_in_each_warp_and_then_gathers_the_four_results(check_pass):
    check_pass([AssignLayouts(AMPERE), CrossWarps()], SUM + """
        // CHECK: vector.multi_reduction {{.*}} vector<4x128xf32> to vector<4xf32>
        // CHECK-NEXT: vector.shape_cast {{.*}}lanes(0:1 0:2 - - -) warps(- -)
        // CHECK-NEXT: vector.multi_reduction {{.*}} vector<4xf32> to f32
    """)  # fmt: skip


def test_store_with_tma_copies_each_panel_of_a_buffer(check_pass):
    out = check_pass([AssignLayouts(HOPPER), StoreWithTma(HOPPER)], MATMUL + """
        // CHECK: %c_map: !llvm.ptr
        // CHECK: vector.transfer_write %{{.*}}, %c_shared{{.*}}pg.fence
        // CHECK-NEXT: gpu.barrier
        // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.global.shared.cta %c_map
        // CHECK: nvvm.cp.async.bulk.commit.group
        // CHECK: nvvm.cp.async.bulk.wait_group 0
    """)  # fmt: skip
    assert out.facts.target["tensor_maps"] == [[2, [32, 64], 128]]


def test_stage_in_shared_makes_a_conversion_a_write_and_a_read(check_pass):
    check_pass([AssignLayouts(AMPERE), StageInShared()], TRANSPOSE + """
        // CHECK: %[[BUFFER:.*]] = memref.alloc() {pg.swizzle = {{.*}} : memref<32x32xf32, 3>
        // CHECK: vector.transfer_write %{{.*}}, %[[BUFFER]]
        // CHECK: %[[READ:.*]] = vector.transfer_read %[[BUFFER]]{{.*}}lanes(1:4 1:8 1:16 0:1 0:2)
        // CHECK-NEXT: vector.transfer_write %[[READ]], %arg1
    """)  # fmt: skip


def test_stage_in_shared_has_a_dot_read_its_operands_from_buffers(check_pass):
    check_pass([AssignLayouts(AMPERE), StageInShared()], MATMUL + """
        // CHECK: vector.transfer_write %{{.*}}, %a_shared
        // CHECK: vector.transfer_write %{{.*}}, %b_shared
        // CHECK: %[[A:.*]] = vector.transfer_read %a_shared
        // CHECK: %[[B:.*]] = vector.transfer_read %b_shared
        // CHECK-NEXT: vector.contract {{.*}} %[[A]], %[[B]],
    """)  # fmt: skip


def test_pipeline_loads_starts_copies_two_iterations_ahead(check_pass):
    out = check_pass(up_to(PipelineLoads(AMPERE), AMPERE), MATMUL + """
        // CHECK: %a_ring = memref.alloc() {{.*}} memref<3x64x32xf16, 3>
        // CHECK: scf.for {{.*}} to %c2_i64
        // CHECK: vector.transfer_write %{{.*}}, %a_ring{{.*}}pg.async, pg.fills_ring
        // CHECK: nvvm.cp.async.commit.group
        // CHECK: nvvm.cp.async.wait.group 1
        // CHECK: scf.for {{.*}} iter_args
        // CHECK-NOT: scf.if
        // CHECK: vector.transfer_write %{{.*}}, %a_ring{{.*}}pg.async, pg.ordered
        // CHECK: nvvm.cp.async.commit.group
        // CHECK: vector.transfer_read %a_ring
        // CHECK: vector.contract
        // CHECK-NEXT: nvvm.cp.async.wait.group 1
        // CHECK-NEXT: gpu.barrier
        // CHECK-NEXT: scf.yield
        // CHECK: nvvm.cp.async.wait.group 0
    """)  # fmt: skip
    assert out.note == "a ring of 3 stages for a and b, filled by cp.async"


def test_pipeline_loads_carries_tiles_in_registers_on_a_chip_with_no_copies(check_pass):
    out = check_pass(up_to(PipelineLoads(TURING), TURING), MATMUL + """
        // CHECK: scf.for {{.*}} iter_args(%{{.*}}, %[[A:.*]] = %{{.*}}, %[[B:.*]] = %{{.*}}) ->
        // CHECK: vector.transfer_write %[[A]], %a_shared
        // CHECK: vector.transfer_write %[[B]], %b_shared
        // CHECK: %[[NEXT_A:.*]] = vector.transfer_read %a[
        // CHECK: %[[NEXT_B:.*]] = vector.transfer_read %b[
        // CHECK: vector.contract
        // CHECK-NEXT: scf.yield %{{.*}}, %[[NEXT_A]], %[[NEXT_B]]
    """)  # fmt: skip
    assert "b is loaded ahead into registers" in out.note


def test_interleave_copies_puts_the_first_loads_of_a_dot_before_them(check_pass):
    out = check_pass(up_to(InterleaveCopies(), AMPERE), MATMUL + """
        // CHECK: iter_args
        // CHECK-NOT: nvvm.cp.async
        // CHECK: nvvm.ldmatrix
        // CHECK-COUNT-4: nvvm.cp.async.shared.global
        // CHECK-NEXT: nvvm.cp.async.commit.group
        // CHECK: nvvm.mma.sync
        // CHECK: nvvm.cp.async.wait.group 1
    """)  # fmt: skip
    assert out.note == "4 copies follow 2 ldmatrix"


def test_pipeline_loads_leaves_a_region_for_the_producer_on_a_chip_with_tma(check_pass):
    check_pass(up_to(PipelineLoads(HOPPER), HOPPER), MATMUL + """
        // CHECK: scf.execute_region
        // CHECK: nvvm.mbarrier.arrive.expect_tx %{{.*}}, %c8192
        // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.shared.cluster.global
        // CHECK: pg.producer
        // CHECK: nvvm.mbarrier.try_wait.parity
        // CHECK: vector.contract {{.*}}pg.in_flight
        // CHECK: vector.shape_cast {{.*}}pg.wait
    """)  # fmt: skip


def test_use_tensor_memory_leaves_a_whole_loop_to_the_issuer(check_pass):
    earlier = up_to(UseTensorMemory(), four_warps_of("sm_100"))[:-1]
    out = check_pass([*earlier, UseTensorMemory()], MATMUL.replace("<64x", "<128x") + """
        // CHECK: %tensor_memory = memref.alloc() {pg.columns = 64
        // CHECK: scf.for
        // CHECK-NOT: iter_args
        // CHECK-COUNT-2: tcgen05.mma.cta_group::1.kind::f16
        // CHECK: pg.issuer = 1
        // CHECK-COUNT-2: tcgen05.commit
        // CHECK: nvvm.mbarrier.try_wait.parity
        // CHECK: vector.load {{.*}}lanes(0:1 0:2 0:4 0:8 0:16) warps(0:32 0:64)
        // CHECK: gpu.barrier
        // CHECK: tcgen05.dealloc
    """)  # fmt: skip
    assert out.note == "64 columns; the 128x64x32 dot is left to its own warp for the whole loop"


def test_place_buffers_reuses_the_bytes_of_a_buffer_that_is_dead(check_pass):
    out = check_pass(PlaceBuffers(), """
        gpu.func @k(%i: index, %x: f32) kernel {
          // CHECK: pg.address = 0 {{.*}} memref<64xf32, 3>
          // CHECK-NEXT: pg.address = 256 {{.*}} memref<16xf32, 3>
          // CHECK-NEXT: pg.address = 0 {{.*}} memref<32xf32, 3>
          %first = memref.alloc() : memref<64xf32, 3>
          %throughout = memref.alloc() : memref<16xf32, 3>
          %second = memref.alloc() : memref<32xf32, 3>
          memref.store %x, %throughout[%i] : memref<16xf32, 3>
          memref.store %x, %first[%i] : memref<64xf32, 3>
          memref.store %x, %second[%i] : memref<32xf32, 3>
          memref.store %x, %throughout[%i] : memref<16xf32, 3>
          gpu.return
        }
    """)  # fmt: skip
    assert out.note.startswith("320 bytes")


def test_place_barriers_separates_a_write_from_the_reads_before_and_after_it(check_pass):
    out = check_pass(PlaceBarriers(AMPERE), """
        gpu.func @k(%n: index, %x: f32) kernel {
          %buffer = memref.alloc() {pg.address = 0} : memref<64xf32, 3>
          // The write must wait for the reads of the iteration before.
          // CHECK: scf.for
          // CHECK-NEXT: gpu.barrier
          // CHECK-NEXT: memref.store
          // CHECK-NEXT: gpu.barrier
          // CHECK-NEXT: memref.load
          // CHECK-NEXT: memref.load
          scf.for %i = %n to %n step %n {
            memref.store %x, %buffer[%i] : memref<64xf32, 3>
            %a = memref.load %buffer[%i] : memref<64xf32, 3>
            %b = memref.load %buffer[%n] : memref<64xf32, 3>
          }
          gpu.return
        }
    """)  # fmt: skip
    assert out.note == "barriers placed: 2"


def test_specialize_warps_gives_the_copies_to_a_producer_with_a_loop_of_its_own(check_pass):
    out = check_pass(up_to(SpecializeWarps(HOPPER), HOPPER), MATMUL + """
        // CHECK: known_block_size = array<i32: 256, 1, 1>
        // CHECK: nvvm.mbarrier.init
        // CHECK: nvvm.setmaxregister{{ +}}decrease 40
        // CHECK: scf.for
        // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.shared.cluster.global
        // CHECK-NOT: vector.contract
        // CHECK: nvvm.setmaxregister{{ +}}increase 216
        // CHECK: scf.for
        // CHECK-NOT: nvvm.cp.async.bulk.tensor
        // CHECK: vector.contract
        // CHECK: nvvm.barrier id = %c1{{.*}} number_of_threads = %c128
    """)  # fmt: skip
    assert out.note == "128 consumer threads and 128 producer threads"


def test_multicast_sends_a_tile_to_both_blocks_once_the_peer_is_ready(check_pass):
    machine = dataclasses.replace(HOPPER, multicast=True)
    out = check_pass(up_to(Multicast(machine), machine), MATMUL + """
        // CHECK: nvvm.mbarrier.arrive.expect_tx
        // CHECK: nvvm.read.ptx.sreg.cluster.ctarank
        // CHECK: mapa.shared::cluster
        // CHECK: %peer_ready
        // CHECK: nvvm.mbarrier.try_wait.parity
        // CHECK-COUNT-2: nvvm.cp.async.bulk.tensor.shared.cluster.global {{.*}}multicast_mask
    """)  # fmt: skip
    assert out.facts.target["cluster"] == (2, 1, 1)


def test_overlap_dots_starts_both_dots_before_the_work_between_them(check_pass):
    two_dots = MATMUL.replace("%new = ", "%first = ").replace(
        "%x, %y, %acc :", "%x, %y, %zeros :"
    ).replace("scf.yield %new", """
        %exp = math.exp %first : vector<64x64xf32>
        %weights = arith.truncf %exp : vector<64x64xf32> to vector<64x64xf16>
        %z = vector.transfer_read %b[%k, %0], %fill : memref<?x?xf16, 1>, vector<64x64xf16>
        %new = CONTRACT %weights, %z, %acc
            : vector<64x64xf16>, vector<64x64xf16> into vector<64x64xf32>
        scf.yield %new""".replace("CONTRACT", CONTRACT))  # fmt: skip
    check_pass(up_to(OverlapDots(HOPPER), HOPPER), two_dots + """
        // CHECK: math.exp
        // CHECK: scf.for
        // CHECK-COUNT-2: vector.contract {{.*}}pg.in_flight
        // CHECK: pg.wait = 1
        // CHECK: math.exp
        // A second wait for a full slot could miss its phase, so this one is for an empty slot.
        // CHECK: [[EMPTY:%[^ ]+]] = builtin.unrealized_conversion_cast %b_empty
        // CHECK: [[SLOT:%[^ ]+]] = llvm.getelementptr [[EMPTY]]
        // CHECK: nvvm.mbarrier.try_wait.parity [[SLOT]]
        // CHECK-NEXT: pg.wait = 0
        // CHECK: arith.truncf
        // CHECK: scf.yield
        // CHECK: vector.contract
    """)  # fmt: skip


def test_distribute_gives_each_thread_a_vector_of_four_elements(check_pass):
    out = check_pass([AssignLayouts(AMPERE), Distribute(AMPERE)], """
        gpu.func @k(%x: memref<?xf32, 1>, %fill: f32) kernel {
          %0 = arith.constant 0 : index
          // CHECK: nvvm.read.ptx.sreg.tid.x
          // CHECK: %[[INSIDE:.*]] = arith.cmpi ult
          // CHECK-NEXT: scf.if %[[INSIDE]]
          // CHECK-NEXT: llvm.load {{.*}}alignment = 16{{.*}} -> vector<4xf32>
          %tile = vector.transfer_read %x[%0], %fill : memref<?xf32, 1>, vector<512xf32>
          // CHECK: math.exp {{.*}} : vector<4xf32>
          %result = math.exp %tile : vector<512xf32>
          // CHECK: scf.if
          // CHECK-NEXT: llvm.store {{.*}} : vector<4xf32>
          vector.transfer_write %result, %x[%0] : vector<512xf32>, memref<?xf32, 1>
          gpu.return
        }
    """)  # fmt: skip
    assert "512xf32" not in out.text


def test_distribute_keeps_every_bit_of_a_constant(check_pass):
    check_pass([AssignLayouts(AMPERE), Distribute(AMPERE)], """
        gpu.func @k(%x: memref<?xf32, 1>) kernel {
          %0 = arith.constant 0 : index
          // A signalling NaN, which would come back from a Python float as a quiet one.
          // CHECK: arith.constant dense<0x7F800001> : vector<4xf32>
          %tile = arith.constant dense<0x7F800001> : vector<512xf32>
          vector.transfer_write %tile, %x[%0] : vector<512xf32>, memref<?xf32, 1>
          gpu.return
        }
    """)  # fmt: skip


def test_distribute_makes_a_reduction_shuffles(check_pass):
    check_pass(up_to(Distribute(AMPERE), AMPERE), SUM + """
        // Five steps combine a warp's 32 lanes, and two more the results of the four warps.
        // CHECK-COUNT-5: nvvm.shfl.sync{{ +}}bfly
        // CHECK-NOT: nvvm.shfl.sync
        // CHECK: gpu.barrier
        // CHECK-COUNT-2: nvvm.shfl.sync{{ +}}bfly
        // CHECK-NOT: nvvm.shfl.sync
    """)  # fmt: skip


def test_distribute_makes_a_dot_multiply_adds_without_tensor_cores(check_pass):
    check_pass(up_to(Distribute(VOLTA), VOLTA), MATMUL + """
        // CHECK: scf.for {{.*}} to %c32_i32{{.*}} step %c4_i32
        // CHECK-COUNT-4: math.fma {{.*}} : vector<32xf32>
        // CHECK-NEXT: scf.yield
    """)  # fmt: skip


def test_distribute_makes_a_dot_mma_instructions(check_pass):
    out = check_pass(up_to(Distribute(AMPERE), AMPERE), MATMUL + """
        // CHECK: nvvm.cp.async.shared.global
        // CHECK: scf.for {{.*}} -> (vector<32xf32>)
        // CHECK: nvvm.ldmatrix
        // CHECK: nvvm.mma.sync {{.*}}<m = 16, n = 8, k = 16>
    """)  # fmt: skip
    assert out.text.count("nvvm.mma.sync") == (64 * 64 * 32) // (16 * 8 * 16) // AMPERE.warps


def test_distribute_makes_a_dot_wgmma_instructions(check_pass):
    check_pass(up_to(Distribute(HOPPER), HOPPER), MATMUL + """
        // CHECK: nvvm.wgmma.fence.aligned
        // CHECK-COUNT-2: nvvm.wgmma.mma_async {{.*}}<m = 64, n = 64, k = 16>
        // CHECK: nvvm.wgmma.commit.group
        // CHECK: nvvm.wgmma.wait.group.sync.aligned 1
        // CHECK: scf.yield
        // CHECK: nvvm.wgmma.wait.group.sync.aligned 0
    """)  # fmt: skip
