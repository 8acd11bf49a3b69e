"""Every pass that can be asked for by name: ours, on any target, and MLIR's."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Collection

from playground.backends import registry
from playground.backends.nvidia.passes.add_tensor_maps import AddTensorMaps
from playground.backends.nvidia.passes.pin_accumulators import PinAccumulators
from playground.ir.pass_manager import Pass, Refusal
from playground.passes import by_name
from playground.passes.expand_facades import ExpandFacades


@functools.cache
def ours() -> dict[str, Pass]:
    """Each pass, with the settings that it has in the first of the usual pipelines to hold it."""
    first: list[Pass] = [ExpandFacades(), AddTensorMaps(), PinAccumulators()]
    found = {each.name: each for each in first}
    for make_target in registry.TARGETS.values():
        for pipeline in make_target().usual_pipelines():
            for each in pipeline.passes():
                found.setdefault(each.name, each)
    return found


def suggestion(name: str, known: Collection[str], cutoff: float = 0.5) -> str:
    nearest = difflib.get_close_matches(name, known, 1, cutoff)
    return f"; did you mean `{nearest[0]}`?" if nearest else ""


def find(text: str) -> Pass:
    """Where a name is both MLIR's and ours, it means MLIR's."""
    if by_name.exists(text):
        return by_name.Registered(text)
    if text in ours():
        return ours()[text]
    known = [*ours(), *by_name.summaries()]
    raise Refusal(
        f"`{text}` is not a pass{suggestion(by_name.head_of(text), known)}",
        "name one of MLIR's passes, or one that the explorer shows; `%%mlir --help` lists them",
    )
