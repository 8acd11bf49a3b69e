"""Which values are known before a loop starts, so that the test in front of it may use them."""

from __future__ import annotations

from collections.abc import Iterable

from mlir import ir

from playground.ir import edit

# Ops that only compute, and cannot fail, so they may run where the author did not put them.
_MOVABLE = {
    *(f"arith.{name}" for name in "constant addi subi muli andi ori xori shli shrsi shrui".split()),
    *(f"arith.{name}" for name in "minsi maxsi minui maxui cmpi select".split()),
    *(f"arith.{name}" for name in "extsi extui trunci index_cast".split()),
    *(f"gpu.{name}" for name in "thread_id block_id block_dim grid_dim".split()),
    "memref.dim",
}
# Ops that give equal results in all the threads of a block, if they have equal operands there.
_UNIFORM = (
    *("arith.", "math.", "scf.if", "gpu.block_id", "gpu.block_dim", "gpu.grid_dim"),
    *("memref.dim", "memref.subview", "memref.cast", "memref.view", "memref.alloc"),
)


class Invariants:
    """The values that are computed in front of a loop, or that could be.

    With `per_block`, a value counts only if it depends on nothing but the kernel's arguments and
    the block's place in the grid. A test of such values has one answer for the whole block.
    """

    def __init__(self, loop: ir.OpView, per_block: bool) -> None:
        self._per_block = per_block
        # Each block around the loop, and its op that is the loop or holds it.
        self._path: dict[ir.Block, ir.OpView] = {}
        while edit.name(loop) != "gpu.func":
            self._path[loop.operation.block] = loop
            loop = edit.parent(loop)
        self._invariant: dict[ir.Value, bool] = {}
        self._uniform: dict[ir.Value, bool] = {}
        self._copies: dict[ir.Value, ir.Value] = {}

    def __contains__(self, value: ir.Value) -> bool:
        if value not in self._invariant:
            for each in edit.post_order(value, self._undecided_operands):
                if self._is_in_front(each):
                    self._invariant[each] = not self._per_block or self._is_uniform(each)
                else:
                    operands = (self._invariant[operand] for operand in edit.operands_of(each))
                    self._invariant[each] = self._is_movable(each) and all(operands)
        return self._invariant[value]

    def build(self, value: ir.Value) -> ir.Value:
        """An invariant for use in front of the loop. Any ops that it takes are built here."""

        def missing_operands(each: ir.Value) -> list[ir.Value]:
            return [] if each in self._copies or self._is_in_front(each) else edit.operands_of(each)

        for each in edit.post_order(value, missing_operands):
            if each not in self._copies and not self._is_in_front(each):
                edit.clone(edit.owner_op(each), self._copies)
        return self._copies.get(value, value)

    def _is_in_front(self, value: ir.Value) -> bool:
        holder, op = self._path.get(edit.defining_block(value)), edit.defining_op(value)
        return holder is not None and (op is None or op.operation.is_before_in_block(holder))

    def _is_movable(self, value: ir.Value) -> bool:
        name = edit.producer(value)
        return name in _MOVABLE and not (self._per_block and name == "gpu.thread_id")

    def _undecided_operands(self, value: ir.Value) -> Iterable[ir.Value]:
        if self._is_in_front(value) or not self._is_movable(value):
            return []
        return [each for each in edit.operands_of(value) if each not in self._invariant]

    def _is_uniform(self, value: ir.Value) -> bool:
        def undecided(each: ir.Value) -> list[ir.Value]:
            return [source for source in _sources(each) if source not in self._uniform]

        for each in edit.post_order(value, undecided):
            may_be = edit.is_argument(each) or edit.producer(each).startswith(_UNIFORM)
            self._uniform[each] = may_be and all(self._uniform[s] for s in _sources(each))
        return self._uniform[value]


def _sources(value: ir.Value) -> list[ir.Value]:
    """What decides a value that may be uniform. For a branch, that includes what it yields."""
    name = edit.producer(value)
    if name == "scf.if":
        ends = map(edit.terminator, edit.blocks(edit.owner_op(value)))
        number = ir.OpResult(value).result_number
        return [*edit.operands_of(value), *(end.operands[number] for end in ends)]
    return edit.operands_of(value) if name.startswith(_UNIFORM) else []
