"""oneDNN's maths in NumPy, in f64. It shares no formula with the kernels that it checks.

No fixed tolerance suits a chain of post-ops: `exp` magnifies an error, and `round` or a comparison
turns the least one into a whole unit. So each value carries a radius, within which a correct kernel
must land, and each step works out its new radius by trying both ends of the old one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from playground.onednn.post_ops import Binary, Eltwise, PReLU, Sum, activation_of
from playground.onednn.replays.operands import NDArray, Operand
from playground.onednn.replays.workload import Workload

_erf = np.vectorize(math.erf, otypes=[float])

_ELTWISE: dict[str, Callable[[NDArray, float, float], NDArray]] = {
    "relu": lambda x, a, b: np.where(x > 0, x, a * x),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "linear": lambda x, a, b: a * x + b,
    "pow": lambda x, a, b: a * np.power(x, b),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "tanh": lambda x, a, b: np.tanh(x),
    "square": lambda x, a, b: np.square(x),
    "abs": lambda x, a, b: np.abs(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "round": lambda x, a, b: np.rint(x),
    "logistic": lambda x, a, b: np.exp(-np.logaddexp(0, -x)),
    "swish": lambda x, a, b: x * np.exp(-np.logaddexp(0, -a * x)),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "logsigmoid": lambda x, a, b: -np.logaddexp(0, -x),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "gelu_erf": lambda x, a, b: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x, a, b: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))),
    "hardsigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
}
_BINARY: dict[str, Callable[[NDArray, NDArray], NDArray]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide},
    **{"min": np.minimum, "max": np.maximum, "eq": np.equal, "ne": np.not_equal},
    **{"ge": np.greater_equal, "gt": np.greater, "le": np.less_equal, "lt": np.less},
}
_CHUNK = 2**15


class Verdict(NamedTuple):
    """How a kernel's output compares with `expected`."""

    expected: NDArray
    wrong: int  # The results that rounding cannot explain.
    lost: int  # Those that are not finite, or could be anything, and so prove little.
    error: float  # The largest difference.


class _Ball(NamedTuple):
    """Values, each with the distance from it within which a correct kernel's result lies."""

    value: Any
    radius: Any = 0.0


def check(workload: Workload, inputs: Mapping[str, NDArray], output: NDArray) -> Verdict:
    with np.errstate(all="ignore"):
        return _Reference(workload, inputs).check(output)


class _Reference:
    def __init__(self, workload: Workload, inputs: Mapping[str, NDArray]) -> None:
        self.workload, self.inputs = workload, inputs
        working = np.finfo(np.float64 if "f64" in workload.dtypes else np.float32)
        self.largest = float(working.max)
        # The relative error allowed for one step, and for a sum of the workload's length.
        self.step = 4 * float(working.eps)
        self.sum = self.step * (2 + math.sqrt(workload.length) / 4)

    def get(self, name: str, default: float = 0.0) -> Any:
        """An input in f64, with a value for each element where groups share one."""
        if name not in self.inputs:
            return default
        array = self.inputs[name].astype(np.float64)
        for axis, group in zip((-2, -1), self.workload.operands[name].groups, strict=False):
            array = np.repeat(array, group if array.shape[axis] > 1 else 1, axis)
        return array

    def real(self, name: str) -> Any:
        """An input, dequantised."""
        return (self.get(name) - self.get(f"{name}_zero_point")) * self.get(f"{name}_scale", 1)

    def propagate(self, x: _Ball, function: Callable[[NDArray], object], *also: NDArray) -> _Ball:
        """Apply a function, and find the new radius. It may jump at the points `also`."""

        def at(point: NDArray) -> NDArray:
            y = np.asarray(function(point), np.float64)
            return np.where(np.abs(y) > self.largest, y * np.inf, y)

        value, radius = at(x.value), np.zeros(())
        reach = x.radius + self.step * _finite(x.value)
        low, high = x.value - reach, x.value + reach
        for y in map(at, (low, high, *(np.clip(point, low, high) for point in also))):
            same = (y == value) | (np.isnan(y) & np.isnan(value))
            moved = np.nan_to_num(np.abs(y - value), nan=np.inf, posinf=np.inf)
            radius = np.maximum(radius, np.where(same, 0, moved))
        radius = radius + self.step * _finite(value)
        return _Ball(value, np.where(np.isinf(x.radius), np.inf, radius))

    def activate(self, x: _Ball, op: Eltwise) -> _Ball:
        function = _ELTWISE[op.alg.removeprefix("eltwise_").removesuffix("_use_dst_for_bwd")]
        y = self.propagate(x, lambda v: op.scale * function(v, op.alpha, op.beta))
        # Where terms cancel, as in 1 + erf(x), the error is that of the terms.
        cancelled = self.step * abs(op.scale) * np.minimum(_finite(x.value), 8)
        return _Ball(y.value, y.radius + cancelled)

    def combine(self, x: _Ball, alg: str, y: NDArray, condition: NDArray | None) -> _Ball:
        if alg == "binary_select":
            return self.propagate(x, lambda v: np.where(condition != 0, v, y))
        z = self.propagate(x, lambda v: _BINARY[alg.removeprefix("binary_")](v, y), y)
        if alg in ("binary_add", "binary_sub"):  # A scaled y has been rounded too.
            return _Ball(z.value, z.radius + self.step * _finite(y))
        return z

    def matmul(self) -> _Ball:
        src, wei = self.real("src"), self.real("wei")
        if self.workload.kind == "inner_product":
            src, wei = src.reshape(len(src), -1), wei.reshape(len(wei), -1).T
        # By Cauchy and Schwarz, this bounds the sum of the terms' magnitudes.
        rows = np.linalg.norm(src, axis=-1, keepdims=True)
        columns = np.linalg.norm(wei, axis=-2, keepdims=True)
        return _Ball(src @ wei + self.get("bias"), self.sum * rows * columns)

    inner_product = matmul

    def reorder(self) -> _Ball:
        return _Ball(self.real("src"))

    eltwise = binary = reorder  # They go on as a post-op would.

    def softmax(self) -> _Ball:
        x, scale = self.get("src"), self.get("src_scale", 1)
        x -= x.max(self.workload.axes, keepdims=True)
        x -= np.log(np.exp(x).sum(self.workload.axes, keepdims=True))
        radius = self.sum * (1 + np.abs(x))
        if self.workload.alg == "softmax_log":
            return _Ball(x * scale, radius * abs(scale))
        return _Ball(np.exp(x) * scale, np.exp(x) * radius * abs(scale))

    def layer_normalization(self) -> _Ball:
        x, flags, scale = self.get("src"), self.workload.flags, self.get("src_scale", 1)
        mean, variance = self.get("mean"), self.get("variance")
        if "G" not in flags:
            mean = 0.0 if "M" in flags else x.mean(-1, keepdims=True)
            variance = np.square(x - mean).mean(-1, keepdims=True)
        gain = self.get("gamma", 1) / np.sqrt(variance + self.workload.eps)
        size = np.abs(x) + np.abs(x).mean(-1, keepdims=True) + np.abs(mean)
        value = ((x - mean) * gain + self.get("beta")) * scale
        return _Ball(value, self.sum * size * np.abs(gain * scale))

    def reduction(self) -> _Ball:
        x, workload = self.get("src"), self.workload
        alg = workload.alg.removeprefix("reduction_")
        along = {"axis": workload.axes, "keepdims": True}
        if alg in ("max", "min"):
            return _Ball(getattr(x, alg)(**along))
        if alg in ("sum", "mean"):
            return _Ball(getattr(x, alg)(**along), self.sum * getattr(np.abs(x), alg)(**along))
        if alg == "mul":
            product = x.prod(**along)
            return _Ball(product, 8 * self.sum * np.abs(product))
        total = (np.abs(x) ** workload.p).sum(**along)
        total = np.maximum(total, workload.eps) if alg.endswith("max") else total + workload.eps
        root = 1 if "power_p" in alg else 1 / workload.p
        return self.propagate(_Ball(total, self.sum * workload.p * total), lambda v: v**root)

    def finish(self, x: _Ball, given: Mapping[str, NDArray]) -> _Ball:
        """Apply the steps that work element by element, to one chunk of the result."""
        workload = self.workload
        if workload.kind == "eltwise":
            x = self.activate(x, activation_of(workload.entry.aux))
        elif workload.kind == "binary":
            x = self.combine(x, workload.alg, given["src1"], given.get("condition"))
        if "output_scale" in given:
            x = self.propagate(x, lambda v: v * given["output_scale"])
        for k, op in enumerate(workload.post_ops):
            if isinstance(op, Eltwise):
                x = self.activate(x, op)
            elif isinstance(op, Binary):
                x = self.combine(x, op.alg, given[f"post{k}"], given.get(f"post{k}_condition"))
            elif isinstance(op, PReLU):
                x = self.propagate(x, functools.partial(_prelu, slope=given[f"post{k}"]))
            elif isinstance(op, Sum):
                y = op.scale * (given["dst_before"] - op.zero_point)
                x = self.combine(x, "binary_add", y, None)
        scale, zero_point = given.get("dst_scale", 1), given.get("dst_zero_point", 0)
        return self.propagate(x, lambda v: v / scale + zero_point)

    def check(self, output: NDArray) -> Verdict:
        start: _Ball = getattr(self, self.workload.kind)()
        later = ("post", "dst_", "output_", "condition")
        arrays = {name: self.get(name) for name in self.inputs if name.startswith(later)}
        if self.workload.kind == "binary":
            arrays["src1"] = self.real("src1")
        whole = np.broadcast_arrays(output, *start, *arrays.values())
        expected, wrong, lost, error = np.empty(output.shape, output.dtype), 0, 0, 0.0
        for first in range(0, output.size, _CHUNK):
            piece = slice(first, first + _CHUNK)
            got, value, radius, *rest = (each.flat[piece].astype(np.float64) for each in whole)
            value, radius = self.finish(_Ball(value, radius), dict(zip(arrays, rest, strict=True)))
            low, best, high = (_stored(value + k, self.workload.dst) for k in (-radius, 0, radius))
            fits = (low <= got) & (got <= high) | np.isnan(best) & np.isnan(got) | np.isinf(radius)
            expected.flat[piece] = best.astype(output.dtype)
            wrong += int(np.count_nonzero(~fits))
            lost += int(np.count_nonzero(~np.isfinite(value + radius)))
            error = max(error, float(_finite(got - best).max()))
        return Verdict(expected, wrong, lost, error)


def _finite(x: NDArray) -> NDArray:
    """The magnitudes, with 0 for what is infinite or NaN."""
    return np.where(np.isfinite(x), np.abs(x), 0)


def _stored(x: NDArray, dst: Operand) -> NDArray:
    if dst.bounds:
        return np.asarray(np.clip(np.rint(np.nan_to_num(x)), *dst.bounds))
    return x.astype(dst.held_as).astype(np.float64)


def _prelu(x: NDArray, slope: NDArray) -> NDArray:
    return np.where(x > 0, x, x * slope)
