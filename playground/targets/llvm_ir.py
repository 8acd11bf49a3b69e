"""The step out of MLIR, which the cuda and cpu targets share."""

from __future__ import annotations

import time

from mlir import ir
from mlir.dialects import llvm

from playground.passes import edit
from playground.passes.base import Refusal, Stage


def llvm_stage(module: ir.OpView | ir.Operation, backend: str) -> Stage:
    began = time.perf_counter()
    # The translation aborts on an op that no pass has lowered, so look for one first.
    left = [op for op in edit.walk(module) if not edit.name(op).startswith(("llvm.", "nvvm."))]
    if left:
        op = next((op for op in left if not edit.name(op).startswith("builtin.")), left[0])
        raise Refusal.at(
            op,
            f"the {backend} target cannot run {edit.name(op)}",
            "use another op; docs/dialects.md lists what each target runs",
        )
    text = llvm.translate_module_to_llvmir(module.operation)
    about = "The same program in LLVM's own syntax, as LLVM's optimiser receives it."
    return Stage("llvm-ir", "llvm", text, time.perf_counter() - began, about)
