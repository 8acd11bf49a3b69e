"""The passes for 8-bit floats: IR in, and IR out."""

from playground.backends.nvidia.chips import CHIPS
from playground.backends.nvidia.passes.choose_fp8_casts import ChooseFp8Casts
from playground.backends.nvidia.tiles.machine import Machine
from playground.backends.nvidia.tiles.use_block_scales import UseBlockScales
from playground.backends.nvidia.tiles.widen_fp8_dots import WidenFp8Dots
from playground.passes.expand_fp8_casts import ExpandFp8Casts
from playground.passes.hold_fp8_in_bytes import HoldFp8InBytes


def test_only_casts_keep_the_float_type(check_pass):
    check_pass(HoldFp8InBytes(), """
        // CHECK: memref<i8, 1>
        gpu.func @k(%x: memref<f8E4M3FN, 1>) kernel {
          // CHECK: arith.constant 56 : i8
          %one = arith.constant 1.0 : f8E4M3FN
          %v = memref.load %x[] : memref<f8E4M3FN, 1>
          // CHECK: arith.bitcast {{.*}} : i8 to f8E4M3FN
          // CHECK-NEXT: arith.extf {{.*}} : f8E4M3FN to f32
          // CHECK: arith.addf {{.*}} : f32
          // CHECK-NEXT: arith.truncf {{.*}} : f32 to f8E4M3FN
          // CHECK-NEXT: arith.bitcast {{.*}} : f8E4M3FN to i8
          %sum = arith.addf %v, %one : f8E4M3FN
          // CHECK: arith.xori {{.*}} : i8
          %negated = arith.negf %sum : f8E4M3FN
          memref.store %negated, %x[] : memref<f8E4M3FN, 1>
          gpu.return
        }
    """)  # fmt: skip


ROUND_TRIP = """
    gpu.func @k(%x: vector<2xf32>, %out: !llvm.ptr) kernel {
      %narrow = arith.truncf %x : vector<2xf32> to vector<2xf8E5M2>
      %wide = arith.extf %narrow : vector<2xf8E5M2> to vector<2xf32>
      llvm.store %wide, %out : vector<2xf32>, !llvm.ptr
      gpu.return
    }
"""


def test_casts_become_arithmetic_on_bits(check_pass):
    outcome = check_pass([HoldFp8InBytes(), ExpandFp8Casts()], ROUND_TRIP + """
        // CHECK: arith.trunci {{.*}} : vector<2xi32> to vector<2xi8>
        // CHECK: arith.extf {{.*}} : vector<2xf16> to vector<2xf32>
    """)  # fmt: skip
    assert "f8E5M2" not in outcome.text


def test_one_cvt_takes_two_numbers(check_pass):
    outcome = check_pass([HoldFp8InBytes(), ChooseFp8Casts()], ROUND_TRIP + """
        // CHECK: llvm.nvvm.ff.to.e5m2x2.rn
        // CHECK: llvm.nvvm.e5m2x2.to.f16x2.rn
    """)  # fmt: skip
    assert outcome.text.count("call_intrinsic") == 2 and "f8E5M2" not in outcome.text
    assert outcome.facts.target["ptx_version"] == 81


def test_a_dot_is_widened_under_its_transpose(check_pass):
    ampere = Machine(CHIPS["sm_80"], None, 1, (), False, True)
    outcome = check_pass([HoldFp8InBytes(), WidenFp8Dots(ampere)], """
        gpu.func @k(%a: vector<16x32xf8E5M2>, %acc: vector<16x16xf32>) kernel {
          // CHECK: vector.transpose {{.*}} : vector<16x32xf16> to vector<32x16xf16>
          %b = vector.transpose %a, [1, 0] : vector<16x32xf8E5M2> to vector<32x16xf8E5M2>
          // CHECK-NEXT: vector.contract {{.*}} : vector<16x32xf16>, vector<32x16xf16> into
          %c = vector.contract {
            indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                             affine_map<(m, n, k) -> (m, n)>],
            iterator_types = ["parallel", "parallel", "reduction"]
          } %a, %b, %acc : vector<16x32xf8E5M2>, vector<32x16xf8E5M2> into vector<16x16xf32>
          gpu.return
        }
    """)  # fmt: skip
    assert outcome.note.endswith("because e5m2 reaches the tensor cores from sm_89 on")


def test_a_scaled_dot_takes_the_arguments_that_it_was_traced_from(check_pass):
    machine = Machine(CHIPS["sm_120"], None, 1, (), False, True)
    outcome = check_pass([UseBlockScales(machine)], """
        // CHECK: gpu.func @k([[A:%.*]]: vector<16x32xi8>, [[B:%.*]]: vector<32x8xi8>, [[ACC:%.*]]:
        gpu.func @k(%a: vector<16x32xi8>, %b: vector<32x8xi8>, %acc: vector<16x8xf32>) kernel {
          // CHECK-NOT: arith.sitofp
          %x = vector.shape_cast %a {pg.argument_of_dot = "a"}
            : vector<16x32xi8> to vector<16x32xi8>
          %y = vector.shape_cast %b {pg.argument_of_dot = "b"} : vector<32x8xi8> to vector<32x8xi8>
          %left = arith.sitofp %x : vector<16x32xi8> to vector<16x32xbf16>
          %right = arith.sitofp %y : vector<32x8xi8> to vector<32x8xbf16>
          // CHECK: arith.constant dense<127> : vector<16x1xi8>
          // CHECK: [[BOTH:%.*]] = builtin.unrealized_conversion_cast [[ACC]], {{.*}}"e4m3 e5m2"
          // CHECK-NEXT: vector.contract {{.*}} [[A]], [[B]], [[BOTH]]
          %c = vector.contract {
            indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>,
                             affine_map<(m, n, k) -> (m, n)>],
            iterator_types = ["parallel", "parallel", "reduction"]
          } %left, %right, %acc {pg.formats = "e4m3 e5m2"}
            : vector<16x32xbf16>, vector<32x8xbf16> into vector<16x8xf32>
          gpu.return
        }
    """)  # fmt: skip
    assert outcome.note == "the 16x8x32 dot is scaled by the tensor cores"
