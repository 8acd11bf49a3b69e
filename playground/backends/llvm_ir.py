"""The step out of MLIR, which the cuda and cpu targets share."""

from __future__ import annotations

import time

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from playground.ir import edit
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Refusal, Stage, blamed_on, current_journal, source_of

_ABOUT = (
    "Writes the same program in LLVM's own syntax. This is what LLVM's optimiser receives, and "
    "MLIR has no further part to play."
)


def llvm_stage(module: ir.OpView | ir.Operation, backend: str) -> Stage:
    began, source = time.perf_counter(), source_of(llvm_stage.__code__)
    with blamed_on("llvm-ir", _ABOUT, source, module):
        _require_lowered(module, backend)
    _keep_helpers_lines(module, backend)
    text = llvm.translate_module_to_llvmir(module.operation)
    stage = Stage("llvm-ir", "llvm", text, time.perf_counter() - began, _ABOUT, source=source)
    return current_journal().record(stage)


def _require_lowered(module: ir.OpView | ir.Operation, backend: str) -> None:
    """The translation aborts on an op that no pass has lowered, so look for one first."""
    left = [op for op in edit.walk(module) if not edit.name(op).startswith(("llvm.", "nvvm."))]
    if left:
        op = next((op for op in left if not edit.name(op).startswith("builtin.")), left[0])
        raise Refusal.at(
            op,
            f"the {backend} target cannot run {edit.name(op)}",
            "use another op; docs/dialects.md lists what each target runs",
        )


def _keep_helpers_lines(module: ir.OpView | ir.Operation, backend: str) -> None:
    """Put the ops of an inlined helper in a "file" that names the calls: `helper@kernel:7`.

    PTX, SASS and an object's line table keep one file and line for an instruction. Left alone, the
    translation would spend that on the outermost call.
    """
    if "callsite(" not in current_journal().text:
        return
    known: dict[ir.Attribute, ir.Location] = {}
    for op in edit.walk(module):
        key = op.location.attr
        if key not in known:
            known[key] = _flattened(op.location)
        op.location = known[key]
    # The functions have lost their debug scopes too. This makes them again, with one for each file.
    kind = "DebugDirectivesOnly" if backend == "cuda" else "LineTablesOnly"
    top = module.operation.parent or module.operation
    scopes = f"ensure-debug-info-scope-on-llvm-func{{emission-kind={kind}}}"
    PassManager.parse(f"builtin.module({scopes})").run(top)


def _flattened(location: ir.Location) -> ir.Location:
    spans = spans_of(location)
    if not spans:
        return ir.Location.unknown()
    own, *calls = spans
    file = own.label + "".join(f"@{call.label}:{call.line}" for call in calls)
    return ir.Location.file(file, own.line, own.start + 1)
