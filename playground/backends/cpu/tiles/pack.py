"""The pass that lays out the right side of each product in the order that it is read."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from playground.backends.cpu.tiles import nests
from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass


@dataclass(frozen=True)
class Pack(Pass):
    """Stores the B of each `dot` as panels one vector wide, where it was stored by rows.

    The micro-kernel walks down one panel, so it now reads memory in a straight line. The packing is
    free: the loop that loads the tile writes it in this order.
    """

    name = "pack"
    optional = True
    lanes: int

    def run(self, module: ir.Module, facts: Facts) -> str:
        entry, notes = edit.body(edit.kernel_of(module)), []
        for op in edit.find(module.operation, {"memref.alloc"}):
            if attributes.PANELS.is_on(op) and edit.shape(op.result)[1] > self.lanes:
                depth, width = edit.shape(op.result)
                shape = [width // self.lanes, depth, self.lanes]
                with op.location:
                    panels = nests.new_buffer(entry, shape, edit.element_type(op.result))
                for access in edit.users(op.result):
                    with edit.before(access):
                        self._redirect(access, panels)
                op.erase()
                notes.append(f"{depth} by {width} as {shape[0]} panels")
        return "; ".join(notes)

    def _redirect(self, access: ir.OpView, panels: ir.Value) -> None:
        row, column = list(access.operands)[-2:]
        start, lane = edit.as_i64(column).owner.operands  # As `in_lanes` made it.
        panel = arith.shrui(start, edit.integer(self.lanes.bit_length() - 1))
        place = [nests.index(panel), row, nests.index(lane)]
        if access.results:
            edit.replace(access, [nests.load(panels, place)])
        else:
            nests.store(access.operands[0], panels, place)
            access.erase()
