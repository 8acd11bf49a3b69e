import pytest
from mlir import ir
from mlir.dialects import arith

from playground.ir import edit, patterns
from playground.ir.context import new_context

TEXT = """
func.func @f(%x: i32, %c: i1) {
  %unused = arith.subi %x, %x : i32
  scf.if %c {
    %a = arith.addi %x, %x : i32
    %b = arith.addi %a, %x : i32
  }
  return
}
"""


@pytest.fixture
def root():
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(TEXT)
        yield module.operation


def test_a_rule_sees_each_op_once_and_unused_ops_stay(root):
    def swap(op):
        return [arith.addi(op.rhs, op.lhs)] if op.lhs != op.rhs else None

    assert patterns.rewrite(root, ["arith.addi"], swap) == 1
    assert "arith.addi %arg0, %1" in str(root) and "arith.subi" in str(root)


def test_inner_ops_are_listed_first(root):
    found = patterns.matching(root, ["scf.if", "arith.addi", "no.such_op"])
    assert list(map(edit.name, found)) == ["arith.addi", "arith.addi", "scf.if"]


def test_an_error_in_a_rule_stops_the_rewrite_and_is_raised(root):
    seen = []

    def fail(op):
        seen.append(op)
        raise KeyError("from the rule")

    with pytest.raises(KeyError, match="from the rule"):
        patterns.rewrite(root, ["arith.addi"], fail)
    assert len(seen) == 1
