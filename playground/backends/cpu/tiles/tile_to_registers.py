"""The pass that gives `dot` its micro-kernel."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, math, scf

from playground.backends.cpu.gangs import VectorUnit
from playground.backends.cpu.tiles import elements, nests
from playground.backends.cpu.tiles.distribute_lanes import in_lanes
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass
from playground.language.constants import constant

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
    if nests.is_buffer(view):
        return view, list(view.type.shape)
    dynamic = map(edit.as_i64, view.owner.sizes)
    return view.owner.operands[0], [n if n >= 0 else next(dynamic) for n in view.type.shape]


class _Product:
    def __init__(self, op: ir.OpView, unit: VectorUnit) -> None:
        self.op, self.lanes = op, unit.lanes
        self.element = op.operands[2].type.element_type
        # A row of sums takes this many registers. So does the row of B, and one more holds A's.
        per_row = max(unit.lanes * edit.size_of(self.element) // unit.register_bytes, 1)
        self.rows = min((unit.registers - 1) // per_row - 1, 12)

    def build(self) -> None:
        (self.a, (m, self.depth)), (self.b, (_, n)), (self.c, _) = map(
            _whole_and_sizes, self.op.operands
        )
        self.b.owner.attributes["pg.panels"] = ir.UnitAttr.get()
        height, width = self.c.type.shape
        body = height - height % self.rows
        # A sliver of A stays in the L1 cache while all of B streams past it.
        with nests.loop(
            0, arith.minsi(edit.integer(m), edit.integer(body)), self.rows, most=body
        ) as rows:
            self._band(rows.induction_variable, self.rows, n, width)
        if body < height:
            needed = arith.cmpi(arith.CmpIPredicate.sgt, edit.integer(m), edit.integer(body))
            with ir.InsertionPoint(scf.IfOp(needed).then_block):
                self._band(edit.integer(body), height - body, n, width)
                scf.yield_([])

    def _band(self, top: ir.Value, rows: int, n: int | ir.Value, width: int) -> None:
        places = [nests.index(arith.addi(top, edit.integer(row))) for row in range(rows)]
        with (
            nests.loop(0, n, self.lanes, most=width) as columns,
            in_lanes(columns.induction_variable, width, self.lanes) as column,
        ):
            zeros = [constant(0, self.element)] * rows
            with nests.loop(0, self.depth, 1, zeros, most=self.a.type.shape[1]) as steps:
                k = nests.index(steps.induction_variable)
                b = nests.load(self.b, [k, column])
                pairs = zip(places, steps.inner_iter_args, strict=True)
                scf.yield_([_madd(nests.load(self.a, [row, k]), b, total) for row, total in pairs])
            steps.attributes["loop_annotation"] = ir.Attribute.parse(_UNROLL)
            steps.attributes["pg.micro_kernel"] = ir.UnitAttr.get()
            for row, total in zip(places, steps.results, strict=True):
                if "pg.from_zero" not in self.op.attributes:
                    total = elements.combine("add", nests.load(self.c, [row, column]), total)
                nests.store(total, self.c, [row, column])


def _madd(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    if isinstance(a.type, ir.FloatType):
        return math.fma(a, b, total)
    return arith.addi(arith.muli(a, b), total)
