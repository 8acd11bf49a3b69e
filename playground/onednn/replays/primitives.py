"""oneDNN's primitives, as functions for `pg.fuse`. `t` has the plan's operands, by name."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from playground.fusion.fused import Fused
from playground import dtypes
from playground.language.arithmetic import maximum, where
from playground.dtypes import DType
from playground.language.maths import exp, log, rsqrt
from playground.language.tile_maths import dot
from playground.onednn.post_ops import Binary, Eltwise, PReLU, Sum, activation_of
from playground.onednn.replays.activations import BINARIES, Activation
from playground.onednn.replays.operands import Shape
from playground.onednn.replays.workload import Workload

Tensors = Mapping[str, Any]


def fused_function(plan: Workload) -> Fused:
    def replay(**arrays: Any) -> Any:
        t = {name: with_fixed_ones(x, plan.operands[name].shape) for name, x in arrays.items()}
        x = _PRIMITIVES[plan.kind](plan, t)
        x = post_ops(plan, t, x)
        return stored(plan, t, x)

    # So that the IR, and a message about a wrong argument, have the operands' names.
    parameters = [Parameter(name, Parameter.KEYWORD_ONLY) for name in plan.operands]
    replay.__dict__["__signature__"] = Signature(parameters)
    replay.__name__ = plan.kind
    return Fused(replay, fit_tiles=True)


def with_fixed_ones(x: Any, shape: Shape) -> Any:
    """Sizes are symbolic, so fusion must be told which are always 1."""
    return x.reshape([1 if n == 1 else size for n, size in zip(shape, x.shape, strict=True)])


def working(plan: Workload) -> DType:
    return dtypes.f64 if "f64" in plan.dtypes else dtypes.f32


def widened(plan: Workload, x: Any) -> Any:
    return x.astype(working(plan))


def scaled(plan: Workload, t: Tensors, x: Any, name: str) -> Any:
    return quantising(plan, t, x, working(plan), **{name: operator.mul})


def quantising(plan: Workload, t: Tensors, x: Any, dtype: DType, **ops: Callable[..., Any]) -> Any:
    """`op(x, it)` in `dtype`, for each of the named scales and zero points that the entry has."""
    shape = x.shape
    split: Shape = ()
    for name in filter(t.__contains__, ops):
        if (groups := plan.operands[name].groups) != split:
            # Each of the last two axes is split into the group, and the place within it.
            rows, columns = split = groups or (1, 1)
            blocks = shape[-2] // rows, rows, shape[-1] // columns, columns
            x = x.reshape(*shape[:-2], *blocks)
        y = t[name][..., :, None, :, None] if split else t[name]
        x = ops[name](x.astype(dtype), y.astype(dtype))
    return x.reshape(shape) if split else x


def dequantised(plan: Workload, t: Tensors, name: str) -> Any:
    steps = {f"{name}_zero_point": operator.sub, f"{name}_scale": operator.mul}
    return widened(plan, quantising(plan, t, t[name], working(plan), **steps))


def factor(plan: Workload, t: Tensors, name: str, summed: slice) -> tuple[Any, Any]:
    """One side of a product, and its scale if that can wait until the terms have been summed."""
    scale, zero_point = plan.operands.get(f"{name}_scale"), plan.operands.get(f"{name}_zero_point")
    if scale and (scale.groups or math.prod(scale.shape[summed]) > 1):
        return dequantised(plan, t, name), None
    x = t[name]
    if zero_point:
        whole = x.dtype.is_integer and zero_point.bounds
        dtype = dtypes.i32 if whole else working(plan)
        x = quantising(plan, t, x, dtype, **{f"{name}_zero_point": operator.sub})
    return x, t.get(f"{name}_scale")


def product(plan: Workload, t: Tensors, src: Any, wei: Any, scales: list[Any]) -> Any:
    if src.dtype.is_float != wei.dtype.is_float and dtypes.i32 in (src.dtype, wei.dtype):
        src, wei = widened(plan, src), widened(plan, wei)  # A half cannot hold every i32.
    x = widened(plan, dot(src, wei))
    for scale in scales:
        x = x * scale
    return x + t["bias"] if "bias" in t else x


def matmul(plan: Workload, t: Tensors) -> Any:
    src, src_scale = factor(plan, t, "src", slice(-1, None))
    wei, wei_scale = factor(plan, t, "wei", slice(-2, -1))
    return product(plan, t, src, wei, [s for s in (src_scale, wei_scale) if s is not None])


def inner_product(plan: Workload, t: Tensors) -> Any:
    src, src_scale = factor(plan, t, "src", slice(1, None))
    wei, wei_scale = factor(plan, t, "wei", slice(1, None))
    # The order of a sum is free. In that of memory, the summed axes merge with no copy.
    steps = plan.operands["src"].strides
    order = sorted(range(1, src.ndim), key=lambda axis: -steps[axis] if steps else 0)

    def rows(x: Any) -> Any:
        return x.transpose(0, *order).reshape(x.shape[0], math.prod(x.shape[1:]))

    scales = [] if src_scale is None else [src_scale.reshape(-1, 1)]
    scales += [] if wei_scale is None else [wei_scale.reshape(1, -1)]
    return product(plan, t, rows(src), rows(wei).T, scales)


def reorder(plan: Workload, t: Tensors) -> Any:
    only_moves = len(t) == len(plan.dtypes) == 1 and not plan.post_ops
    return t["src"] if only_moves else dequantised(plan, t, "src")


def eltwise(plan: Workload, t: Tensors) -> Any:
    return activated(widened(plan, t["src"]), activation_of(plan.entry.aux))


def binary(plan: Workload, t: Tensors) -> Any:
    x, y = dequantised(plan, t, "src"), dequantised(plan, t, "src1")
    return widened(plan, BINARIES[plan.alg](x, y, t.get("condition")))


def softmax(plan: Workload, t: Tensors) -> Any:
    x = widened(plan, t["src"])
    top = x.max(plan.axes, keepdims=True)
    powers = exp(x - top)
    total = powers.sum(plan.axes, keepdims=True)
    y = x - top - log(total) if plan.alg == "softmax_log" else powers * (1 / total)
    if plan.alg == "softmax_accurate_inf_as_zero":
        y = where(top == -math.inf, 0, y)
    return scaled(plan, t, y, "src_scale")  # oneDNN scales the result.


def layer_normalization(plan: Workload, t: Tensors) -> Any:
    x = widened(plan, t["src"])
    if "M" not in plan.flags:
        x = x - (t["mean"] if "G" in plan.flags else x.mean(-1, keepdims=True))
    variance = t["variance"] if "G" in plan.flags else (x * x).mean(-1, keepdims=True)
    x = x * rsqrt(widened(plan, variance) + plan.eps)
    x = x * t["gamma"] if "C" in plan.flags else x
    x = x + t["beta"] if "H" in plan.flags else x
    return scaled(plan, t, x, "src_scale")  # oneDNN scales the result.


def reduction(plan: Workload, t: Tensors) -> Any:
    x, alg = widened(plan, t["src"]), plan.alg.removeprefix("reduction_")
    if alg in ("max", "min", "sum", "mean"):
        return getattr(x, alg)(plan.axes, keepdims=True)
    if alg == "mul":  # The language has no product, so this sums logarithms and counts signs.
        negatives = (x < 0).astype(dtypes.i32).sum(plan.axes, keepdims=True)
        size = exp(log(abs(x)).sum(plan.axes, keepdims=True))
        return where(negatives & 1 == 1, -size, size)
    total = (abs(x) ** plan.p).sum(plan.axes, keepdims=True)
    total = maximum(total, plan.eps) if alg.endswith("max") else total + plan.eps
    return total if "power_p" in alg else total ** (1 / plan.p)


def activated(x: Any, op: Eltwise) -> Any:
    x = Activation()(x, alg=op.alg, alpha=op.alpha, beta=op.beta)
    return x if op.scale == 1 else x * op.scale


def post_ops(plan: Workload, t: Tensors, x: Any) -> Any:
    x = scaled(plan, t, x, "output_scale")
    for k, op in enumerate(plan.post_ops):
        if isinstance(op, Eltwise):
            x = activated(x, op)
        elif isinstance(op, Binary):
            y = widened(plan, t[f"post{k}"])
            x = widened(plan, BINARIES[op.alg](x, y, t.get(f"post{k}_condition")))
        elif isinstance(op, PReLU):
            x = where(x > 0, x, x * t[f"post{k}"])
        elif isinstance(op, Sum):
            x = x + op.scale * (widened(plan, t["dst_before"]) - op.zero_point)
    return x


def stored(plan: Workload, t: Tensors, x: Any) -> Any:
    """To an integer, oneDNN rounds half to even, and saturates as our casts do."""
    x = quantising(
        plan, t, x, working(plan), dst_scale=operator.truediv, dst_zero_point=operator.add
    )
    if plan.dst.bounds and x.dtype.is_float:
        x = np.rint(x)
        if plan.dst.dtype in ("s4", "u4", "boolean"):
            x = np.clip(x, *plan.dst.bounds)
    return x.astype(dtypes.BY_NUMPY[plan.dst.held_as])


_PRIMITIVES = {
    each.__name__: each
    for each in (
        matmul,
        inner_product,
        reorder,
        eltwise,
        binary,
        softmax,
        layer_normalization,
        reduction,
    )
}
