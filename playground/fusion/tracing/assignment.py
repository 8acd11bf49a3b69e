"""NumPy's rules for the dtype and the shape of what is written to an array."""

from __future__ import annotations

from playground.dtypes import DType
from playground.fusion.graph import elementwise, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Op, Value
from playground.fusion.graph.sizes import ShapeError

# NumPy's "same_kind" rule allows a cast within one of these, or to a later one.
_KINDS = ("bool", "unsigned", "signed", "float")


def require_same_kind(result: DType, target: DType, role: str) -> None:
    if _KINDS.index(result.category) > _KINDS.index(target.category):
        raise ShapeError(
            f"{role} gives {result}, which NumPy will not write to an array of {target}",
            f"make a new array, as in y = y * 0.5, or convert with .astype(pg.{target}) first",
        )


def fitted(value: Value, target: Value) -> Value:
    """The value, converted and broadcast to take the place of `target`."""
    builder = current_builder()
    sizes = builder.sizes
    if value.weak and target.dtype.is_integer:
        elementwise.require_in_range(value, target.dtype)
    shape, extra = tuple(map(sizes.resolve, target.shape)), len(value.shape) - len(target.shape)
    if extra > 0 and all(sizes.unify(size, 1) for size in value.shape[:extra]):
        value = operations.rearrange(value, range(extra, len(value.shape)))
    common = sizes.broadcast([shape, value.shape], "the write")
    if common != tuple(map(sizes.resolve, shape)):
        raise ShapeError(
            f"shape {sizes.show(value.shape)} cannot be written to an array of shape {shape}",
            "make a new array, as in y = y + x, or make the shapes agree",
        )
    value = elementwise.convert(value, target.dtype)
    is_computed = value.node and value.node.op not in Op.VIEWS
    if is_computed and tuple(map(sizes.resolve, value.shape)) == common:
        return value
    return builder.add(Op.COPY, [value], value.dtype, common)
