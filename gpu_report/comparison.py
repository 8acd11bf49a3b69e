"""Runs each kernel on the GPU, and the same PTX in the simulator, and compares their outputs.

Floats may differ in their last bits: the simulator does not copy the GPU's approximate functions,
or the order in which tensor cores and atomics add. More than that is a failure.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import playground as pg
from gpu_report.kernels import CASES
from gpu_report.sections import IDENTICAL

# How far floats may be apart, in units of the dtype's epsilon times the largest value, by the
# dtype's bytes. Halves are summed in f32 and rounded once, so their errors do not pile up.
_TOLERANCE = {2: 2, 4: 64, 8: 64}


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_agrees_with_the_simulator(case: str, record_property: Callable[..., None]) -> None:
    with pg.use("cuda"):
        on_gpu = CASES[case]()
    with pg.use("ptx"):
        simulated = CASES[case]()
    verdict, agrees = compare(on_gpu, simulated)
    record_property("note", verdict)
    assert agrees, verdict


def compare(first: Sequence[Any], second: Sequence[Any]) -> tuple[str, bool]:
    """How two lists of arrays differ, and whether rounding can explain it."""
    verdicts, agrees = [], True
    for number, pair in enumerate(zip(first, second, strict=True)):
        a, b = map(np.ravel, pair)
        bits = f"u{a.itemsize}"
        differs = a.view(bits) != b.view(bits)
        if not differs.any():
            continue
        verdict = f"output {number}: {differs.sum():,} of {a.size:,} {a.dtype} values differ"
        if a.dtype.kind in "biu":
            gap = np.abs(a[differs].astype(object) - b[differs].astype(object)).max()
            verdicts.append(f"{verdict}, by at most {gap}")
            agrees = False
            continue
        gap, largest = _largest_gap(a.astype(float), b.astype(float))
        verdicts.append(f"{verdict}, by at most {gap:.2g} (the largest value is {largest:.2g})")
        agrees &= gap <= _TOLERANCE[a.itemsize] * float(ml_dtypes.finfo(a.dtype).eps) * largest
    return "; ".join(verdicts) or IDENTICAL, agrees


def _largest_gap(a: Any, b: Any) -> tuple[float, float]:
    """The largest difference, which is NaN if only one side is, and the largest finite value."""
    unequal = (a != b) & ~(np.isnan(a) & np.isnan(b))
    gap = np.abs(a[unequal] - b[unequal]).max(initial=0)
    return float(gap), float(np.abs(a[np.isfinite(a)]).max(initial=0))
