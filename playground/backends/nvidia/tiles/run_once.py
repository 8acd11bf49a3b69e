"""The pass that gives a block's scalar stores, atomics and prints to one thread."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import builtin, scf, vector

from playground.backends.nvidia.tiles import tensors, tile_ir
from playground.ir import attributes, edit, tile_ops
from playground.ir.pass_manager import Facts, Pass
from playground.language import hooks


def has_effect(op: ir.OpView) -> bool:
    """Whether running the op in two threads differs from running it in one."""
    return tensors.writes(op) or hooks.called(op) in (hooks.EMIT, hooks.CLAIM)


@dataclass(frozen=True)
class RunOnce(Pass):
    """Turns each scalar store, atomic and print into an op on a tile of one element.

    Every thread of the block will run the scalar code, but these must happen once. A tile's element
    has one owner, and later passes hand its result to the other threads.
    """

    name = "run-once"

    def run(self, module: ir.Module, facts: Facts) -> None:
        kernel = edit.kernel_of(module)
        tile_ops.require_known_forms(kernel)
        for op in tile_ir.block_ops(kernel):
            if has_effect(op) and edit.name(op) != tile_ir.WRITE:
                with edit.before(op):
                    _wrap(op)


def _wrap(op: ir.OpView) -> None:
    results = [each for each in op.results if edit.is_used(each)]
    types = [ir.VectorType.get([1], each.type) for each in results]
    shape = attributes.EACH.entry([1])
    region = ir.Operation.create("scf.execute_region", types, [], shape, regions=1)
    for old, tile in zip(results, region.results, strict=True):
        old.replace_all_uses_with(vector.extract(tile, [], [0]))
    block = region.regions[0].blocks.append()
    block.append(op)
    with ir.InsertionPoint(block):
        pairs = zip(types, results, strict=True)
        scf.yield_([builtin.unrealized_conversion_cast([type_], [old]) for type_, old in pairs])
