"""The pass that leaves the scales of `pg.dot_scaled` to the tensor cores."""

from __future__ import annotations

from dataclasses import dataclass, replace

from mlir import ir

from playground.backends.nvidia.tiles import dots, tensor_memory, tile_ir
from playground.backends.nvidia.tiles import scales_in_tensor_memory as images
from playground.backends.nvidia.tiles.block_scales import BLOCK, FP4, Scales
from playground.backends.nvidia.tiles.dots import Dot
from playground.backends.nvidia.tiles.machine import Machine
from playground.ir import attributes, edit
from playground.ir.constants import constant
from playground.ir.pass_manager import Facts, Pass, Unchanged

_SCALE_OF_ONE = 127
_LEAST_WARPS = 4  # What `assign-layouts` picks for a dot that is large enough for tcgen05.
_BYTES = "f8E4M3FN"  # The other passes treat the dot as one of these.


@dataclass(frozen=True)
class UseBlockScales(Pass):
    """Gives the numbers and the scales of a `pg.dot_scaled` to the tensor cores as they are.

    The trace multiplies each number by its scale, and does the dot on bf16. Blackwell needs none of
    that, so the tiles can go straight from memory to its tensor cores.
    """

    name = "use-block-scales"
    optional = True
    machine: Machine

    def run(self, module: ir.Module, facts: Facts) -> str:
        notes = []
        for op in filter(
            attributes.FORMATS.is_on, edit.find(edit.kernel_of(module), {tile_ir.DOT})
        ):
            product = _ScaledProduct(op)
            name = "the {}x{}x{} dot".format(*product.shape)
            if reason := product.obstacle(self.machine):
                notes.append(f"{name} is scaled in software, because {reason}")
            else:
                with edit.before(op):
                    product.rewrite(self.machine)
                notes.append(f"{name} is scaled by the tensor cores")
        return "; ".join(dict.fromkeys(notes)) or Unchanged()


class _ScaledProduct:
    """A dot, the arguments of its `pg.dot_scaled` by name, and the ops that lie between them."""

    def __init__(self, op: ir.OpView) -> None:
        self.op, self.formats = op, tuple(attributes.FORMATS.of(op).split())
        self.arguments: dict[str, ir.Value] = {}
        self._between: dict[ir.Operation, None] = {}  # Each comes after those that it uses.
        for operand in list(op.operands)[:2]:
            self._trace_back(operand)
        dot = Dot.of(op)
        self.shape = dot.m, dot.n, dot.k

    def _trace_back(self, value: ir.Value) -> None:
        if not edit.producer(value) or value.owner.operation in self._between:
            return
        op = value.owner
        if name := attributes.ARGUMENT_OF_DOT.get(op):
            self.arguments[name] = op.operands[0]
        else:
            for operand in op.operands:
                self._trace_back(operand)
        self._between[op.operation] = None

    def obstacle(self, machine: Machine) -> str | None:
        if "bf16" in self.formats or self.formats.count(FP4) == 1:
            return "both operands must be 8-bit floats, or both FP4"
        a, b = self.arguments["a"], self.arguments["b"]
        transposed = dots.untransposed(a)[1], dots.untransposed(b)[1]
        in_bytes = replace(
            Dot.of(self.op), k=edit.shape(a)[1], element=_BYTES, itemsize=1, transposed=transposed
        )
        method, reason = in_bytes.method(machine, machine.warps or _LEAST_WARPS)
        if reason or method != dots.TCGEN05:
            return reason
        if FP4 in self.formats and transposed != (False, True):
            return "tcgen05 reads FP4 only along K, so b must be loaded as (N, K / 2) and .T"
        m, n, k = self.shape
        if n < images.ROWS:
            return f"our tcgen05 needs N of {images.ROWS} or more"
        if not images.fits_image(max(m, n), k // BLOCK):
            return "our tcgen05 has room for the scales of 128 x 1,024 numbers in each operand"
        products = edit.find(tile_ir.kernel_around(self.op), {tile_ir.DOT})
        columns = sum(tensor_memory.columns_of(op.result) for op in products)
        columns += images.COLUMNS * sum(map(attributes.FORMATS.is_on, products))
        return (
            "tensor memory has no room for the scales" if columns > tensor_memory.COLUMNS else None
        )

    def rewrite(self, machine: Machine) -> None:
        op, (m, n, k), given = self.op, self.shape, self.arguments
        op.operands[0], op.operands[1] = given["a"], given["b"]
        attributes.FP8.set(op, _BYTES)
        tiles = []
        for name, rows in (("a_scale", m), ("b_scale", n)):
            type_ = ir.VectorType.get([rows, k // BLOCK], edit.integer_type(8))
            tiles.append(given[name] if name in given else constant(_SCALE_OF_ONE, type_))
        if machine.chip.tcgen05_types:
            tiles = list(map(images.image_of, tiles))
        Scales(tuple(tiles), self.formats).attach(op)
        for each in reversed(self._between):
            if not any(map(edit.is_used, each.results)):
                each.erase()
