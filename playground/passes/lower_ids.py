"""The pass that maps the portable `gpu` ops to NVIDIA's."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, nvvm

from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass

_REGISTERS = {
    "gpu.thread_id": "tid",
    "gpu.block_dim": "ntid",
    "gpu.block_id": "ctaid",
    "gpu.grid_dim": "nctaid",
}


def special_register(name: str) -> ir.Value:
    """Read a register such as `tid.x`, as an i64."""
    word = ir.Operation.create(f"nvvm.read.ptx.sreg.{name}", [edit.integer_type(32)]).result
    return arith.extui(edit.integer_type(), word)


@dataclass(frozen=True)
class LowerIds(Pass):
    """Reads thread and block ids from the GPU's special registers, and makes barriers `bar.sync`.

    From here on the kernel is written in NVIDIA's terms, which the CPU and the simulator imitate.
    """

    name = "lower-ids"

    def run(self, module: ir.Module, facts: Facts) -> None:
        for op in edit.find(edit.kernel_of(module), {*_REGISTERS, "gpu.lane_id", "gpu.barrier"}):
            name = edit.name(op)
            with edit.before(op):
                if name == "gpu.barrier":
                    edit.replace(op, nvvm.barrier0().results)
                    continue
                axis = "" if name == "gpu.lane_id" else str(op.attributes["dimension"])[-2]
                value = special_register(f"{_REGISTERS[name]}.{axis}" if axis else "laneid")
                edit.replace(op, [arith.index_cast(ir.IndexType.get(), value)])
