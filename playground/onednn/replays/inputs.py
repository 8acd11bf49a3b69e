"""Makes input data for a workload, since a log has none.

The values keep results near 1, or within an integer's range. A result that had saturated, or had
become NaN, would agree with the reference whatever the kernel did.
"""

from __future__ import annotations

import math

import numpy as np

from playground.onednn.post_ops import Eltwise
from playground.onednn.replays.activations import plain_name
from playground.onednn.replays.operands import WIDENED, NDArray, Operand
from playground.onednn.replays.workload import Workload

_OF_POSITIVES = ("eltwise_log", "eltwise_sqrt", "eltwise_pow")
_SMALL = 4  # The largest magnitude of integers that have no scale to shrink them.
_TERMS = 32  # About how many such weights add to one result. The others are 0.


def make(workload: Workload, seed: int) -> dict[str, NDArray]:
    random = np.random.default_rng(seed)
    algs = [workload.alg, *(op.alg for op in workload.post_ops if isinstance(op, Eltwise))]
    wants_positive = any(plain_name(alg) in _OF_POSITIVES for alg in algs)
    arrays = {}
    for name, operand in workload.operands.items():
        values = _values(workload, name, operand, random)
        if wants_positive and operand.role in ("data", "weights"):
            values = np.abs(values)
        if operand.bounds:
            values = np.clip(np.rint(values), *operand.bounds)
        elif operand.dtype in WIDENED:
            values = values.astype(WIDENED[operand.dtype][0])
        arrays[name] = operand.allocate()
        arrays[name][...] = values.astype(operand.held_as)
    return arrays


def _values(
    workload: Workload, name: str, operand: Operand, random: np.random.Generator
) -> NDArray:
    def uniform(low: float, high: float) -> NDArray:
        return np.asarray(low + (high - low) * random.random(operand.shape, np.float32))

    if operand.value is not None:
        return np.full(operand.shape, operand.value)
    if operand.role == "scale":
        return uniform(0.5, 1.5) * _scale(workload, name.removesuffix("_scale"))
    if operand.role == "zero point":
        owner = name.removesuffix("_zero_point")
        low, high = _range(workload, owner)
        middle = (low + high) / 2 if operand.dtype != "s8" else 0
        return np.asarray(middle + uniform(1, 3))
    if operand.role == "condition":
        return np.rint(uniform(0, 1))
    if operand.role == "positive":
        return uniform(1, _SMALL) if operand.bounds else uniform(0.5, 2)
    if workload.alg == "reduction_mul" and name == "src":
        sign = np.sign(uniform(-1, 1))
        if operand.bounds:  # A few 2s among the 1s.
            magnitude = np.where(uniform(0, workload.length) < 3, 2, 1)
            return np.asarray(sign * magnitude if operand.bounds[0] else magnitude)
        return np.asarray(sign * np.exp(uniform(-1, 1) / math.sqrt(workload.length)))
    if operand.bounds:
        low, high = _range(workload, name)
        values = uniform(low - 0.5, high + 0.5)
        if operand.role == "weights" and not _is_scaled(workload, name):
            values *= uniform(0, workload.length) < _TERMS
        return values
    values = random.standard_normal(operand.shape, np.float32)
    shrink = operand.role == "weights" and operand.dtype not in WIDENED
    return values / math.sqrt(workload.length) if shrink else values * 2


def _is_scaled(workload: Workload, name: str) -> bool:
    scale = workload.operands.get(f"{name}_scale")
    scales_result = workload.kind in ("softmax", "layer_normalization")  # And not their source.
    return scale is not None and scale.value is None and not scales_result


def _range(workload: Workload, name: str) -> tuple[int, int]:
    """The values that an integer tensor is given."""
    low, high = (workload.dst if name == "dst" else workload.operands[name]).bounds or (-1, 1)
    reach = 255 if name == "dst" or _is_scaled(workload, name) else _SMALL
    return max(low, -reach), min(high, reach)


def _scale(workload: Workload, name: str) -> float:
    if name == "output" or (name != "dst" and not _is_scaled(workload, name)):
        return 1.0
    owner = workload.dst if name == "dst" else workload.operands[name]
    if not owner.bounds:
        return 1.0
    low, high = _range(workload, name)
    if name == "dst":
        spread = min(1, 8 / workload.length) if workload.kind == "softmax" else 8
        return spread / (high - low)
    return 4 / (high - low) / (math.sqrt(workload.length) if name == "wei" else 1)
