"""The graph's own passes, each given MLIR and checked against the `// CHECK` lines in it."""

from mlir import ir

import playground as pg
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.nodes import Graph, Value
from playground.fusion.graph.numbers import Number
from playground.fusion.graph.sizes import Sizes
from playground.fusion.passes import expansion, from_mlir, partition, to_mlir
from playground.fusion.tracing import functions
from playground.ir.context import new_context
from tests.filecheck import filecheck


class Twice(pg.FacadeOp):
    name = "nested.twice"

    def expand(self, x):
        return x + x


class Scaled(pg.FacadeOp):
    name = "nested.scaled"

    def attributes_schema(self, by: float): ...

    def expand(self, x, *, by):
        return Twice()(x) * by


class Branching(pg.FacadeOp):
    name = "branching.relu"

    def expand(self, x):
        return x if x > 0 else 0


def parse(source):
    """The builder and the graph of a function whose tensors are f32, with fixed sizes."""
    with new_context():
        signature = ir.Module.parse(source).body.operations[0].type
        inputs, outputs = (
            [Value(pg.f32, tuple(each.shape), name=f"x{k}") for k, each in enumerate(types)]
            for types in (signature.inputs, signature.results)
        )
    builder = Builder(Sizes({}, set()), functions.call, Number.of_size)
    return builder, from_mlir.read_graph(builder, Graph("f", inputs, [], outputs), source)


def check_expand_graph(source):
    filecheck(to_mlir.print_graph(expansion.expand(*parse(source))), source)


def check_fuse(source):
    _, graph = parse(source)
    filecheck(to_mlir.print_steps(graph, partition.fuse(graph)), source)


def test_expand_graph_replaces_a_facade_and_those_in_its_expansion():
    check_expand_graph("""
        func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
          // CHECK-LABEL: func.func @f
          // CHECK-NEXT: %[[SUM:.*]] = "pg.add"(%x0, %x0)
          // CHECK-NEXT: %[[BY:.*]] = arith.constant 1.5
          // CHECK-NEXT: %[[Y:.*]] = "pg.multiply"(%[[SUM]], %[[BY]])
          // CHECK-NEXT: "pg.exp"(%[[Y]])
          // CHECK-NEXT: return
          %y = "nested.scaled"(%x) {by = 1.5} : (tensor<8xf32>) -> tensor<8xf32>
          %z = "pg.exp"(%y) : (tensor<8xf32>) -> tensor<8xf32>
          return %z : tensor<8xf32>
        }
    """)


def test_expand_graph_leaves_an_expansion_that_branches_to_the_kernel():
    check_expand_graph("""
        func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
          // CHECK-LABEL: func.func @f
          // CHECK-NEXT: "pg.map"(%x0) {of = "branching.relu", result = 0 : i64}
          // CHECK-NEXT: return
          %y = "branching.relu"(%x) : (tensor<8xf32>) -> tensor<8xf32>
          return %y : tensor<8xf32>
        }
    """)


def test_fuse_joins_an_epilogue_to_its_matmul_but_not_a_prologue():
    check_fuse("""
        !matrix = tensor<8x8xf32>
        func.func @f(%x: !matrix, %w: !matrix) -> !matrix {
          // CHECK: %[[A:.*]] = scf.execute_region
          // CHECK-NEXT: "pg.exp"(%x0)
          // CHECK-NEXT: scf.yield
          // CHECK-NEXT: pg.kernel = "elementwise", pg.why_separate = ["exp {{.*}} with matmul
          %a = "pg.exp"(%x) : (!matrix) -> !matrix
          // CHECK-NEXT: scf.execute_region
          // CHECK-NEXT: %[[P:.*]] = "pg.matmul"(%[[A]], %x1)
          // CHECK-NEXT: %[[T:.*]] = "pg.tanh"(%[[P]])
          // CHECK-NEXT: scf.yield %[[T]] :
          // CHECK-NEXT: {pg.kernel = "matmul"}
          %p = "pg.matmul"(%a, %w) : (!matrix, !matrix) -> !matrix
          %t = "pg.tanh"(%p) : (!matrix) -> !matrix
          return %t : !matrix
        }
    """)


def test_fuse_puts_a_reduction_and_its_users_in_one_kernel_that_stores_both():
    check_fuse("""
        !rows = tensor<4x8xf32>
        !column = tensor<4x1xf32>
        func.func @f(%x: !rows) -> (!rows, !column) {
          // CHECK: scf.execute_region
          // CHECK-NEXT: %[[SUM:.*]] = "pg.sum"(%x0)
          // CHECK-NEXT: %[[Y:.*]] = "pg.divide"(%x0, %[[SUM]])
          // CHECK-NEXT: scf.yield %[[SUM]], %[[Y]] :
          // CHECK-NEXT: {pg.kernel = "rows"}
          // CHECK-NEXT: return
          %sum = "pg.sum"(%x) {axes = [1]} : (!rows) -> !column
          %y = "pg.divide"(%x, %sum) : (!rows, !column) -> !rows
          return %y, %sum : !rows, !column
        }
    """)
