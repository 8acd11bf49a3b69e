import pytest

from playground.ir.pass_manager import Upstream

CSE = Upstream("cse", "cse", "")
TWICE = """
gpu.func @k(%x: i32, %out: memref<i32>) kernel {
  %a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  memref.store %a, %out[] : memref<i32>
  memref.store %b, %out[] : memref<i32>
  gpu.return
}
"""


def test_patterns_are_matched_against_the_output(check_pass):
    check_pass(
        Upstream("cse", "cse", ""),
        TWICE + "// CHECK: %[[A:.*]] = arith.addi\n// CHECK-COUNT-2: store %[[A]]\n",
    )


@pytest.mark.parametrize("patterns", ["// CHECK-COUNT-2: arith.addi", "// CHECK-NOT: store", ""])
def test_a_mismatch_or_a_lack_of_patterns_fails(check_pass, patterns):
    with pytest.raises(AssertionError):
        check_pass(CSE, TWICE + patterns + "\n")
