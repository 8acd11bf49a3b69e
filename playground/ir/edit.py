"""Small tools for reading and rewriting IR, which the passes share.

MLIR's stubs give every value's type as `ir.Type` and every attribute as `ir.Attribute`. Helpers
such as `shape` and `int_attr` narrow them, and raise an error if the IR holds something else.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mlir import ir
from mlir.dialects import arith, llvm, memref, scf

from playground.ir import attributes
from playground.ir.constants import constant

# The ops of these dialects have no tensors and no regions, so most passes can skip them.
MACHINE_DIALECTS = ("llvm.", "nvvm.")
# The ops that carry values into or out of a branch or a loop.
STRUCTURED = ("scf.if", "scf.for", "scf.while", "scf.yield", "scf.condition")
ATOMICS = ("memref.atomic_rmw", "memref.generic_atomic_rmw")
LLVM_ATOMICS = ("llvm.atomicrmw", "llvm.cmpxchg")
# MLIR's attribute for an `scf.for` that compares its counter with its stop as unsigned numbers.
UNSIGNED_LOOP = "unsignedCmp"

Op = ir.OpView | ir.Operation

# The stubs lack MLIRError and the LLVM dialect's types. They also describe the generated forms of
# `scf.IfOp` and `arith.constant`, which the bindings replace with ones that take other arguments.
_arith: Any = arith
_llvm: Any = llvm
_scf: Any = scf

if TYPE_CHECKING:

    class MLIRError(Exception):
        error_diagnostics: list[ir.DiagnosticInfo]

else:
    MLIRError = ir.MLIRError


def name(op: Op) -> str:
    return op.operation.name


def parent(op: Op) -> ir.OpView:
    """The op whose region holds `op`."""
    outer = op.operation.parent
    assert outer is not None, f"{name(op)} is not inside another op"
    return outer.opview


def defining_op(value: ir.Value) -> ir.OpView | None:
    """The op that has this value as a result, or None for a block argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner


def owner_op(value: ir.Value) -> ir.OpView:
    """The op that has this value as a result, or as an argument of one of its blocks."""
    return defining_op(value) or ir.BlockArgument(value).owner.owner


def defining_block(value: ir.Value) -> ir.Block:
    op = defining_op(value)
    return op.operation.block if op else ir.BlockArgument(value).owner


def as_value(built: object) -> ir.Value:
    """The result of a builder such as `arith.addi`, which the stubs leave untyped."""
    assert isinstance(built, ir.Value), f"{built} is not one value"
    return built


def _type_of(typed: ir.Value | ir.Type) -> ir.Type:
    return typed.type if isinstance(typed, ir.Value) else typed


def shaped_type(typed: ir.Value | ir.Type) -> ir.ShapedType:
    """The type of a vector or a memref. Like the helpers below, it takes a value or a type."""
    type_ = _type_of(typed)
    return type_ if isinstance(type_, ir.ShapedType) else ir.ShapedType(type_)


def memref_type(typed: ir.Value | ir.Type) -> ir.MemRefType:
    return ir.MemRefType(_type_of(typed))


def shape(typed: ir.Value | ir.Type) -> tuple[int, ...]:
    return tuple(shaped_type(typed).shape)


def rank(typed: ir.Value | ir.Type) -> int:
    return shaped_type(typed).rank


def element_type(typed: ir.Value | ir.Type) -> ir.Type:
    """The type of a vector's or a memref's elements. A scalar is its own element."""
    type_ = _type_of(typed)
    return type_.element_type if isinstance(type_, ir.ShapedType) else type_


def width(typed: ir.Value | ir.Type) -> int:
    """The bits in a number, or in each element. An `index` or a pointer has 64."""
    type_ = element_type(typed)
    return type_.width if isinstance(type_, ir.IntegerType | ir.FloatType) else 64


def pointer_type(space: int = 0) -> ir.Type:
    type_: ir.Type = _llvm.PointerType.get(space)
    return type_


def address_space(typed: ir.Value | ir.Type) -> int | None:
    """The address space of an LLVM pointer, or None for anything else."""
    type_ = _type_of(typed)
    return type_.address_space if isinstance(type_, _llvm.PointerType) else None


def struct_type(fields: Sequence[ir.Type]) -> ir.Type:
    type_: ir.Type = _llvm.StructType.get_literal(list(fields))
    return type_


def int_attr(op: Op, key: str) -> int:
    """One of an op's own attributes. For the `pg.*` ones, see `attributes`."""
    return int(ir.IntegerAttr(op.attributes[key]).value)


def ints_attr(op: Op, key: str) -> tuple[int, ...]:
    """An attribute that is a dense array of integers, or an array of integer attributes."""
    array = op.attributes[key]
    if isinstance(array, ir.DenseI32ArrayAttr | ir.DenseI64ArrayAttr):
        return tuple(array)
    return tuple(ir.IntegerAttr(each).value for each in ir.ArrayAttr(array))


def str_attr(op: Op, key: str) -> str:
    """An attribute that is a string, or the name of a symbol."""
    text = op.attributes[key]
    return text.value if isinstance(text, ir.FlatSymbolRefAttr) else ir.StringAttr(text).value


def type_attr(op: Op, key: str) -> ir.Type:
    return ir.TypeAttr(op.attributes[key]).value


def enum_name(op: Op, key: str, default: str = "") -> str:
    """The value of an enum attribute: "add" for `#vector.kind<add>`, "x" for `#gpu<dim x>`."""
    return re.findall(r"[\w.]+", str(op.attributes[key]))[-1] if key in op.attributes else default


def predicate_of(comparison: Op) -> str:
    """The predicate of an `arith.cmpi`, such as "ult"."""
    return arith.CmpIPredicate(int_attr(comparison, "predicate")).name


def if_op(
    condition: ir.Value,
    types: Sequence[ir.Type] = (),
    *,
    has_else: bool = False,
    loc: ir.Location | None = None,
) -> scf.IfOp:
    op: scf.IfOp = _scf.IfOp(condition, list(types), has_else=has_else, loc=loc)
    return op


def constant_from(type_: ir.Type, attribute: ir.Attribute) -> ir.Value:
    """An `arith.constant` whose value is already an attribute."""
    return as_value(_arith.constant(type_, attribute))


def walk(op: Op) -> list[ir.OpView]:
    """Every op inside `op`, outer ones first. It is a list, so a loop over it may edit the IR."""
    found: list[ir.OpView] = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner.opview)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def find(op: Op, names: Container[str]) -> list[ir.OpView]:
    """The ops with these names, from among `op` and those inside it. Outer ones come first."""
    found: list[ir.OpView] = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        if inner.name in names:
            found.append(inner.opview)
        return ir.WalkResult.ADVANCE

    op.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def blocks(op: Op) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def block_arguments(op: Op) -> list[ir.BlockArgument]:
    return [argument for block in blocks(op) for argument in block.arguments]


def values(root: ir.OpView) -> Iterator[ir.Value]:
    """Every result and block argument inside `root`."""
    for op in (root, *walk(root)):
        yield from op.results
        yield from block_arguments(op)


def body(op: Op) -> ir.Block:
    return op.regions[0].blocks[0]


def terminator(block: ir.Block) -> ir.OpView:
    return block.operations[len(block.operations) - 1]


def kernel_of(module: ir.Module) -> ir.OpView:
    return next(op for op in body(module.body.operations[0]) if name(op) == "gpu.func")


def function_named(block: ir.Block, symbol: str) -> ir.OpView:
    return next(op for op in block if str_attr(op, "sym_name") == symbol)


def argument_facts(kernel: ir.OpView) -> list[ir.DictAttr]:
    """The attributes of each argument. The parser leaves the list out if they are all empty."""
    if "arg_attrs" in kernel.attributes:
        return [ir.DictAttr(each) for each in ir.ArrayAttr(kernel.attributes["arg_attrs"])]
    return [ir.DictAttr.get({})] * len(ir.FunctionType(type_attr(kernel, "function_type")).inputs)


def retype(kernel: ir.OpView, facts: Sequence[ir.DictAttr]) -> None:
    """Bring the function's type up to date after its block's arguments have changed."""
    signature = ir.FunctionType.get([argument.type for argument in body(kernel).arguments], [])
    kernel.attributes["function_type"] = ir.TypeAttr.get(signature)
    kernel.attributes["arg_attrs"] = ir.ArrayAttr.get(list(facts))


def ancestor_in(block: ir.Block, op: ir.OpView) -> ir.OpView | None:
    """The op in `block` that is `op` itself or contains it, if there is one."""
    while name(op) != "gpu.func":
        if op.operation.block == block:
            return op
        op = parent(op)
    return None


def producer(value: ir.Value) -> str:
    """The name of the op that defines a value, or "" for a block argument."""
    return "" if isinstance(value.owner, ir.Block) else name(value.owner)


def bytes_moved(access: ir.OpView) -> int:
    """The size of what a load or a store moves."""
    return size_of((access.results or access.operands)[0].type)


def operands_of(value: ir.Value) -> list[ir.Value]:
    """The operands of the op that defines a value. A block argument has none."""
    op = defining_op(value)
    return list(op.operands) if op else []


def post_order(
    root: ir.Value, inputs: Callable[[ir.Value], Iterable[ir.Value]]
) -> Iterator[ir.Value]:
    """`root` and the values that it depends on, once each, and each after its `inputs`.

    It does not recurse, because an unrolled loop makes chains of ops that are too long for that.
    """
    seen, stack = {root}, [(root, iter(inputs(root)))]
    while stack:
        following = next((each for each in stack[-1][1] if each not in seen), None)
        if following is None:
            yield stack.pop()[0]
        else:
            seen.add(following)
            stack.append((following, iter(inputs(following))))


def constant_of(value: ir.Value) -> int | None:
    """The value of an integer or boolean constant, or None for anything else."""
    if producer(value) != "arith.constant":
        return None
    attribute = value.owner.attributes["value"]
    return int(attribute.value) if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr) else None


def number_of(value: ir.Value) -> int | float | None:
    """The value of any constant that is one number, or that has one number in every element."""
    if producer(value) not in ("arith.constant", "llvm.mlir.constant"):
        return None
    attribute = value.owner.attributes["value"]
    if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
        attribute = attribute.get_splat_value()
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr):
        return attribute.value
    return None


def is_argument(value: ir.Value) -> bool:
    """Whether a value is one of the kernel's own parameters."""
    op = owner_op(value)
    return name(op) == "gpu.func" and defining_block(value) == body(op)


def _viewed_argument(tensor: ir.Value) -> ir.Value | None:
    """The argument that a tensor is a view of, or None if a branch or a raw address hides that."""
    while producer(tensor) in ("memref.subview", "memref.cast"):
        tensor = tensor.owner.operands[0]
    return tensor if is_argument(tensor) else None


def may_alias(a: ir.Value, b: ir.Value) -> bool:
    """Whether two tensors may be views of one argument."""
    first, second = _viewed_argument(a), _viewed_argument(b)
    return first is None or second is None or bool(first == second)


def is_vector(value: ir.Value) -> bool:
    return isinstance(value.type, ir.VectorType)


def users(value: ir.Value) -> list[ir.OpView]:
    return [use.owner for use in value.uses]


def is_used(value: ir.Value) -> bool:
    return any(True for _ in value.uses)


def current_location() -> ir.Location:
    """The location that new ops get. A pass always has one."""
    location = ir.Location.current
    assert location is not None
    return location


@contextmanager
def before(op: Op) -> Iterator[None]:
    """Build ops in front of `op`, with its source location but not its variable's name."""
    location = op.location
    with ir.InsertionPoint(op), location.child_loc if location.is_a_name() else location:
        yield


def replace(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    """Erase `op`, and use `values` for its results. They inherit its variable's name."""
    for old, new in zip(op.results, values, strict=True):
        if op.location.is_a_name() and producer(new) and not new.location.is_a_name():
            new.owner.location = ir.Location.name(op.location.name_str, new.location)
        old.replace_all_uses_with(new)
    op.erase()


def erase_unused(root: Op, names: Iterable[str]) -> None:
    """Erase the ops of these kinds whose results nothing reads."""
    for op in reversed(find(root, set(names))):
        if not any(map(is_used, op.results)):
            op.erase()


def integer_type(bits: int = 64) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def integer(value: int | ir.Value, bits: int = 64) -> ir.Value:
    """A constant for a Python integer. An IR value is returned as it is."""
    return constant(value, integer_type(bits)) if isinstance(value, int) else value


def as_i64(index: ir.Value) -> ir.Value:
    """An `index` as an i64, looking through the cast that made it if there was one."""
    if producer(index) == "arith.index_cast" and index.owner.operands[0].type == integer_type():
        return index.owner.operands[0]
    known = constant_of(index)
    return as_value(arith.index_cast(integer_type(), index)) if known is None else integer(known)


def size_of_axis(tensor: ir.Value, axis: int) -> ir.Value:
    return as_i64(memref.dim(tensor, constant(axis, ir.IndexType.get())))


def axis_of(op: Op) -> str:
    """The axis that an op such as `gpu.thread_id` reads: "x", "y" or "z"."""
    return enum_name(op, "dimension")


def size_of(type_: ir.Type) -> int:
    """The bytes that a value takes in memory."""
    if isinstance(type_, ir.VectorType):
        return int(type_.shape[0]) * size_of(type_.element_type)
    return (type_.width + 7) // 8 if isinstance(type_, ir.IntegerType | ir.FloatType) else 8


def offset_pointer(pointer: ir.Value, index: int | ir.Value, element: ir.Type) -> ir.Value:
    """`pointer + index`, counted in elements. A vector of indices gives a vector of pointers."""
    if isinstance(index, int):
        if index == 0:
            return pointer
        index = integer(index)
    dynamic = -(2**31)  # The marker for "the next operand" in a GEP's list of indices.
    type_ = pointer.type
    if isinstance(index.type, ir.VectorType):
        type_ = ir.VectorType.get(index.type.shape, type_)
    return as_value(llvm.getelementptr(type_, pointer, [index], [dynamic], element, None))


def compare(predicate: str, a: ir.Value, b: int | ir.Value) -> ir.Value:
    """An `arith.cmpi`, with a predicate such as "ult". A Python integer takes the type of `a`."""
    other = constant(b, a.type) if isinstance(b, int) else b
    return as_value(arith.cmpi(arith.CmpIPredicate[predicate], a, other))


def combine(kind: str, a: ir.Value, b: ir.Value) -> ir.Value:
    """One step of a reduction. `kind` is one of `vector`'s combining kinds, such as "add"."""
    if not kind.startswith(("min", "max")):  # Their names already end with a type.
        kind += "f" if isinstance(element_type(a), ir.FloatType) else "i"
    return as_value(getattr(arith, kind)(a, b))


def copy_op(op: ir.OpView, operands: Sequence[ir.Value], types: Sequence[ir.Type]) -> ir.OpView:
    """An op with the same name and attributes, but these operands and result types."""
    same = {key: op.attributes[key] for key in op.attributes}
    return ir.Operation.create(name(op), list(types), list(operands), same).opview


def clone(op: ir.OpView, mapping: dict[ir.Value, ir.Value]) -> ir.OpView:
    """Copy an op to the insertion point. `mapping` replaces its operands, and gains its results."""
    new = op.operation.clone().opview
    for each in (new, *walk(new)) if new.regions else (new,):
        for position, operand in enumerate(list(each.operands)):
            if operand in mapping:
                each.operands[position] = mapping[operand]
    mapping.update(zip(op.results, new.results, strict=True))
    return new


def with_regions_of(
    op: ir.OpView, types: Sequence[ir.Type], operands: Sequence[ir.Value]
) -> ir.OpView:
    """A new branch, loop or terminator with these results and operands. `op`'s blocks move in."""
    count = len(op.regions)
    new = ir.Operation.create(name(op), types, operands, regions=count, loc=op.location)
    attributes.copy_all(op, new)
    if UNSIGNED_LOOP in op.attributes:
        new.attributes[UNSIGNED_LOOP] = ir.UnitAttr.get()
    for source, target in zip(op.regions, new.regions, strict=True):
        for block in list(source.blocks):
            block.append_to(target)
    return new.opview


def intrinsic(callee: str, operands: Sequence[ir.Value], result: ir.Type | None) -> Any:
    """Call an LLVM intrinsic. It gives the result, or the call itself if there is no result."""
    return llvm.call_intrinsic(result, callee, list(operands), [], [])
