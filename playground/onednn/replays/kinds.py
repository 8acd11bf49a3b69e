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


def _bias(plan: Workload, shape: Shape) -> Shape:
    if bias := plan.entry.descriptor("bia"):
        mask = 1 << len(shape) - 1 if bias.mask is None else bias.mask
        plan.operands["bias"] = Operand(
            plan.masked("bias", shape, mask), plan.dtype("bias", bias.dtype)
        )
    return shape


def _matmul(plan: Workload, src: Shape, wei: Shape) -> Shape:
    if len(src) < 2 or src[-1] != wei[-2]:
        plan.refuse(f"the sizes of {quoted(plan.entry.shapes)} cannot be multiplied")
    plan.add("src", src, "src")
    plan.add("wei", wei, "wei", role="weights")
    plan.length = src[-1]
    return _bias(plan, (*plan.broadcast(src[:-2], wei[:-2]), src[-2], wei[-1]))


def _inner_product(plan: Workload, src: Shape, wei: Shape) -> Shape:
    if len(src) < 2 or src[1:] != wei[1:]:
        plan.refuse(f"the sizes of {quoted(plan.entry.shapes)} cannot be multiplied")
    plan.add("src", src, "src")
    plan.add("wei", wei, "wei", role="weights")
    plan.length = math.prod(src[1:])
    return _bias(plan, (src[0], wei[0]))


def _reorder(plan: Workload, src: Shape) -> Shape:
    plan.add("src", src, "src", "data")
    return src


def _eltwise(plan: Workload, src: Shape) -> Shape:
    plan.require_activation(activation_of(plan.entry.aux))
    return _reorder(plan, src)


def _binary(plan: Workload, *shapes: Shape) -> Shape:
    plan.require_alg(plan.alg, activations.BINARIES)
    roles: dict[str, Role] = {"src": "data", "src1": "data"}
    if plan.alg == "binary_div":
        roles["src1"] = "positive"
    elif plan.alg == "binary_select":
        roles["condition"] = "condition"
    sources = [each for each in plan.entry.descriptors if each.arg.startswith("src")]
    if len(sources) != len(roles):
        plan.refuse(f"it has {len(sources)} sources, and {plan.alg} takes {len(roles)}")
    # A condition whose shape is not logged is as large as the first source.
    for (name, role), shape, given in zip(
        roles.items(), (*shapes, shapes[0]), sources, strict=False
    ):
        plan.operands[name] = plan.tensor(name, shape, given, role)
    return plan.broadcast(*(each.shape for each in plan.operands.values()))


def _softmax(plan: Workload, src: Shape) -> Shape:
    usual = "softmax_log" if plan.entry.kind == "logsoftmax" else "softmax_accurate"
    plan.alg = plan.alg or usual
    plan.require_alg(plan.alg, _SOFTMAXES)
    axis = plan.entry.aux.get("axis", "not logged")
    if axis not in map(str, range(len(src))):
        plan.refuse(f"its axis is {axis}, and it has {len(src)} dimensions")
    plan.axes, plan.length = (int(axis),), src[int(axis)]
    return _reorder(plan, src)


def _layer_normalization(plan: Workload, src: Shape) -> Shape:
    plan.flags = plan.entry.aux.get("flags", "").replace("S", "CH")
    if set(plan.flags) - set("GCHM"):
        plan.refuse(f"we do not know the flags {quoted(plan.flags)}")
    plan.axes, plan.length, plan.eps = (len(src) - 1,), src[-1], EPSILON
    plan.notes.append(f"epsilon is not logged, and is taken as {EPSILON}")
    plan.add("src", src, "src", "data")
    for flag, name, arg in ("C", "gamma", "scale"), ("H", "beta", "shift"):
        if flag in plan.flags:
            given = plan.entry.descriptor(arg)
            plan.operands[name] = Operand(
                src[-1:], plan.dtype(arg, given.dtype if given else "f32")
            )
    if "G" in plan.flags:
        plan.operands["variance"] = Operand((*src[:-1], 1), "f32", "positive")
        if "M" not in plan.flags:
            plan.operands["mean"] = Operand((*src[:-1], 1), "f32")
    elif plan.entry.prop_kind == "forward_training":
        plan.notes.append("the mean and the variance are not stored for a backward pass")
    return src


def _reduction(plan: Workload, src: Shape, dst: Shape) -> Shape:
    plan.require_alg(plan.alg, _REDUCTIONS)
    if src == dst or plan.broadcast(src, dst) != src:
        plan.refuse(f"{quoted(plan.entry.shapes)} is not a tensor and its reduction")
    plan.axes = tuple(axis for axis in range(len(src)) if src[axis] != dst[axis])
    plan.length = math.prod(src) // math.prod(dst)
    plan.p, plan.eps = (float(plan.entry.aux.get(name, "0")) for name in ("p", "eps"))
    if "norm" in plan.alg and not 1 <= plan.p < math.inf:
        plan.refuse(f"its p is {plan.p:g}, and a norm needs 1 or more")
    plan.add("src", src, "src")
    return dst


# Each adds the primitive's own inputs to the plan, and gives the shape of dst.
KINDS: dict[str, Callable[..., Shape]] = {
    "matmul": _matmul,
    "inner_product": _inner_product,
    "eltwise": _eltwise,
    "binary": _binary,
    "softmax": _softmax,
    "layer_normalization": _layer_normalization,
    "reduction": _reduction,
    "reorder": _reorder,
}


def workload_of(entry: Entry) -> Workload:
    """The tensors and settings of an entry. ReplayError says why it cannot be replayed."""
    plan = Workload(entry)
    if entry.component == "kernel":
        plan.refuse("it is a kernel of ours already", "time it with pg.bench")
    if entry.component == "graph":
        plan.refuse("it is a graph partition", "replay the primitives that are logged before it")
    if plan.kind not in KINDS:
        plan.refuse("we have no kernel for it yet", f"choose one of {', '.join(KINDS)}")
    if entry.prop_kind.startswith("backward"):
        plan.refuse(f"it is {entry.prop_kind}, and only forward passes are replayed")
    plan.require_repeatable()
    plan.add_result(KINDS[plan.kind](plan, *plan.logged_shapes()))
    return plan
