"""The pass that maps the portable `gpu` ops to NVIDIA's."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, nvvm

from playground.ir import edit, patterns
from playground.ir.pass_manager import Facts, Pass, Unchanged

_REGISTERS = {
    "gpu.thread_id": "tid",
    "gpu.block_dim": "ntid",
    "gpu.block_id": "ctaid",
    "gpu.grid_dim": "nctaid",
}


def special_register(name: str) -> ir.Value:
    """Read a register such as `tid.x`, as an i64."""
    word = ir.Operation.create(f"nvvm.read.ptx.sreg.{name}", [edit.integer_type(32)]).result
    return edit.as_value(arith.extui(edit.integer_type(), word))


@dataclass(frozen=True)
class LowerIds(Pass):
    """Reads thread and block ids from the GPU's special registers, and makes barriers `bar.sync`.

    From here on the kernel is written in NVIDIA's terms, which the CPU and the simulator imitate.
    """

    name = "lower-ids"

    def run(self, module: ir.Module, facts: Facts) -> Unchanged | None:
        names = [*_REGISTERS, "gpu.lane_id", "gpu.barrier"]
        return None if patterns.rewrite(edit.kernel_of(module), names, _lower) else Unchanged()


def _lower(op: ir.OpView) -> list[ir.Value]:
    name = edit.name(op)
    if name == "gpu.barrier":
        nvvm.barrier0()
        return []
    register = "laneid" if name == "gpu.lane_id" else f"{_REGISTERS[name]}.{edit.axis_of(op)}"
    return [arith.index_cast(ir.IndexType.get(), special_register(register))]
