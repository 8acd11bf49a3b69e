"""Makes data for a plan, since a log has none.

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
_SMALL = 4  # The reach of integers that no scale of ours will shrink.
_TERMS = 32  # How many such weights count towards one result. The others are 0.


def make(plan: Workload, seed: int) -> dict[str, NDArray]:
    random = np.random.default_rng(seed)
    algs = [plan.alg, *(op.alg for op in plan.post_ops if isinstance(op, Eltwise))]
    wants_positive = any(plain_name(alg) in _OF_POSITIVES for alg in algs)
    arrays = {}
    for name, operand in plan.operands.items():
        values = _values(plan, name, operand, random)
        if wants_positive and operand.role in ("data", "weights"):
            values = np.abs(values)
        if operand.bounds:
            values = np.clip(np.rint(values), *operand.bounds)
        elif operand.dtype in WIDENED:
            values = values.astype(WIDENED[operand.dtype][0])
        arrays[name] = operand.allocate()
        arrays[name][...] = values.astype(operand.held_as)
    return arrays


def _values(plan: Workload, name: str, operand: Operand, random: np.random.Generator) -> NDArray:
    def uniform(low: float, high: float) -> NDArray:
        return np.asarray(low + (high - low) * random.random(operand.shape, np.float32))

    if operand.value is not None:
        return np.full(operand.shape, operand.value)
    if operand.role == "scale":
        return uniform(0.5, 1.5) * _scale(plan, name.removesuffix("_scale"))
    if operand.role == "zero point":
        owner = name.removesuffix("_zero_point")
        low, high = _range(plan, owner)
        middle = (low + high) / 2 if operand.dtype != "s8" else 0
        return np.asarray(middle + uniform(1, 3))
    if operand.role == "condition":
        return np.rint(uniform(0, 1))
    if operand.role == "positive":
        return uniform(1, _SMALL) if operand.bounds else uniform(0.5, 2)
    if plan.alg == "reduction_mul" and name == "src":
        sign = np.sign(uniform(-1, 1))
        if operand.bounds:  # A few 2s among the 1s.
            return np.asarray(
                (sign if operand.bounds[0] else 1) * (1 + (uniform(0, plan.length) < 3))
            )
        return np.asarray(sign * np.exp(uniform(-1, 1) / math.sqrt(plan.length)))
    if operand.bounds:
        low, high = _range(plan, name)
        values = uniform(low - 0.5, high + 0.5)
        if operand.role == "weights" and not _is_scaled(plan, name):
            values *= uniform(0, plan.length) < _TERMS
        return values
    values = random.standard_normal(operand.shape, np.float32)
    shrink = operand.role == "weights" and operand.dtype not in WIDENED
    return values / math.sqrt(plan.length) if shrink else values * 2


def _is_scaled(plan: Workload, name: str) -> bool:
    scale = plan.operands.get(f"{name}_scale")
    # These two scale their result, and not their source.
    return bool(
        scale and scale.value is None and plan.kind not in ("softmax", "layer_normalization")
    )


def _range(plan: Workload, name: str) -> tuple[int, int]:
    """The values that an integer tensor is given."""
    low, high = (plan.dst if name == "dst" else plan.operands[name]).bounds or (-1, 1)
    reach = 255 if name == "dst" or _is_scaled(plan, name) else _SMALL
    return max(low, -reach), min(high, reach)


def _scale(plan: Workload, name: str) -> float:
    if name == "output" or (name != "dst" and not _is_scaled(plan, name)):
        return 1.0
    owner = plan.dst if name == "dst" else plan.operands[name]
    if not owner.bounds:
        return 1.0
    low, high = _range(plan, name)
    if name == "dst":
        return (
            min(1, 8 / plan.length) / (high - low) if plan.kind == "softmax" else 8 / (high - low)
        )
    return 4 / (high - low) / (math.sqrt(plan.length) if name == "wei" else 1)
