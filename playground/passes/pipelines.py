"""The passes that every target starts with. Each target lists the rest beside its own code."""

from __future__ import annotations

from collections.abc import Sequence

from playground import limits
from playground.ir.pass_manager import Pass, Upstream
from playground.passes.expand_division import ExpandDivision
from playground.passes.expand_rounding import ExpandRounding
from playground.passes.insert_checks import DropChecks, InsertChecks
from playground.passes.insert_polls import InsertPolls
from playground.passes.lower_ids import LowerIds
from playground.passes.lower_tensors import LowerTensors
from playground.passes.plan_shared_memory import PlanSharedMemory
from playground.passes.shared_addresses import ResolveSharedOffsets
from playground.passes.widen_halves import WidenHalves

CANONICALIZE = Upstream(
    "canonicalize",
    "canonicalize, cse",
    "Folds constants, computes each repeated expression once, and removes what nothing uses. The "
    "passes before it can then write plain code, and leave the tidying to this one.",
    optional=True,
)
LOWER_CONTROL_FLOW = Upstream(
    "lower-control-flow",
    "convert-scf-to-cf",
    "Flattens nested branches and loops into blocks and jumps, which is all that a processor has. "
    "It comes late, because the other passes are simpler while loops are still loops.",
)


def thread_passes(
    checked: bool, alignment: int = limits.VECTOR_BYTES, on_tensors: Sequence[Pass] = ()
) -> list[Pass]:
    """From the traced kernel to one thread's program over pointers.

    `on_tensors` are a target's own passes, which see the checks while tensors are still tensors.
    """
    checks: list[Pass] = [InsertChecks(), InsertPolls()] if checked else [DropChecks()]
    return [
        *checks,
        PlanSharedMemory(alignment),
        ResolveSharedOffsets(),
        *on_tensors,
        LowerIds(),
        LowerTensors(),
        ExpandDivision(),
        ExpandRounding(),
        WidenHalves(),
    ]
