"""The pass that tells NVIDIA's assembler how a kernel will be launched."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir

from playground.ir import attributes, edit
from playground.ir.pass_manager import Facts, Pass

_TENSOR_MAP = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64, nvvm.grid_constant}"


@dataclass(frozen=True)
class DeclareKernel(Pass):
    """Tells the assembler how many blocks are to share an SM, and that tensor maps are constant.

    The first sets its budget of registers, as a thread kernel's `max_registers` does. The second
    lets TMA read a map where the driver put it. If a pass has chosen a cluster's shape, that is
    stated too.
    """

    name = "declare-kernel"

    def run(self, module: ir.Module, facts: Facts) -> None:
        # MLIR 22 allows `nvvm` attributes only on an `llvm.func`, and has dropped `byval`.
        kernel = edit.function_named(edit.body(module.body.operations[0]), facts.entry)
        if attributes.BLOCKS_PER_SM.is_on(kernel):
            kernel.attributes["nvvm.minctasm"] = kernel.attributes[attributes.BLOCKS_PER_SM.name]
        if attributes.MAX_REGISTERS.is_on(kernel):
            kernel.attributes["nvvm.maxnreg"] = kernel.attributes[attributes.MAX_REGISTERS.name]
        if cluster := facts.target.get("cluster"):
            kernel.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get(list(cluster))
        if count := len(facts.target.get("tensor_maps", ())):
            arguments = list(ir.ArrayAttr(kernel.attributes["arg_attrs"]))
            # The tensor maps are the last parameters, except for the hidden pointers.
            end = len(arguments) - facts.hidden_pointers
            arguments[end - count : end] = [ir.Attribute.parse(_TENSOR_MAP)] * count
            kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(arguments)
