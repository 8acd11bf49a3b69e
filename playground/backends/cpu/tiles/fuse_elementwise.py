"""The pass that joins chains of element-by-element loops."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir

from playground.backends.cpu.tiles import nests
from playground.ir import attributes, edit
from playground.ir.edit import may_alias
from playground.ir.pass_manager import Facts, Pass
from playground.passes.insert_checks import MEMREF_OPERAND

_WRITES = {"memref.store", *edit.ATOMICS}
_FREE = {"arith.constant", "arith.index_cast", "arith.trunci", "memref.load", "memref.store"}


@dataclass(frozen=True)
class FuseElementwise(Pass):
    """Computes a tile's elements in the loop that reads them, and drops the buffer between.

    `exp(x - m) / s` then passes over memory once, not three times. A tile with several readers is
    computed by the first and stored for the rest. It is left alone if its inputs could change.
    """

    name = "fuse-elementwise"
    optional = True
    overlapping: bool  # Whether an array that is written shares memory with another argument.

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        found = edit.find(kernel, {"scf.parallel"})
        stores = [op for op in edit.find(kernel, _WRITES) if not nests.is_buffer(_target(op))]
        atomics = edit.find(kernel, edit.ATOMICS)
        # One of these may release a lock, and another block may then write to any tensor.
        releases = atomics if any(edit.is_used(op.result) for op in atomics) else []
        # Last first, so that a tile's readers have been fused before the tile itself is looked at.
        fused = sum(_fuse(nest, stores, releases, self.overlapping) for nest in reversed(found))
        edit.erase_unused(kernel, ["arith.constant", "arith.index_cast", "memref.alloc"])
        return f"{len(found)} loops became {len(found) - fused}"


def _target(write: ir.OpView) -> ir.Value:
    """The memref that is written."""
    return write.operands[MEMREF_OPERAND[edit.name(write)]]


def _writers(buffer: ir.Value) -> list[ir.OpView]:
    found = []
    for use in buffer.uses:
        name = edit.name(use.owner)
        if name == "memref.subview":
            found += _writers(use.owner.result)
        elif name == "memref.store" or (name == "linalg.matmul" and use.operand_number == 2):
            found.append(use.owner)
    return found


def _fuse(
    nest: ir.OpView, tensor_writes: list[ir.OpView], releases: list[ir.OpView], overlapping: bool
) -> bool:
    """If a nest only fills a buffer, try to move its work into the readers of that buffer."""
    *work, store, _ = edit.body(nest)
    inside = edit.walk(nest)
    effects = [op for op in inside if edit.name(op) in (*_WRITES, "func.call")]
    if effects != [store] or edit.name(store) == "func.call":
        return False
    if not nests.is_buffer(buffer := _target(store)):
        return False
    readers = [use.owner for use in buffer.uses if use.owner != store]
    if any(edit.name(op) != "memref.load" for op in readers):
        return False
    loads = [op for op in inside if edit.name(op) == "memref.load"]
    reads_tensor = not all(nests.is_buffer(load.operands[0]) for load in loads)
    # A broadcast, a transpose or a constant only picks elements, so repeating it costs nothing.
    free = not reads_tensor and all(edit.name(op) in _FREE for op in inside[:-1])
    first = readers if free else _in_first_nest(nest, readers)
    if len(first) < len(readers):  # The first reader computes it, and stores it for the others.
        readers, work = first, [*work, store]
    if readers and not (free or _computed_once(nest, readers, reads_tensor)):
        return False
    for load in loads:
        source = load.operands[0]
        if nests.is_buffer(source):
            writes = _writers(source)
        else:
            writes = [op for op in tensor_writes if overlapping or may_alias(_target(op), source)]
            writes += releases
        if any(_overtakes(write, nest, load, reader) for write in writes for reader in readers):
            return False

    variables = list(edit.body(nest).arguments)
    done: dict[tuple[object, ...], ir.Value] = {}
    for reader in _in_order(readers):
        place = list(reader.operands)[1:]
        key = reader.operation.block, *place
        if key not in done:
            renamed = dict(zip(variables, place, strict=False))
            with ir.InsertionPoint(reader):
                for op in work:
                    copy = edit.clone(op, renamed)
                    if attributes.GATHERED.is_on(reader) and edit.name(op) == "memref.load":
                        attributes.GATHERED.set(copy)
            done[key] = renamed.get(store.operands[0], store.operands[0])
        reader.result.replace_all_uses_with(done[key])
        reader.erase()
    nest.erase()
    return True


def _in_first_nest(nest: ir.OpView, readers: list[ir.OpView]) -> list[ir.OpView]:
    holders = [edit.ancestor_in(nest.operation.block, reader) or nest for reader in readers]
    first = _in_order(list(set(holders)))[:1]
    return [reader for reader, holder in zip(readers, holders, strict=True) if holder in first]


def _in_order(ops: list[ir.OpView]) -> list[ir.OpView]:
    """Ops that share a block, in their order there."""

    def earlier(op: ir.OpView) -> int:
        siblings = (other for other in ops if other.operation.block == op.operation.block)
        return sum(other.is_before_in_block(op) for other in siblings if other != op)

    return sorted(ops, key=earlier)


def _computed_once(nest: ir.OpView, readers: list[ir.OpView], reads_tensor: bool) -> bool:
    """Whether the readers would compute each element only once, and in a good order."""
    if len({(op.operation.block, *op.operands) for op in readers}) > 1:
        return False
    if any(map(attributes.GATHERED.is_on, readers)):
        return False
    consumer, trips = nests.trips_around(readers[0])
    if consumer.operation.block != nest.operation.block or trips != math.prod(nests.shape_of(nest)):
        return False
    if edit.find(nest, {"scf.for"}):  # A reduction has its own way of using the lanes.
        return False
    # A tensor is best read along its rows, so its load does not move into a transposing loop.
    place = [k for k in list(readers[0].operands)[1:] if k in list(edit.body(consumer).arguments)]
    order = [ir.BlockArgument(k).arg_number for k in place]
    return not reads_tensor or order == sorted(order)


def _overtakes(write: ir.OpView, nest: ir.OpView, load: ir.OpView, reader: ir.OpView) -> bool:
    """Whether `write` could change what `load` reads, before the reader has done that load."""
    block = nest.operation.block
    at, until = edit.ancestor_in(block, write), edit.ancestor_in(block, reader)
    if at is None or at == nest or at.is_before_in_block(nest):
        return False
    if at != until:
        return until is not None and at.is_before_in_block(until)
    # An element may be updated in place, by the same iteration of the loop that reads it.
    if edit.name(at) != "scf.parallel" or write.operation.block != edit.body(at):
        return True
    own, theirs = (list(edit.body(each).arguments) for each in (nest, at))
    same = list(load.operands)[1:] == own and list(reader.operands)[1:] == theirs
    return not (same and nests.is_buffer(load.operands[0]))
