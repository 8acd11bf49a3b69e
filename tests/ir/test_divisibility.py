import pytest
from mlir import ir

from playground.ir import edit
from playground.ir.context import new_context
from playground.ir.divisibility import LARGEST, multiple_of

GEP = "%r = llvm.getelementptr {}[{}] : (!llvm.ptr, i64) -> !llvm.ptr, {}"


def multiple_of_last(ops):
    """The answer for the last value that these ops define. Nothing is known of %n or %raw."""
    text = f"""
        gpu.module @kernels {{
          gpu.func @k(%n: i64, %c: i1, %p: !llvm.ptr {{llvm.align = 16}}, %raw: !llvm.ptr) kernel {{
            %c2 = arith.constant 2 : i64
            %c12 = arith.constant 12 : i64
            %minus8 = arith.constant -8 : i64
            {ops}
            gpu.return
          }}
        }}
    """
    with new_context():
        module = ir.Module.parse(text)
        return multiple_of(list(edit.values(edit.kernel_of(module)))[-1])


def test_a_python_integer_gives_its_lowest_set_bit():
    assert list(map(multiple_of, [1, 12, -8, 0, 1 << 40])) == [1, 4, 8, LARGEST, LARGEST]


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("%r = arith.muli %n, %c12 : i64", 4),
        ("%r = arith.muli %minus8, %c12 : i64", 32),
        ("%r = arith.addi %minus8, %c12 : i64", 4),
        ("%r = arith.addi %n, %c12 : i64", 1),
        ("%r = arith.andi %n, %minus8 : i64", 8),
        ("%r = arith.shli %c12, %c2 : i64", 16),
        ("%r = arith.shli %c12, %n : i64", 4),
        ("%r = arith.shrsi %c12, %c2 : i64", 1),
        ("%r = arith.divsi %c12, %c2 : i64", 1),
        ("%r = arith.select %c, %minus8, %c12 : i64", 4),
        ("%r = arith.trunci %c12 : i64 to i32", 4),
        ("%a = arith.trunci %minus8 : i64 to i8\n%r = arith.extui %a : i8 to i64", 8),
        ("%r = arith.minsi %minus8, %c12 : i64", 4),
        ("%r = arith.shli %c12, %minus8 : i64", 4),
        ("scf.for %i = %minus8 to %n step %c12 : i64 {}", 4),
        ("scf.for %i = %n to %c12 step %c12 : i64 {}", 1),
        ("scf.for %i = %c12 to %n step %c12 iter_args(%x = %c12) -> i64 : i64 "
         "{ scf.yield %n : i64 }", 1),
        (GEP.format("%p", "%n", "f32"), 4),
        (GEP.format("%p", "%c2", "f32"), 8),
        (GEP.format("%p", "%minus8", "f32"), 16),
        (GEP.format("%raw", "%minus8", "f32"), 1),
        (GEP.format("%p", "%c2", "!llvm.array<3 x i8>"), 2),
        (GEP.format("%p", "%n", "vector<2xf32>"), 8),
        (GEP.format("%p", "%n", "vector<8xi1>"), 1),  # The eight bits share one byte.
        ("cf.br ^next(%n, %c, %raw : i64, i1, !llvm.ptr)\n"
         "^next(%a: i64, %b: i1, %third: !llvm.ptr):\n"
         "%r = llvm.getelementptr %third[%minus8] : (!llvm.ptr, i64) -> !llvm.ptr, f32", 1),
    ],
)  # fmt: skip
def test_what_divides_the_result_of_an_op(ops, expected):
    assert multiple_of_last(ops) == expected


def test_a_chain_may_be_longer_than_pythons_stack():
    ops = ["%v0 = arith.muli %n, %minus8 : i64"]
    ops += [f"%v{k + 1} = arith.addi %v{k}, %c12 : i64" for k in range(3000)]
    assert multiple_of_last("\n".join(ops)) == 4
