"""Post-ops: what a primitive does to its result, in order, before it stores it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from playground.onednn import fields
from playground.onednn.fields import Damage, joined, quoted

# An exponent, as in 1e+06, has a plus too. 1.x and early 2.x end each post-op with a semicolon.
_BETWEEN = re.compile(r"\+(?![0-9])|;")
_WINDOW = re.compile(r"k(\d{1,9})s(\d{1,9})p(\d{1,9})", re.ASCII)


@dataclass(frozen=True)
class Sum:
    """Adds `scale * (what dst held - zero_point)`, reading dst as `dtype` if that is given."""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str = "undef"

    def __str__(self) -> str:
        return joined("sum", (self.scale, 1), (self.zero_point, 0), (self.dtype, "undef"))


@dataclass(frozen=True)
class Eltwise:
    """`scale * alg(x)`, where `alg` is a name such as "eltwise_relu"."""

    alg: str
    alpha: float = 0.0
    beta: float = 0.0
    scale: float = 1.0

    def __str__(self) -> str:
        return joined(self.alg, (self.alpha, 0), (self.beta, 0), (self.scale, 1))


@dataclass(frozen=True)
class Binary:
    """`alg(x, y)`, for a tensor y that varies along the dimensions of dst that `mask` has."""

    alg: str
    dtype: str
    mask: int = 0
    tag: str = ""
    strides: tuple[int, ...] = ()

    def __str__(self) -> str:
        strides = "x".join(map(str, self.strides))
        return joined(f"{self.alg}:{self.dtype}:{self.mask}", (self.tag, ""), (strides, ""))


@dataclass(frozen=True)
class PReLU:
    """A leaky ReLU, whose slope varies along the dimensions of dst that `mask` has."""

    mask: int = 0

    def __str__(self) -> str:
        return f"prelu:{self.mask}"


@dataclass(frozen=True)
class Depthwise:
    """A depthwise convolution. Before 3.0 it has an output scale of its own."""

    kernel: int
    stride: int
    padding: int
    dtype: str = "f32"
    scale_mask: int = 0
    scale: float = 1.0

    def __str__(self) -> str:
        window = f"dw:k{self.kernel}s{self.stride}p{self.padding}"
        return joined(window, (self.dtype, "f32"), (self.scale_mask, 0), (self.scale, 1))


@dataclass(frozen=True)
class UnknownPostOp:
    """A post-op with a name that we do not know, or with more values than we know of."""

    text: str

    def __str__(self) -> str:
        return self.text


PostOp = Sum | Eltwise | Binary | PReLU | Depthwise | UnknownPostOp


def parse_post_ops(text: str) -> tuple[PostOp, ...]:
    return tuple(map(_post_op, _BETWEEN.split(text.removesuffix(";"))))


def _post_op(text: str) -> PostOp:
    try:
        return _known_post_op(text)
    except Damage:
        # If its name and its first value are sound, the rest may be from a newer release.
        _known_post_op(":".join(text.split(":")[:2]))
        return UnknownPostOp(text)


def _known_post_op(text: str) -> PostOp:
    name, *given = re.sub("^dw_k", "dw:k", text).split(":")
    what = f"the post-op {quoted(text)}"

    def padded(*defaults: str) -> list[str]:
        if len(given) > len(defaults):
            raise Damage(f"{what} has too many values")
        return [*given, *defaults[len(given) :]]

    def real(value: str) -> float:
        return fields.real(value, f"a value of {what}")

    if not fields.is_name(name) or " " in text:
        raise Damage(f"{quoted(text)} is not a post-op")
    if name == "sum":
        scale, zero, dtype = padded("1", "0", "undef")
        zero_point = fields.integer(zero, f"the zero point of {what}")
        return Sum(real(scale), zero_point, fields.dtype(dtype, what))
    if name.startswith("eltwise_"):
        return Eltwise(name, *map(real, padded("0", "0", "1")))
    if name.startswith("binary_"):
        dtype, mask, tag, strides = padded("", "0", "", "")
        steps = fields.sizes(strides, f"a stride of {what}")
        return Binary(name, fields.dtype(dtype, what), fields.mask(mask, what), tag, steps)
    if name == "prelu":
        return PReLU(fields.mask(padded("0")[0], what))
    if name == "dw":
        window, dtype, mask, scale = padded("", "f32", "0", "1")
        if not (match := _WINDOW.fullmatch(window)):
            raise Damage(f"{what} has no window such as k3s1p1")
        kernel, stride, padding = map(int, match.groups())
        dtype = fields.dtype(dtype, what)
        return Depthwise(kernel, stride, padding, dtype, fields.mask(mask, what), real(scale))
    return UnknownPostOp(text)


def activation_of(aux: Mapping[str, str]) -> Eltwise:
    """What an eltwise primitive computes, from its auxiliary field."""
    alpha, beta = (fields.real(aux.get(key, "0"), key) for key in ("alpha", "beta"))
    return Eltwise(aux.get("alg", ""), alpha, beta)


def modernized(op: Eltwise, before_3: bool) -> Eltwise:
    """Restate an activation from a log of 3.1 or older, so that it means the same in 3.2.

    Before 3.0, soft_relu and hardswish ignored their parameters. If the log does not name its
    release, parameters of 0 show that it is old: they would now make soft_relu divide by 0, and
    hardswish always give 0.
    """
    ignored = before_3 or op.alpha == op.beta == 0
    if op.alg == "eltwise_soft_relu" and ignored:
        return Eltwise(op.alg, 1.0, 0.0, op.scale)
    if op.alg == "eltwise_hardswish" and ignored:
        return Eltwise(op.alg, 0.166667, 0.5, op.scale)  # A sixth, as oneDNN prints it.
    renamed = {"eltwise_soft_relu_v2": "eltwise_soft_relu", "eltwise_gelu": "eltwise_gelu_tanh"}
    return Eltwise(renamed.get(op.alg, op.alg), op.alpha, op.beta, op.scale)
