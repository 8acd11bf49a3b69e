"""Works out an entry's workload: each kind of primitive adds its own inputs and settings."""

from __future__ import annotations

import math
from collections.abc import Callable

from playground.onednn.entry import Entry
from playground.onednn.fields import quoted
from playground.onednn.post_ops import activation_of
from playground.onednn.replays import activations
from playground.onednn.replays.operands import Operand, Role, Shape
from playground.onednn.replays.workload import Workload

EPSILON = 1e-5  # A layer norm's is not logged. This is PyTorch's default.
_SOFTMAXES = ("softmax_accurate", "softmax_log", "softmax_accurate_inf_as_zero")
_REDUCTIONS = [f"reduction_{name}" for name in ("max", "min", "sum", "mul", "mean")]
_REDUCTIONS += [f"reduction_norm_lp_{p}{end}" for p in ("", "power_p_") for end in ("max", "sum")]


def _product(workload: Workload, src: Shape, wei: Shape) -> Shape:
    """A matmul, or an inner product, which sums over every axis but the first of each operand."""
    is_matmul = workload.kind == "matmul"
    if len(src) < 2 or (src[-1] != wei[-2] if is_matmul else src[1:] != wei[1:]):
        workload.refuse(f"the sizes of {quoted(workload.entry.shapes)} cannot be multiplied")
    workload.add("src", src, "src")
    if workload.entry.kind == "gemm_api" and workload.operands["src"].bounds:
        workload.notes.append("the offsets of an integer gemm are not logged, and are taken as 0")
    workload.add("wei", wei, "wei", role="weights")
    if is_matmul:
        workload.length, dst = src[-1], (*workload.broadcast(src[:-2], wei[:-2]), src[-2], wei[-1])
    else:
        workload.length, dst = math.prod(src[1:]), (src[0], wei[0])
    if bias := workload.entry.descriptor("bia"):
        mask = 1 << len(dst) - 1 if bias.mask is None else bias.mask
        shape = workload.masked("bias", dst, mask)
        workload.operands["bias"] = Operand(shape, workload.dtype("bias", bias.dtype))
    return dst


def _reorder(workload: Workload, src: Shape) -> Shape:
    workload.add("src", src, "src", "data")
    return src


def _eltwise(workload: Workload, src: Shape) -> Shape:
    workload.require_activation(activation_of(workload.entry.aux))
    if "alpha" not in workload.entry.aux:
        workload.notes.append("alpha and beta are not logged, and are taken as 0")
    return _reorder(workload, src)


def _binary(workload: Workload, *shapes: Shape) -> Shape:
    workload.require_alg(workload.alg, activations.BINARIES)
    roles: dict[str, Role] = {"src": "data", "src1": "data"}
    if workload.alg == "binary_div":
        roles["src1"] = "positive"
    elif workload.alg == "binary_select":
        roles["condition"] = "condition"
    sources = [each for each in workload.entry.descriptors if each.arg.startswith("src")]
    if len(sources) != len(roles):
        workload.refuse(f"it has {len(sources)} sources, and {workload.alg} takes {len(roles)}")
    # A condition whose shape is not logged is as large as the first source.
    shapes = (*shapes, shapes[0])
    for (name, role), shape, given in zip(roles.items(), shapes, sources, strict=False):
        workload.operands[name] = workload.tensor(name, shape, given, role)
    return workload.broadcast(*(each.shape for each in workload.operands.values()))


def _softmax(workload: Workload, src: Shape) -> Shape:
    usual = "softmax_log" if workload.entry.kind == "logsoftmax" else "softmax_accurate"
    workload.alg = workload.alg or usual
    workload.require_alg(workload.alg, _SOFTMAXES)
    axis = workload.entry.aux.get("axis", "not logged")
    if axis not in map(str, range(len(src))):
        workload.refuse(f"its axis is {axis}, and it has {len(src)} dimensions")
    workload.axes, workload.length = (int(axis),), src[int(axis)]
    return _reorder(workload, src)


def _layer_normalization(workload: Workload, src: Shape) -> Shape:
    workload.flags = workload.entry.aux.get("flags", "").replace("S", "CH")
    if set(workload.flags) - set("GCHM"):
        workload.refuse(f"we do not know the flags {quoted(workload.flags)}")
    workload.axes, workload.length, workload.eps = (len(src) - 1,), src[-1], EPSILON
    workload.notes.append(f"epsilon is not logged, and is taken as {EPSILON}")
    workload.add("src", src, "src", "data")
    for flag, name, arg in ("C", "gamma", "scale"), ("H", "beta", "shift"):
        if flag in workload.flags:
            given = workload.entry.descriptor(arg)
            dtype = workload.dtype(arg, given.dtype if given else "f32")
            workload.operands[name] = Operand(src[-1:], dtype)
    if "G" in workload.flags:
        workload.operands["variance"] = Operand((*src[:-1], 1), "f32", "positive")
        if "M" not in workload.flags:
            workload.operands["mean"] = Operand((*src[:-1], 1), "f32")
    elif workload.entry.prop_kind == "forward_training":
        workload.notes.append("the mean and the variance are not stored for a backward pass")
    return src


def _reduction(workload: Workload, src: Shape, dst: Shape) -> Shape:
    workload.require_alg(workload.alg, _REDUCTIONS)
    if src == dst or workload.broadcast(src, dst) != src:
        workload.refuse(f"{quoted(workload.entry.shapes)} is not a tensor and its reduction")
    workload.axes = tuple(axis for axis in range(len(src)) if src[axis] != dst[axis])
    workload.length = math.prod(src) // math.prod(dst)
    workload.p, workload.eps = (float(workload.entry.aux.get(name, "0")) for name in ("p", "eps"))
    if "norm" in workload.alg and not 1 <= workload.p < math.inf:
        workload.refuse(f"its p is {workload.p:g}, and a norm needs 1 or more")
    workload.add("src", src, "src")
    return dst


# Each adds the primitive's own inputs to the workload, and gives the shape of dst.
KINDS: dict[str, Callable[..., Shape]] = {
    "matmul": _product,
    "inner_product": _product,
    "eltwise": _eltwise,
    "binary": _binary,
    "softmax": _softmax,
    "layer_normalization": _layer_normalization,
    "reduction": _reduction,
    "reorder": _reorder,
}


def workload_of(entry: Entry) -> Workload:
    """The tensors and settings of an entry. ReplayError says why it cannot be replayed."""
    workload = Workload(entry)
    if entry.component == "kernel":
        workload.refuse("it is a kernel of ours already", "time it with pg.bench")
    if entry.is_partition:
        workload.refuse(
            "it is a graph partition", "replay the primitives that are logged before it"
        )
    if workload.kind not in KINDS:
        workload.refuse("we have no kernel for it yet", f"choose one of {', '.join(KINDS)}")
    if entry.prop_kind.startswith("backward"):
        workload.refuse(f"it is {entry.prop_kind}, and only forward passes are replayed")
    workload.require_repeatable()
    workload.add_result(KINDS[workload.kind](workload, *workload.logged_shapes()))
    return workload
