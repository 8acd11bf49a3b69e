"""The step out of MLIR, which the cuda and cpu targets share."""

from __future__ import annotations

import time
from collections.abc import Sequence

from mlir import ir
from mlir.dialects import llvm
from mlir.passmanager import PassManager

from playground.ir import edit
from playground.ir.locations import spans_of
from playground.ir.pass_manager import Refusal, Stage, blamed_on, current_journal, source_of
from playground.sources import Span

_ABOUT = (
    "Writes the same program in LLVM's own syntax. This is what LLVM's optimiser receives, and "
    "MLIR has no further part to play."
)


def llvm_stage(module: edit.Op, target: str, debug_kind: str) -> Stage:
    """`target` is named in errors. `debug_kind` is how much debug information LLVM is to emit."""
    ops = edit.walk(module)
    began, source = time.perf_counter(), source_of(llvm_stage.__code__)
    with blamed_on("llvm-ir", _ABOUT, source, module):
        _require_lowered(ops, target)
    _keep_helpers_lines(module, ops, debug_kind)
    text = llvm.translate_module_to_llvmir(module.operation)  # type: ignore[attr-defined]
    stage = Stage("llvm-ir", "llvm", text, time.perf_counter() - began, _ABOUT, source=source)
    return current_journal().record(stage)


def _require_lowered(ops: list[ir.OpView], target: str) -> None:
    """The translation aborts on an op that no pass has lowered, so look for one first."""
    left = [op for op in ops if not edit.name(op).startswith(("llvm.", "nvvm."))]
    if left:
        op = next((op for op in left if not edit.name(op).startswith("builtin.")), left[0])
        raise Refusal.at(
            op,
            f"the {target} target cannot run {edit.name(op)}",
            "use another op; docs/dialects.md lists what each target runs",
        )


def _keep_helpers_lines(module: edit.Op, ops: list[ir.OpView], debug_kind: str) -> None:
    """Put the ops of an inlined helper in a "file" that names the calls: `helper@kernel:7`.

    PTX, SASS and an object's line table keep one file and line for an instruction. Left alone, the
    translation would spend that on the outermost call.
    """
    locations = {op.location.attr: op.location for op in ops}
    spans = {key: spans_of(location) for key, location in locations.items()}
    if all(len(each) < 2 for each in spans.values()):
        return
    flattened = {key: _flattened(each) for key, each in spans.items()}
    for op in ops:
        op.location = flattened[op.location.attr]
    # The functions have lost their debug scopes too. This makes them again, with one for each file.
    top = module.operation.parent or module.operation
    scopes = f"ensure-debug-info-scope-on-llvm-func{{emission-kind={debug_kind}}}"
    PassManager.parse(f"builtin.module({scopes})").run(top)


def _flattened(spans: Sequence[Span]) -> ir.Location:
    if not spans:
        return ir.Location.unknown()
    own, *calls = spans
    file = own.label + "".join(f"@{call.label}:{call.line}" for call in calls)
    return ir.Location.file(file, own.line, own.start + 1)
