"""oneDNN's primitives, as functions for `pg.fuse`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

from playground import dtypes
from playground.dtypes import DType
from playground.fusion.fused import Fused
from playground.fusion.graph.builder import current_builder
from playground.fusion.tracing.symbols import Symbol
from playground.language.arithmetic import maximum, where
from playground.language.dots import dot
from playground.language.maths import exp, log, rsqrt
from playground.onednn.post_ops import Binary, Eltwise, PReLU, Sum, activation_of
from playground.onednn.replays.activations import BINARIES, Activation
from playground.onednn.replays.operands import Shape
from playground.onednn.replays.workload import Workload


def fused_function(workload: Workload) -> Fused:
    def replay(**arrays: Symbol) -> Symbol:
        current_builder().kernel_rules = True  # To NumPy, an f32 plus an i32 bias is an f64.
        primitive = _Primitive(workload, arrays)
        x: Symbol = getattr(primitive, workload.kind)()
        return primitive.to_dst(primitive.post_ops(x))

    # So that the IR, and a message about a wrong argument, have the operands' names.
    parameters = [Parameter(name, Parameter.KEYWORD_ONLY) for name in workload.operands]
    replay.__dict__["__signature__"] = Signature(parameters)
    replay.__name__ = workload.kind
    return Fused(replay, fit_tiles=True)


def with_fixed_ones(x: Symbol, shape: Shape) -> Symbol:
    """Sizes are symbolic, so fusion must be told which are always 1."""
    return x.reshape([1 if n == 1 else size for n, size in zip(shape, x.shape, strict=True)])


def activated(x: Symbol, op: Eltwise) -> Symbol:
    y: Symbol = Activation()(x, alg=op.alg, alpha=op.alpha, beta=op.beta)
    return y if op.scale == 1 else y * op.scale


class _Primitive:
    """The maths of one workload. It has a method for each kind of primitive, named as the kind."""

    def __init__(self, workload: Workload, arrays: Mapping[str, Symbol]) -> None:
        self.workload, self.operands = workload, workload.operands
        self.inputs = {n: with_fixed_ones(x, self.operands[n].shape) for n, x in arrays.items()}
        self.work = dtypes.f64 if "f64" in workload.dtypes else dtypes.f32

    def widened(self, name: str) -> Symbol:
        return self.inputs[name].astype(self.work)

    def rescale(self, x: Symbol, dtype: DType, **ops: Callable[..., Symbol]) -> Symbol:
        """Apply `op(x, y)` in `dtype`, for each named scale or zero point y that the entry has."""
        shape = x.shape
        split: Shape = ()
        for name in filter(self.inputs.__contains__, ops):
            if (groups := self.operands[name].groups) != split:
                # Each of the last two axes is split into the group, and the place within it.
                rows, columns = split = groups or (1, 1)
                x = x.reshape(*shape[:-2], shape[-2] // rows, rows, shape[-1] // columns, columns)
            y = self.inputs[name][..., :, None, :, None] if split else self.inputs[name]
            x = ops[name](x.astype(dtype), y.astype(dtype))
        return x.reshape(shape) if split else x

    def dequantised(self, name: str) -> Symbol:
        steps = {f"{name}_zero_point": operator.sub, f"{name}_scale": operator.mul}
        return self.rescale(self.inputs[name], self.work, **steps).astype(self.work)

    def factor(self, name: str, summed: slice) -> tuple[Symbol, Symbol | None]:
        """One side of a product, and its scale if that can wait until the terms are summed."""
        scale = self.operands.get(f"{name}_scale")
        if scale and (scale.groups or math.prod(scale.shape[summed]) > 1):
            return self.dequantised(name), None
        x = self.inputs[name]
        if zero_point := self.operands.get(f"{name}_zero_point"):
            dtype = dtypes.i32 if x.dtype.is_integer and zero_point.bounds else self.work
            x = self.rescale(x, dtype, **{f"{name}_zero_point": operator.sub})
        return x, self.inputs.get(f"{name}_scale")

    def product(self, src: Any, wei: Any, scales: list[Symbol]) -> Symbol:
        if src.dtype.is_float != wei.dtype.is_float and dtypes.i32 in (src.dtype, wei.dtype):
            src, wei = src.astype(self.work), wei.astype(self.work)  # A half cannot hold an i32.
        x: Symbol = dot(src, wei).astype(self.work)
        for scale in scales:
            x = x * scale
        return x + self.inputs["bias"] if "bias" in self.inputs else x

    def matmul(self) -> Symbol:
        src, src_scale = self.factor("src", slice(-1, None))
        wei, wei_scale = self.factor("wei", slice(-2, -1))
        return self.product(src, wei, [s for s in (src_scale, wei_scale) if s is not None])

    def inner_product(self) -> Symbol:
        src, src_scale = self.factor("src", slice(1, None))
        wei, wei_scale = self.factor("wei", slice(1, None))
        # The terms can be summed in any order. In that of memory, the axes merge with no copy.
        steps = self.operands["src"].strides
        order = sorted(range(1, src.ndim), key=lambda axis: -steps[axis] if steps else 0)

        def rows(x: Symbol) -> Symbol:
            return x.transpose(0, *order).reshape(x.shape[0], math.prod(x.shape[1:]))

        scales = [] if src_scale is None else [src_scale.reshape(-1, 1)]
        scales += [] if wei_scale is None else [wei_scale.reshape(1, -1)]
        return self.product(rows(src), rows(wei).T, scales)

    def reorder(self) -> Symbol:
        only_moves = len(self.inputs) == len(self.workload.dtypes) == 1
        if only_moves and not self.workload.post_ops:
            return self.inputs["src"]
        return self.dequantised("src")

    def eltwise(self) -> Symbol:
        return activated(self.widened("src"), activation_of(self.workload.entry.aux))

    def binary(self) -> Symbol:
        x, y = self.dequantised("src"), self.dequantised("src1")
        return BINARIES[self.workload.alg](x, y, self.inputs.get("condition")).astype(self.work)

    def softmax(self) -> Symbol:
        x, axes, alg = self.widened("src"), self.workload.axes, self.workload.alg
        top = x.max(axes, keepdims=True)
        powers = exp(x - top)
        total = powers.sum(axes, keepdims=True)
        y = x - top - log(total) if alg == "softmax_log" else powers * (1 / total)
        if alg == "softmax_accurate_inf_as_zero":
            y = where(top == -math.inf, 0, y)
        return self.rescale(y, self.work, src_scale=operator.mul)  # oneDNN scales the result.

    def layer_normalization(self) -> Symbol:
        """Flags: M skips the mean, G reads the statistics, C has a gain, and H has a shift."""
        x, given, flags = self.widened("src"), self.inputs, self.workload.flags
        if "M" not in flags:
            x = x - (given["mean"] if "G" in flags else x.mean(-1, keepdims=True))
        variance = given["variance"] if "G" in flags else (x * x).mean(-1, keepdims=True)
        x = x * rsqrt(variance.astype(self.work) + self.workload.eps)
        x = x * given["gamma"] if "C" in flags else x
        x = x + given["beta"] if "H" in flags else x
        return self.rescale(x, self.work, src_scale=operator.mul)  # oneDNN scales the result.

    def reduction(self) -> object:
        x, alg = self.widened("src"), self.workload.alg.removeprefix("reduction_")
        axes, p, eps = self.workload.axes, self.workload.p, self.workload.eps
        if alg in ("max", "min", "sum", "mean"):
            return getattr(x, alg)(axes, keepdims=True)
        if alg == "mul":  # The language has no product, so this sums logarithms and counts signs.
            negatives = (x < 0).sum(axes, dtypes.i32, keepdims=True)
            size = exp(log(abs(x)).sum(axes, keepdims=True))
            return where(negatives & 1 == 1, -size, size)
        total = (abs(x) ** p).sum(axes, keepdims=True)
        total = maximum(total, eps) if alg.endswith("max") else total + eps
        return total if "power_p" in alg else total ** (1 / p)

    def post_ops(self, x: Symbol) -> Symbol:
        x = self.rescale(x, self.work, output_scale=operator.mul)
        for k, op in enumerate(self.workload.post_ops):
            if isinstance(op, Eltwise):
                x = activated(x, op)
            elif isinstance(op, Binary):
                y, condition = self.widened(f"post{k}"), self.inputs.get(f"post{k}_condition")
                x = BINARIES[op.alg](x, y, condition).astype(self.work)
            elif isinstance(op, PReLU):
                x = where(x > 0, x, x * self.inputs[f"post{k}"])
            elif isinstance(op, Sum):
                x = x + op.scale * (self.widened("dst_before") - op.zero_point)
        return x

    def to_dst(self, x: Symbol) -> Symbol:
        """Quantise. To an integer, oneDNN rounds half to even, and saturates as our casts do."""
        dst = self.workload.dst
        x = self.rescale(x, self.work, dst_scale=operator.truediv, dst_zero_point=operator.add)
        if dst.bounds and x.dtype.is_float:
            x = x.round()
            if dst.dtype in ("s4", "u4", "boolean"):
                x = x.clip(*dst.bounds)
        return x.astype(dtypes.BY_NUMPY[dst.held_as])
