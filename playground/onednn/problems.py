"""The problem field: a record's sizes, as `2x4:4x12` or as `mb2ic8oc4`."""

from __future__ import annotations

import re

from playground.onednn.descriptors import MemoryDescriptor
from playground.onednn.fields import Damage, quoted

# None is a size that is given only at run time.
Dims = tuple[int | None, ...]

_SHAPE = r"(?:\d{1,19}|\*)(?:x(?:\d{1,19}|\*))*"
_SHAPES = re.compile(rf"{_SHAPE}(?:[: ]{_SHAPE})*", re.ASCII)
_NAMED_SIZES = re.compile(r"(?:_?[a-z]+-?\d{1,19}(?:\.\d+)?)+", re.ASCII)
_NAMED_SIZE = re.compile(r"([a-z]+)(-?\d+)", re.ASCII)
_SIZE_NAME = re.compile(r"[ioksdp][dhw]|mb|[io]c|[sd][ilh]c|ls|beta|[gltbmnkx]")
_DATA_AXES = ("mb", "ic", "id", "ih", "iw")
_WITH_TWO_SHAPES = ("matmul", "gemm", "gemm_api", "binary", "reduction", "prelu")
_WINDOWED = ("convolution", "deconvolution", "pooling")
_WITH_ONE_SHAPE = ("eltwise", "softmax", "logsoftmax", "layer_normalization", "reorder", "sum")
_KNOWN = (*_WITH_TWO_SHAPES, *_WINDOWED, *_WITH_ONE_SHAPE, "inner_product", "batch_normalization")


def dims_of(kind: str, shapes: str) -> tuple[Dims, ...]:
    """The shape of each tensor, in whichever way it was spelled. A convolution gives none."""
    if _SHAPES.fullmatch(shapes):
        # Older releases add the shape of dst, which follows from the others.
        listed = shapes.partition(" ")[0].split(":")[: 2 if kind == "matmul" else None]
        return tuple(tuple(None if n == "*" else int(n) for n in s.split("x")) for s in listed)
    if not _NAMED_SIZES.fullmatch(shapes):
        return ()
    size = {name: int(digits) for name, digits in _NAMED_SIZE.findall(shapes)}
    data = tuple(size[axis] for axis in _DATA_AXES if axis in size)
    if kind == "matmul" and size.keys() - {"b"} == set("mnk"):
        batch = (size["b"],) if "b" in size else ()
        return (*batch, size["m"], size["k"]), (*batch, size["k"], size["n"])
    if kind == "inner_product" and size.keys() >= {"mb", "ic", "oc"}:
        return data, (size["oc"], *data[1:])
    return (data,) if len(data) == len(size) else ()


def spelled(dims: tuple[Dims, ...]) -> str:
    return ":".join("x".join("*" if n is None else str(n) for n in shape) for shape in dims)


def as_of_today(kind: str, shapes: str) -> str:
    """The same problem, as today's oneDNN spells it."""
    if kind in ("matmul", "binary", *_WITH_ONE_SHAPE):
        return spelled(dims_of(kind, shapes)) or shapes
    return re.sub(r"^(mb\d+_)(g\d+)", r"\2\1", shapes).partition(" ")[0]


def require_readable(kind: str, shapes: str) -> None:
    if not (_SHAPES.fullmatch(shapes) or _NAMED_SIZES.fullmatch(shapes)):
        # A primitive that we do not know may have a notation of its own.
        if kind in _KNOWN or not re.fullmatch(r"[a-z0-9][\w:.* ]*", shapes, re.ASCII):
            raise Damage(f"the problem {quoted(shapes)} is not a list of sizes")


def has_known_notation(shapes: str) -> bool:
    """Whether a problem is a list of shapes, or of sizes with the names that oneDNN uses."""
    if _NAMED_SIZES.fullmatch(shapes):
        return all(_SIZE_NAME.fullmatch(name) for name, _ in _NAMED_SIZE.findall(shapes))
    return not shapes or _SHAPES.fullmatch(shapes) is not None


def looks_whole(kind: str, shapes: str, descriptors: tuple[MemoryDescriptor, ...]) -> bool:
    """Whether the problem seems not to be cut short. Only a time after it would prove that."""
    if kind in _WINDOWED:
        return re.search(r"pw-?\d+$", shapes) is not None
    dims = dims_of(kind, shapes)
    if kind not in _KNOWN and not dims:
        return True
    ranks = {len(shape) for shape in dims}
    if descriptors and descriptors[0].order:
        ranks.add(len(descriptors[0].order))
    needed = 2 if kind in (*_WITH_TWO_SHAPES, "inner_product") else 1
    return len(dims) >= needed and len(ranks) == 1
