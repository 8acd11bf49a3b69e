"""Small tools for reading and rewriting IR, which the passes share."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir
from mlir.dialects import arith, llvm

from playground.language.constants import constant

# Their ops have no tensors and no regions. A tile kernel is mostly these, so passes skip them.
MACHINE_DIALECTS = ("llvm.", "nvvm.")
# The ops that carry values across the edge of a branch or a loop.
STRUCTURED = ("scf.if", "scf.for", "scf.while", "scf.yield", "scf.condition")


def name(op: ir.OpView) -> str:
    return op.operation.name  # type: ignore[no-any-return]


def walk(op: ir.OpView | ir.Operation) -> list[ir.OpView]:
    """Every op inside `op`, each before those nested in it. It is safe to edit while looping."""
    found: list[ir.OpView] = []

    def visit(inner: ir.Operation) -> Any:
        found.append(inner.opview)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def find(op: ir.OpView | ir.Operation, names: Container[str]) -> list[ir.OpView]:
    """Those of `walk(op)` that have one of these names."""
    found: list[ir.OpView] = []

    def visit(inner: ir.Operation) -> Any:
        if inner.name in names:
            found.append(inner.opview)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def blocks(op: ir.OpView) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def values(root: ir.OpView) -> Iterator[ir.Value]:
    """Every result and block argument inside `root`."""
    for op in (root, *walk(root)):
        yield from op.results
        for block in blocks(op):
            yield from block.arguments


def body(op: ir.OpView) -> ir.Block:
    return op.regions[0].blocks[0]


def terminator(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def kernel_of(module: ir.Module) -> ir.OpView:
    return next(op for op in body(module.body.operations[0]) if name(op) == "gpu.func")


def function_named(block: ir.Block, symbol: str) -> ir.OpView:
    return next(op for op in block if op.attributes["sym_name"].value == symbol)


def argument_facts(kernel: ir.OpView) -> list[ir.DictAttr]:
    """The attributes of each argument. The parser leaves the list out if they are all empty."""
    if "arg_attrs" in kernel.attributes:
        return list(kernel.attributes["arg_attrs"])
    return [ir.DictAttr.get({})] * len(kernel.attributes["function_type"].value.inputs)


def retype(kernel: ir.OpView, facts: Sequence[ir.DictAttr]) -> None:
    """Bring the function's type up to date after its block's arguments have changed."""
    signature = ir.FunctionType.get([argument.type for argument in body(kernel).arguments], [])
    kernel.attributes["function_type"] = ir.TypeAttr.get(signature)
    kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(list(facts))


def ancestor_in(block: ir.Block, op: ir.OpView) -> ir.OpView | None:
    """The op of `block` that is `op` or holds it, if there is one."""
    while name(op) != "gpu.func":
        if op.operation.block == block:
            return op
        op = op.operation.parent.opview
    return None


def producer(value: ir.Value) -> str:
    """The name of the op that defines a value, or "" for a block argument."""
    return "" if isinstance(value.owner, ir.Block) else name(value.owner)


def constant_of(value: ir.Value) -> int | None:
    if producer(value) != "arith.constant":
        return None
    attribute = value.owner.attributes["value"]
    return int(attribute.value) if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr) else None


def is_argument(value: ir.Value) -> bool:
    """Whether a value is one of the kernel's own parameters."""
    return not producer(value) and name(value.owner.owner) == "gpu.func"


def is_vector(value: ir.Value) -> bool:
    return isinstance(value.type, ir.VectorType)


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


@contextmanager
def before(op: ir.OpView) -> Iterator[None]:
    """Build ops in front of `op`, on its line of source."""
    location = op.location
    with ir.InsertionPoint(op), location.child_loc if location.is_a_name() else location:
        yield


def replace(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    """Use `values` in place of the op's results, keep its variable's name, and erase it."""
    for old, new in zip(op.results, values, strict=True):
        if op.location.is_a_name() and producer(new) and not new.location.is_a_name():
            new.owner.location = ir.Location.name(op.location.name_str, new.location)
        old.replace_all_uses_with(new)
    op.erase()


def erase_unused(root: ir.OpView, names: Iterable[str]) -> None:
    """Erase the ops of these kinds whose results nothing reads."""
    for op in reversed(find(root, set(names))):
        if not any(map(is_used, op.results)):
            op.erase()


def integer_type(bits: int = 64) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def integer(value: int | ir.Value, bits: int = 64) -> ir.Value:
    return constant(value, integer_type(bits)) if isinstance(value, int) else value


def as_i64(index: ir.Value) -> ir.Value:
    """An `index` as an i64, looking through the cast that made it if there was one."""
    if producer(index) == "arith.index_cast" and index.owner.operands[0].type == integer_type():
        return index.owner.operands[0]
    known = constant_of(index)
    return arith.index_cast(integer_type(), index) if known is None else integer(known)


def size_of(type_: ir.Type) -> int:
    """The bytes that a value takes in memory."""
    if isinstance(type_, ir.VectorType):
        return int(type_.shape[0]) * size_of(type_.element_type)
    return (type_.width + 7) // 8 if isinstance(type_, ir.IntegerType | ir.FloatType) else 8


def offset_pointer(pointer: ir.Value, index: int | ir.Value, element: ir.Type) -> ir.Value:
    if isinstance(index, int):
        if index == 0:
            return pointer
        index = integer(index)
    dynamic = -(2**31)  # The marker for "the next operand" in a GEP's list of indices.
    type_ = pointer.type
    if isinstance(index.type, ir.VectorType):
        type_ = ir.VectorType.get(index.type.shape, type_)
    return llvm.getelementptr(type_, pointer, [index], [dynamic], element, None)


def copy_marks(source: ir.OpView, target: ir.OpView) -> None:
    """Carry our own attributes over to an op that replaces another."""
    for key in source.attributes:
        if key.startswith("pg."):
            target.attributes[key] = source.attributes[key]


def with_regions_of(
    op: ir.OpView, types: Sequence[ir.Type], operands: Sequence[ir.Value]
) -> ir.OpView:
    """A branch, a loop or a terminator like `op`, with other values. It takes `op`'s blocks."""
    count = len(op.regions)
    new = ir.Operation.create(name(op), types, operands, regions=count, loc=op.location)
    copy_marks(op, new)
    for source, target in zip(op.regions, new.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(target)
    return new


def intrinsic(callee: str, operands: Sequence[ir.Value], result: ir.Type | None) -> Any:
    return llvm.call_intrinsic(result, callee, list(operands), [], [])
