"""The three tile kernels that groups become. A `BlockEmitter` traces the ops of the group."""

from __future__ import annotations

from playground.fusion.codegen.emitter import BlockEmitter
from playground.language.dots import dot
from playground.language.threads import block_id, grid_dim
from playground.ops.host import Const


def fused_elementwise(arrays: object, numbers: object, sizes: object, spec: Const) -> None:
    block = BlockEmitter(spec(arrays, numbers, sizes), block_id())
    block.store_results()


def fused_matmul(arrays: object, numbers: object, sizes: object, spec: Const) -> None:
    domain = spec(arrays, numbers, sizes)
    # On Hopper one block stays on each SM, and loads for its next tile during this one's epilogue.
    for number in (
        range(block_id(), domain.blocks, grid_dim()) if spec.persistent else (block_id(),)
    ):
        block = BlockEmitter(domain, number)
        acc = block.zeros()
        for k in range(domain.steps):
            left, right = block.left(k), block.right(k)
            if left.dtype.is_fp8 and right.dtype.is_fp8:  # As in `pg.ops.matmul`, sums stay short.
                acc = acc + dot(left, right)
            else:
                acc = dot(left, right, acc, block.precision)
        block.set_product(acc)
        block.store_results()


def fused_rows(arrays: object, numbers: object, sizes: object, spec: Const) -> None:
    """A block passes over its rows once for each round of reductions, and once more to store."""
    domain = spec(arrays, numbers, sizes)
    block = BlockEmitter(domain, block_id())
    for reductions in block.rounds:
        partial = block.start(reductions)
        for step in range(domain.steps):
            partial = block.accumulate(reductions, partial, step)
        block.finish(reductions, partial)
    block.store_results()
    if block.stores_whole_rows:
        for step in range(domain.steps):
            block.store_rows(step)
