"""The pass that moves the accumulators of `tcgen05` dots to tensor memory."""

from __future__ import annotations

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import scf

from playground.backends.nvidia.tiles import tcgen05
from playground.backends.nvidia.tiles.tcgen05_jobs import Columns, Product
from playground.ir import edit
from playground.ir.pass_manager import Facts, Pass, Unchanged


@dataclass(frozen=True)
class UseTensorMemory(Pass):
    """Gives each `tcgen05` dot a place in tensor memory, and a thread that issues it.

    An accumulator stays there from one iteration to the next. If TMA fills the dot's ring, the
    thread is in a warp of its own, and the other warps work on while the tensor cores do.
    """

    name = "use-tensor-memory"

    def run(self, module: ir.Module, facts: Facts) -> str:
        kernel = edit.kernel_of(module)
        if not (products := tcgen05.dots_in(kernel)):
            return Unchanged()
        with kernel.location:
            columns = Columns(kernel, products)
        notes = []
        for op in products:
            with edit.before(op):
                notes.append(Product(op, columns).lower())
        for loop in edit.find(kernel, {"scf.for"}):
            _drop_idle_tiles(loop)
        with kernel.location:
            facts.target["tensor_memory_columns"] = total = columns.settle()
        return "; ".join([f"{total} columns", *dict.fromkeys(notes)])


def _drop_idle_tiles(loop: ir.OpView) -> None:
    """Take out the variables that a loop only hands on, now that their tiles are elsewhere."""
    body = edit.body(loop)
    end, variables = edit.terminator(body), list(body.arguments)[1:]
    kept = [
        k
        for k, each in enumerate(variables)
        if end.operands[k] != each or len(edit.users(each)) > 1 or edit.is_used(loop.results[k])
    ]
    if len(kept) == len(variables):
        return
    with edit.before(end):
        scf.yield_([end.operands[k] for k in kept])
    end.erase()
    for k in reversed(range(len(variables))):
        if k not in kept:
            body.erase_argument(k + 1)
    operands = [*list(loop.operands)[:3], *(loop.operands[k + 3] for k in kept)]
    with edit.before(loop):
        new = edit.with_regions_of(loop, [each.type for each in operands[3:]], operands)
    for k, result in zip(kept, new.results, strict=True):
        loop.results[k].replace_all_uses_with(result)
    loop.erase()
