"""IR in and IR out, for the passes that turn a tile kernel into loops for the CPU."""

from playground.backends.cpu.gangs import VectorUnit
from playground.backends.cpu.tiles.bufferize import Bufferize
from playground.backends.cpu.tiles.distribute_lanes import DistributeLanes
from playground.backends.cpu.tiles.fuse_elementwise import FuseElementwise
from playground.backends.cpu.tiles.pack import Pack
from playground.backends.cpu.tiles.prefetch import Prefetch
from playground.backends.cpu.tiles.tile_to_registers import TileToRegisters

AVX2 = VectorUnit(register_bytes=32, registers=16)

# y = exp(x), on one tile.
ELEMENTWISE = """
    gpu.func @k(%x: memref<?xf32, 1>, %y: memref<?xf32, 1>, %at: index, %pad: f32) kernel {
      %tile = vector.transfer_read %x[%at], %pad : memref<?xf32, 1>, vector<64xf32>
      %result = math.exp %tile : vector<64xf32>
      vector.transfer_write %result, %y[%at] : vector<64xf32>, memref<?xf32, 1>
      gpu.return
    }
"""
# A product of 8 by 4 and 4 by 32, which is added to an accumulator in each iteration.
PRODUCT = """
    gpu.func @k(%x: f32, %from: i64, %to: i64, %step: i64) kernel {
      %a = vector.broadcast %x : f32 to vector<8x4xf32>
      %b = vector.broadcast %x : f32 to vector<4x32xf32>
      %start = vector.broadcast %x : f32 to vector<8x32xf32>
      %c = scf.for %i = %from to %to step %step iter_args(%acc = %start) -> vector<8x32xf32> : i64 {
        %new = vector.contract {
          indexing_maps = [
            affine_map<(m, n, k) -> (m, k)>,
            affine_map<(m, n, k) -> (k, n)>,
            affine_map<(m, n, k) -> (m, n)>
          ],
          iterator_types = ["parallel", "parallel", "reduction"]
        } %a, %b, %acc : vector<8x4xf32>, vector<4x32xf32> into vector<8x32xf32>
        scf.yield %new : vector<8x32xf32>
      }
      gpu.return
    }
"""


def test_each_tile_gets_a_buffer_and_each_op_a_loop(check_pass):
    patterns = """
        // CHECK: %[[RESULT:.*]] = memref.alloc() : memref<64xf32, 3>
        // CHECK: %[[TILE:.*]] = memref.alloc() : memref<64xf32, 3>
        // CHECK: scf.parallel
        // CHECK: %[[INSIDE:.*]] = arith.cmpi ult
        // CHECK: %[[LOADED:.*]] = scf.if %[[INSIDE]]
        // CHECK: memref.store %[[LOADED]], %[[TILE]]
        // CHECK: scf.parallel
        // CHECK-NEXT: %[[ELEMENT:.*]] = memref.load %[[TILE]]
        // CHECK-NEXT: %[[EXP:.*]] = math.exp %[[ELEMENT]] : f32
        // CHECK-NEXT: memref.store %[[EXP]], %[[RESULT]]
        // CHECK: scf.parallel
        // CHECK: memref.load %[[RESULT]]
        // CHECK: scf.if
        // CHECK: memref.store {{.*}} : memref<?xf32, 1>
    """
    assert "vector" not in check_pass(Bufferize(), ELEMENTWISE + patterns).text


def test_an_accumulator_is_updated_in_place(check_pass):
    patterns = """
        // CHECK: scf.for
        // CHECK: linalg.matmul {{.*}} outs(%{{.*}} : memref<8x32xf32, 3>)
        // CHECK-NEXT: }
        // CHECK-NEXT: gpu.return
    """
    loop = check_pass(Bufferize(), PRODUCT + patterns).text.partition("scf.for")[2]
    assert loop.count("memref<8x32xf32, 3>") == 1 and "iter_args" not in loop


def test_a_chain_of_loops_becomes_one_with_no_buffer(check_pass):
    patterns = """
        // CHECK-NOT: memref.alloc
        // CHECK: scf.parallel
        // CHECK-NOT: scf.parallel
        // CHECK: memref.load {{.*}} : memref<?xf32, 1>
        // CHECK: math.exp
        // CHECK: memref.store {{.*}} : memref<?xf32, 1>
    """
    out = check_pass([Bufferize(), FuseElementwise(overlapping=False)], ELEMENTWISE + patterns)
    assert out.note == "3 loops became 1"


def test_a_load_is_not_fused_with_a_store_that_may_overlap_it(check_pass):
    patterns = """
        // CHECK: scf.parallel
        // CHECK: memref.load {{.*}} : memref<?xf32, 1>
        // CHECK: scf.parallel
        // CHECK: math.exp
        // CHECK: memref.store {{.*}} : memref<?xf32, 1>
    """
    out = check_pass([Bufferize(), FuseElementwise(overlapping=True)], ELEMENTWISE + patterns)
    assert out.note == "3 loops became 2"


def test_a_product_keeps_six_rows_of_sums_in_registers_and_then_the_other_two(check_pass):
    patterns = """
        // CHECK: gpu.lane_id
        // CHECK: scf.for {{.*}} -> (f32, f32, f32, f32, f32, f32)
        // CHECK-COUNT-6: math.fma
        // CHECK-NEXT: scf.yield
        // CHECK-NEXT: pg.micro_kernel
        // CHECK: scf.for {{.*}} -> (f32, f32)
    """
    out = check_pass([Bufferize(), TileToRegisters(AVX2)], PRODUCT + patterns)
    assert out.note == "6 by 16 sums in registers" and "linalg" not in out.text


def test_a_loop_steps_along_its_last_axis_a_vector_at_a_time(check_pass):
    check_pass(
        DistributeLanes(16),
        """
        gpu.func @k(%tile: memref<4x64xf32, 3>, %x: f32) kernel {
          %0 = arith.constant 0 : index
          %1 = arith.constant 1 : index
          %4 = arith.constant 4 : index
          %64 = arith.constant 64 : index
          // CHECK: scf.for %{{.*}} to %c4_i64 step %c1_i64
          // CHECK: scf.for %[[START:.*]] = %{{.*}} to %c64_i64 step %c16_i64
          // CHECK-NEXT: gpu.lane_id
          // CHECK-NEXT: %[[LANE:.*]] = arith.index_cast
          // CHECK-NEXT: %[[SUM:.*]] = arith.addi %[[START]], %[[LANE]]
          // CHECK-NEXT: %[[COLUMN:.*]] = arith.index_cast %[[SUM]]
          // CHECK-NEXT: memref.store %{{.*}}, %[[COLUMN]]]
          scf.parallel (%row, %column) = (%0, %0) to (%4, %64) step (%1, %1) {
            memref.store %x, %tile[%row, %column] : memref<4x64xf32, 3>
          }
          gpu.return
        }
        """,
    )


def test_a_sum_along_a_row_is_kept_in_lanes_and_combined_at_the_end(check_pass):
    check_pass(
        [Bufferize(), DistributeLanes(16)],
        """
        gpu.func @k(%x: f32, %zero: f32) kernel {
          %tile = vector.broadcast %x : f32 to vector<64xf32>
          // CHECK: %[[PARTS:.*]] = scf.for {{.*}} step %c16_i64{{.*}} -> (f32)
          // CHECK: pg.trips = 4
          // CHECK-NEXT: gpu.subgroup_reduce{{ +}}add %[[PARTS]]
          %sum = vector.multi_reduction <add>, %tile, %zero [0] : vector<64xf32> to f32
          gpu.return
        }
        """,
    )


def test_the_right_side_of_a_product_is_stored_as_panels(check_pass):
    patterns = """
        // CHECK: %[[PANELS:.*]] = memref.alloc() : memref<2x4x16xf32, 3>
        // CHECK-NOT: pg.panels
        // CHECK: memref.store %{{.*}}, %[[PANELS]][
        // CHECK: memref.load %[[PANELS]][
        // CHECK: math.fma
    """
    passes = [Bufferize(), TileToRegisters(AVX2), DistributeLanes(16)]
    assert check_pass([*passes, Pack(16)], PRODUCT + patterns).note == "4 by 32 as 2 panels"


def test_one_prefetch_of_a_tile_is_spread_over_the_loop_that_works(check_pass):
    check_pass(
        Prefetch(),
        """
        gpu.func @k(%x: memref<?xf32, 1>, %next: index, %y: f32) kernel {
          %0 = arith.constant 0 : i64
          %1 = arith.constant 1 : i64
          %4 = arith.constant 4 : i64
          // The tile is 8 cache lines, so each of the 4 iterations asks for 2.
          // CHECK-NOT: memref.prefetch
          // CHECK: scf.for
          // CHECK: memref.prefetch %{{.*}}, read, locality<3>
          // CHECK: memref.prefetch %{{.*}}, read, locality<3>
          // CHECK-NEXT: math.exp
          // CHECK-NOT: memref.prefetch
          "memref.prefetch"(%x, %next)
            <{isWrite = false, localityHint = 3 : i32, isDataCache = true}>
            {pg.tile = array<i64: 1, 128>} : (memref<?xf32, 1>, index) -> ()
          scf.for %i = %0 to %4 step %1 : i64 {
            %work = math.exp %y : f32
          } {pg.trips = 4 : i64}
          gpu.return
        }
        """,
    )
