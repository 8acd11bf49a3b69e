"""oneDNN's elementwise algorithms, on the arrays of a fused function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from playground.fusion.facade import FacadeOp
from playground.fusion.tracing.symbols import Symbol
from playground.language.arithmetic import maximum, minimum, where
from playground.language.maths import erf, exp, log, sqrt, tanh


def _logistic(x: Symbol) -> Any:
    return 1 / (1 + exp(-x))


def _softplus(x: Symbol) -> Any:
    """ln(1 + e^x), in a form whose exponential cannot overflow."""
    return maximum(x, 0) + np.log1p(exp(-abs(x)))


def _gelu_tanh(x: Symbol) -> Any:
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


# Functions of x, alpha and beta.
ACTIVATIONS: dict[str, Callable[[Symbol, float, float], Symbol]] = {
    "eltwise_relu": lambda x, a, b: where(x > 0, x, a * x),
    "eltwise_elu": lambda x, a, b: where(x > 0, x, a * np.expm1(x)),
    "eltwise_linear": lambda x, a, b: a * x + b,
    "eltwise_pow": lambda x, a, b: a * x**b,
    "eltwise_clip": lambda x, a, b: x.clip(a, b),
    "eltwise_clip_v2": lambda x, a, b: x.clip(a, b),
    "eltwise_bounded_relu": lambda x, a, b: x.clip(0, a),
    "eltwise_tanh": lambda x, a, b: tanh(x),
    "eltwise_square": lambda x, a, b: x * x,
    "eltwise_abs": lambda x, a, b: abs(x),
    "eltwise_sqrt": lambda x, a, b: sqrt(x),
    "eltwise_exp": lambda x, a, b: exp(x),
    "eltwise_log": lambda x, a, b: log(x),
    "eltwise_round": lambda x, a, b: x.round(),
    "eltwise_logistic": lambda x, a, b: _logistic(x),
    "eltwise_swish": lambda x, a, b: x * _logistic(a * x),
    "eltwise_soft_relu": lambda x, a, b: _softplus(a * x) / a,
    "eltwise_logsigmoid": lambda x, a, b: -_softplus(-x),
    "eltwise_mish": lambda x, a, b: x * tanh(_softplus(x)),
    "eltwise_gelu_erf": lambda x, a, b: 0.5 * x * (1 + erf(x * math.sqrt(0.5))),
    "eltwise_gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "eltwise_hardsigmoid": lambda x, a, b: (a * x + b).clip(0, 1),
    "eltwise_hardswish": lambda x, a, b: x * (a * x + b).clip(0, 1),
}

# Functions of the running value, the other tensor, and a select's condition.
BINARIES: dict[str, Callable[[Symbol, Symbol, Symbol | None], Symbol]] = {
    "binary_add": lambda x, y, c: x + y,
    "binary_sub": lambda x, y, c: x - y,
    "binary_mul": lambda x, y, c: x * y,
    "binary_div": lambda x, y, c: x / y,
    "binary_min": lambda x, y, c: minimum(x, y),
    "binary_max": lambda x, y, c: maximum(x, y),
    "binary_ge": lambda x, y, c: x >= y,
    "binary_gt": lambda x, y, c: x > y,
    "binary_le": lambda x, y, c: x <= y,
    "binary_lt": lambda x, y, c: x < y,
    "binary_eq": lambda x, y, c: x == y,
    "binary_ne": lambda x, y, c: x != y,
    "binary_select": lambda x, y, c: where(c != 0, x, y),
}


def plain_name(alg: str) -> str:
    """The name without `_use_dst_for_bwd`, which matters only to the backward pass."""
    return alg.removesuffix("_use_dst_for_bwd")


class Activation(FacadeOp):
    """A facade, so that the explorer's graph shows each activation as the log names it."""

    name = "onednn.eltwise"

    def attributes_schema(self, alg: str, alpha: float, beta: float) -> None: ...

    def expand(self, x: Symbol, *, alg: str, alpha: float, beta: float) -> Symbol:
        return ACTIVATIONS[plain_name(alg)](x, alpha, beta)
