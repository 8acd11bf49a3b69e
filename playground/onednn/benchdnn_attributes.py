"""An entry's attributes, as benchdnn's `--attr-*` options spell them."""

from __future__ import annotations

from collections.abc import Mapping

from playground.onednn import fields
from playground.onednn.attributes import Dropout, FpMath, Quantization
from playground.onednn.entry import Entry
from playground.onednn.errors import LogError
from playground.onednn.post_ops import Binary, Depthwise, Eltwise, PostOp, PReLU

_POLICIES = {1: "per_dim_0", 2: "per_dim_1", 3: "per_dim_01", 4: "per_dim_2", 8: "per_dim_3"}
_DYNAMIC_POLICIES = {"dynamic_mx": "mx", "dynamic_fp": "dynamic_fp"}
_EVERY_AXIS = 4095


def supported(op: Eltwise) -> Eltwise:
    """The op, or its equivalent if it is one of the two activations that oneDNN 3.0 dropped."""
    if op.alg == "eltwise_bounded_relu":
        return Eltwise("eltwise_clip", 0.0, op.alpha, op.scale)
    if op.alg.endswith("logsigmoid"):
        return Eltwise("eltwise_soft_relu", -1.0, 0.0, op.scale)
    return op


def _policy(entry: Entry, arg: str, mask: int) -> str:
    """benchdnn's name for a mask. One with no name stays a number."""
    if mask == 0:
        return "common"
    if mask == _EVERY_AXIS:
        return "per_tensor"
    named = _POLICIES
    if entry.kind in ("matmul", "gemm_api") and entry.dims:
        columns = 1 << len(entry.dims[0]) - 1
        named = {2 * columns - 1: "per_tensor", columns: "per_oc"}
        named[columns | columns >> 1] = "per_ocic"
    elif arg == "wei":
        # The output channels. A convolution with groups has them in its first two dimensions.
        named = {1: "per_oc", 3: "per_oc"} if "convolution" in entry.kind else {1: "per_oc"}
    return named.get(mask, str(mask))


def _quantization(entry: Entry, given: Mapping[str, Quantization], usual: str, value: int) -> str:
    """benchdnn needs the value of a common scale or zero point. `value` is the default."""
    found = []
    for arg, each in given.items():
        if usual == "f32" and (each.value or 0) < 0:
            raise LogError("benchdnn takes no negative scale")
        policy = _DYNAMIC_POLICIES.get(each.mode) or _policy(entry, arg, each.mask)
        parts = [arg, "host_scalar" if each.host_scalar else policy]
        if each.mask == 0:
            parts.append(_number(value if each.value is None else each.value))
        if each.dtype != usual or each.groups:
            parts.append(each.dtype)
        found.append(":".join([*parts, "x".join(map(str, each.groups))]).rstrip(":"))
    return "+".join(found)


def _number(value: float) -> str:
    """benchdnn splits an option at every plus, even that of an exponent."""
    return fields.shown(value).replace("e+", "e")


def _post_op(entry: Entry, op: PostOp) -> str:
    if isinstance(op, PReLU):
        if op.mask == 2 and entry.kind != "matmul":
            return "prelu:per_oc"
        return f"prelu:{op.mask or 'common'}"
    if isinstance(op, Depthwise):
        return f"dw:k{op.kernel}s{op.stride}p{op.padding}:{op.dtype}"
    if isinstance(op, Binary) and op.alg == "binary_select":  # A colon would start its condition.
        return "binary_select:" + str(op).partition(":")[2].replace(":", ".")
    if isinstance(op, Eltwise):
        op = supported(op)
        if op.scale != 1:  # benchdnn passes over a scale.
            steps = Eltwise(op.alg, op.alpha, op.beta), Eltwise("eltwise_linear", op.scale)
            return "+".join(_post_op(entry, step) for step in steps)
    return str(op).replace("e+", "e")


def _dropout(given: Dropout) -> str:
    """The probability, the seed and the offset are made up."""
    if given.use_offset or given.host_scalars:
        return f"0.5:0:{given.tag or 'any'}:{given.use_offset:d}:{given.host_scalars:d}"
    return f"0.5:0:{given.tag}".rstrip(":")


def attribute_options(entry: Entry) -> dict[str, object]:
    given = entry.attributes
    scales = dict(given.scales)
    if given.output_scale:  # The nearest thing today is the scale of the weights, or of the source.
        arg = "wei" if entry.descriptor("wei", "diff_wei") else "src0"
        per_channel = given.output_scale.mask and arg == "wei" and entry.kind != "matmul"
        scales[arg] = Quantization(1) if per_channel else given.output_scale
    options = {
        "post-ops": "+".join(_post_op(entry, op) for op in given.post_ops),
        "scales": _quantization(entry, scales, "f32", 2),
        "zero-points": _quantization(entry, given.zero_points, "s32", 1),
        "precomputed-reductions": _quantization(entry, given.precomputed_reductions, "", 1),
        "scratchpad": "" if given.scratchpad == "library" else given.scratchpad,
        "fpmath": "" if given.fpmath == FpMath() else given.fpmath,
        "acc-mode": "" if given.acc_mode == "strict" else given.acc_mode,
        "rounding-mode": "+".join(f"{arg}:{mode}" for arg, mode in given.rounding_mode.items()),
        "dropout": _dropout(given.dropout) if given.dropout else "",
        "deterministic": "true" if given.deterministic else "",
    }
    return {f"attr-{name}": value for name, value in options.items()}
