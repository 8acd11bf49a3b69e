"""The pass that gives `dot` its micro-kernel."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math, memref, scf

from playground.backends.cpu.gangs import VectorUnit
from playground.backends.cpu.tiles import nests
from playground.backends.cpu.tiles.distribute_lanes import in_lanes
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.control_flow import only_if
from playground.ir.pass_manager import Facts, Pass

_UNROLL = "#llvm.loop_annotation<unroll = <count = 4 : i32>, vectorize = <disable = true>>"


@dataclass(frozen=True)
class TileToRegisters(Pass):
    """Cuts each matrix product into pieces whose sums fit in the vector registers: 6 by 16 on AVX2.

    A step along K then loads one row of B and a few numbers of A, and does a multiply-add for each
    register. That is enough work per load to keep both FMA units busy.
    """

    name = "tile-to-registers"
    unit: VectorUnit

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel, notes = edit.kernel_of(module), []
        for op in edit.find(kernel, {"linalg.matmul"}):
            product = _Product(op, self.unit)
            with edit.before(op):
                product.build()
            op.erase()
            notes.append(f"{product.rows} by {self.unit.lanes} sums in registers")
        edit.erase_unused(kernel, ["memref.subview", "arith.index_cast", "arith.constant"])
        return "; ".join(dict.fromkeys(notes))


def _whole_and_sizes(view: ir.Value) -> tuple[ir.Value, list[int | ir.Value]]:
    """The buffer that a view is the corner of, and the sizes of that corner."""
    op = edit.defining_op(view)
    if not isinstance(op, memref.SubViewOp):
        return view, list(edit.shape(view))
    dynamic = map(edit.as_i64, op.sizes)
    return op.source, [n if n >= 0 else next(dynamic) for n in edit.shape(view)]


class _Product:
    """Builds C += A * B, for a band of `rows` rows and one vector of columns at a time."""

    def __init__(self, op: ir.OpView, unit: VectorUnit) -> None:
        self.op, self.lanes = op, unit.lanes
        self.element = edit.element_type(op.operands[2])
        # A row of sums takes this many registers. So does the row of B, and one more holds A's.
        per_row = max(unit.lanes * edit.size_of(self.element) // unit.register_bytes, 1)
        self.rows = min((unit.registers - 1) // per_row - 1, 12)

    def build(self) -> None:
        a, b, c = map(_whole_and_sizes, self.op.operands)
        (self.a, (m, self.depth)), (self.b, (_, n)), (self.c, _) = a, b, c
        attributes.PANELS.set(edit.owner_op(self.b))
        height, width = edit.shape(self.c)
        body = height - height % self.rows
        # A sliver of A stays in the L1 cache while all of B streams past it.
        stop = arith.minsi(edit.integer(m), edit.integer(body))
        with nests.loop(stop, self.rows, most=body) as rows:
            self._band(rows.counter, self.rows, n, width)
        if body < height:
            with only_if(edit.compare("sgt", edit.integer(m), edit.integer(body))):
                self._band(edit.integer(body), height - body, n, width)

    def _band(self, top: ir.Value, rows: int, n: int | ir.Value, width: int) -> None:
        places = [nests.index(arith.addi(top, edit.integer(row))) for row in range(rows)]
        with (
            nests.loop(n, self.lanes, most=width) as columns,
            in_lanes(columns.counter, width, self.lanes) as column,
        ):
            zeros = [constant(0, self.element)] * rows
            with nests.loop(self.depth, inits=zeros, most=edit.shape(self.a)[1]) as steps:
                k = nests.index(steps.counter)
                b = nests.load(self.b, [k, column])
                pairs = zip(places, steps.carried, strict=True)
                scf.yield_([_madd(nests.load(self.a, [row, k]), b, total) for row, total in pairs])
            steps.op.attributes["loop_annotation"] = ir.Attribute.parse(_UNROLL)
            attributes.MICRO_KERNEL.set(steps.op)
            for row, total in zip(places, steps.op.results, strict=True):
                if not attributes.FROM_ZERO.is_on(self.op):
                    total = edit.combine("add", nests.load(self.c, [row, column]), total)
                nests.store(total, self.c, [row, column])


def _madd(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    if isinstance(a.type, ir.FloatType):
        return edit.as_value(math.fma(a, b, total))
    return edit.as_value(arith.addi(arith.muli(a, b), total))
